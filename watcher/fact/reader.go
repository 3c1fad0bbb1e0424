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
	// Revision is the Istio revision to act as. Empty means DefaultRevision.
	Revision string
	// MatchIstiod reads exactly as istiod does, even where that drops a policy. It is --strict-policy=false.
	MatchIstiod bool
	// RequireMesh says that the mesh ConfigMap must exist, so that its absence does not mean the defaults.
	RequireMesh bool
}

// DefaultRevision is the revision of an installation that was given no name.
const DefaultRevision = "default"

// RevisionName returns the revision that the Reader acts as.
func (r Reader) RevisionName() string { return cmp.Or(r.Revision, DefaultRevision) }

// MeshKey names the mesh ConfigMap.
func (r Reader) MeshKey() Key {
	key := Key{KindMesh, cmp.Or(r.SystemNamespace, "istio-system"), "istio"}
	if r.RevisionName() != DefaultRevision {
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
// that cannot be understood. Like istiod, it skips one whose label names anything
// but the Reader's revision. A Watcher resolves such labels.
func (r Reader) Read(obj metav1.Object) (Fact, error) {
	if _, other := r.OtherRevision(obj); other {
		return nil, nil
	}
	return r.ReadAnyRevision(obj)
}

// OtherRevision returns the label istio.io/rev of an Istio object, if it has one
// that is not the Reader's revision.
func (r Reader) OtherRevision(obj metav1.Object) (label string, other bool) {
	switch obj.(type) {
	case *securityv1.AuthorizationPolicy, *securityv1.PeerAuthentication, *networkingv1.ServiceEntry, *networkingv1.WorkloadEntry:
		label, other = obj.GetLabels()[LabelRevision]
	}
	return label, other && label != r.RevisionName()
}

// ReadAnyRevision is Read, whatever the object's label istio.io/rev.
func (r Reader) ReadAnyRevision(obj metav1.Object) (Fact, error) {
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
			return r.readMesh(o)
		}
	case *gatewayv1.Gateway:
		return orError(newGateway(o))
	case *gatewayv1.GatewayClass:
		return newGatewayClass(&o.ObjectMeta), nil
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
	return nil, nil
}

// orError keeps a nil pointer from turning into a Fact that is not nil.
func orError(f Fact, err error) (Fact, error) {
	if err != nil {
		return nil, err
	}
	return f, nil
}

// Codes of the findings about which objects count.
const (
	CodeMissingMeshConfig = "missing-mesh-config"
	CodeRevisionTag       = "revision-tag"
	CodeUnknownRevision   = "unknown-revision"
)
