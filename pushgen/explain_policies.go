package pushgen

import (
	"fmt"
	"slices"

	"github.com/ambit-mesh/ambit/internal/base/spell"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen/enroll"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// maxExplained bounds a pod's policies at Envoys, and those that nearly select it.
const maxExplained = 100

// EffectOf words what a policy does, in a cell of a table.
func EffectOf(f fact.Fact) string {
	switch f := f.(type) {
	case *fact.AuthorizationPolicy:
		if f.Action == fact.Allow && len(f.Rules) == 0 {
			return AllowsNothing
		}
		return f.Action.String()
	case *fact.PeerAuthentication:
		effect := f.Mode.String()
		for _, p := range f.Ports[:min(len(f.Ports), maxExplained)] {
			effect += fmt.Sprintf(", port %d %s", p.Port, p.Mode)
		}
		return effect
	default:
		return ""
	}
}

// AllowsNothing is the effect of a default deny.
const AllowsNothing = "allows nothing"

// allowsNothing reports whether an object is an ALLOW that is served with no rule.
func (g *Generator) allowsNothing(o *object) bool {
	f := as[fact.AuthorizationPolicy](o.fact)
	if f == nil || f.Action != fact.Allow || !g.converter().Enforced(f) {
		return false
	} else if len(f.Rules) == 0 || o.refused {
		return true
	}
	// It is enough to convert the rules up to the first that is served.
	alone := *f
	return !slices.ContainsFunc(f.Rules, func(rule fact.Rule) bool {
		alone.Rules = []fact.Rule{rule}
		served, _ := g.converter().Authorization(o.key, &alone)
		return len(served.GetGroups()) > 0
	})
}

// ExplainWaypoint says which waypoint a Service or a ServiceEntry uses and why, or returns nil if it is not served.
func (g *Generator) ExplainWaypoint(key fact.Key) *ambitv1.Waypoint {
	if o := g.offers[g.lookup(key)]; o != nil {
		return g.bindPrimary(runOf(o.owner), o.meta(), o.confined).explain()
	}
	return nil
}

func (x *explanation) addTargeting(note string, targets ...fact.Key) {
	var found []*object
	for _, target := range targets {
		found = slices.AppendSeq(found, x.Generator.waypointPolicies.All(target))
	}
	slices.SortFunc(found, func(a, b *object) int { return a.key.Compare(b.key) })
	for _, o := range slices.Compact(found) {
		if o.policy() != nil && len(x.out.EnvoyPolicies) < maxExplained {
			x.out.EnvoyPolicies = append(x.out.EnvoyPolicies, &ambitv1.ExplainedPolicy{Object: o.key.String(), Effect: EffectOf(o.fact), Note: note})
			x.subjects = append(x.subjects, o.key)
		}
	}
}

func (x *explanation) waypointClass() fact.Key {
	return fact.Key{Kind: fact.KindGatewayClass, Namespace: x.mesh.RootNamespace, Name: waypointClass}
}

// waypointPolicies adds those that a waypoint enforces on some calls. service is the zero key for calls to the pod itself.
func (x *explanation) waypointPolicies(b binding, service fact.Key, calls string) {
	if b.waypoint == nil {
		x.addTargeting("nothing, since "+calls+" pass through no waypoint", service)
		return
	}
	gateway := fact.Key{Kind: fact.KindGateway, Namespace: b.name.namespace, Name: b.name.name}
	x.addTargeting(fmt.Sprintf("the waypoint %s, on %s", b.name, calls), service, gateway, x.waypointClass())
}

// gatewayPolicies adds those that the pod enforces as part of a Gateway.
func (x *explanation) gatewayPolicies() {
	name, role := x.pod.Labels.Get(fact.LabelGatewayName), enroll.EnvoyOf(x.pod)
	if name == "" || role == "" {
		return
	}
	targets := []fact.Key{{Kind: fact.KindGateway, Namespace: x.pod.Namespace, Name: name}}
	if role == enroll.Waypoint {
		targets = append(targets, x.waypointClass())
	}
	x.addTargeting("this pod, on every call", targets...)
	if role != enroll.Waypoint {
		return
	}
	var users []*object
	for ns := range x.waypointUsers.All(ref{x.pod.Namespace, name}) {
		for user := range ns.waypointUsers.All(ref{x.pod.Namespace, name}) {
			if user.aspect == services && x.Generator.waypointPolicies.Len(user.key) > 0 {
				users = append(users, user.object)
			}
		}
	}
	slices.SortFunc(users, func(a, b *object) int { return a.key.Compare(b.key) })
	for _, o := range users {
		x.addTargeting("this pod, on calls to "+o.key.String(), o.key)
	}
}

// nearSelectors adds the policies whose selector misses the pod by one label.
func (x *explanation) nearSelectors() {
	for _, o := range slices.Concat(x.candidates(fact.KindAuthorizationPolicy), x.candidates(fact.KindPeerAuthentication)) {
		selector, _ := x.selectorOf(o.fact)
		if why := NearMiss(selector, x.pod.Labels); why != "" && len(x.out.NearPolicies) < maxExplained {
			x.out.NearPolicies = append(x.out.NearPolicies, &ambitv1.ExplainedPolicy{Object: o.key.String(), Effect: EffectOf(o.fact), Note: why})
		}
	}
}

// NearMiss says how a selector nearly matches some labels, and is "" if it matches or is far off. It is near if
// one label fails, and that one looks misspelt, or others match and it is not what names an application.
func NearMiss(selector, labels fact.Labels) (why string) {
	alike := func(a, b string) bool { return spell.Distance(a, b) <= min(2, min(len(a), len(b))/3) }
	matched, failed, misspelt, naming := 0, 0, false, false
	for key, want := range selector.All() {
		got, set := labels.Lookup(key)
		if set && got == want {
			matched++
			continue
		} else if failed++; failed > 1 {
			return ""
		}
		naming = key == "app" || key == "app.kubernetes.io/name" || key == "app.kubernetes.io/component"
		why = fmt.Sprintf("it selects %.100s=%.100s, and the pod has no such label", key, want)
		if set {
			why, misspelt = fmt.Sprintf("it selects %.100s=%.100s, and the pod has %.100[1]s=%.100[3]s", key, want, got), alike(want, got)
			continue
		}
		for other, value := range labels.All() {
			if value == want && !selector.Has(other) && (naming || alike(key, other)) {
				why, misspelt = fmt.Sprintf("it selects %.100s=%.100s, and the pod has %.100s=%.100[2]s", key, want, other), true
			}
		}
	}
	if !misspelt && (matched == 0 || naming) {
		return ""
	}
	return why
}
