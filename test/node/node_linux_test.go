package node

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/containernetworking/cni/pkg/types"
	"google.golang.org/protobuf/encoding/protojson"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
	"github.com/ambit-mesh/ambit/internal/testkit/proctest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

const (
	period   = 200 * time.Millisecond
	httpAddr = "127.0.0.1:15016"
)

// A node has its own namespace in both senses, and paths to the servers that can be cut.
type node struct {
	*cluster
	*nodetest.Runtime
	t    testing.TB
	name string

	agent *proctest.Process
	// program is the agent's command, without flags.
	program, flags []string
	cutServer      func()

	apiDown atomic.Bool
	// apiBusy is how many of the next requests about pods get a 429.
	apiBusy atomic.Int32
	// apiTime adds up the nanoseconds that the API server has taken to answer.
	apiTime atomic.Int64
	// revoked is refused at once. The API server itself remembers a good token for 10 s.
	revoked    atomic.Pointer[string]
	mu         sync.Mutex
	apiLog     []string
	kubeconfig string
	tokenFile  string
}

// newNode starts no agent.
func (c *cluster) newNode(t testing.TB) *node {
	n := &node{cluster: c, t: t, Runtime: nodetest.NewRuntime(t, nodetest.NewNode(t)), name: fmt.Sprintf("node-%d", c.nodes.Add(1))}
	create(t, c, "/api/v1/namespaces", raw(`{"metadata": {"name": %q}}`, n.name))
	n.program = []string{c.ambitAgent}
	n.joinServer()
	n.relayAPI()
	n.flags = append(n.AgentFlags(c.plugin), "--node", n.name, "--kubeconfig", n.kubeconfig, "--server", c.xds, "--resync", period.String())
	return n
}

func (n *node) joinServer() { n.cutServer = n.Forward(n.t, n.xds) }

// relayAPI gives the agent a way to the API server that records its requests.
func (n *node) relayAPI() {
	target, err := url.Parse(n.agentUser.Host)
	must(n.t, err)
	relay := httputil.NewSingleHostReverseProxy(target)
	relay.ErrorLog = log.New(io.Discard, "", 0)
	// Over HTTP/2, a refused token ends the connection for other requests too.
	trust, err := rest.TLSConfigFor(rest.AnonymousClientConfig(n.agentUser))
	must(n.t, err)
	transport := &http.Transport{TLSClientConfig: trust}
	n.t.Cleanup(transport.CloseIdleConnections)
	relay.Transport = transport
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if n.apiDown.Load() {
			panic(http.ErrAbortHandler)
		}
		if strings.Contains(req.URL.Path, "/pods/") && n.apiBusy.Add(-1) >= 0 {
			w.Header().Set("Retry-After", "1")
			http.Error(w, "too many requests", http.StatusTooManyRequests)
			return
		}
		if revoked := n.revoked.Load(); revoked != nil && req.Header.Get("Authorization") == *revoked {
			req.Header.Set("Authorization", "Bearer expired")
		}
		// The server closes the body once the answer begins, and the transport may still be reading it.
		body, _ := io.ReadAll(req.Body) // the transport refuses a short one
		req.Body = io.NopCloser(bytes.NewReader(body))
		n.mu.Lock()
		n.apiLog = append(n.apiLog, req.Method+" "+req.URL.RequestURI())
		n.mu.Unlock()
		start := time.Now()
		relay.ServeHTTP(w, req)
		n.apiTime.Add(int64(time.Since(start)))
	}))
	server.Listener.Close()
	must(n.t, n.Do(func() (err error) {
		server.Listener, err = net.Listen("tcp", "127.0.0.1:6443")
		return err
	}))
	server.Config.ErrorLog = relay.ErrorLog
	server.StartTLS()
	n.t.Cleanup(server.Close)
	root, err := cert.EncodeCertificates(server.Certificate())
	must(n.t, err)
	n.kubeconfig, n.tokenFile = n.Dir+"/kubeconfig", n.Dir+"/token"
	must(n.t, errors.Join(os.WriteFile(n.Dir+"/api.crt", root, 0o600), os.WriteFile(n.tokenFile, []byte(n.agentUser.BearerToken), 0o600),
		os.WriteFile(n.kubeconfig, fmt.Appendf(nil, `{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
			"clusters": [{"name": "c", "cluster": {"server": %q, "certificate-authority": "api.crt"}}],
			"users": [{"name": "u", "user": {"tokenFile": %q}}]}`, server.URL, n.tokenFile), 0o600)))
}

// requests returns the agent's API requests so far that contain some text.
func (n *node) requests(text string) []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(n.apiLog), func(r string) bool { return !strings.Contains(r, text) })
}

// launch gives the program only the capabilities that docs/agent.md lists.
func (n *node) launch(args ...string) *proctest.Process {
	confined := []string{"--bounding-set=-all,+net_admin,+sys_admin,+sys_ptrace,+dac_override", "--inh-caps=-all"}
	return proctest.Start(n.t, n.Command(n.t, "setpriv", slices.Concat(confined, n.program, n.flags, args)...))
}

// startAgent waits until the agent answers the plugin.
func (n *node) startAgent(flags ...string) {
	n.t.Helper()
	n.agent = n.launch(flags...)
	n.agent.Stderr.Await(n.t, "the agent has started")
}

func (n *node) stopAgent() {
	n.t.Helper()
	if status := n.agent.Signal(syscall.SIGTERM); status != 0 {
		n.t.Fatalf("the agent exited with status %d", status)
	}
}

func (n *node) awaitReady() {
	n.t.Helper()
	await(n.t, "/readyz", "ok\n", func() string { return n.get("/readyz") })
}

// up starts the agent and a peer, and waits for both.
func (n *node) up(script nodetest.Script, flags ...string) *nodetest.Peer {
	n.t.Helper()
	n.startAgent(flags...)
	n.awaitReady()
	return n.connect(script)
}

func (n *node) connect(script nodetest.Script) *nodetest.Peer {
	n.t.Helper()
	peer := nodetest.NewPeer(n.t, n.ZDSSocket(), script)
	await(n.t, "a snapshot", true, func() bool { return slices.Contains(peer.Log(), "snapshot") })
	return peer
}

func (n *node) get(path string) string {
	response, err := n.HTTP().Get("http://" + httpAddr + path)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

func (n *node) observed() *ambitv1.ObservedPods {
	n.t.Helper()
	var pods ambitv1.ObservedPods
	must(n.t, protojson.Unmarshal([]byte(n.get("/pods")), &pods))
	return &pods
}

// awaitState waits for a pod's mode and state, as in "AMBIENT CAPTURED", or for "" if it is not listed.
func (p *pod) awaitState(want string) {
	p.n.t.Helper()
	xdstest.Eventually(p.n.t, func() error {
		got, detail := "", ""
		for _, o := range p.n.observed().GetPods() {
			if o.GetName() == p.id.Name {
				got, detail = fmt.Sprint(o.GetIntended(), " ", o.GetState()), o.GetDetail()
			}
		}
		if got != want {
			return fmt.Errorf("%s is %q (%s), want %q", p.id.Name, got, detail, want)
		}
		return nil
	})
}

// awaitServer waits until a new agent would be told that the pod has this annotation.
func (p *pod) awaitServer(annotation string) {
	p.n.t.Helper()
	await(p.n.t, "the server's Enrollment of "+p.id.Name, true, func() bool {
		all, _ := client.Fetch(p.n.t.Context(), client.Config{Server: p.n.xds, Node: p.n.name, Types: []client.Type{client.Enrollment}})
		return slices.ContainsFunc(all, func(r client.Resource) bool {
			return r.Enrollment.GetName() == p.id.Name && r.Enrollment.GetRedirection() == annotation
		})
	})
}

// metric returns -1 for a series that is absent.
func (n *node) metric(series string) int {
	m := regexp.MustCompile(`(?m)^ambit_agent_` + regexp.QuoteMeta(series) + ` (\d+)$`).FindStringSubmatch(n.get("/metrics"))
	if m == nil {
		return -1
	}
	value, _ := strconv.Atoi(m[1])
	return value
}

func (n *node) wantMetric(series string, want int) {
	n.t.Helper()
	if got := n.metric(series); got != want {
		n.t.Errorf("%s is %d, want %d", series, got, want)
	}
}

func (n *node) awaitRepairs(fault string, want int) {
	n.t.Helper()
	await(n.t, "repairs of "+fault, want, func() int { return n.metric(`repairs_total{fault="` + fault + `"}`) })
}

// reconcileNow has the agent reconcile the pod, through a CHECK, and returns what the plugin prints.
func (p *pod) reconcileNow() string {
	out, _ := p.n.invocation("CHECK", p.Sandbox, "").Output() // a failure is in the output
	return string(out)
}

// awaitSnapshots waits until the peer has had this many: one from each agent.
func awaitSnapshots(t testing.TB, peer *nodetest.Peer, want int) {
	t.Helper()
	await(t, "snapshots", want, func() int {
		return len(slices.DeleteFunc(peer.Log(), func(request string) bool { return request != "snapshot" }))
	})
}

func lands(from *nodetest.Netns, to netip.Addr) string {
	conn, landing, err := from.Dial(nodetest.Call{To: netip.AddrPortFrom(to, 8080)})
	if err != nil {
		return "nowhere"
	}
	conn.Close()
	return landing.Listener
}

// Where a pod's outbound and inbound connections land.
const (
	meshed   = "proxy:15001 proxy:15006"
	unmeshed = "outside:8080 app:8080"
	cutOff   = "nowhere nowhere"
)

func (p *pod) traffic() string {
	return lands(p.Netns, nodetest.Outside[0]) + " " + lands(p.n.Beyond, p.IPs[0])
}

func (p *pod) wantTraffic(want string) {
	p.n.t.Helper()
	if got := p.traffic(); got != want {
		p.n.t.Fatalf("the traffic of %s lands on %q, want %q", p.id.Name, got, want)
	}
}

func (p *pod) awaitTraffic(want string) {
	p.n.t.Helper()
	await(p.n.t, "the traffic of "+p.id.Name, want, p.traffic)
}

func (p *pod) probe() string { return lands(p.n.Netns, p.IPs[0]) }

// serveSidecar listens where a sidecar would.
func (p *pod) serveSidecar() *pod {
	p.Netns.Serve(p.n.t, "proxy", nodetest.Socket{UID: 1337}, 15001)
	p.Netns.Serve(p.n.t, "proxy", nodetest.Socket{UID: 1337}, 15006)
	return p
}

func wantCNIError(t testing.TB, err error, code uint, text string) {
	t.Helper()
	if got, ok := errors.AsType[*types.Error](err); !ok || got.Code != code || !strings.Contains(got.Error(), text) {
		t.Fatalf("got %v, want CNI error %d with %q", err, code, text)
	}
}

func (p *pod) wantToWait(text string) {
	p.n.t.Helper()
	wantCNIError(p.n.t, p.try(), types.ErrTryAgainLater, text)
}

func awaitProxies(t testing.TB, peer *nodetest.Peer, names ...string) {
	t.Helper()
	await(t, "the pods with a proxy", fmt.Sprint(names), func() string { return fmt.Sprint(peer.Pods()) })
}

// TestNode gives each case a node of its own.
func TestNode(t *testing.T) {
	c := newCluster(t)
	for name, test := range map[string]func(*testing.T, *node){
		"packets":                        func(t *testing.T, n *node) { testPackets(t, n, true) },
		"packets without IPv6":           func(t *testing.T, n *node) { testPackets(t, n, false) },
		"running pods join and leave":    testJoinAndLeave,
		"the annotation is not proof":    testAnnotation,
		"static pods":                    testStaticPods,
		"a sidecar's options are fixed":  testSidecarOptions,
		"the server is down or lags":     testServerDown,
		"a stale server":                 testStaleServer,
		"unverified pods wait":           testUnverified,
		"the namespace is gone":          testNamespaceGone,
		"the mesh ConfigMap is lost":     testMeshConfigLost,
		"the API server says to wait":    testRetryAfter,
		"records that cannot be read":    testUnreadableRecords,
		"the plugin's other operations":  testOperations,
		"HTTP and the taint":             testHTTPAndTaint,
		"the documented metrics":         testMetrics,
		"repair by label":                func(t *testing.T, n *node) { testOtherRepair(t, n, "label", "LabelBrokenPod") },
		"repair by deletion":             func(t *testing.T, n *node) { testOtherRepair(t, n, "delete", "DeleteBrokenPod") },
		"repair off":                     func(t *testing.T, n *node) { testOtherRepair(t, n, "off", "CaptureFailed") },
		"takeover":                       testTakeover,
		"hand-back":                      testHandBack,
		"uninstall":                      testUninstall,
		"the node leaves the pool":       testLeavingThePool,
		"every version of the CNI":       testVersions,
		"calls out of order":             testCallsOutOfOrder,
		"an address that comes late":     testLateAddress,
		"halfway through the chain":      testHalfwayThroughTheChain,
		"found without a period":         testFoundWithoutAPeriod,
		"a reused inode":                 testReusedInode,
		"no record and no status":        testNoRecordAndNoStatus,
		"a reboot":                       testReboot,
		"the primary CNI rewrites":       testRewrite,
		"lost rules and proxies":         testDamage,
		"each part down":                 testPartsDown,
		"an idle node":                   testIdle,
		"full sockets":                   testFullSockets,
		"leaving under traffic":          testLeavingUnderTraffic,
		"CHECK while parts are down":     testCheck,
		"another folder of namespaces":   testNetnsFolder,
		"token rotation":                 testTokenRotation,
		"IP reuse":                       testIPReuse,
		"deletion while ztunnel is down": testZtunnelDown,
		"sandboxed runtimes":             testSandboxed,
		"no watches":                     testNoWatches,
		"upgrade under traffic":          testUpgrade,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c.newNode(t))
		})
	}
}
