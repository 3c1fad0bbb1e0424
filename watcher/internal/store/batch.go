package store

// LastBatch returns the number of a batch after which the consumer has been given
// all that the store holds.
func (s *Store) LastBatch() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pending) > 0 || s.taken == 0 {
		return s.taken + 1
	}
	return s.taken
}
