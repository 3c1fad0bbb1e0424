package pushgen

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A service is a hostname in a namespace, with the offer that won it.
type service struct {
	name      string // "<namespace>/<hostname>"
	host      string
	offer     *offer
	canonical bool

	content cache.Content
	traits  cache.Traits
}

// vips returns the service's single addresses, by which ztunnel indexes it.
func (s *service) vips() (vips []string) {
	for _, a := range s.traits.Aliases {
		if strings.Count(a, "/") == 1 { // a range has a length too
			vips = append(vips, a)
		}
	}
	return vips
}

// servedAlone returns s, which may be nil, unless it is only a copy of a global Service.
func (s *service) servedAlone() *service {
	if s == nil || s.offer.global {
		return nil
	}
	return s
}

// compareOffers puts the winner first: a Kubernetes Service, then the oldest entry. Remote copies come last.
func compareOffers(a, b *offer) int {
	if a.entry == nil || b.entry == nil {
		return a.owner.key.Compare(b.owner.key) // "Service" sorts before "ServiceEntry"
	}
	return compareAge(a.entry.Age, a.owner.key, b.entry.Age, b.owner.key)
}

// resolveHosts settles each hostname whose claims have changed.
func (g *Generator) resolveHosts() {
	var contested map[*offer]struct{}
	for host := range g.dirtyHosts {
		var vacated []*namespace
		winners := map[*namespace]*offer{}
		canonicalTaken := false
		for _, o := range slices.SortedFunc(g.claims.All(host), compareOffers) {
			ns := o.owner.ns
			if o.withdrawn {
				g.claims.Remove(host, o)
				vacated = append(vacated, ns)
				continue
			}
			winner := winners[ns]
			if local := winners[g.namespaces[ns.name]]; ns.cluster.remote() && local != nil && !local.global && !g.opts.MatchIstiod {
				winner, vacated = local, append(vacated, ns)
			}
			if o.setWinner(host, winner) {
				include(&contested, o)
			}
			if winner != nil {
				continue
			}
			winners[ns] = o
			canonical := o.global || !canonicalTaken && !o.confined
			canonicalTaken = canonicalTaken || canonical
			if s := ns.services[host]; s == nil || s.offer != o || s.canonical != canonical {
				g.replaceService(ns, host, g.newService(o, host, canonical))
			}
		}
		for _, ns := range vacated {
			if winners[ns] == nil {
				g.replaceService(ns, host, nil)
			}
		}
	}
	for o := range contested {
		g.findings.set(subject{o.owner.key, conflicts}, o.lostHosts())
	}
}

// setWinner records to whom the offer loses a host, or nil if it wins, and reports whether that is news.
func (o *offer) setWinner(host string, winner *offer) bool {
	if winner == nil {
		return update(o.lost, host, nil)
	}
	if o.lost == nil {
		o.lost = map[string]*object{}
	}
	return update(o.lost, host, winner.owner)
}

func (o *offer) lostHosts() []fact.Finding {
	r := runOf(o.owner)
	for _, host := range slices.Sorted(maps.Keys(o.lost)) {
		if o.owner.ns.cluster.remote() {
			o.reportKeptLocal(r, o.lost[host])
			continue
		}
		r.report("conflict", r.title(),
			fmt.Sprintf("%s wins the host %.253q, so this entry's ports and endpoints are not served for it.", o.lost[host].key, host),
			"Merge the two, or remove the host from one.")
	}
	return few(r.findings)
}

func (g *Generator) newService(o *offer, host string, canonical bool) *service {
	s := &service{name: o.owner.ns.name + "/" + host, host: host, offer: o, canonical: canonical}
	message := g.serviceMessage(o, host)
	if message.Canonical = canonical; o.global { // only the merged service is encoded
		s.traits.Aliases = aliasesOf(message)
	} else {
		g.encodeService(s, message)
	}
	return s
}

func aliasesOf(message *workload.Service) (keys []string) {
	for _, a := range message.GetAddresses() {
		ip, _ := netip.AddrFromSlice(a.GetAddress())
		key := alias(a.GetNetwork(), ip)
		if a.Length != nil {
			key += "/" + strconv.Itoa(int(a.GetLength()))
		}
		keys = append(keys, key)
	}
	return keys
}

func (g *Generator) encodeService(s *service, message *workload.Service) {
	// makeOffer has encoded the same text already.
	address := &workload.Address{Type: &workload.Address_Service{Service: message}}
	s.content.Body, _ = deterministic.Marshal(address)
	s.traits = cache.Traits{
		IsService: true, IsGlobal: s.offer.global, Origin: s.cluster().key, KeepsUnhealthy: s.offer.keepsUnhealthy(), Uses: s.offer.uses(),
		Aliases: aliasesOf(message), Waypoints: appendWaypointKey(nil, message.GetWaypoint()),
	}
	if s.traits.Uses == cache.Passthrough {
		message.LoadBalancing = nil
		s.content.ReducedBody, _ = deterministic.Marshal(address)
	}
	for _, w := range message.GetWeightedWaypoints() {
		s.traits.Waypoints = appendWaypointKey(s.traits.Waypoints, w.GetDestination())
	}
	g.built.Services++
}

// replaceService puts next, which may be nil, in the place of a namespace's
// service, and marks the workloads that are affected.
func (g *Generator) replaceService(ns *namespace, host string, next *service) {
	prev := ns.services[host]
	update(ns.services, host, next)
	sameMembers := prev != nil && next != nil && prev.offer.sameMembership(next.offer)
	if prev != nil {
		if ns.servicesBySelector.Remove(prev.offer.selector, prev); !sameMembers {
			g.markMembers(prev.offer)
		}
	}
	if next != nil {
		if !next.offer.selector.Empty() {
			ns.servicesBySelector.Add(next.offer.selector, next)
		}
		if !sameMembers {
			g.markMembers(next.offer)
		}
	}
	g.replaceServed(prev.servedAlone(), next.servedAlone())
	g.fileCopy(prev, false)
	g.fileCopy(next, true)
}

// replaceServed has next emitted in the place of prev. Either may be nil.
func (g *Generator) replaceServed(prev, next *service) {
	if prev != nil {
		delete(g.changedServices, prev)
		for _, v := range prev.vips() {
			g.vipHolders.Remove(v, prev)
			for other := range g.vipHolders.All(v) {
				include(&g.changedServices, other)
				break // emitServices finds the rest from any one
			}
		}
		g.emit(cache.Change{Type: cache.Address, Name: prev.name})
	}
	if next != nil {
		include(&g.changedServices, next)
		for _, v := range next.vips() {
			g.vipHolders.Add(v, next)
		}
	}
}

// markMembers marks every workload that may list a service of an offer.
func (g *Generator) markMembers(o *offer) {
	if g.first {
		return
	}
	ns := o.owner.ns
	if !o.selector.Empty() {
		g.markSelected(ns, o.selector)
	}
	if o.entry != nil {
		g.mark(o.owner, workloads)
		return
	}
	for slice := range ns.slices.All(o.owner.key.Name) {
		g.mark(slice, workloads)
		g.markLinked(slice)
	}
}

// markLinked marks the pods that a slice lists.
func (g *Generator) markLinked(slice *object) {
	for _, pod := range as[fact.EndpointSlice](slice.fact).Pods {
		if linked := slice.ns.cluster.pod(pod); linked != nil {
			g.mark(linked, workloads)
		}
	}
}

// emitServices emits each changed service, with all that it shares a VIP with.
//
// ztunnel keeps one service for a VIP, up to 1.29 in the whole mesh, and a change
// to any that names the VIP evicts it. So services that share VIPs are versioned together,
// and a change to one sends them all again.
func (g *Generator) emitServices() {
	changed := g.changedServices
	for start := range changed {
		group := map[*service]struct{}{start: {}}
		visited := map[string]bool{}
		for queue := []*service{start}; len(queue) > 0; queue = queue[1:] {
			for _, v := range queue[0].vips() {
				if visited[v] {
					continue
				}
				visited[v] = true
				for other := range g.vipHolders.All(v) {
					if _, ok := group[other]; !ok {
						group[other], queue = struct{}{}, append(queue, other)
					}
				}
			}
		}
		salt := ""
		if len(group) > 1 {
			var sum uint64
			for s := range group {
				sum += xxhash.Sum64(s.content.Body)
			}
			salt = strconv.FormatUint(sum, 16)
		}
		for s := range group {
			delete(changed, s)
			content, traits := s.content, s.traits
			content.Salt, traits.SharesVIP = salt, salt != ""
			g.emit(cache.Encode(cache.Address, s.name, content, traits))
		}
	}
}
