package multimap

import (
	"iter"
	"maps"
)

// AllKeys yields the keys, in no order.
func (m *Map[K, V]) AllKeys() iter.Seq[K] { return maps.Keys(m.sets) }
