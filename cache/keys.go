package cache

import "slices"

const (
	wildcardKey = "*"
	// maxIdleKeys bounds the keys that match nothing and stay subscribed. ztunnel
	// asks for every address that it dials and never unsubscribes, but it also asks
	// again after every miss, so forgetting them loses it nothing.
	maxIdleKeys = 1 << 14
)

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

	// For a whole type: the last revision sent, and whether something local has changed since.
	cursor       uint64
	localChanged bool

	partial
}

// whole reports whether the client is given every resource of the type.
func (f *typeSub) whole() bool {
	switch f.typ {
	case Authorization:
		return f.wildcard && !f.sub.nodeView
	case Enrollment:
		return f.wildcard && f.sub.allNodes
	default:
		return f.wildcard
	}
}

// behind reports whether the client may have something to be sent.
func (f *typeSub) behind() bool {
	if f.whole() {
		return f.localChanged || f.table.log.changedAt[f.form] > f.cursor
	}
	return f.rescan || len(f.dirty) > 0
}

// seen returns what the client is given of r, if it subscribes to it.
func (f *typeSub) seen(r *Resource) *encoding {
	local := r.isOn(f.sub.node)
	if f.typ == Enrollment && !local && !f.sub.allNodes {
		return nil
	}
	return r.seenBy(f.form, local)
}

// editKeys applies a request to the keys, and returns those that are due an
// answer: each one subscribed to, even again, and each dropped under a wildcard.
func (f *typeSub) editKeys(req Request) (asked keySet) {
	for _, key := range req.Subscribe {
		if key != wildcardKey {
			f.keys.add(key)
			asked.add(key)
		}
	}
	for _, key := range req.Unsubscribe {
		// Without a wildcard, a resource that was sent without a request is subscribed to as well.
		if !f.keys.has(key) && (f.wildcard || f.held[key] == nil) {
			continue
		}
		delete(f.keys, key)
		if f.wildcard {
			asked.add(key)
			f.watch(key)
		} else {
			delete(asked, key)
			f.release(key)
		}
	}
	return asked
}

// apply handles a request other than the first. A whole subscription must be at the end of the
// log.
func (f *typeSub) apply(d *stepBuilder, req Request) {
	if f.wildcard && slices.Contains(req.Unsubscribe, wildcardKey) {
		f.dropWildcard(d)
	}
	if req.Wildcard(false) {
		// The client may have forgotten anything, so it is sent everything.
		if !f.whole() {
			f.reconcile(d)
		}
		f.wildcard = true
		asked := f.editKeys(req)
		if f.whole() {
			f.dropPartial()
			f.start(d, nil, asked)
		} else {
			f.ask(asked)
			f.ask(keysOf(f.held))
			f.rescan, f.due = true, true
		}
		return
	}
	if asked := f.editKeys(req); f.whole() {
		d.send(f, f.answer(asked), false)
	} else {
		f.ask(asked)
	}
}

// dropWildcard leaves the client with what its keys match. It forgets the rest
// by itself.
func (f *typeSub) dropWildcard(d *stepBuilder) {
	if !f.whole() {
		f.reconcile(d)
	}
	held, onlyHeld := f.held, f.typ == Authorization && f.sub.confined
	f.dropPartial()
	f.wildcard, f.rescan = false, true
	for key := range f.keys {
		f.watch(key)
		for r := range f.table.lookup(key) {
			if f.seen(r) != nil && (!onlyHeld || held[r.name] != nil) {
				f.hold(r.name, r)
			}
		}
	}
}

// forgetIdleKeys drops the keys that match nothing, once there are too many.
func (f *typeSub) forgetIdleKeys() {
	if len(f.keys)+len(f.implicit) <= f.keyLimit {
		return
	}
	var idle []string
	for key := range f.keys {
		if f.table.byName[key] == nil && f.table.relations().byAlias.Len(key) == 0 {
			idle = append(idle, key)
		}
	}
	if len(idle) > maxIdleKeys {
		for _, key := range idle {
			delete(f.keys, key)
			f.watch(key)
		}
	}
	f.rescan = !f.whole() // which works out the implicit keys afresh
	f.keyLimit = len(f.keys) + len(f.implicit) + maxIdleKeys
}

func keysOf(held map[string]*Resource) (keys keySet) {
	for name := range held {
		keys.add(name)
	}
	return keys
}
