package server

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/internal/base/pause"
)

const (
	// drainStep is the longest pause between closing two streams on shutdown.
	drainStep = 20 * time.Millisecond
	// flushTime is how long the last streams get to deliver their status.
	flushTime = time.Second
)

// routineClose ends a stream in a way that ztunnel takes as routine: it looks for
// these very words, and then reconnects at once without a warning.
func routineClose(why string) error {
	return status.Error(codes.Unavailable, "transport is closing: "+why)
}

// shutDown refuses new streams and closes the open ones one by one, so that the
// other replicas are not rushed.
func (s *Server) shutDown(servers []*grpc.Server) {
	s.stopping.Store(true)
	s.health.Shutdown()
	var stopped sync.WaitGroup
	for _, g := range servers {
		stopped.Go(g.GracefulStop)
	}

	s.drain(context.Background(), "this replica is shutting down")

	force := time.AfterFunc(flushTime, func() {
		for _, g := range servers {
			g.Stop()
		}
	})
	defer force.Stop()
	stopped.Wait()
}

// HandOver closes the open streams as on shutdown, so that their clients find a healthy
// replica. It returns when all are closed, or when ctx ends.
func (s *Server) HandOver(ctx context.Context) {
	s.drain(ctx, "this replica cannot keep up with the cluster, and another can")
}

func (s *Server) drain(ctx context.Context, why string) {
	streams, start := s.openStreams(), time.Now()
	step := min(drainStep, s.opts.Drain/time.Duration(len(streams)+1))
	for i, st := range streams {
		if !pause.For(ctx, time.Until(start.Add(time.Duration(i)*step))) {
			return
		}
		st.end(routineClose(why))
	}
}

func (s *Server) openStreams() []*stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.streams))
}
