package store

import (
	"maps"
	"time"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// seen returns the facts as the consumer has them.
func (s *Store) seen() table {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending == nil {
		return table{}
	}
	seen := s.facts.clone()
	for key, f := range s.pending {
		seen.set(key, f)
	}
	return seen
}

// Supersede puts a store from which nothing has been taken in the place of another, from which
// nothing more may be. Its first batch has only what differs from what was taken from that one.
func (s *Store) Supersede(old *Store) {
	seen := old.seen()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending, s.since = map[fact.Key]fact.Fact{}, time.Now()
	for _, c := range s.facts.list(maps.Keys(s.facts)) {
		if was := seen.get(c.Key); fact.Equal(was, c.Fact) {
			s.facts.set(c.Key, was) // the consumer holds that copy
		} else {
			s.pending[c.Key] = was
		}
		seen.set(c.Key, nil)
	}
	for _, c := range seen.list(maps.Keys(seen)) {
		s.pending[c.Key] = c.Fact
	}
}

// HasBatch reports whether Take would return the first batch, or any change.
func (s *Store) HasBatch() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.released && (s.taken == 0 || len(s.pending) > 0)
}

// Busy reports whether a call would have to wait, as while a long list is taken in. If so, Ready
// receives shortly. It is for a consumer of several stores, which one must not hold up.
func (s *Store) Busy() bool {
	if !s.mu.TryLock() {
		time.AfterFunc(time.Millisecond, s.Wake)
		return true
	}
	s.mu.Unlock()
	return false
}

// Wake has Ready receive.
func (s *Store) Wake() {
	select {
	case s.ready <- struct{}{}:
	default:
	}
}

// Beside returns an empty store whose batches make this one's Ready receive.
func (s *Store) Beside(opts Options) *Store {
	other := New(opts)
	other.ready = s.ready
	return other
}
