package capture

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/ambit-mesh/ambit/agent/internal/sandbox"
)

const (
	hostTable = "ambit-host"
	// maxUID is the longest comment that nft can show.
	maxUID = 128
	// elementsPerMessage keeps a message within netlink's 64 KiB for an attribute.
	elementsPerMessage = 256
)

// Probes lets kubelet's health probes pass ambient capture: in the host's
// namespace, TCP from kubelet's user to a listed pod gets the probe source address.
//
// Each address is listed in the kernel under its pod's UID, so what an earlier
// agent listed stays until Set or Sync says otherwise. Every method but Remove
// also restores the rules. Probes is not safe for concurrent use.
type Probes struct {
	host  *sandbox.Netns
	table table
	// podIPs has each pod's addresses. A pod may have one that another, which is
	// gone, has not yet given up.
	podIPs map[string][]netip.Addr
	// listed, unless nil, is the list of an intact table at this nftables generation.
	// It spares each new pod the reading of all others' addresses. Sync always reads.
	listed     owners
	generation uint32
}

// owners maps an address to the UID that it is listed under.
type owners map[netip.Addr]string

// NewProbes changes nothing yet. The caller keeps host open while Probes is in use.
func NewProbes(host *sandbox.Netns, kubeletUID uint32) *Probes {
	// Just before kube-proxy's and the CNI's masquerading.
	c := chain{name: "probes", hook: nftables.ChainHookPostrouting, kind: nftables.ChainTypeNAT, priority: 99}
	for _, f := range []family{ipv4, ipv6} {
		c.add(tcp, user(kubeletUID), f.only(), clause{
			f.address(f.destination),
			&expr.Lookup{SourceRegister: reg, SetName: probeSet(f).Name},
			constant(f.probe.AsSlice()),
			&expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(f.number), RegAddrMin: reg, RegAddrMax: reg},
		})
	}
	return &Probes{host: host, table: table{name: hostTable, chains: []chain{c}}, podIPs: map[string][]netip.Addr{}}
}

// Set makes ips the pod's addresses, taking them over from any other pod. With
// none it drops its addresses, except those that another pod now has.
func (p *Probes) Set(uid string, ips []netip.Addr) error {
	ips, err := checkIPs(uid, ips)
	if err != nil {
		return err
	}
	if p.podIPs[uid] = ips; len(ips) == 0 {
		delete(p.podIPs, uid)
	}
	_, err = p.update(func(listed owners) {
		maps.DeleteFunc(listed, func(_ netip.Addr, owner string) bool { return owner == uid })
		for _, ip := range ips {
			listed[ip] = uid
		}
	})
	return err
}

// Sync makes pods, by UID, the whole list, and reports whether anything had to
// change. Call it only with full knowledge, and never with a list that is older
// than a Set.
func (p *Probes) Sync(pods map[string][]netip.Addr) (changed bool, err error) {
	podIPs := make(map[string][]netip.Addr, len(pods))
	for uid, ips := range pods {
		if podIPs[uid], err = checkIPs(uid, ips); err != nil {
			return false, err
		}
	}
	p.podIPs, p.listed = podIPs, nil
	return p.update(func(listed owners) {
		maps.DeleteFunc(listed, func(ip netip.Addr, owner string) bool { return !slices.Contains(podIPs[owner], ip) })
	})
}

// Remove deletes the rules and the list, for an uninstall.
func (p *Probes) Remove() error {
	clear(p.podIPs)
	return inside(p.host, "remove the probe rules", func(k *kernel) error { return k.deleteTable(hostTable) })
}

func checkIPs(uid string, ips []netip.Addr) ([]netip.Addr, error) {
	if uid == "" || len(uid) > maxUID {
		return nil, fmt.Errorf("pod UID %q must have 1 to %d bytes", uid, maxUID)
	}
	plain := make([]netip.Addr, len(ips))
	for i, ip := range ips {
		if !ip.IsValid() {
			return nil, fmt.Errorf("pod %q has an invalid IP address", uid)
		}
		plain[i] = ip.Unmap().WithZone("")
	}
	return plain, nil
}

// update lets edit change the kernel's list, adds whatever of podIPs is then
// missing, and writes the difference in one transaction.
func (p *Probes) update(edit func(owners)) (changed bool, err error) {
	// Another program may delete the table between our reads, or before the write.
	for range 3 {
		if changed, err = p.tryUpdate(edit); err == nil {
			break
		}
	}
	return changed, err
}

func (p *Probes) tryUpdate(edit func(owners)) (changed bool, err error) {
	err = inside(p.host, "update the probe rules", func(k *kernel) error {
		generation, err := k.generation()
		if err != nil {
			return err
		}
		var found *foundTable
		have, intact := p.listed, p.listed != nil && generation == p.generation
		if p.listed = nil; !intact {
			have = owners{}
			if found, err = k.readTable(hostTable); found != nil && err == nil {
				intact, err = k.readProbeSets(have)
			}
			if err != nil {
				return err
			}
			intact = intact && p.table.drift(found) == ""
		}
		want := maps.Clone(have)
		edit(want)
		for uid, ips := range p.podIPs {
			for _, ip := range ips {
				if _, listed := want[ip]; !listed {
					want[ip] = uid
				}
			}
		}
		if changed = !intact || !maps.Equal(have, want); !changed {
			p.listed, p.generation = want, generation
			return nil
		}
		if !intact {
			// The addresses come along in the same transaction.
			k.queueEmptyTable(hostTable, found)
			clear(have)
			for _, f := range []family{ipv4, ipv6} {
				if err := k.nft.AddSet(probeSet(f), nil); err != nil {
					return err
				}
			}
			k.queueChains(p.table, nil)
		}
		if err := queueElements(k.nft.SetDeleteElements, have, want); err != nil {
			return err
		}
		if err := queueElements(k.nft.SetAddElements, want, have); err != nil {
			return err
		}
		if err := k.commit(); err != nil {
			return err
		}
		p.listed, p.generation = want, generation+1
		return nil
	})
	return changed, err
}

func probeSet(f family) *nftables.Set {
	if f == ipv4 {
		return &nftables.Set{Table: inet(hostTable), ID: 1, Name: "probes-v4", KeyType: nftables.TypeIPAddr}
	}
	return &nftables.Set{Table: inet(hostTable), ID: 2, Name: "probes-v6", KeyType: nftables.TypeIP6Addr}
}

// readProbeSets fills listed, and reports whether both sets exist as we make them.
func (k *kernel) readProbeSets(listed owners) (intact bool, err error) {
	sets, err := k.dump(unix.NFT_MSG_GETSET, nftables.TableFamilyINet, hostTable)
	if err != nil {
		return false, err
	}
	intact = true
	for _, f := range []family{ipv4, ipv6} {
		set := probeSet(f)
		if !slices.ContainsFunc(sets, func(a attrs) bool {
			return a.text(unix.NFTA_SET_NAME) == set.Name && a.number(unix.NFTA_SET_KEY_LEN) == set.KeyType.Bytes && a.number(unix.NFTA_SET_FLAGS) == 0
		}) {
			intact = false
			continue
		}
		elements, err := k.nft.GetSetElements(set)
		if err != nil {
			return false, fmt.Errorf("read set %s: %w", set.Name, err)
		}
		for _, e := range elements {
			if ip, ok := netip.AddrFromSlice(e.Key); ok {
				listed[ip] = e.Comment
			}
		}
	}
	return intact, nil
}

// queueElements queues the entries of these that except does not have.
func queueElements(queue func(*nftables.Set, []nftables.SetElement) error, these, except owners) error {
	elements := map[family][]nftables.SetElement{}
	for ip, uid := range these {
		if other, ok := except[ip]; !ok || other != uid {
			f := familyOf(ip)
			elements[f] = append(elements[f], nftables.SetElement{Key: ip.AsSlice(), Comment: uid})
		}
	}
	for f, list := range elements {
		for part := range slices.Chunk(list, elementsPerMessage) {
			if err := queue(probeSet(f), part); err != nil {
				return err
			}
		}
	}
	return nil
}
