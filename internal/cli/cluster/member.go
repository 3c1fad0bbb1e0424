package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/analysis/clusters"
	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/base/loopback"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/multicluster"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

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
	// gateways is read only if another member has another network.
	gateways map[fact.Key]fact.Fact
	proxies  []clusters.Proxy
	// ownAddress is where its own pods reach its API server. It is read only if the context has a loopback address.
	ownAddress string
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
	// A kubeconfig may leave out the scheme, or have a password in the address, and a Secret may not.
	address, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	address.User = nil
	config.Host = address.String()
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
	list, err := kubeapi.Read[appsv1.DeploymentList](ctx, m.api, "/apis/apps/v1/"+path+"?labelSelector="+url.QueryEscape(labels))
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
		case isOn(flagOf(found, "multicluster")) && multicluster.IDOf(podOf(found)) != multicluster.IDOf(podOf(m.install)):
			return fmt.Errorf("the installs %s/%s and %s/%s have different cluster IDs", m.install.Namespace, m.install.Name, found.Namespace, found.Name)
		}
	}
	// The accounts' tokens go into this namespace, so only the user may name it.
	if m.install != nil {
		id, namespace := multicluster.IDOf(podOf(m.install)), cmp.Or(flagOf(m.install, "system-namespace"), "istio-system")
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
	own, err := kubeapi.Read[corev1.Namespace](ctx, m.api, "/api/v1/namespaces/kube-system")
	if err != nil {
		return err
	}
	system, err := kubeapi.Read[corev1.Namespace](ctx, m.api, "/api/v1/namespaces/"+url.PathEscape(m.namespace))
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
	secrets, err := kubeapi.Read[corev1.SecretList](ctx, m.api, m.path("secrets?labelSelector="+url.QueryEscape(fact.RemoteSecretSelector)))
	if err != nil {
		return err
	}
	roles, err := kubeapi.Read[rbacv1.ClusterRoleList](ctx, m.api, rbacAPI+"clusterroles?labelSelector="+url.QueryEscape(labelPeer))
	if err != nil {
		return err
	}
	m.istiod, m.secrets, m.roles = len(istiods) > 0, secrets.Items, roles.Items
	if isLocal(m.config.Host) {
		m.ownAddress = m.readOwnAddress(ctx)
	}
	m.proxies, err = multicluster.ReadProxies(ctx, m.api, m.namespace)
	return err
}

// readOwnAddress returns "" if it cannot tell. It is only for a hint.
func (m *member) readOwnAddress(ctx context.Context) string {
	slice, err := kubeapi.Get[discoveryv1.EndpointSlice](ctx, m.api, "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes")
	if err != nil || len(slice.Endpoints) == 0 || len(slice.Endpoints[0].Addresses) == 0 || len(slice.Ports) == 0 || slice.Ports[0].Port == nil {
		return ""
	}
	return "https://" + net.JoinHostPort(slice.Endpoints[0].Addresses[0], fmt.Sprint(*slice.Ports[0].Port))
}

// isLocal reports whether a URL leads somewhere else for each machine or cluster that dials it.
func isLocal(address string) bool {
	u, err := url.Parse(address)
	return err == nil && (loopback.Host(u.Host) || net.ParseIP(u.Hostname()).IsUnspecified() || strings.HasPrefix(u.Hostname()+".", "kubernetes.default."))
}

// hasGateway reports whether the cluster has a Gateway of some class, with an address, that leads into a network.
func (m *member) hasGateway(class, network string) bool {
	for _, f := range m.gateways {
		if g, ok := f.(*fact.Gateway); ok && g.Class == class && g.Network != nil && g.Network.Network == network && len(g.Network.Addresses) > 0 {
			return true
		}
	}
	return false
}
