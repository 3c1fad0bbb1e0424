package cache

import (
	"cmp"
	"hash/maphash"
	"maps"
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
// It is overruled for a service and its namesakes when the client gains a split-horizon workload of
// that service, since calls to one fail without the identities in the other.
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
	// gains has the names of split-horizon workloads that the client is given. Clients share the lists.
	gains [][]string
}

// isHorizon reports whether r, which may be nil, is a split-horizon workload.
func (r *Resource) isHorizon() bool { return r != nil && r.traits.IsGlobal && !r.traits.IsService }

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
	var services, gains []string
	for _, e := range edits {
		if mayBeService(e.name) {
			services = append(services, e.name)
		} else if e.prev == nil && e.next.isHorizon() {
			gains = append(gains, e.name)
		} else if e.next != nil && !e.prev.isOn(e.next.traits.Node) {
			for sub := range c.onNode.All(e.next.traits.Node) {
				sub.reviewNamesakes([]string{e.name}, nil)
			}
		}
	}
	if len(services) > 0 {
		// One whose service stays as it is has only been unready.
		slices.Sort(services)
		gains = slices.DeleteFunc(gains, func(name string) bool {
			_, changes := slices.BinarySearch(services, c.tables[Address].byName[name].traits.Services[0])
			return !changes
		})
		for _, sub := range c.subs {
			sub.reviewNamesakes(services, gains)
		}
	}
}

func (s *Subscription) reviewNamesakes(names, gains []string) {
	for _, ts := range s.typeSubs {
		if ts == nil || ts.spared == nil {
			continue
		}
		ts.touch(names[0]) // so that Sweep wakes it
		sp := ts.spared
		if len(gains) > 0 {
			sp.gains = append(sp.gains, gains)
		}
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

// spareUnheld asks about resources that a resuming client does not have. It returns the names that are then no longer spared.
func (ts *typeSub) spareUnheld(unheld []*Resource) keySet {
	var gains []string
	for _, r := range unheld {
		if !ts.spares(r.name, false) && r.isHorizon() {
			gains = append(gains, r.name)
		}
	}
	if ts.spared == nil {
		return nil
	}
	ts.spared.gains = [][]string{gains}
	return ts.releaseDue()
}

// spare has a resume take what is spared for current.
func (r *resume) spare(ts *typeSub) {
	if r.held == nil || !ts.maySpare() {
		return
	}
	for _, name := range r.gone {
		ts.spares(name, true)
	}
	var unheld []*Resource
	for name, res := range ts.table.byName {
		switch held := r.held[res.id]; {
		case held&currentIn(ts.form, res.isOn(ts.sub.node)) != 0 || ts.seen(res) == nil:
		case held == absent:
			unheld = append(unheld, res)
		default:
			ts.spares(name, true)
		}
	}
	if ts.spareUnheld(unheld); ts.spared == nil {
		return
	}
	r.gone = slices.DeleteFunc(r.gone, ts.spared.has)
	for _, h := range ts.spared.names {
		if res := ts.table.byName[h.Value().name]; res != nil {
			if r.held[res.id] = outdated | currentIn(ts.form, res.isOn(ts.sub.node)); !h.Value().held {
				delete(r.missing, res.name)
			}
		}
	}
}

// spareEndpoints has a client in on-demand mode take for held the spared endpoints that it lacks.
func (ts *typeSub) spareEndpoints() {
	if !ts.maySpare() {
		return
	}
	unheld := map[*Resource]struct{}{}
	for service := range ts.held.all() {
		for r := range ts.table.relations().byService.All(service) {
			if !ts.held.has(r.name) {
				unheld[r] = struct{}{}
			}
		}
	}
	ts.resend(ts.spareUnheld(slices.Collect(maps.Keys(unheld))))
	for r := range unheld {
		if ts.spared.has(r.name) {
			ts.hold(r.name, r)
		}
	}
}

// resend has a partial subscription sent what it is no longer spared.
func (ts *typeSub) resend(released keySet) {
	for name := range released {
		ts.hold(name, stale)
		ts.touch(name)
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

// find works on a nil sp too.
func (sp *spared) find(name string) (held, found bool) {
	if sp == nil {
		return false, false
	}
	from, to := sp.withEnding(endingOf(name))
	for _, h := range sp.names[from:to] {
		if h.Value().name == name {
			return h.Value().held, true
		}
	}
	return false, false
}

func (sp *spared) has(name string) bool {
	_, found := sp.find(name)
	return found
}

// withholds reports whether an edit would take a client back. The Spare has been asked about that
// of a service. A spared pod changes only for a local cause. The client needs none of that if it has
// seen the pod go, and never needs the policies, since it enforces only those of its own pods.
func (sp *spared) withholds(e edit) bool {
	if mayBeService(e.name) {
		return sp.has(e.name)
	} else if e.prev == nil || e.next == nil || e.next.isHorizon() {
		return false
	}
	held, found := sp.find(e.name)
	return found && (!held || !e.visible(nodeView, false))
}

// without returns the shared frame of some revisions, or one of the client's own if that has an edit to withhold.
func (sp *spared) without(shared func() *frame, revisions []*revision, node string) func() *frame {
	return func() *frame {
		fr := shared()
		if !slices.ContainsFunc(revisions, func(rev *revision) bool {
			return slices.ContainsFunc(rev.edits, func(e edit) bool { return e.visible(fr.form, e.next.isOn(node)) && sp.withholds(e) })
		}) {
			return fr
		}
		own := newFrame(slices.DeleteFunc(merge(revisions), sp.withholds), fr.typ, fr.form)
		own.stamps = fr.stamps
		return own
	}
}

// releaseDue asks about the names that are due, and returns those that are no longer spared.
func (ts *typeSub) releaseDue() (released keySet) {
	sp := ts.spared
	ask := func(from, to int, overruled bool) {
		kept := slices.DeleteFunc(sp.names[from:to], func(h unique.Handle[sparedName]) bool {
			spared := !overruled && ts.sub.spare(h.Value().name, h.Value().held, Current{ts})
			if !spared {
				released.add(h.Value().name)
			}
			return !spared
		})
		sp.names = slices.Delete(sp.names, from+len(kept), to)
	}
	for _, name := range slices.Concat(sp.gains...) {
		if held, _ := sp.find(name); !held {
			from, to := sp.withEnding(endingOf(name))
			ask(from, to, true)
		}
	}
	if sp.allDue {
		ask(0, len(sp.names), false)
	} else {
		for ending := range sp.due {
			from, to := sp.withEnding(ending)
			ask(from, to, false)
		}
	}
	if sp.due, sp.allDue, sp.gains = nil, false, nil; len(sp.names) == 0 {
		ts.spared = nil
	}
	return released
}

// review sends what is no longer spared. A whole subscription must be at the end of the log.
func (ts *typeSub) review(sb *stepBuilder) {
	kept := ts.spared
	released := ts.releaseDue()
	if len(released) == 0 || !ts.whole() {
		ts.resend(released)
		return
	}
	var edits []edit
	losesService := false
	for name := range released {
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
