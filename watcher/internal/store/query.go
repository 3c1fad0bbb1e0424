package store

import (
	"errors"
	"maps"
	"slices"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Facts returns the facts of some kinds, or of all, in no order.
func (s *Store) Facts(kinds ...fact.Kind) []fact.Change {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(kinds) == 0 {
		return s.facts.list(maps.Keys(s.facts))
	}
	return s.facts.list(slices.Values(kinds))
}

// Fact returns the fact that is in force for a key, or nil.
func (s *Store) Fact(key fact.Key) fact.Fact {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.facts.get(key)
}

// Written returns the last version of an object that could be read, whether or not
// it is in force, and the number of a batch after which the consumer has been given
// its effect or a later one.
func (s *Store) Written(key fact.Key) (item Item, batch uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	batch = s.taken
	if _, pending := s.pending[key]; pending || s.pending == nil && s.facts.get(key) != nil {
		batch++
	}
	return s.written(key), batch
}

func (s *Store) written(key fact.Key) Item {
	item := Item{Key: key, Fact: s.facts.get(key)}
	if key == s.mesh.Key && s.mesh.Err == nil {
		item = s.mesh
	} else if o, ok := s.labelled[key]; ok {
		item.Fact, item.Notes = o.written, &Notes{Labelled: true, Revision: o.revision, Target: o.target}
	} else if in, ok := s.injectors[key]; ok {
		item.Notes = &Notes{Injector: &in}
	}
	return item
}

// Withheld returns the finding, if there is one, that says why what is in force
// for a key is not what was written.
func (s *Store) Withheld(key fact.Key) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if fact.Equal(s.written(key).Fact, s.facts.get(key)) {
		return nil
	}
	for _, subject := range []Item{revisionReport(key), ReportItem(key.String())} {
		if report, ok := s.facts.get(subject.Key).(*fact.Report); ok {
			return errors.New(report.Findings[0].Effect)
		}
	}
	return nil
}

// Copy returns a store in the same state, which has nothing pending and logs nothing.
func (s *Store) Copy() *Store {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := New(Options{Reader: s.opts.Reader})
	c.facts, c.pending = s.facts.clone(), map[fact.Key]fact.Fact{}
	c.invalid, c.labelled, c.injectors = maps.Clone(s.invalid), maps.Clone(s.labelled), maps.Clone(s.injectors)
	for key, o := range c.labelled {
		if o.target == unknown {
			c.unknown.Add(key.Namespace, key)
		}
	}
	c.otherMeshes = maps.Clone(s.otherMeshes)
	c.mesh, c.webhooksUnread, c.synced, c.released = s.mesh, s.webhooksUnread, true, true
	return c
}

// Inspects reports whether the consumer only reports findings, and serves nothing.
func (s *Store) Inspects() bool { return s.opts.Inspect }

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

// Done says that the consumer has dealt with all that it has taken.
func (s *Store) Done() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.done = s.taken
}

// IsDone reports whether the consumer has dealt with a batch.
func (s *Store) IsDone(batch uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.done >= batch
}
