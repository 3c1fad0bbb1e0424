package pushgen

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/internal/base/multimap"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/pushgen/internal/policy"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const waypointClass = "istio-waypoint"

// waypointPolicies indexes the policies that waypoints enforce. Traffic that one of them
// should judge is refused while its waypoint cannot take it.
type waypointPolicies struct {
	// byTarget has each policy under its targets. One that targets a Gateway is
	// also under that key with no name, and with no namespace.
	byTarget multimap.Map[fact.Key, *object]
	// lost has the jobs whose waypoint is unusable. Any change to these policies marks them.
	lost map[job]struct{}
	// changed says that the batch at hand has such a change.
	changed bool
}

func (x *waypointPolicies) setLost(j job, lost bool) {
	if lost {
		include(&x.lost, j)
	} else {
		delete(x.lost, j)
	}
}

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
	index(before, g.waypointPolicies.byTarget.Remove)
	index(after, g.waypointPolicies.byTarget.Add)
	g.waypointPolicies.changed = true
}

// markLostWaypointUsers marks the jobs whose waypoint is unusable, if this batch changed a
// policy that waypoints enforce.
func (g *Generator) markLostWaypointUsers() {
	if !g.waypointPolicies.changed {
		return
	}
	g.waypointPolicies.changed = false
	for j := range g.waypointPolicies.lost {
		g.mark(j.object, j.aspect)
	}
}

// targeting returns the policies in force that target an object, in key order.
func (g *Generator) targeting(target fact.Key) []*object {
	found := slices.DeleteFunc(slices.Collect(g.waypointPolicies.byTarget.All(target)), func(o *object) bool { return o.policy() == nil })
	slices.SortFunc(found, func(a, b *object) int { return a.key.Compare(b.key) })
	return found
}

// skippedPolicy returns a policy that would judge an object's traffic at the waypoint that it
// names, or nil if there is none.
func (g *Generator) skippedPolicy(r *run, name ref, traffic string) *object {
	r.lost = true
	targets := []fact.Key{
		{Kind: fact.KindGateway, Namespace: name.namespace, Name: name.name},
		{Kind: fact.KindGatewayClass, Namespace: g.mesh.RootNamespace, Name: waypointClass},
	}
	if traffic == serviceTraffic {
		targets = slices.Insert(targets, 0, r.key)
	}
	for _, target := range targets {
		if found := g.targeting(target); len(found) > 0 {
			return found[0]
		}
	}
	if g.declared(name) != nil {
		return nil
	}

	// Either label may be misspelt, so the policies of any waypoint that could be meant count.
	targets = []fact.Key{{Kind: fact.KindGateway, Namespace: r.ns.name}}
	if name.namespace != r.ns.name {
		targets = append(targets, fact.Key{Kind: fact.KindGateway, Namespace: name.namespace}, fact.Key{Kind: fact.KindGateway, Name: name.name})
	}
	couldBeMeant := func(target fact.Key) bool {
		if target.Kind != fact.KindGateway {
			return false
		}
		other := ref{target.Namespace, target.Name}
		g.use(r, other)
		w := g.declared(other)
		return w != nil && w.serves(traffic) && slices.ContainsFunc(w.Listeners, isHBONE)
	}
	for _, target := range targets {
		for _, o := range g.targeting(target) {
			if slices.ContainsFunc(as[fact.AuthorizationPolicy](o.fact).Targets, couldBeMeant) {
				return o
			}
		}
	}
	return nil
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
		if w := g.waypoint(name); o.service.Headless && (podsUse != name || w == nil || !w.serves(workloadTraffic)) {
			r.reportNoAddress("It is headless", name,
				"Give it a cluster IP, or give its pods a waypoint for workloads and label the Service "+fact.LabelUseWaypoint+"=none.")
		}
		return
	}
	// istiod allocates an address to the others, though a manifest does not show it.
	e := o.entry
	if i := slices.IndexFunc(e.Hosts, func(host string) bool { return e.Allocated == nil || !allocates(e, host) }); i >= 0 && len(e.Addresses) == 0 {
		r.reportNoAddress(fmt.Sprintf("Its host %.253q has no address and is allocated none", e.Hosts[i]), name,
			"Give it addresses, or let istiod allocate them: that takes a resolution other than NONE, and DYNAMIC_DNS for a wildcard.")
	}
}

// allocates reports whether istiod gives a host of an entry an address, unless the entry opts out.
func allocates(e *fact.ServiceEntry, host string) bool {
	return e.Resolution == fact.ResolutionDynamicDNS || e.Resolution != fact.ResolutionNone && !strings.HasPrefix(host, "*")
}

func (r *run) reportNoAddress(cause string, waypoint ref, fix string) {
	r.report("waypoint-bypassed", r.title(),
		fmt.Sprintf("%s. ztunnel knows a destination by its address, so traffic skips the waypoint %s and its policies.", cause, waypoint), fix)
}
