package cache

import (
	"cmp"
	"hash/maphash"
	"slices"
	"strings"
	"time"
	"unique"
)

// A Spare reports whether a resuming client is to keep what it has under the name of an Address,
// because that may be newer than the cache. held says whether it has anything. It is called under
// the cache's lock.
//
// It is asked again about a name when a namesake of that, which is a resource whose name ends in the
// same two segments, is a service that changes or a workload that comes to the client's node.
// The client is still sent any later change to that Address.
type Spare func(name string, held bool, current Current) bool

// Current shows a Spare the cache's Addresses.
type Current struct{ ts *typeSub }

// Traits returns nil if there is no such resource.
func (c Current) Traits(name string) *Traits {
	if r := c.ts.table.byName[name]; r != nil {
		return r.traits.Traits
	}
	return nil
}

// OnNode reports whether there is such a resource on the client's own node.
func (c Current) OnNode(name string) bool { return c.ts.table.byName[name].isOn(c.ts.sub.node) }

// A sparedName is one in which a client may differ from the cache. Many clients have the same.
type sparedName struct {
	name   string
	ending uint64
	held   bool
}

// endingOf returns a hash that namesakes share.
func endingOf(name string) uint64 {
	last := max(strings.LastIndexByte(name, '/'), 0)
	return maphash.String(seed, name[strings.LastIndexByte(name[:last], '/')+1:])
}

type spared struct {
	// names are by ending, if sorted.
	names  []unique.Handle[sparedName]
	sorted bool
	// due has the endings to ask about again, unless allDue.
	due    map[uint64]struct{}
	allDue bool
}

// SetSpare must come before the first request for addresses. spare may be nil.
func (s *Subscription) SetSpare(spare Spare) {
	if s.spare = spare; spare != nil {
		s.cache.hasSpared.Store(true)
	}
}

// ReviewSpared has each Spare asked again about all that it has spared. What it no longer spares is sent.
func (c *Cache) ReviewSpared() {
	var due []func(time.Time)
	c.mu.Lock()
	for _, sub := range c.subs {
		for _, ts := range sub.typeSubs {
			if ts != nil && ts.spared != nil {
				ts.spared.allDue, due = true, append(due, sub.wake)
			}
		}
	}
	c.mu.Unlock()
	for _, wake := range due {
		wake(time.Time{})
	}
}

// reviewNamesakes is part of a commit, so that a client gets the outcome in one step with the edits.
func (c *Cache) reviewNamesakes(edits []edit) {
	if !c.hasSpared.Load() {
		return
	}
	var services []string
	for _, e := range edits {
		if mayBeService(e.name) {
			services = append(services, e.name)
		} else if e.next != nil && !e.prev.isOn(e.next.traits.Node) {
			for sub := range c.onNode.All(e.next.traits.Node) {
				sub.reviewNamesakes(e.name)
			}
		}
	}
	if len(services) > 0 {
		for _, sub := range c.subs {
			sub.reviewNamesakes(services...)
		}
	}
}

func (s *Subscription) reviewNamesakes(names ...string) {
	for _, ts := range s.typeSubs {
		if ts == nil || ts.spared == nil {
			continue
		}
		ts.touch(names[0]) // so that Sweep wakes it
		sp := ts.spared
		if sp.allDue = sp.allDue || len(sp.due)+len(names) > maxDirty; sp.allDue {
			continue
		} else if sp.due == nil {
			sp.due = map[uint64]struct{}{}
		}
		for _, name := range names {
			sp.due[endingOf(name)] = struct{}{}
		}
	}
}

func (ts *typeSub) maySpare() bool { return ts.sub.spare != nil && ts.typ.stored() == Address }

// spares asks about a name, and remembers it if it is spared.
func (ts *typeSub) spares(name string, held bool) bool {
	if !ts.maySpare() || !ts.sub.spare(name, held, Current{ts}) {
		return false
	}
	if ts.spared == nil {
		ts.spared = &spared{}
	}
	ts.spared.names, ts.spared.sorted = append(ts.spared.names, unique.Make(sparedName{name, endingOf(name), held})), false
	return true
}

// spare has a resume take what is spared for current.
func (r *resume) spare(ts *typeSub) {
	if r.held == nil || !ts.maySpare() {
		return
	}
	r.gone = slices.DeleteFunc(r.gone, func(name string) bool { return ts.spares(name, true) })
	for name, res := range ts.table.byName {
		current := currentIn(ts.form, res.isOn(ts.sub.node))
		if held := r.held[res.id]; held&current == 0 && ts.seen(res) != nil && ts.spares(name, held != absent) {
			r.held[res.id] = outdated | current
		}
	}
}

// withEnding returns where in names the namesakes of one ending are.
func (sp *spared) withEnding(ending uint64) (from, to int) {
	if !sp.sorted {
		slices.SortFunc(sp.names, func(a, b unique.Handle[sparedName]) int { return cmp.Compare(a.Value().ending, b.Value().ending) })
		sp.sorted = true
	}
	from, _ = slices.BinarySearchFunc(sp.names, ending, func(h unique.Handle[sparedName], ending uint64) int { return cmp.Compare(h.Value().ending, ending) })
	to = from
	for to < len(sp.names) && sp.names[to].Value().ending == ending {
		to++
	}
	return from, to
}

func (sp *spared) has(name string) bool {
	from, to := sp.withEnding(endingOf(name))
	return slices.ContainsFunc(sp.names[from:to], func(h unique.Handle[sparedName]) bool { return h.Value().name == name })
}

// releaseDue asks about the names that are due, and returns those that are no longer spared.
func (ts *typeSub) releaseDue() (released keySet) {
	sp := ts.spared
	ask := func(from, to int) {
		kept := slices.DeleteFunc(sp.names[from:to], func(h unique.Handle[sparedName]) bool {
			spared := ts.sub.spare(h.Value().name, h.Value().held, Current{ts})
			if !spared {
				released.add(h.Value().name)
			}
			return !spared
		})
		sp.names = slices.Delete(sp.names, from+len(kept), to)
	}
	if sp.allDue {
		ask(0, len(sp.names))
	} else {
		for ending := range sp.due {
			ask(sp.withEnding(ending))
		}
	}
	if sp.due, sp.allDue = nil, false; len(sp.names) == 0 {
		ts.spared = nil
	}
	return released
}

// review sends what is no longer spared. A whole subscription must be at the end of the log.
func (ts *typeSub) review(sb *stepBuilder) {
	kept := ts.spared
	released := ts.releaseDue()
	if len(released) == 0 {
		return
	}
	var edits []edit
	losesService := false
	for name := range released {
		if !ts.whole() {
			ts.hold(name, stale)
			ts.touch(name)
			continue
		}
		next := ts.table.byName[name]
		edits, losesService = append(edits, edit{name: name, prev: stale, next: next}), losesService || next == nil && mayBeService(name)
	}
	// ztunnel drops the VIPs of a service that goes, even if another has taken them meanwhile.
	if b := ts.table.byNode[""]; b != nil && losesService {
		for _, r := range b.members {
			if r.isService() && !released.has(r.name) && !kept.has(r.name) {
				edits = append(edits, edit{name: r.name, next: r})
			}
		}
	}
	sb.send(ts, edits, false)
}

// Differs reports whether committing a change would alter anything.
func (c *Cache) Differs(change Change) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return !c.tables[change.Type].byName[change.Name].same(change.Resource)
}
