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
	"github.com/ambit-mesh/ambit/proto/istio/workload"
)

// A kind is something that get lists.
type kind struct {
	plural, singular string
	xdsType          client.Type
	// has picks the kind out of the resources of its type.
	has func(client.Resource) bool
	// columns and cells follow the namespace and name.
	columns []string
	cells   func(client.Resource) []string
}

var resourceKinds = []kind{
	{
		"workloads", "workload", client.Address,
		func(r client.Resource) bool { return r.Workload != nil },
		[]string{"ADDRESSES", "NODE", "STATUS", "PROTOCOL", "WAYPOINT", "SERVICES", "POLICIES"}, workloadCells,
	},
	{
		"services", "service", client.Address,
		func(r client.Resource) bool { return r.Service != nil },
		[]string{"HOSTNAME", "ADDRESSES", "PORTS", "WAYPOINT"}, serviceCells,
	},
	{
		"policies", "policy", client.Authorization,
		func(r client.Resource) bool { return r.Authorization != nil },
		[]string{"ACTION", "SCOPE", "RULES"}, policyCells,
	},
	{
		"enrollments", "enrollment", client.Enrollment,
		func(r client.Resource) bool { return r.Enrollment != nil },
		[]string{"NODE", "IPS", "MODE", "REASON"}, enrollmentCells,
	},
}

// An object is any of the four messages.
type object interface {
	GetNamespace() string
	GetName() string
}

func objectOf(r client.Resource) object { return r.Message().(object) }

func workloadCells(r client.Resource) []string {
	w := r.Workload
	protocol := w.GetTunnelProtocol().String()
	if w.GetTunnelProtocol() == workload.TunnelProtocol_NONE {
		protocol = "TCP"
	}
	return []string{
		cmp.Or(join(w.GetAddresses(), ipText), w.GetHostname()),
		w.GetNode(),
		w.GetStatus().String(),
		protocol,
		waypointText(w.GetWaypoint()),
		join(slices.Sorted(maps.Keys(w.GetServices())), shortService),
		strings.Join(w.GetAuthorizationPolicies(), ","),
	}
}

func serviceCells(r client.Resource) []string {
	s := r.Service
	ports := join(s.GetPorts(), func(p *workload.Port) string {
		if target := p.GetTargetPort(); target != 0 && target != p.GetServicePort() {
			return fmt.Sprintf("%d:%d", p.GetServicePort(), target)
		}
		return fmt.Sprint(p.GetServicePort())
	})
	return []string{s.GetHostname(), join(s.GetAddresses(), addressText), ports, waypointText(s.GetWaypoint())}
}

func policyCells(r client.Resource) []string {
	p := r.Authorization
	action := p.GetAction().String()
	if p.GetDryRun() {
		action += "(dry-run)"
	}
	// A group on the wire is a rule in an AuthorizationPolicy.
	return []string{action, p.GetScope().String(), strconv.Itoa(len(p.GetGroups()))}
}

func enrollmentCells(r client.Resource) []string {
	e := r.Enrollment
	return []string{e.GetNode(), strings.Join(e.GetIps(), ","), e.GetMode().String(), e.GetReason()}
}

func join[T any](items []T, text func(T) string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = text(item)
	}
	return strings.Join(texts, ",")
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
