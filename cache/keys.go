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

// A feed is a subscription to one type. It is either shared, and follows the
// log, or tracked, and keeps a list.
type feed struct {
	sub   *Subscription
	typ   Type
	form  form
	table *table

	wildcard bool
	// keys are the names and aliases subscribed to. They outlast the wildcard.
	keys     keySet
	keyLimit int

	// For a shared feed: the revision that it has been sent, and whether something
	// on its own node has changed since.
	cursor      uint64
	homeChanged bool

	tracking
}

// shared reports whether the client is given the whole of its type.
func (f *feed) shared() bool {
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
func (f *feed) behind() bool {
	if f.shared() {
		return f.homeChanged || f.table.log.changedAt[f.form] > f.cursor
	}
	return f.rescan || len(f.dirty) > 0
}

// seen returns what the client is given of r, if it subscribes to it.
func (f *feed) seen(r *Resource) *encoding {
	home := r.isOn(f.sub.node)
	if f.typ == Enrollment && !home && !f.sub.allNodes {
		return nil
	}
	return r.seenBy(f.form, home)
}

// editKeys applies a request to the keys, and returns those that are due an
// answer: each one subscribed to, even again, and each dropped under a wildcard.
func (f *feed) editKeys(req Request) (asked keySet) {
	for _, key := range req.Subscribe {
		if key != wildcardKey {
			f.keys.add(key)
			asked.add(key)
		}
	}
	for _, key := range req.Unsubscribe {
		// Without a wildcard, what was sent unasked is a subscription too.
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

// apply handles a request other than the first. A shared feed is at the head.
func (f *feed) apply(d *draft, req Request) {
	if f.wildcard && slices.Contains(req.Unsubscribe, wildcardKey) {
		f.dropWildcard(d)
	}
	if req.Wildcard(false) {
		// The client may have forgotten anything, so it is sent everything.
		if !f.shared() {
			f.reconcile(d)
		}
		f.wildcard = true
		asked := f.editKeys(req)
		if f.shared() {
			f.untrack()
			f.start(d, nil, asked)
		} else {
			f.ask(asked)
			f.ask(keysOf(f.held))
			f.rescan, f.due = true, true
		}
		return
	}
	if asked := f.editKeys(req); f.shared() {
		d.send(f, f.answer(asked), false)
	} else {
		f.ask(asked)
	}
}

// dropWildcard leaves the client with what its keys match. It forgets the rest
// by itself.
func (f *feed) dropWildcard(d *draft) {
	if !f.shared() {
		f.reconcile(d)
	}
	held, onlyHeld := f.held, f.typ == Authorization && f.sub.confined
	f.untrack()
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
func (f *feed) forgetIdleKeys() {
	if len(f.keys)+len(f.implied) <= f.keyLimit {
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
	f.rescan = !f.shared() // which works out the implied keys afresh
	f.keyLimit = len(f.keys) + len(f.implied) + maxIdleKeys
}

func keysOf(held map[string]*Resource) (keys keySet) {
	for name := range held {
		keys.add(name)
	}
	return keys
}
