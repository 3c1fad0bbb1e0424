package store

import "github.com/ambit-mesh/ambit/watcher/fact"

// metas holds what the store keeps of each fact.Meta. The zero value is ready.
type metas struct {
	labels map[fact.Key]fact.Labels
	// pending has the authors of the changes that have yet to be taken, and taken those of the last batch.
	pending, taken map[fact.Key]fact.Author
}

// noteMeta is called before an item is stored.
func (s *Store) noteMeta(item Item) {
	m := &s.metas
	if item.Meta == nil || item.Meta.Labels.Empty() {
		if item.Key.Kind != fact.KindPod && item.Err == nil {
			delete(m.labels, item.Key)
		}
	} else if m.labels == nil {
		m.labels = map[fact.Key]fact.Labels{item.Key: item.Meta.Labels}
	} else {
		m.labels[item.Key] = item.Meta.Labels
	}

	switch {
	case item.Meta == nil || item.Meta.Author.Managers == nil:
		if item.Fact == nil {
			delete(m.pending, item.Key)
		}
	case s.pending == nil || fact.Equal(s.written(item.Key).Fact, item.Fact): // the first state, or no change
	case m.pending == nil:
		m.pending = map[fact.Key]fact.Author{item.Key: item.Meta.Author}
	default:
		m.pending[item.Key] = item.Meta.Author
	}
}

// Authors returns the known authors of the changes that were last taken. The map does not change.
func (s *Store) Authors() map[fact.Key]fact.Author {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.metas.taken
}

// Labels returns the labels of the object that a fact comes from, if they are kept.
func (s *Store) Labels(c fact.Change) fact.Labels {
	switch f := c.Fact.(type) {
	case *fact.Pod:
		return f.Labels
	case *fact.Namespace:
		return f.Labels
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.metas.labels[c.Key]
}
