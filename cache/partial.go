package cache

import (
	"iter"
	"maps"
	"slices"
)

// maxDirty bounds the dirty names of a subscription, beyond those that it holds. Past it they
// are replaced by a rescan.
const maxDirty = 1 << 10

// partial is the state of a subscription to part of a type. The table's watchers index has it
// under each of its keys, each implicit key and each name that it holds.
type partial struct {
	// held is what the client has been sent.
	held map[string]*Resource
	// implicit are the keys that the server subscribes the client to: the waypoints of what it
	// holds, or the scopes and policies of its node's workloads, with the number of workloads
	// for each.
	implicit keyCounts
	// claimed are the policies that a confined client only says it holds. It is sent no other
	// version of them.
	claimed keySet
	// dirty are the names to check again. rescan makes all of them dirty.
	dirty  keySet
	rescan bool
	// asked are the keys that the client is waiting for.
	asked keySet
	// due says that a response must go out, even an empty one.
	due bool
}

type keyCounts map[string]int

func (c keyCounts) has(key string) bool { return c[key] > 0 }

// touch notes that a resource which may concern the client has changed.
func (f *typeSub) touch(name string) {
	switch {
	case f.whole():
		f.localChanged = true
	case f.rescan:
	case len(f.dirty) > len(f.held)+maxDirty:
		f.dirty, f.rescan = nil, true
	default:
		f.dirty.add(name)
	}
}

// watch updates the watchers index for one key.
func (f *typeSub) watch(key string) {
	f.table.watchMu.Lock()
	defer f.table.watchMu.Unlock()
	if !f.whole() && (f.held[key] != nil || f.keys.has(key) || f.implicit.has(key)) {
		f.table.watchers.Add(key, f)
	} else {
		f.table.watchers.Remove(key, f)
	}
}

// hold records what the client has under a name, which may be nothing.
func (f *typeSub) hold(name string, r *Resource) {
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

// startPartial starts a partial subscription from the versions that its client holds.
func (f *typeSub) startPartial(versions iter.Seq2[[]byte, []byte], asked keySet) {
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
			// Or it is a lookup that was never answered. An alias can only be that.
			if onDemand {
				asked.add(name)
			}
			if !onDemand || r != nil || f.table.relations().byAlias.Len(name) == 0 {
				f.hold(name, f.table.past.unversioned(name))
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
		needed := addresses.past.neededBy(addresses.on(f.sub.node))
		for name := range f.held {
			if !needed.has(name) {
				f.claimed.add(name)
			}
		}
	}
	f.ask(asked)
}

// dropPartial takes the subscription out of the index and forgets what its client holds.
func (f *typeSub) dropPartial() {
	f.table.watchMu.Lock()
	defer f.table.watchMu.Unlock()
	for _, keys := range []iter.Seq[string]{maps.Keys(f.keys), maps.Keys(f.implicit), maps.Keys(f.held)} {
		for key := range keys {
			f.table.watchers.Remove(key, f)
		}
	}
	f.partial = partial{}
}

func (f *typeSub) ask(keys keySet) {
	for key := range keys {
		f.asked.add(key)
		f.watch(key)
	}
}

// release forgets the resources of an unsubscribed key, as the client does. Any that it is
// still to hold for another reason is sent again.
func (f *typeSub) release(key string) {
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
func (f *typeSub) wants(r *Resource) bool {
	if r.seenBy(f.form&^unwrapped, r.isOn(f.sub.node)) == nil {
		return false
	}
	held := f.held[r.name] != nil
	switch f.typ {
	case Enrollment:
		return f.seen(r) != nil && (f.wildcard || f.keys.has(r.name))
	case Authorization:
		// A selector policy is kept after workloads stop naming it, because ztunnel
		// checks open connections against the names they had when they opened.
		retained := held && (f.held[r.name] == r || !f.claimed.has(r.name))
		inView := f.implicit.has(r.name) || (r.traits.ScopeWide || retained) && f.implicit.has(r.traits.Scope)
		if f.sub.confined {
			return inView && (f.wildcard || f.keys.has(r.name))
		}
		return inView || f.keys.has(r.name)
	default:
		// ztunnel never refreshes an address, so whatever was sent stays current.
		return held || r.isOn(f.sub.node) || f.subscribes(r.name) || slices.ContainsFunc(r.traits.Aliases, f.subscribes) ||
			slices.ContainsFunc(r.traits.Services, func(service string) bool { return f.held[service] != nil })
	}
}

// followsNode reports whether a subscription to policies depends on its node's workloads.
func (f *typeSub) followsNode() bool { return f.wildcard && f.sub.nodeView || f.sub.confined }

func (f *typeSub) subscribes(key string) bool { return f.keys.has(key) || f.implicit.has(key) }

// policyKeys yields what a workload's node must be subscribed to: its scope, and the policies
// that it names.
func (r *Resource) policyKeys(yield func(string) bool) {
	if yield(r.traits.Scope) {
		slices.Values(r.traits.Policies)(yield)
	}
}

// recount updates a subscription to policies for an edit to a workload. It marks the policies
// of each key that is new to the node, or has left it.
func (f *typeSub) recount(e edit) {
	if f.rescan {
		return
	}
	count := func(r *Resource, by int) {
		if !r.isOn(f.sub.node) {
			return
		}
		for key := range r.policyKeys {
			if f.implicit[key] += by; f.implicit[key] == 0 {
				delete(f.implicit, key)
				for name, held := range f.held {
					if held.traits.Scope == key || name == key {
						f.touch(name)
					}
				}
				f.watch(key)
			} else if f.implicit[key] == 1 && by > 0 {
				f.touch(key)
				for name := range f.table.scopeWideIn.All(key) {
					f.touch(name)
				}
				f.watch(key)
			}
		}
	}
	count(e.next, +1)
	count(e.prev, -1)
}
