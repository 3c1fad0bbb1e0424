package query

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/cli/ask"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A kind is something that get lists.
type kind struct {
	plural, singular string
	*shape
	// sources are the kinds of object that it is made from.
	sources []fact.Kind
	// needsObjects says that only the server can tell which resources are made from those.
	needsObjects bool
}

// A shape is one of the four messages.
type shape struct {
	xdsType client.Type
	is      func(client.Resource) bool
	// columns follow the namespace and name, and wide follow those. cells gives both.
	columns, wide []string
	cells         func(client.Resource, *view) []string
	showsPolicies bool
}

var (
	workloads = &shape{
		client.Address, func(r client.Resource) bool { return r.Workload != nil },
		[]string{"ADDRESSES", "NODE", "STATUS", "PROTOCOL", "WAYPOINT", "SERVICES", "POLICIES"}, []string{"IDENTITY", "WORKLOAD", "CLUSTER", "NETWORK"}, workloadCells, true,
	}
	services = &shape{
		client.Address, func(r client.Resource) bool { return r.Service != nil },
		[]string{"HOSTNAME", "ADDRESSES", "PORTS", "WAYPOINT"}, []string{"ENDPOINTS"}, serviceCells, false,
	}
	policies = &shape{
		client.Authorization, func(r client.Resource) bool { return r.Authorization != nil },
		[]string{"ACTION", "SCOPE", "RULES"}, []string{"KIND", "PORTS"}, policyCells, false,
	}
	enrollments = &shape{
		client.Enrollment, func(r client.Resource) bool { return r.Enrollment != nil },
		[]string{"NODE", "IPS", "MODE", "REASON"}, []string{"SERVICE ACCOUNT", "REDIRECTION"}, enrollmentCells, false,
	}
)

var resourceKinds = []*kind{
	{"workloads", "workload", workloads, []fact.Kind{fact.KindPod, fact.KindWorkloadEntry, fact.KindServiceEntry}, false},
	{"services", "service", services, []fact.Kind{fact.KindService, fact.KindServiceEntry}, false},
	{"policies", "policy", policies, []fact.Kind{fact.KindAuthorizationPolicy, fact.KindPeerAuthentication}, false},
	{"enrollments", "enrollment", enrollments, []fact.Kind{fact.KindPod}, false},
	{"pods", "pod", workloads, []fact.Kind{fact.KindPod}, false},
	{"workloadentries", "workloadentry", workloads, []fact.Kind{fact.KindWorkloadEntry}, false},
	{"serviceentries", "serviceentry", services, []fact.Kind{fact.KindServiceEntry}, true},
	{"authorizationpolicies", "authorizationpolicy", policies, []fact.Kind{fact.KindAuthorizationPolicy}, false},
	{"peerauthentications", "peerauthentication", policies, []fact.Kind{fact.KindPeerAuthentication}, false},
}

func kindNames() (names []string) {
	for _, k := range resourceKinds {
		names = append(names, k.plural)
	}
	return names
}

// kindNamed takes kubectl's spellings too. It returns nil for an unknown word.
func kindNamed(word string) *kind {
	word = strings.ToLower(cmp.Or(string(ask.KindOf(word)), word))
	for _, k := range resourceKinds {
		if word == k.plural || word == k.singular {
			return k
		}
	}
	return nil
}

// has picks the kind out of the resources of its type.
func (k *kind) has(r client.Resource) bool {
	return k.is(r) && (len(k.sources) > 1 || slices.ContainsFunc(sourcesOf(r), func(key fact.Key) bool { return key.Kind == k.sources[0] }))
}

// An object is any of the four messages.
type object interface {
	GetNamespace() string
	GetName() string
}

func objectOf(r client.Resource) object { return r.Message().(object) }

// sourcesOf returns the objects that a resource may be made from: at least one.
func sourcesOf(r client.Resource) []fact.Key {
	key := fact.Key{Kind: fact.KindPod, Namespace: objectOf(r).GetNamespace(), Name: objectOf(r).GetName()}
	switch {
	case r.Workload != nil: // its uid is "cluster/group/kind/namespace/name"
		if parts := strings.Split(r.Workload.GetUid(), "/"); len(parts) >= 5 {
			key.Kind = fact.Kind(parts[2])
		}
	case r.Service != nil:
		if key.Kind = fact.KindServiceEntry; strings.HasPrefix(r.Service.GetHostname(), key.Name+"."+key.Namespace+".svc.") {
			return []fact.Key{key, {Kind: fact.KindService, Namespace: key.Namespace, Name: key.Name}}
		}
	case r.Authorization != nil: // no object's name has an underscore
		if key.Kind = fact.KindAuthorizationPolicy; strings.Contains(key.Name, "converted_") {
			key.Kind, key.Name = fact.KindPeerAuthentication, strings.TrimPrefix(key.Name, "converted_peer_authentication_")
		}
	}
	return []fact.Key{key}
}

func workloadCells(r client.Resource, v *view) []string {
	w := r.Workload
	protocol := w.GetTunnelProtocol().String()
	if w.GetTunnelProtocol() == workload.TunnelProtocol_NONE {
		protocol = "TCP"
	}
	return []string{
		cmp.Or(ask.Join(w.GetAddresses(), ipText), w.GetHostname()),
		w.GetNode(),
		w.GetStatus().String(),
		protocol,
		waypointText(w.GetWaypoint()),
		ask.Join(slices.Sorted(maps.Keys(w.GetServices())), shortService),
		v.policiesText(w),
		cmp.Or(w.GetTrustDomain(), "cluster.local") + "/ns/" + w.GetNamespace() + "/sa/" + cmp.Or(w.GetServiceAccount(), "default"),
		w.GetWorkloadName(),
		w.GetClusterId(),
		w.GetNetwork(),
	}
}

func serviceCells(r client.Resource, v *view) []string {
	s := r.Service
	ports := ask.Join(s.GetPorts(), func(p *workload.Port) string {
		if target := p.GetTargetPort(); target != 0 && target != p.GetServicePort() {
			return fmt.Sprintf("%d:%d", p.GetServicePort(), target)
		}
		return fmt.Sprint(p.GetServicePort())
	})
	endpoints := ""
	if v.wide {
		n := v.endpoints()[r.Name]
		endpoints = fmt.Sprintf("%d/%d", n[0], n[1])
	}
	return []string{s.GetHostname(), ask.Join(s.GetAddresses(), addressText), ports, waypointText(s.GetWaypoint()), endpoints}
}

func policyCells(r client.Resource, _ *view) []string {
	p := r.Authorization
	var ports []string
	for _, g := range p.GetGroups() {
		for _, rules := range g.GetRules() {
			for _, m := range rules.GetMatches() {
				for _, port := range m.GetDestinationPorts() {
					ports = append(ports, fmt.Sprint(port))
				}
				for _, port := range m.GetNotDestinationPorts() {
					ports = append(ports, fmt.Sprint("!", port))
				}
			}
		}
	}
	slices.Sort(ports)
	// A group on the wire is a rule in an AuthorizationPolicy.
	return []string{actionText(p), p.GetScope().String(), strconv.Itoa(len(p.GetGroups())), string(sourcesOf(r)[0].Kind), strings.Join(slices.Compact(ports), ",")}
}

func enrollmentCells(r client.Resource, _ *view) []string {
	e := r.Enrollment
	return []string{e.GetNode(), strings.Join(e.GetIps(), ","), e.GetMode().String(), e.GetReason(), e.GetServiceAccount(), e.GetRedirection()}
}

func ipText(raw []byte) string {
	if ip, ok := netip.AddrFromSlice(raw); ok {
		return ip.String()
	}
	return fmt.Sprintf("0x%x", raw)
}

func addressText(a *workload.NetworkAddress) string {
	if a.Length != nil {
		return fmt.Sprintf("%s/%d", ipText(a.GetAddress()), a.GetLength())
	}
	return ipText(a.GetAddress())
}

func waypointText(g *workload.GatewayAddress) string {
	if a := g.GetAddress(); a != nil {
		return addressText(a)
	}
	if h := g.GetHostname(); h != nil {
		return shortService(h.GetNamespace() + "/" + h.GetHostname())
	}
	return ""
}

// shortService turns "shop/cart.shop.svc.cluster.local" into "shop/cart".
func shortService(key string) string {
	namespace, _, _ := strings.Cut(key, "/")
	short, _, _ := strings.Cut(key, "."+namespace+".svc.")
	return short
}
