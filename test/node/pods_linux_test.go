package node

import (
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
	"github.com/ambit-mesh/ambit/internal/testkit/proctest"
)

func (n *node) labelNamespace(mode string) {
	n.patch("/api/v1/namespaces/"+n.name, `{"metadata": {"labels": {%q: %q}}}`, modeLabel, mode)
}

func testJoinAndLeave(t *testing.T, n *node) {
	older := n.schedule("older").start()
	advertised := make(chan string, 8)
	peer := n.up(nodetest.Script{OnDelete: func(name string) {
		object, err := kubeapi.Get[corev1.Pod](t.Context(), n.api, kubeapi.Core(n.name, "pods/"+name))
		if err != nil || object.Annotations[redirection] != "" {
			advertised <- name
		}
	}}, "--repair", "delete")
	pods := []*pod{n.schedule("newer").start(), older}
	for _, p := range pods {
		p.awaitState("NONE NOT_CAPTURED")
		p.wantTraffic(unmeshed)
	}
	n.labelNamespace("ambient")
	for _, p := range pods {
		p.awaitAnnotation("enabled")
		p.wantTraffic(meshed)
		await(t, "a probe", "app:8080", p.probe)
	}
	older.n.patch(older.path, `{"metadata": {"annotations": {"ambient.istio.io/bypass-inbound-capture": "true"}}}`)
	older.awaitTraffic("proxy:15001 app:8080")

	// While peers cannot be told, the pod goes on taking their tunnels.
	n.apiDown.Store(true)
	n.labelNamespace("none")
	pods[0].awaitState("NONE CAPTURED")
	pods[0].wantTraffic(meshed)
	pods[0].Run(t, "nft", "delete", "table", "inet", "ambit")
	pods[0].awaitTraffic(meshed)
	n.apiDown.Store(false)
	awaitProxies(t, peer)
	for _, p := range pods {
		p.wantTraffic(unmeshed)
	}
	if len(advertised) > 0 {
		t.Errorf("%s lost its proxy while it was advertised", <-advertised)
	}
	if events := older.events(); len(events) > 0 {
		t.Errorf("joining, an edit and leaving gave the Events %v", events)
	}

	// The same, unseen by the agent.
	n.labelNamespace("ambient")
	older.awaitAnnotation("enabled")
	n.stopAgent()
	n.labelNamespace("none")
	must(t, os.RemoveAll(n.StateDir()))
	n.startAgent()
	older.awaitAnnotation("")
	older.awaitTraffic(unmeshed)
	awaitProxies(t, peer)
}

func testAnnotation(t *testing.T, n *node) {
	n.startAgent()
	n.awaitReady()
	forged := annotated(redirection, "enabled")
	outside := n.schedule("outside", forged).start()
	outside.awaitAnnotation("")
	p := n.schedule("meshed", inMesh, forged).startWithoutPlugin()
	p.report()
	p.awaitAnnotation("pending")
	p.wantTraffic(cutOff)

	var refusing atomic.Bool
	script := nodetest.Script{Refuse: func(string) string { return map[bool]string{true: "out of order"}[refusing.Load()] }}
	peer := n.connect(script)
	p.awaitAnnotation("enabled")
	n.patch(p.path, `{"metadata": {"annotations": {%q: null}}}`, redirection)
	p.awaitAnnotation("enabled")
	p.awaitServer("enabled")

	version := p.object().ResourceVersion
	peer.Close()
	p.awaitState("AMBIENT PENDING")
	n.stopAgent()
	n.startAgent()
	n.awaitReady()
	p.awaitState("AMBIENT PENDING")
	peer = n.connect(script)
	p.awaitState("AMBIENT CAPTURED")
	if p.object().ResourceVersion != version {
		t.Error("restarts of the proxy and the agent changed the pod")
	}

	peer.Close()
	refusing.Store(true)
	n.connect(script)
	p.awaitAnnotation("pending")
	p.awaitEvent("CaptureFailed")
	refusing.Store(false)
	p.awaitAnnotation("enabled")

	ghost := n.schedule("ghost", inMesh, forged)
	n.patch(ghost.path+"/status", `{"status": {"podIP": "10.245.9.9"}}`)
	ghost.awaitAnnotation("")
	ghost.awaitState("AMBIENT BROKEN")

	// The agent still has a pod that has been replaced by one of the same name.
	n.cutServer()
	await(t, "connected", false, func() bool { return n.observed().GetServerConnected() })
	p.remove()
	successor := n.schedule("meshed", forged)
	patches := len(n.requests("PATCH"))
	p.Stop(t)
	await(t, "an attempt to annotate", true, func() bool { return len(n.requests("PATCH")) > patches })
	if out := p.reconcileNow(); !strings.Contains(out, "no sandbox") {
		t.Errorf("CHECK gave %s", out)
	}
	if successor.wantAnnotation("enabled"); len(n.requests("PATCH")) > patches+1 {
		t.Errorf("the agent went on writing to a pod that is gone: %v", n.requests("PATCH")[patches:])
	}
}

func testStaticPods(t *testing.T, n *node) {
	mirror := func(digit string) podOption {
		return annotated(corev1.MirrorPodAnnotationKey, strings.Repeat(digit, 32))
	}
	early := n.schedule("early", inMesh, mirror("a")).start()
	peer := n.up(nodetest.Script{}, "--repair", "delete")
	early.awaitTraffic(meshed)
	p := n.schedule("static", inMesh, mirror("b")).start()
	p.wantTraffic(meshed)
	p.wantAnnotation("enabled")

	// It runs on without its mirror, and kubelet makes another.
	p.remove()
	p.reconcileNow()
	p.wantTraffic(meshed)
	n.schedule("static", inMesh, mirror("b"))
	p.awaitAnnotation("enabled")
	p.awaitTraffic(meshed)

	copied := n.schedule("copied", mirror("b"))
	copied.awaitState("NONE NOT_CAPTURED")
	p.reconcileNow()
	p.awaitState("AMBIENT CAPTURED")
	p.wantTraffic(meshed)

	outside := n.schedule("outside", mirror("c"))
	outside.awaitState("NONE NOT_CAPTURED")
	n.cutServer()
	n.schedule("unlisted", inMesh, mirror("d")).start().wantTraffic(meshed)
	awaitProxies(t, peer, "early", "static", "unlisted")
	n.stopAgent()
	outside.start().wantTraffic(unmeshed)
}

func testSidecarOptions(t *testing.T, n *node) {
	n.startAgent()
	n.awaitReady()
	const ports = "traffic.sidecar.istio.io/excludeOutboundPorts"
	wantCNIError(t, n.schedule("invalid", withSidecar, annotated(ports, "http")).try(), 100, ports)

	p := n.schedule("sidecar", withSidecar).start().serveSidecar()
	p.wantTraffic(meshed)
	p.wantAnnotation("")
	n.patch(p.path, `{"metadata": {"annotations": {%q: "http"}}}`, ports)
	p.awaitState("REFUSED CAPTURED")
	n.stopAgent()
	n.patch(p.path, `{"metadata": {"annotations": {%q: "8080"}}}`, ports)
	p.Run(t, "nft", "delete", "table", "inet", "ambit")
	n.startAgent()
	p.awaitState("SIDECAR CAPTURED")
	p.wantTraffic(meshed)

	p.Stop(t)
	p.start().serveSidecar().wantTraffic("outside:8080 proxy:15006")
}

func testServerDown(t *testing.T, n *node) {
	peer := n.up(nodetest.Script{})
	old := n.schedule("old", inMesh).start()
	old.awaitState("AMBIENT CAPTURED")
	n.cutServer()
	n.stopAgent()
	peer.Close()
	n.startAgent()
	peer = nodetest.NewPeer(t, n.ZDSSocket(), nodetest.Script{})
	old.awaitTraffic(meshed)
	fresh := n.schedule("fresh", inMesh).start()
	fresh.wantTraffic(meshed)
	if reads := n.requests("GET " + fresh.path); len(reads) != 1 {
		t.Errorf("the agent read the new pod as %v, want once", reads)
	}
	if slices.Contains(peer.Log(), "snapshot") || n.get("/readyz") == "ok\n" {
		t.Errorf("without the server, the agent said %v and is %q", peer.Log(), n.get("/readyz"))
	}

	// This server lags so far that it knows of no pod.
	empty := t.TempDir() + "/empty.yaml"
	must(t, os.WriteFile(empty, []byte("{apiVersion: v1, kind: Namespace, metadata: {name: other}}"), 0o600))
	cmd := n.Command(t, n.ambit, "serve", "--manifests", empty, "--xds-addr", n.xds, "--http-addr", "")
	lagging := proctest.Start(t, cmd)
	n.awaitReady()
	n.schedule("newest", inMesh).start().wantTraffic(meshed)
	awaitProxies(t, peer, "fresh", "newest", "old")
	old.wantAnnotation("enabled")

	lagging.Signal(os.Kill)
	n.joinServer()
	fresh.remove()
	awaitProxies(t, peer, "newest", "old")
}

func testOtherRepair(t *testing.T, n *node, repair, reason string) {
	n.up(nodetest.Script{}, "--repair", repair)
	for _, p := range []*pod{n.schedule("ambient", inMesh, annotated(redirection, "enabled")), n.schedule("sidecar", withSidecar)} {
		p.startWithoutPlugin().awaitEvent(reason)
		p.wantTraffic(unmeshed)
		object, err := kubeapi.Get[corev1.Pod](t.Context(), n.api, p.path)
		if apierrors.IsNotFound(err) && repair == "delete" {
			continue
		}
		must(t, err)
		labelled := object.Labels["cni.istio.io/uninitialized"] == "true"
		if labelled != (repair == "label") || (object.DeletionTimestamp != nil) != (repair == "delete") || object.Annotations[redirection] != "" {
			t.Errorf("after the repair %q, the pod is %+v", repair, object.ObjectMeta)
		}
	}
	n.awaitRepairs("slipped_through", map[string]int{"label": 2, "delete": 2}[repair])
}
