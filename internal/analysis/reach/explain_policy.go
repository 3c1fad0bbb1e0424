package reach

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// policyKinds returns the kinds of policy that a word names, or nil.
func policyKinds(word string) []fact.Kind {
	both := []fact.Kind{fact.KindAuthorizationPolicy, fact.KindPeerAuthentication}
	if word == "policy" || word == "policies" {
		return both
	} else if key, _ := kinds.ParseKey(word, "a/b"); slices.Contains(both, key.Kind) {
		return []fact.Kind{key.Kind}
	}
	return nil
}

// Explains reports whether a word names a kind that Explain takes.
func Explains(word string) bool { return sortNamed(word) != "" || policyKinds(word) != nil }

func (m *Mesh) findPolicy(kinds []fact.Kind, path, namespace string) (fact.Key, error) {
	name := path
	if before, after, qualified := strings.Cut(path, "/"); qualified {
		namespace, name = before, after
	}
	var found []fact.Key
	var near []string
	for key := range m.written.byKey {
		switch here := namespace == "" || key.Namespace == namespace; {
		case !slices.Contains(kinds, key.Kind):
		case here && key.Name == name:
			found = append(found, key)
		case key.Name == name || here && isNear(name, key.Name):
			near = append(near, pathOf(key))
		}
	}
	slices.SortFunc(found, fact.Key.Compare)
	switch word := "policy"; {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return fact.Key{}, fmt.Errorf("several policies have that name: name one of %s", someKeys(found))
	case len(kinds) == 1:
		word = string(kinds[0])
		fallthrough
	default:
		return fact.Key{}, errors.New("there is no " + word + " " + pathOf(fact.Key{Namespace: namespace, Name: name}) + suggestion(near))
	}
}

func hasTargets(f fact.Fact) bool {
	p, ok := f.(*fact.AuthorizationPolicy)
	return ok && len(p.Targets) > 0
}

func targetsText(p *fact.AuthorizationPolicy) string {
	var names []string
	for _, target := range p.Targets {
		names = append(names, fmt.Sprintf("%.64s %.253s", target.Kind, target.Name))
	}
	return some(names, mostValues)
}

// nothing begins the answer of enforcer if no proxy enforces the policy.
const nothing = "nothing: "

// enforcer says who enforces a policy for a group that it selects.
func (m *Mesh) enforcer(key fact.Key, g *Group) string {
	p, isAuthorization := m.Written(key).(*fact.AuthorizationPolicy)
	switch counting := m.peerAuthentications(g); {
	case !isAuthorization && !slices.Contains(counting, key) && len(counting) > 0:
		return nothing + counting[len(counting)-1].String() + " overrides it"
	case g.Proxy == NoProxy || g.served == nil:
		return nothing + "it is not in the mesh"
	case g.Proxy == Waypoint:
		return nothing + "a waypoint goes by targetRefs alone"
	case isAuthorization && p.DryRun:
		return nothing + "it is a dry run"
	case g.Proxy.IsEnvoy():
		return "its Envoy, a " + g.Proxy.String()
	case isAuthorization && !m.isServed(key, g):
		return nothing + "ztunnel is not given the policy"
	case g.Enrollment.GetAmbient().GetBypassInboundCapture():
		return "ztunnel, on mTLS callers only"
	default:
		return "ztunnel"
	}
}

// isServed reports whether a group's ztunnel has an AuthorizationPolicy, or something that may stand in for it.
func (m *Mesh) isServed(key fact.Key, g *Group) bool {
	for _, p := range m.Policies(g) {
		if source := pushgen.SourceOf(p); source == key || source.Kind == key.Kind && source.Name == "" {
			return true
		}
	}
	return false
}

func (x *Explanation) policy(key fact.Key) {
	m, f := x.m, x.m.Written(key)
	x.Object, x.Objects = key.String(), []fact.Key{key}
	x.detail("Effect", "%s", m.effectOf(key))
	p, isAuthorization := f.(*fact.AuthorizationPolicy)
	if hasTargets(f) {
		x.detail("Targets", "%s", targetsText(p))
		x.targets(p)
	} else {
		x.selected(key, selectorOf(f))
	}
	for i := 0; isAuthorization && i < len(p.Rules) && x.hasRoom(i); i++ {
		x.detail(fmt.Sprintf("rules[%d]", i), "%s", ruleText(p.Rules[i]))
	}
}

func (x *Explanation) selected(key fact.Key, selector fact.Labels) {
	scope := "every workload of namespace " + key.Namespace
	if key.Namespace == x.m.Config.RootNamespace {
		scope = "every workload of the mesh"
	}
	var pairs, near []string
	for label, value := range selector.All() {
		pairs = append(pairs, fmt.Sprintf("%.100s=%.100s", label, value))
	}
	if len(pairs) > 0 {
		scope += " with " + some(pairs, mostFields)
	}
	x.detail("Selects", "%s", scope)
	covered, enforced := 0, 0
	for _, g := range x.m.Groups {
		if x.m.covers(key, g) && g.Kind != fact.KindEndpointSlice {
			enforcer := x.m.enforcer(key, g)
			if covered += len(g.Pods); !strings.HasPrefix(enforcer, nothing) {
				enforced += len(g.Pods)
			}
			x.addWorkload(part{g, g.Pods}, enforcer)
		} else if g.Namespace == key.Namespace && len(near) < mostValues {
			if why := pushgen.NearMiss(selector, g.Labels); why != "" && !slices.Contains(near, g.Path()) {
				near = append(near, g.Path())
				x.detail("Nearly", "%s: %s", g.Path(), why)
			}
		}
	}
	switch {
	case covered == 0:
		x.Summary = "covers no workload"
	case enforced == 0:
		x.Summary = fmt.Sprintf("covers %s, and nothing enforces it", counted(covered, "pod"))
	case enforced < covered:
		x.Summary = fmt.Sprintf("covers %s, and is enforced for only %d", counted(covered, "pod"), enforced)
	default:
		x.Summary = fmt.Sprintf("covers %s, and is enforced", counted(covered, "pod"))
	}
}

// targets adds the services and workloads for which waypoints and gateways enforce a policy.
func (x *Explanation) targets(p *fact.AuthorizationPolicy) {
	targeted := map[fact.Key]bool{}
	for _, target := range p.Targets {
		targeted[target] = true
	}
	everyWaypoint := targeted[fact.Key{Kind: fact.KindGatewayClass, Namespace: x.m.Config.RootNamespace, Name: "istio-waypoint"}]
	var envoys []string
	enforcer := func(via *Via) string {
		switch {
		case via == nil:
			return nothing + "it uses no waypoint"
		case via.Missing != "":
			return nothing + "the waypoint " + via.Path() + " " + via.Missing
		case p.DryRun:
			return nothing + "it is a dry run"
		}
		envoys = append(envoys, "the waypoint "+via.Path())
		return "the waypoint " + via.Path()
	}
	for _, s := range x.m.Services {
		if via := x.m.WaypointOf(s); targeted[s.Key] || via != nil && (everyWaypoint || targeted[via.Gateway]) {
			x.addService(s, enforcer(via))
		}
	}
	for _, g := range x.m.Groups {
		own := fact.Key{Kind: fact.KindGateway, Namespace: g.Namespace, Name: g.Labels.Get(fact.LabelGatewayName)}
		if via := x.m.WaypointOfGroup(g); via != nil && (everyWaypoint || targeted[via.Gateway]) {
			x.addWorkload(part{g, g.Pods}, enforcer(via))
		} else if g.Proxy == Gateway && targeted[own] && !p.DryRun {
			envoys = append(envoys, "the gateway "+pathOf(own))
			x.addWorkload(part{g, g.Pods}, "its Envoy, a gateway")
		}
	}
	slices.Sort(envoys)
	if x.Summary = "is enforced by nothing"; len(envoys) > 0 {
		x.Summary = "is enforced by the Envoy of " + some(slices.Compact(envoys), mostValues)
	}
}
