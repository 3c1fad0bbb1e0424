package pushgen

import (
	"iter"

	"github.com/ambit-mesh/ambit/internal/base/multimap"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A pair is one label. The zero pair stands for no label at all.
type pair struct{ key, value string }

// A selectorIndex finds the selectors that match a set of labels. Each selector is
// filed under one label that it requires, so a search reads only the selectors
// filed under the labels at hand.
type selectorIndex[T comparable] struct {
	byLabel multimap.Map[pair, T]
	filed   map[T]filing
}

type filing struct {
	selector fact.Labels
	under    pair
}

// add files a selector under its least crowded label. An empty one matches everything.
func (x *selectorIndex[T]) add(owner T, selector fact.Labels) {
	f := filing{selector, rarest(selector, x.byLabel.Len)}
	if x.filed == nil {
		x.filed = map[T]filing{}
	}
	x.filed[owner] = f
	x.byLabel.Add(f.under, owner)
}

func (x *selectorIndex[T]) remove(owner T) {
	if f, ok := x.filed[owner]; ok {
		delete(x.filed, owner)
		x.byLabel.Remove(f.under, owner)
	}
}

// matching yields the owners of the selectors that match, in no order.
func (x *selectorIndex[T]) matching(labels fact.Labels) iter.Seq[T] {
	return func(yield func(T) bool) {
		if len(x.filed) == 0 {
			return
		}
		for owner := range x.byLabel.All(pair{}) {
			if !yield(owner) {
				return
			}
		}
		for key, value := range labels.All() {
			for owner := range x.byLabel.All(pair{key, value}) {
				if labels.Contains(x.filed[owner].selector) && !yield(owner) {
					return
				}
			}
		}
	}
}

// A labelIndex finds the objects that a selector matches. Objects with equal
// labels, such as the pods of one ReplicaSet, are indexed and matched as one.
type labelIndex struct {
	groups  multimap.Map[fact.Labels, *object]
	byLabel multimap.Map[pair, fact.Labels] // every group is under the zero pair too
}

func (x *labelIndex) add(o *object, labels fact.Labels) {
	if x.groups.Add(labels, o); x.groups.Len(labels) == 1 {
		x.byLabel.Add(pair{}, labels)
		for key, value := range labels.All() {
			x.byLabel.Add(pair{key, value}, labels)
		}
	}
}

func (x *labelIndex) remove(o *object, labels fact.Labels) {
	if x.groups.Remove(labels, o); x.groups.Len(labels) == 0 {
		x.byLabel.Remove(pair{}, labels)
		for key, value := range labels.All() {
			x.byLabel.Remove(pair{key, value}, labels)
		}
	}
}

// selectedBy yields the objects that match, in no order. An empty selector matches all.
func (x *labelIndex) selectedBy(selector fact.Labels) iter.Seq[*object] {
	return func(yield func(*object) bool) {
		for labels := range x.byLabel.All(rarest(selector, x.byLabel.Len)) {
			if !labels.Contains(selector) {
				continue
			}
			for o := range x.groups.All(labels) {
				if !yield(o) {
					return
				}
			}
		}
	}
}

// rarest returns the label of a selector that has the lowest count.
func rarest(selector fact.Labels, count func(pair) int) (best pair) {
	lowest := -1
	for key, value := range selector.All() {
		if n := count(pair{key, value}); lowest < 0 || n < lowest {
			best, lowest = pair{key, value}, n
		}
	}
	return best
}
