package cache

import (
	"errors"
	"iter"
	"slices"
	"time"
)

// AllNodes is the node of a View that gives the full view and every Enrollment.
const AllNodes = "*"

// A View says what a client is given.
type View struct {
	// Node is the client's node. With none it gets the full view and no Enrollment.
	Node string
	// AllPolicies gives a client that has a node the full view all the same.
	AllPolicies bool
	// Confined keeps a client in the node view from reaching other policies, by
	// subscribing to their names or by claiming to hold them.
	Confined bool
	// Lacks are the features that the client cannot take.
	Lacks Features
	// Wake, if set, is called when Next has something new, and must not block. It is given the
	// time of the Sweep, or zero if a commit woke the client at once.
	Wake func(tick time.Time)
}

// A Request changes what a client subscribes to, by the rules of delta xDS.
type Request struct {
	Type                   Type
	Subscribe, Unsubscribe []string
	// Versions, if not nil, yields the name and version of each resource that the
	// client holds. It is read only for the first request of a type, and what it
	// yields must stay unchanged until Next returns.
	Versions iter.Seq2[[]byte, []byte]
}

// Wildcard reports whether the request subscribes to the whole of its type. Having
// no names at all does so only in the first request of a type.
func (r Request) Wildcard(first bool) bool {
	return first && len(r.Subscribe)+len(r.Unsubscribe) == 0 ||
		slices.Contains(r.Subscribe, wildcardKey) && !slices.Contains(r.Unsubscribe, wildcardKey)
}

func (r Request) listsAddresses() bool {
	if r.Type.stored() == Address && r.Versions != nil {
		for range r.Versions {
			return true
		}
	}
	return false
}

func (r Request) listsUnversionedPolicies() bool {
	if r.Type == Authorization && r.Versions != nil {
		for _, version := range r.Versions {
			if len(version) != versionLen {
				return true
			}
		}
	}
	return false
}

// ErrTooFarBehind means that the log no longer reaches back to a subscription.
// Its client must reconnect and resume by version.
var ErrTooFarBehind = errors.New("the client is further behind than the log reaches")

// A Subscription is one client's state in a cache. One goroutine at a time may call Next and
// Close.
type Subscription struct {
	cache    *Cache
	node     string
	nodeView bool
	confined bool
	allNodes bool
	lacks    Features
	wake     func(tick time.Time)
	// closed says that it waits to be dropped from the cache's list.
	closed bool
	// typeSubs is nil for a type until its first request. The owner changes them under
	// the cache's read lock; Commit and Sweep do so under the write lock.
	typeSubs [numTypes]*typeSub
	// touches are the revisions that have marked the subscription since the last Next, under
	// the same lock.
	touches []*Stamp
	// spare is asked when the client resumes, and again as its doc says.
	spare Spare
	// scratch is empty between two calls of Next, and spares each an allocation.
	scratch stepBuilder
}

// Subscribe returns a subscription to nothing. The caller must close it.
func (c *Cache) Subscribe(v View) *Subscription {
	s := &Subscription{cache: c, allNodes: v.Node == AllNodes, lacks: v.Lacks & allFeatures, wake: v.Wake}
	if s.wake == nil {
		s.wake = func(time.Time) {}
	}
	if !s.allNodes {
		s.node = v.Node
	}
	s.nodeView = s.node != "" && !v.AllPolicies
	s.confined = s.nodeView && v.Confined
	c.mu.Lock()
	defer c.mu.Unlock()
	c.subs = append(c.subs, s)
	if s.node != "" {
		c.onNode.Add(s.node, s)
	}
	return s
}

// Close ends the subscription.
func (s *Subscription) Close() {
	c := s.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.closed {
		return
	}
	s.closed = true
	if c.closed++; 2*c.closed >= len(c.subs) {
		c.subs, c.closed = slices.DeleteFunc(c.subs, func(sub *Subscription) bool { return sub.closed }), 0
	}
	c.onNode.Remove(s.node, s)
	for _, ts := range s.typeSubs {
		if ts != nil {
			ts.dropPartial()
		}
	}
	s.typeSubs, s.touches, s.wake = [numTypes]*typeSub{}, nil, nil
	if len(c.subs) == 0 {
		for _, t := range c.tables {
			t.log.dropThrough(c.revision)
		}
	}
}

// touchLocal notes an edit on the client's own node, and reports whether it concerns the
// client.
func (s *Subscription) touchLocal(typ Type, e edit) (concerned bool) {
	for _, ts := range s.typeSubs {
		switch {
		case ts == nil:
		case ts.typ.stored() == typ:
			ts.touch(e.name)
			concerned = true
		case ts.typ == Authorization && typ == Address && ts.followsNode():
			ts.recount(e)
			concerned = concerned || ts.behind()
		}
	}
	return concerned
}

// Next applies requests, in order, and returns all that the client is yet to be
// sent. The caller must send all of it or close the subscription, and must close
// it after an error.
func (s *Subscription) Next(requests ...Request) (Step, error) {
	sb := &s.scratch
	defer func() { *sb = stepBuilder{phases: sb.phases[:0]} }()
	revision, err := s.planStep(sb, requests)
	if err != nil {
		return Step{}, err
	}
	return sb.finish(revision, s.node), nil
}

// planStep applies requests and decides what to send, under the read lock. It leaves the
// encoding to finish, and returns the revision reached.
func (s *Subscription) planStep(sb *stepBuilder, requests []Request) (uint64, error) {
	c := s.cache
	c.mu.RLock()
	defer c.mu.RUnlock()
	sb.stamps, s.touches = s.touches, nil
	for _, ts := range s.typeSubs {
		if ts != nil && ts.whole() {
			if err := ts.advance(sb); err != nil {
				return 0, err
			}
		}
	}
	for _, ts := range s.typeSubs {
		if ts != nil && ts.spared != nil {
			ts.review(sb)
		}
	}
	sb.noAddresses = s.typeSubs[Address] == nil && s.typeSubs[Workload] == nil && !slices.ContainsFunc(requests, Request.listsAddresses)
	sb.unversionedPolicies = !sb.noAddresses && s.typeSubs[Authorization] == nil && slices.ContainsFunc(requests, Request.listsUnversionedPolicies)
	for _, req := range requests {
		if ts := s.typeSubs[req.Type]; ts != nil {
			ts.apply(sb, req)
		} else {
			s.typeSubs[req.Type] = s.open(sb, req)
		}
	}
	for _, ts := range s.typeSubs {
		if ts != nil {
			if !ts.whole() {
				ts.reconcile(sb)
			}
			ts.forgetIdleKeys()
		}
	}
	return c.revision, nil
}

// open subscribes to a type with its first request, which is always answered.
func (s *Subscription) open(sb *stepBuilder, req Request) *typeSub {
	ts := &typeSub{sub: s, typ: req.Type, table: s.cache.tables[req.Type.stored()], keyLimit: maxIdleKeys}
	if s.nodeView && req.Type.stored() == Address {
		ts.form |= nodeView
	}
	switch req.Type {
	case Workload:
		ts.form |= unwrapped
	case Address:
		ts.form |= formLacking(s.lacks)
	}
	ts.wildcard = req.Wildcard(true)
	asked := ts.editKeys(req)
	if ts.whole() {
		ts.start(sb, req.Versions, asked)
	} else {
		ts.startPartial(req.Versions, asked)
	}
	return ts
}
