package manifest

import (
	"context"
	"sync"
	"time"

	"github.com/ambit-mesh/ambit/internal/base/pause"
)

// looks has the start of the latest look at the tree, and of the latest that left nothing waiting.
type looks struct {
	mu              sync.Mutex
	latest, settled time.Time
}

func (l *looks) note(start time.Time, settled bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.latest = start; settled {
		l.settled = start
	}
}

// cover reports whether the store has what any other reader of the tree had at since.
// While files keep changing, that is so once the longest wait for one has passed.
func (l *looks) cover(since time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.settled.After(since) || l.latest.After(since.Add(max(holdLimit, missingLimit)+idlePoll))
}

// Confirm returns nil once the store is at least as new as the files were at since.
func (s *Source) Confirm(ctx context.Context, since time.Time) error {
	for !s.looks.cover(since) {
		select {
		case s.activity.wake <- struct{}{}:
		default:
		}
		if !pause.For(ctx, gather) {
			return ctx.Err()
		}
	}
	return nil
}
