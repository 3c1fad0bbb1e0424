package node

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
	"github.com/ambit-mesh/ambit/internal/testkit/proctest"
)

// freezeServer gives the node a server that knows these pods as they are now, and no other object.
func (n *node) freezeServer(pods ...*pod) {
	var documents []string
	for _, p := range pods {
		text, err := json.Marshal(p.object())
		must(n.t, err)
		documents = append(documents, string(text))
	}
	file := n.t.TempDir() + "/pods.yaml"
	must(n.t, os.WriteFile(file, []byte("---\n"+strings.Join(documents, "\n---\n")), 0o600))
	n.cutServer()
	proctest.Start(n.t, n.Command(n.t, n.ambit, "serve", "--manifests", file, "--xds-addr", n.xds, "--http-addr", ""))
}

func testStaleServer(t *testing.T, n *node) {
	byLabel, byNamespace, late := n.schedule("by-label"), n.schedule("by-namespace"), n.schedule("late")
	sandboxed := n.schedule("sandboxed", inMesh, func(p *corev1.Pod) { p.Spec.RuntimeClassName = new("sandboxed") })
	n.freezeServer(byLabel, byNamespace, late, sandboxed)
	peer := n.up(nodetest.Script{})
	late.awaitState("NONE NOT_CAPTURED")

	wantCNIError(t, sandboxed.try(), 100, `"runsc" is sandboxed`)
	n.patch(byLabel.path, `{"metadata": {"labels": {%q: "ambient"}}}`, modeLabel)
	byLabel.start().wantTraffic(meshed)
	n.labelNamespace("ambient")
	byNamespace.start().wantTraffic(meshed)
	n.wantMetric("stale_enrollments_total", 2)

	// They stay in the mesh when the agent reads them again, and across a restart.
	reads := len(n.requests("GET " + byNamespace.path))
	await(t, "a second read", true, func() bool { return len(n.requests("GET "+byNamespace.path)) > reads })
	byNamespace.reconcileNow()
	n.stopAgent()
	byNamespace.wantToWait("does not answer")
	n.apiDown.Store(true)
	n.startAgent()
	n.awaitReady()
	awaitSnapshots(t, peer, 2)
	byNamespace.awaitState("NONE CAPTURED")
	n.apiDown.Store(false)
	for _, p := range []*pod{byLabel, byNamespace} {
		p.awaitState("AMBIENT CAPTURED")
		p.wantTraffic(meshed)
	}
	if log := strings.Join(peer.Log(), ","); strings.Contains(log, "del ") {
		t.Errorf("a proxy was stopped: %s", log)
	}
	n.labelNamespace("none")
	byNamespace.awaitTraffic(unmeshed)
}

func testUnverified(_ *testing.T, n *node) {
	n.labelNamespace("ambient")
	p, outside := n.schedule("pod"), n.schedule("outside", func(p *corev1.Pod) { p.Labels[modeLabel] = "none" })
	n.freezeServer(p, outside)
	n.apiDown.Store(true)
	n.up(nodetest.Script{})
	p.wantToWait("has not confirmed")
	p.awaitState("NONE PENDING")
	n.stopAgent()
	p.wantToWait("does not answer")

	// With no ADD, the agent finds out what each pod is.
	n.apiDown.Store(false)
	n.startAgent()
	p.awaitState("AMBIENT NOT_CAPTURED")
	n.awaitReady()
	n.apiDown.Store(true)
	outside.start().wantTraffic(unmeshed)
	n.stopAgent()
	p.wantToWait("does not answer")
	outside.start().wantTraffic(unmeshed)
}

func testNamespaceGone(t *testing.T, n *node) {
	n.labelNamespace("ambient")
	n.up(nodetest.Script{})
	running, p := n.schedule("running").start(), n.schedule("pod")
	path := "/api/v1/namespaces/" + n.name
	must(t, kubeapi.Delete(t.Context(), n.api, path))
	_, err := kubeapi.Update(t.Context(), n.api, path+"/finalize", raw(`{"metadata": {"name": %q}, "spec": {"finalizers": []}}`, n.name))
	must(t, errors.Join(err, kubeapi.Delete(t.Context(), n.api, path)))
	p.awaitState("NONE NOT_CAPTURED")
	p.wantToWait("namespace is missing")
	running.awaitState("NONE CAPTURED")
	running.reconcileNow()
	running.wantTraffic(meshed)

	create(t, n.cluster, "/api/v1/namespaces", raw(`{"metadata": {"name": %q, "labels": {%q: "ambient"}}}`, n.name, modeLabel))
	p.start().wantTraffic(meshed)
}

func testMeshConfigLost(t *testing.T, n *node) {
	n.flags = append(n.flags, "--system-namespace", n.name)
	configMaps := kubeapi.Core(n.name, "configmaps")
	unknown := n.schedule("unknown")
	n.freezeServer(unknown)
	n.labelNamespace("ambient")
	n.up(nodetest.Script{}, "--require-mesh-config")
	unknown.wantToWait("/istio is missing")
	unknown.awaitEvent("CaptureUnverified")
	n.wantMetric("mesh_config_unusable", 1)

	create(t, n.cluster, configMaps, raw(`{"metadata": {"name": "istio"}, "data": {"mesh": "discoverySelectors: [{matchLabels: {mesh: here}}]"}}`))
	unknown.start().wantTraffic(unmeshed)
	n.wantMetric("mesh_config_unusable", 0)
	n.patch(configMaps+"/istio", `{"data": {"mesh": "discoverySelectors: [unclosed"}}`)
	n.schedule("unreadable").start().wantTraffic(unmeshed)
	n.patch(configMaps+"/istio", `{"data": {"mesh": ""}}`)
	n.schedule("emptied").start().wantTraffic(unmeshed)
	must(t, kubeapi.Delete(t.Context(), n.api, configMaps+"/istio"))
	n.schedule("deleted").start().wantTraffic(unmeshed)
	n.stopAgent()
	n.startAgent()
	n.schedule("restarted").start().wantTraffic(unmeshed)
	n.wantMetric("mesh_config_unusable", 1)

	create(t, n.cluster, configMaps, raw(`{"metadata": {"name": "istio"}, "data": {"mesh": "trustDomain: cluster.local"}}`))
	await(t, "peers", 1, func() uint32 { return n.observed().GetZtunnels() })
	n.schedule("edited").start().wantTraffic(meshed)
}

func testRetryAfter(_ *testing.T, n *node) {
	n.up(nodetest.Script{})
	p := n.schedule("pod", inMesh)
	p.awaitState("AMBIENT NOT_CAPTURED")
	n.apiBusy.Store(1)
	p.start().wantTraffic(meshed)
	p.wantAnnotation("enabled")

	// A busy API server is no reason to go by what it said of a pod before.
	late := n.schedule("late")
	late.awaitState("NONE NOT_CAPTURED")
	n.freezeServer(p, late)
	n.labelNamespace("ambient")
	n.apiBusy.Store(3)
	late.start().wantTraffic(meshed)
}

func testUnreadableRecords(t *testing.T, n *node) {
	peer := n.up(nodetest.Script{})
	ambient, sidecar := n.schedule("ambient", inMesh).start(), n.schedule("sidecar", withSidecar).start().serveSidecar()
	unlisted := n.schedule("unlisted", inMesh).start()
	n.stopAgent()
	// Only its record says that this pod's rules are to stay.
	n.patch(sidecar.path, `{"metadata": {"annotations": {"traffic.sidecar.istio.io/excludeOutboundPorts": "http"}}}`)
	n.freezeServer(ambient, sidecar)
	path := func(p *pod) string { return n.StateDir() + "/pods/" + p.id.UID + ".json" }
	const newer = `{"version": 2}`
	for _, p := range []*pod{ambient, unlisted} {
		must(t, os.WriteFile(path(p), []byte(newer), 0o600))
	}
	// A link to itself gives an I/O error.
	must(t, errors.Join(os.Rename(path(sidecar), n.Dir+"/record"), os.Symlink(path(sidecar), path(sidecar))))

	n.startAgent()
	n.awaitReady()
	ambient.awaitState("AMBIENT CAPTURED")
	sidecar.awaitEvent("RecordUnreadable")
	awaitSnapshots(t, peer, 2)
	awaitProxies(t, peer, "ambient", "unlisted")
	sidecar.wantTraffic(meshed)

	must(t, os.Rename(n.Dir+"/record", path(sidecar)))
	sidecar.Run(t, "nft", "flush", "chain", "inet", "ambit", "nat-out")
	sidecar.awaitTraffic(meshed)
	n.stopAgent()
	for _, p := range []*pod{ambient, unlisted} {
		if got, err := os.ReadFile(path(p)); string(got) != newer {
			t.Errorf("the record of %s is %q (%v), want it untouched", p.id.Name, got, err)
		}
	}
}
