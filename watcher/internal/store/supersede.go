package store

import (
	"maps"
	"time"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Supersede puts a store from which nothing has been taken in the place of another, which is
// then of no use. Its first batch has only what differs from what was taken from that one.
func (s *Store) Supersede(old *Store) {
	old.mu.Lock()
	defer old.mu.Unlock()
	if old.pending == nil {
		return
	}
	seen := old.facts.clone()
	for key, f := range old.pending {
		seen.set(key, f)
	}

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
