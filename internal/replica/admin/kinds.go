package admin

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// kinds has each kind's API group, and its plural and short names.
var kinds = []struct {
	kind        fact.Kind
	group       string
	names       []string
	clusterWide bool
}{
	{fact.KindAuthorizationPolicy, "security.istio.io", []string{"authorizationpolicies", "ap"}, false},
	{fact.KindPeerAuthentication, "security.istio.io", []string{"peerauthentications", "pa"}, false},
	{fact.KindServiceEntry, "networking.istio.io", []string{"serviceentries", "se"}, false},
	{fact.KindWorkloadEntry, "networking.istio.io", []string{"workloadentries", "we"}, false},
	{fact.KindGateway, "gateway.networking.k8s.io", []string{"gateways", "gtw"}, false},
	{fact.KindGatewayClass, "gateway.networking.k8s.io", []string{"gatewayclasses", "gc"}, true},
	{fact.KindPod, "", []string{"pods", "po"}, false},
	{fact.KindService, "", []string{"services", "svc"}, false},
	{fact.KindEndpointSlice, "discovery.k8s.io", []string{"endpointslices"}, false},
	{fact.KindMesh, "", []string{"configmaps", "cm"}, false},
	{fact.KindNamespace, "", []string{"namespaces", "ns"}, true},
	{fact.KindNode, "", []string{"nodes", "no"}, true},
	{fact.KindRuntimeClass, "node.k8s.io", []string{"runtimeclasses"}, true},
}

// ParseKey reads a kind as kubectl spells it, and "namespace/name" or, for a
// cluster-wide kind, a name.
func ParseKey(kind, path string) (fact.Key, error) {
	word, group, _ := strings.Cut(strings.ToLower(kind), ".")
	if version, rest, _ := strings.Cut(group, "."); strings.HasPrefix(version, "v1") {
		group = rest
	}
	var known []string
	for _, k := range kinds {
		singular := strings.ToLower(string(k.kind))
		known = append(known, singular)
		if word != singular && !slices.Contains(k.names, word) || group != "" && group != k.group {
			continue
		}
		key := fact.Key{Kind: k.kind, Name: path}
		namespace, name, hasNamespace := strings.Cut(path, "/")
		switch {
		case k.clusterWide && hasNamespace:
			return key, fmt.Errorf("a %s has no namespace, so give only its name, not %.320q", k.kind, path)
		case k.clusterWide:
		case !hasNamespace || len(validation.IsDNS1123Label(namespace)) > 0:
			return key, fmt.Errorf("%.320q is not NAMESPACE/NAME", path)
		default:
			key.Namespace, key.Name = namespace, name
		}
		if len(validation.IsDNS1123Subdomain(key.Name)) > 0 {
			return key, fmt.Errorf("%.320q is not a valid name for the kind %s", key.Name, k.kind)
		}
		return key, nil
	}
	return fact.Key{}, fmt.Errorf("ambit does not read the kind %.64q; it reads %s", kind, strings.Join(known, ", "))
}
