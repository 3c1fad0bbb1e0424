package pushgen

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// SplitHorizonInfix follows the network in the name of a split-horizon workload, which ends with that of its service.
const SplitHorizonInfix = "/SplitHorizonWorkload/"

// A global is a Service that clusters share. Each cluster's workloads join that cluster's copy,
// and proxies are given one service that is merged from all copies. The workloads of another
// network are folded into one split-horizon workload, behind that network's gateway.
type global struct {
	name, namespace, host string
	// copies are sorted by cluster, so a local one is first.
	copies  []*service
	tallies map[origin]*tally

	// served is nil while there is no copy, or a local service that is not global has the name.
	served *service
	// horizons are the split-horizon workloads that are served, by network.
	horizons map[string]horizon
	// outdated says that served must be built again.
	outdated bool
}

// An origin is an identity on another network.
type origin struct{ network, namespace, account string }

// A tally counts the workloads of one origin that list a global Service.
type tally struct {
	origin
	global    *global
	workloads int
	capacity  int
}

// A share is one workload's part of a tally.
type share struct {
	tally    *tally
	capacity int
}

type horizon struct {
	gateway  gateway
	capacity uint32
}

func (h horizon) uid(service string) string {
	return h.gateway.network + SplitHorizonInfix + h.gateway.String() + "/" + h.gateway.address + "/" + service
}

// isGlobal judges one cluster's copy of a Service.
func (g *Generator) isGlobal(ns *namespace, s *fact.Service) bool {
	if c := ns.cluster; !g.opts.Multicluster || c.remote() && (!ns.exists || c.stranded() && !g.opts.MatchIstiod) {
		return false
	}
	if s.NodeLocal && !g.opts.MatchIstiod { // ztunnel would count another cluster's node of the same name as its own
		return false
	}
	return g.mesh.IsGlobal(ns.allLabels, s.Labels)
}

// globalOf returns the global that has a service's name, making it if need be.
func (g *Generator) globalOf(s *service) *global {
	if g.globals[s.name] == nil {
		g.globals[s.name] = &global{name: s.name, namespace: s.offer.owner.ns.name, host: s.host, tallies: map[origin]*tally{}}
	}
	return g.globals[s.name]
}

func (g *Generator) markGlobal(s *global) {
	s.outdated = true
	include(&g.dirtyGlobals, s)
}

// cluster is that of the object behind a service.
func (s *service) cluster() *cluster { return s.offer.owner.ns.cluster }

// fileCopy follows a service of any cluster that has come or gone. s may be nil.
func (g *Generator) fileCopy(s *service, present bool) {
	if s == nil || !g.opts.Multicluster {
		return
	}
	for _, vip := range s.vips() {
		switch {
		case !s.offer.global:
		case present:
			g.vipClaims.Add(vip, s)
		default:
			g.vipClaims.Remove(vip, s)
		}
		for rival := range g.vipClaims.All(vip) {
			g.markGlobal(g.globalOf(rival))
		}
	}
	if s.offer.service != nil {
		for _, ip := range s.offer.service.IPs {
			g.markOutranked(s.cluster(), ip)
		}
	}
	if !s.offer.global && g.globals[s.name] == nil {
		return
	}
	shared := g.globalOf(s)
	shared.copies = slices.DeleteFunc(shared.copies, func(other *service) bool { return other == s })
	if present && s.offer.global {
		shared.copies = append(shared.copies, s)
		slices.SortFunc(shared.copies, func(a, b *service) int { return cmp.Compare(a.cluster().key, b.cluster().key) })
	}
	g.markGlobal(shared)
}

// crossesNetworks reports whether a gateway can reach an object's workloads. That takes HBONE,
// which a waypoint's pods speak by themselves. Nothing shows whether a WorkloadEntry does.
func crossesNetworks(o *object) bool {
	pod := as[fact.Pod](o.fact)
	return o.key.Kind == fact.KindWorkloadEntry || pod != nil &&
		(pod.Annotations.Get(fact.AnnotationRedirection) == "enabled" || hasNativeTunnel(pod.Labels) || pod.Labels.Has(fact.LabelGatewayName))
}

// fold counts a workload of another network towards the global Services that it lists. istiod
// counts each, even one that can take no call. One that is merely unready keeps its identity
// listed, since its gateway may learn that it is ready before this cluster does.
func (g *Generator) fold(r *run, d *draft) {
	from := origin{d.Network, d.Namespace, d.ServiceAccount}
	if !g.opts.MatchIstiod {
		if from.account = cmp.Or(from.account, "default"); !crossesNetworks(r.object) {
			return
		}
	}
	for _, s := range d.globals {
		shared, capacity := g.globalOf(s), int(max(d.GetCapacity().GetValue(), 1))
		if d.Status == workload.WorkloadStatus_UNHEALTHY && !s.offer.keepsUnhealthy() && !g.opts.MatchIstiod {
			capacity = 0
		}
		if shared.tallies[from] == nil {
			shared.tallies[from] = &tally{origin: from, global: shared}
			g.markGlobal(shared)
		}
		r.shares = append(r.shares, share{shared.tallies[from], capacity})
	}
}

// setShares replaces an object's part in the tallies.
func (g *Generator) setShares(o *object, shares []share) {
	old := g.shares[o]
	if slices.Equal(old, shares) {
		return
	}
	count := func(list []share, sign int) {
		for _, s := range list {
			t := s.tally
			t.workloads, t.capacity = t.workloads+sign, t.capacity+sign*s.capacity
			if include(&g.dirtyGlobals, t.global); t.workloads == 0 {
				delete(t.global.tallies, t.origin)
				t.global.outdated = true
			}
		}
	}
	count(shares, 1)
	count(old, -1)
	if g.shares[o] = shares; len(shares) == 0 {
		delete(g.shares, o)
	}
}

// settleGlobals serves the global Services whose copies, tallies or gateways have changed.
func (g *Generator) settleGlobals() {
	for s := range g.dirtyGlobals {
		copies := s.copies
		if ns := g.namespaces[s.namespace]; ns != nil && ns.services[s.host].servedAlone() != nil {
			copies = nil
		}
		if s.outdated {
			r, was := runOf(&object{}), s.served
			if s.served = nil; len(copies) > 0 {
				s.served = g.merge(r, s)
			}
			g.replaceServed(was, s.served)
			g.findings.set(subject{fact.Key{Kind: fact.KindService, Name: s.name}, conflicts}, few(r.findings))
		}
		g.settleHorizons(s)
		if s.outdated = false; len(s.copies)+len(s.tallies) == 0 {
			delete(g.globals, s.name)
		}
	}
}

// base returns the copy that gives all but the addresses and the identities.
func (s *global) base() *service {
	return s.copies[max(slices.IndexFunc(s.copies, func(c *service) bool { return !c.offer.standIn }), 0)]
}

func (g *Generator) merge(r *run, s *global) *service {
	base := s.base()
	message := g.serviceMessage(base.offer, s.host)
	message.Canonical, message.Addresses = true, nil
	var addresses []networkIP
	for _, c := range s.copies {
		reportMismatch(r, base, c)
		// With a VIP, ztunnel would no longer answer for it with its pods' addresses.
		if base.offer.service.Headless && !g.opts.MatchIstiod {
			continue
		}
		for _, ip := range c.offer.service.IPs {
			if !g.vipTaken(r, c, ip) {
				addresses = append(addresses, networkIP{c.cluster().network, ip})
			}
		}
	}
	if len(s.copies) > 1 {
		slices.SortFunc(addresses, func(a, b networkIP) int { return cmp.Compare(a.sortKey(), b.sortKey()) })
	}
	for _, a := range slices.Compact(addresses) {
		message.Addresses = append(message.Addresses, &workload.NetworkAddress{Network: a.network, Address: a.ip.AsSlice()})
	}
	for from := range s.tallies {
		message.SubjectAltNames = append(message.SubjectAltNames, "spiffe://"+g.mesh.TrustDomain+"/ns/"+from.namespace+"/sa/"+from.account)
	}
	slices.Sort(message.SubjectAltNames)
	message.SubjectAltNames = slices.Compact(message.SubjectAltNames)

	merged := &service{name: s.name, host: s.host, offer: base.offer, canonical: true}
	g.encodeService(merged, message)
	return merged
}

type networkIP struct {
	network string
	ip      netip.Addr
}

// sortKey gives istiod's order.
func (a networkIP) sortKey() string {
	return a.network + "/" + netip.PrefixFrom(a.ip, a.ip.BitLen()).String()
}

// vipTaken reports whether a remote copy's VIP belongs to a pod or to another service on the local
// network. ztunnel would send their calls to this one.
func (g *Generator) vipTaken(r *run, s *service, ip netip.Addr) bool {
	if c := s.cluster(); !c.remote() || !c.near() {
		return false
	}
	owner := earlier(g.podAt(ip, s.cluster()), g.serviceAt(ip, s.cluster(), func(rival *service) bool { return rival.name != s.name }))
	if owner == nil {
		return false
	}
	effect := "It is served without that address. istiod gives it to both."
	if g.opts.MatchIstiod {
		effect = "Calls to it can go to either."
	}
	r.findings = append(r.findings, fact.Finding{
		Code: "cluster-addresses", Object: s.offer.owner.key.String(), Departs: !g.opts.MatchIstiod,
		Effect: fmt.Sprintf("Its address %s is also that of %s, on the same network. %s", ip, owner.key, effect),
		Fix:    "Give the clusters of one network address ranges that do not overlap, or put them on different networks.",
	})
	return !g.opts.MatchIstiod
}

// reportMismatch reports a copy whose ports or kind of address are not those that are served.
func reportMismatch(r *run, base, other *service) {
	numbers := func(s *service) (ports []uint32) {
		for _, p := range s.offer.service.Ports {
			ports = append(ports, p.Number)
		}
		slices.Sort(ports)
		return slices.Compact(ports)
	}
	report := func(effect string) {
		r.report("global-service-mismatch", other.offer.owner.key.String(), effect, "Give every cluster the same Service.")
	}
	if served, own := numbers(base), numbers(other); !slices.Equal(served, own) {
		const shown = 16
		report(fmt.Sprintf("Its ports are %v, but those of the cluster %s are served: %v. A call to a port that only one has fails, always or whenever it goes to the other.",
			own[:min(len(own), shown)], base.cluster().id, served[:min(len(served), shown)]))
	}
	if base.offer.service.Headless != other.offer.service.Headless {
		report(fmt.Sprintf("Of this copy and that of the cluster %s, only one is headless, so its name resolves differently in the two.", base.cluster().id))
	}
}

// settleHorizons serves a split-horizon workload for each other network that has capacity and a gateway.
func (g *Generator) settleHorizons(s *global) {
	capacities := map[string]int{}
	for from, t := range s.tallies {
		if s.served != nil && t.capacity > 0 {
			capacities[from.network] += t.capacity
		}
	}
	r, old := runOf(&object{}), s.horizons
	s.horizons = nil
	for _, network := range slices.Sorted(maps.Keys(capacities)) {
		gw, found := g.networks.first[network]
		if !found {
			if network != "" { // reportStranded says more
				r.report("network-gateway", "Network "+network, "Global Services have endpoints there, but no gateway leads into it, so those get no calls from this network.",
					"Give one of its clusters an east-west Gateway that has an address, or declare one here.")
			}
			continue
		}
		if s.horizons == nil {
			s.horizons = map[string]horizon{}
		}
		h := horizon{gw, uint32(min(capacities[network], math.MaxUint32))}
		if s.horizons[network] = h; s.outdated || h != old[network] {
			g.emitHorizon(r, s, h)
		}
	}
	for network, h := range old {
		if h.gateway != s.horizons[network].gateway {
			g.emit(cache.Change{Type: cache.Address, Name: h.uid(s.name)})
		}
	}
	g.findings.set(subject{fact.Key{Kind: fact.KindService, Name: s.name}, workloads}, r.findings)
}

func (g *Generator) emitHorizon(r *run, s *global, h horizon) {
	uid := h.uid(s.name)
	d := &draft{Workload: &workload.Workload{
		Uid: uid, Name: uid, Namespace: s.namespace, Network: h.gateway.network, TrustDomain: g.sentTrustDomain(), ClusterId: h.gateway.cluster,
		Capacity: wrapperspb.UInt32(h.capacity), WorkloadType: workload.WorkloadType_POD, TunnelProtocol: workload.TunnelProtocol_HBONE,
		Services: map[string]*workload.PortList{},
	}}
	d.traits.IsGlobal = true
	d.setGateway(h.gateway)
	d.join(s.served, &workload.PortList{Ports: s.served.offer.portMessages()})
	g.encodeWorkload(r, d)
}

// ServiceOfHorizon returns the service that a split-horizon workload stands for, given its name.
func ServiceOfHorizon(name string) string {
	host := strings.LastIndexByte(name, '/')
	return name[strings.LastIndexByte(name[:max(host, 0)], '/')+1:]
}

// reportKeptLocal reports a remote copy that loses to a local service which is not global. On
// the local network, istiod would send that service's calls to the copy's pods.
func (o *offer) reportKeptLocal(r *run, winner *object) {
	if o.owner.ns.cluster.near() {
		r.findings = append(r.findings, fact.Finding{
			Code: "global-service-mismatch", Object: r.title(), Departs: true, Fix: "Make it global in every cluster, or in none.",
			Effect: fmt.Sprintf("It is global, but %s is not or has internalTrafficPolicy Local, so calls from this cluster stay here. istiod sends some to its pods.", winner.key),
		})
	}
}
