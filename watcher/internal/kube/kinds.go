package kube

import (
	"path"
	"strings"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	securityv1 "istio.io/client-go/pkg/apis/security/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

type object interface {
	metav1.Object
	runtime.Object
}

// A kind says where the API serves one kind of object.
type kind struct {
	group, resource string
	// empty is never written: it is copied to decode into.
	empty object
	// crdVersions is empty for a built-in kind. Otherwise it has the versions
	// whose JSON fits empty, best first.
	crdVersions []string
	// namespace and fieldSelector, when set, narrow what is read.
	namespace, fieldSelector string
}

func kinds(r fact.Reader) []kind {
	mesh := r.MeshKey()
	security := []string{"v1", "v1beta1"}
	networking := []string{"v1", "v1beta1", "v1alpha3"}
	gateway := []string{"v1", "v1beta1"}
	return []kind{
		{resource: "configmaps", empty: &corev1.ConfigMap{}, namespace: mesh.Namespace,
			fieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, mesh.Name).String()},
		{resource: "namespaces", empty: &corev1.Namespace{}},
		{resource: "nodes", empty: &corev1.Node{}},
		{resource: "pods", empty: &corev1.Pod{}},
		{resource: "services", empty: &corev1.Service{}},
		{group: discoveryv1.GroupName, resource: "endpointslices", empty: &discoveryv1.EndpointSlice{}},
		{group: nodev1.GroupName, resource: "runtimeclasses", empty: &nodev1.RuntimeClass{}},
		{group: securityv1.GroupName, resource: "authorizationpolicies", empty: &securityv1.AuthorizationPolicy{}, crdVersions: security},
		{group: securityv1.GroupName, resource: "peerauthentications", empty: &securityv1.PeerAuthentication{}, crdVersions: security},
		{group: networkingv1.GroupName, resource: "serviceentries", empty: &networkingv1.ServiceEntry{}, crdVersions: networking},
		{group: networkingv1.GroupName, resource: "workloadentries", empty: &networkingv1.WorkloadEntry{}, crdVersions: networking},
		{group: gatewayv1.GroupName, resource: "gateways", empty: &gatewayv1.Gateway{}, crdVersions: gateway},
		{group: gatewayv1.GroupName, resource: "gatewayclasses", empty: &gatewayv1.GatewayClass{}, crdVersions: gateway},
	}
}

// String gives the name that kubectl, and the kind's CRD, use.
func (k kind) String() string { return strings.TrimSuffix(k.resource+"."+k.group, ".") }

func (k kind) factKind() fact.Kind { return fact.KeyOf(k.empty).Kind }

func (k kind) isCRD() bool { return len(k.crdVersions) > 0 }

func (k kind) path(version string) string {
	root := "/api"
	if k.group != "" {
		root = "/apis/" + k.group
	}
	if k.namespace != "" {
		return path.Join(root, version, "namespaces", k.namespace, k.resource)
	}
	return path.Join(root, version, k.resource)
}
