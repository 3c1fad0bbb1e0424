package server

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/base/pause"
)

// intervalFactor is the time from one tick to the next, as a multiple of the time that the
// earlier one took to reach its streams. The writes and the ACKs cost about twice that
// again, so fan-out is held to under a fifth of the machine until MaxDelay is reached.
const intervalFactor = 16

// headStart lets a change reach its own node before the tick takes every core.
const headStart = 300 * time.Microsecond

// A pacer runs the shared tick.
type pacer struct {
	// reached is how long the latest tick has taken so far, in nanoseconds.
	reached atomic.Int64
}

func (p *pacer) run(ctx context.Context, c *cache.Cache, maxDelay time.Duration) {
	var last time.Time
	for {
		select {
		case woke := <-c.Changed():
			if woke && p.wait(last, maxDelay) <= 0 {
				pause.For(ctx, headStart)
			}
		case <-ctx.Done():
			return
		}
		// The last tick may still be spreading, so the wait is worked out again after it.
		for wait := p.wait(last, maxDelay); wait > 0; wait = p.wait(last, maxDelay) {
			if !pause.For(ctx, wait) {
				return
			}
		}
		select {
		case <-c.Changed(): // this sweep covers it
		default:
		}
		last = time.Now()
		p.reached.Store(0)
		c.Sweep(last)
		p.note(last)
	}
}

func (p *pacer) wait(last time.Time, maxDelay time.Duration) time.Duration {
	return min(intervalFactor*time.Duration(p.reached.Load()), maxDelay) - time.Since(last)
}

// note records that a tick has only now reached someone who was waiting for it.
func (p *pacer) note(tick time.Time) { p.reached.Store(int64(time.Since(tick))) }
