package nodetest

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A Pair is an IPv4 address and an IPv6 one.
type Pair [2]netip.Addr

func pair(v4, v6 string) Pair { return Pair{netip.MustParseAddr(v4), netip.MustParseAddr(v6)} }

// Addresses that are the same in every test.
var (
	// Outside and Elsewhere belong to a host beyond the node, in two ranges.
	Outside   = pair("198.51.100.2", "2001:db8:1::2")
	Elsewhere = pair("203.0.113.2", "2001:db8:2::2")
	// Probe is the source of health probes. The host beyond the node has it too,
	// so that a connection to it has somewhere to land.
	Probe       = pair("169.254.7.127", "fd16:9254:7127:1337:ffff:ffff:ffff:ffff")
	Localhost   = pair("127.0.0.1", "::1")
	Passthrough = pair("127.0.0.6", "::6")
)

// A Node is the host's namespace. It routes between its pods and a host beyond it.
type Node struct {
	*Netns
	// Beyond is that host. It answers on AppPorts, under the name "outside".
	Beyond *Netns
	pods   atomic.Int32
}

// NewNode makes a node with no pods.
func NewNode(t testing.TB) *Node {
	t.Helper()
	n := &Node{Netns: NewNetns(t), Beyond: NewNetns(t)}
	n.Sysctl(t, "ipv4/ip_forward", "1")
	n.Sysctl(t, "ipv6/conf/all/forwarding", "1")
	near := pair("192.0.2.1", "2001:db8::1")
	far := Connect(t, n.Netns, "uplink", n.Beyond, "eth0", near)
	must(t, n.Do(func() error { return routeVia(far) }))
	must(t, n.Beyond.Do(func() error {
		return errors.Join(routeVia(near), configure("lo", slices.Concat(hosts(Outside), hosts(Elsewhere), hosts(Probe))...))
	}))
	for _, port := range AppPorts {
		n.Beyond.Serve(t, "outside", Socket{}, port)
		n.Beyond.ServeUDP(t, "outside", Socket{}, port, Outside)
	}
	return n
}

// A Pod is a pod's namespace, whose default routes lead to the node.
type Pod struct {
	*Netns
	IPs Pair
}

// NewPod makes a pod with both families on eth0, in 10.244.0.0/16 and fd00:244::/32.
// A test that has CNI plugins set up a NewNetns fills in a Pod itself.
func (n *Node) NewPod(t testing.TB) *Pod {
	t.Helper()
	number := n.pods.Add(1)
	if number > 255 {
		t.Fatal("a node has room for 255 pods")
	}
	p := &Pod{Netns: NewNetns(t)}
	gateway := pair(fmt.Sprintf("10.244.%d.1", number), fmt.Sprintf("fd00:244:%d::1", number))
	p.IPs = Connect(t, n.Netns, fmt.Sprintf("pod%d", number), p.Netns, "eth0", gateway)
	must(t, p.Do(func() error { return routeVia(gateway) }))
	return p
}

// Connect joins two namespaces by a veth pair. The first gets the addresses near,
// in a /24 and a /64, and the second the next ones, which are returned.
func Connect(t testing.TB, a *Netns, aName string, b *Netns, bName string, near Pair) Pair {
	t.Helper()
	far := Pair{near[0].Next(), near[1].Next()}
	subnets := func(p Pair) []netip.Prefix {
		return []netip.Prefix{netip.PrefixFrom(p[0], 24), netip.PrefixFrom(p[1], 64)}
	}
	must(t, a.Do(func() error {
		veth := netlink.NewVeth(netlink.NewLinkAttrs())
		veth.Name, veth.PeerName, veth.PeerNamespace = aName, bName, netlink.NsFd(b.file.Fd())
		return errors.Join(netlink.LinkAdd(veth), configure(aName, subnets(near)...))
	}))
	must(t, b.Do(func() error { return configure(bName, subnets(far)...) }))
	// Reading a link makes the kernel notice its carrier now, not in a second.
	must(t, a.Do(func() error { return configure(aName) }))
	must(t, b.Do(func() error { return configure(bName) }))
	return far
}

func hosts(p Pair) []netip.Prefix {
	return []netip.Prefix{netip.PrefixFrom(p[0], 32), netip.PrefixFrom(p[1], 128)}
}

func configure(name string, addrs ...netip.Prefix) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	for _, p := range addrs {
		ipNet := &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
		if err := netlink.AddrAdd(link, &netlink.Addr{IPNet: ipNet, Flags: unix.IFA_F_NODAD}); err != nil {
			return fmt.Errorf("add %v to %s: %w", p, name, err)
		}
	}
	return netlink.LinkSetUp(link)
}

func routeVia(gateways Pair) error {
	for _, gateway := range gateways {
		if err := netlink.RouteAdd(&netlink.Route{Gw: gateway.AsSlice()}); err != nil {
			return fmt.Errorf("route via %v: %w", gateway, err)
		}
	}
	return nil
}
