package pushgen

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/pushgen/internal/policy"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

func (g *Generator) filePeerAuthentication(o *object, old *fact.PeerAuthentication) {
	g.mark(o, policies)
	g.findings.set(subject{o.key, conflicts}, nil) // until its selection is settled
	if old != nil && old.Selector.Labels.Empty() {
		delete(o.ns.widePeerAuths, o)
		include(&g.dirtyDefaults, o.ns)
	}
	if p := as[fact.PeerAuthentication](o.fact); p != nil && p.Selector.Labels.Empty() {
		include(&o.ns.widePeerAuths, o)
		include(&g.dirtyDefaults, o.ns)
	}
}

func comparePeerAuths(a, b *object) int {
	return compareAge(as[fact.PeerAuthentication](a.fact).Age, a.key, as[fact.PeerAuthentication](b.fact).Age, b.key)
}

// defaults are the PeerAuthentications that could set a namespace's mTLS mode.
type defaults struct {
	all []*object // oldest first
	// mode is that of the first.
	mode policy.Default
}

func defaultsOf(sorted []*object) defaults {
	if len(sorted) == 0 {
		return defaults{}
	}
	return defaults{sorted, policy.Default{Present: true, Mode: as[fact.PeerAuthentication](sorted[0].fact).Mode}}
}

// resolveDefaults finds the PeerAuthentications that set a namespace's default,
// and marks what a change of default reaches.
func (g *Generator) resolveDefaults(ns *namespace) {
	var all, plain []*object
	if ns.policiesCount {
		all = slices.SortedFunc(maps.Keys(ns.widePeerAuths), comparePeerAuths)
	}
	var shadowed []fact.Finding
	for i, o := range all {
		if i > 0 {
			shadowed = append(shadowed, shadowedPeerAuth(o, all[0], "this namespace"))
		}
		if !as[fact.PeerAuthentication](o.fact).Selector.Present {
			plain = append(plain, o)
		}
	}
	g.findings.set(subject{fact.Key{Kind: fact.KindNamespace, Name: ns.name}, policies}, shadowed)

	var reached []*namespace
	if defaultsOf(all).mode != ns.defaults.mode || defaultsOf(plain).mode != ns.plainDefaults.mode {
		reached = g.reach(ns.name)
	}
	wasStrict := make([]bool, len(reached))
	for i, other := range reached {
		wasStrict[i] = g.inherited(other).Strict()
	}
	ns.defaults, ns.plainDefaults = defaultsOf(all), defaultsOf(plain)
	for i, other := range reached {
		g.markKinds(other, policies, fact.KindPeerAuthentication)
		if g.inherited(other).Strict() != wasStrict[i] {
			g.markSelected(other, fact.Labels{})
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

// inheritance returns the defaults above the workloads of a namespace.
func (g *Generator) inheritance(ns *namespace) policy.Inheritance {
	above := policy.Inheritance{
		Written:   policy.Parents{Namespace: ns.defaults.mode},
		Attached:  policy.Parents{Namespace: ns.defaults.mode},
		Converted: policy.Parents{Namespace: ns.plainDefaults.mode},
	}
	if root := g.root(); root != nil && root != ns {
		above.Written.Mesh, above.Attached.Mesh, above.Converted.Mesh = root.defaults.mode, root.plainDefaults.mode, root.plainDefaults.mode
	}
	return above
}

// meshDefaults returns those of the root namespace that are served for another namespace.
func (g *Generator) meshDefaults(ns *namespace) defaults {
	switch root := g.root(); {
	case root == nil || root == ns:
		return defaults{}
	case g.opts.MatchIstiod:
		return root.plainDefaults
	default:
		return root.defaults
	}
}

// inherited returns the defaults that are served.
func (g *Generator) inherited(ns *namespace) policy.Parents {
	ns = ns.governing()
	return policy.Parents{Namespace: ns.defaults.mode, Mesh: g.meshDefaults(ns).mode}
}

func (g *Generator) buildPolicy(r *run) {
	var p *security.Authorization
	var ignored []fact.Finding
	var standIn policyStandIn
	delete(g.peerAuths, r.object)
	switch f := r.policy().(type) {
	case *fact.AuthorizationPolicy:
		if r.refused {
			standIn = g.policyStandIn(r.object, f)
		} else {
			p, r.findings = g.converter().Authorization(r.key, f)
		}
	case *fact.PeerAuthentication:
		g.peerAuths[r.object] = struct{}{}
		if !r.refused {
			p, r.findings = g.converter().PeerAuthentication(r.key, f, g.inheritance(r.ns))
		}
		ignored = ignoredInPeerAuthentication(r.key, f)
	}
	g.noteIgnored(r.key, ignored)
	g.checkRootDiscovered(r)
	was := r.served
	g.servePolicy(r, &r.served, p)
	if g.setPolicyStandIn(r.object, standIn) || r.served != was {
		g.markSelectionOf(r.object)
	}
}

// checkRootDiscovered reports a mesh-wide policy that discoverySelectors hide from istiod.
func (g *Generator) checkRootDiscovered(r *run) {
	if r.ns.discovered || r.ns.name != g.mesh.RootNamespace {
		return
	}
	switch f := r.fact.(type) {
	case *fact.AuthorizationPolicy:
		if !policy.Decides(f) || len(f.Targets) > 0 {
			return
		}
	case *fact.PeerAuthentication:
		if !f.Selector.Labels.Empty() {
			return
		}
	default:
		return
	}
	effect := "It is enforced all the same. istiod ignores it."
	if g.opts.MatchIstiod {
		effect = "It is therefore not enforced."
	}
	r.findings = append(r.findings, fact.Finding{
		Code: "root-not-discovered", Object: r.key.String(), Departs: !g.opts.MatchIstiod,
		Effect: "It is in the root namespace, which the mesh's discoverySelectors do not select. " + effect,
		Fix:    "Label the namespace " + r.ns.name + " so that they select it, or delete the policy.",
	})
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
		g.servePolicy(runOf(&object{}), &g.staticName, p)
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
	traits := cache.Traits{ScopeWide: p.GetScope() != security.Scope_WORKLOAD_SELECTOR}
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
	var unrelated []string
	var peerAuths []*selection
	for _, ns := range slices.Compact([]*namespace{r.ns.governing(), g.root()}) {
		if ns == nil {
			continue
		}
		for s := range ns.selections.index.matching(labels) {
			if names = append(names, s.listed...); s.peerAuth != nil {
				peerAuths = append(peerAuths, s)
			}
		}
		if unlabelled {
			all := ns.selections.allListed()
			if unrelated = append(unrelated, all[:min(len(all), mostUnrelated+1)]...); g.opts.MatchIstiod {
				names = append(names, all...)
			}
		}
	}
	if len(unrelated) > 0 {
		g.reportUnlabelled(r, unrelated)
	}
	if names = g.sortedPolicies(names); len(peerAuths) > 1 {
		slices.SortFunc(peerAuths, func(a, b *selection) int { return comparePeerAuths(a.peerAuth, b.peerAuth) })
		for _, loser := range peerAuths[1:min(len(peerAuths), 1+maxShadowed)] {
			r.findings = append(r.findings, shadowedPeerAuth(loser.peerAuth, peerAuths[0].peerAuth, someWorkloads))
		}
		if more := len(peerAuths) - 1 - maxShadowed; more > 0 {
			r.findings[len(r.findings)-1].Effect += moreAlike(more)
		}
	}
	if name := g.mtlsPolicy(r.ns, peerAuths); name != "" {
		names = append(names, name)
	}
	return names
}

const (
	// mostUnrelated keeps the finding about an unlabelled workload short, so that it seldom changes.
	mostUnrelated = 5
	// maxShadowed bounds the PeerAuthentications with different selectors that one workload reports.
	maxShadowed   = 4
	someWorkloads = "some of its workloads"
)

func (g *Generator) reportUnlabelled(r *run, unrelated []string) {
	slices.Sort(unrelated)
	listed := strings.Join(unrelated[:min(len(unrelated), mostUnrelated)], ", ")
	if len(unrelated) > mostUnrelated {
		listed += " and others"
	}
	effect := "It has no labels, so no selector matches it. istiod applies every selector AuthorizationPolicy in reach to it: "
	if g.opts.MatchIstiod {
		effect = "It has no labels, so every selector AuthorizationPolicy of its namespace and of the root namespace applies to it: "
	}
	r.findings = append(r.findings, fact.Finding{
		Code: "unlabelled-workload", Object: r.title(), Effect: effect + listed + ".", Fix: "Give it any label.", Departs: !g.opts.MatchIstiod,
	})
}

// mtlsPolicy returns the name of the policy for a workload's mTLS mode, given the selections
// of the PeerAuthentications that select it, oldest first. A refused one counts as STRICT.
func (g *Generator) mtlsPolicy(ns *namespace, matches []*selection) string {
	ns = ns.governing()
	switch parentStrict := g.inherited(ns).Strict(); {
	case len(matches) == 0 && !parentStrict && ns.matching.strict == 0:
		return ""
	case len(matches) == 0 || matches[0].peerAuth.refused || ns.matching.strict > 0:
		return g.converter().Listed(fact.Key{}, nil, true)
	case parentStrict:
		return matches[0].mtlsUnderStrict
	default:
		return matches[0].mtls
	}
}
