package pushgen

import (
	"iter"
	"math/bits"
	"slices"

	"github.com/ambit-mesh/ambit/internal/base/multimap"
	"github.com/ambit-mesh/ambit/pushgen/internal/policy"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A selection is a selector that some Services, ServiceEntries or policies of a namespace
// have, whether they are served or refused. A workload reads what it needs from the selections
// that match it, however many objects share each.
type selection struct {
	selectorIn
	// counted says that it is in the index, and that matches is kept up to date.
	counted bool
	// refused says that it is over the budget for comparisons, and strict that its namespace is STRICT for that.
	refused, strict bool
	// comparisons is what it asks of that budget.
	comparisons int
	// matches counts the pods, WorkloadEntries and ServiceEntries that it selects.
	matches int
	// listSize is the bytes that the names of all its AuthorizationPolicies take in a workload.
	listSize int
	// listed has the names that its workloads list for them, sorted.
	listed []string
	// peerAuth is the oldest of its PeerAuthentications, if they can have an effect.
	peerAuth *object
	// mtls is the name that peerAuth has a workload list, and mtlsUnderStrict that beneath a STRICT default.
	mtls, mtlsUnderStrict string
}

// A selectorIn is a selector in a namespace.
type selectorIn struct {
	ns       *namespace
	selector fact.Labels
}

// selections are those of one namespace.
type selections struct {
	bySelector map[fact.Labels]*selection
	owners     multimap.Map[fact.Labels, *object]
	index      selectorIndex[*selection]
	// listSize is the sum over all of them.
	listSize int
	// all is what allListed returns, or nil if that must be worked out again.
	all []string
}

// allListed returns the names that the selectors with labels list, sorted.
func (x *selections) allListed() []string {
	if x.all == nil {
		x.all = []string{}
		for selector, s := range x.bySelector {
			if !selector.Empty() {
				x.all = append(x.all, s.listed...)
			}
		}
		slices.Sort(x.all)
		x.all = slices.Compact(x.all)
	}
	return x.all
}

// selectorOf returns the selector by which workloads come to list an object, if they do.
func (g *Generator) selectorOf(f fact.Fact) (selector fact.Labels, selects bool) {
	switch f := f.(type) {
	case *fact.AuthorizationPolicy:
		return f.Selector.Labels, f.Selector.HasLabels && g.converter().Enforced(f)
	case *fact.PeerAuthentication:
		selector = f.Selector.Labels
	case *fact.Service:
		selector = f.Selector
	case *fact.ServiceEntry:
		selector = f.Selector.Labels
	}
	return selector, !selector.Empty()
}

// selectionOf returns nil for an object that selects nothing.
func (g *Generator) selectionOf(o *object) *selection {
	if selector, selects := g.selectorOf(o.fact); selects {
		return o.ns.selections.bySelector[selector]
	}
	return nil
}

func (g *Generator) markSelectionOf(o *object) {
	if s := g.selectionOf(o); s != nil {
		include(&g.dirtySelections, s)
	}
}

// fileSelector moves an object to the selection of its selector.
func (g *Generator) fileSelector(o *object, old fact.Fact) {
	before, was := g.selectorOf(old)
	after, is := g.selectorOf(o.fact)
	if was == is && before == after && o.key.Kind != fact.KindPeerAuthentication && fact.AgeOf(old) == fact.AgeOf(o.fact) {
		return // workloads list an AuthorizationPolicy by name only
	}
	x := &o.ns.selections
	if was {
		x.owners.Remove(before, o)
		include(&g.dirtySelections, x.bySelector[before])
	}
	if !is {
		return
	}
	if x.bySelector == nil {
		x.bySelector = map[fact.Labels]*selection{}
	}
	if x.bySelector[after] == nil {
		x.bySelector[after] = &selection{selectorIn: selectorIn{o.ns, after}}
	}
	x.owners.Add(after, o)
	include(&g.dirtySelections, x.bySelector[after])
}

func (s *selection) owners() iter.Seq[*object] { return s.ns.selections.owners.All(s.selector) }

// roughly rounds a count up to five significant bits. Costs go by such counts, so that few
// of the pods that come and go have the objects that select them counted again.
func roughly(n int) int {
	step := 1 << max(bits.Len(uint(n))-5, 0)
	return (n + step - 1) / step * step
}

// countWorkload notes that an object with these labels has come, for 1, or gone, for -1.
func (g *Generator) countWorkload(ns *namespace, labels fact.Labels, change int) {
	for s := range ns.selections.index.matching(labels) {
		was := s.matches
		if s.matches += change; roughly(was) != roughly(s.matches) {
			g.markEach(s.owners(), costs)
		}
		if (was == 0 || s.matches == 0) && s.peerAuth != nil {
			include(&g.dirtySelections, s)
		}
	}
}

// countSelections brings up to date what costs depend on in the selections that have changed.
func (g *Generator) countSelections() {
	for s := range g.dirtySelections {
		x := &s.ns.selections
		if !s.counted && !s.refused && x.owners.Len(s.selector) > 0 {
			s.counted = true
			g.indexSelection(s)
			for labels := range s.ns.labelled.groupsOf(s.selector) {
				s.matches += s.ns.labelled.groups.Len(labels)
			}
		}
		size, oldest := 0, (*object)(nil)
		for o := range s.owners() {
			switch {
			case o.key.Kind == fact.KindAuthorizationPolicy:
				size += listingCost(o.key)
			case o.key.Kind != fact.KindPeerAuthentication || s.ns.name == g.mesh.RootNamespace:
			case oldest == nil || comparePeerAuths(o, oldest) < 0:
				oldest = o
			}
		}
		if size != s.listSize {
			x.listSize, s.listSize = x.listSize+size-s.listSize, size
			if !g.first {
				g.markPayers(s)
			}
		}
		if oldest != s.peerAuth || oldest != nil && oldest.isMarked(policies) {
			if s.peerAuth = oldest; oldest != nil {
				p := as[fact.PeerAuthentication](oldest.fact)
				s.mtls, s.mtlsUnderStrict = g.converter().Listed(oldest.key, p, false), g.converter().Listed(oldest.key, p, true)
			}
			g.markCovered(s.ns, s.selector)
		}
		g.noteStrict(s)
	}
}

// markPayers marks the workloads that bear the cost of listing a selection's policies. See listCost.
func (g *Generator) markPayers(s *selection) {
	for _, ns := range g.remoteReach(s.ns.name) {
		if g.markFound(ns, s.selector, ns.selectedBy(s.selector), costs); g.opts.MatchIstiod {
			g.markUnlabelled(ns, costs)
		}
	}
	if s.ns.name != g.mesh.RootNamespace {
		g.markFound(s.ns, s.selector, s.ns.entries.selectedBy(s.selector), costs)
		if g.opts.MatchIstiod {
			g.markUnlabelled(s.ns, costs)
		}
		return
	}
	for _, ns := range g.namespaces {
		if g.markEach(ns.selectedBy(s.selector), costs); g.opts.MatchIstiod {
			g.markUnlabelled(ns, costs)
		}
	}
}

// listCost returns the bytes of the policies' names that a workload with these labels pays for.
//
// A policy pays for being listed by the pods and WorkloadEntries of its namespace. Workloads pay
// for the policies of the root namespace, so that no other can take those over a budget. Inline
// endpoints, which come by the thousand in one object, pay for all, and so do remote workloads.
func (g *Generator) listCost(ns *namespace, labels fact.Labels, inline bool) (cost int) {
	var oldest *object
	root := g.root()
	for _, from := range slices.Compact([]*namespace{ns.governing(), root}) {
		if from == nil || ns.matching.overMatched {
			continue
		}
		pays := inline || from == root || ns.cluster.remote()
		if pays && labels.Empty() && g.opts.MatchIstiod {
			cost += from.selections.listSize
			continue
		} else if !pays && len(from.objects[fact.KindPeerAuthentication]) == 0 {
			continue
		}
		for s := range from.selections.index.matching(labels) {
			if pays {
				cost += s.listSize
			}
			if s.peerAuth != nil && (oldest == nil || comparePeerAuths(s.peerAuth, oldest) < 0) {
				oldest = s.peerAuth
			}
		}
	}
	if oldest != nil {
		cost += policy.ListedSize(oldest.key)
	}
	return cost
}

// listSelections works out what the workloads of the changed selections list, once the
// policies have been built, and marks the workloads if that is news.
func (g *Generator) listSelections() {
	for s := range g.dirtySelections {
		x := &s.ns.selections
		var listed []string
		for o := range s.owners() {
			switch {
			case o.key.Kind == fact.KindPeerAuthentication:
				g.reportShadowed(o, s)
			case o.key.Kind != fact.KindAuthorizationPolicy || s.refused:
			case o.served != "":
				listed = append(listed, o.served)
			case g.standIns[o].name != "":
				listed = append(listed, g.standIns[o].resource)
			}
		}
		if listed = g.sortedPolicies(listed); !slices.Equal(listed, s.listed) {
			if s.listed, x.all = slices.Clone(listed), nil; !g.first {
				for _, ns := range g.reach(s.ns.name) {
					g.markSelected(ns, s.selector)
					g.markUnlabelled(ns, workloads) // see attachedPolicies
				}
			}
		}
		if x.owners.Len(s.selector) == 0 {
			delete(x.bySelector, s.selector)
		}
	}
}

// reportShadowed reports a PeerAuthentication that has the selector of an older one.
func (g *Generator) reportShadowed(o *object, s *selection) {
	var shadowed []fact.Finding
	if s.peerAuth != nil && o != s.peerAuth && s.matches > 0 && s.ns.discovered {
		shadowed = append(shadowed, shadowedPeerAuth(o, s.peerAuth, someWorkloads))
	}
	g.findings.set(subject{o.key, conflicts}, shadowed)
}

// A marking is some workloads of a namespace that have been marked for an aspect.
type marking struct {
	selectorIn
	unlabelled bool
	aspect     aspect
}

// markOnce reports whether this is the first such marking of the batch. The indexes must be complete.
func (g *Generator) markOnce(m marking) bool {
	_, done := g.marked[m]
	include(&g.marked, m)
	return !done
}

// markSelected marks the workloads of a namespace that a selector matches.
func (g *Generator) markSelected(ns *namespace, selector fact.Labels) {
	if g.markOnce(marking{selectorIn: selectorIn{ns, selector}}) {
		g.markFound(ns, selector, ns.selectedBy(selector), workloads)
	}
}

// markCovered is markSelected for a policy, which covers the namespace in remote clusters too.
func (g *Generator) markCovered(ns *namespace, selector fact.Labels) {
	if g.markSelected(ns, selector); !ns.cluster.remote() {
		for _, governed := range g.remoteReach(ns.name) {
			g.markSelected(governed, selector)
		}
	}
}

func (g *Generator) markUnlabelled(ns *namespace, a aspect) {
	if ns.labelled.groups.Len(fact.Labels{}) > 0 && g.markOnce(marking{selectorIn{ns: ns}, true, a}) {
		g.markEach(ns.labelled.groups.All(fact.Labels{}), a)
	}
}
