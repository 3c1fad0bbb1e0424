package cache

import (
	"iter"
	"maps"
	"slices"
	"strings"
)

// maxFewNames is about as many pods as a node may have.
const maxFewNames = 256

// A nameMap maps names to values other than zero. Every stream has a few of these, nearly all
// of them short, and a sorted list takes a third of a map's memory.
type nameMap[V comparable] struct {
	few []named[V]
	// many, when not nil, has all entries.
	many map[string]V
}

type named[V comparable] struct {
	name  string
	value V
}

func (m *nameMap[V]) find(name string) (int, bool) {
	return slices.BinarySearchFunc(m.few, name, func(e named[V], name string) int { return strings.Compare(e.name, name) })
}

func (m *nameMap[V]) len() int { return len(m.few) + len(m.many) }

func (m *nameMap[V]) get(name string) V {
	if i, ok := m.find(name); ok {
		return m.few[i].value
	}
	return m.many[name]
}

func (m *nameMap[V]) has(name string) bool {
	var zero V
	return m.get(name) != zero
}

// set takes the zero value to delete a name.
func (m *nameMap[V]) set(name string, value V) {
	var zero V
	switch i, ok := m.find(name); {
	case ok && value == zero:
		m.few = slices.Delete(m.few, i, i+1)
	case ok:
		m.few[i].value = value
	case value == zero:
		delete(m.many, name)
	case m.many != nil:
		m.many[name] = value
	case len(m.few) == maxFewNames:
		m.few, m.many = nil, maps.Collect(m.all())
		m.many[name] = value
	default:
		if n := len(m.few); n == cap(m.few) { // append would double it
			m.few = append(slices.Grow([]named[V](nil), n+n/8+4), m.few...)
		}
		m.few = slices.Insert(m.few, i, named[V]{name, value})
	}
}

// all yields the entries, in no order. The map must not change meanwhile.
func (m *nameMap[V]) all() iter.Seq2[string, V] {
	return func(yield func(string, V) bool) {
		for _, e := range m.few {
			if !yield(e.name, e.value) {
				return
			}
		}
		maps.All(m.many)(yield)
	}
}
