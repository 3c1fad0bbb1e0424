package nodetest

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// A Scenario is a pod's capture options, and where traffic must then land.
type Scenario struct {
	Name string
	// Enrollment holds only the options.
	Enrollment *ambitv1.Enrollment
	cases      []packetCase
}

// A place is where a case starts.
type place int

const (
	inPod place = iota
	onNode
	beyond
	// These are behind the pod's interfaces Rerouted and Excluded.
	behindRerouted
	behindExcluded
)

// A packetCase is one call, made in each family.
type packetCase struct {
	// row names the rule under test.
	row  string
	from place
	as   Socket
	udp  bool
	// source and sourcePort are chosen by the kernel if zero.
	source     Pair
	sourcePort uint16
	// to is the pod's own address if zero.
	to   Pair
	port uint16
	// lands is the listener in IPv4, and in IPv6 unless landsV6 is set.
	lands, landsV6 string
	// seenAs is the source that the listener must see, if not the true one.
	seenAs Pair
	// zone is the conntrack zone of a UDP flow.
	zone uint16
	// fromPodIP binds the pod's own address.
	fromPodIP bool
}

// Serve starts what stands in for a pod's application, on AppPorts, and for its
// proxy. All answer under the name "pod".
func (p *Pod) Serve(t testing.TB, e *ambitv1.Enrollment) {
	t.Helper()
	proxy := ztunnel
	if s := e.GetSidecar(); s != nil {
		proxy = Socket{UID: int(s.GetProxyUid()), GID: int(s.GetProxyGid())}
	}
	for _, port := range AppPorts {
		p.Netns.Serve(t, "pod", app, port)
		p.ServeUDP(t, "pod", app, port, p.IPs)
	}
	p.ServeUDP(t, "pod", app, 53, Localhost)
	p.ServeUDP(t, "pod", proxy, 15053, Localhost)
	p.Netns.Serve(t, "pod", proxy, 15001)
	p.Netns.Serve(t, "pod", proxy, 15053)
	proxy.Transparent = true
	p.Netns.Serve(t, "pod", proxy, 15006)
}

// Run checks every case, in both families, on a pod that has been given the
// scenario's options. An ambient pod must be among the node's probe targets, with
// root as kubelet's user. Run adds two interfaces and calls Serve, so no real
// proxy may be listening and a pod can be used once.
func (s Scenario) Run(t *testing.T, node *Node, pod *Pod) {
	t.Helper()
	places := map[place]*Netns{inPod: pod.Netns, onNode: node.Netns, beyond: node.Beyond}
	for _, side := range []struct {
		place place
		name  string
		near  Pair
	}{{behindRerouted, Rerouted, reroutedGateway}, {behindExcluded, Excluded, excludedGateway}} {
		guest := NewNetns(t)
		Connect(t, pod.Netns, side.name, guest, "eth0", side.near)
		must(t, guest.Do(func() error { return routeVia(side.near) }))
		guest.Serve(t, "guest", app, 8080)
		places[side.place] = guest
	}
	pod.Serve(t, s.Enrollment)
	for family, name := range []string{"IPv4", "IPv6"} {
		for _, c := range s.cases {
			t.Run(name+"/"+c.row, func(t *testing.T) { c.run(t, places[c.from], pod, family) })
		}
		if sidecar := s.Enrollment.GetSidecar(); sidecar != nil {
			t.Run(name+"/invalid packet", func(t *testing.T) {
				want := !sidecar.GetDropInvalid() || family == 1 && !sidecar.GetDualStack()
				checkInvalid(t, node, pod, family, want)
			})
		}
	}
}

func (c packetCase) run(t *testing.T, from *Netns, pod *Pod, family int) {
	source, to := c.source[family], c.to[family]
	if !to.IsValid() {
		to = pod.IPs[family]
	}
	if c.fromPodIP {
		source = pod.IPs[family]
	}
	if family == 1 && c.landsV6 != "" {
		c.lands = c.landsV6
	}
	call := Call{Socket: c.as, UDP: c.udp, From: netip.AddrPortFrom(source, c.sourcePort), To: netip.AddrPortFrom(to, c.port)}
	conn, got, err := from.Dial(call)
	if err != nil {
		t.Fatalf("want it to land on %s: %v", c.lands, err)
	}
	defer conn.Close()
	want := Landing{Listener: c.lands, Source: addrPort(conn.LocalAddr()), Destination: call.To}
	if c.udp {
		want.Destination = netip.AddrPort{}
	} else {
		must(t, Echo(conn))
	}
	if seen := c.seenAs[family]; seen.IsValid() {
		want.Source = netip.AddrPortFrom(seen, got.Source.Port())
	}
	if got != want {
		t.Errorf("landed as %+v, want %+v", got, want)
	}
	if c.zone != 0 {
		checkZone(t, pod, addrPort(conn.LocalAddr()), call.To, c.zone)
	}
}

// checkZone wants the flow in the zone, and no reply taken for a flow of its own.
func checkZone(t *testing.T, pod *Pod, from, to netip.AddrPort, zone uint16) {
	family := netlink.InetFamily(unix.AF_INET)
	if to.Addr().Is6() {
		family = unix.AF_INET6
	}
	var flows []*netlink.ConntrackFlow
	must(t, pod.Do(func() (err error) {
		flows, err = netlink.ConntrackTableList(netlink.ConntrackTable, family)
		return err
	}))
	var zones []uint16
	for _, f := range flows {
		switch {
		case f.Forward.Protocol != unix.IPPROTO_UDP:
		case f.Forward.SrcPort == from.Port() && f.Forward.DstPort == to.Port():
			zones = append(zones, f.Zone)
		case f.Forward.DstPort == from.Port():
			t.Errorf("the reply started a flow of its own: %v", f)
		}
	}
	if !slices.Contains(zones, zone) {
		t.Errorf("the flow is in zones %v, want %d", zones, zone)
	}
}

// checkInvalid sends the pod a segment with both SYN and FIN, for a port that is
// never captured, and looks for it behind the rules.
func checkInvalid(t *testing.T, node *Node, pod *Pod, family int, wantArrival bool) {
	const port = 15021
	network := []string{"ip4:6", "ip6:6"}[family]
	var watcher net.PacketConn
	must(t, pod.Do(func() (err error) {
		watcher, err = net.ListenPacket(network, "")
		return err
	}))
	defer watcher.Close()
	must(t, node.Beyond.Do(func() error {
		conn, err := net.Dial(network, pod.IPs[family].String())
		if err != nil {
			return err
		}
		defer conn.Close()
		segment := make([]byte, 20)
		binary.BigEndian.PutUint16(segment[2:], port)
		segment[12], segment[13] = 5<<4, 0x03
		_, err = conn.Write(segment)
		return err
	}))
	wait := longTimeout
	if !wantArrival {
		// Once a later packet has made the round trip, this one would be there.
		conn, _, err := node.Beyond.Dial(Call{UDP: true, To: netip.AddrPortFrom(pod.IPs[family], 8080)})
		must(t, err)
		conn.Close()
		wait = 100 * time.Millisecond
	}
	must(t, watcher.SetDeadline(time.Now().Add(wait)))
	for buf := make([]byte, 2048); ; {
		n, _, err := watcher.ReadFrom(buf)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded) && !wantArrival:
			return
		case err != nil:
			t.Fatalf("await the invalid packet: %v", err)
		case n < 4 || binary.BigEndian.Uint16(buf[2:]) != port:
		case wantArrival:
			return
		default:
			t.Fatal("the invalid packet arrived")
		}
	}
}
