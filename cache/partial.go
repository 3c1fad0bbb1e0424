package cache

import (
	"iter"
	"maps"
	"slices"
)

// maxDirty bounds the names marked on a feed, beyond those it holds. Past it
// the marks give way to a rescan.
const maxDirty = 1 << 10

// tracking is the state of a feed whose client is given only a part of its type.
// The table's watchers index has the feed under each of its keys, each implied
// key and each name that it holds.
type tracking struct {
	// held is what the client has been sent.
	held map[string]*Resource
	// implied are the keys that the client is subscribed to unasked: the Links of
	// what it holds, or the scopes and policies that its node's workloads bring,
	// with the number of those that do.
	implied keyCounts
	// claimed are the policies that a confined client has only said that it holds.
	// Its word does not entitle it to any other version of them.
	claimed keySet
	// dirty are the names to look at again, and rescan stands for all of them.
	dirty  keySet
	rescan bool
	// asked are the keys that the client is waiting for.
	asked keySet
	// due says that a response must go out, even an empty one.
	due bool
}

type keyCounts map[string]int

func (c keyCounts) has(key string) bool { return c[key] > 0 }

// touch notes that a resource which may concern the feed has changed.
func (f *feed) touch(name string) {
	switch {
	case f.shared():
		f.homeChanged = true
	case f.rescan:
	case len(f.dirty) > len(f.held)+maxDirty:
		f.dirty, f.rescan = nil, true
	default:
		f.dirty.add(name)
	}
}

// watch brings the index up to date for one key.
func (f *feed) watch(key string) {
	f.table.watchMu.Lock()
	defer f.table.watchMu.Unlock()
	if !f.shared() && (f.held[key] != nil || f.keys.has(key) || f.implied.has(key)) {
		f.table.watchers.Add(key, f)
	} else {
		f.table.watchers.Remove(key, f)
	}
}

// hold records what the client has under a name, which may be nothing.
func (f *feed) hold(name string, r *Resource) {
	had := f.held[name] != nil
	delete(f.claimed, name)
	switch {
	case r == nil:
		delete(f.held, name)
	case f.held == nil:
		f.held = map[string]*Resource{name: r}
	default:
		f.held[name] = r
	}
	if had != (r != nil) {
		f.watch(name)
	}
}

// track starts a tracked feed from the versions that its client holds.
func (f *feed) track(versions iter.Seq2[[]byte, []byte], asked keySet) {
	f.rescan, f.due = true, true
	onDemand := f.typ.stored() == Address
	if versions == nil {
		versions = func(func(_, _ []byte) bool) {}
	}
	for rawName, version := range versions {
		r := f.table.byName[string(rawName)]
		var name string
		if r != nil {
			name = r.name
		} else {
			name = string(rawName)
		}
		if onDemand {
			f.keys.add(name)
		}
		switch {
		case len(version) == 0:
			// It may also be a lookup that was never answered, which an alias must be.
			if onDemand {
				asked.add(name)
			}
			if !onDemand || r != nil || f.table.relations().byAlias.Len(name) == 0 {
				f.hold(name, f.table.former.unversioned(name))
			}
		case r.hasVersion(f.seen(r), version):
			f.hold(name, r)
			delete(asked, name)
		default:
			f.hold(name, staleFor(version))
		}
	}
	if f.typ == Authorization && f.sub.confined {
		addresses := f.sub.cache.tables[Address]
		needed := addresses.former.neededBy(addresses.on(f.sub.node))
		for name := range f.held {
			if !needed.has(name) {
				f.claimed.add(name)
			}
		}
	}
	f.ask(asked)
}

// untrack takes the feed out of the index and forgets what its client holds.
func (f *feed) untrack() {
	f.table.watchMu.Lock()
	defer f.table.watchMu.Unlock()
	for _, keys := range []iter.Seq[string]{maps.Keys(f.keys), maps.Keys(f.implied), maps.Keys(f.held)} {
		for key := range keys {
			f.table.watchers.Remove(key, f)
		}
	}
	f.tracking = tracking{}
}

func (f *feed) ask(keys keySet) {
	for key := range keys {
		f.asked.add(key)
		f.watch(key)
	}
}

// release forgets what a dropped key brought, as the client does. Whatever it
// is still given for another reason is sent again.
func (f *feed) release(key string) {
	delete(f.asked, key)
	for r := range f.table.lookup(key) {
		if !f.keys.has(r.name) {
			f.hold(r.name, nil)
			f.dirty.add(r.name)
		}
	}
	f.hold(key, nil)
	f.watch(key)
}

// wants reports whether the client should hold r.
func (f *feed) wants(r *Resource) bool {
	if r.seenBy(f.form&^bare, r.isOn(f.sub.node)) == nil {
		return false
	}
	held := f.held[r.name] != nil
	switch f.typ {
	case Enrollment:
		return f.seen(r) != nil && (f.wildcard || f.keys.has(r.name))
	case Authorization:
		// A selector policy outstays the workloads that named it, because ztunnel
		// checks open connections against the names they had when they opened.
		retained := held && (f.held[r.name] == r || !f.claimed.has(r.name))
		inView := f.implied.has(r.name) || (r.traits.Broad || retained) && f.implied.has(r.traits.Scope)
		if f.sub.confined {
			return inView && (f.wildcard || f.keys.has(r.name))
		}
		return inView || f.keys.has(r.name)
	default:
		// ztunnel never refreshes an address, so whatever was sent stays current.
		return held || r.isOn(f.sub.node) || f.subscribes(r.name) || slices.ContainsFunc(r.traits.Aliases, f.subscribes) ||
			slices.ContainsFunc(r.traits.Parents, func(parent string) bool { return f.held[parent] != nil })
	}
}

// followsNode reports whether a feed of policies depends on what its node runs.
func (f *feed) followsNode() bool { return f.wildcard && f.sub.nodeView || f.sub.confined }

func (f *feed) subscribes(key string) bool { return f.keys.has(key) || f.implied.has(key) }

// brings yields the keys of the policies that an Address brings to its node.
func (r *Resource) brings(yield func(string) bool) {
	if yield(r.traits.Scope) {
		slices.Values(r.traits.Needs)(yield)
	}
}

// recount follows an edit to an Address in a feed of policies. It marks what
// comes with a key that is new to the node, or goes with one that has left it.
func (f *feed) recount(e edit) {
	if f.rescan {
		return
	}
	count := func(r *Resource, by int) {
		if !r.isOn(f.sub.node) {
			return
		}
		for key := range r.brings {
			if f.implied[key] += by; f.implied[key] == 0 {
				delete(f.implied, key)
				for name, held := range f.held {
					if held.traits.Scope == key || name == key {
						f.touch(name)
					}
				}
				f.watch(key)
			} else if f.implied[key] == 1 && by > 0 {
				f.touch(key)
				for name := range f.table.broadIn.All(key) {
					f.touch(name)
				}
				f.watch(key)
			}
		}
	}
	count(e.next, +1)
	count(e.prev, -1)
}
