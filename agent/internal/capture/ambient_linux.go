package capture

import ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"

func ambientPlan(o *ambitv1.AmbientRedirect) plan {
	families := []family{ipv4}
	if o.GetIpv6() {
		families = append(families, ipv6)
	}
	c := newPodChains()
	ztunnel := mark(proxyMark, lowBits)

	for _, name := range o.GetRerouteVirtualInterfaces() {
		c.natIn.add(arrivingBy(name), tcp, redirect(outboundPort))
	}
	if !o.GetBypassInboundCapture() {
		for _, f := range families {
			c.natIn.add(tcp, from(f.probe), accept)
			c.natIn.add(tcp, not(to(f.localhost)), not(toPort(hbonePort)), not(ztunnel), redirect(inboundPort))
		}
	}

	for _, f := range families {
		c.natOut.add(tcp, to(f.probe), accept)
	}
	if o.GetDnsCapture() {
		c.natOut.add(udp, toPort(dnsPort), not(leavingBy("lo")), not(ztunnel), redirect(dnsProxyPort))
		for _, f := range families {
			c.natOut.add(tcp, toPort(dnsPort), not(to(f.localhost)), not(ztunnel), redirect(dnsProxyPort))
		}
		// ztunnel may ask upstream from a port that a redirected query has just
		// used. In one zone, conntrack would take the two for one flow.
		c.rawOut.add(udp, toPort(dnsPort), ztunnel, setZone(1))
		c.rawIn.add(udp, fromPort(dnsPort), not(ztunnel), setZone(1))
	}
	c.natOut.add(tcp, mark(returnMark, lowBits), accept)
	for _, f := range families {
		c.natOut.add(leavingBy("lo"), not(to(f.localhost)), accept)
		c.natOut.add(tcp, not(to(f.localhost)), not(ztunnel), redirect(outboundPort))
	}

	c.returnToZtunnel()
	return plan{c.table(families), routing{localRoute: ambientRoute, families: families}}
}

// returnToZtunnel keeps the application's replies inside the pod, though ztunnel
// calls it from the client's address.
func (c *podChains) returnToZtunnel() {
	c.mangleIn.add(mark(proxyMark, lowBits), setConnMarkBits(returnMark))
	c.mangleOut.add(connMark(returnMark, lowBits), restoreMark)
}
