package capture

import (
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/google/nftables/expr"

	"github.com/ambit-mesh/ambit/agent/internal/sandbox"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// sidecar builds the rules of one pod from options that have been checked.
type sidecar struct {
	*ambitv1.SidecarRedirect
	*podChains
	families           []family
	included, excluded []netip.Prefix
}

func sidecarPlan(ns *sandbox.Netns, o *ambitv1.SidecarRedirect) (plan, error) {
	s := sidecar{SidecarRedirect: o, podChains: newPodChains(), families: []family{ipv4}}
	var err error
	if s.included, err = parseRanges(o.GetIncludeOutboundIpRanges()); err != nil {
		return plan{}, err
	}
	if s.excluded, err = parseRanges(o.GetExcludeOutboundIpRanges()); err != nil {
		return plan{}, err
	}
	for _, port := range slices.Concat(o.GetIncludeInboundPorts(), o.GetExcludeInboundPorts(), o.GetIncludeOutboundPorts(), o.GetExcludeOutboundPorts()) {
		if port > math.MaxUint16 {
			return plan{}, fmt.Errorf("sidecar port %d is above %d", port, math.MaxUint16)
		}
	}
	addrs, err := ns.Addrs()
	if err != nil {
		return plan{}, fmt.Errorf("read the pod's addresses: %w", err)
	}
	var r routing
	if first := slices.IndexFunc(addrs, netip.Addr.Is6); first == 0 || first > 0 && o.GetDualStack() {
		s.families = append(s.families, ipv6)
		r.passthrough = true
	}

	for _, name := range o.GetExcludeInterfaces() {
		s.mangleIn.add(arrivingBy(name), accept)
		s.mangleOut.add(leavingBy(name), accept)
	}
	if o.GetDropInvalid() {
		s.mangleIn.add(connState(expr.CtStateBitINVALID), drop)
	}
	s.outbound()
	s.zones()
	s.reroute()
	switch mode := o.GetInterceptionMode(); mode {
	case ambitv1.SidecarRedirect_REDIRECT:
		s.natIn.add(tcp, toPort(hbonePort), accept)
		s.selectInbound(&s.natIn, redirect(inboundPort))
	case ambitv1.SidecarRedirect_TPROXY:
		s.transparentMarks()
		if o.GetIncludeAllInboundPorts() || len(o.GetIncludeInboundPorts()) > 0 {
			s.transparentInbound()
			r.localRoute, r.families = sidecarRoute, s.families
		}
	default:
		return plan{}, fmt.Errorf("interception mode %v is unknown to this agent", mode)
	}
	return plan{s.table(s.families), r}, nil
}

func parseRanges(texts []string) ([]netip.Prefix, error) {
	ranges := make([]netip.Prefix, len(texts))
	for i, text := range texts {
		var err error
		if ranges[i], err = netip.ParsePrefix(text); err != nil {
			return nil, fmt.Errorf("sidecar IP range: %w", err)
		}
	}
	return ranges, nil
}

func (s *sidecar) outbound() {
	c := &s.natOut
	for _, name := range s.GetExcludeInterfaces() {
		c.add(leavingBy(name), accept)
	}
	for _, port := range s.GetExcludeOutboundPorts() {
		c.add(tcp, toPort(port), accept)
		c.add(udp, toPort(port), accept)
	}
	for _, f := range s.families {
		c.add(leavingBy("lo"), from(f.passthrough), accept)
	}
	var notDNS clause
	if s.GetDnsCapture() {
		notDNS = slices.Concat(tcp, not(toPort(dnsPort)))
	}
	s.exempt(user(s.GetProxyUid()), notDNS, notDNS)
	s.exempt(group(s.GetProxyGid()), nil, notDNS)
	if s.GetDnsCapture() {
		c.add(tcp, toPort(dnsPort), redirect(dnsProxyPort))
		c.add(udp, toPort(dnsPort), redirect(dnsProxyPort))
	}
	for _, f := range s.families {
		c.add(to(f.localhost), accept)
	}
	for _, p := range s.excluded {
		c.add(toRange(p), accept)
	}
	for _, port := range s.GetIncludeOutboundPorts() {
		c.add(tcp, toPort(port), redirect(outboundPort))
	}
	s.captureRanges(c, nil)
}

// exempt lets the proxy's traffic go, and the application's over loopback. When
// the proxy calls its own pod, through a Service, that counts as inbound.
func (s *sidecar) exempt(proxy, selfCall, loopback clause) {
	for _, f := range s.families {
		s.natOut.add(leavingBy("lo"), proxy, tcp, not(to(f.localhost)), not(toPort(hbonePort)), selfCall, redirect(inboundPort))
		if !slices.ContainsFunc(s.included, func(p netip.Prefix) bool { return familyOf(p.Addr()) == f && p.Addr().IsLoopback() }) {
			s.natOut.add(f.only(), leavingBy("lo"), not(proxy), loopback, accept)
		}
	}
	s.natOut.add(proxy, accept)
}

func (s *sidecar) captureRanges(c *chain, match clause) {
	if s.GetIncludeAllOutboundIpRanges() {
		c.add(match, tcp, redirect(outboundPort))
		return
	}
	for _, p := range s.included {
		c.add(match, tcp, toRange(p), redirect(outboundPort))
	}
}

// zones keeps the application's DNS flows apart from the proxy's, which may use
// the same ports.
func (s *sidecar) zones() {
	if !s.GetDnsCapture() {
		return
	}
	for _, proxy := range []clause{user(s.GetProxyUid()), group(s.GetProxyGid())} {
		s.rawOut.add(udp, toPort(dnsPort), proxy, setZone(1), accept)
		s.rawOut.add(udp, fromPort(dnsProxyPort), proxy, setZone(2), accept)
	}
	s.rawOut.add(udp, toPort(dnsPort), setZone(2))
	s.rawIn.add(udp, fromPort(dnsPort), setZone(1))
}

func (s *sidecar) reroute() {
	for _, name := range s.GetRerouteVirtualInterfaces() {
		s.captureRanges(&s.natIn, arrivingBy(name))
	}
	for _, name := range slices.Concat(s.GetRerouteVirtualInterfaces(), s.GetExcludeInterfaces()) {
		s.natIn.add(arrivingBy(name), accept)
	}
}

// selectInbound ends c with the action, for the inbound ports that are captured.
func (s *sidecar) selectInbound(c *chain, action clause) {
	if !s.GetIncludeAllInboundPorts() {
		for _, port := range s.GetIncludeInboundPorts() {
			c.add(tcp, toPort(port), action)
		}
		return
	}
	for _, port := range s.GetExcludeInboundPorts() {
		c.add(tcp, toPort(port), accept)
	}
	c.add(tcp, action)
}

// transparentMarks keeps replies inside the pod when the proxy poses as a client.
func (s *sidecar) transparentMarks() {
	s.mangleIn.add(tcp, mark(proxyMark, allBits), saveMark, accept)
	s.mangleOut.add(tcp, leavingBy("lo"), mark(proxyMark, allBits), accept)
	for _, proxy := range []clause{user(s.GetProxyUid()), group(s.GetProxyGid())} {
		for _, f := range s.families {
			s.mangleOut.add(tcp, leavingBy("lo"), not(to(f.localhost)), proxy, setMark(selfCallMark))
		}
	}
	s.mangleOut.add(tcp, connMark(proxyMark, allBits), restoreMark)
}

func (s *sidecar) transparentInbound() {
	for _, name := range s.GetRerouteVirtualInterfaces() {
		s.mangleIn.add(arrivingBy(name), accept)
	}
	for _, f := range s.families {
		s.mangleIn.add(arrivingBy("lo"), from(f.passthrough), accept)
	}
	s.mangleIn.add(arrivingBy("lo"), not(mark(selfCallMark, allBits)), accept)
	s.selectInbound(&s.mangleIn, goTo(&s.divert))

	s.divert.add(connState(expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED), setMark(proxyMark), accept)
	// A connection that predates capture.
	s.divert.add(tcp, midstream, connState(expr.CtStateBitNEW), accept)
	for _, f := range s.families {
		s.divert.add(tcp, not(to(f.localhost)), f.tproxy(inboundPort), setMark(proxyMark), accept)
		// With no proxy listening the rule above does not match, and the
		// connection would reach the application.
		s.divert.add(not(to(f.localhost)), drop)
	}
}
