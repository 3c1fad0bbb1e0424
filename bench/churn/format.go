package churn

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	securityv1 "istio.io/client-go/pkg/apis/security/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A recording is lines of JSON in gzip: a header, entries that build the initial
// state, a start mark, timed entries, and an end mark. Each flush ends a gzip
// member, so all that was flushed has a checksum even if the rest is lost.
const (
	formatName    = "ambit-recording"
	formatVersion = 1

	// maxLine is above the largest object that etcd takes by default.
	maxLine = 2 << 20
	// maxWeight bounds the text of a recording plus the memory of its objects.
	maxWeight = 2 << 30
)

type header struct {
	Format     string `json:"format"`
	Version    int    `json:"version"`
	Anonymized bool   `json:"anonymized,omitempty"`
}

type op string

const (
	opPut    op = "put"
	opDelete op = "delete"
	opStart  op = "start"
	opEnd    op = "end"
	// opGap marks where the recorder lost track of a kind and had to list it again.
	opGap op = "gap"
)

type entry struct {
	Op op `json:"op"`
	// At is in nanoseconds from the start mark.
	At     time.Duration   `json:"at,omitempty"`
	Kind   fact.Kind       `json:"kind,omitempty"`
	Object json.RawMessage `json:"object,omitempty"`
}

// A kind is a kind of object that a recording holds.
type kind struct {
	name            fact.Kind
	group, resource string
	empty           func() metav1.Object
	// crdVersions is empty for a built-in kind. Otherwise it has the versions
	// whose JSON fits the v1 type, best first.
	crdVersions []string
}

func empty[T any, P interface {
	*T
	metav1.Object
}]() metav1.Object {
	return P(new(T))
}

var istioVersions, gatewayVersions = []string{"v1", "v1beta1", "v1alpha3"}, []string{"v1", "v1beta1"}

// kinds are in an order in which an API server accepts their objects.
var kinds = []kind{
	{fact.KindNamespace, "", "namespaces", empty[corev1.Namespace], nil},
	{fact.KindMesh, "", "configmaps", empty[corev1.ConfigMap], nil},
	{fact.KindNode, "", "nodes", empty[corev1.Node], nil},
	{fact.KindRuntimeClass, nodev1.GroupName, "runtimeclasses", empty[nodev1.RuntimeClass], nil},
	{fact.KindService, "", "services", empty[corev1.Service], nil},
	{fact.KindPod, "", "pods", empty[corev1.Pod], nil},
	{fact.KindEndpointSlice, discoveryv1.GroupName, "endpointslices", empty[discoveryv1.EndpointSlice], nil},
	{fact.KindAuthorizationPolicy, securityv1.GroupName, "authorizationpolicies", empty[securityv1.AuthorizationPolicy], istioVersions},
	{fact.KindPeerAuthentication, securityv1.GroupName, "peerauthentications", empty[securityv1.PeerAuthentication], istioVersions},
	{fact.KindServiceEntry, networkingv1.GroupName, "serviceentries", empty[networkingv1.ServiceEntry], istioVersions},
	{fact.KindWorkloadEntry, networkingv1.GroupName, "workloadentries", empty[networkingv1.WorkloadEntry], istioVersions},
	{fact.KindGatewayClass, gatewayv1.GroupName, "gatewayclasses", empty[gatewayv1.GatewayClass], gatewayVersions},
	{fact.KindGateway, gatewayv1.GroupName, "gateways", empty[gatewayv1.Gateway], gatewayVersions},
}

func kindIndex(name fact.Kind) int {
	return slices.IndexFunc(kinds, func(k kind) bool { return k.name == name })
}

// decode returns an entry's object, and what it counts towards maxWeight.
func (e entry) decode() (obj metav1.Object, weight int64, err error) {
	i := kindIndex(e.Kind)
	if i < 0 {
		return nil, 0, fmt.Errorf("unknown kind %.64q", e.Kind)
	}
	obj = kinds[i].empty()
	if err := utiljson.Unmarshal(e.Object, obj); err != nil {
		return nil, 0, fmt.Errorf("bad %s: %w", e.Kind, err)
	}
	if obj.GetName() == "" {
		return nil, 0, errors.New("an object has no name")
	}
	return obj, footprint(reflect.ValueOf(obj)), nil
}

// footprint estimates the bytes that a value points to, apart from its strings.
// Three bytes of JSON can decode to hundreds, so counting text is no bound.
func footprint(v reflect.Value) (n int64) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			n = int64(v.Type().Elem().Size()) + footprint(v.Elem())
		}
	case reflect.Slice:
		n = int64(v.Cap()) * int64(v.Type().Elem().Size())
		for i := range v.Len() {
			n += footprint(v.Index(i))
		}
	case reflect.Map:
		if !v.IsNil() {
			n = 2 * int64(max(4, v.Len())) * int64(v.Type().Key().Size()+v.Type().Elem().Size())
		}
	case reflect.Struct:
		for i := range v.NumField() {
			if field := v.Field(i); field.CanInterface() {
				n += footprint(field)
			}
		}
	}
	return n
}
