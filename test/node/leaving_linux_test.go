package node

import (
	"net/netip"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
)

// testLeavingUnderTraffic has a caller that hears at once that the annotation is gone, and one that never does.
func testLeavingUnderTraffic(t *testing.T, n *node) {
	n.labelNamespace("ambient")
	peer := n.up(nodetest.Script{})
	p := n.schedule("pod").start()
	p.awaitServer("enabled")
	open, _, err := p.Dial(nodetest.Call{To: netip.AddrPortFrom(nodetest.Outside[0], 8080)})
	must(t, err)
	defer open.Close()
	// tunnel does what a caller's ztunnel and then the pod's own would do for one connection.
	tunnel := func() {
		t.Helper()
		outer, _, err := n.Beyond.Dial(nodetest.Call{To: netip.AddrPortFrom(p.IPs[0], 15008)})
		must(t, err)
		defer outer.Close()
		inner, _, err := p.Dial(nodetest.Call{
			Socket: nodetest.Socket{Mark: 1337, Transparent: true},
			From:   netip.AddrPortFrom(nodetest.Outside[0], 0), To: netip.AddrPortFrom(p.IPs[0], 8080),
		})
		must(t, err)
		inner.Close()
	}

	n.labelNamespace("none")
	p.awaitAnnotation("")
	if got := lands(n.Beyond, p.IPs[0]); got != "app:8080" {
		t.Errorf("the first plaintext lands on %s, where STRICT would refuse it", got)
	}
	n.cutServer()
	n.apiDown.Store(true)
	await(t, "where the pod's own calls land", "outside:8080", func() string {
		tunnel()
		time.Sleep(period)
		return lands(p.Netns, nodetest.Outside[0])
	})
	for range 15 { // longer than an unused proxy stays
		tunnel()
		must(t, nodetest.Echo(open))
		time.Sleep(period)
	}

	open.Close()
	awaitProxies(t, peer)
	wantTables(t, p.Netns)
	p.wantTraffic(unmeshed)
}
