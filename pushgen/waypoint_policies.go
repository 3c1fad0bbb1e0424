package pushgen

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/pushgen/internal/policy"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const waypointClass = "istio-waypoint"

// enforcedTargets returns the targets of a policy that can refuse a request. p may be nil.
func enforcedTargets(p *fact.AuthorizationPolicy) []fact.Key {
	if p == nil || !policy.Decides(p) {
		return nil
	}
	return p.Targets
}

func (g *Generator) fileWaypointPolicy(o *object, old *fact.AuthorizationPolicy) {
	before, after := enforcedTargets(old), enforcedTargets(as[fact.AuthorizationPolicy](o.fact))
	if slices.Equal(before, after) {
		return
	}
	index := func(targets []fact.Key, op func(fact.Key, *object)) {
		for _, target := range targets {
			if op(target, o); target.Kind == fact.KindGateway {
				op(fact.Key{Kind: target.Kind, Namespace: target.Namespace}, o)
				op(fact.Key{Kind: target.Kind, Name: target.Name}, o)
			}
		}
	}
	index(before, g.waypointPolicies.Remove)
	index(after, g.waypointPolicies.Add)
	g.markLostUsers(before)
	g.markLostUsers(after)
}

// anyClass stands for every waypoint. A job whose waypoint is unusable depends on it, and on
// all Gateways of some namespaces and of some name, for which a ref lacks the other part.
var anyClass = ref{}

// markLostUsers marks the jobs whose waypoint is unusable, and which the policies of these
// targets may close.
func (g *Generator) markLostUsers(targets []fact.Key) {
	for _, target := range targets {
		g.markUsers(ref{namespace: target.Namespace})
		switch {
		case target.Kind == fact.KindGateway && target.Name != "":
			g.markUsers(ref{name: target.Name})
		case target.Kind == fact.KindGatewayClass && target.Namespace == g.mesh.RootNamespace:
			g.markUsers(anyClass)
		}
	}
}

// skippedPolicy returns a policy that would judge an object's traffic at the waypoint that it
// names, or nil if there is none. Traffic that one should judge is refused while its
// waypoint cannot take it.
func (g *Generator) skippedPolicy(r *run, name ref, traffic string) *object {
	c := r.ns.cluster
	r.lost = true
	r.waypoints = append(r.waypoints, anyClass, ref{namespace: r.ns.name}, ref{namespace: name.namespace}, ref{name: name.name})
	if traffic == serviceTraffic {
		if o := g.firstTargeting(c, r.localKey(), ""); o != nil {
			return o
		}
	}
	o := cmp.Or(g.firstTargeting(c, fact.Key{Kind: fact.KindGateway, Namespace: name.namespace, Name: name.name}, ""),
		g.firstTargeting(c, fact.Key{Kind: fact.KindGatewayClass, Namespace: g.mesh.RootNamespace, Name: waypointClass}, ""))
	if o != nil || g.declared(c, name) != nil {
		return o
	}

	// Either label may be misspelt, so the policies of any waypoint that could be meant count.
	o = g.firstTargeting(c, fact.Key{Kind: fact.KindGateway, Namespace: r.ns.name}, traffic)
	if name.namespace == r.ns.name {
		return o
	}
	return cmp.Or(o, g.firstTargeting(c, fact.Key{Kind: fact.KindGateway, Namespace: name.namespace}, traffic),
		g.firstTargeting(c, fact.Key{Kind: fact.KindGateway, Name: name.name}, traffic))
}

// A targetQuery is the arguments of firstTargeting.
type targetQuery struct {
	cluster *cluster
	target  fact.Key
	traffic string
}

// firstTargeting returns the first policy in force, in key order, that targets an object. If
// traffic is set, the policy must also target some waypoint of the cluster that serves it.
func (g *Generator) firstTargeting(c *cluster, target fact.Key, traffic string) *object {
	query := targetQuery{c, target, traffic}
	if o, known := g.firstPolicies[query]; known || g.waypointPolicies.Len(target) == 0 {
		return o
	}
	couldBeMeant := func(target fact.Key) bool {
		w := g.declared(c, ref{target.Namespace, target.Name})
		return target.Kind == fact.KindGateway && w != nil && w.serves(traffic) && slices.ContainsFunc(w.Listeners, isHBONE)
	}
	var first *object
	for o := range g.waypointPolicies.All(target) {
		if p := as[fact.AuthorizationPolicy](o.policy()); p != nil && (first == nil || o.key.Compare(first.key) < 0) &&
			(traffic == "" || slices.ContainsFunc(p.Targets, couldBeMeant)) {
			first = o
		}
	}
	if g.firstPolicies == nil {
		g.firstPolicies = map[targetQuery]*object{}
	}
	g.firstPolicies[query] = first
	return first
}

// unresolvable returns a waypoint address that no object can have, since no
// namespace has a dot in its name. ztunnel fails a call whose waypoint it cannot
// find, and logs the hostname.
func unresolvable(name ref) *workload.GatewayAddress {
	return &workload.GatewayAddress{
		HboneMtlsPort: hbonePort,
		Destination: &workload.GatewayAddress_Hostname{Hostname: &workload.NamespacedHostname{
			Namespace: "ambit.invalid", Hostname: strings.ToValidUTF8(name.name+"."+name.namespace, "") + ".waypoint-unavailable.invalid",
		}},
	}
}

// keepsForWaypoint reports whether an entry with a bad address is served all the
// same. Without it, calls to its other addresses would skip its waypoint.
func (g *Generator) keepsForWaypoint(r *run, e *fact.ServiceEntry) bool {
	if g.opts.MatchIstiod || askedWaypoint(e.Meta.Labels, r.ns).none != "" {
		return false
	}
	r.findings = append(r.findings, fact.Finding{
		Code: fact.CodeInvalidObject, Object: r.title(), Fix: "Correct the object.", Departs: true,
		Effect: "Its address " + e.BadAddress + " is neither an IP nor a CIDR. The rest of it is served, so that calls go through its waypoint. istiod serves none of it.",
	})
	return true
}

// checkReachesWaypoint reports a service that has a waypoint, and no address by
// which ztunnel could tell that a call is for it.
func (g *Generator) checkReachesWaypoint(r *run) {
	o := g.offers[r.object]
	if o == nil || o.waypoints.primary == nil || r.lost {
		return
	}
	name := askedWaypoint(o.meta().Labels, r.ns).name
	if o.service != nil {
		// Calls go to the pods' addresses, and so to the pods' waypoint.
		podsUse := askedWaypoint(fact.Labels{}, r.ns).name
		if w := g.waypointIn(r.ns.cluster, name); o.service.Headless && (podsUse != name || w == nil || !w.serves(workloadTraffic)) {
			r.reportNoAddress("It is headless", name,
				"Give it a cluster IP, or give its pods a waypoint for workloads and label the Service "+fact.LabelUseWaypoint+"=none.")
		}
		return
	}
	// The others are allocated an address, though a manifest does not show it.
	e := o.entry
	if i := slices.IndexFunc(e.Hosts, func(host string) bool { return !e.WantsAddress(host) }); i >= 0 && len(e.Addresses) == 0 {
		r.reportNoAddress(fmt.Sprintf("Its host %.253q has no address and is allocated none", e.Hosts[i]), name,
			"Give it addresses, or have them allocated: that takes a resolution other than NONE, and DYNAMIC_DNS for a wildcard.")
	}
}

func (r *run) reportNoAddress(cause string, waypoint ref, fix string) {
	r.report("waypoint-bypassed", r.title(),
		fmt.Sprintf("%s. ztunnel knows a destination by its address, so traffic skips the waypoint %s and its policies.", cause, waypoint), fix)
}
