package store

// Blank returns a store that knows the same revisions and tags, and has no facts.
func (s *Store) Blank() *Store {
	c := New(Options{Reader: s.opts.Reader})
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, in := range s.injectors {
		if counts(s.opts.Reader, in) {
			c.injectors[key] = in
		}
	}
	c.webhooksUnread = s.webhooksUnread
	return c
}

// IsOtherRevision reports whether a label istio.io/rev names another revision that is installed, or a tag of one.
func (s *Store) IsOtherRevision(label string) bool {
	injectors := s.Injectors()
	s.mu.Lock()
	defer s.mu.Unlock()
	return ResolveLabel(s.opts.Reader, label, injectors, s.webhooksUnread) == otherRevision
}
