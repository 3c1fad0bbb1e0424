package cache

import (
	"iter"
	"slices"
)

// maxDirty bounds the dirty names of a subscription, beyond those that it holds. Past it they
// are replaced by a rescan.
const maxDirty = 1 << 10

// partial is the state of a subscription to part of a type. The table's watchers index has it
// under each of its keys, each implicit key and each name that it holds, apart from those
// on its own node, whose changes reach it in any case.
type partial struct {
	// held is what the client has been sent.
	held nameMap[*Resource]
	// implicit are the keys that the server subscribes the client to: the waypoints of what it
	// holds, or the scopes and policies of its node's workloads, with the number of workloads
	// for each.
	implicit nameMap[int]
	// claimed are the policies that a confined client only says it holds. It is sent no other
	// version of them.
	claimed keySet
	// dirty are the names to check again. rescan makes all of them dirty.
	dirty  keySet
	rescan bool
	// asked are the keys that the client is waiting for.
	asked keySet
	// unkept are the removals that are due for names which there was no room for.
	unkept []edit
	// due says that a response must go out, even an empty one.
	due bool
}

// touch notes that a resource which may concern the client has changed.
func (ts *typeSub) touch(name string) {
	switch {
	case ts.whole():
		ts.localChanged = true
	case ts.rescan:
	case len(ts.dirty) > ts.held.len()+maxDirty:
		ts.dirty, ts.rescan = nil, true
	default:
		ts.dirty.add(name)
	}
}

// watch updates the watchers index for one key.
func (ts *typeSub) watch(key string) {
	ts.table.watchMu.Lock()
	defer ts.table.watchMu.Unlock()
	if held := ts.held.get(key); !ts.whole() && !held.isOn(ts.sub.node) && (held != nil || ts.subscribes(key)) {
		ts.table.watchers.Add(key, ts)
	} else {
		ts.table.watchers.Remove(key, ts)
	}
}

// hold records what the client has under a name, which may be nothing.
func (ts *typeSub) hold(name string, r *Resource) {
	had := ts.held.get(name)
	delete(ts.claimed, name)
	ts.held.set(name, r)
	if (had == nil) != (r == nil) || had.isOn(ts.sub.node) != r.isOn(ts.sub.node) {
		ts.watch(name)
	}
}

// startPartial starts a partial subscription from the versions that its client holds.
func (ts *typeSub) startPartial(versions iter.Seq2[[]byte, []byte], asked keySet) {
	ts.rescan, ts.due = true, true
	onDemand := ts.typ.stored() == Address
	if versions == nil {
		versions = func(func(_, _ []byte) bool) {}
	}
	var goneServices []string
	for rawName, version := range versions {
		r := ts.table.byName[string(rawName)]
		var name string
		if r != nil {
			name = r.name
		} else if name = string(rawName); !ts.hasRoomFor(name) {
			ts.unkept = append(ts.unkept, edit{name: name, prev: stale})
			continue
		}
		if onDemand {
			ts.keys.add(name)
		}
		goneService := r == nil && mayBeService(name) && ts.maySpare()
		if goneService {
			goneServices = append(goneServices, name)
		}
		switch {
		case !goneService && !r.hasVersion(ts.seen(r), version) && ts.spares(name, true):
			ts.hold(name, r)
			delete(asked, name)
		case len(version) == 0:
			// Or it is a lookup that was never answered. An alias can only be that.
			if onDemand {
				asked.add(name)
			}
			if !onDemand || r != nil || ts.table.relations().byAlias.Len(name) == 0 {
				ts.hold(name, ts.table.past.unversioned(name))
			}
		case r.hasVersion(ts.seen(r), version):
			ts.hold(name, r)
			delete(asked, name)
		default:
			ts.hold(name, staleFor(version))
		}
	}
	ts.sparePartial(goneServices, asked)
	if ts.typ == Authorization && ts.sub.confined {
		addresses := ts.sub.cache.tables[Address]
		needed := addresses.past.neededBy(addresses.on(ts.sub.node))
		for name := range ts.held.all() {
			if !needed.has(name) {
				ts.claimed.add(name)
			}
		}
	}
	ts.ask(asked)
}

// dropPartial takes the subscription out of the index and forgets what its client holds.
func (ts *typeSub) dropPartial() {
	ts.table.watchMu.Lock()
	defer ts.table.watchMu.Unlock()
	for key := range ts.keys {
		ts.table.watchers.Remove(key, ts)
	}
	for key := range ts.implicit.all() {
		ts.table.watchers.Remove(key, ts)
	}
	for name := range ts.held.all() {
		ts.table.watchers.Remove(name, ts)
	}
	ts.partial = partial{}
}

func (ts *typeSub) ask(keys keySet) {
	for key := range keys {
		ts.asked.add(key)
		ts.watch(key)
	}
}

// release forgets the resources of an unsubscribed key, as the client does. Any that it is
// still to hold for another reason is sent again.
func (ts *typeSub) release(key string) {
	delete(ts.asked, key)
	for r := range ts.table.lookup(key) {
		if !ts.keys.has(r.name) {
			ts.hold(r.name, nil)
			ts.dirty.add(r.name)
		}
	}
	ts.hold(key, nil)
	ts.watch(key)
}

// wants reports whether the client should hold r.
func (ts *typeSub) wants(r *Resource) bool {
	if r.seenBy(ts.form&^unwrapped, r.isOn(ts.sub.node)) == nil {
		return false
	}
	held := ts.held.has(r.name)
	switch ts.typ {
	case Enrollment:
		return ts.seen(r) != nil && (ts.wildcard || ts.keys.has(r.name))
	case Authorization:
		// A selector policy is kept after workloads stop naming it, because ztunnel
		// checks open connections against the names they had when they opened.
		retained := held && (ts.held.get(r.name) == r || !ts.claimed.has(r.name))
		inView := ts.implicit.has(r.name) || (r.traits.ScopeWide || retained) && ts.implicit.has(r.traits.Scope)
		if ts.sub.confined {
			return inView && (ts.wildcard || ts.keys.has(r.name))
		}
		return inView || ts.keys.has(r.name)
	default:
		// ztunnel never refreshes an address, so whatever was sent stays current.
		return held || r.isOn(ts.sub.node) || ts.subscribes(r.name) || slices.ContainsFunc(r.traits.Aliases, ts.subscribes) ||
			slices.ContainsFunc(r.traits.Services, ts.held.has)
	}
}

// followsNode reports whether a subscription to policies depends on its node's workloads.
func (ts *typeSub) followsNode() bool { return ts.wildcard && ts.sub.nodeView || ts.sub.confined }

func (ts *typeSub) subscribes(key string) bool { return ts.keys.has(key) || ts.implicit.has(key) }

// policyKeys yields what a workload's node must be subscribed to: its scope, and the policies
// that it names.
func (r *Resource) policyKeys(yield func(string) bool) {
	if yield(r.traits.Scope) {
		slices.Values(r.traits.Policies)(yield)
	}
}

// recount updates a subscription to policies for an edit to a workload. It marks the policies
// of each key that is new to the node, or has left it.
func (ts *typeSub) recount(e edit) {
	if ts.rescan {
		return
	}
	count := func(r *Resource, by int) {
		if !r.isOn(ts.sub.node) {
			return
		}
		for key := range r.policyKeys {
			n := ts.implicit.get(key) + by
			if ts.implicit.set(key, n); n == 0 {
				for name, held := range ts.held.all() {
					if held.traits.Scope == key || name == key {
						ts.touch(name)
					}
				}
				ts.watch(key)
			} else if n == 1 && by > 0 {
				ts.touch(key)
				for policy := range ts.table.scopeWideIn.All(key) {
					ts.touch(policy.name)
				}
				ts.watch(key)
			}
		}
	}
	count(e.next, +1)
	count(e.prev, -1)
}
