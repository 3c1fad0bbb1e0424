package preview

import (
	"cmp"
	"iter"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/proto/istio/security"
)

// anyName stands for every name that is not listed otherwise. No real name has it.
const anyName = "*"

// matchesOf yields every match of some policies.
func matchesOf(policies ...[]*security.Authorization) iter.Seq[*security.Match] {
	return func(yield func(*security.Match) bool) {
		for _, p := range slices.Concat(policies...) {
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

// A caller has the identity that it presents before and after. They differ for
// pods that join or leave the mesh, since those outside call in plaintext.
type caller struct{ before, after access.Identity }

func (c caller) identity() access.Identity { return cmp.Or(c.after, c.before) }

// move returns "" for a caller that neither joins nor leaves the mesh.
func (c caller) move() string {
	switch c.before {
	case c.after:
		return ""
	case access.Identity{}:
		return "join"
	default:
		return "leave"
	}
}

// joinersAndLeavers returns the pods that would join or leave the mesh, by "namespace/name".
func joinersAndLeavers(before, after *mesh) map[string]caller {
	moved := map[string]caller{}
	for path, pod := range after.pods {
		if old := before.pods[path]; old.exists() && old.traits().hasIdentity != pod.traits().hasIdentity {
			moved[path] = caller{before.identityOf(old), after.identityOf(pod)}
		}
	}
	return moved
}

// callers are those worth asking about, plaintext first.
type callers struct {
	all   []caller
	names []string
	// matched has, for each policy, the callers that each of its lists of identities matches.
	matched map[*security.Authorization][][]int32
}

func newCallers(groups []*group, moved map[string]caller, meshes ...*mesh) *callers {
	// found has each caller's principal, and kinds counts the callers that have each identity.
	found, kinds := map[caller]string{{}: ""}, map[access.Identity]int{}
	add := func(c caller) {
		if _, known := found[c]; !known {
			found[c] = c.identity().Principal()
			kinds[c.identity()]++
		}
	}
	for _, c := range moved {
		add(c)
	}
	for _, m := range meshes {
		anyone := access.Identity{TrustDomain: m.trustDomain, Namespace: anyName, ServiceAccount: anyName}
		add(caller{anyone, anyone})
		for _, w := range m.workloads {
			t := w.traits()
			if _, moves := moved[w.path]; (!moves || !t.isPod) && (m.captured(w) || t.nativeTunnel || m.podOf(w).traits().hasIdentity) {
				id := access.Identity{TrustDomain: m.trustDomain, Namespace: t.namespace, ServiceAccount: t.account}
				add(caller{id, id})
			}
		}
	}
	lists, policies := map[*policyList]bool{nil: true}, map[*security.Authorization]struct{}{}
	for _, g := range groups {
		for _, l := range slices.Concat(g.before.policies[:], g.after.policies[:]) {
			if !lists[l] {
				lists[l] = true
				for _, p := range l.decoded() {
					policies[p] = struct{}{}
				}
			}
		}
	}
	for m := range matchesOf(slices.Collect(maps.Keys(policies))) {
		for _, id := range namedBy(m, meshes[len(meshes)-1].trustDomain) {
			if kinds[id] == 0 {
				add(caller{id, id})
			}
		}
	}
	c := &callers{matched: map[*security.Authorization][][]int32{}}
	c.all = slices.SortedFunc(maps.Keys(found), func(a, b caller) int {
		return cmp.Or(cmp.Compare(found[a], found[b]), cmp.Compare(a.move(), b.move()))
	})
	for _, who := range c.all {
		name := cmp.Or(found[who], "plaintext")
		if kinds[who.identity()] > 1 && who.move() != "" {
			name += " (its pods that " + who.move() + " the mesh)"
		}
		c.names = append(c.names, name)
	}
	return c
}

// namedBy returns an identity for each name or pattern of a match.
func namedBy(m *security.Match, trustDomain string) (ids []access.Identity) {
	for _, a := range slices.Concat(m.GetServiceAccounts(), m.GetNotServiceAccounts()) {
		ids = append(ids, access.Identity{TrustDomain: trustDomain, Namespace: a.GetNamespace(), ServiceAccount: a.GetServiceAccount()})
	}
	for _, s := range slices.Concat(m.GetNamespaces(), m.GetNotNamespaces()) {
		ids = append(ids, access.Identity{TrustDomain: trustDomain, Namespace: cmp.Or(s.GetExact(), s.GetPrefix()+anyName+s.GetSuffix()), ServiceAccount: anyName})
	}
	// A pattern is completed with as little of a whole principal as will make it one.
	whole := trustDomain + "/ns/*/sa/*"
	for _, s := range slices.Concat(m.GetPrincipals(), m.GetNotPrincipals()) {
		var tries []string
		switch {
		case s.GetPrefix() != "":
			for _, rest := range []string{"*", "/*", "a/*", "sa/*", "*/sa/*", "/*/sa/*", "s/*/sa/*", "ns/*/sa/*", "*/ns/*/sa/*"} {
				tries = append(tries, s.GetPrefix()+rest)
			}
		case s.GetSuffix() != "":
			for n := range len(whole) + 1 {
				if n == 0 || n >= len(trustDomain) {
					tries = append(tries, whole[:n]+s.GetSuffix())
				}
			}
		default:
			tries = []string{s.GetExact()}
		}
		for _, text := range tries {
			if p := strings.Split(text, "/"); len(p) == 5 && p[1] == "ns" && p[3] == "sa" && !slices.Contains(p, "") {
				ids = append(ids, access.Identity{TrustDomain: p[0], Namespace: p[2], ServiceAccount: p[4]})
				break
			}
		}
	}
	return ids
}

// matchedBy asks about each list of identities in a policy alone, and adds that to the work done.
func (c *callers) matchedBy(p *security.Authorization, work *work) [][]int32 {
	matched, known := c.matched[p]
	if known {
		return matched
	}
	for m := range matchesOf([]*security.Authorization{p}) {
		for _, list := range []*security.Match{
			{Principals: m.GetPrincipals()}, {Principals: m.GetNotPrincipals()}, {Namespaces: m.GetNamespaces()},
			{Namespaces: m.GetNotNamespaces()}, {ServiceAccounts: m.GetServiceAccounts()}, {ServiceAccounts: m.GetNotServiceAccounts()},
		} {
			size := len(list.Principals) + len(list.Namespaces) + len(list.ServiceAccounts)
			if size == 0 || !work.add(size*len(c.all)) {
				continue
			}
			probe := []*security.Authorization{{Groups: []*security.Group{{Rules: []*security.Rules{{Matches: []*security.Match{list}}}}}}}
			var hit []int32
			for i, who := range c.all {
				if access.Decide(probe, access.Connection{From: who.identity()}).Allowed {
					hit = append(hit, int32(i))
				}
			}
			matched = append(matched, hit)
		}
	}
	c.matched[p] = matched
	return matched
}

// classes splits the callers into sets that some policies cannot tell apart.
func (c *callers) classes(policies []*security.Authorization, work *work) (classes [][]int32) {
	// Plaintext is a class of its own, and so at first are those that join and those that leave.
	class, last := make([]int, len(c.all)), 3
	for i, who := range c.all {
		class[i] = slices.Index([]string{"", "join", "leave"}, who.move())
	}
	class[0] = last
	for _, p := range policies {
		for _, hit := range c.matchedBy(p, work) {
			split := map[int]int{}
			for _, i := range hit {
				if split[class[i]] == 0 {
					last++
					split[class[i]] = last
				}
				class[i] = split[class[i]]
			}
			work.add(len(hit))
		}
	}
	position := map[int]int{}
	for i, n := range class {
		if _, seen := position[n]; !seen {
			position[n], classes = len(classes), append(classes, nil)
		}
		classes[position[n]] = append(classes[position[n]], int32(i))
	}
	return classes
}

// A source is an address that stands for all that some ranges treat alike.
type source struct {
	ip   netip.Addr
	name string
}

// sourcesOf returns one source for each range that narrower ones do not fill, and
// one for the rest. Ranges nest or are apart, so the narrowest that holds an
// address settles all the others.
func sourcesOf(ranges []netip.Prefix) (sources []source) {
	slices.SortFunc(ranges, func(a, b netip.Prefix) int {
		return cmp.Or(cmp.Compare(b.Bits(), a.Bits()), a.Addr().Compare(b.Addr()))
	})
	ranges = slices.Compact(ranges)
	var tries []netip.Addr
	for _, r := range ranges {
		end := r.Addr().AsSlice()
		for bit := r.Bits(); bit < 8*len(end); bit++ {
			end[bit/8] |= 0x80 >> (bit % 8)
		}
		last, _ := netip.AddrFromSlice(end)
		tries = append(tries, r.Addr(), last.Next())
	}
	seen := map[string]bool{}
	for _, ip := range append(tries, netip.IPv4Unspecified(), netip.IPv6Unspecified()) {
		name := "other addresses"
		if i := slices.IndexFunc(ranges, func(r netip.Prefix) bool { return r.Contains(ip) }); i >= 0 {
			name = ranges[i].String()
		}
		if ip.IsValid() && !seen[name] {
			seen[name], sources = true, append(sources, source{ip, name})
		}
	}
	slices.SortFunc(sources, func(a, b source) int { return cmp.Compare(a.name, b.name) })
	return sources
}
