package capture_test

import (
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/capture"
	"github.com/ambit-mesh/ambit/agent/internal/sandbox"
	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

var (
	ambient = nodetest.Ambient(&ambitv1.AmbientRedirect{Ipv6: true, DnsCapture: true})
	sidecar = nodetest.Sidecar(func(*ambitv1.SidecarRedirect) {})
	tproxy  = nodetest.Sidecar(func(o *ambitv1.SidecarRedirect) { o.InterceptionMode = ambitv1.SidecarRedirect_TPROXY })
	modes   = map[string]*ambitv1.Enrollment{"ambient": ambient, "sidecar": sidecar, "tproxy": tproxy}
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, n *nodetest.Netns) *sandbox.Netns {
	t.Helper()
	ns, err := sandbox.Open(n.Path)
	must(t, err)
	t.Cleanup(func() { ns.Close() })
	return ns
}

// A rig is a node with one pod.
type rig struct {
	node *nodetest.Node
	pod  *nodetest.Pod
	ns   *capture.Watched
}

func newRig(t testing.TB) rig {
	node := nodetest.NewNode(t)
	pod := node.NewPod(t)
	ns := capture.Watch(open(t, pod.Netns))
	t.Cleanup(func() { ns.Close() })
	return rig{node, pod, ns}
}

func (r rig) drift(t testing.TB, e *ambitv1.Enrollment) string {
	t.Helper()
	drift, err := r.ns.Check(e)
	must(t, err)
	return drift
}

func (r rig) apply(t testing.TB, e *ambitv1.Enrollment) {
	t.Helper()
	must(t, r.ns.Apply(e))
	if drift := r.drift(t, e); drift != "" {
		t.Fatalf("after Apply: %s", drift)
	}
}

// dial connects to port 8080 in both families, and checks where that lands.
func dial(t *testing.T, from *nodetest.Netns, to nodetest.Pair, want string) []net.Conn {
	t.Helper()
	var conns []net.Conn
	for _, addr := range to {
		conn, got, err := from.Dial(nodetest.Call{To: netip.AddrPortFrom(addr, 8080)})
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		if got.Listener != want {
			t.Errorf("a connection to %v landed on %s, want %s", addr, got.Listener, want)
		}
		conns = append(conns, conn)
	}
	return conns
}

func (r rig) wantCaptured(t *testing.T) []net.Conn {
	t.Helper()
	return append(dial(t, r.pod.Netns, nodetest.Outside, "pod:15001"), dial(t, r.node.Beyond, r.pod.IPs, "pod:15006")...)
}

func (r rig) wantFree(t *testing.T) []net.Conn {
	t.Helper()
	return append(dial(t, r.pod.Netns, nodetest.Outside, "outside:8080"), dial(t, r.node.Beyond, r.pod.IPs, "pod:8080")...)
}

func wantAlive(t *testing.T, conns []net.Conn) {
	t.Helper()
	for _, conn := range conns {
		if err := nodetest.Echo(conn); err != nil {
			t.Errorf("the connection to %v was cut: %v", conn.RemoteAddr(), err)
		}
	}
}

// routing is all that Apply touches besides nftables.
func (r rig) routing(t *testing.T) string {
	r.pod.Run(t, "ip", "-V")
	return r.pod.Run(t, "sh", "-ec", "ip rule; ip -6 rule; ip route show table all; ip -6 route show table all | grep -v fe80; ip -br addr show lo")
}

func TestPackets(t *testing.T) {
	for _, s := range nodetest.Scenarios() {
		t.Run(s.Name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.apply(t, s.Enrollment)
			if s.Enrollment.GetAmbient() != nil {
				must(t, capture.NewProbes(open(t, r.node.Netns), 0).Set("uid", r.pod.IPs[:]))
			}
			s.Run(t, r.node, r.pod)
		})
	}
}

func TestChangedOptionsAreFoundAndLeaveNoTrace(t *testing.T) {
	r := newRig(t)
	before := r.routing(t)
	for _, s := range nodetest.Scenarios() {
		if r.drift(t, s.Enrollment) == "" {
			t.Errorf("%s: no drift from the options before", s.Name)
		}
		r.apply(t, s.Enrollment)
	}
	for _, e := range modes {
		r.apply(t, e)
		for _, want := range []bool{true, false} {
			if got, err := r.ns.Applied(); got != want || err != nil {
				t.Errorf("Applied = %v, %v; want %v", got, err, want)
			}
			must(t, r.ns.Remove())
		}
		if after := r.routing(t) + r.pod.Run(t, "nft", "list", "ruleset"); after != before {
			t.Errorf("after Remove:\n%s\nwant:\n%s", after, before)
		}
	}
}

func TestDriftIsFoundAndCorrected(t *testing.T) {
	const last = `h=$(nft -a list chain inet ambit nat-out | awk '/15001/ {h=$NF} END {print h}'); `
	for _, c := range []struct {
		options *ambitv1.Enrollment
		damage  []string
	}{
		{ambient, []string{
			"nft flush ruleset",
			"nft flush table inet ambit",
			"nft 'add table inet ambit { flags dormant; }'",
			"nft 'flush chain inet ambit raw-in; delete chain inet ambit raw-in'",
			"nft 'add chain inet ambit nat-in { policy drop; }'",
			"nft 'add chain inet ambit extra { type filter hook input priority 0; policy drop; }'",
			"nft 'add chain inet ambit extra; add map inet ambit m { type inet_service : verdict; elements = { 1 : jump extra }; }'",
			"nft insert rule inet ambit nat-out accept",
			last + "nft delete rule inet ambit nat-out handle $h",
			last + "nft replace rule inet ambit nat-out handle $h meta l4proto tcp ip6 daddr != ::1 meta mark and 0xfff != 0x539 redirect to :15002",
			"ip rule del pref 32764",
			"ip -6 rule del pref 32764",
			"ip rule del pref 32764; ip rule add pref 32764 fwmark 0x112/0xfff table 100",
			"ip rule del pref 32764; ip rule add pref 32764 fwmark 0x111/0xfff table main",
			"ip rule del pref 32764; ip rule add pref 32764 not fwmark 0x111/0xfff table 100",
			"ip rule del pref 32764; ip rule add pref 32764 from 10.0.0.1 fwmark 0x111/0xfff table 100",
			"ip rule add pref 10 fwmark 0x111/0xfff table main",
			"ip rule add pref 10 fwmark 0x111/0xfff blackhole",
			"ip route flush table 100",
			"ip -6 route flush table 100",
			"ip route replace default dev eth0 table 100",
			"ip route add 198.51.100.0/24 dev eth0 table 100",
			"ip -6 route add default dev eth0 metric 1 table 100",
			"ip route add blackhole 198.51.100.0/24 table 100",
		}},
		{tproxy, []string{"ip addr del ::6/128 dev lo", "ip rule del pref 32765", "ip -6 route flush table 133", "nft flush chain inet ambit divert"}},
	} {
		r := newRig(t)
		r.pod.Run(t, "nft", "--version")
		r.pod.Serve(t, c.options)
		r.apply(t, c.options)
		for _, damage := range c.damage {
			t.Run(damage, func(t *testing.T) {
				before := r.routing(t)
				r.settle(t, c.options)
				r.pod.Run(t, "sh", "-ec", damage)
				if r.drift(t, c.options) == "" {
					t.Error("Check found nothing")
				}
				r.apply(t, c.options)
				r.wantCaptured(t)
				if after := r.routing(t); len(after) != len(before) {
					t.Errorf("routing is now:\n%s\nwant:\n%s", after, before)
				}
			})
		}
	}
}

func TestApplyingAgainWritesNothing(t *testing.T) {
	r := newRig(t)
	r.apply(t, tproxy)
	before := r.pod.Run(t, "nft", "--handle", "list", "ruleset")
	r.apply(t, tproxy)
	if after := r.pod.Run(t, "nft", "--handle", "list", "ruleset"); after != before {
		t.Errorf("the rules have new handles:\n%s", after)
	}
}

func TestOpenConnectionsSurvive(t *testing.T) {
	for name, e := range modes {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.pod.Serve(t, e)
			older := r.wantFree(t)
			r.apply(t, e)
			wantAlive(t, older)
			captured := r.wantCaptured(t)
			for _, damage := range []string{"add rule inet ambit nat-in counter", "add chain inet ambit extra"} {
				r.pod.Run(t, "nft", damage)
				r.apply(t, e)
				wantAlive(t, append(captured, older...))
			}
			must(t, r.ns.Remove())
			wantAlive(t, older)
			r.wantFree(t)
		})
	}
}

func TestNewConnectionDoesNotInheritAnOlderOnesExemption(t *testing.T) {
	r := newRig(t)
	r.pod.Serve(t, ambient)
	call := nodetest.Call{From: netip.AddrPortFrom(nodetest.Outside[0], 4000), To: netip.AddrPortFrom(r.pod.IPs[0], 8080)}
	conn, _, err := r.node.Beyond.Dial(call)
	must(t, err)
	r.apply(t, ambient)
	must(t, nodetest.Echo(conn))
	// The client forgets the connection and tells nobody, as after a crash.
	r.node.Beyond.Run(t, "nft", "add table inet t; add chain inet t c { type filter hook output priority 0; }; add rule inet t c tcp flags rst drop")
	must(t, conn.(*net.TCPConn).SetLinger(0))
	conn.Close()
	r.pod.Run(t, "nft", "add table inet t; add counter inet t n; add chain inet t c { type filter hook input priority 0; }; add rule inet t c tcp dport 8080 tcp flags syn counter name n")
	call.Timeout = 200 * time.Millisecond
	if conn, _, err := r.node.Beyond.Dial(call); err == nil {
		conn.Close()
	}
	if count := r.pod.Run(t, "nft", "list counter inet t n"); !strings.Contains(count, "packets 0 ") {
		t.Errorf("a SYN reached the application's port:\n%s", count)
	}
}

func TestNothingEscapesWhileRulesAreReplaced(t *testing.T) {
	r := newRig(t)
	r.pod.Serve(t, ambient)
	r.apply(t, ambient)
	done := make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		defer close(done)
		for i := range 20 {
			if err := r.ns.Apply(nodetest.Ambient(&ambitv1.AmbientRedirect{Ipv6: true, DnsCapture: i%2 == 1})); err != nil {
				t.Error(err)
			}
		}
	})
	defer wg.Wait()
	for range 200 {
		r.wantCaptured(t)
		select {
		case <-done:
			return
		default:
		}
	}
}

func TestTproxyWithNoProxyFailsClosed(t *testing.T) {
	r := newRig(t)
	r.pod.Netns.Serve(t, "pod", nodetest.Socket{}, 8080)
	dial(t, r.node.Beyond, r.pod.IPs, "pod:8080")
	r.apply(t, tproxy)
	for _, ip := range r.pod.IPs {
		if conn, got, err := r.node.Beyond.Dial(nodetest.Call{To: netip.AddrPortFrom(ip, 8080), Timeout: 200 * time.Millisecond}); err == nil {
			conn.Close()
			t.Errorf("landed as %+v", got)
		}
	}
}

func TestUnusualNamespaces(t *testing.T) {
	for name, prepare := range map[string]func(*testing.T, rig){
		"lo is down":  func(t *testing.T, r rig) { r.pod.Run(t, "ip", "link", "set", "lo", "down") },
		"IPv6 is off": func(t *testing.T, r rig) { r.pod.Sysctl(t, "ipv6/conf/all/disable_ipv6", "1") },
	} {
		t.Run(name, func(t *testing.T) {
			for _, e := range modes {
				r := newRig(t)
				prepare(t, r)
				r.apply(t, e)
				must(t, r.ns.Remove())
			}
		})
	}
	t.Run("only IPv6", func(t *testing.T) {
		r := newRig(t)
		r.pod.Serve(t, sidecar)
		r.pod.Run(t, "ip", "-4", "addr", "flush", "dev", "eth0")
		r.apply(t, nodetest.Sidecar(func(o *ambitv1.SidecarRedirect) { o.DualStack = false }))
		dial(t, r.pod.Netns, nodetest.Pair{nodetest.Outside[1], nodetest.Elsewhere[1]}, "pod:15001")
	})
	t.Run("table 100 is another's", func(t *testing.T) {
		r := newRig(t)
		r.pod.Run(t, "sh", "-ec", "ip route add default via 10.244.1.1 table 100; ip rule add from 10.244.1.2 table 100")
		before := r.routing(t)
		s := nodetest.Scenarios()[0]
		r.apply(t, s.Enrollment)
		r.pod.Serve(t, s.Enrollment)
		r.wantCaptured(t)
		conn, _, err := r.pod.Dial(nodetest.Call{
			Socket: nodetest.Socket{Mark: 1337, Transparent: true},
			From:   netip.AddrPortFrom(nodetest.Outside[0], 0), To: netip.AddrPortFrom(r.pod.IPs[0], 8080),
		})
		must(t, err)
		conn.Close()
		must(t, r.ns.Remove())
		if after := r.routing(t); after != before {
			t.Errorf("routing is now:\n%s\nwant:\n%s", after, before)
		}
	})
}

func TestBadOptionsChangeNothing(t *testing.T) {
	ports := func(n int) (list []uint32) {
		for port := range uint32(n) {
			list = append(list, 20000+port)
		}
		return list
	}
	r := newRig(t)
	long := nodetest.Sidecar(func(o *ambitv1.SidecarRedirect) { o.ExcludeInboundPorts = ports(9900) })
	r.apply(t, long)
	r.apply(t, sidecar)
	for want, e := range map[string]*ambitv1.Enrollment{
		"neither":     {},
		"10.0.0.0/33": nodetest.Sidecar(func(o *ambitv1.SidecarRedirect) { o.ExcludeOutboundIpRanges = []string{"10.0.0.0/33"} }),
		"65536":       nodetest.Sidecar(func(o *ambitv1.SidecarRedirect) { o.IncludeOutboundPorts = []uint32{65536} }),
		"mode 7":      nodetest.Sidecar(func(o *ambitv1.SidecarRedirect) { o.InterceptionMode = 7 }),
		"limit":       nodetest.Sidecar(func(o *ambitv1.SidecarRedirect) { o.ExcludeInboundPorts = ports(10000) }),
	} {
		if err := r.ns.Apply(e); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Apply = %v, want an error with %q", err, want)
		}
	}
	if drift := r.drift(t, sidecar); drift != "" {
		t.Error(drift)
	}
}

func BenchmarkApply(b *testing.B) {
	for b.Loop() {
		b.StopTimer()
		ns := capture.Netns{Netns: open(b, nodetest.NewNetns(b))}
		b.StartTimer()
		must(b, ns.Apply(ambient))
	}
}

func BenchmarkReplace(b *testing.B) {
	r, dns := newRig(b), false
	for b.Loop() {
		dns = !dns
		must(b, r.ns.Apply(nodetest.Ambient(&ambitv1.AmbientRedirect{Ipv6: true, DnsCapture: dns})))
		// The next transaction in this namespace would wait for this one's cleanup.
		b.StopTimer()
		time.Sleep(50 * time.Millisecond)
		b.StartTimer()
	}
}

func BenchmarkCheck(b *testing.B) {
	r := newRig(b)
	r.apply(b, ambient)
	for b.Loop() {
		r.drift(b, ambient)
	}
}
