package ca

import (
	"context"
	"runtime"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// maxWaiting bounds the requests that wait for their pod or their turn, and
	// maxWaitingPerCaller those of one account on one node. ztunnel makes eight at once.
	maxWaiting          = 8192
	maxWaitingPerCaller = 64
	// Past crowded, only a caller that has no request waiting is let in.
	crowded = 2048
	// Signing pauses until nothing has been pushed for pushGap. After a pause of
	// maxPause, the next forcedTurns go ahead whatever is pushed.
	pushGap     = time.Millisecond
	maxPause    = 25 * time.Millisecond
	forcedTurns = 32
)

// A queue bounds the requests under way, and keeps their costly part from delaying
// pushes: it runs on at most half the cores, and gives way while the server sends.
type queue struct {
	// pushes counts the server's responses.
	pushes func() uint64
	// turns holds a token for each core that is free to sign.
	turns chan *turn

	mu      sync.Mutex
	waiting int
	callers map[string]*caller
}

// A caller is an account on a node that has requests under way.
type caller struct {
	name    string
	waiting int
	// next is held by the one of them that stands in line for a turn.
	next chan struct{}
}

// A turn is the right to sign. It remembers the pushes that its last holder saw.
type turn struct {
	pushes uint64
	forced int
}

func newQueue(pushes func() uint64) *queue {
	q := &queue{pushes: pushes, turns: make(chan *turn, max(1, runtime.GOMAXPROCS(0)/2)), callers: map[string]*caller{}}
	for range cap(q.turns) {
		q.turns <- new(turn)
	}
	return q
}

// A ticket is one request's place in the queue.
type ticket struct {
	queue  *queue
	caller *caller
}

// enter counts a request until its ticket leaves, or refuses it with a gRPC status.
func (q *queue) enter(name string) (ticket, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	c := q.callers[name]
	switch {
	case c != nil && c.waiting >= maxWaitingPerCaller:
		return ticket{}, status.Errorf(codes.ResourceExhausted, "the caller has its limit of %d certificate requests waiting; try again", maxWaitingPerCaller)
	case c != nil && q.waiting >= crowded, q.waiting >= maxWaiting:
		return ticket{}, status.Errorf(codes.ResourceExhausted, "the CA has %d requests waiting; try again", q.waiting)
	case c == nil:
		c = &caller{name: name, next: make(chan struct{}, 1)}
		q.callers[name] = c
	}
	q.waiting++
	c.waiting++
	return ticket{q, c}, nil
}

func (t ticket) leave() {
	t.queue.mu.Lock()
	defer t.queue.mu.Unlock()
	t.queue.waiting--
	if t.caller.waiting--; t.caller.waiting == 0 {
		delete(t.queue.callers, t.caller.name)
	}
}

// awaitTurn serves callers in rotation, however many requests each has. Unless it fails, done must be called.
func (t ticket) awaitTurn(ctx context.Context) (done func(), err error) {
	select {
	case t.caller.next <- struct{}{}:
		defer func() { <-t.caller.next }()
	case <-ctx.Done():
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	select {
	case turn := <-t.queue.turns:
		turn.giveWay(t.queue.pushes)
		return func() { t.queue.turns <- turn }, nil
	case <-ctx.Done():
		return nil, status.FromContextError(ctx.Err()).Err()
	}
}

func (t *turn) giveWay(pushes func() uint64) {
	if t.forced > 0 {
		t.forced--
		return
	}
	for began := time.Now(); ; time.Sleep(pushGap) {
		before := t.pushes
		if t.pushes = pushes(); t.pushes == before {
			return
		} else if time.Since(began) >= maxPause {
			t.forced = forcedTurns
			return
		}
	}
}
