package node

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

// testIdle counts the agent's visits to namespaces. A slow machine has fewer periods, never more.
func testIdle(t *testing.T, n *node) {
	n.up(nodetest.Script{})
	n.schedule("outside").start()
	n.schedule("no-sandbox", inMesh)
	pods := []*pod{n.schedule("sidecar", withSidecar).start()}
	for i := range 5 {
		pods = append(pods, n.schedule(fmt.Sprint("pod-", i), inMesh).start())
	}
	// New namespaces go on announcing their IPv6 addresses for a moment.
	xdstest.Eventually(t, func() error {
		start, before := time.Now(), n.metric("namespace_visits_total")
		for range 10 {
			n.Run(t, "nft", "add table ip kube-proxy; add chain ip kube-proxy services; delete table ip kube-proxy")
			time.Sleep(period)
		}
		visits := n.metric("namespace_visits_total") - before
		if periods := int(time.Since(start)/period) + 1; visits == 0 || visits > periods {
			return fmt.Errorf("%d visits to namespaces in %d periods, want only one a period, for the host", visits, periods)
		}
		return nil
	})

	pods[0].Run(t, "nft", "flush", "ruleset")
	pods[1].Run(t, "ip", "rule", "del", "pref", "32764")
	pods[2].Run(t, "ip", "-6", "route", "flush", "table", "100")
	n.awaitRepairs("rules", 3)
	n.Run(t, "nft", "flush", "set", "inet", "ambit-host", "probes-v4")
	n.awaitRepairs("host_rules", 1)

	// These sandboxes end with no DEL: one loses its path, and the other its addresses.
	pods[3].EndProcess(t)
	pods[4].EndProcess(t)
	must(t, os.Remove(pods[3].Conf.NetNS))
	pods[4].Run(t, "ip", "link", "del", "eth0")
	for _, p := range pods[3:5] {
		await(t, "handles of "+p.id.Name, 0, func() int { return n.handles(p.Inode(t)) })
		await(t, "netlink sockets in "+p.id.Name, 0, p.netlinkSockets)
	}
	if pods[5].netlinkSockets() == 0 {
		t.Error("the agent's sockets cannot be seen")
	}
}

// netlinkSockets counts those in the pod that are not the kernel's own, whose port is 0.
func (p *pod) netlinkSockets() (count int) {
	for _, line := range strings.Split(p.Run(p.n.t, "cat", "/proc/self/net/netlink"), "\n")[1:] {
		if fields := strings.Fields(line); len(fields) > 2 && fields[2] != "0" {
			count++
		}
	}
	return count
}
