// Package admit decides which of some requests fit a limit.
//
// The requests have a total order, and those admitted are the longest prefix that
// fits. So the outcome depends only on the requests and the limit, never on their
// history, and a change costs a logarithm for each request whose outcome it changes.
package admit

import (
	"container/heap"
	"slices"
)

// A Queue holds one request for each key. It is not safe for concurrent use.
type Queue[K comparable, R any] struct {
	requests map[K]*request[K, R]
	// admitted has its last request on top, and waiting its first.
	admitted, waiting side[K, R]
	used              int
}

type request[K comparable, R any] struct {
	key      K
	rank     R
	cost     int
	admitted bool
	index    int // in its side
}

// New returns an empty Queue. compare must tell the ranks of any two keys apart.
func New[K comparable, R any](compare func(a, b R) int) *Queue[K, R] {
	return &Queue[K, R]{
		requests: map[K]*request[K, R]{},
		admitted: side[K, R]{before: func(a, b R) bool { return compare(a, b) > 0 }},
		waiting:  side[K, R]{before: func(a, b R) bool { return compare(a, b) < 0 }},
	}
}

// Add adds the request of a key that has none. It waits until Settle.
func (q *Queue[K, R]) Add(key K, rank R, cost int) {
	r := &request[K, R]{key: key, rank: rank, cost: cost}
	q.requests[key] = r
	heap.Push(&q.waiting, r)
}

// Remove removes the request of a key, if it has one.
func (q *Queue[K, R]) Remove(key K) {
	switch r := q.requests[key]; {
	case r == nil:
	case r.admitted:
		heap.Remove(&q.admitted, r.index)
		q.used -= r.cost
	default:
		heap.Remove(&q.waiting, r.index)
	}
	delete(q.requests, key)
}

// Waits reports whether a key has a request that is not admitted.
func (q *Queue[K, R]) Waits(key K) bool {
	r := q.requests[key]
	return r != nil && !r.admitted
}

// Settle admits the longest prefix that fits a limit. It calls moved with each key that it
// admits or turns back, and may do both to one key.
func (q *Queue[K, R]) Settle(limit int, moved func(K)) {
	move := func(from, to *side[K, R], sign int) {
		r := heap.Pop(from).(*request[K, R])
		r.admitted, q.used = !r.admitted, q.used+sign*r.cost
		heap.Push(to, r)
		moved(r.key)
	}
	for {
		switch admitted, waiting := q.admitted.items, q.waiting.items; {
		case q.used > limit:
			move(&q.admitted, &q.waiting, -1)
		case len(waiting) == 0:
			return
		case q.used+waiting[0].cost <= limit:
			move(&q.waiting, &q.admitted, 1)
		case len(admitted) > 0 && q.waiting.before(waiting[0].rank, admitted[0].rank):
			move(&q.admitted, &q.waiting, -1)
		default:
			return
		}
	}
}

// A side is a heap of requests.
type side[K comparable, R any] struct {
	items  []*request[K, R]
	before func(a, b R) bool
}

func (s *side[K, R]) Len() int           { return len(s.items) }
func (s *side[K, R]) Less(i, j int) bool { return s.before(s.items[i].rank, s.items[j].rank) }

func (s *side[K, R]) Swap(i, j int) {
	s.items[i], s.items[j] = s.items[j], s.items[i]
	s.items[i].index, s.items[j].index = i, j
}

func (s *side[K, R]) Push(item any) {
	r := item.(*request[K, R])
	r.index, s.items = len(s.items), append(s.items, r)
}

func (s *side[K, R]) Pop() any {
	last := len(s.items) - 1
	r := s.items[last]
	s.items = slices.Delete(s.items, last, last+1)
	return r
}
