// Package multimap maps keys to sets of values, for indexes in which most sets
// are tiny and a few are huge.
package multimap

import (
	"iter"
	"maps"
	"slices"
)

// A set of up to fewLimit values is a slice, which is a fraction of a map's size.
const fewLimit = 24

type set[V comparable] struct {
	few  []V
	many map[V]struct{} // when not nil, few is unused
}

// A Map holds no key whose set is empty. The zero value is ready to use. It is
// not safe for concurrent use.
type Map[K, V comparable] struct {
	sets map[K]set[V]
}

// Add puts v in the set of k, if it is not there.
func (m *Map[K, V]) Add(k K, v V) {
	s := m.sets[k]
	switch {
	case s.many != nil:
		s.many[v] = struct{}{}
		return
	case slices.Contains(s.few, v):
		return
	case len(s.few) < fewLimit:
		s.few = append(s.few, v)
	default:
		s.many = map[V]struct{}{v: {}}
		for _, old := range s.few {
			s.many[old] = struct{}{}
		}
		s.few = nil
	}
	if m.sets == nil {
		m.sets = map[K]set[V]{}
	}
	m.sets[k] = s
}

// Remove takes v out of the set of k, if it is there.
func (m *Map[K, V]) Remove(k K, v V) {
	s := m.sets[k]
	if s.many != nil {
		delete(s.many, v)
	} else if i := slices.Index(s.few, v); i >= 0 {
		s.few = slices.Delete(s.few, i, i+1)
		m.sets[k] = s
	}
	if len(s.few)+len(s.many) == 0 {
		delete(m.sets, k)
	}
}

// Len returns the size of the set of k.
func (m *Map[K, V]) Len(k K) int {
	s := m.sets[k]
	return len(s.few) + len(s.many)
}

// Keys returns the number of keys.
func (m *Map[K, V]) Keys() int { return len(m.sets) }

// AllKeys yields the keys, in no order.
func (m *Map[K, V]) AllKeys() iter.Seq[K] { return maps.Keys(m.sets) }

// All yields the set of k, in no order. That set must not change meanwhile.
func (m *Map[K, V]) All(k K) iter.Seq[V] {
	return func(yield func(V) bool) {
		s := m.sets[k]
		for _, v := range s.few {
			if !yield(v) {
				return
			}
		}
		for v := range s.many {
			if !yield(v) {
				return
			}
		}
	}
}
