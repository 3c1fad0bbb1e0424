package cache

import (
	"slices"
	"time"
	"unique"
)

// A Spare reports whether a resuming client is to keep what it has under the name of an Address,
// because that may be newer than the cache. held says whether it has anything, and current
// returns the Traits of a resource, or nil if there is none. It is called under the cache's lock.
//
// The client is still sent any later change to that Address.
type Spare func(name string, held bool, current func(name string) *Traits) bool

// spared has the names in which a client may differ from the cache. Many clients have the same.
type spared struct {
	held, lacked []unique.Handle[string]
}

// SetSpare must come before the first request for addresses. spare may be nil.
func (s *Subscription) SetSpare(spare Spare) { s.spare = spare }

// ReviewSpared has each Spare asked again about all that it has spared. What it no longer spares is sent.
func (c *Cache) ReviewSpared() {
	var due []func(time.Time)
	c.mu.Lock()
	for _, sub := range c.subs {
		if slices.ContainsFunc(sub.typeSubs[:], func(ts *typeSub) bool { return ts != nil && ts.spared != nil }) {
			sub.reviewDue, due = true, append(due, sub.wake)
		}
	}
	c.mu.Unlock()
	for _, wake := range due {
		wake(time.Time{})
	}
}

func (t *table) traitsOf(name string) *Traits {
	if r := t.byName[name]; r != nil {
		return r.traits.Traits
	}
	return nil
}

func (ts *typeSub) maySpare() bool { return ts.sub.spare != nil && ts.typ.stored() == Address }

// spares asks about a name, and remembers it if it is spared.
func (ts *typeSub) spares(name string, held bool) bool {
	if !ts.maySpare() || !ts.sub.spare(name, held, ts.table.traitsOf) {
		return false
	}
	if ts.spared == nil {
		ts.spared = &spared{}
	}
	list := &ts.spared.lacked
	if held {
		list = &ts.spared.held
	}
	*list = append(*list, unique.Make(name))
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

// review sends what is no longer spared. A whole subscription must be at the end of the log.
func (ts *typeSub) review(sb *stepBuilder) {
	old := ts.spared
	if old == nil {
		return
	}
	ts.spared = nil
	var released, kept keySet
	for i, handle := range slices.Concat(old.held, old.lacked) {
		if name := handle.Value(); ts.spares(name, i < len(old.held)) {
			kept.add(name)
		} else {
			released.add(name)
		}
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
