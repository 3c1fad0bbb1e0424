package clusters

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Codes of the findings about clusters that disagree.
const (
	CodeID          = "cluster-id"
	CodeTrustDomain = "cluster-trust-domain"
	CodeRoot        = "cluster-root"
	CodeOwnRoot     = "cluster-own-root"
	CodeMeshID      = "cluster-mesh-id"
	CodeNetwork     = "cluster-network"
	CodeAddresses   = "cluster-addresses"
	CodeNodeNames   = "cluster-node-names"
	CodePolicy      = "cluster-policy"
	CodeUncompared  = "cluster-uncompared"
)

// Settings are what a cluster's own server goes by, and no other reads.
type Settings struct {
	ID string
	// ServerID is the ID that its own server has. It is empty if none was found.
	ServerID string
	Proxies  []Proxy
	// Mesh is nil if it could not be read. MeshID is empty if it sets none.
	Mesh   *fact.Mesh
	MeshID string
	// Roots are the certificates that its workloads trust.
	Roots []*x509.Certificate
	// Policies has keys that name no cluster. It is nil if they could not be read.
	Policies map[fact.Key]fact.Fact
	// Unread says why any of the above is missing.
	Unread []error
}

func (s *Settings) trustsAll(roots []*x509.Certificate) bool {
	return !slices.ContainsFunc(roots, func(root *x509.Certificate) bool { return !s.trusts(root) })
}

// trusts goes by a root's subject and key, which it keeps when it is renewed.
func (s *Settings) trusts(root *x509.Certificate) bool {
	return slices.ContainsFunc(s.Roots, func(own *x509.Certificate) bool {
		return bytes.Equal(own.RawSubject, root.RawSubject) && bytes.Equal(own.RawSubjectPublicKeyInfo, root.RawSubjectPublicKeyInfo)
	})
}

// A member is a cluster, with what the facts show of it.
type member struct {
	Settings
	network    string
	namespaces map[string]bool
	nodes      map[string]bool
	// pods has the first pod with each IP.
	pods     map[netip.Addr]fact.Key
	gateways []fact.Change
}

func (m *member) String() string { return fact.ClusterKey(m.ID).String() }

func (m *member) add(c fact.Change, systemNamespace string) {
	switch f := c.Fact.(type) {
	case *fact.Namespace:
		if m.namespaces[c.Key.Name] = true; c.Key.Name == systemNamespace {
			m.network = f.Labels.Get(fact.LabelNetwork)
		}
	case *fact.Node:
		m.nodes[c.Key.Name] = true
	case *fact.Pod:
		for _, ip := range f.IPs {
			if first, taken := m.pods[ip]; !f.HostNetwork && (!taken || c.Key.Compare(first) < 0) {
				m.pods[ip] = c.Key
			}
		}
	case *fact.Gateway:
		if f.Class == fact.ClassEastWest && f.Network != nil {
			m.gateways = append(m.gateways, c)
		}
	}
}

type report []fact.Finding

func (r *report) add(code, object, effect, fix string) {
	*r = append(*r, fact.Finding{Code: code, Object: object, Effect: effect, Fix: fix})
}

// Compare returns what makes clusters disagree. settings has the local cluster first, and facts
// are those of all. What bears on the view itself, such as the ports of a global Service, is among pushgen's findings.
func Compare(settings []Settings, facts []fact.Change, systemNamespace string) []fact.Finding {
	members, byKey := make([]*member, len(settings)), map[string]*member{}
	for i, s := range settings {
		members[i] = &member{Settings: s, namespaces: map[string]bool{}, nodes: map[string]bool{}, pods: map[netip.Addr]fact.Key{}}
		byKey[s.ID] = members[i]
	}
	byKey[""] = members[0]
	for _, c := range facts {
		if m := byKey[c.Key.Cluster]; m != nil {
			m.add(c, systemNamespace)
		}
	}
	var r report
	local := members[0]
	for i, m := range members {
		for _, err := range m.Unread {
			r.add(CodeUncompared, m.String(), fmt.Sprintf("A part of it cannot be compared with the other clusters: %s.", errorText(err)), fixOfUnread(err))
		}
		if m.ServerID != "" && m.ServerID != m.ID {
			r.add(CodeID, m.String(), fmt.Sprintf("Its own server has the ID %.64q. So clusters may share an ID, or one may be read twice.", m.ServerID),
				"Give each cluster an ID of its own in mesh.clusterID, and the same as the key of its Secret in the others.")
		}
		r = append(r, CheckProxies(m.String(), m.ServerID, m.network, m.Proxies)...)
		r.checkGateways(m)
		if i > 0 {
			r.compareSettings(local, m)
		}
		for _, earlier := range members[:i] {
			if earlier.network == m.network {
				r.compareNeighbours(earlier, m)
			}
		}
	}
	if i := slices.IndexFunc(members, func(m *member) bool { return m.network != "" }); i > 0 {
		r.add(CodeNetwork, local.String(), fmt.Sprintf("Its namespace %s has no label %s, while the cluster %s is on the network %q, so no gateway can lead here from there.",
			systemNamespace, fact.LabelNetwork, members[i].ID, members[i].network), "Label that namespace with this cluster's network, and give ztunnel the same.")
	}
	r.comparePolicies(members)
	slices.SortFunc(r, func(a, b fact.Finding) int {
		return cmp.Or(cmp.Compare(a.Object, b.Object), cmp.Compare(a.Code, b.Code), cmp.Compare(a.Effect, b.Effect))
	})
	return r
}

func fixOfUnread(err error) string {
	switch {
	case apierrors.IsForbidden(err):
		return "Let the account list Pods, AuthorizationPolicies and PeerAuthentications, and get the mesh and root ConfigMaps, as 'ambit cluster join' does."
	case apierrors.IsNotFound(err):
		return "Start the cluster's CA, which publishes that ConfigMap."
	default:
		return "Correct that, and check again."
	}
}

func (r *report) compareSettings(local, m *member) {
	if local.Mesh != nil && m.Mesh != nil && local.Mesh.TrustDomain != m.Mesh.TrustDomain {
		r.add(CodeTrustDomain, m.String(), fmt.Sprintf("Its trust domain is %q, and this cluster's is %q. ztunnel expects its own of every peer, so calls between the two fail.",
			m.Mesh.TrustDomain, local.Mesh.TrustDomain), "Give every cluster the same trustDomain.")
	}
	if local.Mesh != nil && m.Mesh != nil && local.Policies != nil && m.Policies != nil && local.Mesh.RootNamespace != m.Mesh.RootNamespace {
		r.add(CodePolicy, m.String(), fmt.Sprintf("Its root namespace is %q, and this cluster's is %q. A policy in either covers the whole of one cluster, and only its namespace in the other.",
			m.Mesh.RootNamespace, local.Mesh.RootNamespace), "Give every cluster the same rootNamespace.")
	}
	if len(local.Roots) > 0 && len(m.Roots) > 0 && !slices.ContainsFunc(m.Roots, local.trusts) {
		r.add(CodeRoot, m.String(), "It has no root certificate in common with this cluster, so calls between the two fail.",
			"Give each cluster's CA an intermediate under one root, in the Secret cacerts.")
	} else if len(local.Roots) > 0 && len(m.Roots) > 0 && (!m.trustsAll(local.Roots) || !local.trustsAll(m.Roots)) {
		r.add(CodeOwnRoot, m.String(), "It and this cluster have a root in common, but one also trusts a root that the other does not. If its CA signs under that, calls between the two fail.",
			"Give every cluster the same roots. While they move to a new root, none may sign under it until all trust it.")
	}
	if local.MeshID != "" && m.MeshID != "" && local.MeshID != m.MeshID {
		r.add(CodeMeshID, m.String(), fmt.Sprintf("Its mesh ID is %.64q, and this cluster's is %.64q. Its Secret makes it a member all the same, and its identities are trusted.", m.MeshID, local.MeshID),
			"Give both the same defaultConfig.meshId, or delete the Secret if it belongs to another mesh.")
	}
}

func (r *report) checkGateways(m *member) {
	for _, c := range m.gateways {
		if network := c.Fact.(*fact.Gateway).Network.Network; network != m.network {
			r.add(CodeNetwork, c.Key.String(), fmt.Sprintf("It is labelled as a way into the network %q, but its cluster is on %q.", network, m.network),
				"Give it and the cluster's system namespace the same label "+fact.LabelNetwork+".")
		}
	}
}

// compareNeighbours takes two clusters of one network.
func (r *report) compareNeighbours(a, b *member) {
	shared := slices.DeleteFunc(slices.Collect(maps.Keys(b.pods)), func(ip netip.Addr) bool { _, both := a.pods[ip]; return !both })
	if len(shared) > 0 {
		ip := slices.MinFunc(shared, netip.Addr.Compare)
		r.add(CodeAddresses, b.String(), fmt.Sprintf("It is on one network with the cluster %s, and pods of both have the same IPs, such as %s, of %s and of %s. Calls can go to the wrong one.",
			a.ID, ip, a.pods[ip], b.pods[ip]), "Label the clusters with different networks, or give them pod ranges that do not overlap.")
	}
	if names := slices.DeleteFunc(slices.Sorted(maps.Keys(b.nodes)), func(name string) bool { return !a.nodes[name] }); len(names) > 0 {
		r.add(CodeNodeNames, b.String(), fmt.Sprintf("It is on one network with the cluster %s, and both have a node named %s. ztunnel takes the pods of both for its own node's: "+
			"it asks for certificates that are refused, and counts them as local where a Service prefers those.", a.ID, names[0]), "Give the nodes of one network names that differ.")
	}
}

// comparePolicies reports each policy that is not the same in every cluster which has its namespace.
func (r *report) comparePolicies(members []*member) {
	first := map[fact.Key]*member{}
	for _, m := range slices.Backward(members) {
		for key := range m.Policies {
			first[key] = m
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(first), fact.Key.Compare) {
		var lack, differ []string
		for _, m := range members {
			switch f := m.Policies[key]; {
			case m.Policies == nil:
			case f == nil && m.namespaces[key.Namespace]:
				lack = append(lack, m.ID)
			case f != nil && !fact.Equal(fact.WithAge(f, 0), fact.WithAge(first[key].Policies[key], 0)):
				differ = append(differ, m.ID)
			}
		}
		for what, ids := range map[string][]string{"is missing in": lack, "differs in": differ} {
			if len(ids) > 0 {
				r.add(CodePolicy, key.String(), fmt.Sprintf("It is in the cluster %s, and %s %s. A pod is guarded only by the policies of its own cluster.",
					first[key].ID, what, strings.Join(ids, ", ")), "Apply the same policies to every cluster.")
			}
		}
	}
}
