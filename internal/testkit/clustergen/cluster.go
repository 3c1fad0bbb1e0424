package clustergen

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

var gatewayVersion = schema.GroupVersion(gatewayv1.GroupVersion)

// missing returns the first of the names that no object of a cluster-wide kind has.
func (c *Cluster) missing(kind fact.Kind, names ...string) (metav1.ObjectMeta, bool) {
	for _, name := range names {
		if c.objects[fact.Key{Kind: kind, Name: name}] == nil {
			return metav1.ObjectMeta{Name: name}, true
		}
	}
	return metav1.ObjectMeta{}, false
}

func (c *Cluster) createNamespace() {
	if meta, ok := c.missing(fact.KindNamespace, namespaces...); ok {
		meta.Labels = map[string]string{corev1.LabelMetadataName: meta.Name}
		ns := &corev1.Namespace{ObjectMeta: meta}
		c.varyNamespace(ns)
		c.create(ns, corev1.SchemeGroupVersion)
	}
}

func (c *Cluster) editNamespace(ns *corev1.Namespace) {
	c.varyNamespace(ns)
	c.put(ns)
}

func (c *Cluster) varyNamespace(ns *corev1.Namespace) {
	c.vary(ns,
		func() { c.waypointLabels(&ns.Labels, 55) },
		func() { c.serviceMeta(&ns.ObjectMeta) },
		func() { c.set(&ns.Labels, fact.LabelDataplaneMode, 70, "ambient", "ambient", "ambient", "none") },
		func() { c.set(&ns.Labels, "team", 85, "red", "red", "blue") },
		func() { c.setNetwork(ns) },
	)
}

func (c *Cluster) createMesh() {
	name := pick(c, "istio", "istio", "istio", "istio-other")
	if c.inMesh { // without it, no Service is global
		name = "istio"
	}
	cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: systemNamespace, Name: name}}
	if c.objects[kinds.KeyOf(cm)] == nil {
		c.set(&cm.Data, "mesh", 95, c.meshText())
		c.create(cm, corev1.SchemeGroupVersion)
	}
}

func (c *Cluster) editMesh(cm *corev1.ConfigMap) {
	c.set(&cm.Data, "mesh", 95, c.meshText())
	c.put(cm)
}

func (c *Cluster) meshText() string {
	return strings.Join([]string{
		maybe(c, 25, "trustDomain: example.org", "trustDomain: cluster.local"),
		maybe(c, 10, "trustDomainAliases: [old.example.org]"),
		maybe(c, 25, "rootNamespace: ns-a", "rootNamespace: ns-b"),
		maybe(c, 25,
			"discoverySelectors: [{matchLabels: {team: red}}]",
			"discoverySelectors: [{matchLabels: {team: blue}}, {matchLabels: {istio.io/dataplane-mode: ambient}}]",
			"discoverySelectors: [{matchExpressions: [{key: team, operator: Exists}]}]",
			"discoverySelectors: [{matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [ns-b, istio-system]}]}]",
			"discoverySelectors: [{}]"),
		maybe(c, 30,
			"serviceEntryVisibility: {defaultVisibility: NAMESPACE}",
			"serviceEntryVisibility: {policies: [{visibility: NONE, matchingRules: [{namespaceSelector: {matchLabels: {team: blue}}}]}]}",
			"serviceEntryVisibility: {defaultVisibility: NAMESPACE, policies: [{visibility: PUBLIC, matchingRules: [{namespaceSelector: {matchLabels: {team: red}}}]}]}"),
	}, "\n") + c.scopeText()
}

func (c *Cluster) createNode() {
	if meta, ok := c.missing(fact.KindNode, nodes...); ok {
		node := &corev1.Node{ObjectMeta: meta}
		c.varyNode(node)
		c.create(node, corev1.SchemeGroupVersion)
	}
}

func (c *Cluster) editNode(node *corev1.Node) {
	c.varyNode(node)
	c.put(node)
}

func (c *Cluster) varyNode(node *corev1.Node) {
	c.vary(node,
		func() { c.set(&node.Labels, corev1.LabelTopologyRegion, 70, "east", "west") },
		func() { c.set(&node.Labels, corev1.LabelTopologyZone, 70, "zone-1", "zone-2", "") },
		func() { c.set(&node.Labels, "topology.istio.io/subzone", 30, "rack-1", "rack-2") },
	)
}

func (c *Cluster) createRuntimeClass() {
	class := &nodev1.RuntimeClass{ObjectMeta: metav1.ObjectMeta{Name: "sandboxed"}, Handler: pick(c, "runc", "kata")}
	c.create(class, nodev1.SchemeGroupVersion)
}

func (c *Cluster) createGatewayClass() {
	if meta, ok := c.missing(fact.KindGatewayClass, "istio-waypoint", "custom"); ok {
		class := &gatewayv1.GatewayClass{ObjectMeta: meta, Spec: gatewayv1.GatewayClassSpec{ControllerName: "example.org/controller"}}
		c.waypointSettings(&class.ObjectMeta, 60)
		c.create(class, gatewayVersion)
	}
}

func (c *Cluster) editGatewayClass(class *gatewayv1.GatewayClass) {
	c.waypointSettings(&class.ObjectMeta, 60)
	c.put(class)
}

func (c *Cluster) waypointSettings(m *metav1.ObjectMeta, percent int) {
	c.set(&m.Labels, fact.LabelWaypointFor, percent, "all", "all", "all", "all", "all", "service", "workload", "none", "")
	c.set(&m.Annotations, fact.AnnotationInboundBinding, 30, "PROXY", "PROXY/15088", "NONE", "NONE/15088", "PROXY/x", "proxy", "PROXY/1/2", "")
}

func (c *Cluster) createGateway() {
	gateway := &gatewayv1.Gateway{ObjectMeta: c.meta(fact.KindGateway, gatewayNames...)}
	c.varyGateway(gateway)
	c.create(gateway, gatewayVersion)
}

func (c *Cluster) editGateway(gateway *gatewayv1.Gateway) {
	c.varyGateway(gateway)
	c.put(gateway)
}

func (c *Cluster) varyGateway(g *gatewayv1.Gateway) {
	c.vary(g,
		func() {
			g.Spec.GatewayClassName = pick[gatewayv1.ObjectName](c, "istio-waypoint", "istio-waypoint", "custom", "missing")
		},
		func() { c.waypointSettings(&g.ObjectMeta, 70) },
		func() {
			hbone := gatewayv1.Listener{Name: "mesh", Port: 15008, Protocol: "HBONE"}
			proxy := gatewayv1.Listener{Name: "proxy", Port: 15088, Protocol: "istio.io/PROXY"}
			http := gatewayv1.Listener{Name: "http", Port: 80, Protocol: "HTTP"}
			g.Spec.Listeners = pick(c, []gatewayv1.Listener{hbone}, []gatewayv1.Listener{hbone}, some(c, 1, 3, hbone, proxy, http))
			for i := range g.Spec.Listeners {
				g.Spec.Listeners[i].AllowedRoutes = &gatewayv1.AllowedRoutes{Namespaces: c.routeNamespaces()}
			}
		},
		func() {
			hostname := gatewayv1.GatewayStatusAddress{Type: new(gatewayv1.HostnameAddressType), Value: g.Name + "." + g.Namespace + ".svc.cluster.local"}
			ip := gatewayv1.GatewayStatusAddress{Type: new(gatewayv1.IPAddressType), Value: pick(c, "10.96.0.11", "10.96.0.12", "fd00:10:96::11")}
			named := gatewayv1.GatewayStatusAddress{Type: new(gatewayv1.NamedAddressType), Value: "pool"}
			g.Status.Addresses = maybe(c, 90, some(c, 1, 2, hostname, ip), some(c, 1, 3, hostname, ip, named))
		},
	)
}

func (c *Cluster) routeNamespaces() *gatewayv1.RouteNamespaces {
	from := pick(c, gatewayv1.NamespacesFromAll, gatewayv1.NamespacesFromAll, gatewayv1.NamespacesFromSame, gatewayv1.NamespacesFromSelector)
	admitted := &gatewayv1.RouteNamespaces{From: &from}
	if from == gatewayv1.NamespacesFromSelector {
		admitted.Selector = maybe(c, 90, &metav1.LabelSelector{MatchLabels: map[string]string{"team": "red"}}, &metav1.LabelSelector{
			MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "team", Operator: metav1.LabelSelectorOpNotIn, Values: []string{"blue"}}},
		})
	}
	return admitted
}
