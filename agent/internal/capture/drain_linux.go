package capture

import (
	"encoding/binary"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/ambit-mesh/ambit/agent/internal/sandbox"
)

// drainPlan redirects nothing. Its NAT chains keep redirected connections translated, and
// its marks and routes keep the replies to tunnelled ones inside the pod.
func drainPlan() plan {
	c := newPodChains()
	c.mangleIn.add(tcp, opening, mark(proxyMark, lowBits), clause{&expr.Counter{}})
	c.returnToZtunnel()
	families := []family{ipv4, ipv6}
	return plan{c.table(families), routing{localRoute: ambientRoute, families: families}}
}

// Drain stops an ambient pod's new connections from going to ztunnel. Open ones go on, and
// ztunnel can still take tunnels for the pod. It can be repeated, to follow the proxy's use.
func (ns Netns) Drain() (use Use, err error) {
	if err := ns.apply(drainPlan()); err != nil {
		return Use{}, err
	}
	err = inside(ns.Netns, "count the proxy's connections", func(k *kernel) error {
		found, err := k.readTable(podTable)
		if found != nil {
			use.Made = found.packets("mangle-in")
		}
		return err
	})
	if err != nil {
		return Use{}, err
	}
	// A tunnel stays open for minutes with nothing in it, so only what it carries counts.
	use.Open, err = ns.HasConnection(func(s sandbox.Socket) bool {
		return s.Mark&lowBits == proxyMark && s.Port != hbonePort && s.PeerPort != hbonePort
	})
	return use, err
}

// packets adds up a chain's counters.
func (t *foundTable) packets(chain string) (total uint64) {
	for _, rule := range t.rules[chain] {
		for _, e := range rule.all {
			if value := e.get(unix.NFTA_EXPR_DATA).get(unix.NFTA_COUNTER_PACKETS); e.text(unix.NFTA_EXPR_NAME) == "counter" && len(value) == 8 {
				total += binary.BigEndian.Uint64(value)
			}
		}
	}
	return total
}
