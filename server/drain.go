package server

import (
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// drainStep is the longest pause between closing two streams on shutdown.
	drainStep = 20 * time.Millisecond
	// flushTime is how long the last streams get to deliver their status.
	flushTime = time.Second
)

// goodbye ends a stream in a way that ztunnel takes as routine: it looks for
// these very words, and then reconnects at once without a warning.
func goodbye(why string) error {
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

	streams, start := s.openStreams(), time.Now()
	step := min(drainStep, s.opts.Drain/time.Duration(len(streams)+1))
	for i, st := range streams {
		time.Sleep(time.Until(start.Add(time.Duration(i) * step)))
		st.end(goodbye("this replica is shutting down"))
	}

	force := time.AfterFunc(flushTime, func() {
		for _, g := range servers {
			g.Stop()
		}
	})
	defer force.Stop()
	stopped.Wait()
}

func (s *Server) openStreams() []*stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.streams))
}
