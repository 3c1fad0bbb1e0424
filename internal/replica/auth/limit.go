package auth

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// turnsPerHost bounds the reviews that one address has under way or in the queue,
// so that a flood of bad tokens waits behind itself and not in front of others.
const turnsPerHost = 4

// turns holds a line for each address that has a call waiting.
type turns struct {
	mu    sync.Mutex
	lines map[string]*line
}

type line struct {
	places chan struct{}
	users  int
}

func (t *turns) take(ctx context.Context, host string) (done func(), err error) {
	t.mu.Lock()
	l := t.lines[host]
	if l == nil {
		if t.lines == nil {
			t.lines = map[string]*line{}
		}
		l = &line{places: make(chan struct{}, turnsPerHost)}
		t.lines[host] = l
	}
	l.users++
	t.mu.Unlock()

	leave := func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if l.users--; l.users == 0 {
			delete(t.lines, host)
		}
	}
	select {
	case l.places <- struct{}{}:
		return func() { <-l.places; leave() }, nil
	case <-ctx.Done():
		leave()
		return nil, ctx.Err()
	}
}

// An outage remembers when a review last failed.
type outage struct {
	mu             sync.Mutex
	failed, logged time.Time
}

func (o *outage) note(now time.Time, log *slog.Logger, why string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.failed = now; now.Sub(o.logged) >= 10*time.Second {
		o.logged = now
		log.Warn("cannot review tokens; only recently verified callers get in", "error", why)
	}
}

func (o *outage) within(now time.Time, d time.Duration) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return now.Sub(o.failed) < d
}
