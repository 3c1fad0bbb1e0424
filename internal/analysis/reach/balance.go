package reach

import (
	"slices"

	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// TakesCalls reports whether an endpoint is one that a service's calls are spread over.
func (s *Service) TakesCalls(e Endpoint) bool {
	g := e.Group
	return (g.healthy() || s.served.GetLoadBalancing().GetHealthPolicy() == workload.LoadBalancing_ALLOW_ALL) &&
		(len(g.Pods[0].IPs) > 0 || g.served.GetHostname() != "" || g.served.GetNetworkGateway() != nil)
}

// NodeLocal reports whether a service takes each call only on the caller's node.
func (s *Service) NodeLocal() bool {
	return s.served.GetLoadBalancing().GetMode() == workload.LoadBalancing_STRICT
}

// A place is where a workload runs, as far as a service's preferences go. Each item is the value of
// one more of them.
type place [6]string

func (m *Mesh) placeOf(g *Group, member Member, scopes []workload.LoadBalancing_Scope) (p place) {
	locality := m.localities[member.Node]
	if l := g.served.GetLocality(); l != nil {
		locality = fact.Locality{Region: l.GetRegion(), Zone: l.GetZone(), Subzone: l.GetSubzone()}
	}
	for i, scope := range scopes {
		p[i] = [...]string{
			workload.LoadBalancing_REGION: locality.Region, workload.LoadBalancing_ZONE: locality.Zone, workload.LoadBalancing_SUBZONE: locality.Subzone,
			workload.LoadBalancing_NODE: member.Node, workload.LoadBalancing_CLUSTER: g.Cluster, workload.LoadBalancing_NETWORK: g.served.GetNetwork(),
		}[scope]
	}
	return p
}

// nearest returns the endpoints that a service's preferences leave for some of the caller's pods,
// and whether they leave none for some.
func (m *Mesh) nearest(c Caller, s *Service, endpoints []Endpoint) (chosen []Endpoint, stranded bool) {
	scopes := s.served.GetLoadBalancing().GetRoutingPreference()
	if len(scopes) == 0 || len(scopes) > len(place{}) || c.group == nil || c.Proxy != Ztunnel && !s.NodeLocal() || len(endpoints) == 1 && !s.NodeLocal() {
		return endpoints, false
	}
	type area struct {
		place
		depth int
	}
	areaOf := func(p place, depth int) area {
		clear(p[depth:])
		return area{p, depth}
	}
	within := map[area][]int{}
	for i, e := range endpoints {
		for _, member := range e.Group.Pods {
			p := m.placeOf(e.Group, member, scopes)
			for depth := range len(scopes) + 1 {
				if a := areaOf(p, depth); len(within[a]) == 0 || within[a][len(within[a])-1] != i {
					within[a] = append(within[a], i)
				}
			}
		}
	}
	var picked []int
	for _, member := range c.pods {
		p, depth := m.placeOf(c.group, member, scopes), len(scopes)
		for !s.NodeLocal() && depth > 0 && within[areaOf(p, depth)] == nil {
			depth--
		}
		found, exists := within[areaOf(p, depth)]
		if stranded, picked = stranded || !exists, append(picked, found...); exists {
			within[areaOf(p, depth)] = found[:0] // they are picked once
		}
	}
	slices.Sort(picked)
	for _, i := range slices.Compact(picked) {
		chosen = append(chosen, endpoints[i])
	}
	return chosen, stranded
}
