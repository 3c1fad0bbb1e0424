package nodetest

import (
	"slices"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// The names of the extra interfaces that a Scenario gives its pod.
const (
	Rerouted = "virt0"
	Excluded = "skip0"
)

// AppPorts are where applications listen, in a pod and beyond the node.
var AppPorts = []uint16{53, 8080, 8081, 8082, 15008, 15020}

var (
	reroutedGateway = pair("172.30.1.1", "fd00:30:1::1")
	excludedGateway = pair("172.30.2.1", "fd00:30:2::1")
	excludedGuest   = pair("172.30.2.2", "fd00:30:2::2")
	// Only IPv4 has loopback addresses besides localhost.
	otherLoopback = pair("127.0.0.2", "::1")

	outsideRanges   = []string{"198.51.100.0/24", "2001:db8:1::/48"}
	elsewhereRanges = []string{"203.0.113.77/24", "2001:db8:2::/48"}

	app        = Socket{UID: 1000, GID: 1000}
	ztunnel    = Socket{Mark: 1337}
	proxyUser  = Socket{UID: 1337, GID: 1000}
	proxyGroup = Socket{GID: 1337}
	posing     = Socket{GID: 1337, Mark: 1337, Transparent: true}
)

// Scenarios covers every rule of capture. A case's name starts with its table:
// "nat", "marks" and "probes" for ambient pods, and "out", "in" and "tproxy" for
// sidecars. Each scenario's options can be had from a pod's annotations and its
// proxy container.
func Scenarios() []Scenario {
	return slices.Concat(ambientScenarios(), sidecarScenarios(), tproxyScenarios())
}

// Ambient returns an enrollment with these options.
func Ambient(o *ambitv1.AmbientRedirect) *ambitv1.Enrollment {
	return &ambitv1.Enrollment{Mode: ambitv1.Enrollment_AMBIENT, Redirect: &ambitv1.Enrollment_Ambient{Ambient: o}}
}

// Sidecar returns an enrollment with a dual-stack sidecar's defaults, after edit.
func Sidecar(edit func(*ambitv1.SidecarRedirect)) *ambitv1.Enrollment {
	o := &ambitv1.SidecarRedirect{
		IncludeAllInboundPorts: true, ExcludeInboundPorts: []uint32{15020, 15021, 15090},
		IncludeAllOutboundIpRanges: true, ExcludeOutboundPorts: []uint32{15020},
		ProxyUid: 1337, ProxyGid: 1337, DualStack: true,
	}
	edit(o)
	return &ambitv1.Enrollment{Mode: ambitv1.Enrollment_SIDECAR, Redirect: &ambitv1.Enrollment_Sidecar{Sidecar: o}}
}

func ambientScenarios() []Scenario {
	return []Scenario{
		{"ambient", Ambient(&ambitv1.AmbientRedirect{Ipv6: true, DnsCapture: true, RerouteVirtualInterfaces: []string{Rerouted}}), []packetCase{
			{row: "nat 1 rerouted", from: behindRerouted, to: Outside, port: 8080, lands: "pod:15001"},
			{row: "nat 1 rerouted to the tunnel port", from: behindRerouted, port: 15008, lands: "pod:15001"},
			{row: "nat 1 not UDP", from: behindRerouted, udp: true, port: 8080, lands: "pod:8080"},
			{row: "nat 2 probes from kubelet", from: onNode, port: 8080, lands: "pod:8080", seenAs: Probe},
			{row: "probes not from another user", from: onNode, as: app, port: 8080, lands: "pod:15006"},
			{row: "probes not UDP", from: onNode, udp: true, port: 8080, lands: "pod:8080"},
			{row: "probes not to other hosts", from: onNode, to: Outside, port: 8080, lands: "outside:8080"},
			{row: "nat 3 inbound", from: beyond, port: 8080, lands: "pod:15006"},
			{row: "nat 3 another interface", from: behindExcluded, port: 8080, lands: "pod:15006"},
			{row: "nat 4 tunnel port", from: beyond, port: 15008, lands: "pod:15008"},
			{row: "nat 4 UDP", from: beyond, udp: true, port: 8080, lands: "pod:8080"},
			{row: "nat 5 to the probe address", as: app, to: Probe, port: 8080, lands: "outside:8080"},
			{row: "nat 6 DNS", as: app, udp: true, sourcePort: 5300, to: Outside, port: 53, lands: "pod:15053"},
			{row: "marks zone of ztunnel's DNS from the same port", as: ztunnel, udp: true, sourcePort: 5300, to: Outside, port: 53, lands: "outside:53", zone: 1},
			{row: "nat 6 not by lo", as: app, udp: true, port: 53, lands: "pod:53"},
			{row: "nat 7 DNS", as: app, to: Outside, port: 53, lands: "pod:15053"},
			{row: "nat 7 DNS to itself", as: app, port: 53, lands: "pod:15053"},
			{row: "nat 7 not localhost", as: app, to: Localhost, port: 53, lands: "pod:53"},
			{row: "nat 7 localhost is one address", as: app, to: otherLoopback, port: 53, lands: "pod:15053", landsV6: "pod:53"},
			{row: "nat 7 not ztunnel", as: ztunnel, to: Outside, port: 53, lands: "outside:53"},
			{row: "nat 8 return mark stays in the pod", as: Socket{Mark: 0x5111}, fromPodIP: true, to: Outside, port: 15006, lands: "pod:15006"},
			{row: "nat 9 to itself", as: app, port: 8080, lands: "pod:8080"},
			{row: "nat 10 outbound", as: app, to: Outside, port: 8080, lands: "pod:15001"},
			{row: "nat 10 whatever the user", as: Socket{UID: 1337, GID: 1337}, to: Outside, port: 15008, lands: "pod:15001"},
			{row: "nat 11 ztunnel", as: ztunnel, to: Outside, port: 8080, lands: "outside:8080"},
			{row: "nat 11 only the low bits count", as: Socket{Mark: 0x7539}, to: Outside, port: 8080, lands: "outside:8080"},
			{row: "nat 11 localhost", as: app, to: Localhost, port: 8080, lands: "pod:8080"},
			{row: "nat 11 UDP", as: app, udp: true, to: Outside, port: 8080, lands: "outside:8080"},
			{row: "marks ztunnel poses as the client", as: posing, source: Outside, port: 8080, lands: "pod:8080"},
		}},
		{"ambient outbound only", Ambient(&ambitv1.AmbientRedirect{Ipv6: true, BypassInboundCapture: true, RerouteVirtualInterfaces: []string{Rerouted}}), []packetCase{
			{row: "nat 1 stays", from: behindRerouted, to: Outside, port: 8080, lands: "pod:15001"},
			{row: "nat 3 omitted", from: beyond, port: 8080, lands: "pod:8080"},
			{row: "nat 6 omitted", as: app, udp: true, to: Outside, port: 53, lands: "outside:53"},
			{row: "nat 7 omitted", as: app, to: Outside, port: 53, lands: "pod:15001"},
		}},
		{"ambient without IPv6", Ambient(&ambitv1.AmbientRedirect{DnsCapture: true, RerouteVirtualInterfaces: []string{Rerouted}}), []packetCase{
			{row: "nat 1", from: behindRerouted, port: 8080, lands: "pod:15001", landsV6: "pod:8080"},
			{row: "nat 3", from: beyond, port: 8080, lands: "pod:15006", landsV6: "pod:8080"},
			{row: "nat 6", as: app, udp: true, to: Outside, port: 53, lands: "pod:15053", landsV6: "outside:53"},
			{row: "nat 10", as: app, to: Outside, port: 8080, lands: "pod:15001", landsV6: "outside:8080"},
		}},
	}
}

func withExclusions(o *ambitv1.SidecarRedirect) {
	o.ExcludeInterfaces, o.RerouteVirtualInterfaces = []string{Excluded}, []string{Rerouted}
	o.ExcludeOutboundIpRanges, o.IncludeOutboundPorts = elsewhereRanges, []uint32{15020, 8082}
}

// eitherMode holds for a sidecar withExclusions, however it captures inbound.
var eitherMode = []packetCase{
	{row: "out 1 excluded interface", as: app, to: excludedGuest, port: 8080, lands: "guest:8080"},
	{row: "out 2 excluded port beats included", as: app, to: Outside, port: 15020, lands: "outside:15020"},
	{row: "out 3 passthrough source", as: Socket{UID: 1337, GID: 1337}, source: Passthrough, port: 8080, lands: "pod:8080"},
	{row: "out 4 proxy calls its pod", as: proxyUser, port: 8080, lands: "pod:15006"},
	{row: "out 4 not localhost", as: proxyUser, to: Localhost, port: 8080, lands: "pod:8080"},
	{row: "out 5 application calls its pod", as: app, port: 8080, lands: "pod:8080"},
	{row: "out 6 proxy user", as: proxyUser, to: Outside, port: 8080, lands: "outside:8080"},
	{row: "out 7 proxy group", as: proxyGroup, to: Outside, port: 8080, lands: "outside:8080"},
	{row: "out 9 omitted", as: app, udp: true, to: Outside, port: 53, lands: "outside:53"},
	{row: "out 10 excluded range", as: app, to: Elsewhere, port: 8080, lands: "outside:8080"},
	{row: "out 10 excluded range beats included port", as: app, to: Elsewhere, port: 8082, lands: "outside:8082"},
	{row: "out 8 and 11 any other group", as: app, to: Outside, port: 8080, lands: "pod:15001"},
	{row: "out 11 root", to: Outside, port: 53, lands: "pod:15001"},
	{row: "out 12 UDP", as: app, udp: true, to: Outside, port: 8080, lands: "outside:8080"},
	{row: "in 1 rerouted", from: behindRerouted, to: Outside, port: 8080, lands: "pod:15001"},
	{row: "in 1 exclusions are not consulted", from: behindRerouted, to: Elsewhere, port: 15020, lands: "pod:15001"},
	{row: "in 2 and tproxy 1 excluded interface", from: behindExcluded, port: 8080, lands: "pod:8080"},
	{row: "in 4 and tproxy 4 excluded port", from: beyond, port: 15020, lands: "pod:15020"},
	{row: "in 5 and tproxy 5 and 6", from: beyond, port: 8080, lands: "pod:15006"},
	{row: "in 5 no exception for the node", from: onNode, port: 8080, lands: "pod:15006"},
	{row: "in 6 UDP", from: beyond, udp: true, port: 8080, lands: "pod:8080"},
}

func sidecarScenarios() []Scenario {
	return []Scenario{
		{"sidecar", Sidecar(withExclusions), slices.Concat(eitherMode, []packetCase{
			{row: "out 4 not the tunnel port", as: proxyUser, port: 15008, lands: "pod:15008"},
			{row: "out 4 port 53 without DNS capture", as: proxyUser, port: 53, lands: "pod:15006"},
			{row: "out 5 comes before 7", as: proxyGroup, port: 8080, lands: "pod:8080"},
			{row: "in 3 tunnel port", from: beyond, port: 15008, lands: "pod:15008"},
		})},
		{"sidecar with lists", Sidecar(func(o *ambitv1.SidecarRedirect) {
			o.IncludeAllInboundPorts, o.IncludeInboundPorts = false, []uint32{8080, 15008, 15020}
			o.IncludeAllOutboundIpRanges, o.IncludeOutboundIpRanges = false, outsideRanges
			o.IncludeOutboundPorts, o.RerouteVirtualInterfaces = []uint32{8082}, []string{Rerouted}
			o.ProxyUid, o.ProxyGid, o.DropInvalid = 2000, 3000, true
		}), []packetCase{
			{row: "out 6 its own user", as: Socket{UID: 2000}, to: Outside, port: 8080, lands: "outside:8080"},
			{row: "out 7 its own group", as: Socket{GID: 3000}, to: Outside, port: 8080, lands: "outside:8080"},
			{row: "out 11 included range", as: Socket{UID: 1337, GID: 1337}, to: Outside, port: 8080, lands: "pod:15001"},
			{row: "out 11 included port", as: app, to: Elsewhere, port: 8082, lands: "pod:15001"},
			{row: "out 12 neither", as: app, to: Elsewhere, port: 8080, lands: "outside:8080"},
			{row: "in 1 included range", from: behindRerouted, to: Outside, port: 8080, lands: "pod:15001"},
			{row: "in 2 rerouted otherwise", from: behindRerouted, port: 8080, lands: "pod:8080"},
			{row: "in 3 tunnel port though listed", from: beyond, port: 15008, lands: "pod:15008"},
			{row: "in 4 exclusions play no part", from: beyond, port: 15020, lands: "pod:15006"},
			{row: "in 5 listed", from: beyond, port: 8080, lands: "pod:15006"},
			{row: "in 6 not listed", from: beyond, port: 8081, lands: "pod:8081"},
		}},
		{"sidecar with DNS", Sidecar(func(o *ambitv1.SidecarRedirect) {
			o.DnsCapture, o.ExcludeOutboundIpRanges = true, outsideRanges
		}), []packetCase{
			{row: "out 4 not port 53", as: proxyUser, port: 53, lands: "pod:53"},
			{row: "out 5 other ports", as: app, port: 8080, lands: "pod:8080"},
			{row: "out 7 has no exception for port 53", as: proxyGroup, port: 53, lands: "pod:15006"},
			{row: "out 9 beats an excluded range", as: app, to: Outside, port: 53, lands: "pod:15053"},
			{row: "out 9 localhost", as: app, to: Localhost, port: 53, lands: "pod:15053"},
			{row: "out 9 UDP to localhost", as: app, udp: true, to: Localhost, port: 53, lands: "pod:15053", zone: 2},
			{row: "out 9 UDP", as: app, udp: true, sourcePort: 5300, to: Outside, port: 53, lands: "pod:15053", zone: 2},
			{row: "out zone of the proxy user", as: proxyUser, udp: true, sourcePort: 5300, to: Outside, port: 53, lands: "outside:53", zone: 1},
			{row: "out zone of the proxy group", as: proxyGroup, udp: true, to: Outside, port: 53, lands: "outside:53", zone: 1},
		}},
		{"sidecar with port 53 excluded", Sidecar(func(o *ambitv1.SidecarRedirect) {
			o.DnsCapture, o.ExcludeOutboundPorts = true, []uint32{53}
			o.IncludeAllInboundPorts, o.IncludeAllOutboundIpRanges = false, false
		}), []packetCase{
			{row: "out 2 TCP", as: app, to: Outside, port: 53, lands: "outside:53"},
			{row: "out 2 UDP", as: app, udp: true, to: Outside, port: 53, lands: "outside:53"},
			{row: "out 12 no ranges", as: app, to: Outside, port: 8080, lands: "outside:8080"},
			{row: "in 6 no ports", from: beyond, port: 8080, lands: "pod:8080"},
		}},
		{"sidecar with loopback included", Sidecar(func(o *ambitv1.SidecarRedirect) {
			o.IncludeAllOutboundIpRanges, o.IncludeOutboundIpRanges = false, []string{"127.0.0.0/8", "::1/128"}
			o.IncludeOutboundPorts = []uint32{8082}
		}), []packetCase{
			{row: "out 5 omitted", as: app, port: 8082, lands: "pod:15001"},
			{row: "out 7 proxy group calls its pod", as: proxyGroup, port: 8080, lands: "pod:15006"},
			{row: "out 10 localhost", as: app, to: Localhost, port: 8082, lands: "pod:8082"},
			{row: "out 11 loopback range", as: app, to: otherLoopback, port: 8080, lands: "pod:15001", landsV6: "pod:8080"},
		}},
		{"sidecar single-stack", Sidecar(func(o *ambitv1.SidecarRedirect) { o.DualStack = false }), []packetCase{
			{row: "out 11", as: app, to: Outside, port: 8080, lands: "pod:15001", landsV6: "outside:8080"},
			{row: "in 5", from: beyond, port: 8080, lands: "pod:15006", landsV6: "pod:8080"},
		}},
	}
}

func tproxyScenarios() []Scenario {
	tproxy := func(edit func(*ambitv1.SidecarRedirect)) *ambitv1.Enrollment {
		return Sidecar(func(o *ambitv1.SidecarRedirect) {
			o.InterceptionMode = ambitv1.SidecarRedirect_TPROXY
			edit(o)
		})
	}
	return []Scenario{
		{"tproxy", tproxy(withExclusions), slices.Concat(eitherMode, []packetCase{
			{row: "tproxy 2 7 8 and 10 proxy poses as the client", as: posing, source: Outside, port: 8080, lands: "pod:8080"},
			{row: "tproxy 6 tunnel port is not exempt", from: beyond, port: 15008, lands: "pod:15006"},
			{row: "tproxy 3 application on lo", as: app, port: 15008, lands: "pod:15008"},
			{row: "tproxy 9 proxy group calls its pod", as: proxyGroup, port: 8080, lands: "pod:15006"},
			{row: "tproxy 9 proxy user calls its pod", as: proxyUser, port: 15008, lands: "pod:15006"},
		})},
		{"tproxy with a list", tproxy(func(o *ambitv1.SidecarRedirect) {
			o.IncludeAllInboundPorts, o.IncludeInboundPorts, o.DropInvalid = false, []uint32{8080}, true
		}), []packetCase{
			{row: "tproxy 4 not listed", from: beyond, port: 8081, lands: "pod:8081"},
			{row: "tproxy 6 listed", from: beyond, port: 8080, lands: "pod:15006"},
		}},
		{"tproxy with no ports", tproxy(func(o *ambitv1.SidecarRedirect) { o.IncludeAllInboundPorts = false }), []packetCase{
			{row: "tproxy 6 absent", from: beyond, port: 8080, lands: "pod:8080"},
			{row: "out 11", as: app, to: Outside, port: 8080, lands: "pod:15001"},
		}},
	}
}
