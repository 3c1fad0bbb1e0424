package clustergen

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// Remotes are the IDs of a Mesh's remote clusters.
var Remotes = []string{"east", "west"}

var meshNetworks = []string{"net-1", "net-2", "net-3"}

const (
	labelGlobal = "istio.io/global"
	// commonService is alike in every cluster that has it.
	commonService = "common"
)

// A Mesh is the history of a local cluster and two remote ones, which join and leave.
type Mesh struct {
	// Clusters has the local one under "".
	Clusters map[string]*Cluster
	// Members has the remote clusters that have joined.
	Members map[string]bool
	ties    bool
}

// NewMesh returns an empty mesh, which its first Step populates. Without ties it never has what
// istiod decides by chance: two gateways into one network, or remote copies of a Service that differ.
func NewMesh(seed uint64, ties bool) *Mesh {
	m := &Mesh{Clusters: map[string]*Cluster{"": New(seed)}, Members: map[string]bool{}, ties: ties}
	m.Clusters[""].inMesh = true
	for i, id := range Remotes {
		c := New(seed + uint64(i+1)<<32)
		c.inMesh, c.generators = true, slices.DeleteFunc(slices.Clone(generators), func(g generator) bool { return !slices.Contains(kinds.Remote, kinds.Named(g.name)) })
		if m.Clusters[id], m.Members[id] = c, true; !ties {
			c.serviceNames = [][]string{{"web", "api", "wp-1"}, {"db", "cache"}}[i]
		}
	}
	return m
}

// Step returns the changes of each cluster that has any. It may alter Members too.
func (m *Mesh) Step() map[string][]Change {
	local, ids := m.Clusters[""], slices.Sorted(maps.Keys(m.Clusters))
	first := len(local.objects) == 0
	for _, c := range m.Clusters {
		c.changes = nil
	}
	switch n := local.rand.IntN(100); {
	case first:
		for _, id := range ids {
			m.Clusters[id].Step()
			m.Clusters[id].changeCommonService()
		}
		for _, network := range meshNetworks {
			m.moveGateway(network)
		}
	case n < 4:
		id := pick(local, Remotes...)
		m.Members[id] = !m.Members[id] || local.chance(60)
	case n < 12:
		m.moveGateway(pick(local, meshNetworks...))
	case n < 16:
		m.Clusters[pick(local, ids...)].changeCommonService()
	case n < 20:
		c := m.Clusters[pick(local, ids...)]
		ns := c.objects[fact.Key{Kind: fact.KindNamespace, Name: systemNamespace}].DeepCopyObject().(*corev1.Namespace)
		c.setNetwork(ns)
		c.put(ns)
	default:
		for _, id := range some(local, 1, 2, ids...) {
			m.Clusters[id].Step()
		}
	}
	changes := map[string][]Change{}
	for id, c := range m.Clusters {
		if len(c.changes) > 0 {
			changes[id] = c.changes
		}
	}
	return changes
}

func (c *Cluster) setNetwork(ns *corev1.Namespace) {
	if !c.inMesh {
		c.set(&ns.Labels, fact.LabelNetwork, 40, networks...)
	} else {
		c.set(&ns.Labels, fact.LabelNetwork, 92, "net-1", "net-1", "net-1", "net-2", "net-2", "net-3")
	}
}

// scopeText draws the mesh's serviceScopeConfigs.
func (c *Cluster) scopeText() string {
	const labelled = "{scope: GLOBAL, servicesSelector: {matchExpressions: [{key: " + labelGlobal + `, operator: In, values: ["true"]}]}}`
	if !c.inMesh {
		return ""
	}
	return "\n" + maybe(c, 95, "serviceScopeConfigs: ["+labelled+"]", "serviceScopeConfigs: ["+labelled+"]", "serviceScopeConfigs: [{scope: GLOBAL}]",
		"serviceScopeConfigs: [{scope: LOCAL}, {scope: GLOBAL, namespaceSelector: {matchLabels: {team: red}}}]",
		"serviceScopeConfigs: [{scope: GLOBAL, servicesSelector: {matchExpressions: [{key: a, operator: Odd}]}}, "+labelled+"]")
}

func (c *Cluster) changeCommonService() {
	s := &corev1.Service{ObjectMeta: metav1.ObjectMeta{
		Namespace: "ns-a", Name: commonService, Labels: map[string]string{labelGlobal: "true", fact.LabelUseWaypoint: "none"},
	}}
	s.Spec = corev1.ServiceSpec{
		Type: corev1.ServiceTypeClusterIP, Selector: map[string]string{"app": "web"}, TrafficDistribution: new("PreferClose"),
		Ports: []corev1.ServicePort{{Name: "http", Port: 80, Protocol: corev1.ProtocolTCP, TargetPort: intstr.FromInt32(8080)}},
	}
	setVIPs(s, []string{fmt.Sprint("10.96.1.", 8+c.rand.IntN(4))}, corev1.IPv4Protocol)
	if c.common != nil {
		c.changes = append(c.changes, Change{Object: c.common, Deleted: true})
	}
	if c.common = nil; c.chance(75) {
		c.common = s
		c.createAside(s, corev1.SchemeGroupVersion.WithKind(string(fact.KindService)))
	}
}

// moveGateway replaces a network's gateway with another, in any cluster, or with none.
func (m *Mesh) moveGateway(network string) {
	local, ids := m.Clusters[""], slices.Sorted(maps.Keys(m.Clusters))
	chosen := pick(local, ids...)
	for _, id := range ids {
		if c := m.Clusters[id]; c.gateways[network] != nil && (id == chosen || !m.ties || local.chance(30)) {
			c.changes = append(c.changes, Change{Object: c.gateways[network], Deleted: true})
			delete(c.gateways, network)
		}
	}
	c := m.Clusters[chosen]
	if c.chance(10) {
		return
	}
	g := &gatewayv1.Gateway{ObjectMeta: metav1.ObjectMeta{Namespace: pick(c, systemNamespace, systemNamespace, "ns-a"), Name: "to-" + network}}
	c.set(&g.Labels, fact.LabelNetwork, 95, network)
	c.set(&g.Annotations, "gateway.istio.io/service-account", 30, "edge", "")
	if g.Spec.GatewayClassName = fact.ClassEastWest; (chosen == "") == c.chance(92) {
		g.Spec.GatewayClassName = fact.ClassRemote
	}
	terminate := &gatewayv1.ListenerTLSConfig{Options: map[gatewayv1.AnnotationKey]gatewayv1.AnnotationValue{"gateway.istio.io/tls-terminate-mode": "ISTIO_MUTUAL"}}
	g.Spec.Listeners = []gatewayv1.Listener{
		{Name: "http", Port: 80, Protocol: "HTTP"},
		{Name: "mesh", Port: pick[gatewayv1.PortNumber](c, 15008, 15008, 15443), Protocol: "HBONE", TLS: maybe(c, 92, terminate)},
	}
	hostname := gatewayv1.GatewayStatusAddress{Type: new(gatewayv1.HostnameAddressType), Value: network + ".example.com"}
	ip := gatewayv1.GatewayStatusAddress{Type: new(gatewayv1.IPAddressType), Value: pick(c, "198.51.100.1", "198.51.100.2", "2001:db8::7")}
	if g.Status.Addresses = some(c, 1, 2, hostname, ip); !m.ties {
		g.Status.Addresses = g.Status.Addresses[:1]
	}
	if c.gateways == nil {
		c.gateways = map[string]object{}
	}
	c.gateways[network] = g
	c.createAside(g, gatewayVersion.WithKind(string(fact.KindGateway)))
}
