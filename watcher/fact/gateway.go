package fact

import (
	"fmt"
	"net/netip"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// A Gateway is a possible waypoint, or a way into a network.
type Gateway struct {
	Class string
	// Settings has those of a GatewayClass that the Gateway overrides.
	Settings GatewayClass
	// Programmed says that its status has an address of any type.
	Programmed bool
	// Hostname and IP are the first status addresses of these types.
	Hostname  string
	IP        netip.Addr
	Listeners []Listener
	// Network is nil unless it leads into one.
	Network *NetworkGateway
	Applied Applied
}

// WaypointController is the controllerName of a class of waypoints.
const WaypointController = "istio.io/mesh-controller"

// A GatewayClass holds defaults for its waypoints. A nil field is not set.
type GatewayClass struct {
	TrafficType    *string
	InboundBinding *string
	// ForWaypoints says that its controller is that of Istio's waypoints.
	ForWaypoints bool
}

// A Listener is a port of a Gateway, with the namespaces that may use it.
type Listener struct {
	Port     uint32
	Protocol string
	// Namespaces is nil when only the Gateway's own namespace is admitted.
	Namespaces labels.Selector
}

// ReadGatewayClass returns a *GatewayClass.
func (Reader) ReadGatewayClass(c *gatewayv1.GatewayClass) (Fact, error) {
	f := newGatewayClass(&c.ObjectMeta)
	f.ForWaypoints = c.Spec.ControllerName == WaypointController
	return f, nil
}

func newGatewayClass(m *metav1.ObjectMeta) *GatewayClass {
	f := &GatewayClass{}
	if v, ok := m.Labels[LabelWaypointFor]; ok {
		f.TrafficType = &v
	}
	if v, ok := m.Annotations[AnnotationInboundBinding]; ok {
		f.InboundBinding = &v
	}
	return f
}

// ReadGateway returns a *Gateway.
func (Reader) ReadGateway(g *gatewayv1.Gateway) (Fact, error) {
	network, err := readNetworkGateway(g)
	if err != nil {
		return nil, err
	}
	f := &Gateway{
		Network:    network,
		Class:      string(g.Spec.GatewayClassName),
		Settings:   *newGatewayClass(&g.ObjectMeta),
		Programmed: len(g.Status.Addresses) > 0,
		Applied:    appliedKeys(g.Annotations, g.ManagedFields, pick(g.Labels, LabelWaypointFor), Labels{}),
	}
	for _, a := range g.Status.Addresses {
		kind := ptr.Deref(a.Type, gatewayv1.IPAddressType)
		if kind == gatewayv1.HostnameAddressType && f.Hostname == "" && len(a.Value) <= validation.DNS1123SubdomainMaxLength {
			f.Hostname = a.Value
		} else if kind == gatewayv1.IPAddressType && !f.IP.IsValid() {
			f.IP, _ = netip.ParseAddr(a.Value) // one that does not parse is passed over
		}
	}
	for _, l := range g.Spec.Listeners {
		namespaces, err := admitted(l.AllowedRoutes)
		if err != nil {
			if l.Protocol == "HBONE" || l.Protocol == "istio.io/PROXY" {
				return nil, fmt.Errorf("listener %q: %w", l.Name, err)
			}
			// A fault in a listener for routes must not take the waypoint away.
			namespaces = labels.Nothing()
		}
		f.Listeners = append(f.Listeners, Listener{uint32(l.Port), string(l.Protocol), namespaces})
	}
	return f, nil
}

func admitted(routes *gatewayv1.AllowedRoutes) (labels.Selector, error) {
	if routes == nil || routes.Namespaces == nil {
		return nil, nil
	}
	switch ptr.Deref(routes.Namespaces.From, gatewayv1.NamespacesFromSame) {
	case gatewayv1.NamespacesFromAll:
		return labels.Everything(), nil
	case gatewayv1.NamespacesFromSelector:
		return metav1.LabelSelectorAsSelector(routes.Namespaces.Selector)
	default:
		return nil, nil
	}
}
