package watcher

import (
	"context"
	"time"

	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// minGap is the shortest time between the starts of two batches.
const minGap = 2 * time.Millisecond

// A batcher is a store, or several as one.
type batcher interface {
	Ready() <-chan struct{}
	Take() ([]fact.Change, time.Time)
	Done()
}

// debounce hands each batch to handle until ctx ends.
//
// It never waits for silence. A change leaves at once unless a batch has just
// left, and then waits out a gap of twice that batch's cost, within minGap and
// limit. So batches grow with load, and computing takes at most half a core until a
// batch costs more than half of limit.
func debounce(ctx context.Context, s batcher, limit time.Duration, handle func(Batch)) {
	var next time.Time
	for first := true; ; first = false {
		select {
		case <-s.Ready():
		case <-ctx.Done():
			return
		}
		if wait := time.Until(next); wait > 0 && !pause.For(ctx, wait) {
			return
		}
		start := time.Now()
		changes, observed := s.Take()
		if len(changes) == 0 && !first {
			s.Done()
			continue
		}
		handle(Batch{Changes: changes, Observed: observed, Taken: start})
		s.Done()
		next = start.Add(min(max(2*time.Since(start), minGap), limit))
	}
}
