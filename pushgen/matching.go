package pushgen

import (
	"fmt"
	"iter"

	"github.com/ambit-mesh/ambit/internal/base/multimap"
	"github.com/ambit-mesh/ambit/pushgen/internal/admit"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A selector is compared with each workload that has the rarest of its labels. So different
// selectors times workloads is a product like any other, and has a budget. It is counted from
// the labels, before anything is compared. The root namespace has none: its selectors are the
// operator's, and refusing one would close the mesh.

// perWorkload is both the comparisons that a workload adds to its namespace's budget, and those
// that a selector may need without counting against it.
func (b Budgets) perWorkload() int { return b.Namespace >> 19 }

// comparisons returns the budget of a namespace with so many workloads.
func (b Budgets) comparisons(workloads int) int {
	return b.Namespace/64 + b.perWorkload()*roughly(workloads)
}

// labelBytes is the size of labels that counts as one more comparison.
const labelBytes = 512

// matching is what one namespace asks of that budget.
type matching struct {
	// crowds has the comparisons that a selector needs if it is searched for by a label.
	crowds map[pair]int
	// workloads counts the pods, WorkloadEntries and ServiceEntries.
	workloads int
	// The rest is about the selections that count against the budget.
	byLabel multimap.Map[pair, *selection]
	queue   *admit.Queue[*selection, rank]
	demand  int
	// strict counts the refused ones that have a PeerAuthentication.
	strict int
	// overMatched says that a remote namespace's workloads are refused, for what comparing them
	// with the selectors of the local one would take.
	overMatched bool
}

// A matchingBatch is what a batch has done to the matching of one namespace.
type matchingBatch struct {
	// stale selections may need another number of comparisons.
	stale map[*selection]struct{}
	// added has the labels of new workloads. They meet the selectors once the budget is settled.
	added []fact.Labels
	// searched counts the comparisons made to mark workloads, and all says that every one is marked.
	searched int
	all      bool
}

func (g *Generator) matchingOf(ns *namespace) *matchingBatch {
	if g.matchings == nil {
		g.matchings = map[*namespace]*matchingBatch{}
	}
	if g.matchings[ns] == nil {
		g.matchings[ns] = &matchingBatch{}
	}
	return g.matchings[ns]
}

// fileLabels moves an object to the labels of its fact.
func (g *Generator) fileLabels(o *object, old fact.Fact) {
	before, was := labelsOf(old)
	after, is := labelsOf(o.fact)
	ns, moved := o.ns, before != after || was != is
	if moved || o.key.Kind == fact.KindServiceEntry {
		g.countCrowds(ns, old, -1)
		if g.countCrowds(ns, o.fact, 1); ns.cluster.remote() {
			include(&g.rematch, ns)
		}
	}
	unlabelled := ns.labelled.groups.Len(fact.Labels{})
	if moved && was {
		ns.labelled.remove(o, before)
		g.countWorkload(ns, before, -1)
	}
	if moved && is {
		if ns.labelled.add(o, after); len(ns.selections.bySelector) > 0 && !g.first {
			m := g.matchingOf(ns)
			m.added = append(m.added, after)
		} else {
			g.countWorkload(ns, after, 1) // no selector is in the index
		}
	}
	if g.opts.MatchIstiod && moved && roughly(unlabelled) != roughly(ns.labelled.groups.Len(fact.Labels{})) {
		g.markKinds(ns, costs, fact.KindAuthorizationPolicy) // see attachedPolicies
	}
}

// countCrowds notes that a fact has come, for 1, or gone, for -1.
func (g *Generator) countCrowds(ns *namespace, f fact.Fact, sign int) {
	labels, selectable := labelsOf(f)
	if !selectable {
		return
	}
	if ns.matching.workloads += sign; ns.matching.queue != nil {
		g.matchingOf(ns) // the budget has changed
	}
	e := as[fact.ServiceEntry](f)
	if e == nil {
		for key, value := range labels.All() {
			g.countCrowd(ns, pair{key, value}, sign*(1+labels.Size()/labelBytes))
		}
		return
	}
	// A selector that meets an entry is compared with all its workloads.
	n, size := max(len(e.Endpoints), 1), labels.Size()
	if hostsAreWorkloads(e) {
		n = max(len(e.Hosts), 1)
	}
	for i := range e.Endpoints {
		size += e.Endpoints[i].Labels.Size()
	}
	seen := map[pair]struct{}{{}: {}}
	ns.entries.update(nil, e, func(p pair, _ *object) {
		if _, again := seen[p]; !again {
			seen[p] = struct{}{}
			g.countCrowd(ns, p, sign*(n+size/labelBytes))
		}
	})
}

func (g *Generator) countCrowd(ns *namespace, p pair, change int) {
	x := &ns.matching
	if x.crowds == nil {
		x.crowds = map[pair]int{}
	}
	was := x.crowds[p]
	if update(x.crowds, p, was+change); g.charged(was) == g.charged(was+change) {
		return
	}
	for _, concerned := range [...]iter.Seq[*selection]{x.byLabel.All(p), ns.selections.index.byLabel.All(p)} {
		for s := range concerned {
			include(&g.matchingOf(ns).stale, s)
		}
	}
}

// charged returns what so many comparisons of one selector count for.
func (g *Generator) charged(comparisons int) int {
	if comparisons <= g.opts.Budgets.perWorkload() {
		return 0
	}
	return roughly(comparisons)
}

// cheapest returns the label by which to search for a selector, and what that counts for.
func (g *Generator) cheapest(ns *namespace, selector fact.Labels) (best pair, cost int) {
	cost, filed := -1, 0
	for key, value := range selector.All() {
		p, c := pair{key, value}, 0
		if ns.name != g.mesh.RootNamespace {
			c = g.charged(ns.matching.crowds[p])
		}
		if n := ns.selections.index.byLabel.Len(p); cost < 0 || c < cost || c == cost && n < filed {
			best, cost, filed = p, c, n
		}
	}
	if selector.Empty() { // there is one, so it multiplies nothing
		return pair{}, 0
	}
	return best, cost
}

// settleMatching decides which selectors are refused, and brings the matches of those that stay
// in the index up to date. countSelections adds the new ones.
func (g *Generator) settleMatching() {
	for s := range g.dirtySelections {
		include(&g.matchingOf(s.ns).stale, s)
	}
	for ns, m := range g.matchings {
		for s := range m.stale {
			g.askToMatch(s)
		}
		if x := &ns.matching; x.queue != nil {
			x.queue.Settle(g.opts.Budgets.comparisons(x.workloads), func(s *selection) { include(&m.stale, s) })
			if x.demand == 0 {
				x.queue = nil
			}
		}
		for s := range m.stale {
			g.settleSelector(s)
		}
		for _, labels := range m.added {
			g.countWorkload(ns, labels, 1)
		}
	}
}

// askToMatch puts a selection in its place in the queue, if it counts against the budget.
func (g *Generator) askToMatch(s *selection) {
	x := &s.ns.matching
	var oldest *object
	cost := 0
	if s.ns.selections.owners.Len(s.selector) > 0 {
		_, cost = g.cheapest(s.ns, s.selector)
	}
	if s.comparisons > 0 {
		x.queue.Remove(s)
	}
	for key, value := range s.selector.All() {
		if s.comparisons == 0 && cost > 0 {
			x.byLabel.Add(pair{key, value}, s)
		} else if s.comparisons > 0 && cost == 0 {
			x.byLabel.Remove(pair{key, value}, s)
		}
	}
	if x.demand, s.comparisons = x.demand+cost-s.comparisons, cost; cost == 0 {
		return
	}
	for o := range s.owners() {
		if oldest == nil || compareAge(fact.AgeOf(o.fact), o.key, fact.AgeOf(oldest.fact), oldest.key) < 0 {
			oldest = o
		}
	}
	if x.queue == nil {
		x.queue = admit.New[*selection](compareRanks)
	}
	x.queue.Add(s, rank{age: fact.AgeOf(oldest.fact), cost: cost, key: &oldest.key}, cost)
}

// settleSelector takes a refused selection out of the index, and files another under its cheapest label.
func (g *Generator) settleSelector(s *selection) {
	index := &s.ns.selections.index
	if refused := s.comparisons > 0 && s.ns.matching.queue.Waits(s); refused != s.refused {
		s.refused = refused
		include(&g.dirtySelections, s)
		g.markCovered(s.ns, s.selector)
		for o := range s.owners() {
			g.markObject(o)
		}
	}
	if index.remove(s); s.refused || s.ns.selections.owners.Len(s.selector) == 0 {
		s.counted, s.matches = false, 0
	} else if s.counted {
		g.indexSelection(s)
	}
}

func (g *Generator) indexSelection(s *selection) {
	under, _ := g.cheapest(s.ns, s.selector)
	s.ns.selections.index.addUnder(s, s.selector, under)
}

// noteStrict keeps a whole namespace STRICT while a PeerAuthentication's selector is refused there.
func (g *Generator) noteStrict(s *selection) {
	x, strict := &s.ns.matching, s.refused && s.peerAuth != nil
	if strict == s.strict {
		return
	}
	was := x.strict
	if s.strict = strict; strict {
		x.strict++
	} else {
		x.strict--
	}
	if was == 0 || x.strict == 0 {
		g.markCovered(s.ns, fact.Labels{})
	}
}

// markFound marks what a search by a selector finds. Once the searches of a batch would cost much
// more than the namespace, it marks all workloads instead.
func (g *Generator) markFound(ns *namespace, selector fact.Labels, found iter.Seq[*object], a aspect) {
	if g.first {
		return
	}
	if _, cost := g.cheapest(ns, selector); cost > 0 {
		m := g.matchingOf(ns)
		if m.searched += cost; m.searched > 8*ns.matching.workloads {
			if !m.all {
				m.all = true
				g.markKinds(ns, workloads, fact.KindPod, fact.KindWorkloadEntry, fact.KindServiceEntry)
			}
			return
		}
	}
	g.markEach(found, a)
}

// selectorRefused reports whether an object's selector is over the budget.
func (g *Generator) selectorRefused(o *object) bool {
	s := g.selectionOf(o)
	return s != nil && s.refused
}

// overMatching returns why a selector is refused, and what to do. It has no count that changes with each pod.
func (g *Generator) overMatching() (cause, fix string) {
	b := g.opts.Budgets
	return fmt.Sprintf("Each label of its selector is on more than %d workloads, and the selectors of its namespace have used up their budget of %d comparisons and %d more for each workload.",
			b.perWorkload(), b.comparisons(0), b.perWorkload()),
		"Add a rarer label to the selector, give objects the same selector, or raise --namespace-budget-mib."
}

// fitsMatching reports whether a namespace has room for a selector, in the place of an object's present one.
func (g *Generator) fitsMatching(ns *namespace, selector fact.Labels, old *object) bool {
	if s := ns.selections.bySelector[selector]; s != nil {
		return !s.refused || old != nil && g.selectionOf(old) == s
	}
	_, cost := g.cheapest(ns, selector)
	if old != nil {
		if s := g.selectionOf(old); s != nil && ns.selections.owners.Len(s.selector) == 1 {
			cost -= s.comparisons
		}
	}
	return cost <= 0 || ns.matching.demand+cost <= g.opts.Budgets.comparisons(ns.matching.workloads)
}
