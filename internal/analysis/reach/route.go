package reach

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A Caller is where a connection starts. With only a Proxy, it is any caller of that sort.
type Caller struct {
	Proxy    Proxy
	Identity access.Identity

	name string
	ips  []netip.Addr
	// group and pods are unset for a caller that is only an identity or an address.
	group *Group
	pods  []Member
}

func callerOf(g *Group, pods []Member) Caller {
	return Caller{Proxy: g.Proxy, Identity: g.Identity, name: g.title(), ips: pods[0].IPs, group: g, pods: pods}
}

// A Target is what a caller addresses: a service, a group's own address, or with neither an
// address that the mesh does not know.
type Target struct {
	Service *Service
	Group   *Group
	// IP is the address that is called, if that matters.
	IP netip.Addr
	// Port is 0 to route to any port of a group.
	Port uint32

	name string
	pods []Member
}

// A Way is one of the paths that a caller's connections to a target take.
type Way struct {
	Via  *Via
	Hops []Hop
	// Failure says why it leads nowhere after its hops, if it does.
	Failure string
}

// A Hop is one connection of a way.
type Hop struct {
	// From is nil for the caller, and To for an address that the mesh does not know.
	From, To *Group
	IP       netip.Addr
	// Port is 0 if the target's is.
	Port uint32
	MTLS bool
	// Judged says that a ztunnel judges the connection, by Policies.
	Judged   bool
	Policies PolicySet
	// Envoy has the policies that an Envoy enforces here.
	Envoy []fact.Key
	// Unknown says who else decides, if anyone does.
	Unknown string

	// waypoint says that it leads to the way's waypoint, and internal that it stays inside one pod.
	waypoint, internal bool
}

func fails(format string, args ...any) []Way { return []Way{{Failure: fmt.Sprintf(format, args...)}} }

// Route returns the ways that a caller's connections to a target take. There is at least one.
func (m *Mesh) Route(c Caller, t Target) []Way {
	switch {
	case c.group != nil && c.group.stuck != "":
		return fails("%s cannot connect: %s", c.group.title(), c.group.stuck)
	case t.Service != nil:
		return m.toService(c, t)
	case t.Group == nil:
		return m.toOutside(c, t)
	case len(t.pods) == 1 && len(c.pods) == 1 && t.pods[0].Pod == c.pods[0].Pod:
		return []Way{{Hops: []Hop{{To: t.Group, Port: t.Port, internal: true}}}}
	default:
		return m.toGroup(c, t)
	}
}

func (m *Mesh) toOutside(c Caller, t Target) []Way {
	hop := Hop{IP: t.IP, Port: t.Port}
	if c.Proxy.IsEnvoy() {
		hop.Unknown = "the caller's Envoy decides what may leave the mesh"
	}
	return []Way{{Hops: []Hop{hop}}}
}

// toGroup routes a call to a workload's own address.
func (m *Mesh) toGroup(c Caller, t Target) []Way {
	g := t.Group
	ip := cmp.Or(t.IP, addressOf(g, netip.Addr{}))
	switch {
	case !ip.IsValid() && g.served.GetHostname() == "" && g.served.GetNetworkGateway() == nil:
		return fails("%s has no address yet", g.title())
	case g.served != nil && g.served.GetNetwork() != m.network:
		return fails("%s is on another network, and can be reached only through a service", g.title())
	case c.Proxy == NoProxy:
		return []Way{m.arrive(Way{}, nil, g, ip, t.Port, false)}
	}
	// ztunnel looks for a service first, and an entry's addresses may include a pod's.
	if s := m.serviceAt(ip, c.Identity.Namespace); s != nil && c.Proxy == Ztunnel {
		if s.passesThrough() {
			return []Way{m.arrive(Way{}, nil, g, ip, t.Port, false)}
		}
		return m.toEndpoints(c, nil, Way{}, Target{Service: s, IP: ip, Port: t.Port})
	}
	// A proxy does not know a host-network workload by its address.
	mtls := g.tunnel && g.served.GetNetworkMode() != workload.NetworkMode_HOST_NETWORK
	via := m.WaypointOfGroup(g)
	if via == nil || c.Proxy != Ztunnel || g.served.GetNetworkMode() == workload.NetworkMode_HOST_NETWORK || slices.Contains(via.Groups, c.group) {
		return []Way{m.arrive(Way{}, nil, g, ip, t.Port, mtls)}
	}
	return m.through(via, nil, ip, func(way Way, waypoint *Group) []Way { return []Way{m.arrive(way, waypoint, g, ip, t.Port, mtls)} })
}

func (s *Service) passesThrough() bool {
	return s.served.GetLoadBalancing().GetMode() == workload.LoadBalancing_PASSTHROUGH
}

func (m *Mesh) toService(c Caller, t Target) (ways []Way) {
	s := t.Service
	addresses := s.served.GetAddresses()
	if i := slices.IndexFunc(addresses, func(a *workload.NetworkAddress) bool { return a.GetNetwork() == m.network }); i >= 0 {
		t.IP = cmp.Or(t.IP, addrOf(addresses[i].GetAddress()))
	} else if len(addresses) > 0 {
		return fails("%s has no address on this network", s.Title())
	}
	isEntry := s.Key.Kind == fact.KindServiceEntry
	switch {
	case s.headless:
		for _, e := range s.Endpoints {
			if s.TakesCalls(e) {
				ways = append(ways, m.toGroup(c, Target{Group: e.Group, Port: t.Port})...)
			}
		}
		if len(ways) == 0 {
			return fails("%s has no ready endpoint", s.Title())
		}
		return ways
	case isEntry && c.Proxy == NoProxy && slices.ContainsFunc(s.Endpoints, func(e Endpoint) bool { return e.Group.Proxy != NoProxy }):
		return fails("only the mesh's proxies know %s, and the caller has none", s.Title())
	case isEntry && (c.Proxy == NoProxy || s.addressless):
		return m.toOutside(c, Target{Port: t.Port})
	case s.served.GetVisibility() == workload.Service_NAMESPACE && c.Identity.Namespace != "" && c.Identity.Namespace != s.Key.Namespace:
		return []Way{{Hops: []Hop{{Port: t.Port, Unknown: "the entry is visible only in its own namespace, which ztunnel honours from 1.31"}}}}
	}
	waypoints := m.waypointsOf(s)
	if len(waypoints) == 0 || c.Proxy != Ztunnel && (c.Proxy != Gateway || !s.served.GetIngressUseWaypoint()) {
		return m.toEndpoints(c, nil, Way{}, t)
	}
	for _, via := range waypoints {
		ways = append(ways, m.through(via, s, t.IP, func(way Way, waypoint *Group) []Way {
			return m.toEndpoints(Caller{Proxy: Waypoint}, waypoint, way, t)
		})...)
	}
	return ways
}

// through returns the ways that lead to a waypoint, and go on from each of its groups.
func (m *Mesh) through(via *Via, s *Service, called netip.Addr, onward func(Way, *Group) []Way) (ways []Way) {
	if len(via.Groups) == 0 {
		return []Way{{Via: via, Failure: "the waypoint " + via.Path() + " " + via.Missing}}
	}
	for _, g := range via.Groups {
		hop := Hop{To: g, IP: addressOf(g, called), Port: hbonePort, MTLS: true, Envoy: m.waypointPolicies(via, s), waypoint: true}
		if hop.Unknown = m.elsewhere(g); hop.Unknown != "" {
			ways = append(ways, Way{Via: via, Hops: []Hop{hop}})
			continue
		}
		if g.Proxy == Ztunnel { // it runs behind a ztunnel, and need not be an Envoy
			hop.Unknown = "the waypoint is not one of Istio's, and has rules of its own"
			if port := g.served.GetApplicationTunnel().GetPort(); port != 0 {
				hop.Port, hop.Judged, hop.Policies = port, true, m.PolicySet(g)
			}
		}
		ways = append(ways, onward(Way{Via: via, Hops: []Hop{hop}}, g)...)
	}
	return ways
}

// toEndpoints spreads a call over a service's endpoints. from is the waypoint that makes it, or nil.
func (m *Mesh) toEndpoints(c Caller, from *Group, way Way, t Target) (ways []Way) {
	s := t.Service
	end := func(format string, args ...any) []Way {
		way.Failure = s.Title() + " " + fmt.Sprintf(format, args...)
		return append(ways, way)
	}
	if s.passesThrough() {
		way.Hops = append(slices.Clip(way.Hops), Hop{From: from, IP: t.IP, Port: t.Port})
		return []Way{way}
	}
	if !slices.ContainsFunc(s.Ports, func(p Port) bool { return p.Number == t.Port }) {
		return end("has no such TCP port")
	}
	var endpoints []Endpoint
	ready := 0
	for _, e := range s.Endpoints {
		if !s.TakesCalls(e) || c.Proxy == NoProxy && e.Group.Cluster != "" { // kube-proxy knows only its own cluster
			continue
		} else if ready++; s.TargetPort(e, t.Port) != 0 || e.Group.Kind == fact.KindService { // beyond a gateway, the port is chosen there
			endpoints = append(endpoints, e)
		}
	}
	switch {
	case len(s.Endpoints) == 0:
		return end("has no endpoint")
	case ready == 0:
		return end("has no ready endpoint")
	case len(endpoints) == 0:
		return end("has no endpoint with the port that its targetPort names")
	}
	endpoints, stranded := m.nearest(c, s, endpoints)
	for _, e := range endpoints {
		g := e.Group
		ways = append(ways, m.arrive(way, from, g, addressOf(g, t.IP), s.TargetPort(e, t.Port), c.Proxy != NoProxy && g.tunnel))
	}
	if stranded {
		return end("keeps calls on the caller's node, and has no endpoint there")
	}
	return ways
}

// elsewhere says who decides for a workload of another cluster or network, and is "" for any other.
func (m *Mesh) elsewhere(g *Group) string {
	switch {
	case g.served.GetNetworkGateway() != nil && g.served.GetNetwork() != m.network:
		return "the Envoy gateway of network " + g.served.GetNetwork() + " picks the endpoint, and the policies there decide"
	case g.Cluster != "":
		return "the policies of cluster " + g.Cluster + " decide"
	default:
		return ""
	}
}

// arrive ends a way with its hop to a workload.
func (m *Mesh) arrive(way Way, from, to *Group, ip netip.Addr, port uint32, mtls bool) Way {
	hop := Hop{From: from, To: to, IP: ip, Port: port, MTLS: mtls, Unknown: m.elsewhere(to)}
	switch {
	case hop.Unknown != "":
	case to.served != nil && to.served.GetNetwork() != m.network:
		way.Failure = to.title() + " is on another network, which has no gateway"
	case to.stuck != "":
		way.Failure = to.title() + " takes no connection: " + to.stuck
	case to.Proxy.IsEnvoy():
		hop.Envoy = m.envoyPolicies(to, mtls)
	case to.Proxy == NoProxy, !mtls && to.Enrollment.GetAmbient().GetBypassInboundCapture():
	case port == 15001 || port == 15006 || port == hbonePort:
		way.Failure = fmt.Sprintf("port %d of %s is ztunnel's own", port, to.title())
	default:
		hop.Judged, hop.Policies = true, m.PolicySet(to)
	}
	if way.Failure == "" {
		way.Hops = append(slices.Clip(way.Hops), hop)
	}
	return way
}

// addressOf returns an address of a group: one of the same family as like, if it has that.
func addressOf(g *Group, like netip.Addr) netip.Addr { return sameFamily(g.Pods[0].IPs, like) }

func sameFamily(ips []netip.Addr, like netip.Addr) netip.Addr {
	if i := slices.IndexFunc(ips, func(ip netip.Addr) bool { return like.IsValid() && ip.Is6() == like.Is6() }); i >= 0 {
		return ips[i]
	} else if len(ips) > 0 {
		return ips[0]
	}
	return netip.Addr{}
}

// Source returns the address from which a hop comes, if a waypoint makes it.
func (h Hop) Source() netip.Addr {
	if h.From == nil {
		return netip.Addr{}
	}
	return addressOf(h.From, h.IP)
}
