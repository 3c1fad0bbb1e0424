package cache

import (
	"iter"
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
	// what it holds, or the scopes and policies that its node's workloads bring.
	implied keySet
	// dirty are the names to look at again, and rescan stands for all of them.
	dirty  keySet
	rescan bool
	// asked are the keys that the client is waiting for.
	asked keySet
	// due says that a response must go out, even an empty one.
	due bool
}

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
		case onDemand && len(version) == 0: // a lookup that was never answered
			asked.add(name)
		case r.hasVersion(f.seen(r), version):
			f.hold(name, r)
			delete(asked, name)
		default:
			f.hold(name, staleFor(version))
		}
	}
	f.ask(asked)
}

// untrack takes the feed out of the index and forgets what its client holds.
func (f *feed) untrack() {
	f.table.watchMu.Lock()
	defer f.table.watchMu.Unlock()
	for _, keys := range []keySet{f.keys, f.implied} {
		for key := range keys {
			f.table.watchers.Remove(key, f)
		}
	}
	for name := range f.held {
		f.table.watchers.Remove(name, f)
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
	if r == nil || r.traits.HomeOnly && !r.isOn(f.sub.node) {
		return false
	}
	held := f.held[r.name] != nil
	switch f.typ {
	case Enrollment:
		return f.seen(r) != nil && (f.wildcard || f.keys.has(r.name))
	case Authorization:
		// A selector policy outstays the workloads that named it, because ztunnel
		// checks open connections against the names they had when they opened.
		inView := f.implied.has(r.name) || (r.traits.Broad || held) && f.implied.has(r.traits.Scope)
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

// A pass is one run of reconcile.
type pass struct {
	*feed
	queue  []string
	forced keySet
	edits  map[string]edit
}

// reconcile sends the client whatever has come to differ from what it should hold.
func (f *feed) reconcile(d *draft) {
	if !f.behind() && len(f.asked) == 0 && !f.due {
		return
	}
	p := pass{feed: f, edits: map[string]edit{}}
	for name := range f.dirty {
		p.queue = append(p.queue, name)
	}
	for key := range f.asked {
		for r := range f.table.lookup(key) {
			p.force(r.name)
		}
	}
	if f.rescan {
		p.queueAll()
	}
	for len(p.queue) > 0 {
		name := p.queue[len(p.queue)-1]
		p.queue = p.queue[:len(p.queue)-1]
		p.settle(name)
	}
	// A key is answered by a resource of that very name or by its removal. ztunnel
	// does not read aliases, so a lookup by IP gets the removal even on a hit.
	for key := range f.asked {
		if f.seen(f.held[key]) == nil {
			p.edits[key] = edit{name: key, prev: p.edits[key].prev, force: true}
		}
	}
	edits := make([]edit, 0, len(p.edits))
	for _, e := range p.edits {
		edits = append(edits, e)
	}
	d.send(f, edits, f.due)
	f.dirty, f.asked, f.rescan, f.due = nil, nil, false, false
}

func (p *pass) force(name string) {
	p.forced.add(name)
	p.queue = append(p.queue, name)
}

// settle decides one name, and queues whatever follows from it.
func (p *pass) settle(name string) {
	prev, next := p.held[name], p.table.byName[name]
	if !p.wants(next) {
		next = nil
	}
	force := p.forced.has(name) && p.seen(next) != nil
	if e, settled := p.edits[name]; settled {
		e.force = force
		p.edits[name] = e
		return
	}
	if prev == next && !force {
		return
	}
	p.edits[name] = edit{name: name, prev: prev, next: next, force: force, aliased: p.typ.stored() == Address}
	p.hold(name, next)
	if next == nil {
		return
	}
	if prev == nil || prev == stale {
		// The client derives a parent's members only as they arrive, so they go again.
		for member := range p.table.relations().byParent.All(name) {
			p.force(member)
		}
	}
	p.follow(next)
}

// follow subscribes the client to the Links of a resource.
func (p *pass) follow(r *Resource) {
	for _, key := range r.traits.Links {
		if !p.implied.has(key) {
			p.implied.add(key)
			p.watch(key)
			p.queueMatches(key)
		}
	}
}

func (p *pass) queueMatches(key string) {
	for r := range p.table.lookup(key) {
		p.queue = append(p.queue, r.name)
	}
}

// queueAll works out the implied keys afresh, and queues every name that the
// client holds or may want.
func (p *pass) queueAll() {
	old := p.implied
	p.implied = make(keySet, len(old))
	if p.typ == Authorization && p.followsNode() {
		p.implyPolicies(old)
	}
	for name := range p.held {
		p.queue = slices.AppendSeq(append(p.queue, name), p.table.relations().byParent.All(name))
		if r := p.table.byName[name]; r != nil {
			p.follow(r)
		}
	}
	for key := range p.keys {
		p.watch(key)
		p.queueMatches(key)
	}
	for _, r := range p.table.on(p.sub.node) {
		p.queue = append(p.queue, r.name)
	}
	for key := range old {
		if !p.implied.has(key) {
			p.watch(key)
		}
	}
}

// implyPolicies subscribes the client to the mesh's scope, and to the scopes
// and policies that the workloads of its node bring.
func (p *pass) implyPolicies(old keySet) {
	imply := func(key string) {
		if p.implied.has(key) {
			return
		}
		p.implied.add(key)
		if !old.has(key) {
			p.watch(key)
		}
		p.queue = slices.AppendSeq(append(p.queue, key), p.table.broadIn.All(key))
	}
	imply("")
	for _, r := range p.sub.cache.tables[Address].on(p.sub.node) {
		imply(r.traits.Scope)
		for _, name := range r.traits.Needs {
			imply(name)
		}
	}
}
