package node

import (
	"net"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
)

// testFullSockets holds more connections to each socket than it takes. None finishes its request.
func testFullSockets(t *testing.T, n *node) {
	first := n.up(nodetest.Script{})
	passed, err := os.CreateTemp(n.Dir, "passed")
	must(t, err)
	defer passed.Close()
	before := n.descriptors("socket:")
	for range 600 {
		for _, target := range [][2]string{{"unix", n.Socket()}, {"unixpacket", n.ZDSSocket()}, {"tcp", httpAddr}} {
			var conn net.Conn
			must(t, n.Do(func() (err error) {
				conn, err = net.Dial(target[0], target[1])
				return err
			}))
			t.Cleanup(func() { conn.Close() })
			if target[0] == "unix" {
				_, _, _ = conn.(*net.UnixConn).WriteMsgUnix([]byte(`{"version":`), unix.UnixRights(int(passed.Fd())), nil) // it may have been replaced
			}
		}
	}
	if got := n.get("/readyz"); got != "ok\n" {
		t.Errorf("/readyz gave %q", got)
	}
	n.schedule("pod", inMesh).start().wantTraffic(meshed)
	awaitProxies(t, first, "pod")
	if held := n.descriptors("socket:") - before; held > 256+64+512+20 {
		t.Errorf("the agent holds %d more sockets", held)
	}
	if held := n.descriptors(passed.Name()); held > 0 {
		t.Errorf("the agent holds %d descriptors that it was passed", held)
	}
	awaitProxies(t, n.connect(nodetest.Script{Silent: true}), "pod")
}

func testCheck(t *testing.T, n *node) {
	peer := n.up(nodetest.Script{})
	p := n.schedule("pod", inMesh).start()
	peer.Close()
	p.awaitState("AMBIENT PENDING")
	must(t, p.Check())

	n.stopAgent()
	n.cutServer()
	n.apiDown.Store(true)
	must(t, os.RemoveAll(n.StateDir()))
	n.startAgent()
	must(t, p.Check())
}

// testNetnsFolder has a runtime that keeps its namespaces in a folder which the agent does not mount.
func testNetnsFolder(t *testing.T, n *node) {
	n.up(nodetest.Script{}, "--host-root", t.TempDir())
	p := n.schedule("pod", inMesh)
	p.wantToWait(n.Dir + " mounted beneath --host-root, which is the chart's value agent.cniNetnsDir")

	must(t, os.Symlink("/", n.Proc+"/1/root"))
	p.start().wantTraffic(meshed)
	p.reconcileNow()
	p.awaitState("AMBIENT CAPTURED")
}
