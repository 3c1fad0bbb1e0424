package reach

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const hbonePort = 15008

type gateway struct {
	key fact.Key
	*fact.Gateway
}

// A Via is a waypoint on a path.
type Via struct {
	Gateway fact.Key
	// Groups are its ready pods. With none, calls fail, and Missing says why.
	Groups  []*Group
	Missing string
}

// Path returns its Gateway's "namespace/name", and "" for nil.
func (v *Via) Path() string {
	if v == nil {
		return ""
	}
	return strings.TrimPrefix(v.Gateway.Namespace+"/"+v.Gateway.Name, "/")
}

type waypointKey struct {
	namespace, hostname string
	ip                  netip.Addr
}

// WaypointOf returns the waypoint to which ztunnel sends calls to a service, or nil.
func (m *Mesh) WaypointOf(s *Service) *Via { return m.waypointAt(s.served.GetWaypoint()) }

// WaypointOfGroup returns the waypoint to which ztunnel sends calls to a group's own addresses, or nil.
func (m *Mesh) WaypointOfGroup(g *Group) *Via { return m.waypointAt(g.served.GetWaypoint()) }

// waypointsOf returns those that share a service's calls: one, or a primary and its canary.
func (m *Mesh) waypointsOf(s *Service) (all []*Via) {
	if primary := m.WaypointOf(s); primary != nil {
		all = append(all, primary) // an older ztunnel uses it whatever its weight
	}
	for _, w := range s.served.GetWeightedWaypoints() {
		if via := m.waypointAt(w.GetDestination()); via != nil && w.GetWeight() > 0 && !slices.Contains(all, via) {
			all = append(all, via)
		}
	}
	return all
}

func (m *Mesh) waypointAt(address *workload.GatewayAddress) *Via {
	if address == nil {
		return nil
	}
	key := waypointKey{address.GetHostname().GetNamespace(), address.GetHostname().GetHostname(), addrOf(address.GetAddress().GetAddress())}
	if m.waypoints[key] == nil {
		m.waypoints[key] = m.findWaypoint(key)
	}
	return m.waypoints[key]
}

func (m *Mesh) findWaypoint(key waypointKey) *Via {
	via := &Via{Gateway: fact.Key{Kind: fact.KindGateway, Name: key.hostname}}
	if path, lost := strings.CutSuffix(key.hostname, ".waypoint-unavailable.invalid"); lost {
		dot := strings.LastIndexByte(path, '.')
		via.Gateway.Name, via.Gateway.Namespace = path[:dot], path[dot+1:]
		via.Missing = "cannot be used, so calls fail rather than skip its policies"
		return via
	}
	for _, g := range m.gateways {
		if key.ip.IsValid() && g.Hostname == "" && g.IP == key.ip || !key.ip.IsValid() && g.key.Namespace == key.namespace && g.Hostname == key.hostname {
			via.Gateway = g.key
			break
		}
	}
	s := m.byName[key.namespace+"/"+key.hostname]
	if key.ip.IsValid() {
		s = m.serviceAt(key.ip, "")
	}
	if s != nil {
		via.Missing = "has no ready pod"
		for _, e := range s.Endpoints {
			if !s.TakesCalls(e) {
				continue
			} else if s.TargetPort(e, hbonePort) == 0 && e.Group.served.GetApplicationTunnel() == nil {
				via.Missing = "has a Service without port 15008"
			} else {
				via.Groups = append(via.Groups, e.Group)
			}
		}
	} else {
		via.Missing = "has an address that no Service or workload has"
		for _, g := range m.Groups {
			if key.ip.IsValid() && g.memberAt(key.ip) != nil || key.hostname != "" && g.Namespace == key.namespace && g.served.GetHostname() == key.hostname {
				via.Groups = append(via.Groups, g)
			}
		}
	}
	if len(via.Groups) > 0 {
		via.Missing = ""
	}
	return via
}

// memberAt returns the member that has an address, or nil.
func (g *Group) memberAt(ip netip.Addr) *Member {
	for i := range g.Pods {
		if slices.Contains(g.Pods[i].IPs, ip) {
			return &g.Pods[i]
		}
	}
	return nil
}

// serviceAt returns the service for which ztunnel takes an address, or nil. A single address
// beats a range. After that the caller's namespace comes first, then the narrowest range, then
// the service that owns its hostname.
func (m *Mesh) serviceAt(ip netip.Addr, namespace string) (best *Service) {
	bestRank := -1
	consider := func(s *Service, bits int) {
		rank := 2 * bits
		if s.served.GetCanonical() {
			rank++
		}
		if s.Key.Namespace == namespace {
			rank += 1 << 10
		}
		if rank > bestRank {
			best, bestRank = s, rank
		}
	}
	for _, s := range m.byVIP[ip] {
		consider(s, 0)
	}
	if best != nil {
		return best
	}
	for _, s := range m.ranged {
		for _, address := range s.served.GetAddresses() {
			if r := prefixOf(address); r.Contains(ip) {
				consider(s, r.Bits())
			}
		}
	}
	return best
}
