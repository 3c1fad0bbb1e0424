package reach

import (
	"encoding/binary"
	"iter"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/proto/istio/security"
)

// A policy stays encoded unless some connection is judged by it.
type policy struct {
	hash      uint64
	scope     security.Scope
	namespace string
	// bounds are those of its ranges of addresses.
	bounds  []netip.Addr
	decoded func() *security.Authorization
}

func newPolicy(body []byte) *policy {
	decode := func() *security.Authorization {
		p := &security.Authorization{}
		_ = proto.Unmarshal(body, p)
		return p
	}
	p := decode()
	out := &policy{hash: xxhash.Sum64(body), scope: p.GetScope(), namespace: p.GetNamespace(), decoded: sync.OnceValue(decode)}
	for m := range MatchesOf(p) {
		for _, a := range slices.Concat(m.GetSourceIps(), m.GetNotSourceIps(), m.GetDestinationIps(), m.GetNotDestinationIps()) {
			out.bounds = appendBounds(out.bounds, access.Range(a))
		}
	}
	return out
}

// MatchesOf yields every match of some policies.
func MatchesOf(policies ...*security.Authorization) iter.Seq[*security.Match] {
	return func(yield func(*security.Match) bool) {
		for _, p := range policies {
			for _, g := range p.GetGroups() {
				for _, r := range g.GetRules() {
					for _, m := range r.GetMatches() {
						if !yield(m) {
							return
						}
					}
				}
			}
		}
	}
}

// Cost returns the work of judging one connection by some policies, in comparisons.
func Cost(policies ...*security.Authorization) int {
	cost := 2 + len(policies)
	for m := range MatchesOf(policies...) {
		cost += 3 + proto.Size(m)/16
	}
	return cost
}

// A PolicyList is some policies. Equal lists are one value in all the meshes of a Builder, and
// nil is the empty one.
type PolicyList struct {
	id       uint32
	contents func() *listContents
}

type listContents struct {
	policies []*security.Authorization
	cost     int
	// ports are those that the policies name, and sources and destinations their ranges.
	ports                 []uint32
	sources, destinations []netip.Prefix
}

// Policies returns the list's, decoded.
func (l *PolicyList) Policies() []*security.Authorization {
	if l == nil {
		return nil
	}
	return l.contents().policies
}

// policyLists has each list by the hashes of its policies.
type policyLists map[string]*PolicyList

func (lists policyLists) of(policies []*policy) *PolicyList {
	if len(policies) == 0 {
		return nil
	}
	var key []byte
	for _, p := range policies {
		key = binary.BigEndian.AppendUint64(key, p.hash)
	}
	if lists[string(key)] == nil {
		lists[string(key)] = &PolicyList{uint32(len(lists) + 1), sync.OnceValue(func() *listContents { return contentsOf(policies) })}
	}
	return lists[string(key)]
}

func contentsOf(policies []*policy) *listContents {
	c := &listContents{}
	for _, p := range policies {
		c.policies = append(c.policies, p.decoded())
	}
	ranges := func(to []netip.Prefix, lists ...[]*security.Address) []netip.Prefix {
		for _, a := range slices.Concat(lists...) {
			if r := access.Range(a); r.IsValid() {
				to = append(to, r.Masked())
			}
		}
		return to
	}
	for m := range MatchesOf(c.policies...) {
		for _, port := range slices.Concat(m.GetDestinationPorts(), m.GetNotDestinationPorts()) {
			c.ports = append(c.ports, port&math.MaxUint16) // as ztunnel cuts it
		}
		c.sources, c.destinations = ranges(c.sources, m.GetSourceIps(), m.GetNotSourceIps()), ranges(c.destinations, m.GetDestinationIps(), m.GetNotDestinationIps())
	}
	c.cost = Cost(c.policies...)
	return c
}

// A PolicySet is the policies of a workload: the mesh's, its namespace's and those that it lists.
// Comparing two costs nothing, however many policies they have.
type PolicySet [3]*PolicyList

func collect[T any](s PolicySet, part func(*listContents) []T) (all []T) {
	for _, l := range s {
		if l != nil && all == nil {
			all = slices.Clip(part(l.contents()))
		} else if l != nil {
			all = append(all, part(l.contents())...)
		}
	}
	return all
}

// Policies returns them all. The caller must not change this list, nor the three below.
func (s PolicySet) Policies() []*security.Authorization {
	return collect(s, func(c *listContents) []*security.Authorization { return c.policies })
}

// Ports returns those that the policies name.
func (s PolicySet) Ports() []uint32 {
	return collect(s, func(c *listContents) []uint32 { return c.ports })
}

// Sources returns the ranges of callers' addresses that the policies name.
func (s PolicySet) Sources() []netip.Prefix {
	return collect(s, func(c *listContents) []netip.Prefix { return c.sources })
}

// Destinations returns the ranges of workloads' addresses that the policies name.
func (s PolicySet) Destinations() []netip.Prefix {
	return collect(s, func(c *listContents) []netip.Prefix { return c.destinations })
}

// Cost is that of its policies.
func (s PolicySet) Cost() (cost int) {
	for _, l := range s {
		if l != nil {
			cost += l.contents().cost
		}
	}
	return cost
}

// AppendKey appends bytes that are equal for equal sets of one Builder.
func (s PolicySet) AppendKey(key []byte) []byte {
	for _, l := range s {
		if l == nil {
			l = &PolicyList{}
		}
		key = binary.BigEndian.AppendUint32(key, l.id)
	}
	return key
}

// Probes returns the ports that some policies tell apart, given those that they name. The
// last stands for all the others.
func Probes(named []uint32) []uint32 {
	ports := slices.Compact(slices.Sorted(slices.Values(named)))
	other := uint32(1)
	for _, port := range ports {
		if port == other {
			other++
		}
	}
	return append(ports, other)
}

// A policyIndex works out each distinct list of one mesh's policies once.
type policyIndex struct {
	byName   map[string]*policy
	lists    policyLists
	meshWide *PolicyList
	// byNamespace has the policies that workloads do not list, and byListed those that they do.
	byNamespace, byListed map[string]*PolicyList
}

func newPolicyIndex(policies map[string]*policy, lists policyLists) policyIndex {
	var meshWide []*policy
	byNamespace := map[string][]*policy{}
	for _, name := range slices.Sorted(maps.Keys(policies)) {
		if p := policies[name]; p.scope == security.Scope_GLOBAL {
			meshWide = append(meshWide, p)
		} else if p.scope == security.Scope_NAMESPACE {
			byNamespace[p.namespace] = append(byNamespace[p.namespace], p)
		}
	}
	x := policyIndex{maps.Clone(policies), lists, lists.of(meshWide), map[string]*PolicyList{}, map[string]*PolicyList{}}
	for namespace, policies := range byNamespace {
		x.byNamespace[namespace] = lists.of(policies)
	}
	return x
}

// PolicySet returns the policies for which access.Applies holds, whether or not a ztunnel is there to enforce them.
func (m *Mesh) PolicySet(g *Group) PolicySet {
	if g == nil || g.served == nil {
		return PolicySet{}
	}
	x, names := &m.policies, g.served.GetAuthorizationPolicies()
	key := strings.Join(names, " ")
	listed, known := x.byListed[key]
	if !known {
		var policies []*policy
		for _, name := range names {
			if p := x.byName[name]; p != nil {
				policies = append(policies, p)
			}
		}
		listed = x.lists.of(policies)
		x.byListed[key] = listed
	}
	return PolicySet{x.meshWide, x.byNamespace[g.Namespace], listed}
}

// Policies returns those that a ztunnel would enforce for a group.
func (m *Mesh) Policies(g *Group) []*security.Authorization { return m.PolicySet(g).Policies() }
