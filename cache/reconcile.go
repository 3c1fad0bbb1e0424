package cache

import "iter"

// A reconciliation is one run of reconcile.
type reconciliation struct {
	*typeSub
	queue  []string
	forced keySet
	edits  []edit
	// settled has the position in edits of each name that has one.
	settled map[string]int
}

// reconcile sends the client whatever has come to differ from what it should hold.
func (ts *typeSub) reconcile(sb *stepBuilder) {
	if !ts.behind() && len(ts.asked)+len(ts.unkept) == 0 && !ts.due {
		return
	}
	rc := reconciliation{typeSub: ts, edits: ts.unkept}
	for name := range ts.dirty {
		rc.queue = append(rc.queue, name)
	}
	for key := range ts.asked {
		for r := range ts.table.lookup(key) {
			rc.force(r.name)
		}
	}
	if ts.rescan {
		rc.queueAll()
	}
	rc.settled = make(map[string]int, len(rc.queue))
	for len(rc.queue) > 0 {
		name := rc.queue[len(rc.queue)-1]
		rc.queue = rc.queue[:len(rc.queue)-1]
		rc.settle(name)
	}
	// A key is answered by a resource of that very name or by its removal. ztunnel
	// does not read aliases, so a lookup by IP gets the removal even on a hit.
	for key := range ts.asked {
		switch i, settled := rc.settled[key]; {
		case ts.seen(ts.held.get(key)) != nil:
		case settled:
			rc.edits[i] = edit{name: key, prev: rc.edits[i].prev, force: true}
		default:
			rc.edits = append(rc.edits, edit{name: key, force: true})
		}
	}
	sb.send(ts, rc.edits, ts.due)
	ts.dirty, ts.asked, ts.unkept, ts.rescan, ts.due = nil, nil, nil, false, false
}

func (rc *reconciliation) force(name string) {
	rc.forced.add(name)
	rc.queue = append(rc.queue, name)
}

// settle decides one name, and queues whatever follows from it.
func (rc *reconciliation) settle(name string) {
	prev, next := rc.held.get(name), rc.table.byName[name]
	if !rc.wants(next) {
		next = nil
	} else if rc.implicit.has(name) {
		delete(rc.claimed, name)
	}
	force := rc.forced.has(name) && rc.seen(next) != nil
	if i, settled := rc.settled[name]; settled {
		rc.edits[i].force = force
		return
	}
	if prev == next && !force {
		return
	}
	if !force && rc.spared.withholds(edit{name: name, prev: prev, next: next}) {
		rc.hold(name, next)
		return
	}
	rc.settled[name] = len(rc.edits)
	rc.edits = append(rc.edits, edit{name: name, prev: prev, next: next, force: force, aliased: rc.typ.stored() == Address})
	rc.hold(name, next)
	if next == nil {
		return
	}
	if prev == nil || prev.isStale() {
		// ztunnel adds an endpoint to a service only when the workload arrives, so those are
		// sent again.
		for member := range rc.table.relations().byService.All(name) {
			if !rc.spared.has(member.name) {
				rc.force(member.name)
			}
		}
	}
	rc.follow(next)
}

// follow subscribes the client to the waypoints of a resource.
func (rc *reconciliation) follow(r *Resource) {
	for _, key := range r.traits.Waypoints {
		if !rc.implicit.has(key) {
			rc.implicit.set(key, 1)
			rc.watch(key)
			rc.queueEach(rc.table.lookup(key))
		}
	}
}

func (rc *reconciliation) queueEach(resources iter.Seq[*Resource]) {
	for r := range resources {
		rc.queue = append(rc.queue, r.name)
	}
}

// queueAll works out the implicit keys afresh, and queues every name that the
// client holds or may want.
func (rc *reconciliation) queueAll() {
	old := rc.implicit
	rc.implicit = nameMap[int]{}
	if rc.typ == Authorization && rc.followsNode() {
		rc.subscribeToPolicies()
	}
	for name := range rc.held.all() {
		rc.queue = append(rc.queue, name)
		if rc.typ.stored() == Address {
			rc.queueEach(rc.table.relations().byService.All(name))
		}
		if r := rc.table.byName[name]; r != nil {
			rc.follow(r)
		}
	}
	for key := range rc.keys {
		rc.watch(key)
		rc.queueEach(rc.table.lookup(key))
	}
	for _, r := range rc.table.on(rc.sub.node) {
		rc.queue = append(rc.queue, r.name)
	}
	for key := range old.all() {
		if !rc.implicit.has(key) {
			rc.watch(key)
		}
	}
}

// subscribeToPolicies subscribes the client to the mesh's scope, and to the scopes and
// policies of its node's workloads.
func (rc *reconciliation) subscribeToPolicies() {
	rc.implicit.set("", 1)
	for _, r := range rc.sub.cache.tables[Address].on(rc.sub.node) {
		for key := range r.policyKeys {
			rc.implicit.set(key, rc.implicit.get(key)+1)
		}
	}
	for key := range rc.implicit.all() {
		rc.watch(key)
		rc.queue = append(rc.queue, key)
		rc.queueEach(rc.table.scopeWideIn.All(key))
	}
}
