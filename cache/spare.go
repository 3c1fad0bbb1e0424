package cache

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"unique"
)

// A Spare reports whether a resuming client is to keep what it has under the name of an Address,
// because that may be newer than the cache. held says whether it has anything. It is called under
// the cache's lock, and for a service that the cache lacks only after all workloads that are held.
//
// It is asked again about a name when a namesake of that, which is a resource whose name ends in the
// same two segments, is a service that changes or a workload that comes to the client's node.
// It is overruled for a service and its namesakes when the client gains a split-horizon workload of
// that service for a further network, since calls to one fail without the identities in the other.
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
func (ts *typeSub) spareUnheld(unheld []*Resource) []sparedName {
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
	for _, services := range [...]bool{false, true} {
		for _, name := range r.gone {
			if mayBeService(name) == services {
				ts.spares(name, true)
			}
		}
	}
	if ts.spareUnheld(unheld); ts.spared == nil {
		return
	}
	r.gone = slices.DeleteFunc(r.gone, ts.spared.has)
	for _, h := range ts.spared.names {
		if res := ts.table.byName[h.Value().name]; res != nil {
			if r.held[res.id] = untouchable; !h.Value().held {
				delete(r.missing, res.name)
			}
		}
	}
}

// sparePartial ends the resume of a client in on-demand mode. It has listed some services that are
// gone. The spared endpoints that it lacks are taken for held.
func (ts *typeSub) sparePartial(gone []string, asked keySet) {
	if !ts.maySpare() {
		return
	}
	for _, name := range gone {
		if ts.spares(name, true) {
			ts.hold(name, nil)
			delete(asked, name)
		}
	}
	unheld := map[*Resource]struct{}{}
	for service := range ts.held.all() {
		for r := range ts.table.relations().byService.All(service) {
			if !ts.held.has(r.name) {
				unheld[r] = struct{}{}
			}
		}
	}
	ts.resendPartial(ts.spareUnheld(slices.Collect(maps.Keys(unheld))), false)
	for r := range unheld {
		if ts.spared.has(r.name) {
			ts.hold(r.name, r)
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

// Differs reports whether committing a change would alter anything.
func (c *Cache) Differs(change Change) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return !c.tables[change.Type].byName[change.Name].same(change.Resource)
}
