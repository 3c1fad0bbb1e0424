package fact

import (
	"fmt"
	"slices"
	"strings"

	meshapi "istio.io/api/mesh/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"
)

// A Mesh is the part of Istio's MeshConfig that bears on ztunnel.
type Mesh struct {
	TrustDomain string
	// TrustDomainAliases are other trust domains whose identities count as this one's.
	TrustDomainAliases []string
	// RegistryOnly is true for the outboundTrafficPolicy REGISTRY_ONLY.
	RegistryOnly bool
	// DefaultServiceExportTo limits which sidecars may use a service. ztunnel has no such limit.
	DefaultServiceExportTo []string
	// CACertificates says that further roots of trust are configured.
	CACertificates bool
	// RootNamespace is empty if the configuration says so. There is then none.
	RootNamespace string
	// DiscoverySelectors are alternatives. With none, every namespace is in the mesh.
	DiscoverySelectors []labels.Selector
	// VisibilityRules apply in order, and DefaultVisibility when none matches.
	VisibilityRules   []VisibilityRule
	DefaultVisibility Visibility
	// SetsVisibility says that serviceEntryVisibility is given at all.
	SetsVisibility bool
	// GlobalScopes are alternatives. With none, no Service is global.
	GlobalScopes []GlobalScope
}

// A Visibility says who may use a ServiceEntry.
type Visibility int

// The visibilities of a ServiceEntry.
const (
	VisibilityPublic Visibility = iota
	VisibilityNamespace
	VisibilityNone
)

// A VisibilityRule applies to the namespaces that match all of its selectors.
type VisibilityRule struct {
	Selectors  []labels.Selector
	Visibility Visibility
}

// DefaultMesh returns the configuration of a mesh that has no ConfigMap.
func DefaultMesh() *Mesh {
	return &Mesh{TrustDomain: "cluster.local", RootNamespace: "istio-system"}
}

// Discovers reports whether a namespace with these labels is part of the mesh.
func (m *Mesh) Discovers(namespace Labels) bool {
	return len(m.DiscoverySelectors) == 0 ||
		slices.ContainsFunc(m.DiscoverySelectors, func(s labels.Selector) bool { return s.Matches(namespace) })
}

// EntryVisibility returns the visibility of ServiceEntries in a namespace with these labels.
func (m *Mesh) EntryVisibility(namespace Labels) Visibility {
	for _, rule := range m.VisibilityRules {
		if !slices.ContainsFunc(rule.Selectors, func(s labels.Selector) bool { return !s.Matches(namespace) }) {
			return rule.Visibility
		}
	}
	return m.DefaultVisibility
}

// ParseMesh reads the YAML under a mesh ConfigMap's key "mesh". It ignores
// fields that it does not know.
func ParseMesh(text string) (*Mesh, error) {
	config, err := decodeMeshConfig(text)
	if err != nil {
		return nil, err
	}
	outbound := config.GetOutboundTrafficPolicy()
	m := &Mesh{
		TrustDomain:            config.GetTrustDomain(),
		TrustDomainAliases:     config.GetTrustDomainAliases(),
		RootNamespace:          config.GetRootNamespace(),
		DefaultServiceExportTo: config.GetDefaultServiceExportTo(),
		GlobalScopes:           globalScopes(config),
		CACertificates:         len(config.GetCaCertificates()) > 0,
		RegistryOnly:           outbound != nil && outbound.GetMode() == meshapi.MeshConfig_OutboundTrafficPolicy_REGISTRY_ONLY,
	}
	for part := range strings.SplitSeq(strings.TrimSuffix(m.TrustDomain, "."), ".") {
		if len(validation.IsDNS1123Label(strings.ToLower(part))) > 0 {
			return nil, fmt.Errorf("trustDomain %q is not a domain name", m.TrustDomain)
		}
	}
	for i, s := range config.GetDiscoverySelectors() {
		selector, err := meshSelector(s)
		if err != nil {
			return nil, fmt.Errorf("discoverySelectors[%d]: %w", i, err)
		}
		m.DiscoverySelectors = append(m.DiscoverySelectors, selector)
	}
	m.SetsVisibility = config.GetServiceEntryVisibility() != nil
	m.DefaultVisibility = visibilities[config.GetServiceEntryVisibility().GetDefaultVisibility()]
	for i, policy := range config.GetServiceEntryVisibility().GetPolicies() {
		rule := VisibilityRule{Visibility: visibilities[policy.GetVisibility()]}
		for _, match := range policy.GetMatchingRules() {
			selector, err := meshSelector(match.GetNamespaceSelector())
			if err != nil {
				return nil, fmt.Errorf("serviceEntryVisibility.policies[%d]: %w", i, err)
			}
			rule.Selectors = append(rule.Selectors, selector)
		}
		m.VisibilityRules = append(m.VisibilityRules, rule)
	}
	return m, nil
}

func decodeMeshConfig(text string) (*meshapi.MeshConfig, error) {
	// The text is laid over the defaults, so an explicit "" is not a default.
	defaults := DefaultMesh()
	config := &meshapi.MeshConfig{
		TrustDomain:           defaults.TrustDomain,
		RootNamespace:         defaults.RootNamespace,
		OutboundTrafficPolicy: &meshapi.MeshConfig_OutboundTrafficPolicy{Mode: meshapi.MeshConfig_OutboundTrafficPolicy_ALLOW_ANY},
	}
	asJSON, err := yaml.YAMLToJSON([]byte(text))
	if err != nil || string(asJSON) == "null" {
		return config, err
	}
	return config, config.UnmarshalJSON(asJSON)
}

var visibilities = map[meshapi.ServiceEntryVisibility_Visibility]Visibility{
	meshapi.ServiceEntryVisibility_NAMESPACE: VisibilityNamespace,
	meshapi.ServiceEntryVisibility_NONE:      VisibilityNone,
}

// meshSelector compiles a selector. A missing one matches nothing.
func meshSelector(s *meshapi.LabelSelector) (labels.Selector, error) {
	if s == nil {
		return labels.Nothing(), nil
	}
	selector := &metav1.LabelSelector{MatchLabels: s.GetMatchLabels()}
	for _, e := range s.GetMatchExpressions() {
		selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{
			Key: e.GetKey(), Operator: metav1.LabelSelectorOperator(e.GetOperator()), Values: e.GetValues(),
		})
	}
	return metav1.LabelSelectorAsSelector(selector)
}
