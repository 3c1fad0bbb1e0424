package pushgen_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

func targeting(path, kind, name string) string {
	return doc("AuthorizationPolicy "+path, "", "spec: {action: DENY, rules: [{}], targetRefs: [{kind: "+kind+", name: "+name+"}]}")
}

// failing returns what ztunnel fails the calls to, because no resource has the hostname of its waypoint.
func (m mesh) failing() (names []string) {
	add := func(name string, waypoint *workload.GatewayAddress) {
		if host := waypoint.GetHostname(); host != nil && m.Services[host.GetNamespace()+"/"+host.GetHostname()] == nil {
			names = append(names, name)
		}
	}
	for _, s := range m.Services {
		add("service "+s.GetName(), s.GetWaypoint())
	}
	for _, w := range m.Workloads {
		add("workload "+w.GetName(), w.GetWaypoint())
	}
	slices.Sort(names)
	return names
}

func TestCallsFailRatherThanSkipAWaypointsPolicies(t *testing.T) {
	bound, unbound := webPod+serviceDoc(useWaypoint, "{port: 80}"), webPod+serviceDoc("", "{port: 80}")
	misspelt := webPod + serviceDoc("labels: {istio.io/use-waypoint: pw}", "{port: 80}")
	byNamespace := unbound + doc("Namespace shop", useWaypoint, "")
	onService, onGateway := targeting("shop/p", "Service", "web"), targeting("shop/p", "Gateway", "wp")
	ready := waypointDoc("shop/wp", "service", waypointIP)
	service, pod := []string{"service web"}, []string{"workload web"}
	for name, c := range map[string]struct {
		objects, policy string
		failing         []string
	}{
		"no Gateway":                  {bound, onService, service},
		"no address":                  {bound + waypointDoc("shop/wp", "service", ""), onService, service},
		"an address of no use":        {bound + waypointDoc("shop/wp", "service", "{type: NamedAddress, value: x}"), onService, service},
		"the wrong kind of traffic":   {bound + waypointDoc("shop/wp", "workload", waypointIP), onService, service},
		"a misspelt label":            {misspelt + ready, onService, service},
		"a misspelt key":              {webPod + serviceDoc("labels: {istio.io/use-waypont: wp}", "{port: 80}") + ready, onService, service},
		"an annotation":               {webPod + serviceDoc("annotations: {istio.io/use-waypoint: wp}", "{port: 80}") + ready, onGateway, service},
		"a namespace's misspelt key":  {unbound + doc("Namespace shop", "labels: {istio.io/use_waypoint: wp}", "") + ready, onService, service},
		"a policy on the Gateway":     {bound, onGateway, service},
		"that, with a misspelt label": {misspelt + ready, onGateway, service},
		"a policy on the class":       {bound, targeting("istio-system/p", "GatewayClass", "istio-waypoint"), service},
		"the older targetRef":         {bound, authzDoc("targetRef: {kind: Service, name: web}"), service},
		"CUSTOM":                      {bound, strings.Replace(onService, "DENY", "CUSTOM", 1), service},
		"a namespace that is not admitted": {webPod + waypointDoc("infra/wp", "all", waypointIP) +
			serviceDoc("labels: {istio.io/use-waypoint: wp, istio.io/use-waypoint-namespace: infra}", "{port: 80}"), targeting("infra/p", "Gateway", "wp"), service},
		"a ServiceEntry": {webPod + doc("ServiceEntry shop/web", useWaypoint, "spec: {hosts: [a.example], addresses: [192.0.2.1], workloadSelector: {labels: {app: web}}}"),
			targeting("shop/p", "ServiceEntry", "web"), service},
		"a pod":                                 {podDoc(useWaypoint), onGateway, pod},
		"a namespace, by the service":           {byNamespace, onService, service},
		"a namespace, by the Gateway":           {byNamespace, onGateway, slices.Concat(service, pod)},
		"a namespace's waypoint, not yet ready": {byNamespace + waypointDoc("shop/wp", "service", ""), onGateway, service},

		"a waypoint that is well":               {bound + ready, onService, nil},
		"a namespace's waypoint for services":   {byNamespace + ready, onGateway, nil},
		"a namespace's waypoint for workloads":  {byNamespace + waypointDoc("shop/wp", "workload", waypointIP), onGateway, nil},
		"a policy on another Service":           {bound, targeting("shop/p", "Service", "db"), nil},
		"a policy in another namespace":         {bound, targeting("other/p", "Gateway", "wp"), nil},
		"a policy on the class, outside a root": {bound, targeting("shop/p", "GatewayClass", "istio-waypoint"), nil},
		"AUDIT":                                 {bound, strings.Replace(onService, "DENY", "AUDIT", 1), nil},
		"a policy on an ingress gateway": {bound + doc("Gateway shop/in", "", "spec: {gatewayClassName: istio, listeners: [{name: a, port: 80, protocol: HTTP}]}"),
			targeting("shop/p", "Gateway", "in"), nil},
		"the waypoint's own pod": {podDoc("labels: {gateway.networking.k8s.io/gateway-name: wp}") + doc("Namespace shop", useWaypoint, ""), onGateway, nil},
	} {
		t.Run(name, func(t *testing.T) {
			if got := newMesh(t, false, c.objects+c.policy).failing(); len(got) > 0 {
				t.Errorf("as istiod, calls to %v fail", got)
			}
			m, policy := newMesh(t, true, c.objects), fixture.YAML(t, c.policy)
			m.apply(policy)
			if got := m.failing(); !slices.Equal(got, c.failing) || len(m.Policies) > 0 {
				t.Errorf("calls to %v fail, want %v; policies: %v", got, c.failing, m.Policies)
			}
			touched := m.gen.Touched(10)
			listed := slices.ContainsFunc(m.gen.Findings(), func(f fact.Finding) bool {
				return f.Code == "waypoint-unavailable" && f.Closed && slices.Equal(touched[f].Workloads, []string{"Pod shop/web"})
			})
			if listed != (len(c.failing) > 0) {
				t.Errorf("got the findings %+v, touching %v", m.gen.Findings(), touched)
			}
			if m.apply(withoutFacts(policy)); len(m.failing()) > 0 {
				t.Errorf("with the policy gone, calls to %v fail", m.failing())
			}
		})
	}
}

func TestABadAddressDoesNotTakeAnEntryFromItsWaypoint(t *testing.T) {
	entry := func(metadata string) string {
		return waypointDoc("shop/wp", "service", waypointIP) +
			doc("ServiceEntry shop/a", metadata, "spec: {hosts: [a.example], addresses: [192.0.2.1, '192.0.2.2 ', 192.0.2.300]}")
	}
	if s := newMesh(t, true, entry(useWaypoint)).Services["shop/a.example"]; len(s.GetAddresses()) != 2 || s.GetWaypoint() == nil {
		t.Errorf("got %v, want two addresses and the waypoint", s)
	}
	if len(newMesh(t, true, entry("")).Services)+len(newMesh(t, false, entry(useWaypoint)).Services) > 0 {
		t.Error("it is served with no waypoint, or as istiod")
	}
}
