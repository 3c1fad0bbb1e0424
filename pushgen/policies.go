package pushgen

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/pushgen/internal/policy"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// attachment returns the selector by which workloads list a policy, if they do.
func attachment(p *fact.AuthorizationPolicy) (selector fact.Labels, attached bool) {
	if p == nil || !policy.Enforced(p) || !p.Selector.HasLabels {
		return fact.Labels{}, false
	}
	return p.Selector.Labels, true
}

func (g *Generator) fileAuthorization(o *object, old *fact.AuthorizationPolicy) {
	g.mark(o, policies)
	before, was := attachment(old)
	after, is := attachment(as[fact.AuthorizationPolicy](o.fact))
	if before == after && was == is {
		return // workloads list it by name only
	}
	markSelected := func(ns *namespace) {
		if was {
			g.markEach(ns.labelled.selectedBy(before), workloads)
		}
		if is {
			g.markEach(ns.labelled.selectedBy(after), workloads)
		}
		g.markEach(ns.labelled.groups.All(fact.Labels{}), workloads) // see attachedPolicies
	}
	if o.ns.name == g.mesh.RootNamespace {
		for _, ns := range g.namespaces {
			markSelected(ns)
		}
	} else {
		markSelected(o.ns)
	}
	if o.ns.authzSelectors.remove(o); is {
		o.ns.authzSelectors.add(o, after)
	}
}

func (g *Generator) filePeerAuthentication(o *object, old *fact.PeerAuthentication) {
	g.mark(o, policies)
	current := as[fact.PeerAuthentication](o.fact)
	for _, p := range []*fact.PeerAuthentication{old, current} {
		switch {
		case p == nil:
		case p.Selector.Labels.Empty():
			include(&g.dirtyDefaults, o.ns)
		case o.ns.name != g.mesh.RootNamespace:
			g.markEach(o.ns.labelled.selectedBy(p.Selector.Labels), workloads)
		}
	}
	if o.ns.peerSelectors.remove(o); current != nil {
		o.ns.peerSelectors.add(o, current.Selector.Labels)
	}
}

func comparePeerAuths(a, b *object) int {
	return compareAge(as[fact.PeerAuthentication](a.fact).Age, a.key, as[fact.PeerAuthentication](b.fact).Age, b.key)
}

// resolveDefaults finds the PeerAuthentications that set a namespace's default,
// and marks what a change of default reaches.
func (g *Generator) resolveDefaults(ns *namespace) {
	var candidates []*object
	if ns.discovered {
		candidates = slices.SortedFunc(ns.peerSelectors.matching(fact.Labels{}), comparePeerAuths)
	}
	var mtls, plain policy.Default
	var shadowed []fact.Finding
	for _, o := range candidates {
		p := as[fact.PeerAuthentication](o.fact)
		if !mtls.Present {
			mtls = policy.Default{Present: true, Mode: p.Mode}
		} else {
			shadowed = append(shadowed, shadowedPeerAuth(o, candidates[0], "this namespace"))
		}
		if !plain.Present && (!p.Selector.Present || !g.opts.MatchIstiod) {
			plain = policy.Default{Present: true, Mode: p.Mode}
		}
	}
	g.findings.set(subject{fact.Key{Kind: fact.KindNamespace, Name: ns.name}, policies}, shadowed)
	if mtls == ns.mtls && plain == ns.plainMTLS {
		return
	}

	reached := []*namespace{ns}
	if ns.name == g.mesh.RootNamespace {
		for _, other := range g.namespaces {
			reached = append(reached, other)
		}
	}
	wasStrict := make([]bool, len(reached))
	for i, other := range reached {
		wasStrict[i] = g.inherited(other).Strict()
	}
	ns.mtls, ns.plainMTLS = mtls, plain
	for i, other := range reached {
		g.markKinds(other, policies, fact.KindPeerAuthentication)
		if g.inherited(other).Strict() != wasStrict[i] {
			g.markEach(other.labelled.selectedBy(fact.Labels{}), workloads)
		}
	}
}

func shadowedPeerAuth(loser, winner *object, what string) fact.Finding {
	return fact.Finding{
		Code:   "conflict",
		Object: loser.key.String(),
		Effect: fmt.Sprintf("%s also covers %s and is older, or as old and first by name, so this one is ignored there.", winner.key, what),
		Fix:    "Merge the two, or delete one.",
	}
}

// inherited returns the defaults that apply to the workloads of a namespace.
func (g *Generator) inherited(ns *namespace) policy.Parents {
	parents := policy.Parents{Namespace: ns.mtls}
	if root := g.root(); root != nil && root != ns {
		parents.Mesh = root.plainMTLS
	}
	return parents
}

func (g *Generator) buildPolicy(r *run) {
	var p *security.Authorization
	delete(g.peerAuths, r.object)
	switch f := r.inMesh().(type) {
	case *fact.AuthorizationPolicy:
		p, r.findings = g.converter().Authorization(r.key, f)
	case *fact.PeerAuthentication:
		g.peerAuths[r.object] = struct{}{}
		inherited := g.inherited(r.ns)
		p, r.findings = g.converter().PeerAuthentication(r.key, f, policy.Parents{Namespace: r.ns.plainMTLS, Mesh: inherited.Mesh}, inherited)
	}
	g.servePolicy(r, &r.served, p)
}

// buildStatic serves the policy behind STRICT while there is any PeerAuthentication.
func (g *Generator) buildStatic() {
	if len(g.peerAuths) == 0 {
		g.rename(cache.Authorization, &g.staticName, "")
		return
	}
	if len(g.dirty[policies]) == 0 {
		return
	}
	if p := g.converter().Static(); g.staticName != policyName(p) {
		g.servePolicy(&run{job: job{object: &object{}}}, &g.staticName, p)
	}
}

func policyName(p *security.Authorization) string { return p.GetNamespace() + "/" + p.GetName() }

// servePolicy serves p, which may be nil, in the place of *served.
func (g *Generator) servePolicy(r *run, served *string, p *security.Authorization) {
	if p == nil {
		g.rename(cache.Authorization, served, "")
		return
	}
	body, ok := r.marshal(p)
	if !ok {
		return
	}
	traits := cache.Traits{Broad: p.GetScope() != security.Scope_WORKLOAD_SELECTOR}
	if p.GetNamespace() != g.mesh.RootNamespace {
		traits.Scope = p.GetNamespace()
	}
	g.rename(cache.Authorization, served, policyName(p))
	g.emit(cache.Encode(cache.Authorization, *served, cache.Content{Body: body}, traits))
	g.built.Policies++
}

// attachedPolicies returns the names that a workload lists: its selector policies,
// sorted, then the one for its mTLS mode. unlabelled says that it has no labels
// field at all, for which istiod lists every selector policy in reach.
func (g *Generator) attachedPolicies(r *run, labels fact.Labels, unlabelled bool) (names []string) {
	reach := []*namespace{r.ns}
	if root := g.root(); root != nil && root != r.ns {
		reach = append(reach, root)
	}
	unrelated := false
	for _, ns := range reach {
		if unlabelled {
			for o, filed := range ns.authzSelectors.filed {
				names, unrelated = append(names, o.served), unrelated || !filed.selector.Empty()
			}
			continue
		}
		for o := range ns.authzSelectors.matching(labels) {
			names = append(names, o.served)
		}
	}
	slices.Sort(names)
	if unrelated {
		const most = 5 // so that the finding is short, and seldom changes
		listed := strings.Join(names[:min(len(names), most)], ", ")
		if len(names) > most {
			listed += " and others"
		}
		r.report("unlabelled-workload", r.title(),
			"It has no labels, so every selector AuthorizationPolicy of its namespace and of the root namespace applies to it: "+listed+".",
			"Give it any label.")
	}
	if name := g.mtlsPolicy(r, labels); name != "" {
		names = append(names, name)
	}
	return names
}

func (g *Generator) mtlsPolicy(r *run, labels fact.Labels) string {
	var matches []*object
	if r.ns.name != g.mesh.RootNamespace {
		for o := range r.ns.peerSelectors.matching(labels) {
			if !as[fact.PeerAuthentication](o.fact).Selector.Labels.Empty() {
				matches = append(matches, o)
			}
		}
	}
	parentStrict := g.inherited(r.ns).Strict()
	if len(matches) == 0 {
		return g.converter().Listed(fact.Key{}, nil, parentStrict)
	}
	slices.SortFunc(matches, comparePeerAuths)
	for _, loser := range matches[1:] {
		r.findings = append(r.findings, shadowedPeerAuth(loser, matches[0], "some of its workloads"))
	}
	return g.converter().Listed(matches[0].key, as[fact.PeerAuthentication](matches[0].fact), parentStrict)
}
