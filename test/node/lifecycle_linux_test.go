package node

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
)

// giveIstioRules writes a redirect each way under istio-cni's names.
func (p *pod) giveIstioRules(table string) *pod {
	p.Run(p.n.t, "nft", strings.ReplaceAll(`add table inet T
add chain inet T in { type nat hook prerouting priority -100; }
add chain inet T out { type nat hook output priority -100; }
add rule inet T in meta l4proto tcp redirect to :15006
add rule inet T out meta l4proto tcp meta mark != 1337 redirect to :15001`, " T", " "+table))
	return p
}

func wantTables(t testing.TB, ns *nodetest.Netns, want ...string) {
	t.Helper()
	await(t, "the tables", fmt.Sprint(want), func() string {
		return fmt.Sprint(strings.Fields(strings.ReplaceAll(ns.Run(t, "nft", "list", "tables", "inet"), "table inet ", "")))
	})
}

func testTakeover(t *testing.T, n *node) {
	enabled := annotated(redirection, "enabled")
	ambient := n.schedule("ambient", inMesh, enabled).start().giveIstioRules("istio-ambient-nat")
	left := n.schedule("left", enabled).start().giveIstioRules("istio-ambient-nat")
	sidecar := n.schedule("sidecar", withSidecar).start().serveSidecar().giveIstioRules("istio-proxy-nat")
	own := n.schedule("own", withSidecar, func(p *corev1.Pod) {
		p.Spec.InitContainers = []corev1.Container{{Name: "istio-init", Image: "init"}}
	}).start().serveSidecar().giveIstioRules("istio-proxy-nat")
	legacy := n.schedule("legacy", inMesh, enabled).start()
	legacy.Run(t, "iptables-legacy", "--version")
	legacy.Run(t, "env", "XTABLES_LOCKFILE="+n.Dir+"/xtables.lock", "sh", "-ec", `t="iptables-legacy -t nat"
		$t -N ISTIO_PRERT; $t -A PREROUTING -j ISTIO_PRERT; $t -A ISTIO_PRERT -p tcp -j REDIRECT --to-ports 15006`)
	n.Run(t, "nft", "add table inet istio-ambient-nat")
	for _, p := range []*pod{ambient, left, legacy} {
		p.awaitServer("enabled")
	}
	version := ambient.object().ResourceVersion

	n.startAgent("--repair", "delete")
	n.awaitReady()
	ambient.awaitState("AMBIENT PENDING")
	peer := n.connect(nodetest.Script{})
	for _, p := range []*pod{ambient, sidecar, legacy} {
		p.awaitTraffic(meshed)
		wantTables(t, p.Netns, "ambit")
	}
	wantTables(t, n.Netns, "ambit-host")
	wantTables(t, own.Netns, "istio-proxy-nat")
	left.awaitTraffic(unmeshed)
	left.wantAnnotation("")
	if ambient.object().ResourceVersion != version {
		t.Error("the takeover changed the pod")
	}

	n.patch(legacy.path, `{"metadata": {"labels": {%q: "none"}}}`, modeLabel)
	legacy.awaitEvent("RestartNeeded")
	n.stopAgent()
	n.startAgent()
	n.awaitReady()
	awaitSnapshots(t, peer, 2)
	legacy.awaitState("NONE CAPTURED")
	legacy.wantTraffic("outside:8080 proxy:15006")
	awaitProxies(t, peer, "ambient", "legacy")
}

func testHandBack(t *testing.T, n *node) {
	n.up(nodetest.Script{})
	first, second := n.schedule("first", inMesh).start(), n.schedule("second", inMesh).start()
	sidecar := n.schedule("sidecar", withSidecar).start().serveSidecar()
	handBack := func(wantStatus int, wantText string) {
		t.Helper()
		p := n.launch("cleanup", "--hand-back")
		if status := p.Wait(); status != wantStatus || !strings.Contains(p.Stderr.String(), wantText) {
			t.Fatalf("got status %d and %q, want %d and %q", status, p.Stderr.String(), wantStatus, wantText)
		}
		for _, p := range []*pod{first, second, sidecar} {
			p.wantTraffic(meshed)
		}
		first.wantAnnotation("enabled")
		second.wantAnnotation("enabled")
	}
	first.giveIstioRules("istio-ambient-nat")
	first.reconcileNow()
	handBack(1, "an agent is running")
	n.stopAgent()
	handBack(1, "/second stays as it is")
	wantTables(t, first.Netns, "istio-ambient-nat")
	wantTables(t, n.Netns, "ambit-host")
	second.giveIstioRules("istio-ambient-nat")
	n.cutServer()
	handBack(0, "cleaned up")
	wantTables(t, second.Netns, "istio-ambient-nat")
	wantTables(t, n.Netns)
}

// runByDaemonSet returns the path of one that selects the nodes labelled pool=mesh.
func (n *node) runByDaemonSet() string {
	daemonSets := "/apis/apps/v1/namespaces/" + n.name + "/daemonsets"
	create(n.t, n.cluster, daemonSets, raw(`{"metadata": {"name": "agent"}, "spec": {"selector": {"matchLabels": {"a": "b"}},
		"template": {"metadata": {"labels": {"a": "b"}}, "spec": {"nodeSelector": {"pool": "mesh"}, "containers": [{"name": "a", "image": "a"}]}}}}`))
	n.flags = append(n.flags, "--daemonset", n.name+"/agent")
	return daemonSets + "/agent"
}

func testLeavingThePool(t *testing.T, n *node) {
	n.runByDaemonSet()
	create(t, n.cluster, "/api/v1/nodes", raw(`{"metadata": {"name": %q, "labels": {"pool": "mesh"}}}`, n.name))
	n.up(nodetest.Script{})
	p := n.schedule("pod", inMesh).start()
	n.stopAgent()
	p.wantTraffic(meshed)
	n.schedule("waits").wantToWait("does not answer")

	n.startAgent()
	n.awaitReady()
	n.patch("/api/v1/nodes/"+n.name, `{"metadata": {"labels": {"pool": null}}}`)
	n.stopAgent()
	p.wantTraffic(unmeshed)
	p.wantAnnotation("")
	wantTables(t, n.Netns)
	n.schedule("later").start().wantTraffic(unmeshed)
}

func testUninstall(t *testing.T, n *node) {
	n.runContainerd()
	daemonSet := n.runByDaemonSet()
	peer := n.up(nodetest.Script{})
	p, theirs := n.schedule("ours", inMesh).start(), n.schedule("theirs", inMesh).start().giveIstioRules("istio-ambient-nat")
	restart := func() {
		t.Helper()
		n.stopAgent()
		p.wantTraffic(meshed)
		p.wantAnnotation("enabled")
		if got := len(n.Chain(t).Plugins); got != 2 {
			t.Fatalf("the chain has %d plugins", got)
		}
		n.apiDown.Store(false)
		n.startAgent()
		n.awaitReady()
	}
	restart()
	must(t, kubeapi.Delete(t.Context(), n.api, daemonSet))
	n.apiDown.Store(true)
	restart()

	p.awaitState("AMBIENT CAPTURED")
	n.stopAgent()
	p.wantTraffic(unmeshed)
	p.wantAnnotation("")
	theirs.wantTraffic(meshed)
	theirs.wantAnnotation("enabled")
	awaitProxies(t, peer, "theirs")
	wantTables(t, theirs.Netns, "istio-ambient-nat")
	wantTables(t, n.Netns)
	if files, _ := filepath.Glob(n.BinDir + "/ambit*"); len(files) > 0 {
		t.Errorf("%v is left", files)
	}
	n.schedule("later", inMesh).start().wantTraffic(unmeshed)
}

func testHTTPAndTaint(t *testing.T, n *node) {
	create(t, n.cluster, "/api/v1/nodes", raw(`{"metadata": {"name": %q}, "spec": {"taints": [
		{"key": "cni.istio.io/not-ready", "effect": "NoSchedule"}, {"key": "other", "effect": "NoSchedule"}]}}`, n.name))
	hasTaint := func(key string) bool {
		object, err := kubeapi.Get[corev1.Node](t.Context(), n.api, "/api/v1/nodes/"+n.name)
		must(t, err)
		return strings.Contains(fmt.Sprint(object.Spec.Taints), key)
	}
	// With no primary CNI the plugin is in no chain.
	must(t, os.Remove(n.ConfDir+"/10-pods.conflist"))
	n.startAgent("--http-addr", ":15016", "--health-addr", ":15017")
	n.connect(nodetest.Script{})
	await(t, "/readyz blames the primary CNI", true, func() bool { return strings.Contains(n.get("/readyz"), "waiting for the primary CNI") })
	time.Sleep(2 * period) // nothing shows that the agent has looked at its readiness, and left the taint
	if !hasTaint("cni.istio.io/not-ready") || n.metric("ready") != 0 {
		t.Error("the node was declared ready without the plugin")
	}
	n.WriteConfig(t, n.PrimaryConfig())
	await(t, "the taint", false, func() bool { return hasTaint("cni.istio.io/not-ready") })
	if !hasTaint("other") {
		t.Error("another taint went too")
	}

	n.schedule("pod", inMesh).start()
	for _, series := range []string{"ready", "server_connected", "ztunnels", `pods{mode="ambient",state="captured"}`, `cni_adds_total{result="started"}`} {
		await(t, series, 1, func() int { return n.metric(series) })
	}
	for _, c := range []struct {
		from      *nodetest.Netns
		url, host string
		want      int
	}{
		{n.Netns, "127.0.0.1:15016/pods", "localhost:8000", http.StatusOK},
		{n.Netns, "127.0.0.1:15016/pods", "example.com", http.StatusForbidden},
		{n.Beyond, "192.0.2.1:15016/pods", "localhost", http.StatusForbidden},
		{n.Netns, "127.0.0.1:15017/pods", "localhost", http.StatusNotFound},
		{n.Beyond, "192.0.2.1:15017/healthz", "", http.StatusOK},
		{n.Beyond, "192.0.2.1:15017/readyz", "", http.StatusOK},
		{n.Beyond, "192.0.2.1:15017/metrics", "", http.StatusOK},
	} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+c.url, nil)
		must(t, err)
		req.Host = c.host
		response, err := c.from.HTTP().Do(req)
		must(t, err)
		if response.Body.Close(); response.StatusCode != c.want {
			t.Errorf("%s as %q gives %d, want %d", c.url, c.host, response.StatusCode, c.want)
		}
	}
}
