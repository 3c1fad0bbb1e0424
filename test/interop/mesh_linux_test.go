package interop

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/ambit-mesh/ambit/internal/lab/istiod"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
	"github.com/ambit-mesh/ambit/internal/testkit/proctest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

var (
	pods           = corev1.SchemeGroupVersion.WithResource("pods")
	namespaces     = corev1.SchemeGroupVersion.WithResource("namespaces")
	services       = corev1.SchemeGroupVersion.WithResource("services")
	configMaps     = corev1.SchemeGroupVersion.WithResource("configmaps")
	secrets        = corev1.SchemeGroupVersion.WithResource("secrets")
	nodes          = corev1.SchemeGroupVersion.WithResource("nodes")
	authorizations = schema.GroupVersionResource{Group: "security.istio.io", Version: "v1", Resource: "authorizationpolicies"}
	serviceEntries = schema.GroupVersionResource{Group: "networking.istio.io", Version: "v1", Resource: "serviceentries"}
	peerAuths      = schema.GroupVersionResource{Group: "security.istio.io", Version: "v1", Resource: "peerauthentications"}
)

const ztunnelAccounts = "istio-system/ztunnel,istio-system/ztunnel-canary"

// A mesh is an API server, one replica and two nodes. What it starts lasts as
// long as its own test, whichever subtest asks for it.
type mesh struct {
	t             *testing.T
	cluster       *kubetest.Cluster
	ambit, plugin string
	tlsAddr       string
	xdsAddr       string // for commands
	roots         string // a file
	server        *proctest.Process
	istiod        *istiod.Process // nil unless it is the CA
	a, b          *node
	// id and network are set in a mesh of several clusters.
	id, network string
}

// A node has the agent and a ztunnel in its namespace, which has no way out.
type node struct {
	*nodetest.Runtime
	*mesh
	name           string
	agent, ztunnel *proctest.Process
	// These are the account and the addresses that its next ztunnel is given.
	account, xds, ca string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// An authority is who signs the workloads' certificates.
type authority string

const ambitCA, istiodCA authority = "ambit", "istiod"

func needZtunnel(t *testing.T) {
	if os.Getenv("ZTUNNEL") == "" {
		t.Skip("ZTUNNEL does not name a ztunnel program")
	}
}

// newControlPlane returns a mesh that has only its API server yet.
func newControlPlane(t *testing.T) *mesh {
	m := &mesh{t: t, cluster: kubetest.Start(t), ambit: proctest.Build(t, "ambit"), plugin: proctest.Build(t, "ambit-cni"), tlsAddr: proctest.FreeAddr(t)}
	m.xdsAddr = proctest.FreeAddr(t)
	m.cluster.InstallCRDs()
	for _, name := range []string{"istio-system", "shop", "guest", "plain"} {
		if _, err := m.api(namespaces, "").Get(t.Context(), name, metav1.GetOptions{}); err != nil {
			m.create(t, namespaces, "", "{apiVersion: v1, kind: Namespace, metadata: {name: %s}}", name)
		}
	}
	return m
}

func (m *mesh) awaitRoots(t *testing.T) {
	xdstest.Eventually(t, func() error {
		root, err := m.api(configMaps, "istio-system").Get(t.Context(), "istio-ca-root-cert", metav1.GetOptions{})
		if err == nil {
			text, _, _ := unstructured.NestedString(root.Object, "data", "root-cert.pem")
			m.roots = m.file(text)
		}
		return err
	})
}

func newMesh(t *testing.T, ca authority) *mesh {
	if needZtunnel(t); ca == istiodCA && os.Getenv(istiod.Env) == "" {
		t.Skipf("%s does not name a pilot-discovery program", istiod.Env)
	}
	m := newControlPlane(t)
	if ca == istiodCA {
		m.startIstiod(t)
	}
	m.startServer(t)
	m.awaitRoots(t)
	m.a, m.b = m.newNode("node-a", 245), m.newNode("node-b", 246)
	near := nodetest.Pair{netip.MustParseAddr("192.168.77.1"), netip.MustParseAddr("fd00:77::1")}
	far := nodetest.Connect(t, m.a.Netns, "peer", m.b.Netns, "peer", near)
	for i, subnet := range []string{"10.%d.0.0/16", "fd00:%d::/64"} {
		m.a.Run(t, "ip", "route", "add", fmt.Sprintf(subnet, 246), "via", far[i].String())
		m.b.Run(t, "ip", "route", "add", fmt.Sprintf(subnet, 245), "via", near[i].String())
	}
	return m
}

func (m *mesh) file(text string) string {
	path := filepath.Join(m.t.TempDir(), "file")
	must(m.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (m *mesh) api(r schema.GroupVersionResource, namespace string) dynamic.ResourceInterface {
	return m.cluster.Dynamic().Resource(r).Namespace(namespace)
}

func (m *mesh) create(t *testing.T, r schema.GroupVersionResource, namespace, format string, args ...any) *unstructured.Unstructured {
	t.Helper()
	obj := &unstructured.Unstructured{}
	must(t, yaml.Unmarshal(fmt.Appendf(nil, format, args...), obj))
	obj, err := m.api(r, namespace).Create(t.Context(), obj, metav1.CreateOptions{})
	must(t, err)
	return obj
}

func (m *mesh) patch(t *testing.T, r schema.GroupVersionResource, namespace, name, patch string, subresource ...string) {
	t.Helper()
	_, err := m.api(r, namespace).Patch(t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
	must(t, err)
}

func (m *mesh) startServer(t *testing.T, flags ...string) {
	if m.id != "" {
		flags = append(flags, "--multicluster=true", "--cluster-id="+m.id)
	}
	m.server = proctest.Start(m.t, exec.Command(m.ambit, append(flags, "serve", "--kubeconfig", m.cluster.Kubeconfig(), "--xds-addr", m.xdsAddr,
		"--http-addr", "", "--tls-addr", m.tlsAddr, "--ca", "--tls-hosts", "localhost,127.0.0.1", "--ztunnel-accounts", ztunnelAccounts)...))
	m.server.Stderr.Await(t, "msg=ready")
}

// wait runs "ambit wait".
func (m *mesh) wait(t *testing.T, args ...string) {
	t.Helper()
	if out, err := exec.Command(m.ambit, append([]string{"wait", "--server", m.xdsAddr, "--timeout", "1m"}, args...)...).CombinedOutput(); err != nil {
		t.Fatalf("ambit wait %v: %v\n%s", args, err, out)
	}
}

func (m *mesh) newNode(name string, subnet int) *node {
	t := m.t
	n := &node{Runtime: nodetest.NewRuntime(t, nodetest.NewNode(t)), mesh: m, name: name, account: "ztunnel", xds: m.tlsAddr, ca: m.tlsAddr}
	n.WriteConfig(t, strings.NewReplacer("10.245.", fmt.Sprintf("10.%d.", subnet), "fd00:245:", fmt.Sprintf("fd00:%d:", subnet)).Replace(n.PrimaryConfig()))
	n.Forward(t, m.tlsAddr)
	if m.istiod != nil {
		n.ca = m.istiod.TLSAddr()
		n.Forward(t, n.ca)
	}
	n.Forward(t, strings.TrimPrefix(m.cluster.Config().Host, "https://"))
	m.create(t, nodes, "", "{apiVersion: v1, kind: Node, metadata: {name: %s}}", name)
	n.startAgent(t)
	n.startZtunnel(t)
	return n
}

func (n *node) createPod(t *testing.T, namespace, name, account string) types.UID {
	return n.create(t, pods, namespace, `{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {app: %s}},
		spec: {nodeName: %s, serviceAccountName: %s, containers: [{name: app, image: app}]}}`, name, account, n.name, account).GetUID()
}

// token returns the file of a token that is bound to a new pod of an account on the node.
func (n *node) token(t *testing.T, account string) (pod, file string) {
	pod = fmt.Sprintf("%s-%s-%s", account, n.name, filepath.Base(n.t.TempDir()))
	return pod, n.file(n.cluster.Token("istio-system", account, authenticationv1.TokenRequestSpec{
		Audiences:      []string{"istio-ca"},
		BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod, UID: n.createPod(t, "istio-system", pod, account)},
	}))
}

func (n *node) startAgent(t *testing.T) {
	_, token := n.token(t, "ambit-agent")
	n.agent = proctest.Start(n.t, n.Command(t, n.ambit, append(n.AgentFlags(n.plugin), "agent", "--node", n.name, "--resync", "1s",
		"--kubeconfig", n.cluster.Kubeconfig(), "--server", n.tlsAddr, "--ca-file", n.roots, "--token-file", token, "--cluster-id", cmp.Or(n.id, "Kubernetes"))...))
	n.awaitReady(t, "15016/readyz")
}

func (n *node) startZtunnel(t *testing.T, env ...string) {
	pod, token := n.token(t, n.account)
	url := strings.NewReplacer("127.0.0.1", "https://localhost").Replace
	cmd := n.Command(t, os.Getenv("ZTUNNEL"), "proxy", "ztunnel")
	cmd.Env = append([]string{
		"PATH=" + os.Getenv("PATH"), "NODE_NAME=" + n.name, "POD_NAME=" + pod, "POD_NAMESPACE=istio-system", "INPOD_UDS=" + n.ZDSSocket(),
		"XDS_ADDRESS=" + url(n.xds), "CA_ADDRESS=" + url(n.ca), "XDS_ROOT_CA=" + n.roots, "CA_ROOT_CA=" + n.roots, "AUTH_TOKEN=" + token,
		"ISTIO_META_ISTIO_VERSION=" + os.Getenv("ZTUNNEL_VERSION"), "RUST_LOG=info,ztunnel::xds=trace",
	}, env...)
	if n.id != "" {
		cmd.Env = append(cmd.Env, "ISTIO_META_CLUSTER_ID="+n.id, "NETWORK="+n.network)
	}
	n.ztunnel = proctest.Start(n.t, cmd)
	log := &n.ztunnel.Stdout
	n.t.Cleanup(func() {
		if text := log.String(); n.t.Failed() {
			n.t.Logf("the ztunnel of %s wrote:\n%s", n.name, text[max(0, len(text)-6000):])
		}
	})
	n.awaitReady(t, "15021/healthz/ready")
}

// get fetches "port/path" from the node's loopback.
func (n *node) get(target string) (string, error) {
	response, err := n.HTTP().Get("http://127.0.0.1:" + target)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s on %s: %s: %s", target, n.name, response.Status, body)
	}
	return string(body), err
}

func (n *node) awaitReady(t *testing.T, target string) {
	t.Helper()
	xdstest.Eventually(t, func() error {
		_, err := n.get(target)
		return err
	})
}

type named struct{ Name string }

// A configDump has what ztunnel says that it holds.
type configDump struct{ Workloads, Services, Policies []named }

func (n *node) dump(t *testing.T) (dump configDump) {
	t.Helper()
	text, err := n.get("15000/config_dump")
	must(t, cmp.Or(err, json.Unmarshal([]byte(text), &dump)))
	return dump
}

// holdings returns the names of the workloads and the policies that ztunnel holds.
func (n *node) holdings(t *testing.T) (workloads, policies []string) {
	t.Helper()
	dump := n.dump(t)
	for _, w := range dump.Workloads {
		workloads = append(workloads, w.Name)
	}
	for _, p := range dump.Policies {
		policies = append(policies, p.Name)
	}
	return workloads, policies
}

// A pod answers on port 8080. Its name is also its account and its label "app".
type pod struct {
	*nodetest.Sandbox
	node            *node
	namespace, name string
}

// runPod starts a pod through the CNI chain. Its status stays empty until report.
func (n *node) runPod(t *testing.T, namespace, name string) *pod {
	id := nodetest.PodID{Namespace: namespace, Name: name, UID: string(n.createPod(t, namespace, name, name))}
	sandbox, err := n.Start(n.t, id)
	must(t, err)
	sandbox.Netns.Serve(n.t, name, nodetest.Socket{}, 8080)
	return &pod{sandbox, n, namespace, name}
}

// report does what kubelet does once a pod runs.
func (p *pod) report(t *testing.T) *pod {
	p.node.patch(t, pods, p.namespace, p.name, fmt.Sprintf(`{"status": {"phase": "Running", "podIP": %q, "podIPs": [{"ip": %[1]q}, {"ip": %q}],
		"conditions": [{"type": "Ready", "status": "True"}]}}`, p.IPs[0], p.IPs[1]), "status")
	return p
}

func (p *pod) awaitRedirection(t *testing.T, want string) {
	t.Helper()
	xdstest.Eventually(t, func() error {
		obj, err := p.node.api(pods, p.namespace).Get(context.Background(), p.name, metav1.GetOptions{})
		if err == nil && obj.GetAnnotations()[fact.AnnotationRedirection] != want {
			err = fmt.Errorf("%s has the annotations %v", p.name, obj.GetAnnotations())
		}
		return err
	})
}
