package auth

import (
	"context"
	"sync"
)

// reviewsPerHost bounds the reviews that one address has under way or in the queue,
// so that a flood of bad tokens waits behind itself and not in front of others.
const reviewsPerHost = 4

// hostLimiter holds a semaphore for each address that has a call waiting.
type hostLimiter struct {
	mu    sync.Mutex
	hosts map[string]*semaphore
}

type semaphore struct {
	tokens chan struct{}
	users  int
}

func (h *hostLimiter) acquire(ctx context.Context, host string) (done func(), err error) {
	h.mu.Lock()
	s := h.hosts[host]
	if s == nil {
		s = &semaphore{tokens: make(chan struct{}, reviewsPerHost)}
		h.hosts[host] = s
	}
	s.users++
	h.mu.Unlock()

	leave := func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if s.users--; s.users == 0 {
			delete(h.hosts, host)
		}
	}
	select {
	case s.tokens <- struct{}{}:
		return func() { <-s.tokens; leave() }, nil
	case <-ctx.Done():
		leave()
		return nil, ctx.Err()
	}
}
