package node

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
	"github.com/ambit-mesh/ambit/internal/testkit/proctest"
)

func TestRemoval(t *testing.T) {
	c := newCluster(t)
	for name, test := range map[string]func(*testing.T, *node){
		"ambit's namespace is deleted":   testNamespaceDeleted,
		"no agent comes":                 testNoAgentComes,
		"the node's token is refused":    testTokenRefused,
		"the plugin's account is lost":   testPluginAccountLost,
		"cleanup with no flags":          testCleanupWithoutFlags,
		"cleanup with no record":         testCleanupWithoutRecord,
		"teardown after a cleanup":       testTeardownAfterCleanup,
		"a wrong folder of programs":     testWrongBinDir,
		"the taint goes with no server":  testTaintWithoutServer,
		"a folder that the agent lacked": testUnseenFolder,
		"programs that it cannot see":    testUnseenPrograms,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c.newNode(t))
		})
	}
}

// runContainerd makes it the node's runtime, by the name of a process.
func (n *node) runContainerd() {
	must(n.t, errors.Join(os.Mkdir(n.Proc+"/9999", 0o700), os.WriteFile(n.Proc+"/9999/comm", []byte("containerd\n"), 0o600)))
}

// runAsTheChartDoes starts an agent that has a DaemonSet and keeps a token on the node.
// It returns the paths of the DaemonSet and of the token's account.
func (n *node) runAsTheChartDoes() (daemonSet, account string) {
	daemonSet = n.runByDaemonSet()
	accounts := kubeapi.Core(n.name, "serviceaccounts")
	create(n.t, n.cluster, accounts, raw(`{"metadata": {"name": "cni"}}`))
	for _, grant := range [][3]string{
		{n.name, "cni", `{"apiGroups": ["", "apps"], "resources": ["pods", "namespaces", "nodes", "daemonsets"], "verbs": ["get"]}`},
		{"default", "agent", `{"apiGroups": [""], "resources": ["serviceaccounts/token"], "resourceNames": ["cni"], "verbs": ["create"]}`},
	} {
		const rbac = "/apis/rbac.authorization.k8s.io/v1/"
		name := n.name + "-" + grant[1]
		create(n.t, n.cluster, rbac+"clusterroles", raw(`{"metadata": {"name": %q}, "rules": [%s]}`, name, grant[2]))
		create(n.t, n.cluster, rbac+"clusterrolebindings", raw(`{"metadata": {"name": %q}, "roleRef": {"kind": "ClusterRole", "name": %[1]q},
			"subjects": [{"kind": "ServiceAccount", "namespace": %q, "name": %q}]}`, name, grant[0], grant[1]))
	}
	n.flags = append(n.flags, "--plugin-account", "cni")
	n.up(nodetest.Script{})
	await(n.t, "the node's token", true, n.hasToken)
	return daemonSet, accounts + "/cni"
}

func (n *node) hasToken() bool {
	_, err := os.Stat(n.StateDir() + "/access.json")
	return err == nil
}

// refuseToken stands for the deletion of its account, which the API server takes 10 s to act on.
func (n *node) refuseToken() {
	text, err := os.ReadFile(n.StateDir() + "/access.json")
	must(n.t, err)
	_, token, _ := strings.Cut(string(text), `"token":"`)
	token, _, _ = strings.Cut(token, `"`)
	n.revoked.Store(new("Bearer " + token))
}

func (n *node) wantPlugin(want bool) {
	n.t.Helper()
	if got := len(n.Chain(n.t).Plugins) == 2; got != want {
		n.t.Fatalf("the plugin is in the chain: %v, want %v", got, want)
	}
}

// wantNoLitter is for a node whose runtime is containerd.
func (n *node) wantNoLitter() {
	n.t.Helper()
	for _, pattern := range []string{n.BinDir + "/*ambit*", n.ConfDir + "/*ambit*", n.StateDir(), n.Socket() + "*"} {
		if left, _ := filepath.Glob(pattern); len(left) > 0 {
			n.t.Errorf("%v is left", left)
		}
	}
	wantTables(n.t, n.Netns)
}

// cleanUp runs a program's cleanup with no cluster, and no flags but those that keep it in the test's folder.
func (n *node) cleanUp(program string, wantStatus int, wantText string, flags ...string) {
	n.t.Helper()
	cmd := n.Command(n.t, program, slices.Concat([]string{"cleanup", "--state-dir", n.StateDir(), "--proc", n.Proc, "--server", n.xds}, flags)...)
	cmd.Env = []string{"HOME=" + n.Dir}
	p := proctest.Start(n.t, cmd)
	if status := p.Wait(); status != wantStatus || !strings.Contains(p.Stderr.String(), wantText) {
		n.t.Fatalf("got status %d and %q, want %d and %q", status, p.Stderr.String(), wantStatus, wantText)
	}
}

// Kubernetes deletes a namespace's pods first, so the DaemonSet is still there.
func testNamespaceDeleted(t *testing.T, n *node) {
	n.runContainerd()
	n.runAsTheChartDoes()
	elsewhere := func(p *corev1.Pod) { p.Namespace = "default" }
	p := n.schedule("running-"+n.name, inMesh, elsewhere).start()
	must(t, kubeapi.Delete(t.Context(), n.api, "/api/v1/namespaces/"+n.name))
	n.stopAgent()
	p.wantTraffic(unmeshed)
	p.wantAnnotation("")
	n.schedule("new-"+n.name, elsewhere).start()
	n.wantNoLitter()
}

// As after an upgrade to an image that cannot be pulled, and then an uninstall.
func testNoAgentComes(t *testing.T, n *node) {
	n.program = []string{n.ambit, "agent"}
	daemonSet, _ := n.runAsTheChartDoes()
	captured, labelled := n.schedule("captured", inMesh).start(), n.schedule("labelled").start()
	n.stopAgent()
	n.cutServer()

	n.schedule("outside").start().wantTraffic(unmeshed)
	waits := n.schedule("waits", inMesh)
	waits.wantToWait("asks for the mesh")
	n.schedule("sidecar", withSidecar).wantToWait("asks for the mesh")
	n.patch(labelled.path, `{"metadata": {"labels": {%q: "ambient"}}}`, modeLabel)
	labelled.wantToWait("asks for the mesh")
	must(t, captured.Check())

	must(t, kubeapi.Delete(t.Context(), n.api, daemonSet))
	n.apiDown.Store(true)
	waits.wantToWait("does not answer")
	n.wantPlugin(true)
	n.apiDown.Store(false)
	waits.start()
	n.wantPlugin(false)
	if n.hasToken() {
		t.Error("the token is still on the node")
	}
	// Its peers still tunnel to it, since the node cannot remove its annotation.
	captured.wantTraffic(meshed)

	// A new install holds pods back again.
	n.flags = n.flags[:slices.Index(n.flags, "--daemonset")]
	n.joinServer()
	n.startAgent()
	n.awaitReady()
	n.stopAgent()
	n.schedule("later", inMesh).wantToWait("does not answer")
}

// As when ambit's namespace is deleted while the node is down.
func testTokenRefused(t *testing.T, n *node) {
	n.runAsTheChartDoes()
	n.agent.Signal(os.Kill)
	p := n.schedule("pod", inMesh)
	refuse := func() {
		n.refuseToken()
		p.wantToWait("token is refused")
		must(t, os.Chtimes(n.Socket()+".refused", time.Time{}, time.Now().Add(-time.Minute)))
	}
	refuse()
	n.revoked.Store(nil)
	p.wantToWait("asks for the mesh")
	refuse() // counts from the start again

	// An expired token is refused too, and says nothing.
	path := n.StateDir() + "/access.json"
	text, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, []byte(strings.Replace(string(text), `"expires":"2`, `"expires":"1`, 1)), 0o600))
	p.wantToWait("has expired")
	n.wantPlugin(true)

	must(t, os.WriteFile(path, text, 0o600))
	p.start()
	n.wantPlugin(false)
}

func testPluginAccountLost(t *testing.T, n *node) {
	_, account := n.runAsTheChartDoes()
	must(t, kubeapi.Delete(t.Context(), n.api, account))
	n.stopAgent()
	n.schedule("pod", inMesh).wantToWait("has no token")
}

func testCleanupWithoutFlags(_ *testing.T, n *node) {
	n.runContainerd()
	n.runAsTheChartDoes()
	p := n.schedule("pod", inMesh).start()
	n.agent.Signal(os.Kill)
	onNode := n.StateDir() + "/ambit-agent"
	n.cleanUp(onNode, 1, "give --kubeconfig")
	n.wantPlugin(false)
	p.wantTraffic(meshed)
	n.cleanUp(onNode, 0, "cleaned up", "--kubeconfig", n.kubeconfig)
	p.wantTraffic(unmeshed)
	p.wantAnnotation("")
	n.wantNoLitter()
}

// An agent that keeps no record is searched for beneath --host-root.
func testCleanupWithoutRecord(t *testing.T, n *node) {
	n.runContainerd()
	n.up(nodetest.Script{})
	n.stopAgent()
	must(t, os.Remove(n.StateDir()+"/install.json"))
	root := n.Dir + "/host"
	flags := []string{"--host-root", root, "--socket", n.Socket()}
	n.cleanUp(n.ambitAgent, 1, "--cni-conf-dir", flags...)
	n.cleanUp(n.ambitAgent, 1, "--cni-conf-dir", append(flags, "--cni-conf-dir", n.Dir+"/wrong", "--cni-bin-dir", n.BinDir)...)
	n.wantPlugin(true)
	n.schedule("waits", inMesh).wantToWait("does not answer")

	for link, target := range map[string]string{"agent/etc/cni/net.d": n.ConfDir, "data/cni": n.BinDir} {
		link = root + "/var/lib/rancher/k3s/" + link
		must(t, errors.Join(os.MkdirAll(filepath.Dir(link), 0o755), os.Symlink(target, link)))
	}
	n.cleanUp(n.ambitAgent, 0, "the node is cleaned up", flags...)
	n.wantNoLitter()
	n.cleanUp(n.ambitAgent, 1, "the plugin is in none of", flags...)
	n.cleanUp(n.ambitAgent, 0, "was in no CNI configuration", append(flags, "--cni-conf-dir", n.ConfDir, "--cni-bin-dir", n.BinDir)...)
	n.wantNoLitter()
}

// CRI-O uses the configuration that a pod started with, as a Sandbox does.
func testTeardownAfterCleanup(t *testing.T, n *node) {
	n.up(nodetest.Script{})
	pods := []*pod{n.schedule("mesh", inMesh).start(), n.schedule("outside").start()}
	late := n.NewSandbox(t, n.schedule("late", inMesh).id)
	n.stopAgent()
	n.cleanUp(n.ambitAgent, 0, "the node is cleaned up", "--kubeconfig", n.kubeconfig)
	n.wantPlugin(false)
	for _, p := range pods {
		must(t, p.Check())
		p.Stop(t)
	}
	must(t, late.Add(t))
}

func testWrongBinDir(t *testing.T, n *node) {
	n.startAgent("--cni-bin-dir", n.Dir+"/wrong")
	await(t, "/readyz names the flag", true, func() bool { return strings.Contains(n.get("/readyz"), "--cni-bin-dir") })
	n.schedule("pod").start()
}

func testTaintWithoutServer(t *testing.T, n *node) {
	path := "/api/v1/nodes/" + n.name
	create(t, n.cluster, "/api/v1/nodes", raw(`{"metadata": {"name": %q}, "spec": {"taints": [{"key": "cni.istio.io/not-ready", "effect": "NoSchedule"}]}}`, n.name))
	n.cutServer()
	n.startAgent()
	await(t, "the taint", false, func() bool {
		object, err := kubeapi.Get[corev1.Node](t.Context(), n.api, path)
		must(t, err)
		return strings.Contains(fmt.Sprint(object.Spec.Taints), "cni.istio.io/not-ready")
	})
	n.schedule("dns").start().wantTraffic(unmeshed)
	n.schedule("mesh", inMesh).wantToWait("no ztunnel")
}

// An upgrade gave the agent another folder, so its pod cannot take the plugin out of the first.
func testUnseenFolder(t *testing.T, n *node) {
	n.runContainerd()
	daemonSet := n.runByDaemonSet()
	n.up(nodetest.Script{})
	n.stopAgent()
	must(t, os.Rename(n.ConfDir, n.Dir+"/hidden"))
	n.startAgent("--host-root", n.Dir+"/host", "--cni-conf-dir", n.Dir+"/other")
	must(t, kubeapi.Delete(t.Context(), n.api, daemonSet))
	if status := n.agent.Signal(os.Interrupt); status != 1 || !strings.Contains(n.agent.Stderr.String(), "cannot see") {
		t.Errorf("got status %d and %q", status, n.agent.Stderr.String())
	}
	must(t, os.Rename(n.Dir+"/hidden", n.ConfDir))
	n.wantPlugin(true)
	n.schedule("pod", inMesh).start()
}

// The first agent was given a wrong folder of programs, which the pod of the second does not mount.
func testUnseenPrograms(t *testing.T, n *node) {
	n.runContainerd()
	daemonSet, wrong := n.runByDaemonSet(), n.Dir+"/wrong"
	n.startAgent("--cni-bin-dir", wrong)
	n.agent.Stderr.Await(t, "installed the plugin")
	n.stopAgent()
	must(t, os.Rename(wrong, n.Dir+"/hidden"))
	n.up(nodetest.Script{}, "--host-root", n.Dir+"/host", "--cni-bin-dir", n.BinDir)
	must(t, kubeapi.Delete(t.Context(), n.api, daemonSet))
	n.stopAgent()
	n.wantPlugin(false)

	must(t, os.Rename(n.Dir+"/hidden", wrong))
	n.cleanUp(n.StateDir()+"/ambit-agent", 0, "cleaned up")
	n.wantNoLitter()
	must(t, os.Remove(wrong)) // it is empty
}
