package pushgen

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// maxGateways bounds the addresses of network gateways. They are in no budget, and take about
// 1 MiB at most.
const maxGateways = 1024

// GatewayPrefix begins the name of a network gateway's workload, and its network follows.
const GatewayPrefix = "NetworkGateway/"

// A gateway is one address that leads into a network.
type gateway struct {
	uid, cluster string
	ref
	network, address, account, trustDomain string
	// port is the one that proxies dial.
	port uint32
}

// networks holds the ways into each network.
type networks struct {
	// objects are the Gateways that have a fact.NetworkGateway.
	objects map[*object]struct{}
	// served is by uid. first has the one that is used for each network, and declared the first
	// that a local Gateway declares.
	served, first, declared map[string]gateway
	// longest is the most that a reference to a declared one adds to a workload.
	longest int
}

func (g *Generator) fileGateway(o *object) {
	c := o.ns.cluster
	if c.gateways[o.ref()] = o; o.fact == nil {
		delete(c.gateways, o.ref())
	}
	g.markObject(o)
	if f := as[fact.Gateway](o.fact); f != nil && f.Network != nil && (f.Class == fact.ClassEastWest) == c.remote() {
		include(&g.networks.objects, o)
		g.gatewaysChanged = true
	} else {
		delete(g.networks.objects, o)
	}
}

// compareGateways puts first the Gateway that is preferred. Those of the system namespace come
// before any that a tenant can write, and a new one displaces no other.
func (g *Generator) compareGateways(a, b *object) int {
	rank := func(o *object) int {
		switch {
		case o.ns.name != g.opts.SystemNamespace:
			return 2
		case o.ns.cluster.remote():
			return 1
		default:
			return 0
		}
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), compareAge(as[fact.Gateway](a.fact).Network.Age, a.key, as[fact.Gateway](b.fact).Network.Age, b.key))
}

// ofTenant reports whether a Gateway is held to the rules for those outside the system namespace.
func (g *Generator) ofTenant(o *object) bool {
	return !g.opts.MatchIstiod && o.ns.name != g.opts.SystemNamespace
}

// intrudes reports whether a tenant's Gateway leads into the local network. Every pod would name
// it, and its workload could take the IP of any.
func (g *Generator) intrudes(o *object, network string) bool {
	return network == g.network && g.ofTenant(o)
}

// gatewaysOf returns those of a Gateway in networks.objects.
func (g *Generator) gatewaysOf(o *object) (list []gateway) {
	f := as[fact.Gateway](o.fact).Network
	if !o.ns.discovered || g.intrudes(o, f.Network) {
		return nil
	}
	named, port := f.Port, f.Port
	if o.ns.cluster.remote() {
		if named = 0; g.opts.MatchIstiod { // istiod does not read the listener's port
			port = hbonePort
		}
	}
	for _, address := range f.Addresses {
		list = append(list, gateway{
			uid: fmt.Sprintf("%s%s/%s/%d", GatewayPrefix, f.Network, address, named), cluster: o.ns.cluster.id, ref: o.ref(),
			network: f.Network, address: address, account: f.Account, trustDomain: g.sentTrustDomain(), port: port,
		})
	}
	return list
}

// resolveGateways chooses the gateways, and marks what names one that has changed.
func (g *Generator) resolveGateways() {
	if !g.gatewaysChanged {
		return
	}
	// Of the gateways that are equal in this, one counts: the local one, if there is one.
	identity := func(gw gateway) gateway {
		if g.opts.MatchIstiod {
			gw.network = ""
		}
		return gateway{ref: gw.ref, address: gw.address, network: gw.network}
	}
	objects, owners := slices.SortedFunc(maps.Keys(g.networks.objects), g.compareGateways), map[gateway]*object{}
	for _, o := range objects {
		for _, gw := range g.gatewaysOf(o) {
			if owners[identity(gw)] == nil || !o.ns.cluster.remote() {
				owners[identity(gw)] = o
			}
		}
	}
	old := g.networks
	next := networks{objects: old.objects, served: map[string]gateway{}, first: map[string]gateway{}, declared: map[string]gateway{}}
	var refused []fact.Finding
	// ztunnel finds a gateway's identity by network and IP, whatever the port.
	holders := map[networkIP]*object{}
	for _, o := range objects {
		for _, gw := range g.gatewaysOf(o) {
			ip, _ := netip.ParseAddr(gw.address)
			at := networkIP{gw.network, ip}
			if _, taken := next.served[gw.uid]; taken || owners[identity(gw)] != o {
				continue
			} else if holder := holders[at]; ip.IsValid() && holder != nil && holder.ns.name != o.ns.name && g.ofTenant(o) {
				refused = append(refused, fact.Finding{
					Code: "network-gateway", Object: o.key.String(), Departs: true, Fix: "Delete one of the two.",
					Effect: fmt.Sprintf("Its address %s is also that of %s, so it is not served. istiod serves both, and proxies may expect either's identity there.", ip, holder.key),
				})
				continue
			} else if len(next.served) == maxGateways {
				refused = append(refused, fact.Finding{
					Code: fact.CodeOverBudget, Object: o.key.String(), Closed: true, Fix: "Delete network gateways that are not needed.",
					Effect: fmt.Sprintf("The mesh has more than %d addresses of network gateways, so some of this one's are not served.", maxGateways),
				})
				break
			}
			holders[at] = cmp.Or(holders[at], o)
			next.served[gw.uid], next.first[gw.network] = gw, cmp.Or(next.first[gw.network], gw)
			if !o.ns.cluster.remote() {
				next.declared[gw.network], next.longest = cmp.Or(next.declared[gw.network], gw), max(next.longest, gw.referenceCost())
			}
		}
	}
	g.networks, g.formerGateways = next, old.served
	g.findings.set(subject{fact.Key{Kind: fact.KindGateway}, costs}, few(refused))

	if !maps.Equal(old.declared, next.declared) || old.longest != next.longest {
		for ns := range g.allNamespaces() {
			if g.markKinds(ns, workloads, fact.KindWorkloadEntry, fact.KindServiceEntry); old.declared[g.network] != next.declared[g.network] {
				g.markKinds(ns, workloads, fact.KindPod)
			}
		}
	}
	if !maps.Equal(old.first, next.first) {
		for _, s := range g.globals {
			include(&g.dirtyGlobals, s)
		}
	}
}

// emitGateways emits the workloads of the gateways that resolveGateways has changed. ztunnel
// learns from them which identity a gateway must present.
func (g *Generator) emitGateways() {
	if !g.gatewaysChanged {
		return
	}
	for uid := range g.formerGateways {
		if _, stays := g.networks.served[uid]; !stays {
			g.emit(cache.Change{Type: cache.Address, Name: uid})
		}
	}
	for uid, gw := range g.networks.served {
		if gw == g.formerGateways[uid] {
			continue
		}
		d := &draft{Workload: &workload.Workload{
			Uid: uid, Name: uid, Namespace: gw.namespace, Network: gw.network, ServiceAccount: gw.account, TrustDomain: gw.trustDomain,
		}}
		d.setAddress(gw.address)
		g.encodeWorkload(runOf(&object{}), d)
	}
}

// sentTrustDomain is empty for the one that ztunnel assumes.
func (g *Generator) sentTrustDomain() string {
	if g.mesh.TrustDomain == "cluster.local" {
		return ""
	}
	return g.mesh.TrustDomain
}

// referenceCost is what naming the gateway adds to a workload.
func (gw gateway) referenceCost() int {
	if gw.uid == "" {
		return 0
	}
	return ipCost + texts(gw.address, gw.namespace, gw.network)
}

// gatewayCost is for the declared gateway that each workload of an object may name.
func (g *Generator) gatewayCost(o *object) int {
	switch {
	case g.networks.longest == 0 || o.key.Kind == fact.KindEndpointSlice:
		return 0
	case o.key.Kind == fact.KindPod:
		return g.networks.declared[g.network].referenceCost()
	default:
		return g.networks.longest
	}
}

// setGateway takes the zero value for none.
func (d *draft) setGateway(gw gateway) {
	if gw.uid == "" {
		return
	}
	d.NetworkGateway, d.traits.Waypoints = &workload.GatewayAddress{HboneMtlsPort: gw.port}, []string{gw.uid}
	if ip, err := netip.ParseAddr(gw.address); err == nil {
		d.NetworkGateway.Destination = &workload.GatewayAddress_Address{Address: &workload.NetworkAddress{Network: gw.network, Address: ip.AsSlice()}}
	} else {
		d.NetworkGateway.Destination = &workload.GatewayAddress_Hostname{Hostname: &workload.NamespacedHostname{Namespace: gw.namespace, Hostname: gw.address}}
	}
}

// checkGateway reports a local Gateway that is meant to join networks, and does not here.
func (g *Generator) checkGateway(r *run, f *fact.Gateway) {
	switch {
	case f.Class == fact.ClassRemote && f.Network == nil:
		r.report("network-gateway", r.title(), "It declares no way into a network, so proxies do not learn of it.",
			"Give it the label "+fact.LabelNetwork+" and a listener with the protocol HBONE.")
	case f.Class == fact.ClassRemote && g.intrudes(r.object, f.Network.Network):
		r.findings = append(r.findings, fact.Finding{
			Code: "network-gateway", Object: r.title(), Departs: true, Fix: "Move it to the namespace " + g.opts.SystemNamespace + ", or delete it.",
			Effect: "It leads into this cluster's own network from outside the system namespace, so proxies do not learn of it. istiod names it in every pod's workload.",
		})
	case f.Class == fact.ClassEastWest && !g.opts.Multicluster:
		r.report("network-gateway", r.title(), "It joins this network to others, but ambit reads only this cluster, so its proxies do not learn of those.",
			"Run ambit with --multicluster.")
	case f.Class == fact.ClassEastWest && f.Network == nil:
		r.report("network-gateway", r.title(), "Other clusters do not take it for a way into this network.",
			"Give it the label "+fact.LabelNetwork+" and a listener with the protocol HBONE and tls.mode Terminate.")
	}
}
