package pushgen

import "github.com/ambit-mesh/ambit/watcher/fact"

// remoteCost is costOf for the objects of a remote cluster that yield less, or more, than a local one.
func (g *Generator) remoteCost(o *object) (cost int, decided bool) {
	c := o.ns.cluster
	switch f := o.inMesh().(type) {
	case *fact.Pod:
		return 0, !c.near() // the Services that list it pay for its identity
	case *fact.EndpointSlice:
		service := namedService(o)
		return 0, service == nil || !g.isGlobal(o.ns, as[fact.Service](service.fact))
	case *fact.Service:
		if !g.isGlobal(o.ns, f) {
			return 0, true
		} else if c.near() {
			return 0, false
		}
		// Its split-horizon workload has the ports of whichever copy is served, and a long name three times.
		const gatewayName = 2*253 + 2*63
		ports := 0
		for other := range g.clusters() {
			if twin := other.lookup(o.key); twin != nil {
				ports = max(ports, len(as[fact.Service](twin.fact).Ports))
			}
		}
		return g.serviceCost(o, f) + resourceCost + 3*(gatewayName+g.memberCost(o, 0)) + 2*(portCost+2)*ports +
			g.selected(o)*identityCost(g.mesh, o.ns), true
	}
	return 0, false
}

// identityCost is the most that a workload of another network adds to a service.
func identityCost(mesh *fact.Mesh, ns *namespace) int {
	const longestAccount = 253
	return texts("spiffe:///ns//sa/", mesh.TrustDomain, ns.name) + longestAccount
}

// overMatched reports whether an object is refused for the comparisons that its policies would take.
func (o *object) overMatched() bool {
	return o.ns.matching.overMatched && (o.key.Kind == fact.KindPod || o.key.Kind == fact.KindWorkloadEntry)
}

// settleRemoteMatching bounds the comparisons of remote workloads with local selectors. The
// workloads are what is refused, since nothing in a remote cluster may cost a local policy its place.
func (g *Generator) settleRemoteMatching() {
	if len(g.remotes) == 0 {
		return
	}
	for s := range g.dirtySelections {
		if !s.ns.cluster.remote() && s.ns.name != g.mesh.RootNamespace {
			for _, ns := range g.remoteReach(s.ns.name) {
				include(&g.rematch, ns)
			}
		}
	}
	for ns := range g.rematch {
		if over := g.needsTooManyComparisons(ns); over != ns.matching.overMatched {
			ns.matching.overMatched = over
			g.markKinds(ns, workloads, fact.KindPod, fact.KindWorkloadEntry)
		}
	}
}

func (g *Generator) needsTooManyComparisons(ns *namespace) bool {
	local, workloads := ns.governing(), ns.matching.workloads
	budget := g.opts.Budgets.comparisons(workloads)
	if local == ns || ns.name == g.mesh.RootNamespace || !ns.cluster.near() || len(local.selections.bySelector)*workloads <= budget {
		return false
	}
	selectors, demand := 0, 0
	for selector := range local.selections.owners.AllKeys() {
		_, cost := g.cheapest(ns, selector)
		selectors, demand = selectors+1, demand+cost
	}
	return selectors*workloads > budget && demand > budget
}
