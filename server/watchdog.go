package server

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/ambit-mesh/ambit/internal/base/pause"
)

// checksPerTimeout is how many times each stream is checked for progress within the stall timeout.
const checksPerTimeout = 8

// A watchdog notices a client that makes no progress while the sender waits for it.
type watchdog struct {
	waiting bool
	// since is when the client was first seen at last during this wait, or zero.
	since time.Time
	last  progress
}

// A progress is how far a client has come, and how long it may stay there.
type progress struct {
	unanswered int
	// written is what its connection has taken, or 0 if that may be for other streams.
	written      int64
	stallTimeout time.Duration
}

// beyond ignores the few bytes that pings and window updates cause.
func (p progress) beyond(earlier progress) bool {
	return p.unanswered < earlier.unanswered || p.written >= earlier.written+16<<10
}

func (w *watchdog) start() { w.waiting = true }

func (w *watchdog) stop() { w.waiting, w.since = false, time.Time{} }

// stalled takes the progress of a client that is being waited for.
func (w *watchdog) stalled(now time.Time, p progress) bool {
	if w.since.IsZero() || p.beyond(w.last) {
		w.since, w.last = now, p
	}
	return now.Sub(w.since) >= w.last.stallTimeout
}

// watchForStalls closes the streams whose clients have stalled, until ctx ends.
func (s *Server) watchForStalls(ctx context.Context) {
	for pause.For(ctx, s.opts.StallTimeout/checksPerTimeout) {
		now := time.Now()
		for _, st := range s.openStreams() {
			if st.stalled(now) {
				st.evict(codes.Unavailable, "the client has neither read nor acknowledged for more than %v; reconnect to resume", s.opts.StallTimeout)
			}
		}
	}
}

func (st *stream) stalled(now time.Time) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	if !st.stall.waiting {
		return false
	}
	p := progress{unanswered: len(st.window.sent), stallTimeout: st.server.opts.StallTimeout + time.Duration(st.window.bytes()>>20)*time.Second}
	if st.conn.streams.Load() == 1 {
		p.written = st.conn.raw.Written()
	}
	return st.stall.stalled(now, p)
}
