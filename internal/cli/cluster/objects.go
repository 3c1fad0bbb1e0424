package cluster

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// labelPeer is on all that a cluster holds for the sake of another, and names that one.
const labelPeer = "ambit-mesh.io/peer"

// annotationUID says which cluster a remote Secret was made for.
const annotationUID = "ambit-mesh.io/cluster-uid"

const rbacAPI = "/apis/rbac.authorization.k8s.io/v1/"

// A link lets reader's server read remote.
type link struct {
	reader, remote *member
	// These are the flags. Where one is not given, what an earlier join made stays.
	apiServer     string
	remoteProxies *bool
}

// An object is one to apply, with its path in the API.
type object struct {
	path string
	kinds.Object
}

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// name is the cluster's ID, as it can stand in a name or a label. No two IDs have the same.
func (m *member) name() string {
	const longest = 40
	name := strings.Trim(notInNames.ReplaceAllString(strings.ToLower(m.id), "-"), "-")
	if name == m.id && len(name) <= longest {
		return name
	}
	return strings.TrimPrefix(fmt.Sprintf("%.*s-%.4x", longest, name, sha256.Sum256([]byte(m.id))), "-")
}

func (l link) accountName() string { return "ambit-reader-" + l.reader.name() }
func (l link) secretName() string  { return "ambit-remote-" + l.remote.name() }

func meta(namespace, name string, peer *member) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{labelPeer: peer.name()}}
}

func core(kind string) metav1.TypeMeta { return metav1.TypeMeta{APIVersion: "v1", Kind: kind} }

func rule(group, resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}

func clusterRules(remoteProxies bool) (rules []rbacv1.PolicyRule) {
	definitions := rule("apiextensions.k8s.io", "customresourcedefinitions", "get")
	for _, k := range kinds.Remote {
		if rules = append(rules, rule(k.Group, k.Resource, "list", "watch")); k.IsCRD() {
			definitions.ResourceNames = append(definitions.ResourceNames, k.String())
		}
	}
	// "ambit check" compares the clusters' policies.
	rules = append(rules, definitions, rule("security.istio.io", "authorizationpolicies", "list"), rule("security.istio.io", "peerauthentications", "list"))
	if remoteProxies {
		rules = append(rules, rule("authentication.k8s.io", "tokenreviews", "create"), rule("", "pods", "get"))
	}
	return rules
}

// reviewsTokens reports whether the account is to have the rights of --remote-proxies.
func (l link) reviewsTokens() bool {
	if l.remoteProxies != nil {
		return *l.remoteProxies
	}
	return slices.ContainsFunc(l.remote.roles, func(role rbacv1.ClusterRole) bool {
		return role.Name == l.accountName() && slices.ContainsFunc(role.Rules, func(r rbacv1.PolicyRule) bool { return slices.Contains(r.Resources, "tokenreviews") })
	})
}

// account returns what the remote cluster holds. Kubernetes fills in the token, which does not expire.
func (l link) account() []object {
	name, namespace := l.accountName(), l.remote.namespace
	local, global := meta(namespace, name, l.reader), meta("", name, l.reader)
	rbac := func(kind string) metav1.TypeMeta {
		return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
	}
	role := func(kind string) rbacv1.RoleRef {
		return rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: name}
	}
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: name}}
	configs := rule("", "configmaps", "get")
	configs.ResourceNames = []string{l.remote.reader.MeshKey().Name, l.remote.rootConfig}
	token := &corev1.Secret{TypeMeta: core("Secret"), ObjectMeta: local, Type: corev1.SecretTypeServiceAccountToken}
	token.Annotations = map[string]string{corev1.ServiceAccountNameKey: name}
	return []object{
		{l.remote.path("serviceaccounts"), &corev1.ServiceAccount{TypeMeta: core("ServiceAccount"), ObjectMeta: local, AutomountServiceAccountToken: new(false)}},
		{rbacAPI + "clusterroles", &rbacv1.ClusterRole{TypeMeta: rbac("ClusterRole"), ObjectMeta: global, Rules: clusterRules(l.reviewsTokens())}},
		{rbacAPI + "clusterrolebindings", &rbacv1.ClusterRoleBinding{TypeMeta: rbac("ClusterRoleBinding"), ObjectMeta: global, RoleRef: role("ClusterRole"), Subjects: subjects}},
		{rbacAPI + "namespaces/" + namespace + "/roles", &rbacv1.Role{TypeMeta: rbac("Role"), ObjectMeta: local, Rules: []rbacv1.PolicyRule{configs}}},
		{rbacAPI + "namespaces/" + namespace + "/rolebindings", &rbacv1.RoleBinding{TypeMeta: rbac("RoleBinding"), ObjectMeta: local, RoleRef: role("Role"), Subjects: subjects}},
		{l.remote.path("secrets"), token},
	}
}

// readersSecret returns the first of the reader's Secrets for the remote that fits, or nil.
func (l link) readersSecret(fits func(corev1.Secret) bool) *corev1.Secret {
	for _, s := range l.reader.secrets {
		if _, ok := s.Data[l.remote.id]; ok && fits(s) {
			return &s
		}
	}
	return nil
}

// earlierSecret returns the one that an earlier join made, or nil.
func (l link) earlierSecret() *corev1.Secret {
	return l.readersSecret(func(s corev1.Secret) bool { return s.Name == l.secretName() && s.Labels[labelPeer] != "" })
}

// othersSecret returns one that no join made, or nil.
func (l link) othersSecret() *corev1.Secret {
	return l.readersSecret(func(s corev1.Secret) bool { return s.Labels[labelPeer] == "" })
}

// needed reports whether the link's objects are to be made, or kept up. Another tool's Secret will do in their place.
func (l link) needed() bool { return l.othersSecret() == nil || l.earlierSecret() != nil }

// earlierCluster returns how an earlier join had the reader reach the remote, or nil if none did or --api-server replaces that.
func (l link) earlierCluster() *clientcmdapi.Cluster {
	earlier := l.earlierSecret()
	if earlier == nil || l.apiServer != "" {
		return nil
	}
	config, err := clientcmd.Load(earlier.Data[l.remote.id])
	if err != nil {
		return nil // a Secret that cannot be read is made anew
	}
	return config.Clusters[l.remote.id]
}

// address is where the reader reaches the remote's API server.
func (l link) address() string {
	if earlier := l.earlierCluster(); earlier != nil {
		return earlier.Server
	}
	return cmp.Or(l.apiServer, l.remote.config.Host)
}

// cluster is the address, with what verifies it. ownRoots are those that the remote gives its pods.
func (l link) cluster(ownRoots []byte) *clientcmdapi.Cluster {
	config, address := l.remote.config, l.address()
	if address == config.Host && !config.Insecure {
		return &clientcmdapi.Cluster{Server: address, CertificateAuthorityData: config.CAData, TLSServerName: config.ServerName}
	}
	// The user's own way in may have other roots than the API server, or none.
	cluster := cmp.Or(l.earlierCluster(), &clientcmdapi.Cluster{Server: address})
	for _, roots := range [][]byte{config.CAData, ownRoots} {
		if !bytes.Contains(cluster.CertificateAuthorityData, roots) {
			cluster.CertificateAuthorityData = slices.Concat(cluster.CertificateAuthorityData, roots, []byte("\n"))
		}
	}
	return cluster
}

// secret returns what the reader's cluster holds, given the account's filled-in token.
func (l link) secret(token *corev1.Secret) (object, error) {
	id := l.remote.id
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{id: l.cluster(token.Data[corev1.ServiceAccountRootCAKey])},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{id: {Token: string(token.Data[corev1.ServiceAccountTokenKey])}},
		Contexts:       map[string]*clientcmdapi.Context{id: {Cluster: id, AuthInfo: id}},
		CurrentContext: id,
	})
	secret := &corev1.Secret{TypeMeta: core("Secret"), ObjectMeta: meta(l.reader.namespace, l.secretName(), l.remote), Data: map[string][]byte{id: kubeconfig}}
	// An istiod that took this token would never sync, and would wait for that at each start.
	secret.Labels[fact.LabelRemote], secret.Annotations = fact.RemoteForAmbit, map[string]string{annotationUID: string(l.remote.uid)}
	return object{l.reader.path("secrets"), secret}, err
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// quote makes one word for a shell.
func quote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// command begins a call of kubectl or istioctl for a cluster.
func (o *options) command(program string, m *member) string {
	if o.kubeconfig != "" {
		program += " --kubeconfig " + quote(o.kubeconfig)
	}
	return program + " --context " + quote(m.context)
}

// leave is the command that takes from a cluster all that it holds for a peer.
// It needs no answer from the peer, which may be gone.
func (o *options) leave(m *member, peer string) string {
	return fmt.Sprintf("%s -n %s delete secret,sa,role,rolebinding,clusterrole,clusterrolebinding -l %s=%s", o.command("kubectl", m), m.namespace, labelPeer, peer)
}
