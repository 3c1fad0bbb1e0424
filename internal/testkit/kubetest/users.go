package kubetest

import (
	"context"

	"net/http"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// Token issues a token for a service account, which it creates if need be.
func (c *Cluster) Token(namespace, name string, spec authenticationv1.TokenRequestSpec) string {
	c.t.Helper()
	accounts := kubeapi.Core(namespace, "serviceaccounts")
	if _, err := send(c, http.MethodPost, accounts, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}); !apierrors.IsAlreadyExists(err) {
		check(c.t, err)
	}
	issued, err := send(c, http.MethodPost, accounts+"/"+name+"/token", &authenticationv1.TokenRequest{Spec: spec})
	check(c.t, err)
	return issued.Status.Token
}

// User returns the configuration of the service account default/name, which
// may do only what rules allow, cluster-wide. Another call with the same name
// replaces the rules. The API server enforces them a moment later.
func (c *Cluster) User(name string, rules ...rbacv1.PolicyRule) *rest.Config {
	c.t.Helper()
	const rbac = "/apis/rbac.authorization.k8s.io/v1"
	meta := metav1.ObjectMeta{Name: "user-" + name}
	_, err := send(c, http.MethodPut, rbac+"/clusterroles/"+meta.Name, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules})
	check(c.t, err)
	_, err = send(c, http.MethodPut, rbac+"/clusterrolebindings/"+meta.Name, &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: meta.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceDefault, Name: name}},
	})
	check(c.t, err)
	config := c.Config()
	config.BearerToken = c.Token(metav1.NamespaceDefault, name, authenticationv1.TokenRequestSpec{})
	return config
}

// ReadRules returns the permissions that a watcher needs, less those on the resource except.
func ReadRules(except string) (rules []rbacv1.PolicyRule) {
	for _, k := range kinds.All {
		rule := rbacv1.PolicyRule{Verbs: []string{"list", "watch"}, APIGroups: []string{k.Group}, Resources: []string{k.Resource}}
		if k.Name == fact.KindMesh {
			rule.ResourceNames = []string{fact.Reader{}.MeshKey().Name}
		}
		if k.Resource != except {
			rules = append(rules, rule)
		}
	}
	return rules
}

// send writes an object and returns what the API server made of it.
func send[T any](c *Cluster, method, path string, obj *T) (*T, error) {
	client, err := rest.UnversionedRESTClientFor(dynamic.ConfigFor(c.Config()))
	check(c.t, err)
	defer utilnet.CloseIdleConnectionsFor(client.Client.Transport)
	body, err := json.Marshal(obj)
	check(c.t, err)
	result := client.Verb(method).AbsPath(path).SetHeader("Content-Type", "application/json").Body(body).Timeout(timeout).Do(context.Background())
	if err := result.Error(); err != nil {
		return nil, err
	}
	body, _ = result.Raw()
	answer := new(T)
	return answer, json.Unmarshal(body, answer)
}
