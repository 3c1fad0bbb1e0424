package fact

import (
	"cmp"
	"fmt"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	securityv1 "istio.io/client-go/pkg/apis/security/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// A Reader turns objects into facts, as one Istio revision sees them. The zero
// value reads for an installation in istio-system that has no revision.
type Reader struct {
	// SystemNamespace holds the mesh ConfigMap.
	SystemNamespace string
	// Revision, when set, hides Istio objects that are labelled for another.
	Revision string
	// MatchIstiod reads exactly as istiod does, even where that drops a policy. It is --strict-policy=false.
	MatchIstiod bool
	// RequireMesh says that the mesh ConfigMap must exist, so that its absence does not mean the defaults.
	RequireMesh bool
}

// MeshKey names the mesh ConfigMap.
func (r Reader) MeshKey() Key {
	key := Key{KindMesh, cmp.Or(r.SystemNamespace, "istio-system"), "istio"}
	if r.Revision != "" && r.Revision != "default" {
		key.Name += "-" + r.Revision
	}
	return key
}

// KeyOf names an object of one of the v1 types that Read takes. The Kind is
// empty for any other.
func KeyOf(obj metav1.Object) Key {
	key := Key{Namespace: obj.GetNamespace(), Name: obj.GetName()}
	switch obj.(type) {
	case *corev1.Pod:
		key.Kind = KindPod
	case *corev1.Service:
		key.Kind = KindService
	case *discoveryv1.EndpointSlice:
		key.Kind = KindEndpointSlice
	case *corev1.ConfigMap:
		key.Kind = KindMesh
	case *securityv1.AuthorizationPolicy:
		key.Kind = KindAuthorizationPolicy
	case *securityv1.PeerAuthentication:
		key.Kind = KindPeerAuthentication
	case *networkingv1.ServiceEntry:
		key.Kind = KindServiceEntry
	case *networkingv1.WorkloadEntry:
		key.Kind = KindWorkloadEntry
	case *gatewayv1.Gateway:
		key.Kind = KindGateway
	case *gatewayv1.GatewayClass:
		key.Kind, key.Namespace = KindGatewayClass, ""
	case *corev1.Namespace:
		key.Kind, key.Namespace = KindNamespace, ""
	case *corev1.Node:
		key.Kind, key.Namespace = KindNode, ""
	case *nodev1.RuntimeClass:
		key.Kind, key.Namespace = KindRuntimeClass, ""
	}
	return key
}

// Read summarises an object to which the API's defaults have been applied, and
// which the caller will not change afterwards. It returns nil for an object
// that has no effect on the mesh, such as a finished pod, and an error for one
// that cannot be understood.
func (r Reader) Read(obj metav1.Object) (Fact, error) {
	switch o := obj.(type) {
	case *corev1.Pod:
		if pod := NewPod(o); pod != nil {
			return pod, nil
		}
	case *corev1.Namespace:
		return NewNamespace(o), nil
	case *corev1.Node:
		return newNode(o), nil
	case *nodev1.RuntimeClass:
		return &RuntimeClass{o.Handler}, nil
	case *corev1.Service:
		if o.Spec.Type != corev1.ServiceTypeExternalName {
			return orError(newService(o))
		}
	case *discoveryv1.EndpointSlice:
		if o.Labels[discoveryv1.LabelServiceName] != "" && o.AddressType != discoveryv1.AddressTypeFQDN {
			return newEndpointSlice(o), nil
		}
	case *corev1.ConfigMap:
		if KeyOf(o) == r.MeshKey() {
			return orError(ParseMesh(o.Data["mesh"]))
		}
	case *gatewayv1.Gateway:
		return orError(newGateway(o))
	case *gatewayv1.GatewayClass:
		return newGatewayClass(&o.ObjectMeta), nil
	default:
		return r.readIstio(obj)
	}
	return nil, nil
}

func (r Reader) readIstio(obj metav1.Object) (Fact, error) {
	if revision, ok := obj.GetLabels()[LabelRevision]; ok && r.Revision != "" && revision != r.Revision {
		return nil, nil
	}
	switch o := obj.(type) {
	case *securityv1.AuthorizationPolicy:
		return readAuthorizationPolicy(o), nil
	case *securityv1.PeerAuthentication:
		return orError(newPeerAuthentication(o))
	case *networkingv1.ServiceEntry:
		return newServiceEntry(o), nil
	case *networkingv1.WorkloadEntry:
		return newWorkloadEntry(o), nil
	default:
		return nil, fmt.Errorf("ambit does not read %T", obj)
	}
}

// orError keeps a nil pointer from turning into a Fact that is not nil.
func orError(f Fact, err error) (Fact, error) {
	if err != nil {
		return nil, err
	}
	return f, nil
}
