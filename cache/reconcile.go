package cache

import "slices"

// A reconciliation is one run of reconcile.
type reconciliation struct {
	*typeSub
	queue  []string
	forced keySet
	edits  map[string]edit
}

// reconcile sends the client whatever has come to differ from what it should hold.
func (f *typeSub) reconcile(d *stepBuilder) {
	if !f.behind() && len(f.asked) == 0 && !f.due {
		return
	}
	p := reconciliation{typeSub: f, edits: map[string]edit{}}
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

func (p *reconciliation) force(name string) {
	p.forced.add(name)
	p.queue = append(p.queue, name)
}

// settle decides one name, and queues whatever follows from it.
func (p *reconciliation) settle(name string) {
	prev, next := p.held[name], p.table.byName[name]
	if !p.wants(next) {
		next = nil
	} else if p.implicit.has(name) {
		delete(p.claimed, name)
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
	if prev == nil || prev.isStale() {
		// ztunnel adds an endpoint to a service only when the workload arrives, so those are
		// sent again.
		for member := range p.table.relations().byService.All(name) {
			p.force(member)
		}
	}
	p.follow(next)
}

// follow subscribes the client to the waypoints of a resource.
func (p *reconciliation) follow(r *Resource) {
	for _, key := range r.traits.Waypoints {
		if !p.implicit.has(key) {
			p.implicit[key] = 1
			p.watch(key)
			p.queueMatches(key)
		}
	}
}

func (p *reconciliation) queueMatches(key string) {
	for r := range p.table.lookup(key) {
		p.queue = append(p.queue, r.name)
	}
}

// queueAll works out the implicit keys afresh, and queues every name that the
// client holds or may want.
func (p *reconciliation) queueAll() {
	old := p.implicit
	p.implicit = make(keyCounts, len(old))
	if p.typ == Authorization && p.followsNode() {
		p.subscribeToPolicies()
	}
	for name := range p.held {
		p.queue = slices.AppendSeq(append(p.queue, name), p.table.relations().byService.All(name))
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
		if !p.implicit.has(key) {
			p.watch(key)
		}
	}
}

// subscribeToPolicies subscribes the client to the mesh's scope, and to the scopes and
// policies of its node's workloads.
func (p *reconciliation) subscribeToPolicies() {
	p.implicit[""] = 1
	for _, r := range p.sub.cache.tables[Address].on(p.sub.node) {
		for key := range r.policyKeys {
			p.implicit[key]++
		}
	}
	for key := range p.implicit {
		p.watch(key)
		p.queue = slices.AppendSeq(append(p.queue, key), p.table.scopeWideIn.All(key))
	}
}
