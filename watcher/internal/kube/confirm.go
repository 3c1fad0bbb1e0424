package kube

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
)

// Rounds start at most roundGap apart, after roundBurst that came faster.
const (
	roundGap   = 500 * time.Millisecond
	roundBurst = 10
)

// A round is one confirmation of every kind, shared by all who wait for it.
type round struct {
	began time.Time // zero until it does
	done  chan struct{}
	err   error
}

// A confirmer runs rounds, one at a time.
type confirmer struct {
	wanted chan struct{}

	mu sync.Mutex
	// last has ended and running has begun, if they are not nil. next has not begun.
	last, running, next *round
}

func newConfirmer() *confirmer {
	return &confirmer{wanted: make(chan struct{}, 1), next: &round{done: make(chan struct{})}}
}

// after returns the first round that serves for a moment.
func (c *confirmer) after(since time.Time) *round {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range []*round{c.last, c.running} {
		if r != nil && r.began.After(since) {
			return r
		}
	}
	select {
	case c.wanted <- struct{}{}:
	default:
	}
	return c.next
}

func (c *confirmer) begin() *round {
	c.mu.Lock()
	defer c.mu.Unlock()
	select {
	case <-c.wanted: // by those whom this round serves
	default:
	}
	c.running, c.next = c.next, &round{done: make(chan struct{})}
	c.running.began = time.Now()
	return c.running
}

func (c *confirmer) end(r *round, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r.err, c.last, c.running = err, r, nil
	close(r.done)
}

func (c *confirmer) failure() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.last == nil {
		return nil
	}
	return c.last.err
}

// Confirm returns nil once the store is at least as new as the cluster was at a
// moment in the past, and can never again be older.
func (s *Source) Confirm(ctx context.Context, since time.Time) error {
	r := s.confirmer.after(since)
	select {
	case <-r.done:
		return r.err
	case <-ctx.Done():
	}
	select {
	case <-r.done: // an answer that is there counts, however late it is asked for
		return r.err
	default:
		return ctx.Err()
	}
}

// Ask starts what Confirm would wait for.
func (s *Source) Ask(since time.Time) { s.confirmer.after(since) }

// Unconfirmed says why Confirm is failing, or is nil. It does no I/O.
func (s *Source) Unconfirmed() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unavailable != nil {
		return fmt.Errorf("the API server is unavailable: %w", s.unavailable)
	}
	return s.confirmer.failure()
}

// runRounds runs one whenever it is wanted, and after a failure until one succeeds.
func (s *Source) runRounds(ctx context.Context) {
	limiter := rate.NewLimiter(rate.Every(roundGap), roundBurst)
	for {
		var retry <-chan time.Time
		failing := s.confirmer.failure() != nil
		if failing {
			retry = time.After(pollInterval)
		}
		select {
		case <-s.confirmer.wanted:
		case <-retry:
		case <-ctx.Done():
		}
		if limiter.Wait(ctx) != nil {
			return
		}
		r := s.confirmer.begin()
		err := s.confirmKinds(ctx)
		s.confirmer.end(r, err)
		switch {
		case err != nil && !failing && ctx.Err() == nil:
			s.opts.Log.Warn("cannot confirm that this replica is current; refusing clients that hold a state", "error", err)
		case err == nil && failing:
			s.opts.Log.Info("this replica is confirmed to be current")
		}
	}
}

func (s *Source) confirmKinds(ctx context.Context) error {
	group, reads := errgroup.WithContext(ctx)
	for _, inf := range s.informers {
		group.Go(func() error {
			if err := inf.confirm(reads); err != nil {
				return fmt.Errorf("%s: %w", inf.kind, err)
			}
			return nil
		})
	}
	switch err := group.Wait(); {
	case err == nil && s.scoper != nil:
		return s.scoper.settled(ctx)
	case err == nil && s.store.NeedsInjectors():
		return s.syncWebhooks(ctx)
	default:
		return err
	}
}
