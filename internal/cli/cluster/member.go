package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net/url"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/analysis/clusters"
	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/multicluster"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// labelRemote marks the Secrets that a server reads.
const labelRemote = "istio/multiCluster"

// A member is one cluster, as it was found.
type member struct {
	context string
	config  *rest.Config
	api     *kubeapi.Client
	// uid tells clusters apart, whatever their contexts are called.
	uid types.UID

	// install is the server's Deployment, or nil if it runs elsewhere or not yet.
	install       *appsv1.Deployment
	id, namespace string
	reader        fact.Reader
	rootConfig    string

	network string
	// podRanges is read only if another member has the same network.
	podRanges []podRange
	// settings has no Roots until a CA has published them.
	settings clusters.Settings
	istiod   bool
	// secrets has the remote Secrets.
	secrets []corev1.Secret
	// roles are those that earlier joins made.
	roles []rbacv1.ClusterRole
}

// open reads what a join depends on. Unless it fails, the caller must close the member's api.
func (o *options) open(ctx context.Context, name string) (*member, error) {
	config, err := cmdutil.KubeContext(o.kubeconfig, name)
	if err == nil {
		err = rest.LoadTLSFiles(config)
	}
	if err != nil {
		return nil, err
	}
	m := &member{context: name, config: config}
	if m.api, err = kubeapi.New(config); err != nil {
		return nil, err
	}
	if err = m.findInstall(ctx, o); err == nil {
		err = m.read(ctx)
	}
	if err != nil {
		m.api.Close()
		return nil, err
	}
	return m, nil
}

// deployments lists those with some labels in a namespace, or in all for "".
func (m *member) deployments(ctx context.Context, namespace, labels string) ([]appsv1.Deployment, error) {
	path := "deployments"
	if namespace != "" {
		path = "namespaces/" + url.PathEscape(namespace) + "/" + path
	}
	list, err := kubeapi.Get[appsv1.DeploymentList](ctx, m.api, "/apis/apps/v1/"+path+"?labelSelector="+url.QueryEscape(labels))
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// findInstall looks in the system namespace first, so that a tenant's Deployment cannot stand in for one there.
func (m *member) findInstall(ctx context.Context, o *options) error {
	installs, err := m.deployments(ctx, o.systemNamespace, multicluster.ServerLabels)
	if err == nil && len(installs) == 0 {
		installs, err = m.deployments(ctx, "", multicluster.ServerLabels)
	}
	if err != nil {
		return err
	}
	m.id, m.namespace = o.ids[m.context], o.systemNamespace
	for i := range installs {
		switch found := &installs[i]; {
		case m.install == nil, !isOn(flagOf(m.install, "multicluster")):
			m.install = found
		case isOn(flagOf(found, "multicluster")) && flagOf(found, "cluster-id") != flagOf(m.install, "cluster-id"):
			return fmt.Errorf("the installs %s/%s and %s/%s have different cluster IDs", m.install.Namespace, m.install.Name, found.Namespace, found.Name)
		}
	}
	// The accounts' tokens go into this namespace, so only the user may name it.
	if m.install != nil {
		id, namespace := cmp.Or(flagOf(m.install, "cluster-id"), "Kubernetes"), cmp.Or(flagOf(m.install, "system-namespace"), "istio-system")
		if namespace != m.namespace {
			return fmt.Errorf("the install %s/%s has the system namespace %s: if that is the mesh's, give --system-namespace", m.install.Namespace, m.install.Name, namespace)
		} else if m.id = cmp.Or(m.id, id); m.id != id {
			return fmt.Errorf("--id gives it the ID %s, but its install has %s", m.id, id)
		}
	}
	if m.id == "" {
		return fmt.Errorf("ambit is not installed there: install it, or give the cluster's ID with --id %s=ID", m.context)
	}
	m.reader = fact.Reader{SystemNamespace: m.namespace, Revision: flagOf(m.install, "revision")}
	m.rootConfig = multicluster.RootsConfigMap(podOf(m.install))
	return nil
}

func podOf(server *appsv1.Deployment) *corev1.PodSpec {
	if server == nil {
		return nil
	}
	return &server.Spec.Template.Spec
}

func flagOf(server *appsv1.Deployment, name string) string {
	return multicluster.FlagOf(podOf(server), name)
}

func isOn(value string) bool { return value == "true" }

func (m *member) path(resource string) string {
	return kubeapi.Core(url.PathEscape(m.namespace), resource)
}

func (m *member) read(ctx context.Context) error {
	own, err := kubeapi.Get[corev1.Namespace](ctx, m.api, "/api/v1/namespaces/kube-system")
	if err != nil {
		return err
	}
	system, err := kubeapi.Get[corev1.Namespace](ctx, m.api, "/api/v1/namespaces/"+url.PathEscape(m.namespace))
	if err != nil {
		return err
	}
	m.uid, m.network = own.UID, system.Labels[fact.LabelNetwork]
	m.settings.ID = m.context
	if err := multicluster.ReadMesh(ctx, m.api, m.reader.MeshKey(), &m.settings); err != nil {
		return fmt.Errorf("the mesh %s: %w", m.reader.MeshKey(), err)
	}
	if err := multicluster.ReadRoots(ctx, m.api, m.namespace, m.rootConfig, &m.settings); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("the ConfigMap %s/%s: %w", m.namespace, m.rootConfig, err)
	}
	istiods, err := m.deployments(ctx, m.namespace, "app=istiod")
	if err != nil {
		return err
	}
	secrets, err := kubeapi.Get[corev1.SecretList](ctx, m.api, m.path("secrets?labelSelector="+url.QueryEscape(fact.RemoteSecretSelector)))
	if err != nil {
		return err
	}
	roles, err := kubeapi.Get[rbacv1.ClusterRoleList](ctx, m.api, rbacAPI+"clusterroles?labelSelector="+url.QueryEscape(labelPeer))
	if err != nil {
		return err
	}
	m.istiod, m.secrets, m.roles = len(istiods) > 0, secrets.Items, roles.Items
	return nil
}

// othersSecret returns the name of a Secret for a remote that this command did not make, or "".
func (m *member) othersSecret(remote *member) string {
	for _, s := range m.secrets {
		if _, ok := s.Data[remote.id]; ok && s.Labels[labelPeer] == "" {
			return s.Name
		}
	}
	return ""
}
