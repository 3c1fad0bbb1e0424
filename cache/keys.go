package cache

import "slices"

const (
	wildcardKey = "*"
	// maxIdleKeys bounds the keys that match nothing and stay subscribed. ztunnel
	// asks for every address that it dials and never unsubscribes, but it also asks
	// again after every miss, so forgetting them loses it nothing.
	maxIdleKeys = 1 << 14
	// maxIdleBytes bounds them too. A short key counts as its part of that.
	maxIdleBytes = 1 << 20
)

func keyBytes(key string) int { return max(len(key), maxIdleBytes/maxIdleKeys) }

type keySet map[string]struct{}

func (s keySet) has(key string) bool {
	_, ok := s[key]
	return ok
}

func (s *keySet) add(key string) {
	if *s == nil {
		*s = keySet{}
	}
	(*s)[key] = struct{}{}
}

// A typeSub is a client's subscription to one type. If it is whole it follows the log, and
// otherwise it keeps a list of what the client holds.
type typeSub struct {
	sub   *Subscription
	typ   Type
	form  form
	table *table

	wildcard bool
	// keys are the names and aliases subscribed to. They outlast the wildcard.
	keys     keySet
	keyLimit int
	// These are the bytes of the names that matched nothing when they came: in this step, and
	// before it since the last check.
	idleNow, idleBefore int32

	// For a whole type: the last revision sent, and whether something local has changed since.
	cursor       uint64
	localChanged bool

	// spared is nil for most clients.
	spared *spared

	partial
}

// whole reports whether the client is given every resource of the type.
func (ts *typeSub) whole() bool {
	switch ts.typ {
	case Authorization:
		return ts.wildcard && !ts.sub.nodeView
	case Enrollment:
		return ts.wildcard && ts.sub.allNodes
	default:
		return ts.wildcard
	}
}

// behind reports whether the client may have something to be sent.
func (ts *typeSub) behind() bool {
	if ts.whole() {
		return ts.localChanged || ts.table.log.changedAt[ts.form] > ts.cursor
	}
	return ts.rescan || len(ts.dirty) > 0
}

// seen returns what the client is given of r, if it subscribes to it.
func (ts *typeSub) seen(r *Resource) *encoding {
	local := r.isOn(ts.sub.node)
	if ts.typ == Enrollment && !local && !ts.sub.allNodes {
		return nil
	}
	return r.seenBy(ts.form, local)
}

// editKeys applies a request to the keys, and returns those that are due an
// answer: each one subscribed to, even again, and each dropped under a wildcard.
func (ts *typeSub) editKeys(req Request) (asked keySet) {
	for _, key := range req.Subscribe {
		switch {
		case key == wildcardKey:
		case ts.hasRoomFor(key):
			ts.keys.add(key)
			asked.add(key)
		case ts.whole():
			asked.add(key)
		default:
			ts.unkept = append(ts.unkept, edit{name: key, force: true})
		}
	}
	for _, key := range req.Unsubscribe {
		// Without a wildcard, a resource that was sent without a request is subscribed to as well.
		if !ts.keys.has(key) && (ts.wildcard || !ts.held.has(key)) {
			continue
		}
		delete(ts.keys, key)
		if ts.wildcard {
			asked.add(key)
			ts.watch(key)
		} else {
			delete(asked, key)
			ts.release(key)
		}
	}
	return asked
}

// apply handles a request other than the first. A whole subscription must be at the end of the
// log.
func (ts *typeSub) apply(sb *stepBuilder, req Request) {
	if ts.wildcard && slices.Contains(req.Unsubscribe, wildcardKey) {
		ts.dropWildcard(sb)
	}
	if req.Wildcard(false) {
		// The client may have forgotten anything, so it is sent everything.
		if !ts.whole() {
			ts.reconcile(sb)
		}
		ts.wildcard = true
		asked := ts.editKeys(req)
		if ts.whole() {
			ts.dropPartial()
			ts.start(sb, nil, asked)
		} else {
			ts.ask(asked)
			ts.ask(ts.heldNames())
			ts.rescan, ts.due = true, true
		}
		return
	}
	if asked := ts.editKeys(req); ts.whole() {
		sb.send(ts, ts.answer(asked), false)
	} else {
		ts.ask(asked)
	}
}

// dropWildcard leaves the client with what its keys match. It forgets the rest
// by itself.
func (ts *typeSub) dropWildcard(sb *stepBuilder) {
	if !ts.whole() {
		ts.reconcile(sb)
	}
	held, onlyHeld := ts.held, ts.typ == Authorization && ts.sub.confined
	ts.dropPartial()
	ts.wildcard, ts.rescan = false, true
	for key := range ts.keys {
		ts.watch(key)
		for r := range ts.table.lookup(key) {
			if ts.seen(r) != nil && (!onlyHeld || held.has(r.name)) {
				ts.hold(r.name, r)
			}
		}
	}
}

func (ts *typeSub) isIdle(key string) bool {
	return ts.table.byName[key] == nil && ts.table.relations().byAlias.Len(key) == 0
}

// hasRoomFor counts a new name that matches nothing. Past the limit it reports false: the name
// would be forgotten at the end of this step, and indexing a million of those would hold the
// cache's lock for seconds.
func (ts *typeSub) hasRoomFor(name string) bool {
	if !ts.isIdle(name) || ts.keys.has(name) {
		return true
	} else if ts.idleNow > maxIdleBytes {
		return false
	}
	ts.idleNow += int32(keyBytes(name))
	return true
}

// forgetIdleKeys drops the keys that match nothing, once there are too many.
func (ts *typeSub) forgetIdleKeys() {
	ts.idleBefore, ts.idleNow = ts.idleBefore+ts.idleNow, 0
	if len(ts.keys)+ts.implicit.len() <= ts.keyLimit && ts.idleBefore <= maxIdleBytes {
		return
	}
	var idle []string
	bytes := 0
	for key := range ts.keys {
		if ts.isIdle(key) {
			idle, bytes = append(idle, key), bytes+keyBytes(key)
		}
	}
	if bytes > maxIdleBytes {
		for _, key := range idle {
			delete(ts.keys, key)
			ts.watch(key)
		}
	}
	ts.rescan = !ts.whole() // which works out the implicit keys afresh
	ts.keyLimit, ts.idleBefore = len(ts.keys)+ts.implicit.len()+maxIdleKeys, 0
}

func (ts *typeSub) heldNames() (keys keySet) {
	for name := range ts.held.all() {
		keys.add(name)
	}
	return keys
}
