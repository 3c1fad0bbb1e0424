package server

import (
	"context"
	"time"
)

// looks is how many times a watchdog looks for progress within its patience.
const looks = 8

// A watchdog gives up on a client that the sender waits for and that makes no
// progress. A short wait costs it only the setting of a timer.
type watchdog struct {
	ctx      context.Context
	timer    *time.Timer
	relieved chan struct{}
}

// A progress is how far a client has come, and how long it may stay there.
type progress struct {
	unanswered int
	// written is what its connection has taken, or 0 if that may be for other streams.
	written  int64
	patience time.Duration
}

// beyond tells reading from the few bytes that pings and window updates draw.
func (p progress) beyond(earlier progress) bool {
	return p.unanswered < earlier.unanswered || p.written >= earlier.written+16<<10
}

// newWatchdog returns one that is stopped. giveUp must end ctx.
func newWatchdog(ctx context.Context, look func() progress, giveUp func()) watchdog {
	relieved := make(chan struct{})
	timer := time.AfterFunc(time.Hour, func() {
		last := look()
		for quiet := 1; quiet < looks; quiet++ {
			select {
			case <-time.After(last.patience / looks):
			case <-relieved:
				return
			case <-ctx.Done():
				return
			}
			if now := look(); now.beyond(last) {
				last, quiet = now, -1
			}
		}
		giveUp()
	})
	timer.Stop()
	return watchdog{ctx, timer, relieved}
}

// start begins a wait. Exactly one stop must follow.
func (w watchdog) start(patience time.Duration) { w.timer.Reset(patience / looks) }

// stop must not be called with a lock that look needs.
func (w watchdog) stop() {
	if !w.timer.Stop() {
		select {
		case w.relieved <- struct{}{}:
		case <-w.ctx.Done():
		}
	}
}
