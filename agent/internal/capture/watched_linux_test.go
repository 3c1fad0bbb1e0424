package capture_test

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/ambit-mesh/ambit/agent/internal/capture"
	"github.com/ambit-mesh/ambit/agent/internal/sandbox"
	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// settle checks until a Check has needed no visit, so that only an announcement can cause the next.
func (r rig) settle(t *testing.T, e *ambitv1.Enrollment) {
	t.Helper()
	for range 100 {
		before := sandbox.Visits.Load()
		if drift := r.drift(t, e); drift != "" {
			t.Fatal(drift)
		}
		if sandbox.Visits.Load() == before {
			return
		}
	}
	t.Fatal("every Check visits the namespace")
}

func TestDamageIsFoundAmongMoreAnnouncementsThanFit(t *testing.T) {
	const churn = `for i in $(seq 200); do echo "route add 203.0.113.$i dev eth0"; echo "route del 203.0.113.$i"; done | ip -batch -
		for i in $(seq 200); do echo "add table inet t$i; delete table inet t$i"; done | nft -f -
`
	r := newRig(t)
	r.apply(t, ambient)
	for _, damage := range []string{"ip rule del pref 32764", "nft flush chain inet ambit nat-out"} {
		for _, script := range []string{churn + damage, damage} {
			r.settle(t, ambient)
			r.pod.Run(t, "sh", "-ec", script)
			if r.drift(t, ambient) == "" {
				t.Errorf("Check found nothing after %s", script)
			}
			r.apply(t, ambient)
		}
	}
}

func TestIPv6ThatIsSwitchedOnIsNoticed(t *testing.T) {
	for _, lo := range []string{"up", "down"} {
		r := newRig(t)
		r.pod.Sysctl(t, "ipv6/conf/all/disable_ipv6", "1")
		r.apply(t, ambient)
		r.pod.Run(t, "ip", "link", "set", "lo", lo)
		r.settle(t, ambient)
		r.pod.Sysctl(t, "ipv6/conf/lo/disable_ipv6", "0")
		if drift := r.drift(t, ambient); !strings.Contains(drift, "ip6") {
			t.Errorf("with lo %s, Check found %q", lo, drift)
		}
	}
}

func TestLostAddressesAndListenersAreNoticed(t *testing.T) {
	r := newRig(t)
	r.apply(t, ambient)
	for _, address := range []string{"[::]:15001", "127.0.0.1:15001", "[::1]:15001"} {
		var listener net.Listener
		must(t, r.pod.Do(func() (err error) {
			listener, err = net.Listen("tcp", address)
			return err
		}))
		for _, want := range []bool{true, false} {
			if got, err := r.ns.Listening(15001); got != want || err != nil {
				t.Errorf("Listening = %v, %v for %s; want %v", got, err, address, want)
			}
			listener.Close()
		}
	}
	for _, want := range [][]netip.Addr{r.pod.IPs[:], r.pod.IPs[1:]} {
		if got, err := r.ns.Addrs(); !slices.Equal(got, want) || err != nil {
			t.Errorf("Addrs = %v, %v; want %v", got, err, want)
		}
		r.pod.Run(t, "ip", "-4", "addr", "flush", "dev", "eth0")
	}
}

func TestCloseLeavesNoSocketInTheNamespace(t *testing.T) {
	r := newRig(t)
	sockets := func() int { return strings.Count(r.pod.Run(t, "cat", "/proc/self/net/netlink"), "\n") }
	before := sockets()
	r.apply(t, ambient)
	if sockets() <= before {
		t.Fatal("the watch's sockets cannot be seen")
	}
	must(t, r.ns.Close())
	xdstest.Eventually(t, func() error {
		if left := sockets() - before; left != 0 {
			return fmt.Errorf("%d sockets are left", left)
		}
		return nil
	})
}

func TestDrainKeepsOpenConnectionsAndFollowsTheProxysUse(t *testing.T) {
	r := newRig(t)
	r.pod.Serve(t, ambient)
	r.apply(t, ambient)
	awaitUse := func(want capture.Use) {
		t.Helper()
		xdstest.Eventually(t, func() error {
			if got, err := r.ns.Drain(); got != want || err != nil {
				return fmt.Errorf("Drain = %+v, %w; want %+v", got, err, want)
			}
			return nil
		})
	}
	closeAll := func(conns []net.Conn) {
		wantAlive(t, conns)
		for _, conn := range conns {
			conn.Close()
		}
	}
	captured := r.wantCaptured(t)
	awaitUse(capture.Use{Open: true})
	free := r.wantFree(t)
	closeAll(captured)
	tunnel, _, err := r.node.Beyond.Dial(nodetest.Call{To: netip.AddrPortFrom(r.pod.IPs[0], 15008)})
	must(t, err)
	defer tunnel.Close()
	awaitUse(capture.Use{})

	for family, ip := range r.pod.IPs {
		conn, _, err := r.pod.Dial(nodetest.Call{
			Socket: nodetest.Socket{Mark: 1337, Transparent: true},
			From:   netip.AddrPortFrom(nodetest.Outside[family], 0), To: netip.AddrPortFrom(ip, 8080),
		})
		must(t, err)
		awaitUse(capture.Use{Made: uint64(family + 1), Open: true})
		closeAll([]net.Conn{conn})
		awaitUse(capture.Use{Made: uint64(family + 1)})
	}
	must(t, r.ns.Remove())
	wantAlive(t, free)
}

func TestSetRestoresDamageThatCameAfterItsLastWrite(t *testing.T) {
	r, start := probeRig(t)
	p := start()
	must(t, p.Set("a", r.pod.IPs[:]))
	for i, damage := range []string{"flush set inet ambit-host probes-v4", "flush chain inet ambit-host probes", "flush ruleset"} {
		r.node.Run(t, "nft", damage)
		must(t, p.Set("b", []netip.Addr{netip.AddrFrom4([4]byte{10, 8, 0, byte(i)})}))
		dial(t, r.node.Netns, r.pod.IPs, probed)
	}
}
