package server

import (
	"cmp"
	"context"
	"slices"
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

// While changes keep coming, a tick of at least minSpread goes round the streams in tickParts
// even steps. Sent all at once, it would take every core for a while, and a change on a client's own
// node would queue behind it.
const (
	tickParts = 8
	minSpread = 16 * time.Millisecond
	// partFactor is intervalFactor for the sum of the parts. A part's streams are reached before
	// most of its writes are done, so it seems to take half as long.
	partFactor = 2 * intervalFactor
)

// A pacer runs the shared tick.
type pacer struct {
	// reached is how long the latest tick, or its latest part, has taken so far, in nanoseconds.
	reached atomic.Int64
	// before is how long the tick before took, or 0.
	before time.Duration
}

func (p *pacer) run(ctx context.Context, c *cache.Cache, maxDelay time.Duration) {
	var last time.Time
	woken := 0
	for {
		select {
		case woke := <-c.Changed():
			if woke && p.interval(maxDelay) <= time.Since(last) {
				pause.For(ctx, headStart)
			}
		case <-ctx.Done():
			return
		}
		// The last tick may still be spreading, so the wait is worked out again after it.
		for interval := p.interval(maxDelay); interval > time.Since(last); interval = p.interval(maxDelay) {
			if interval >= minSpread {
				p.before, woken = p.goRound(ctx, c, last, interval, maxDelay)/intervalFactor, 0
				break
			}
			if !pause.For(ctx, interval-time.Since(last)) {
				return
			}
		}
		changed(c) // this sweep covers it
		if last = time.Now(); woken > 0 {
			p.before = time.Duration(p.reached.Load())
		}
		p.reached.Store(0)
		woken = c.Sweep(last)
		p.note(last)
	}
}

// goRound sweeps one part after another, from a tick on, until all have had the last change.
// It returns the interval that it has come to.
func (p *pacer) goRound(ctx context.Context, c *cache.Cache, at time.Time, interval, maxDelay time.Duration) time.Duration {
	var took [tickParts]time.Duration
	for part := range took {
		took[part] = interval / (partFactor * tickParts)
	}
	for part, left := 0, tickParts; left > 0; part, left = (part+1)%tickParts, left-1 {
		if at = at.Add(interval / tickParts); interval < minSpread/2 || !pause.For(ctx, time.Until(at)) {
			break
		}
		if changed(c) {
			left = tickParts
		}
		now := time.Now()
		if now.Sub(at) > interval {
			at = now // after a stall, do not make up for the rounds that were missed
		}
		c.SweepPart(now, part, tickParts)
		p.note(now)
		took[part] = time.Duration(p.reached.Load())
		sorted := took
		slices.Sort(sorted[:])
		interval = min(partFactor*tickParts*sorted[tickParts/2], maxDelay)
	}
	return interval
}

// changed reports whether there has been a commit since the cache last said so.
func changed(c *cache.Cache) bool {
	select {
	case <-c.Changed():
		return true
	default:
		return false
	}
}

// interval goes by the quicker of two ticks, so that one which was preempted delays nobody.
func (p *pacer) interval(maxDelay time.Duration) time.Duration {
	reached := time.Duration(p.reached.Load())
	return min(intervalFactor*min(reached, cmp.Or(p.before, reached)), maxDelay)
}

// note records that a tick has only now reached someone who was waiting for it.
func (p *pacer) note(tick time.Time) { p.reached.Store(int64(time.Since(tick))) }
