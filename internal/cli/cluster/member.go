package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/ambit-mesh/ambit/internal/analysis/clusters"
	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/multicluster"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	serverLabels = "app.kubernetes.io/name=ambit,app.kubernetes.io/component=server"
	// labelRemote marks the Secrets that a server reads.
	labelRemote = "istio/multiCluster"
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
	// settings has no Roots until a CA has published them.
	settings clusters.Settings
	istiod   bool
	// secrets has the remote Secrets.
	secrets []corev1.Secret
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
	installs, err := m.deployments(ctx, o.systemNamespace, serverLabels)
	if err == nil && len(installs) == 0 {
		installs, err = m.deployments(ctx, "", serverLabels)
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
	m.rootConfig = cmp.Or(flagOf(m.install, "ca-root-configmap"), "istio-ca-root-cert")
	return nil
}

// flagOf returns the last value that a server, which may be nil, is given for a flag.
func flagOf(server *appsv1.Deployment, name string) (value string) {
	if server == nil {
		return ""
	}
	for _, container := range server.Spec.Template.Spec.Containers {
		for i, arg := range container.Args {
			if text, ok := strings.CutPrefix(arg, "--"+name+"="); ok {
				value = text
			} else if arg == "--"+name {
				if value = "true"; i+1 < len(container.Args) && !strings.HasPrefix(container.Args[i+1], "-") {
					value = container.Args[i+1]
				}
			}
		}
	}
	return value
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
	settings := multicluster.ReadSettings(ctx, m.context, m.config, m.reader)
	if settings.Mesh == nil {
		return settings.Unread[0]
	}
	m.settings = clusters.Settings{ID: m.context, Mesh: settings.Mesh, MeshID: settings.MeshID}
	if c, err := kubeapi.GetIfAny[corev1.ConfigMap](ctx, m.api, m.path("configmaps/"+url.PathEscape(m.rootConfig))); err != nil {
		return err
	} else if c != nil {
		roots, err := cert.ParseCertsPEM([]byte(c.Data["root-cert.pem"]))
		if err != nil {
			return fmt.Errorf("the ConfigMap %s/%s: %w", m.namespace, c.Name, err)
		}
		for _, root := range roots { // by name and key, which a root keeps when it is renewed
			m.settings.Roots = append(m.settings.Roots, string(root.RawSubject)+string(root.RawSubjectPublicKeyInfo))
		}
	}
	istiods, err := m.deployments(ctx, m.namespace, "app=istiod")
	if err != nil {
		return err
	}
	secrets, err := kubeapi.Get[corev1.SecretList](ctx, m.api, m.path("secrets?labelSelector="+url.QueryEscape(fact.RemoteSecretSelector)))
	if err != nil {
		return err
	}
	m.istiod, m.secrets = len(istiods) > 0, secrets.Items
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
