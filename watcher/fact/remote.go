package fact

import (
	"cmp"
	"fmt"
	"slices"

	meshapi "istio.io/api/mesh/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// The kinds that only a mesh of several clusters has.
const (
	// KindCluster is no object: it says that a remote cluster is a member. See ClusterKey.
	KindCluster Kind = "Cluster"
	// KindSecret is in no batch.
	KindSecret Kind = "Secret"
)

const (
	// LabelRemote marks the Secrets that hold the kubeconfigs of remote clusters. With the value "true", istiod reads them too.
	LabelRemote = "istio/multiCluster"
	// RemoteForAmbit is the value for a kubeconfig that lacks the rights which istiod needs.
	RemoteForAmbit = "ambit"
	// RemoteSecretSelector selects both sorts.
	RemoteSecretSelector = LabelRemote + " in (true," + RemoteForAmbit + ")"
)

// ClusterKey returns the key of a remote cluster's own fact.
func ClusterKey(id string) Key { return Key{Kind: KindCluster, Name: id, Cluster: id} }

// A Cluster is a remote cluster that has been read.
type Cluster struct {
	// Whole says that all of its pods have facts, and not just those that global Services may need.
	Whole bool
}

// A RemoteSecret holds a kubeconfig for each of some cluster IDs.
type RemoteSecret struct {
	Age         Age
	Kubeconfigs map[string][]byte
}

func (*Cluster) isFact()      {}
func (*RemoteSecret) isFact() {}

// ReadRemoteSecret returns a *RemoteSecret.
func (Reader) ReadRemoteSecret(s *corev1.Secret) (Fact, error) {
	return &RemoteSecret{ageOf(s.CreationTimestamp.Time), s.Data}, nil
}

// A GlobalScope makes global the Services that match both of its selectors.
type GlobalScope struct {
	Namespaces, Services labels.Selector
}

// IsGlobal reports whether a Service with these labels is shared between clusters.
func (m *Mesh) IsGlobal(namespace, service Labels) bool {
	return slices.ContainsFunc(m.GlobalScopes, func(s GlobalScope) bool { return s.Namespaces.Matches(namespace) && s.Services.Matches(service) })
}

// globalScopes passes over an item with an invalid selector, as istiod does. That shares less.
func globalScopes(config *meshapi.MeshConfig) (scopes []GlobalScope) {
	for _, item := range config.GetServiceScopeConfigs() {
		everything := &meshapi.LabelSelector{}
		namespaces, namespacesErr := meshSelector(cmp.Or(item.GetNamespaceSelector(), everything))
		services, servicesErr := meshSelector(cmp.Or(item.GetServicesSelector(), everything))
		if namespacesErr == nil && servicesErr == nil && item.GetScope() == meshapi.MeshConfig_ServiceScopeConfigs_GLOBAL {
			scopes = append(scopes, GlobalScope{namespaces, services})
		}
	}
	return scopes
}

// The classes of the Gateways that lead into a network.
const (
	// ClassEastWest counts in a remote cluster, where the gateway runs.
	ClassEastWest = "istio-east-west"
	// ClassRemote counts in the local cluster, and declares a gateway that runs elsewhere.
	ClassRemote = "istio-remote"
)

// maxGatewayAddresses is the most that the Gateway API allows.
const maxGatewayAddresses = 16

// A NetworkGateway is the part of a Gateway that leads into a network.
type NetworkGateway struct {
	Age              Age
	Network, Account string
	// Port is that of its first listener that fits.
	Port uint32
	// Addresses are the IPs and hostnames in its status, as they are written.
	Addresses []string
}

// readNetworkGateway returns nil for a Gateway that leads into no network.
func readNetworkGateway(g *gatewayv1.Gateway) (*NetworkGateway, error) {
	class, network := string(g.Spec.GatewayClassName), g.Labels[LabelNetwork]
	i := slices.IndexFunc(g.Spec.Listeners, func(l gatewayv1.Listener) bool {
		terminates := l.TLS != nil && ptr.Deref(l.TLS.Mode, gatewayv1.TLSModeTerminate) == gatewayv1.TLSModeTerminate
		return l.Protocol == "HBONE" && (class == ClassRemote || class == ClassEastWest && terminates)
	})
	if i < 0 || network == "" {
		return nil, nil
	}
	f := &NetworkGateway{Age: ageOf(g.CreationTimestamp.Time), Network: network, Account: g.Name, Port: uint32(g.Spec.Listeners[i].Port)}
	if class == ClassRemote {
		f.Account += "-" + ClassRemote
	}
	if account := g.Annotations["gateway.istio.io/service-account"]; len(account) > validation.DNS1123SubdomainMaxLength {
		return nil, fmt.Errorf("the annotation gateway.istio.io/service-account has %d bytes, which no account's name has", len(account))
	} else if account != "" {
		f.Account = account
	}
	for _, a := range g.Status.Addresses {
		kind := ptr.Deref(a.Type, gatewayv1.IPAddressType)
		if (kind == gatewayv1.IPAddressType || kind == gatewayv1.HostnameAddressType) && a.Value != "" &&
			len(a.Value) <= validation.DNS1123SubdomainMaxLength && len(f.Addresses) < maxGatewayAddresses {
			f.Addresses = append(f.Addresses, a.Value)
		}
	}
	return f, nil
}
