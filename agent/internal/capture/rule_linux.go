package capture

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// A clause is a match or an action. A rule is several in a row.
type clause = []expr.Any

// A family holds what differs between IPv4 and IPv6.
type family struct {
	number                        byte // Both the AF_ and the NFPROTO_ constant.
	name                          string
	localhost, passthrough, probe netip.Addr
	// Where the addresses lie in the IP header.
	source, destination uint32
}

var (
	ipv4 = family{unix.AF_INET, "ip", netip.MustParseAddr("127.0.0.1"), netip.MustParseAddr("127.0.0.6"), probeV4, 12, 16}
	ipv6 = family{unix.AF_INET6, "ip6", netip.IPv6Loopback(), netip.MustParseAddr("::6"), probeV6, 8, 24}
)

func familyOf(a netip.Addr) family {
	if a.Is4() {
		return ipv4
	}
	return ipv6
}

type chain struct {
	name string
	// A chain with no hook is reached only from another.
	hook     *nftables.ChainHook
	kind     nftables.ChainType
	priority nftables.ChainPriority
	rules    []clause
}

func (c *chain) add(clauses ...clause) { c.rules = append(c.rules, slices.Concat(clauses...)) }

// podChains are the hooks of a pod's table. Each runs just before iptables and
// Istio's tables, so the order beside those does not depend on who came first.
type podChains struct {
	rawIn, rawOut, mangleIn, mangleOut, natIn, natOut, divert chain
}

func newPodChains() *podChains {
	in, out := nftables.ChainHookPrerouting, nftables.ChainHookOutput
	c := &podChains{
		rawIn:     chain{name: "raw-in", hook: in, kind: nftables.ChainTypeFilter, priority: -301},
		rawOut:    chain{name: "raw-out", hook: out, kind: nftables.ChainTypeFilter, priority: -301},
		mangleIn:  chain{name: "mangle-in", hook: in, kind: nftables.ChainTypeFilter, priority: -151},
		mangleOut: chain{name: "mangle-out", hook: out, kind: nftables.ChainTypeRoute, priority: -151},
		natIn:     chain{name: "nat-in", hook: in, kind: nftables.ChainTypeNAT, priority: -101},
		natOut:    chain{name: "nat-out", hook: out, kind: nftables.ChainTypeNAT, priority: -101},
		divert:    chain{name: "divert"},
	}
	// A namespace tracks no connections until it has rules. NAT would then take
	// the next packet of an open connection for the first, and redirect it to a
	// proxy that answers with a reset. So those pass, and are marked: a new
	// connection must not inherit the exemption by reusing their ports.
	for _, nat := range []*chain{&c.natIn, &c.natOut} {
		nat.add(tcp, midstream, setConnMarkBits(olderMark), accept)
	}
	for _, mangle := range []*chain{&c.mangleIn, &c.mangleOut} {
		mangle.add(tcp, opening, connMark(olderMark, lowBits), drop)
	}
	return c
}

// table leaves out the empty chains.
func (c *podChains) table(families []family) table {
	t := table{name: podTable}
	for _, ch := range []chain{c.divert, c.rawIn, c.rawOut, c.mangleIn, c.mangleOut, c.natIn, c.natOut} {
		if len(ch.rules) == 0 {
			continue
		}
		if ch.hook != nil && !slices.Contains(families, ipv6) {
			ch.rules = slices.Insert(ch.rules, 0, slices.Concat(ipv6.only(), accept))
		}
		t.chains = append(t.chains, ch)
	}
	return t
}

const (
	reg            = unix.NFT_REG_1
	tcpSYN, tcpACK = 0x02, 0x10
)

var (
	tcp       = equal(meta(expr.MetaKeyL4PROTO), []byte{unix.IPPROTO_TCP})
	udp       = equal(meta(expr.MetaKeyL4PROTO), []byte{unix.IPPROTO_UDP})
	opening   = masked(transport(13, 1), []byte{tcpSYN | tcpACK}, []byte{tcpSYN})
	midstream = masked(transport(13, 1), []byte{tcpSYN}, []byte{0})

	accept = clause{&expr.Verdict{Kind: expr.VerdictAccept}}
	drop   = clause{&expr.Verdict{Kind: expr.VerdictDrop}}

	storeMark     = &expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: reg}
	loadConnMark  = &expr.Ct{Key: expr.CtKeyMARK, Register: reg}
	storeConnMark = &expr.Ct{Key: expr.CtKeyMARK, SourceRegister: true, Register: reg}
	saveMark      = clause{meta(expr.MetaKeyMARK), storeConnMark}
	restoreMark   = clause{loadConnMark, storeMark}
)

func host32(v uint32) []byte       { return binary.NativeEndian.AppendUint32(nil, v) }
func portBytes(port uint32) []byte { return binary.BigEndian.AppendUint16(nil, uint16(port)) }

func meta(key expr.MetaKey) expr.Any { return &expr.Meta{Key: key, Register: reg} }
func constant(data []byte) expr.Any  { return &expr.Immediate{Register: reg, Data: data} }

func transport(offset, length uint32) expr.Any {
	return &expr.Payload{DestRegister: reg, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: length}
}

func (f family) address(offset uint32) expr.Any {
	return &expr.Payload{DestRegister: reg, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: uint32(f.localhost.BitLen() / 8)}
}

func bitwise(and, xor []byte) expr.Any {
	return &expr.Bitwise{SourceRegister: reg, DestRegister: reg, Len: uint32(len(and)), Mask: and, Xor: xor}
}

func equal(load expr.Any, value []byte) clause {
	return clause{load, &expr.Cmp{Op: expr.CmpOpEq, Register: reg, Data: value}}
}

func masked(load expr.Any, mask, value []byte) clause {
	return append(clause{load}, equal(bitwise(mask, make([]byte, len(mask))), value)...)
}

// not inverts a match's last comparison, so an address match keeps its family.
func not(match clause) clause {
	last := *match[len(match)-1].(*expr.Cmp)
	last.Op = expr.CmpOpNeq
	return append(slices.Clone(match[:len(match)-1]), &last)
}

func (f family) only() clause { return equal(meta(expr.MetaKeyNFPROTO), []byte{f.number}) }

func from(a netip.Addr) clause {
	f := familyOf(a)
	return append(f.only(), equal(f.address(f.source), a.AsSlice())...)
}

func to(a netip.Addr) clause {
	f := familyOf(a)
	return append(f.only(), equal(f.address(f.destination), a.AsSlice())...)
}

func toRange(p netip.Prefix) clause {
	f := familyOf(p.Addr())
	return append(f.only(), masked(f.address(f.destination), net.CIDRMask(p.Bits(), p.Addr().BitLen()), p.Masked().Addr().AsSlice())...)
}

func fromPort(port uint32) clause { return equal(transport(0, 2), portBytes(port)) }
func toPort(port uint32) clause   { return equal(transport(2, 2), portBytes(port)) }
func user(uid uint32) clause      { return equal(meta(expr.MetaKeySKUID), host32(uid)) }
func group(gid uint32) clause     { return equal(meta(expr.MetaKeySKGID), host32(gid)) }

// Interfaces are matched by name, so they may be created after the rules.
func arrivingBy(name string) clause { return link(expr.MetaKeyIIFNAME, name) }
func leavingBy(name string) clause  { return link(expr.MetaKeyOIFNAME, name) }

func link(key expr.MetaKey, name string) clause {
	// As in iptables, a final + stands for any ending.
	if n := len(name) - 1; n > 0 && n < unix.IFNAMSIZ && name[n] == '+' {
		return equal(meta(key), []byte(name[:n]))
	}
	// A name that is too long fills the buffer with no terminator, and matches nothing.
	padded := make([]byte, unix.IFNAMSIZ)
	copy(padded, name)
	return equal(meta(key), padded)
}

func mark(value, mask uint32) clause {
	return masked(meta(expr.MetaKeyMARK), host32(mask), host32(value))
}

func connMark(value, mask uint32) clause { return masked(loadConnMark, host32(mask), host32(value)) }

func connState(anyOf uint32) clause {
	return not(masked(&expr.Ct{Key: expr.CtKeySTATE, Register: reg}, host32(anyOf), host32(0)))
}

func setMark(value uint32) clause { return clause{constant(host32(value)), storeMark} }

func setConnMarkBits(value uint32) clause {
	return clause{loadConnMark, bitwise(host32(allBits&^lowBits), host32(value)), storeConnMark}
}

func setZone(zone uint16) clause {
	return clause{constant(binary.NativeEndian.AppendUint16(nil, zone)), &expr.Ct{Key: expr.CtKeyZONE, SourceRegister: true, Register: reg}}
}

// redirect spells out what the kernel would infer, so that Check compares that too.
func redirect(port uint32) clause {
	return clause{constant(portBytes(port)), &expr.Redir{RegisterProtoMin: reg, RegisterProtoMax: reg, Flags: unix.NF_NAT_RANGE_PROTO_SPECIFIED}}
}

func (f family) tproxy(port uint32) clause {
	return clause{constant(portBytes(port)), &expr.TProxy{Family: f.number, RegPort: reg}}
}

func goTo(c *chain) clause { return clause{&expr.Verdict{Kind: expr.VerdictGoto, Chain: c.name}} }
