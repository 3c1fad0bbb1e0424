package node

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
	"github.com/ambit-mesh/ambit/internal/testkit/proctest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

const (
	redirection = "ambient.istio.io/redirection"
	modeLabel   = "istio.io/dataplane-mode"
)

// agentRules are the rights that docs/agent.md lists.
var agentRules = []rbacv1.PolicyRule{
	{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"get", "delete"}},
	{APIGroups: []string{""}, Resources: []string{"pods/status"}, Verbs: []string{"patch"}},
	{APIGroups: []string{""}, Resources: []string{"namespaces"}, Verbs: []string{"get"}},
	{APIGroups: []string{""}, Resources: []string{"configmaps"}, ResourceNames: []string{"istio"}, Verbs: []string{"get"}},
	{APIGroups: []string{""}, Resources: []string{"nodes"}, Verbs: []string{"get", "patch"}},
	{APIGroups: []string{""}, Resources: []string{"events"}, Verbs: []string{"create"}},
	{APIGroups: []string{"node.k8s.io"}, Resources: []string{"runtimeclasses"}, Verbs: []string{"get"}},
	{APIGroups: []string{"apps"}, Resources: []string{"daemonsets"}, Verbs: []string{"get"}},
}

// A cluster is what all nodes share: the programs, an API server and an ambit server.
type cluster struct {
	kube                      *kubetest.Cluster
	api                       *kubeapi.Client
	agentUser                 *rest.Config
	ambit, ambitAgent, plugin string
	// The server's addresses, and the root of its certificate.
	xds, tls, caFile string
	nodes            atomic.Int32
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newCluster(t testing.TB) *cluster {
	nodetest.NewNetns(t) // to skip early without root
	c := &cluster{kube: kubetest.Start(t), ambit: proctest.Build(t, "ambit"), xds: proctest.FreeAddr(t), tls: proctest.FreeAddr(t)}
	c.ambitAgent = proctest.Build(t, "ambit-agent")
	c.plugin = filepath.Join(filepath.Dir(c.ambit), "ambit-cni")
	build := exec.Command("go", "build", "-race=false", "-o", c.plugin, "github.com/ambit-mesh/ambit/cmd/ambit-cni")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building the plugin: %v\n%s", err, out)
	}
	var err error
	c.api, err = kubeapi.New(c.kube.Config())
	must(t, err)
	c.agentUser = c.kube.User("agent", agentRules...)
	create(t, c, "/apis/node.k8s.io/v1/runtimeclasses", raw(`{"metadata": {"name": "sandboxed"}, "handler": "runsc"}`))

	crt, key, err := cert.GenerateSelfSignedCertKey("ambit.test", nil, nil)
	must(t, err)
	dir := t.TempDir()
	c.caFile = dir + "/tls.crt"
	must(t, os.WriteFile(c.caFile, crt, 0o600))
	must(t, os.WriteFile(dir+"/tls.key", key, 0o600))
	proctest.Start(t, exec.Command(c.ambit, "serve", "--kubeconfig", c.kube.Kubeconfig(), "--xds-addr", c.xds, "--http-addr", "",
		"--tls-addr", c.tls, "--tls-cert-file", c.caFile, "--tls-key-file", dir+"/tls.key", "--agent-accounts", "default/agent"))
	return c
}

func raw(format string, args ...any) *json.RawMessage {
	text := json.RawMessage(fmt.Sprintf(format, args...))
	return &text
}

func create[T any](t testing.TB, c *cluster, path string, object *T) *T {
	t.Helper()
	created, err := kubeapi.Create(t.Context(), c.api, path, object)
	must(t, err)
	return created
}

func (n *node) patch(path, format string, args ...any) {
	n.t.Helper()
	must(n.t, kubeapi.Patch(n.t.Context(), n.api, path, *raw(format, args...)))
}

// A pod is an object and, once started, a sandbox.
type pod struct {
	*nodetest.Sandbox
	n    *node
	id   nodetest.PodID
	path string
}

type podOption func(*corev1.Pod)

func inMesh(p *corev1.Pod) { p.Labels[modeLabel] = "ambient" }

func withSidecar(p *corev1.Pod) {
	p.Annotations["sidecar.istio.io/status"] = "{}"
	p.Spec.Containers = append(p.Spec.Containers, corev1.Container{Name: "istio-proxy", Image: "proxy", Args: []string{"proxy", "sidecar"}})
}

func annotated(key, value string) podOption {
	return func(p *corev1.Pod) { p.Annotations[key] = value }
}

// schedule makes a pod on the node, in the namespace that has the node's name.
func (n *node) schedule(name string, options ...podOption) *pod {
	n.t.Helper()
	object := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: n.name, Labels: map[string]string{}, Annotations: map[string]string{}},
		Spec:       corev1.PodSpec{NodeName: n.name, Containers: []corev1.Container{{Name: "app", Image: "app"}}},
	}
	for _, option := range options {
		option(object)
	}
	pods := kubeapi.Core(object.Namespace, "pods")
	object = create(n.t, n.cluster, pods, object)
	p := &pod{n: n, id: nodetest.PodID{Namespace: object.Namespace, Name: name, UID: string(object.UID)}, path: pods + "/" + name}
	if static := object.Annotations[corev1.MirrorPodAnnotationKey]; static != "" {
		p.id.UID = static
	}
	return p
}

// try starts a sandbox, as kubelet would, and reports its IPs.
func (p *pod) try() error {
	p.n.t.Helper()
	s, err := p.n.Start(p.n.t, p.id)
	// On a busy machine the API server can take longer than the agent waits.
	for tries := 0; tries < 5 && err != nil && strings.Contains(err.Error(), context.DeadlineExceeded.Error()); tries++ {
		s, err = p.n.Start(p.n.t, p.id)
	}
	if err == nil {
		p.Sandbox = s
		p.report()
	}
	return err
}

func (p *pod) report() {
	p.n.patch(p.path+"/status", `{"status": {"phase": "Running", "podIP": "%[1]s", "podIPs": [{"ip": "%[1]s"}, {"ip": "%[2]s"}]}}`, p.IPs[0], p.IPs[1])
}

// start also starts an application on port 8080.
func (p *pod) start() *pod {
	p.n.t.Helper()
	must(p.n.t, p.try())
	p.Netns.Serve(p.n.t, "app", nodetest.Socket{UID: 1000}, 8080)
	return p
}

// startWithoutPlugin starts a sandbox as if the plugin were not in the chain, and reports nothing.
func (p *pod) startWithoutPlugin() *pod {
	t := p.n.t
	t.Helper()
	p.Sandbox = p.n.NewSandbox(t, p.id)
	p.Chain.Plugins = p.Chain.Plugins[:1]
	must(t, p.Add(t))
	p.Netns.Serve(t, "app", nodetest.Socket{UID: 1000}, 8080)
	return p
}

func (p *pod) object() *corev1.Pod {
	p.n.t.Helper()
	object, err := kubeapi.Get[corev1.Pod](p.n.t.Context(), p.n.api, p.path)
	must(p.n.t, err)
	return object
}

func (p *pod) remove() {
	must(p.n.t, kubeapi.Delete(p.n.t.Context(), p.n.api, p.path+"?gracePeriodSeconds=0"))
}

func (p *pod) wantAnnotation(want string) {
	p.n.t.Helper()
	if got := p.object().Annotations[redirection]; got != want {
		p.n.t.Fatalf("%s is annotated %q, want %q", p.id.Name, got, want)
	}
}

func (p *pod) awaitAnnotation(want string) {
	p.n.t.Helper()
	await(p.n.t, "the annotation of "+p.id.Name, want, func() string { return p.object().Annotations[redirection] })
}

func (p *pod) events() (reasons map[string]bool) {
	list, err := kubeapi.Get[corev1.EventList](p.n.t.Context(), p.n.api, kubeapi.Core(p.id.Namespace, "events")+"?fieldSelector=involvedObject.name="+p.id.Name)
	must(p.n.t, err)
	reasons = map[string]bool{}
	for _, e := range list.Items {
		reasons[e.Reason] = true
	}
	return reasons
}

func (p *pod) awaitEvent(reason string) {
	p.n.t.Helper()
	await(p.n.t, "an Event "+reason+" about "+p.id.Name, true, func() bool { return p.events()[reason] })
}

func await[T comparable](t testing.TB, what string, want T, get func() T) {
	t.Helper()
	xdstest.Eventually(t, func() error {
		if got := get(); got != want {
			return fmt.Errorf("%s: got %v, want %v", what, got, want)
		}
		return nil
	})
}
