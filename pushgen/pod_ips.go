package pushgen

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// ztunnel finds a workload by its network and IP, so of two pods that share both, either may get
// the other's calls, and so may a pod and a Service. Among the clusters of the local network, an IP
// belongs to the local one if it is in use there, and otherwise to the lowest cluster ID.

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

// markOutranked marks the pods and global Services that would lose an IP to a cluster.
func (g *Generator) markOutranked(c *cluster, ip netip.Addr) {
	outranks := false
	for _, other := range g.remotes {
		if other.key > c.key && other.near() {
			g.markEach(other.podsAt.All(ip), workloads)
			outranks = true
		}
	}
	if outranks {
		for rival := range g.vipClaims.All(alias(g.network, ip)) {
			g.markGlobal(g.globalOf(rival))
		}
	}
}

// podAt returns a pod that has an IP in a cluster which outranks another, or nil.
func (g *Generator) podAt(ip netip.Addr, own *cluster) (first *object) {
	for c := range g.clusters() {
		if c.key < own.key && c.near() {
			for o := range c.podsAt.All(ip) {
				first = earlier(first, o)
			}
		}
	}
	return first
}

// serviceAt is podAt for the services that have a VIP.
func (g *Generator) serviceAt(ip netip.Addr, own *cluster, counts func(*service) bool) (first *object) {
	vip := alias(g.network, ip)
	for s := range g.vipHolders.All(vip) {
		if !s.offer.global && counts(s) {
			first = earlier(first, s.offer.owner)
		}
	}
	for s := range g.vipClaims.All(vip) {
		if s.cluster().key < own.key && counts(s) {
			first = earlier(first, s.offer.owner)
		}
	}
	return first
}

// earlier takes nil for either.
func earlier(a, b *object) *object {
	if a == nil || b != nil && b.key.Compare(a.key) < 0 {
		return b
	}
	return a
}

// ownIPs returns those of a pod's IPs that belong to its cluster, and reports the others.
func (g *Generator) ownIPs(r *run, pod *fact.Pod) []netip.Addr {
	own := r.ns.cluster
	if !own.remote() || !own.near() || g.opts.MatchIstiod || pod.HostNetwork { // ztunnel finds no host-network pod by its IP
		return pod.IPs
	}
	return slices.DeleteFunc(slices.Clone(pod.IPs), func(ip netip.Addr) bool {
		// A ServiceEntry may well name a pod's IP, and any tenant can write one.
		owner := earlier(g.podAt(ip, own), g.serviceAt(ip, own, func(s *service) bool { return s.offer.service != nil }))
		if owner != nil {
			r.findings = append(r.findings, fact.Finding{
				Code: "cluster-addresses", Object: r.title(), Closed: true, Departs: true,
				Effect: fmt.Sprintf("Its address %s is also that of %s, on the same network. It is served without that address. istiod gives it to both.", ip, owner.key),
				Fix:    "Give the clusters of one network address ranges that do not overlap, or put them on different networks.",
			})
		}
		return owner != nil
	})
}
