package node

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/containernetworking/cni/pkg/types"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apitypes "k8s.io/apimachinery/pkg/types"

	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

func testReboot(t *testing.T, n *node) {
	peer := n.up(nodetest.Script{})
	waits, bypasses := n.schedule("waits", inMesh).start(), n.schedule("bypasses", inMesh).start()
	sidecar, outside := n.schedule("sidecar", withSidecar).start(), n.schedule("outside").start()

	n.agent.Signal(os.Kill)
	peer.Close()
	for _, p := range []*pod{waits, bypasses, sidecar, outside} {
		p.Stop(t)
	}
	must(t, os.RemoveAll(filepath.Dir(n.Socket())))
	n.Run(t, "nft", "flush", "ruleset")

	waits.wantToWait("does not answer")
	sidecar.wantToWait("does not answer")
	outside.start().wantTraffic(unmeshed)
	// Their objects do not change, so they keep their old IPs and annotations.
	bypasses.startWithoutPlugin().wantTraffic(unmeshed)
	sidecar.startWithoutPlugin().serveSidecar()

	peer = n.up(nodetest.Script{})
	for _, p := range []*pod{bypasses, sidecar} {
		p.awaitTraffic(meshed)
		p.awaitEvent("CaptureRepaired")
	}
	n.awaitRepairs("slipped_through", 2)
	await(t, "a probe", "app:8080", bypasses.probe)
	waits.awaitAnnotation("")
	waits.start().wantTraffic(meshed)

	// The same with the agent watching, but told of neither sandbox.
	waits.Chain.Plugins = waits.Chain.Plugins[:1]
	waits.Stop(t)
	waits.startWithoutPlugin().awaitTraffic(meshed)
	n.awaitRepairs("slipped_through", 3)
	awaitProxies(t, peer, "bypasses", "waits")
}

func testRewrite(t *testing.T, n *node) {
	n.up(nodetest.Script{}, "--cni-own-file=false")
	joined := func() bool { return len(n.Chain(t).Plugins) == 2 }
	n.WriteConfig(t, n.PrimaryConfig())
	await(t, "the plugin is in the chain", true, joined)
	n.schedule("first", inMesh).start().wantTraffic(meshed)

	n.stopAgent()
	n.WriteConfig(t, n.PrimaryConfig())
	bypasses := n.schedule("bypasses", inMesh).start()
	n.startAgent()
	n.awaitReady()
	bypasses.awaitTraffic(meshed)
	bypasses.awaitEvent("CaptureRepaired")
	n.schedule("second", inMesh).start().wantTraffic(meshed)

	outside := n.schedule("outside")
	outside.awaitState("NONE NOT_CAPTURED")
	n.wantMetric("cni_own_file", 1)

	n.stopAgent()
	waits := n.schedule("waits", inMesh)
	n.WriteConfig(t, n.PrimaryConfig())
	waits.wantToWait("does not answer")
	must(t, os.Rename(n.ConfDir+"/10-pods.conflist", n.ConfDir+"/05-pods.conflist"))
	waits.wantToWait("does not answer")
	outside.start().wantTraffic(unmeshed)
}

func testDamage(t *testing.T, n *node) {
	peer := n.up(nodetest.Script{})
	p, sidecar := n.schedule("ambient", inMesh).start(), n.schedule("sidecar", withSidecar).start().serveSidecar()
	for _, p := range []*pod{p, sidecar} {
		p.Run(t, "nft", "flush", "chain", "inet", "ambit", "nat-out")
		p.awaitTraffic(meshed)
		p.awaitEvent("CaptureRepaired")
	}
	n.awaitRepairs("rules", 2)

	n.Run(t, "nft", "delete", "table", "inet", "ambit-host")
	await(t, "a probe", "app:8080", p.probe)
	n.awaitRepairs("host_rules", 1)

	for i, forget := range []bool{true, false} {
		peer.Lose("ambient", forget)
		p.awaitTraffic(meshed)
		n.awaitRepairs("proxy", i+1)
	}
	p.awaitAnnotation("enabled")

	// With its port taken, the proxy cannot come back.
	n.stopAgent()
	peer.Lose("ambient", false)
	p.Netns.Serve(t, "app", nodetest.Socket{}, 15008)
	n.startAgent()
	p.awaitAnnotation("pending")
	p.awaitEvent("CaptureFailed")

	// As istio-cni leaves it when it exits.
	peer.Close()
	must(t, errors.Join(os.Remove(n.ZDSSocket()), os.Remove(n.Socket())))
	n.connect(nodetest.Script{})
	xdstest.Eventually(t, sidecar.Check)
}

func testPartsDown(t *testing.T, n *node) {
	peer := n.up(nodetest.Script{})
	mesh, outside := n.schedule("mesh", inMesh), n.schedule("outside")
	outside.awaitState("NONE NOT_CAPTURED")
	othersStart := func() {
		t.Helper()
		for _, id := range []nodetest.PodID{outside.id, {Namespace: "kube-system", Name: "dns", UID: "unknown"}, {}} {
			s, err := n.Start(t, id)
			must(t, err)
			s.Stop(t)
		}
	}

	peer.Close()
	await(t, "peers", 0, func() uint32 { return n.observed().GetZtunnels() })
	s := n.NewSandbox(t, mesh.id)
	wantCNIError(t, s.Add(t), types.ErrTryAgainLater, "no ztunnel")
	mesh.wantAnnotation("pending")
	s.Stop(t)
	othersStart()
	n.connect(nodetest.Script{})

	n.apiDown.Store(true)
	mesh.wantToWait("annotation")
	othersStart()

	n.cutServer()
	unknown := n.schedule("unknown")
	unknown.wantToWait("has not said")
	othersStart()
	n.stopAgent()
	n.startAgent()
	othersStart()

	n.apiDown.Store(false)
	unknown.start().wantTraffic(unmeshed)
	await(t, "peers", 1, func() uint32 { return n.observed().GetZtunnels() })
	mesh.start().wantTraffic(meshed)
	impostor := mesh.id
	impostor.UID = "another"
	_, err := n.Start(t, impostor)
	wantCNIError(t, err, types.ErrTryAgainLater, "no such pod")

	n.agent.Signal(os.Kill)
	n.schedule("late").wantToWait("does not answer")
	mesh.wantToWait("does not answer")
	othersStart()
	unknown.start()
	outside.remove()
	n.schedule("outside", inMesh).wantToWait("does not answer")
}

func testTokenRotation(t *testing.T, n *node) {
	// A token dies with the pod that it is bound to.
	serverToken := n.Dir + "/server-token"
	issue := func(name string) *pod {
		p := n.schedule(name+"-"+n.name, func(p *corev1.Pod) { p.Namespace, p.Spec.ServiceAccountName = "default", "agent" })
		bound := &authenticationv1.BoundObjectReference{Kind: "Pod", Name: p.id.Name, UID: apitypes.UID(p.id.UID)}
		for file, audiences := range map[string][]string{n.tokenFile: nil, serverToken: {"istio-ca"}} {
			token := n.kube.For(t).Token("default", "agent", authenticationv1.TokenRequestSpec{BoundObjectRef: bound, Audiences: audiences})
			must(t, errors.Join(os.WriteFile(file+".new", []byte(token), 0o600), os.Rename(file+".new", file)))
		}
		return p
	}
	first := issue("first")
	cut := n.Forward(t, n.tls)
	n.up(nodetest.Script{}, "--server", n.tls, "--ca-file", n.caFile, "--tls-server-name", "ambit.test", "--token-file", serverToken)
	n.schedule("before", inMesh).start()

	old, err := os.ReadFile(n.tokenFile)
	must(t, err)
	first.remove()
	n.revoked.Store(new("Bearer " + string(old)))
	issue("second")
	cut()
	await(t, "connected", false, func() bool { return n.observed().GetServerConnected() })
	after := n.schedule("after", inMesh).start()
	after.wantTraffic(meshed)
	after.wantAnnotation("enabled")
	n.Forward(t, n.tls)
	await(t, "connected", true, func() bool { return n.observed().GetServerConnected() })

	for _, dir := range []string{n.ConfDir, n.StateDir(), filepath.Dir(n.Socket())} {
		must(t, filepath.WalkDir(dir, func(path string, _ os.DirEntry, err error) error {
			if text, _ := os.ReadFile(path); strings.Contains(string(text), string(old[:20])) {
				t.Errorf("%s holds a token", path)
			}
			return err
		}))
	}
}

func testIPReuse(t *testing.T, n *node) {
	peer := n.up(nodetest.Script{})
	a := n.schedule("a", inMesh).start()
	// The primary CNI lets go of the address, and ours is told only later.
	ours := *a.Chain
	a.Chain.Plugins, ours.Plugins = ours.Plugins[:1], ours.Plugins[1:]
	must(t, n.Do(func() error { return n.CNI.DelNetworkList(t.Context(), a.Chain, a.Conf) }))
	must(t, os.RemoveAll(n.Dir+"/ipam"))
	b := n.schedule("b", inMesh).start()
	if b.IPs != a.IPs {
		t.Fatalf("b has %v, and not a's %v", b.IPs, a.IPs)
	}
	a.Chain = &ours
	a.Stop(t)
	a.Stop(t)
	a.remove()
	a.awaitState("")
	if got := b.probe(); got != "app:8080" {
		t.Errorf("a probe of b lands on %s", got)
	}

	// A repeated ADD changes nothing, nor does the DEL of an earlier sandbox.
	for range 2 {
		must(t, n.Do(func() error {
			_, err := n.CNI.AddNetworkList(t.Context(), &ours, b.Conf)
			return err
		}))
	}
	if log := peer.Log(); slices.Contains(log, "del b") {
		t.Errorf("a repeated ADD stopped the proxy: %v", log)
	}
	b.awaitServer("enabled")
	earlier := b.Sandbox
	later, err := n.Start(t, b.id)
	must(t, err)
	b.Sandbox = later
	// The status still has the earlier one's IPs, and that one still runs.
	b.reconcileNow()
	b.wantTraffic(meshed)
	b.report()
	earlier.Stop(t)
	b.reconcileNow()
	b.wantTraffic(meshed)
	b.wantAnnotation("enabled")
}

// handles counts the agent's descriptors of a namespace.
func (n *node) handles(inode uint64) int { return n.descriptors(fmt.Sprintf("net:[%d]", inode)) }

// descriptors counts the agent's that lead to a name with this prefix.
func (n *node) descriptors(prefix string) (count int) {
	fds, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", n.agent.Pid()))
	for _, fd := range fds {
		if link, _ := os.Readlink(fd); strings.HasPrefix(link, prefix) {
			count++
		}
	}
	return count
}

func testZtunnelDown(t *testing.T, n *node) {
	peer := n.up(nodetest.Script{})
	pods := map[string]*pod{}
	for _, name := range []string{"bad", "finished", "forced", "good", "stopped"} {
		pods[name] = n.schedule(name, inMesh).start()
	}
	if n.handles(pods["good"].Inode(t)) == 0 {
		t.Fatal("the agent's handles cannot be seen")
	}
	peer.Close()
	pods["stopped"].Stop(t)
	pods["forced"].remove()
	n.patch(pods["finished"].path+"/status", `{"status": {"phase": "Succeeded"}}`)
	for _, name := range []string{"stopped", "forced", "finished"} {
		await(t, "handles of "+name, 0, func() int { return n.handles(pods[name].Inode(t)) })
	}
	peer = n.connect(nodetest.Script{Refuse: func(name string) string { return map[string]string{"bad": "cannot bind"}[name] }})
	if got := slices.Compact(slices.Sorted(slices.Values(peer.Log()))); !slices.Equal(got, []string{"add bad", "add good", "snapshot"}) {
		t.Errorf("the snapshot has %v", got)
	}
	pods["good"].wantTraffic(meshed)
	pods["bad"].awaitAnnotation("pending")
	pods["forced"].wantTraffic(cutOff)
	n.schedule("new", inMesh).start().wantTraffic(meshed)
}

func testSandboxed(t *testing.T, n *node) {
	peer := n.up(nodetest.Script{})
	sandboxed := func(p *corev1.Pod) { p.Spec.RuntimeClassName = new("sandboxed") }
	wantCNIError(t, n.schedule("new", inMesh, sandboxed).try(), 100, `"runsc" is sandboxed`)
	running := n.schedule("running", sandboxed).start()
	n.labelNamespace("ambient")
	running.awaitState("REFUSED NOT_CAPTURED")
	running.awaitEvent("CaptureRefused")
	running.wantAnnotation("")
	running.wantTraffic(unmeshed)
	n.cutServer()
	wantCNIError(t, n.schedule("unlisted", sandboxed).try(), 100, `"runsc" is sandboxed`)
	awaitProxies(t, peer)
}

func testNoWatches(t *testing.T, n *node) {
	other := n.newNode(t)
	other.up(nodetest.Script{})
	n.up(nodetest.Script{})
	for i := range 5 {
		other.schedule(fmt.Sprint("theirs-", i), inMesh).start()
	}
	p := n.schedule("ours", inMesh)
	p.awaitState("AMBIENT NOT_CAPTURED")
	p.start().awaitServer("enabled")
	p.reconcileNow()
	if pods := n.observed().GetPods(); len(pods) != 1 {
		t.Errorf("the agent holds %v", pods)
	}
	got := slices.DeleteFunc(n.requests(""), func(r string) bool { return r == "GET /api/v1/nodes/"+n.name })
	if want := []string{"PATCH " + p.path + "/status"}; !slices.Equal(slices.Compact(got), want) {
		t.Errorf("besides its node, the agent asked for %v, want only %v", got, want)
	}
}

// The upgrade is from "ambit agent" to ambit-agent.
func testUpgrade(t *testing.T, n *node) {
	n.program = []string{n.ambit, "agent"}
	peer := n.up(nodetest.Script{})
	n.program = []string{n.ambitAgent}
	p := n.schedule("steady", inMesh).start()
	conn, _, err := p.Dial(nodetest.Call{To: netip.AddrPortFrom(nodetest.Outside[0], 8080)})
	must(t, err)
	defer conn.Close()
	p.awaitServer("enabled")
	version := p.object().ResourceVersion
	stop, result := make(chan struct{}), make(chan error, 1)
	go func() {
		for range 100000 {
			if got, probe := p.traffic(), p.probe(); got != meshed || probe != "app:8080" {
				result <- fmt.Errorf("traffic landed on %q, and a probe on %q", got, probe)
				return
			}
			select {
			case <-stop:
				result <- nodetest.Echo(conn)
				return
			case <-time.After(5 * time.Millisecond):
			}
		}
		result <- errors.New("the upgrade took too long")
	}()
	for i, signal := range []os.Signal{syscall.SIGTERM, os.Kill, syscall.SIGTERM} {
		next := n.launch()
		next.Stderr.Await(t, "waiting for the node's other agent")
		starting := n.schedule(fmt.Sprint("starting-", i), inMesh)
		n.agent.Signal(signal)
		n.agent = next
		xdstest.Eventually(t, func() error {
			err := starting.try()
			if err != nil {
				wantCNIError(t, err, types.ErrTryAgainLater, "")
			}
			return err
		})
		if got := lands(starting.Netns, nodetest.Outside[0]); got != "proxy:15001" {
			t.Errorf("a pod started with its traffic landing on %s", got)
		}
		n.awaitReady()
	}
	close(stop)
	must(t, <-result)
	if log := peer.Log(); slices.Contains(log, "del steady") || p.object().ResourceVersion != version {
		t.Errorf("the upgrade disturbed the pod: %v", log)
	}
}
