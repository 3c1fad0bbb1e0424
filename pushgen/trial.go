package pushgen

import (
	"iter"
	"slices"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A Trial finds what would be reported about a policy or an entry if it were applied. It holds an
// excerpt of the mesh: the few facts that bear on that one object. Run applies both to a Generator
// of their own, so a trial has no rule of its own, and its cost does not grow with the mesh.
type Trial struct {
	opts    Options
	change  fact.Change
	excerpt map[fact.Key]fact.Fact

	// The rest stands for what the excerpt leaves out.
	matches      int // of the object's selector
	ambientPods  int
	unmatched    []fact.Finding
	overMatching bool
	// room is the most that the object may cost in each pool.
	room [numPools]int
}

// These bound the time for which a trial holds up its Generator. Past them it can miss a
// finding, or take an object for smaller than it is.
const (
	// maxRelated is for the objects of each sort in an excerpt.
	maxRelated = 16
	// maxCounted is for the sets of labels in which a new selector's matches are counted.
	maxCounted = 2048
)

// A Verdict is the outcome of a Trial.
type Verdict struct {
	// Findings are those about the object itself.
	Findings []fact.Finding
	// OverBudget, unless it is empty, says which budget the object would pass and what to do.
	OverBudget string
}

// Trial prepares to try a new version of an object. It changes nothing, and builds nothing.
func (g *Generator) Trial(c fact.Change) *Trial {
	t := &Trial{opts: g.opts, change: c, excerpt: map[fact.Key]fact.Fact{}, ambientPods: g.ignored.pods, unmatched: g.unmatched(c.Key, c.Fact)}
	if g.meshKey.Kind != "" {
		t.excerpt[g.meshKey] = g.mesh
	}
	for _, name := range []string{c.Key.Namespace, g.mesh.RootNamespace, g.opts.SystemNamespace} {
		t.addNamespace(g.namespaces[name])
	}
	ns, old := g.namespaces[c.Key.Namespace], g.lookup(c.Key)
	if ns == nil {
		ns = &namespace{name: c.Key.Namespace, cluster: g.cluster}
	}
	for p := range numPools {
		t.room[p] = g.ledger.pools[p].limit - ns.accounts[p].demand
		if old != nil && old.pool == p { // an edit that does not grow is always let through
			t.room[p] = max(t.room[p], 0) + int(old.cost)
		}
	}
	selector, selects := g.selectorOf(c.Fact)
	t.overMatching = selects && !g.fitsMatching(ns, selector, old)
	if s := ns.selections.bySelector[selector]; selects && s != nil {
		t.matches = s.matches
	} else if selects {
		groups := 0
		for labels := range ns.labelled.groupsOf(selector) {
			t.matches += ns.labelled.groups.Len(labels)
			if groups++; groups == maxCounted {
				break
			}
		}
	}

	switch f := c.Fact.(type) {
	case *fact.PeerAuthentication:
		t.addRivals(g, ns, selector)
	case *fact.WorkloadEntry:
		t.addPolicies(g, ns, f.Spec.Labels)
		t.addWaypoints(g, ns, f.Spec.Labels)
	case *fact.ServiceEntry:
		t.addAll(func(yield func(*object) bool) {
			for _, host := range f.Hosts {
				if s := ns.services[host]; s != nil && !yield(s.offer.owner) {
					return
				}
			}
		})
		t.addPolicies(g, ns, f.Labels)
		t.addWaypoints(g, ns, f.Meta.Labels)
		for i := range f.Endpoints {
			if labels := f.Endpoints[i].Labels; !labels.Empty() {
				if i < maxRelated {
					t.addPolicies(g, ns, labels.With(f.Labels))
				}
				t.addWaypoints(g, ns, labels)
			}
		}
	}
	return t
}

func (t *Trial) addNamespace(ns *namespace) {
	if ns != nil && ns.fact != nil {
		t.excerpt[fact.Key{Kind: fact.KindNamespace, Name: ns.name}] = ns.fact
	}
}

// add takes nil, and leaves out the old version of the object that is tried.
func (t *Trial) add(o *object) {
	if o == nil || o.key == t.change.Key || t.excerpt[o.key] != nil {
		return
	}
	t.addNamespace(o.ns)
	t.excerpt[o.key] = o.fact
	if p, ok := o.fact.(*fact.AuthorizationPolicy); ok {
		bare := *p
		bare.Rules = nil // they bear on no other object, and are the most work
		t.excerpt[o.key] = &bare
	}
}

func (t *Trial) addAll(objects iter.Seq[*object]) {
	for o := range limited(objects) {
		t.add(o)
	}
}

// limited yields the first maxRelated.
func limited[T any](all iter.Seq[T]) iter.Seq[T] {
	return func(yield func(T) bool) {
		n := 0
		for item := range all {
			if n++; !yield(item) || n == maxRelated {
				return
			}
		}
	}
}

// addRivals adds what a PeerAuthentication inherits from or competes with, and the workloads where it may.
func (t *Trial) addRivals(g *Generator, ns *namespace, selector fact.Labels) {
	for _, from := range []*namespace{ns, g.root()} {
		if from != nil {
			t.addAll(slices.Values(from.defaults.all))
			t.addAll(slices.Values(from.plainDefaults.all))
		}
	}
	if selector.Empty() {
		return
	}
	if s := ns.selections.bySelector[selector]; s != nil {
		t.add(s.peerAuth)
	}
	// meet adds a workload's object if it has a rival that is new to the excerpt.
	meet := func(o *object, labels fact.Labels) {
		for s := range ns.selections.index.matching(labels) {
			if rival := s.peerAuth; rival != nil && rival.key != t.change.Key && t.excerpt[rival.key] == nil && len(t.excerpt) < 8*maxRelated {
				t.add(rival)
				t.add(o)
			}
		}
	}
	for labels := range limited(ns.labelled.groupsOf(selector)) {
		for o := range limited(ns.labelled.groups.All(labels)) {
			if o.workload != "" && o.pool != largePool {
				meet(o, labels)
				break // it stands for all that have its labels
			}
		}
	}
	for o := range limited(ns.entries.selectedBy(selector)) {
		e := as[fact.ServiceEntry](o.fact)
		for i := range min(len(e.Endpoints), maxRelated) {
			if labels := e.Endpoints[i].Labels.With(e.Labels); o.workload != "" && o.pool != largePool && labels.Contains(selector) {
				meet(o, labels)
			}
		}
	}
}

// addPolicies adds those that a workload with these labels lists, or that istiod would have it list.
func (t *Trial) addPolicies(g *Generator, ns *namespace, labels fact.Labels) {
	for _, from := range []*namespace{ns, g.root()} {
		if from == nil {
			continue
		}
		t.addAll(func(yield func(*object) bool) {
			if labels.Empty() {
				for _, name := range from.selections.allListed() {
					if o := g.lookup(keyNamed(string(fact.KindAuthorizationPolicy) + " " + name)); !yield(o) {
						return
					}
				}
			}
			for s := range from.selections.index.matching(labels) {
				for o := range s.owners() {
					if isPolicy := o.key.Kind == fact.KindAuthorizationPolicy || o == s.peerAuth; isPolicy && !yield(o) {
						return
					}
				}
			}
		})
	}
}

// addWaypoints adds the Gateways that some labels can name, and the policies for which losing one closes calls.
func (t *Trial) addWaypoints(g *Generator, ns *namespace, labels fact.Labels) {
	addGateway := func(name ref) {
		if o := g.gateways[name]; o != nil {
			t.add(o)
			if class := as[fact.Gateway](o.fact).Class; g.classes[class] != nil {
				t.excerpt[fact.Key{Kind: fact.KindGatewayClass, Name: class}] = g.classes[class]
			}
		}
	}
	asked := askedWaypoint(labels, ns).name
	_, seen := t.excerpt[fact.Key{Kind: fact.KindGateway, Namespace: asked.namespace, Name: asked.name}]
	addGateway(asked)
	addGateway(ref{ns.name, labels.Get(fact.LabelGatewayName)})
	for _, from := range []fact.Labels{labels, ns.labels} {
		addGateway(chosen(from, fact.LabelCanary, fact.LabelCanaryNamespace, ns.name))
	}
	if seen || len(t.excerpt) > 16*maxRelated {
		return
	}
	for _, target := range []fact.Key{
		t.change.Key,
		{Kind: fact.KindGateway, Namespace: asked.namespace, Name: asked.name},
		{Kind: fact.KindGatewayClass, Namespace: g.mesh.RootNamespace, Name: waypointClass},
		{Kind: fact.KindGateway, Namespace: ns.name},
		{Kind: fact.KindGateway, Namespace: asked.namespace},
		{Kind: fact.KindGateway, Name: asked.name},
	} {
		t.addAll(func(yield func(*object) bool) {
			for o := range g.waypointPolicies.All(target) {
				for _, other := range as[fact.AuthorizationPolicy](o.fact).Targets {
					if other.Kind == fact.KindGateway {
						addGateway(ref{other.Namespace, other.Name})
					}
				}
				if !yield(o) {
					return
				}
			}
		})
	}
}

// Run does not use the Generator that made the Trial, which may meanwhile go on.
func (t *Trial) Run() (v Verdict) {
	g, key := New(t.opts), t.change.Key
	facts := make([]fact.Change, 0, len(t.excerpt))
	for key, f := range t.excerpt {
		facts = append(facts, fact.Change{Key: key, Fact: f})
	}
	g.Apply(facts)
	g.ignored.pods += t.ambientPods
	if selector, selects := g.selectorOf(t.change.Fact); selects {
		g.assumeMatches(g.namespace(key.Namespace), selector, t.matches)
	}

	v.Findings = slices.DeleteFunc(g.Apply([]fact.Change{t.change}).Findings, func(f fact.Finding) bool { return f.Object != key.String() })
	v.Findings = append(v.Findings, t.unmatched...)
	if o := g.lookup(key); t.overMatching {
		cause, fix := g.overMatching()
		v.OverBudget = cause + " " + fix
	} else if o != nil && (o.refused || o.cost > 0 && int(o.cost) > t.room[o.pool]) {
		cause, fix := g.overBytes(o, g.ledger.refusalOf(o))
		v.OverBudget = cause + " " + fix
	}
	return v
}

// assumeMatches has a selector count as matching so many workloads.
func (g *Generator) assumeMatches(ns *namespace, selector fact.Labels, matches int) {
	x := &ns.selections
	if x.bySelector == nil {
		x.bySelector = map[fact.Labels]*selection{}
	}
	if x.bySelector[selector] == nil {
		x.bySelector[selector] = &selection{selectorIn: selectorIn{ns, selector}, counted: true}
		x.index.add(x.bySelector[selector], selector)
	}
	x.bySelector[selector].matches = matches
}
