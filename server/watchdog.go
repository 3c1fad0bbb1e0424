package server

import (
	"context"
	"time"
)

// checksPerTimeout is how many times a watchdog checks for progress within the stall timeout.
const checksPerTimeout = 8

// A watchdog ends a stream whose client makes no progress while the sender waits for it. A
// short wait costs only the reset of a timer.
type watchdog struct {
	ctx     context.Context
	timer   *time.Timer
	stopped chan struct{}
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

// newWatchdog returns one that is stopped. onStall must end ctx.
func newWatchdog(ctx context.Context, check func() progress, onStall func()) watchdog {
	stopped := make(chan struct{})
	timer := time.AfterFunc(time.Hour, func() {
		last := check()
		for quiet := 1; quiet < checksPerTimeout; quiet++ {
			select {
			case <-time.After(last.stallTimeout / checksPerTimeout):
			case <-stopped:
				return
			case <-ctx.Done():
				return
			}
			if now := check(); now.beyond(last) {
				last, quiet = now, -1
			}
		}
		onStall()
	})
	timer.Stop()
	return watchdog{ctx, timer, stopped}
}

// start begins a wait. Exactly one stop must follow.
func (w watchdog) start(stallTimeout time.Duration) { w.timer.Reset(stallTimeout / checksPerTimeout) }

// stop must not be called with a lock that check needs.
func (w watchdog) stop() {
	if !w.timer.Stop() {
		select {
		case w.stopped <- struct{}{}:
		case <-w.ctx.Done():
		}
	}
}
