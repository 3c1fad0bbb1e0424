package pushgen

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Leaving a refused object out would sometimes let calls in. ztunnel skips a policy that it
// does not have, and passes a call to an unknown address through, in plaintext and past any
// waypoint. So something small stands in for such an object.

// A policyStandIn is a policy that denies everyone, or allows nobody. Refused policies share
// them, so any number of those add one name to a workload. The zero value is none.
type policyStandIn struct {
	namespace, name string
	// resource is "<namespace>/<name>".
	resource string
	scope    security.Scope
	action   security.Action
}

const (
	denyStandIn  = "ambit_refused_deny"
	allowStandIn = "ambit_refused_allow"
)

func (g *Generator) policyStandIn(o *object, p *fact.AuthorizationPolicy) policyStandIn {
	s := policyStandIn{namespace: g.mesh.RootNamespace, name: allowStandIn, scope: security.Scope_WORKLOAD_SELECTOR}
	if p.Action != fact.Allow {
		s.name, s.action = denyStandIn, security.Action_DENY
	}
	switch {
	case g.converter().WhyNotEnforced(p) != "", p.Action != fact.Allow && len(p.Rules) == 0:
		return policyStandIn{} // it keeps nobody out
	case p.Selector.HasLabels && !g.selectorRefused(o):
	case o.ns.name == g.mesh.RootNamespace:
		s.name, s.scope = s.name+"_mesh", security.Scope_GLOBAL
	default:
		s.namespace, s.name, s.scope = o.ns.name, s.name+"_namespace", security.Scope_NAMESPACE
	}
	s.resource = s.namespace + "/" + s.name
	return s
}

// setPolicyStandIn serves the stand-in of a policy, and reports whether it is another than before.
func (g *Generator) setPolicyStandIn(o *object, next policyStandIn) bool {
	prev := g.standIns[o]
	if !update(g.standIns, o, next) {
		return false
	}
	if prev.name != "" {
		if update(g.standInUsers, prev, g.standInUsers[prev]-1); g.standInUsers[prev] == 0 {
			g.emit(cache.Change{Type: cache.Authorization, Name: prev.resource})
		}
	}
	if next.name != "" {
		if g.standInUsers[next]++; g.standInUsers[next] == 1 {
			p := &security.Authorization{Namespace: next.namespace, Name: next.name, Scope: next.scope, Action: next.action}
			if next.action == security.Action_DENY {
				p.Groups = []*security.Group{{}}
			}
			g.servePolicy(runOf(o), new(string), p)
		}
	}
	return true
}

// sortedPolicies sorts the names that a workload lists, and leaves at most one stand-in among them.
func (g *Generator) sortedPolicies(names []string) []string {
	if slices.Sort(names); len(g.standInUsers) == 0 {
		return names
	}
	names = slices.Compact(names)
	if _, denied := slices.BinarySearch(names, g.mesh.RootNamespace+"/"+denyStandIn); denied {
		if i, found := slices.BinarySearch(names, g.mesh.RootNamespace+"/"+allowStandIn); found {
			return slices.Delete(names, i, i+1)
		}
	}
	return names
}

// standInCost returns the cost of the addresses that must stay known while an object is refused:
// those of a Service, and any that has a waypoint. It is 0 if there are none.
func (g *Generator) standInCost(o *object) (cost int) {
	if s := as[fact.Service](o.fact); s != nil {
		return g.serviceCost(o, s)
	}
	if e := as[fact.ServiceEntry](o.fact); e != nil && asksForWaypoint(e.Meta, o.ns) {
		cost = g.hostsCost(o, e, 0)
	}
	for w := range guardedWorkloads(o) {
		cost += listedResourceCost + 3*texts(o.ns.cluster.id, o.key.Namespace, o.key.Name, w.id) +
			len(cmp.Or(w.network, o.ns.cluster.network)) + ipCost*len(w.ips) + waypointCost(w.labels, o.ns)
	}
	return cost
}

func asksForWaypoint(meta fact.ServiceMeta, ns *namespace) bool {
	return askedWaypoint(meta.Labels, ns).none == "" || meta.MisspeltWaypoint != "" || ns.misspeltWaypoint != ""
}

// standsIn reports whether the addresses of a refused object are served.
func (g *Generator) standsIn(o *object) bool { return g.ledger.refusals[o].standsIn }

// standingIn returns what is served of a refused object's offer, which may be nil. With no
// endpoints, ztunnel fails each call that it does not send to the waypoint.
func (o *offer) standingIn(hasRoom bool) *offer {
	if o == nil || !hasRoom || o.entry != nil && !asksForWaypoint(o.entry.Meta, o.owner.ns) {
		return nil
	}
	return &offer{
		owner: o.owner, service: o.service, entry: o.entry, hosts: o.hosts, waypoints: o.waypoints, confined: o.confined, standIn: true,
		global: o.owner.ns.cluster.remote(), // a local one takes no other cluster's endpoints either
	}
}

// A guardedWorkload is one with IPs of its own, which asks for a waypoint.
type guardedWorkload struct {
	id, network string
	ips         []netip.Addr
	labels      fact.Labels
}

func guardedWorkloads(o *object) iter.Seq[guardedWorkload] {
	return func(yield func(guardedWorkload) bool) {
		var specs []fact.WorkloadSpec
		switch f := o.fact.(type) {
		case *fact.Pod:
			if len(f.IPs) > 0 && !f.HostNetwork && askedWaypoint(f.Labels, o.ns).none == "" {
				yield(guardedWorkload{ips: f.IPs, labels: f.Labels})
			}
		case *fact.WorkloadEntry:
			specs = []fact.WorkloadSpec{f.Spec}
		case *fact.ServiceEntry:
			specs = f.Endpoints
		}
		network := ""
		for i := range specs {
			spec := &specs[i]
			network = cmp.Or(spec.Network, network) // as in inlineWorkloads
			if ip, err := netip.ParseAddr(spec.Address); err == nil && askedWaypoint(spec.Labels, o.ns).none == "" &&
				!yield(guardedWorkload{"/" + spec.Address, network, []netip.Addr{ip}, spec.Labels}) {
				return
			}
		}
	}
}

// standInWorkloads gives the addresses of a refused object's guarded workloads a waypoint that
// does not exist. They have another name than the object, so its own ztunnel never takes one of
// them, which lists no policy, for the workload that it serves.
func (g *Generator) standInWorkloads(r *run) {
	if !g.standsIn(r.object) {
		return
	}
	for w := range guardedWorkloads(r.object) {
		if pod := as[fact.Pod](r.fact); pod != nil {
			w.ips = g.ownIPs(r, pod)
		}
		d := g.newDraft(r.object, r.ns.cluster.id+"/ambit.invalid/Refused"+string(r.key.Kind)+"/"+r.ref().String()+w.id)
		d.Name, d.Network = "refused:"+r.key.Name, cmp.Or(w.network, d.Network)
		d.setIPs(w.ips...)
		d.Waypoint = unresolvable(askedWaypoint(w.labels, r.ns).name)
		g.emitWorkload(r, d)
	}
}

// refusedEffect says what becomes of a refused object.
func (g *Generator) refusedEffect(o *object) string {
	wide := ""
	if g.selectorRefused(o) {
		wide = "it covers its whole namespace, and "
	}
	switch f := o.fact.(type) {
	case *fact.AuthorizationPolicy:
		if f.Action == fact.Allow {
			return wide + "it allows nobody"
		} else if len(f.Rules) > 0 {
			return wide + "it denies every call to the workloads that it covers"
		}
	case *fact.PeerAuthentication:
		return wide + "it counts as STRICT on every port"
	case *fact.Pod:
		return "no proxy is told of it, and its connections fail"
	case *fact.EndpointSlice:
		return "its endpoints are not served"
	}
	if g.standsIn(o) {
		return "it is served with no ports or endpoints, and calls fail unless a waypoint takes them"
	}
	return "it is not served"
}
