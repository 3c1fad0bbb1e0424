package fair

import (
	"context"
	"sync"
)

// A Queue lets a fixed number of callers in at once. Owners take turns, so that a flood waits
// behind itself and not in front of others. It is safe for concurrent use.
type Queue struct {
	inside   chan struct{}
	perOwner int

	mu    sync.Mutex
	lines map[string]*line
}

// A line is the callers of one owner. Those that hold a token are inside, or wait among all owners.
type line struct {
	tokens  chan struct{}
	callers int
}

// NewQueue returns a queue that lets in size callers, and perOwner of one owner.
func NewQueue(size, perOwner int) *Queue {
	return &Queue{inside: make(chan struct{}, size), perOwner: perOwner, lines: map[string]*line{}}
}

// Enter waits for the caller's turn, or until ctx ends.
func (q *Queue) Enter(ctx context.Context, owner string) (leave func(), err error) {
	q.mu.Lock()
	l := q.lines[owner]
	if l == nil {
		l = &line{tokens: make(chan struct{}, q.perOwner)}
		q.lines[owner] = l
	}
	l.callers++
	q.mu.Unlock()

	forget := func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if l.callers--; l.callers == 0 {
			delete(q.lines, owner)
		}
	}
	select {
	case l.tokens <- struct{}{}:
		select {
		case q.inside <- struct{}{}:
			return func() { <-q.inside; <-l.tokens; forget() }, nil
		case <-ctx.Done():
			<-l.tokens
		}
	case <-ctx.Done():
	}
	forget()
	return nil, ctx.Err()
}

// Callers returns how many of an owner's callers are waiting or inside.
func (q *Queue) Callers(owner string) int {
	q.mu.Lock()
	defer q.mu.Unlock()
	if l := q.lines[owner]; l != nil {
		return l.callers
	}
	return 0
}
