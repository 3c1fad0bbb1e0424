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
func (g *Generator) attachment(p *fact.AuthorizationPolicy) (selector fact.Labels, attached bool) {
	if p == nil || !g.converter().Enforced(p) || !p.Selector.HasLabels {
		return fact.Labels{}, false
	}
	return p.Selector.Labels, true
}

func (g *Generator) fileAuthorization(o *object, old *fact.AuthorizationPolicy) {
	g.mark(o, policies)
	g.fileWaypointPolicy(o, old)
	before, was := g.attachment(old)
	after, is := g.attachment(as[fact.AuthorizationPolicy](o.fact))
	if before == after && was == is {
		return // workloads list it by name only
	}
	for _, ns := range g.reach(o.ns.name) {
		if was {
			g.markEach(ns.selectedBy(before), workloads)
		}
		if is {
			g.markEach(ns.selectedBy(after), workloads)
		}
		g.markEach(ns.labelled.groups.All(fact.Labels{}), workloads) // see attachedPolicies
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
			g.markEach(o.ns.selectedBy(p.Selector.Labels), workloads)
		}
	}
	if o.ns.peerSelectors.remove(o); current != nil {
		o.ns.peerSelectors.add(o, current.Selector.Labels)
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
		all = slices.SortedFunc(ns.peerSelectors.matching(fact.Labels{}), comparePeerAuths)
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
	return policy.Parents{Namespace: ns.defaults.mode, Mesh: g.meshDefaults(ns).mode}
}

func (g *Generator) buildPolicy(r *run) {
	var p *security.Authorization
	var ignored []fact.Finding
	delete(g.peerAuths, r.object)
	switch f := r.policy().(type) {
	case *fact.AuthorizationPolicy:
		p, r.findings = g.converter().Authorization(r.key, f)
	case *fact.PeerAuthentication:
		g.peerAuths[r.object] = struct{}{}
		p, r.findings = g.converter().PeerAuthentication(r.key, f, g.inheritance(r.ns))
		ignored = ignoredInPeerAuthentication(r.key, f)
	}
	g.noteIgnored(r.key, ignored)
	g.checkRootDiscovered(r)
	g.servePolicy(r, &r.served, p)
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
	for _, ns := range slices.Compact([]*namespace{r.ns, g.root()}) {
		if ns == nil {
			continue
		}
		for o := range ns.authzSelectors.matching(labels) {
			names = append(names, o.served)
		}
		if unlabelled {
			for o, filed := range ns.authzSelectors.filed {
				if !filed.selector.Empty() {
					unrelated = append(unrelated, o.served)
				}
			}
		}
	}
	if len(unrelated) > 0 {
		if g.reportUnlabelled(r, unrelated); g.opts.MatchIstiod {
			names = append(names, unrelated...)
		}
	}
	slices.Sort(names)
	if name := g.mtlsPolicy(r, labels); name != "" {
		names = append(names, name)
	}
	return names
}

func (g *Generator) reportUnlabelled(r *run, unrelated []string) {
	const most = 5 // so that the finding is short, and seldom changes
	slices.Sort(unrelated)
	listed := strings.Join(unrelated[:min(len(unrelated), most)], ", ")
	if len(unrelated) > most {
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

// workloadPeerAuths returns the PeerAuthentications that select a workload by its labels, oldest first.
func (g *Generator) workloadPeerAuths(ns *namespace, labels fact.Labels) (matches []*object) {
	if ns.name == g.mesh.RootNamespace {
		return nil
	}
	for o := range ns.peerSelectors.matching(labels) {
		if !as[fact.PeerAuthentication](o.fact).Selector.Labels.Empty() {
			matches = append(matches, o)
		}
	}
	slices.SortFunc(matches, comparePeerAuths)
	return matches
}

func (g *Generator) mtlsPolicy(r *run, labels fact.Labels) string {
	matches := g.workloadPeerAuths(r.ns, labels)
	parentStrict := g.inherited(r.ns).Strict()
	if len(matches) == 0 {
		return g.converter().Listed(fact.Key{}, nil, parentStrict)
	}
	for _, loser := range matches[1:] {
		r.findings = append(r.findings, shadowedPeerAuth(loser, matches[0], "some of its workloads"))
	}
	return g.converter().Listed(matches[0].key, as[fact.PeerAuthentication](matches[0].fact), parentStrict)
}
