package interop

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
	"github.com/ambit-mesh/ambit/internal/testkit/proctest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

// TestLeavingDropsNothing unlabels a STRICT namespace whose pods call each other, and are called
// from a namespace that stays.
func TestLeavingDropsNothing(t *testing.T) {
	t.Run("one caller follows a replica that stalls", func(t *testing.T) {
		m, addr := meshWith(t, ambitCA), proctest.FreeAddr(t)
		second := proctest.Start(t, exec.Command(m.ambit, "serve", "--kubeconfig", m.cluster.Kubeconfig(), "--xds-addr", "",
			"--http-addr", "", "--tls-addr", addr, "--ca", "--tls-hosts", "localhost,127.0.0.1"))
		second.Stderr.Await(t, "msg=ready")
		m.a.Forward(t, addr)
		m.a.follow(t, addr)
		testLeaving(t, m, func(signal syscall.Signal) { must(t, syscall.Kill(second.Pid(), signal)) })
	})
	t.Run("the ztunnels follow istiod", func(t *testing.T) {
		m := meshWith(t, istiodCA)
		m.a.follow(t, m.istiod.TLSAddr())
		m.b.follow(t, m.istiod.TLSAddr())
		testLeaving(t, m, func(syscall.Signal) {})
	})
}

// follow restarts the node's ztunnel with another xDS server.
func (n *node) follow(t *testing.T, xds string) {
	n.ztunnel.Signal(os.Kill)
	n.xds = xds
	n.startZtunnel(t)
}

// testLeaving stops and continues the xDS server of node-a through signal.
func testLeaving(t *testing.T, m *mesh, signal func(syscall.Signal)) {
	m.create(t, peerAuths, "shop", "{apiVersion: security.istio.io/v1, kind: PeerAuthentication, metadata: {name: strict}, spec: {mtls: {mode: STRICT}}}")

	web, sibling := m.b.runPod(t, "shop", "web").report(t), m.b.runPod(t, "shop", "sibling").report(t)
	prompt, late := m.b.runPod(t, "guest", "prompt").report(t), m.a.runPod(t, "guest", "late").report(t)
	outsider := m.a.runPod(t, "plain", "outsider").report(t)
	callers := []*pod{sibling, prompt, late}
	// Under STRICT, a call that goes through was tunnelled.
	xdstest.Eventually(t, func() error {
		return errors.Join(refused(outsider.call(web.port(0), web)), sibling.call(web.port(0), web), prompt.call(web.port(0), web), late.call(web.port(0), web))
	})
	open, _, err := sibling.Dial(nodetest.Call{To: web.port(1)})
	must(t, err)
	defer open.Close()

	stop := make(chan struct{})
	var traffic sync.WaitGroup
	for _, from := range callers {
		traffic.Go(func() { keepCalling(t, from, web.port(0), web, stop) })
	}
	defer traffic.Wait()
	defer close(stop)

	signal(syscall.SIGSTOP)
	m.patch(t, namespaces, "", "shop", `{"metadata": {"labels": {"istio.io/dataplane-mode": null}}}`)
	web.awaitRedirection(t, "")
	time.Sleep(15 * time.Second) // longer than a pod waits for callers of which it sees nothing
	must(t, nodetest.Echo(open))
	open.Close()
	time.Sleep(5 * time.Second) // only the late caller keeps the proxy
	signal(syscall.SIGCONT)
	xdstest.Eventually(t, func() error {
		for _, p := range []*pod{web, sibling} {
			if left := p.Run(t, "nft", "list", "tables") + p.Run(t, "ss", "-Hltn", "sport", "15008"); left != "" {
				return fmt.Errorf("%s still has %s", p.name, left)
			}
		}
		return nil
	})
	time.Sleep(time.Second)
	must(t, outsider.call(web.port(0), web))
}

// keepCalling makes connections until stop is closed, and fails the test if any fails.
func keepCalling(t *testing.T, from *pod, address netip.AddrPort, to *pod, stop <-chan struct{}) {
	var failures []error
	for calls := range 20_000 {
		select {
		case <-stop:
			if t.Logf("%s: %d of %d connections failed", from.name, len(failures), calls); len(failures) > 0 {
				t.Errorf("the first: %v", failures[0])
			}
			return
		case <-time.After(10 * time.Millisecond):
		}
		if err := from.call(address, to); err != nil {
			failures = append(failures, err)
		}
	}
	t.Error("leaving outlasted the traffic")
}
