package controllers

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/ambit-mesh/ambit/internal/base/multimap"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Codes of the findings about addresses.
const (
	CodeRenumbered = "address-renumbered"
	CodeExhausted  = "address-exhausted"
)

// A book decides the addresses of ServiceEntries. Their statuses are the only lasting record. It
// does no I/O, and is not safe for concurrent use.
type book struct {
	pools   [2]*pool // IPv4 first
	entries map[fact.Key]*entry
	// holders has each entry under the addresses that it has or has been promised.
	holders multimap.Map[netip.Addr, *entry]
	// claims has each entry under its spec.addresses, apart from CIDRs that are not inside a pool.
	claims multimap.Map[netip.Prefix, *entry]
	// short has the entries that lack an address, with its pool.
	short map[*entry]*pool
}

type pool struct {
	netip.Prefix
	// last is the highest address that has been in use since the pool last wrapped round. Clients
	// cache DNS answers, so lower ones that are free wait until it does again.
	last netip.Addr
	full bool
}

type allocation struct {
	host string
	ip   netip.Addr
}

type entry struct {
	key    fact.Key
	spec   *fact.ServiceEntry
	status *fact.Status
	// has is its status, and promised what a write that has not been seen yet adds to that.
	has, promised []allocation
	// lost is the last address that it gave up to another entry.
	lost allocation
}

func newBook(v4, v6 netip.Prefix) *book {
	return &book{
		pools:   [2]*pool{{Prefix: v4, last: v4.Addr()}, {Prefix: v6, last: v6.Addr()}},
		entries: map[fact.Key]*entry{}, short: map[*entry]*pool{},
	}
}

func (b *book) poolFor(ip netip.Addr) *pool {
	if ip.Is4() {
		return b.pools[0]
	}
	return b.pools[1]
}

func compareAge(a, b *entry) int {
	return cmp.Or(cmp.Compare(a.spec.Age, b.spec.Age), a.key.Compare(b.key))
}

func (b *book) oldestFirst() (keys []fact.Key) {
	for _, e := range slices.SortedFunc(maps.Values(b.entries), compareAge) {
		keys = append(keys, e.key)
	}
	return keys
}

// put records a version of an entry, or nil for its deletion, and returns the entries to plan again.
// One that cannot be read keeps what it had.
func (b *book) put(key fact.Key, s *fact.Status) []fact.Key {
	e := cmp.Or(b.entries[key], &entry{key: key, spec: &fact.ServiceEntry{}})
	affected := map[*entry]bool{e: true}
	spec, has, promised := &fact.ServiceEntry{}, []allocation(nil), e.promised
	if e.status = s; s == nil {
		promised = nil
		delete(b.entries, key)
		delete(b.short, e)
	} else if spec, _ = s.Fact.(*fact.ServiceEntry); spec == nil {
		return nil
	} else {
		b.entries[key] = e
		for _, a := range s.Addresses {
			if ip, err := netip.ParseAddr(a.Value); err == nil {
				has = append(has, allocation{a.Host, ip})
			}
		}
	}

	// Whoever shares a new address with it may now lose that.
	freed := b.hold(e, has, promised, affected)
	if !slices.Equal(e.spec.Addresses, spec.Addresses) {
		for _, prefix := range e.spec.Addresses {
			b.claims.Remove(prefix, e)
			b.poolFor(prefix.Addr()).full, freed = false, true
		}
		b.claim(e, spec.Addresses, affected)
	}
	e.spec = spec
	if freed {
		for other := range b.short {
			affected[other] = true
		}
	}
	var keys []fact.Key
	for _, other := range slices.SortedFunc(maps.Keys(affected), compareAge) {
		keys = append(keys, other.key)
	}
	return keys
}

// hold sets an entry's addresses, adds their other holders to affected, and reports whether it freed any.
func (b *book) hold(e *entry, has, promised []allocation, affected map[*entry]bool) (freed bool) {
	kept := map[netip.Addr]bool{}
	for _, a := range slices.Concat(has, promised) {
		if p := b.poolFor(a.ip); b.holders.Len(a.ip) == 0 && p.Contains(a.ip) && p.last.Less(a.ip) {
			p.last = a.ip
		}
		kept[a.ip] = true
		b.holders.Add(a.ip, e)
	}
	for _, a := range slices.Concat(e.has, e.promised) {
		if !kept[a.ip] {
			b.holders.Remove(a.ip, e)
			b.poolFor(a.ip).full, freed = false, true
		}
	}
	for _, a := range has {
		delete(kept, a.ip)
		if b.holders.Len(a.ip) > 1 && !slices.Contains(e.has, a) {
			for other := range b.holders.All(a.ip) {
				affected[other] = true
			}
		}
	}
	e.has, e.promised = has, slices.DeleteFunc(slices.Clone(promised), func(a allocation) bool { return !kept[a.ip] })
	return freed
}

// claim records an entry's spec.addresses, and adds the entries that hold any of them to affected.
func (b *book) claim(e *entry, prefixes []netip.Prefix, affected map[*entry]bool) {
	var claimed []netip.Addr
	ranges := false
	for _, prefix := range prefixes {
		if p := b.poolFor(prefix.Addr()); prefix.IsSingleIP() {
			claimed = append(claimed, prefix.Addr())
		} else if p.Contains(prefix.Addr()) && prefix.Bits() > p.Bits() {
			ranges = true
		} else {
			continue
		}
		b.claims.Add(prefix, e)
	}
	if ranges {
		claimed = slices.DeleteFunc(slices.Collect(b.holders.AllKeys()), func(ip netip.Addr) bool { return len(b.claimsOn(ip)) == 0 })
	}
	for _, ip := range claimed {
		for other := range b.holders.All(ip) {
			affected[other] = true
		}
	}
}

// claimsOn returns the claims that cover an address, the narrowest first.
func (b *book) claimsOn(ip netip.Addr) (found []netip.Prefix) {
	for bits := ip.BitLen(); bits > b.poolFor(ip).Bits() && b.claims.Keys() > 0; bits-- {
		if prefix, _ := ip.Prefix(bits); b.claims.Len(prefix) > 0 { // bits is in range
			found = append(found, prefix)
		}
	}
	return found
}

// rivals calls visit with each entry that has a better right to an address than e has. byRange
// says that it claims only a CIDR around it.
func (b *book) rivals(e *entry, ip netip.Addr, visit func(rival *entry, byRange bool)) {
	for _, prefix := range b.claimsOn(ip) {
		for other := range b.claims.All(prefix) {
			if other != e {
				visit(other, !prefix.IsSingleIP())
			}
		}
	}
	for other := range b.holders.All(ip) {
		if compareAge(other, e) < 0 && slices.ContainsFunc(other.has, func(a allocation) bool { return a.ip == ip && other.wants(a.host) }) {
			visit(other, false)
		}
	}
}

func (e *entry) wants(host string) bool {
	_, listed := slices.BinarySearch(e.spec.Hosts, host)
	return listed && e.spec.WantsAddress(host)
}

// rivalNamespaces returns a set for the caller of plan to fill in.
func (b *book) rivalNamespaces(key fact.Key) map[string]bool {
	namespaces := map[string]bool{}
	if e := b.entries[key]; e != nil {
		for _, a := range e.has {
			b.rivals(e, a.ip, func(rival *entry, _ bool) { namespaces[rival.key.Namespace] = false })
		}
	}
	return namespaces
}

// plan returns what an entry's status.addresses should be, and whether it has others. The new
// ones are promised to it. Only a rival in one of the namespaces takes an address from it.
func (b *book) plan(key fact.Key, namespaces map[string]bool) (list []fact.HostAddress, differ bool) {
	e := b.entries[key]
	if e == nil || e.status.Err != nil {
		return nil, false
	}
	delete(b.short, e)
	has, promised := byHost(e.has), byHost(e.promised)
	var added []allocation
	used, done := map[netip.Addr]bool{}, map[string]bool{}
	for _, host := range e.status.Hosts {
		if done[host] || !e.wants(host) {
			continue
		}
		done[host] = true
		for _, p := range b.pools {
			kept, fallback := b.keep(e, host, p, has[host], used, namespaces)
			if len(kept) == 0 {
				ip, ok := b.allocate(e, p, promised[host])
				if ok {
					kept, added = []netip.Addr{ip}, append(added, allocation{host, ip})
				} else if kept = fallback; len(kept) == 0 {
					b.short[e] = p
				}
			}
			for _, ip := range kept {
				list = append(list, fact.HostAddress{Host: host, Value: ip.String()})
			}
		}
	}
	e.promised = append(e.promised, added...)
	b.hold(e, e.has, added, map[*entry]bool{})
	return list, len(added) > 0 || len(list) != len(e.status.Addresses)
}

func byHost(allocations []allocation) map[string][]netip.Addr {
	ips := map[string][]netip.Addr{}
	for _, a := range allocations {
		ips[a.host] = append(ips[a.host], a.ip)
	}
	return ips
}

// keep returns those of a host's addresses of one family that stay. fallback has those that lie
// in another entry's CIDR, which are better than none.
func (b *book) keep(e *entry, host string, p *pool, ips []netip.Addr, used map[netip.Addr]bool, namespaces map[string]bool) (kept, fallback []netip.Addr) {
	for _, ip := range ips {
		if b.poolFor(ip) != p || used[ip] {
			continue
		}
		used[ip] = true
		var inRange, taken bool
		b.rivals(e, ip, func(rival *entry, byRange bool) {
			if namespaces[rival.key.Namespace] {
				inRange, taken, e.lost = inRange || byRange, taken || !byRange, allocation{host, ip}
			}
		})
		if !taken && inRange {
			fallback = append(fallback, ip)
		} else if !taken {
			kept = append(kept, ip)
		}
	}
	return kept, fallback
}

// allocate returns a promised address that is still free, or else holds the next free one for e.
func (b *book) allocate(e *entry, p *pool, promised []netip.Addr) (netip.Addr, bool) {
	for _, ip := range promised {
		if p.Contains(ip) && b.holders.Len(ip) == 1 && len(b.claimsOn(ip)) == 0 {
			return ip, true
		}
	}
	for wrapped := false; !p.full; {
		if p.last = p.last.Next(); !p.Contains(p.last) {
			p.last, p.full, wrapped = p.Addr(), wrapped, true
		} else if b.holders.Len(p.last) > 0 {
			continue
		} else if claims := b.claimsOn(p.last); len(claims) > 0 {
			p.last = lastOf(claims[len(claims)-1])
		} else {
			b.holders.Add(p.last, e)
			return p.last, true
		}
	}
	return netip.Addr{}, false
}

func lastOf(prefix netip.Prefix) netip.Addr {
	bytes := prefix.Addr().AsSlice()
	for bit := prefix.Bits(); bit < 8*len(bytes); bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	ip, _ := netip.AddrFromSlice(bytes) // it has the length of one
	return ip
}

func (b *book) findings() (findings []fact.Finding) {
	for _, e := range b.entries {
		if p := b.short[e]; p != nil {
			findings = append(findings, fact.Finding{
				Code: CodeExhausted, Object: e.key.String(), Effect: fmt.Sprintf("The range %s has no address left for some of its hosts.", p.Prefix),
				Fix: "Delete entries that are not used, or give the server a wider range.",
			})
		}
		if !e.lost.ip.IsValid() || slices.Contains(e.has, e.lost) {
			continue
		}
		var winner *entry
		b.rivals(e, e.lost.ip, func(rival *entry, _ bool) {
			if winner == nil || compareAge(rival, winner) < 0 {
				winner = rival
			}
		})
		if winner != nil {
			findings = append(findings, fact.Finding{
				Code: CodeRenumbered, Object: e.key.String(),
				Effect: fmt.Sprintf("Its host %.253q lost the address %s to %s. Clients that have cached it reach that entry.", e.lost.host, e.lost.ip, winner.key),
				Fix:    "Keep spec.addresses out of the ranges that are allocated from.",
			})
		}
	}
	slices.SortFunc(findings, func(a, b fact.Finding) int {
		return cmp.Or(cmp.Compare(a.Object, b.Object), cmp.Compare(a.Code, b.Code))
	})
	return findings
}
