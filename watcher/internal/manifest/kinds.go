package manifest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	securityv1 "istio.io/client-go/pkg/apis/security/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/ambit-mesh/ambit/internal/base/spell"
)

const (
	securityGroup   = "security.istio.io"
	networkingGroup = "networking.istio.io"
	gatewayGroup    = "gateway.networking.k8s.io"
)

// A kind is one that ambit reads. Its older versions have the same fields as
// v1, as far as facts go.
type kind struct {
	name, group string
	older       []string
	new         func() metav1.Object
}

var kinds = []kind{
	{"Pod", "", nil, func() metav1.Object { return &corev1.Pod{} }},
	{"Service", "", nil, func() metav1.Object { return &corev1.Service{} }},
	{"Namespace", "", nil, func() metav1.Object { return &corev1.Namespace{} }},
	{"Node", "", nil, func() metav1.Object { return &corev1.Node{} }},
	{"ConfigMap", "", nil, func() metav1.Object { return &corev1.ConfigMap{} }},
	{"EndpointSlice", "discovery.k8s.io", []string{"v1beta1"}, func() metav1.Object { return &discoveryv1.EndpointSlice{} }},
	{"RuntimeClass", "node.k8s.io", []string{"v1beta1"}, func() metav1.Object { return &nodev1.RuntimeClass{} }},
	{"AuthorizationPolicy", securityGroup, []string{"v1beta1"}, func() metav1.Object { return &securityv1.AuthorizationPolicy{} }},
	{"PeerAuthentication", securityGroup, []string{"v1beta1"}, func() metav1.Object { return &securityv1.PeerAuthentication{} }},
	{"ServiceEntry", networkingGroup, []string{"v1beta1", "v1alpha3"}, func() metav1.Object { return &networkingv1.ServiceEntry{} }},
	{"WorkloadEntry", networkingGroup, []string{"v1beta1", "v1alpha3"}, func() metav1.Object { return &networkingv1.WorkloadEntry{} }},
	{"Gateway", gatewayGroup, []string{"v1beta1", "v1alpha2"}, func() metav1.Object { return &gatewayv1.Gateway{} }},
	{"GatewayClass", gatewayGroup, []string{"v1beta1", "v1alpha2"}, func() metav1.Object { return &gatewayv1.GatewayClass{} }},
}

func (k *kind) isIstio() bool { return strings.HasSuffix(k.group, ".istio.io") }

func (k *kind) apiVersion() string { return strings.TrimPrefix(k.group+"/v1", "/") }

// mayMean reports whether a group can be a slip for the kind's own, rather
// than the group of another project that has a kind of the same name.
func (k *kind) mayMean(group string) bool {
	return !strings.Contains(group, ".") ||
		k.isIstio() && strings.Contains(group, "istio") ||
		spell.Distance(group, k.group) <= 3 && !strings.HasSuffix(group, ".x-k8s.io")
}

var typeSyntax = regexp.MustCompile(`^[\w./-]+ [\w-]+$`)

type typeMeta struct{ apiVersion, kind string }

func typeOf(n *yaml.Node) typeMeta { return typeMeta{textAt(n, "apiVersion"), textAt(n, "kind")} }

// itemType returns what a List implies for items that state no type.
func (t typeMeta) itemType() (typeMeta, bool) {
	name, isList := strings.CutSuffix(t.kind, "List")
	if name == "" {
		return typeMeta{}, isList
	}
	return typeMeta{t.apiVersion, name}, isList
}

// isRead reports whether the kind has the name of one that ambit reads.
func (t typeMeta) isRead() bool {
	return slices.ContainsFunc(kinds, func(k kind) bool { return k.name == t.kind })
}

// find returns nil for a kind that ambit does not use, and an error for what
// looks like a slip for one that it does.
func (t typeMeta) find() (*kind, error) {
	group, version, ok := strings.Cut(t.apiVersion, "/")
	if !ok {
		group, version = "", t.apiVersion
	}
	for i := range kinds {
		if k := &kinds[i]; k.name == t.kind && k.group == group && (version == "v1" || slices.Contains(k.older, version)) {
			return k, nil
		}
	}
	for i := range kinds {
		k := &kinds[i]
		if !k.mayMean(group) {
			continue
		}
		if k.name == t.kind {
			return nil, fmt.Errorf("%s has no apiVersion %q; use %s", k.name, t.apiVersion, k.apiVersion())
		}
		if spell.Distance(k.name, t.kind) <= min(len(k.name)/3, 3) {
			return nil, fmt.Errorf("there is no kind %q in %s; did you mean %s?", t.kind, t.apiVersion, k.name)
		}
	}
	if !typeSyntax.MatchString(t.apiVersion + " " + t.kind) {
		return nil, fmt.Errorf("apiVersion %+.100q or kind %+.100q has a character that none may have", t.apiVersion, t.kind)
	}
	if group == securityGroup && t.kind != "RequestAuthentication" {
		return nil, fmt.Errorf("there is no kind %q in %s; use AuthorizationPolicy or PeerAuthentication", t.kind, group)
	}
	return nil, nil
}
