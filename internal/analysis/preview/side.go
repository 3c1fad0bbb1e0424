package preview

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/internal/analysis/reach"
)

// A side is how one target is reached in one mesh, by each sort of caller.
type side [reach.NumProxies]route

// A route has the distinct ways of one sort of caller, cut down to what a ztunnel judges. With no
// way, nothing can be reached.
type route struct {
	ways []way
	// key is equal for equal routes.
	key string
}

type way struct {
	checks []check
	fails  bool
	key    string
}

// A check is a ztunnel's judgement of one hop.
type check struct {
	policies reach.PolicySet
	// own says that the caller's own identity arrives. Otherwise as does: a waypoint's, or none.
	own bool
	as  access.Identity
	// relayed says that a waypoint makes the hop, from source.
	relayed bool
	// source and ip are set only if the policies look at them.
	source, ip netip.Addr
	// port is 0 for the one that is called.
	port uint32
}

func newRoute(ways []reach.Way) (r route) {
	for _, full := range ways {
		w := way{fails: full.Failure != ""}
		var key []byte
		for _, h := range full.Hops {
			if h.Policies == (reach.PolicySet{}) || w.fails {
				continue
			}
			c := check{policies: h.Policies, own: h.MTLS && h.From == nil, relayed: h.From != nil, port: h.Port}
			if c.relayed && h.MTLS {
				c.as = h.From.Identity
			}
			if len(h.Policies.Sources()) > 0 {
				c.source = h.Source()
			}
			if len(h.Policies.Destinations()) > 0 {
				c.ip = h.IP
			}
			w.checks, key = append(w.checks, c), c.appendKey(key)
		}
		if w.key = string(key); w.fails {
			w.key = "fails"
		}
		r.ways = append(r.ways, w)
	}
	slices.SortFunc(r.ways, func(a, b way) int { return strings.Compare(a.key, b.key) })
	r.ways = slices.CompactFunc(r.ways, func(a, b way) bool { return a.key == b.key })
	for _, w := range r.ways {
		r.key += w.key + "\n"
	}
	return r
}

func (c check) appendKey(key []byte) []byte {
	key = append(binary.BigEndian.AppendUint32(c.policies.AppendKey(key), c.port), bit(c.own), bit(c.relayed))
	key = append(c.source.AppendTo(append(append(key, c.as.Principal()...), ' ')), ' ')
	return append(c.ip.AppendTo(key), ' ')
}

func bit(b bool) byte {
	if b {
		return 1
	}
	return 0
}

// connection returns what arrives of a caller's.
func (c check) connection(made access.Connection) access.Connection {
	if made.IP = c.ip; !c.own {
		made.From = c.as
	}
	if c.relayed {
		made.SourceIP = c.source
	}
	if c.port != 0 {
		made.Port = c.port
	}
	return made
}

// A share is how many of a route's ways let a connection through. One that an Envoy may yet refuse counts.
type share uint8

const (
	none share = iota
	some
	all
)

func (r route) share(made access.Connection, work *reach.Work) share {
	passed := 0
	for _, w := range r.ways {
		if !w.fails && !slices.ContainsFunc(w.checks, func(c check) bool {
			return !work.Add(c.policies.Cost()) || !access.Decide(c.policies.Policies(), c.connection(made)).Allowed
		}) {
			passed++
		}
	}
	switch passed {
	case 0:
		return none
	case len(r.ways):
		return all
	default:
		return some
	}
}

// only returns the route's check, if it has one way with at most one.
func (r route) only() (c check, ok bool) {
	if len(r.ways) != 1 || r.ways[0].fails || len(r.ways[0].checks) > 1 {
		return c, false
	} else if len(r.ways[0].checks) == 1 {
		c = r.ways[0].checks[0]
	}
	return c, true
}

func (s *side) appendKey(key []byte) []byte {
	for _, r := range s {
		key = append(append(key, r.key...), 0)
	}
	return key
}

func (s *side) checks() (checks []check) {
	for _, r := range s {
		for _, w := range r.ways {
			checks = append(checks, w.checks...)
		}
	}
	return checks
}
