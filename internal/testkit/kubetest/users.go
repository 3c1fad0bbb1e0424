package apiserver

import (
	"context"
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// WriteKubeconfig saves a configuration that Config or User returned.
func WriteKubeconfig(path string, config *rest.Config) error {
	const name = "local"
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
}

// Token issues a token for a service account, which it creates if need be.
func (s *Server) Token(ctx context.Context, namespace, name string, spec authenticationv1.TokenRequestSpec) (string, error) {
	accounts := "/api/v1/namespaces/" + namespace + "/serviceaccounts"
	_, err := send(ctx, s.rest.Post().AbsPath(accounts), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return "", fmt.Errorf("create service account %s/%s: %w", namespace, name, err)
	}
	issued, err := send(ctx, s.rest.Post().AbsPath(accounts, name, "token"), &authenticationv1.TokenRequest{Spec: spec})
	if err != nil {
		return "", fmt.Errorf("issue a token for %s/%s: %w", namespace, name, err)
	}
	return issued.Status.Token, nil
}

// User returns the configuration of the service account default/name, which
// may do only what rules allow, cluster-wide. Another call with the same name
// replaces the rules. The API server enforces them a moment later.
func (s *Server) User(ctx context.Context, name string, rules ...rbacv1.PolicyRule) (*rest.Config, error) {
	const rbac = "/apis/rbac.authorization.k8s.io/v1"
	meta := metav1.ObjectMeta{Name: "user-" + name}
	if _, err := send(ctx, s.rest.Put().AbsPath(rbac, "clusterroles", meta.Name), &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}); err != nil {
		return nil, fmt.Errorf("write the role of %s: %w", name, err)
	}
	if _, err := send(ctx, s.rest.Put().AbsPath(rbac, "clusterrolebindings", meta.Name), &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: meta.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceDefault, Name: name}},
	}); err != nil {
		return nil, fmt.Errorf("bind the role of %s: %w", name, err)
	}
	config := s.Config()
	var err error
	config.BearerToken, err = s.Token(ctx, metav1.NamespaceDefault, name, authenticationv1.TokenRequestSpec{})
	return config, err
}

// send writes an object and returns what the API server made of it.
func send[T any](ctx context.Context, req *rest.Request, obj *T) (*T, error) {
	body, err := json.Marshal(obj)
	if err != nil {
		return nil, err
	}
	result := req.SetHeader("Content-Type", "application/json").Body(body).Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	body, _ = result.Raw()
	answer := new(T)
	return answer, json.Unmarshal(body, answer)
}
