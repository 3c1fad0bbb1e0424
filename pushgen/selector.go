package pushgen

import (
	"iter"
	"maps"
	"slices"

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
	x.addUnder(owner, selector, rarest(selector, x.byLabel.Len))
}

func (x *selectorIndex[T]) addUnder(owner T, selector fact.Labels, under pair) {
	f := filing{selector, under}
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
		var all map[string]string
		for key, value := range labels.All() {
			for owner := range x.byLabel.All(pair{key, value}) {
				if all == nil && labels.Size() > longLabels {
					all = maps.Collect(labels.All())
				}
				selector := x.filed[owner].selector
				if (all == nil && labels.Contains(selector) || all != nil && hasAll(all, selector)) && !yield(owner) {
					return
				}
			}
		}
	}
}

// longLabels is the size past which a set of labels is not read again for each selector.
const longLabels = 4 << 10

func hasAll(labels map[string]string, selector fact.Labels) bool {
	for key, want := range selector.All() {
		if got, set := labels[key]; !set || got != want {
			return false
		}
	}
	return true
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

// groupsOf yields the sets of labels that a selector matches. An empty one matches all.
func (x *labelIndex) groupsOf(selector fact.Labels) iter.Seq[fact.Labels] {
	return func(yield func(fact.Labels) bool) {
		for labels := range x.byLabel.All(rarest(selector, x.byLabel.Len)) {
			if labels.Contains(selector) && !yield(labels) {
				return
			}
		}
	}
}

// selectedBy yields the objects that match, in no order.
func (x *labelIndex) selectedBy(selector fact.Labels) iter.Seq[*object] {
	return func(yield func(*object) bool) {
		for labels := range x.groupsOf(selector) {
			for o := range x.groups.All(labels) {
				if !yield(o) {
					return
				}
			}
		}
	}
}

// An entryIndex finds the ServiceEntries with a workload that a policy's selector matches.
// An inline endpoint has its own labels under those of its entry. The index keeps the two
// apart, since together they would take the entry's labels times its endpoints.
type entryIndex struct {
	byLabel multimap.Map[pair, *object] // every entry is under the zero pair too
}

// update applies op to each label of an entry, which may be nil, and of its endpoints.
func (x *entryIndex) update(o *object, e *fact.ServiceEntry, op func(pair, *object)) {
	if e == nil {
		return
	}
	each := func(labels fact.Labels) {
		for key, value := range labels.All() {
			op(pair{key, value}, o)
		}
	}
	op(pair{}, o)
	each(e.Labels)
	for i := range e.Endpoints {
		each(e.Endpoints[i].Labels)
	}
}

func (x *entryIndex) selectedBy(selector fact.Labels) iter.Seq[*object] {
	return func(yield func(*object) bool) {
		for o := range x.byLabel.All(rarest(selector, x.byLabel.Len)) {
			if x.hasEach(o, selector) && selectsEntry(selector, as[fact.ServiceEntry](o.fact)) && !yield(o) {
				return
			}
		}
	}
}

// hasEach spares reading the endpoints of an entry that lacks one of a selector's labels.
func (x *entryIndex) hasEach(o *object, selector fact.Labels) bool {
	for key, value := range selector.All() {
		if !x.byLabel.Has(pair{key, value}, o) {
			return false
		}
	}
	return true
}

func selectsEntry(selector fact.Labels, e *fact.ServiceEntry) bool {
	wanted := maps.Collect(selector.All())
	for key, value := range e.Labels.All() {
		if want, set := wanted[key]; set && want != value {
			return false
		}
		delete(wanted, key)
	}
	rest := fact.NewLabels(wanted)
	return rest.Empty() || slices.ContainsFunc(e.Endpoints, func(w fact.WorkloadSpec) bool { return w.Labels.Contains(rest) })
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
