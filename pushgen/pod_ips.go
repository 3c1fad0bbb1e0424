package pushgen

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// ztunnel finds a workload by its network and IP, so of two pods that share both, either may get
// the other's calls. Among the clusters of the local network, an IP belongs to the local one if a
// pod has it there, and otherwise to the lowest cluster ID.

// filePodIPs keeps podsAt, and marks the pods of other clusters that lose or regain an IP.
func (g *Generator) filePodIPs(o *object, old *fact.Pod) {
	if !g.opts.Multicluster || g.opts.MatchIstiod {
		return
	}
	c, before, after := o.ns.cluster, ipsOf(old), ipsOf(as[fact.Pod](o.fact))
	if slices.Equal(before, after) {
		return
	}
	for _, ip := range before {
		if c.podsAt.Remove(ip, o); c.near() && c.podsAt.Len(ip) == 0 {
			g.markOutranked(c, ip)
		}
	}
	for _, ip := range after {
		if c.podsAt.Add(ip, o); c.near() && c.podsAt.Len(ip) == 1 {
			g.markOutranked(c, ip)
		}
	}
}

func ipsOf(pod *fact.Pod) []netip.Addr {
	if pod == nil {
		return nil
	}
	return pod.IPs
}

// markOutranked marks the pods that would lose an IP to a cluster.
func (g *Generator) markOutranked(c *cluster, ip netip.Addr) {
	for _, other := range g.remotes {
		if other.key > c.key && other.near() {
			g.markEach(other.podsAt.All(ip), workloads)
		}
	}
}

// ownIPs returns those of a pod's IPs that belong to its cluster, and reports the others.
func (g *Generator) ownIPs(r *run, pod *fact.Pod) []netip.Addr {
	own := r.ns.cluster
	if !own.remote() || !own.near() || pod.HostNetwork { // ztunnel finds no host-network pod by its IP
		return pod.IPs
	}
	return slices.DeleteFunc(slices.Clone(pod.IPs), func(ip netip.Addr) bool {
		owner := own
		for c := range g.clusters() {
			if c.key < owner.key && c.near() && c.podsAt.Len(ip) > 0 {
				owner = c
			}
		}
		if owner != own {
			r.findings = append(r.findings, fact.Finding{
				Code: "cluster-addresses", Object: r.title(), Closed: true, Departs: true,
				Effect: fmt.Sprintf("Its address %s is also that of a pod in the cluster %s, on the same network. It is served without that address. istiod gives it to both.", ip, owner.id),
				Fix:    "Give the clusters of one network pod ranges that do not overlap, or put them on different networks.",
			})
		}
		return owner != own
	})
}
