package pushgen

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// ServiceClusters says what each cluster adds to a Service, the local one first. A cluster whose
// WorkloadEntries are on other networks has a part for each. It returns nil without
// Options.Multicluster, and if no cluster has the Service.
func (g *Generator) ServiceClusters(namespace, name string) (parts []*ambitv1.ServiceCluster) {
	key, exists := fact.Key{Kind: fact.KindService, Namespace: namespace, Name: name}, false
	for _, c := range slices.SortedFunc(g.clusters(), func(a, b *cluster) int { return cmp.Compare(a.key, b.key) }) {
		o := c.lookup(key)
		if why := g.whyNoCopy(c, o); why != "" {
			parts = append(parts, &ambitv1.ServiceCluster{Cluster: c.id, Network: c.network, Missing: why})
		} else {
			parts = append(parts, g.partsOf(o)...)
		}
		exists = exists || o != nil
	}
	if !exists || !g.opts.Multicluster {
		return nil
	}
	return parts
}

// whyNoCopy says why a cluster's Service, which may be nil, takes no endpoints, or is "".
func (g *Generator) whyNoCopy(c *cluster, o *object) string {
	switch {
	case o == nil:
		return "the cluster has no such Service"
	case !o.ns.discovered:
		return "its namespace there is outside the mesh's discoverySelectors"
	case o.refused:
		return "its Service is over a budget"
	case !c.remote():
		return ""
	case c.stranded():
		return "its namespace " + g.opts.SystemNamespace + " has no label " + fact.LabelNetwork + ", so no gateway can lead to it"
	case len(g.mesh.GlobalScopes) == 0:
		return "the mesh's settings have no serviceScopeConfigs with the scope GLOBAL, so no Service is global"
	case g.offers[o] == nil && as[fact.Service](o.fact).NodeLocal && !g.opts.MatchIstiod:
		return "its Service has internalTrafficPolicy Local, so it takes calls only from its own nodes"
	case g.offers[o] == nil:
		return "its Service is not global: no item of serviceScopeConfigs selects it there"
	}
	if local := g.namespaces[o.ns.name]; local != nil && (!g.opts.MatchIstiod || !c.near()) {
		if s := g.serviceNamed(local, o.key.Name).servedAlone(); s != nil && s.offer.service != nil && s.offer.service.NodeLocal && !g.opts.MatchIstiod {
			return s.offer.owner.key.String() + " of this cluster has internalTrafficPolicy Local, so its calls stay here"
		} else if s != nil {
			return s.offer.owner.key.String() + " of this cluster is not global, so its calls stay here"
		}
	}
	return ""
}

// partsOf counts the workloads behind one cluster's copy of a Service, by their network.
func (g *Generator) partsOf(service *object) (parts []*ambitv1.ServiceCluster) {
	c, offer := service.ns.cluster, g.offers[service]
	type count struct{ ready, unready, outside, outranked uint32 }
	counts := map[string]*count{c.network: {}}
	add := func(o *object, network string, ready bool) {
		if counts[network] == nil {
			counts[network] = &count{}
		}
		switch n := counts[network]; {
		case network != g.network && !g.opts.MatchIstiod && !crossesNetworks(o):
			n.outside++
		case ready || offer.keepsUnhealthy() || network != g.network && g.opts.MatchIstiod:
			n.ready++
		default:
			n.unready++
		}
	}
	members := map[*object]bool{}
	for _, o := range g.behind(job{service, services}) {
		members[o] = !o.refused
	}
	for slice := range service.ns.slices.All(service.key.Name) { // on another network, it has no workload of its own
		members[slice] = !slice.refused
	}
	maps.DeleteFunc(members, func(_ *object, served bool) bool { return !served || offer == nil })
	for o := range members {
		switch f := o.inMesh().(type) {
		case *fact.Pod:
			if len(g.ownIPs(&run{job: job{o, workloads}}, f)) > 0 {
				add(o, c.network, f.Ready)
			} else if len(f.IPs) > 0 {
				counts[c.network].outranked++
			}
		case *fact.WorkloadEntry:
			add(o, cmp.Or(f.Spec.Network, c.network), true)
		case *fact.EndpointSlice:
			for _, e := range f.Endpoints {
				add(o, c.network, e.Ready)
			}
		}
	}
	for _, network := range slices.Sorted(maps.Keys(counts)) {
		n, part := counts[network], &ambitv1.ServiceCluster{Cluster: c.id, Network: network}
		gw, reachable := g.networks.first[network]
		if network != g.network && reachable {
			part.Gateway = net.JoinHostPort(gw.address, strconv.Itoa(int(gw.port)))
		}
		switch part.Unready = n.unready; {
		case n.ready == 0 && n.unready > 0:
			part.Missing = "none of its endpoints is ready"
		case n.ready == 0 && n.outside > 0:
			part.Missing = "none of its endpoints is a pod in the mesh, so no gateway can reach them"
		case n.ready == 0 && n.outranked > 0:
			part.Missing = "the IPs of its pods are in use in another cluster of this network"
		case n.ready == 0:
			part.Missing = "its Service has no endpoints"
		case network != g.network && !offer.global:
			part.Missing = "the Service is not global, so its endpoints on other networks are left out"
		case network != g.network && !reachable:
			part.Missing = fmt.Sprintf("no gateway leads into the network %q", network)
		default:
			part.Endpoints = n.ready
		}
		if n.outside > 0 && n.ready+n.unready > 0 {
			part.Note = fmt.Sprintf("%d more are left out, since they are not pods in the mesh", n.outside)
		} else if n.outranked > 0 && n.ready+n.unready > 0 {
			part.Note = fmt.Sprintf("%d more are left out, since their IPs are in use in another cluster of this network", n.outranked)
		}
		parts = append(parts, part)
	}
	return parts
}
