// Package locate finds ambit's replicas and agents, and reaches them: at given
// addresses, on this machine, or through a Kubernetes API server's port-forward.
package locate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/base/loopback"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

const (
	// The ports on the loopback of a server's pod and of an agent's.
	serverPort, agentPort = 15010, 15016
	defaultNamespace      = "istio-system"
	localDialTimeout      = 2 * time.Second
	// A list of pods has at most maxPages of pageSize.
	pageSize, maxPages = "200", 100
)

var (
	errSeveral = errors.New("several namespaces have server pods, so --ambit-namespace must choose")
	errNone    = errors.New("none is running")
)

// Options say where to look.
type Options struct {
	// Servers and Agents are addresses. Any that are given are all that there are.
	Servers, Agents []string
	// Local, if set, is used if there is no cluster, or none that has ambit. With
	// LocalFirst it is tried before the cluster.
	Local      string
	LocalFirst bool
	// Security has the TLS settings for Servers and Local.
	Security client.Config
	// Cluster is called only if a cluster is needed.
	Cluster func() (*rest.Config, error)
	// Namespace holds ambit's pods. By default that is istio-system or, if that has
	// none, the one other namespace that does.
	Namespace string
}

// A Finder is not safe for concurrent use.
type Finder struct {
	opts Options
	// config is set once the replicas have been found in a cluster.
	config *rest.Config
	found  string
}

// New returns a Finder. It makes no request.
func New(opts Options) *Finder { return &Finder{opts: opts} }

// Replicas returns at least one, or says why there is none. It may be called again.
func (f *Finder) Replicas(ctx context.Context) ([]Target, error) {
	if len(f.opts.Servers) > 0 {
		return distinct(f.opts.Servers, f.opts.Security), nil
	}
	if f.opts.LocalFirst && f.localAnswers(ctx) {
		return f.useLocal(ctx, "")
	}
	targets, err := f.discover(ctx)
	if err == nil || errors.Is(err, errSeveral) {
		return targets, err
	}
	advice := `Start one with "ambit serve" or "ambit demo", or give its address with --server`
	switch {
	case f.opts.Local == "" || f.config != nil:
	case !f.localAnswers(ctx):
		err = fmt.Errorf("%w, and nothing answers at %s", err, f.opts.Local)
	case errors.Is(err, cmdutil.ErrNoCluster):
		return f.useLocal(ctx, "")
	case errors.Is(err, errNone):
		return f.useLocal(ctx, ", since the kubeconfig's cluster has no ambit")
	case utilnet.IsConnectionRefused(err):
		return f.useLocal(ctx, ", since the kubeconfig's cluster is not running")
	default:
		// The cluster may well have an install, and a forgotten demo must not answer for it.
		advice = "To ask the server on this machine instead, give --server " + f.opts.Local
	}
	return nil, fmt.Errorf("found no ambit server: %w\n%s", err, advice)
}

func (f *Finder) localAnswers(ctx context.Context) bool {
	if f.opts.Local == "" || f.config != nil {
		return false
	}
	conn, err := (&net.Dialer{Timeout: localDialTimeout}).DialContext(ctx, "tcp", f.opts.Local)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

func (f *Finder) useLocal(ctx context.Context, why string) ([]Target, error) {
	f.opts.Servers, f.found = []string{f.opts.Local}, "the server at "+f.opts.Local+why
	return f.Replicas(ctx)
}

// WithLocalPeers adds to a lone replica on this machine the others of its process, as the
// demo has. Later calls of Replicas return them too.
func (f *Finder) WithLocalPeers(ctx context.Context, found []Target) []Target {
	if len(f.opts.Servers) != 1 || !loopback.Host(f.opts.Servers[0]) || f.opts.Security.CAFile != "" {
		return found
	}
	answer, _ := Call(ctx, found[0], localDialTimeout, ambitv1.AdminServiceClient.Status, &ambitv1.StatusRequest{Brief: true}) // the question itself will report a failure
	for _, r := range answer.GetReplicas() {
		f.opts.Servers = slices.Concat(f.opts.Servers, slices.DeleteFunc(r.GetLocalPeers(), func(address string) bool { return !loopback.Host(address) }))
	}
	return distinct(f.opts.Servers, f.opts.Security)
}

// Found says where Replicas found them, or is "" if their addresses were given.
func (f *Finder) Found() string { return f.found }

// InCluster reports whether Replicas found them in a cluster.
func (f *Finder) InCluster() bool { return f.config != nil }

func (f *Finder) discover(ctx context.Context) (_ []Target, err error) {
	config := f.config
	if config == nil {
		if config, err = f.opts.Cluster(); err != nil {
			return nil, err
		}
	}
	namespace := cmp.Or(f.opts.Namespace, defaultNamespace)
	pods, err := listPods(ctx, config, namespace, "server", "")
	where := "the namespace " + namespace + " of " + config.Host
	if f.opts.Namespace == "" && len(pods) == 0 && (err == nil || apierrors.IsForbidden(err)) {
		if all, allErr := listPods(ctx, config, "", "server", ""); allErr == nil {
			pods, where, err = all, config.Host, nil
		}
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("the pods in %s cannot be listed: %w", where, err)
	case len(pods) == 0:
		return nil, fmt.Errorf("%w in %s (no pod is labelled %s)", errNone, where, selector("server"))
	}
	targets := make([]Target, len(pods))
	for i, pod := range pods {
		if pod.namespace != pods[0].namespace {
			return nil, fmt.Errorf("%w: %s and %s", errSeveral, pods[0].namespace, pod.namespace)
		}
		targets[i] = forwarded(config, pod, serverPort)
	}
	f.config, f.opts.Namespace = config, pods[0].namespace
	f.found = "the replicas in the namespace " + f.opts.Namespace + " of " + config.Host
	return targets, nil
}

// Agents returns those that were given or, if the replicas were found in a cluster,
// those of a node or of all nodes. It must come after Replicas.
func (f *Finder) Agents(ctx context.Context, node string) ([]Target, error) {
	if len(f.opts.Agents) > 0 || f.config == nil {
		return distinct(f.opts.Agents, client.Config{}), nil
	}
	pods, err := listPods(ctx, f.config, f.opts.Namespace, "agent", node)
	targets := make([]Target, len(pods))
	for i, pod := range pods {
		targets[i] = forwarded(f.config, pod, agentPort)
	}
	return targets, err
}

func selector(component string) string {
	return "app.kubernetes.io/name=ambit,app.kubernetes.io/component=" + component
}

type pod struct {
	namespace, name, node string
	phase                 corev1.PodPhase
	transition            status.Transition
}

// listPods returns the unfinished pods of a component. An empty namespace or node means all.
func listPods(ctx context.Context, config *rest.Config, namespace, component, node string) (pods []pod, err error) {
	api, err := kubeapi.New(config)
	if err != nil {
		return nil, err
	}
	defer api.Close()
	path, query := "/api/v1/pods", url.Values{"labelSelector": {selector(component)}, "limit": {pageSize}}
	if namespace != "" {
		path = kubeapi.Core(url.PathEscape(namespace), "pods")
	}
	if node != "" {
		query.Set("fieldSelector", "spec.nodeName="+fields.EscapeValue(node))
	}
	for range maxPages {
		page, err := kubeapi.Get[corev1.PodList](ctx, api, path+"?"+query.Encode())
		if err != nil {
			return nil, err
		}
		for i := range page.Items {
			if p := &page.Items[i]; p.Status.Phase != corev1.PodSucceeded && p.Status.Phase != corev1.PodFailed {
				pods = append(pods, pod{p.Namespace, p.Name, p.Spec.NodeName, p.Status.Phase, transitionOf(p)})
			}
		}
		if query.Set("continue", page.Continue); page.Continue == "" {
			return pods, nil
		}
	}
	return nil, errors.New("there are too many")
}
