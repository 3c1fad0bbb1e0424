// Package capture redirects pods' traffic to their proxies, with nftables and
// policy routing written over netlink.
//
// The kernel is the only record of what is applied: every call reads it, and
// writes only if it differs. Watched skips the reading while the kernel announces no
// change. Calls for different namespaces may run at once; those for one must not.
//
// To take a pod over from istio-cni, call Apply and then RemoveIstio. To hand it
// back, wait until FindIstio reports that agent's rules and then call Remove.
package capture

import "net/netip"

// Istio names the rules of istio-cni or istio-init that a namespace holds.
type Istio struct {
	// Nftables has tables, such as "inet istio-ambient-nat".
	Nftables []string
	// IptablesNft has chains, such as "ip nat ISTIO_OUTPUT".
	IptablesNft []string
	// IptablesLegacy has chains, in the same form. Netlink cannot remove these.
	IptablesLegacy []string
}

// Present reports whether there are any.
func (i Istio) Present() bool {
	return len(i.Nftables)+len(i.IptablesNft)+len(i.IptablesLegacy) > 0
}

// A Use says what the proxy of a draining pod is doing.
type Use struct {
	// Made counts the connections that it has made to the application since the drain began.
	Made uint64
	// Open says that some connection goes through it.
	Open bool
}

// These numbers are fixed by ztunnel and the sidecar.
const (
	outboundPort = 15001
	inboundPort  = 15006
	hbonePort    = 15008
	dnsProxyPort = 15053
	dnsPort      = 53

	// proxyMark is on ztunnel's sockets, and on Envoy's when it poses as a client.
	proxyMark = 1337
	// selfCallMark is on what a TPROXY sidecar sends to its own pod.
	selfCallMark = 1338
	// returnMark is on an application's replies to ztunnel.
	returnMark = 0x111
	// olderMark, which is ours alone, is on connections that predate capture.
	olderMark = 0x222
	lowBits   = 0xfff
	allBits   = 0xffffffff
)

// The source addresses that the host gives to health probes.
var (
	probeV4 = netip.MustParseAddr("169.254.7.127")
	probeV6 = netip.MustParseAddr("fd16:9254:7127:1337:ffff:ffff:ffff:ffff")
)
