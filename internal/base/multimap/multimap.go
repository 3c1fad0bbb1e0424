// Package multimap maps keys to sets of values, for indexes in which most sets
// are tiny and a few are huge.
package multimap

import (
	"iter"
	"maps"
	"slices"
)

// A set of up to fewLimit values is searched, which takes a fraction of a map's memory.
const fewLimit = 64

// A set has at least one value, and needs no allocation for that one.
type set[V comparable] struct {
	first V
	more  *more[V] // nil for a set of one
}

type more[V comparable] struct {
	few []V
	// many, when not nil, has all values, and first and few are unused.
	many map[V]struct{}
}

// A Map holds no key whose set is empty. The zero value is ready to use. It is
// not safe for concurrent use.
type Map[K, V comparable] struct {
	sets map[K]set[V]
}

// Add puts v in the set of k, if it is not there.
func (m *Map[K, V]) Add(k K, v V) {
	s, ok := m.sets[k]
	switch {
	case m.sets == nil:
		m.sets = map[K]set[V]{k: {first: v}}
	case !ok:
		m.sets[k] = set[V]{first: v}
	case s.more != nil && s.more.many != nil:
		s.more.many[v] = struct{}{}
	case s.first == v:
	case s.more == nil:
		m.sets[k] = set[V]{s.first, &more[V]{few: []V{v}}}
	case slices.Contains(s.more.few, v):
	case len(s.more.few) < fewLimit:
		s.more.few = append(s.more.few, v)
	default:
		many := map[V]struct{}{v: {}}
		for old := range m.All(k) {
			many[old] = struct{}{}
		}
		m.sets[k] = set[V]{more: &more[V]{many: many}}
	}
}

// Remove takes v out of the set of k, if it is there.
func (m *Map[K, V]) Remove(k K, v V) {
	switch s := m.sets[k]; {
	case s.more == nil:
		if s.first == v {
			delete(m.sets, k)
		}
	case s.more.many != nil:
		if delete(s.more.many, v); len(s.more.many) == 0 {
			delete(m.sets, k)
		}
	default:
		i := 0
		if s.first == v {
			s.first = s.more.few[0]
		} else if i = slices.Index(s.more.few, v); i < 0 {
			return
		}
		if s.more.few = slices.Delete(s.more.few, i, i+1); len(s.more.few) == 0 {
			s.more = nil
		}
		m.sets[k] = s
	}
}

// Has reports whether v is in the set of k.
func (m *Map[K, V]) Has(k K, v V) bool {
	s, ok := m.sets[k]
	if s.more != nil && s.more.many != nil {
		_, ok = s.more.many[v]
		return ok
	}
	return ok && (s.first == v || s.more != nil && slices.Contains(s.more.few, v))
}

// Len returns the size of the set of k.
func (m *Map[K, V]) Len(k K) int {
	switch s, ok := m.sets[k]; {
	case !ok:
		return 0
	case s.more == nil:
		return 1
	case s.more.many != nil:
		return len(s.more.many)
	default:
		return 1 + len(s.more.few)
	}
}

// Keys returns the number of keys.
func (m *Map[K, V]) Keys() int { return len(m.sets) }

// AllKeys yields the keys, in no order.
func (m *Map[K, V]) AllKeys() iter.Seq[K] { return maps.Keys(m.sets) }

// All yields the set of k, in no order. That set must not change meanwhile.
func (m *Map[K, V]) All(k K) iter.Seq[V] {
	return func(yield func(V) bool) {
		switch s, ok := m.sets[k]; {
		case s.more != nil && s.more.many != nil:
			maps.Keys(s.more.many)(yield)
		case ok && yield(s.first) && s.more != nil:
			slices.Values(s.more.few)(yield)
		}
	}
}

// Take removes the set of k, and returns it in no order.
func (m *Map[K, V]) Take(k K) []V {
	values := slices.Collect(m.All(k))
	delete(m.sets, k)
	return values
}
