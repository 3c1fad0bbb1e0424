package declared

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"istio.io/api/annotation"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/ambit-mesh/ambit/internal/base/spell"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// WaypointClass is the GatewayClass that istiod makes for waypoints.
const WaypointClass = "istio-waypoint"

// ManagedWaypoint is the value of the label gateway.istio.io/managed on what is made for a waypoint.
const ManagedWaypoint = "istio.io-mesh-controller"

// IsWaypoint reports whether some controller is known, or likely, to deploy a Gateway as a waypoint.
func (m *Mesh) IsWaypoint(g *fact.Gateway) bool {
	if class, ok := m.facts[fact.Key{Kind: fact.KindGatewayClass, Name: g.Class}].(*fact.GatewayClass); ok {
		return class.ForWaypoints || strings.Contains(g.Class, "waypoint")
	}
	// Other products name their classes in the same way.
	return g.Class == WaypointClass || strings.HasSuffix(g.Class, "-waypoint") && spell.Distance(g.Class, WaypointClass) > 2
}

func (b *builder) noteGatewayPod(p *fact.Pod) {
	if name, ok := p.Labels.Lookup(fact.LabelGatewayName); ok {
		b.gatewayPods[[2]string{p.Namespace, name}] = true
	}
}

// deployGateway makes the Service, the pod and the status that istiod would.
func (b *builder) deployGateway(d *watcher.Document) {
	written, isGateway := d.Object.(*gatewayv1.Gateway)
	f, inForce := b.facts[d.Key].(*fact.Gateway)
	if !isGateway || !inForce || d.Whole && (b.Live || len(written.Status.Conditions) > 0) {
		return // a cluster has had its say
	}
	isWaypoint := b.IsWaypoint(f)
	name, role, managed := d.Key.Name, "waypoint", ManagedWaypoint
	if !isWaypoint {
		class := b.documents[fact.Key{Kind: fact.KindGatewayClass, Name: f.Class}]
		if f.Class != "istio" && (class == nil || class.Unread || class.Object.(*gatewayv1.GatewayClass).Spec.ControllerName != "istio.io/gateway-controller") {
			return
		}
		name, role, managed = name+"-"+f.Class, "router", "istio.io-gateway-controller"
	}
	account := cmp.Or(written.Annotations[annotation.GatewayServiceAccount.Name], name)
	name = cmp.Or(written.Annotations[annotation.GatewayNameOverride.Name], name)

	gateway, service := *f, fact.Key{Kind: fact.KindService, Namespace: d.Key.Namespace, Name: name}
	if addresses := written.Spec.Addresses; len(addresses) > 1 || len(addresses) == 1 && addresses[0].Type != nil && *addresses[0].Type != gatewayv1.IPAddressType {
		// It names a deployment of its author's.
		if !f.Programmed {
			gateway.Programmed, gateway.Hostname = true, addresses[0].Value
			b.set(d.Key, &gateway)
		}
		return
	}
	if !f.Programmed {
		gateway.Programmed, gateway.Hostname = true, name+"."+d.Key.Namespace+".svc."+cmp.Or(b.opts.ClusterDomain, "cluster.local")
		b.set(d.Key, &gateway)
	}
	if b.gatewayPods[[2]string{d.Key.Namespace, d.Key.Name}] {
		if b.Live && written.Annotations[annotation.GatewayServiceAccount.Name] != "" {
			b.rollOutAccount(d.Key, account)
		}
		return
	}

	labels := map[string]string{
		fact.SidecarInject: "false", fact.LabelDataplaneMode: "none", "service.istio.io/canonical-name": name, "service.istio.io/canonical-revision": "latest",
	}
	if infra := written.Spec.Infrastructure; infra != nil && infra.Labels != nil {
		for key, value := range infra.Labels {
			labels[string(key)] = string(value)
		}
	} else {
		maps.Copy(labels, written.Labels)
	}
	labels[fact.LabelGatewayName], labels["gateway.networking.k8s.io/gateway-class-name"], labels[fact.LabelGatewayManaged] = d.Key.Name, f.Class, managed
	b.addPod(d.Key, name, b.template(d.Key.Namespace, name, &corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: labels},
		Spec:       corev1.PodSpec{ServiceAccountName: account, Containers: []corev1.Container{{Name: "istio-proxy", Args: []string{"proxy", role}}}},
	}, fact.Labels{}, nil))
	if b.facts[service] == nil {
		b.set(service, b.gatewayService(service, f, fact.NewLabels(labels), isWaypoint))
		b.owners[service] = d.Key
	}
}

// rollOutAccount gives the running pods that istiod made for a Gateway another account.
func (b *builder) rollOutAccount(gateway fact.Key, account string) {
	for key, f := range b.facts {
		if p, ok := f.(*fact.Pod); ok && key.Cluster == "" && p.Namespace == gateway.Namespace && p.ServiceAccount != account &&
			p.Labels.Get(fact.LabelGatewayName) == gateway.Name && p.Labels.Has(fact.LabelGatewayManaged) {
			pod := *p
			pod.PodTemplate = new(*p.PodTemplate)
			pod.ServiceAccount, b.owners[key] = account, gateway
			b.set(key, &pod)
		}
	}
}

func (b *builder) gatewayService(key fact.Key, g *fact.Gateway, labels fact.Labels, isWaypoint bool) *fact.Service {
	s := &fact.Service{
		Meta:     fact.ServiceMeta{Labels: labels.Only(fact.LabelGatewayManaged, fact.LabelUseWaypoint, fact.LabelWaypointNamespace)},
		Selector: labels.Only(fact.LabelGatewayName), IPs: b.address(key.String()), Families: []corev1.IPFamily{corev1.IPv4Protocol},
	}
	if isWaypoint && g.IP.Is4() {
		s.IPs[0] = g.IP
	}
	for _, l := range g.Listeners {
		if !slices.ContainsFunc(s.Ports, func(p fact.ServicePort) bool { return p.Number == l.Port }) {
			s.Ports = append(s.Ports, fact.ServicePort{Name: strings.ToLower(l.Protocol), Number: l.Port, Target: l.Port, Transport: corev1.ProtocolTCP})
		}
	}
	return s
}
