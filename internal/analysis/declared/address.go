package declared

import (
	"encoding/binary"
	"maps"
	"net/netip"

	"github.com/cespare/xxhash/v2"
	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// madeUp is reserved, and apart from the range that Istio allocates to ServiceEntries.
var madeUp = netip.MustParsePrefix("248.0.0.0/8")

// MadeUp reports whether an address stands in for one that a cluster has yet to allocate.
func MadeUp(ip netip.Addr) bool { return madeUp.Contains(ip) }

// address returns a free one that depends, but for collisions, only on the name.
func (b *builder) address(name string) []netip.Addr {
	for n := uint32(xxhash.Sum64String(name)); ; n++ {
		var bytes [4]byte
		binary.BigEndian.PutUint32(bytes[:], n)
		bytes[0] = madeUp.Addr().As4()[0]
		if ip := netip.AddrFrom4(bytes); !b.taken[ip] {
			b.taken[ip] = true
			return []netip.Addr{ip}
		}
	}
}

// allocate gives a Service or a ServiceEntry the addresses that it lacks.
func (b *builder) allocate(d *watcher.Document) {
	if d.Whole {
		return
	}
	switch f := b.facts[d.Key].(type) {
	case *fact.Service:
		if len(f.IPs) == 0 && !f.Headless {
			s := *f
			s.IPs, s.Families = b.address(d.Key.String()), []corev1.IPFamily{corev1.IPv4Protocol}
			b.set(d.Key, &s)
		}
	case *fact.ServiceEntry:
		e := *f
		e.Allocated = maps.Clone(f.Allocated)
		for _, host := range e.Hosts {
			if e.WantsAddress(host) && len(e.Allocated[host]) == 0 {
				e.Allocated[host] = b.address(d.Key.String() + " " + host)
			}
		}
		b.set(d.Key, &e)
	}
}
