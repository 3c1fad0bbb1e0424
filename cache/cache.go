// Package cache holds encoded xDS resources, and works out what each client has yet to be
// sent.
//
// One goroutine commits and any number of subscriptions read. Each commit is a numbered
// revision. A resource is encoded once, and clients share those bytes, which never change. Its
// version is a hash of its content, so a client can resume on any replica.
//
// A client that is given a whole type has a cursor in that type's log of revisions. Clients
// with the same cursor share one merged frame, and one that falls off the log must reconnect.
// A client that is given part of a type (its node's policies or enrollments, or named
// resources) has a list of what it holds, and an index finds it when any of that changes.
//
// "Local" means on the client's own node.
package cache

import (
	"cmp"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ambit-mesh/ambit/internal/base/multimap"
)

// Options configure a Cache. The zero value is usable.
type Options struct {
	// LogBytes bounds the history that is kept for slow clients, for each type,
	// besides the largest revision. The default is 64 MiB.
	LogBytes int
}

// A Cache is safe for concurrent use.
type Cache struct {
	logBytes int
	changed  chan bool
	// hasSpared says that some subscription has had a Spare.
	hasSpared atomic.Bool

	mu       sync.RWMutex
	revision uint64
	latest   *Stamp
	tables   [numStored]*table
	// subs keep their order from one Sweep to the next, so that each client's
	// pushes are evenly spaced however long a tick takes to spread.
	subs   []*Subscription
	closed int // of subs
	onNode multimap.Map[string, *Subscription]
}

// New returns an empty cache at revision 0.
func New(opts Options) *Cache {
	return &Cache{
		logBytes: cmp.Or(opts.LogBytes, 64<<20),
		changed:  make(chan bool, 1),
		tables:   [numStored]*table{newTable(Address), newTable(Authorization), newTable(Enrollment)},
	}
}

// A Commit is the outcome of Cache.Commit.
type Commit struct {
	// Stamp is that of the newest revision, which is an earlier one if nothing changed.
	*Stamp
	// Changed counts the resources that really differ.
	Changed int
	// Woken counts the subscriptions woken at once: for a change on their own node, or to a
	// policy of theirs that is not mesh-wide. Others wait for Sweep.
	Woken int
}

// Commit applies changes, at most one for each resource, as one revision. The
// first commit makes revision 1, even if it is empty. After that, one that
// changes nothing makes none.
func (c *Cache) Commit(changes []Change) Commit {
	now := time.Now()
	return c.CommitTimed(changes, now, now)
}

// CommitTimed is Commit with the times for the revision's Stamp.
func (c *Cache) CommitTimed(changes []Change, observed, started time.Time) Commit {
	c.mu.Lock()
	stamp := &Stamp{Revision: c.revision + 1, Observed: observed, Started: started}
	var edits [numStored][]edit
	urgent := wakers{}
	changed := 0
	for _, change := range changes {
		t := c.tables[change.Type]
		e := edit{name: change.Name, prev: t.byName[change.Name], next: change.Resource}
		if e.prev.same(e.next) {
			continue
		}
		changed++
		t.replace(e.prev, e.next)
		if change.Type == Authorization && c.revision > 0 {
			t.past.notePolicy(e)
		}
		if len(c.subs) > 0 {
			edits[change.Type] = append(edits[change.Type], e)
			c.notify(change.Type, e, stamp, urgent)
		}
	}
	c.reviewNamesakes(edits[Address])
	if changed > 0 || c.revision == 0 {
		c.revision, c.latest = stamp.Revision, stamp
	}
	for typ, t := range c.tables {
		if len(edits[typ]) > 0 {
			t.log.append(stamp, edits[typ], c.logBytes)
		}
	}
	stamp.Committed = time.Now()
	result := Commit{c.latest, changed, len(urgent)}
	c.mu.Unlock()

	for _, wake := range urgent {
		wake(time.Time{})
	}
	if changed > 0 {
		select {
		case c.changed <- len(urgent) > 0:
		default:
		}
	}
	return result
}

// wakers has the Wake of some subscriptions, which Close would take from them.
type wakers map[*Subscription]func(time.Time)

// notify marks the subscriptions that an edit concerns, other than those that will find it in
// the log, and collects in urgent those to wake at once.
func (c *Cache) notify(typ Type, e edit, stamp *Stamp, urgent wakers) {
	watchers := &c.tables[typ].watchers
	touch := func(key string) {
		for ts := range watchers.All(key) {
			ts.touch(e.name)
			ts.sub.touchedBy(stamp)
			// Few nodes hold a policy that is not mesh-wide, so they are woken at once.
			if typ == Authorization && ts.sub.node != "" && !e.prev.meshWide() && !e.next.meshWide() {
				urgent[ts.sub] = ts.sub.wake
			}
		}
	}
	touch(e.name)
	if r := e.next; r != nil && watchers.Keys() > 0 {
		for _, key := range r.traits.Aliases {
			touch(key)
		}
		for _, key := range r.traits.Services {
			touch(key)
		}
		if r.traits.ScopeWide {
			touch(r.traits.Scope)
		}
	}
	touchNode := func(node string) {
		for sub := range c.onNode.All(node) {
			if sub.touchLocal(typ, e) {
				sub.touchedBy(stamp)
				urgent[sub] = sub.wake
			}
		}
	}
	node := e.node()
	if touchNode(node); e.prev != nil && e.prev.traits.Node != node {
		touchNode(e.prev.traits.Node)
	}
}

func (r *Resource) meshWide() bool { return r != nil && r.traits.ScopeWide && r.traits.Scope == "" }

// Changed receives after a commit, when Sweep may have something to do. The value says whether
// the commit woke any subscription itself.
func (c *Cache) Changed() <-chan bool { return c.changed }

// sweepGroup is how many subscriptions Sweep wakes before it lets them run. Woken
// all at once, each would hold a write buffer until the last had filled its own,
// and a change on a client's own node would queue behind them all.
const sweepGroup = 16

// Sweep wakes every subscription that has something to be sent, with the given
// time, and returns how many there were. It drops the history that none needs.
func (c *Cache) Sweep(now time.Time) int { return c.SweepPart(now, 0, 1) }

// SweepPart is Sweep for one of so many parts of the subscriptions. Only the first drops history.
// A subscription can move to another part when others open or close, so end with a Sweep.
func (c *Cache) SweepPart(now time.Time, part, parts int) int {
	c.mu.Lock()
	from, to := len(c.subs)*part/parts, len(c.subs)*(part+1)/parts
	visited := c.subs[from:to]
	if part == 0 {
		visited = c.subs
	}
	due := make([]func(time.Time), 0, min(to-from, 512))
	oldest := [numStored]uint64{c.revision, c.revision, c.revision}
	for i, sub := range visited {
		behind := false
		for _, ts := range sub.typeSubs {
			if ts == nil {
				continue
			}
			if !ts.behind() {
				ts.cursor = c.revision
				continue
			}
			behind = true
			if ts.whole() && ts.cursor >= ts.table.log.floor {
				oldest[ts.typ.stored()] = min(oldest[ts.typ.stored()], ts.cursor)
			}
		}
		if behind && i < to-from {
			due = append(due, sub.wake)
		}
	}
	if part == 0 {
		for typ, t := range c.tables {
			t.log.dropThrough(oldest[typ])
		}
	}
	c.mu.Unlock()

	for i, wake := range due {
		if wake(now); i%sweepGroup == sweepGroup-1 {
			runtime.Gosched()
		}
	}
	return len(due)
}

// stored returns the type under which the resources of t are committed.
func (t Type) stored() Type {
	if t == Workload {
		return Address
	}
	return t
}

// Stats describe a cache at one moment.
type Stats struct {
	Revision uint64
	// Resources and Bytes are by Type, for the messages of the full view.
	Resources, Bytes [numStored]int
	// LogBytes is the history kept for clients that are behind.
	LogBytes      int
	Subscriptions int
}

// Stats returns the current figures.
func (c *Cache) Stats() Stats {
	c.mu.RLock()
	defer c.mu.RUnlock()
	s := Stats{Revision: c.revision, Subscriptions: len(c.subs) - c.closed}
	for typ, t := range c.tables {
		s.Resources[typ], s.Bytes[typ] = len(t.byName), t.bytes
		s.LogBytes += t.log.bytes
	}
	return s
}
