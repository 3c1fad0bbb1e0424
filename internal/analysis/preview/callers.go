package preview

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// anyName stands for every name that is not listed otherwise. No real name has it.
const anyName = "*"

// A presence is how a caller appears in one mesh. The zero value calls in plaintext.
type presence struct {
	proxy    reach.Proxy
	identity access.Identity
}

// A caller is how some pods appear before and after. The two differ for pods that join or leave the
// mesh, change their proxy or their account, or whose trust domain changes.
type caller struct{ before, after presence }

func (c caller) identity() access.Identity { return cmp.Or(c.before.identity, c.after.identity) }

// A move is what a change does to a caller, whoever that is.
type move struct {
	before, after reach.Proxy
	renamed       bool
}

func (c caller) move() move {
	return move{c.before.proxy, c.after.proxy, c.before.identity != c.after.identity}
}

// qualifier tells a caller from others that have its identity.
func (c caller) qualifier() string {
	switch before, after := c.before.proxy, c.after.proxy; {
	case before == after && before.IsEnvoy():
		return " (its pods with a " + before.String() + ")"
	case before == after:
		return ""
	case before == reach.NoProxy:
		return " (its pods that join the mesh)"
	case after == reach.NoProxy:
		return " (its pods that leave the mesh)"
	default:
		return " (its pods that go from " + before.String() + " to " + after.String() + ")"
	}
}

// callers are those worth asking about, plaintext first.
type callers struct {
	// domains are the trust domains before and after.
	domains [2]string
	// found has each caller, and kinds counts those that have an identity, before or after.
	found map[caller]bool
	kinds map[access.Identity]int
	// moves and proxies have those of any caller.
	moves   map[move]bool
	proxies [reach.NumProxies]bool

	// These are set by settle.
	all   []caller
	names []string
}

func newCallers(before, after *reach.Mesh, pairs []*pair) *callers {
	c := &callers{
		domains: [2]string{before.Config.TrustDomain, after.Config.TrustDomain},
		found:   map[caller]bool{}, kinds: map[access.Identity]int{}, moves: map[move]bool{},
	}
	c.add(caller{})
	c.add(c.steady(reach.Ztunnel, access.Identity{TrustDomain: c.domains[1], Namespace: anyName, ServiceAccount: anyName}))
	of := func(g *reach.Group) presence {
		if g.Proxy == reach.NoProxy {
			return presence{}
		}
		return presence{g.Proxy, g.Identity}
	}
	// A workload that is deleted goes on as one that is created with its labels: under another name, it is the same caller.
	type likeness struct {
		namespace string
		labels    fact.Labels
	}
	like := func(g *reach.Group) likeness { return likeness{g.Namespace, declared.OwnLabels(g.Labels)} }
	created, renamed := map[likeness][]*reach.Group{}, map[*reach.Group]bool{}
	for _, p := range pairs {
		if p.before == nil {
			key := like(p.after)
			created[key] = append(created[key], p.after)
		}
	}
	for _, p := range pairs {
		if p.before != nil && p.after != nil {
			c.add(caller{of(p.before), of(p.after)})
		} else if p.before != nil {
			key := like(p.before)
			if heirs := created[key]; len(heirs) > 0 && !key.labels.Empty() {
				heir := heirs[max(0, slices.IndexFunc(heirs, func(g *reach.Group) bool { return of(g) == of(p.before) }))]
				renamed[heir] = true
				c.add(caller{of(p.before), of(heir)})
			}
		}
	}
	for _, p := range pairs {
		if g := p.after; p.before == nil && g.Proxy != reach.NoProxy && !renamed[g] {
			c.add(c.steady(g.Proxy, g.Identity))
		}
	}
	return c
}

// steady returns a caller that changes only with the mesh's trust domain.
func (c *callers) steady(proxy reach.Proxy, id access.Identity) caller {
	who := caller{presence{proxy, id}, presence{proxy, id}}
	if slices.Contains(c.domains[:], id.TrustDomain) {
		who.before.identity.TrustDomain, who.after.identity.TrustDomain = c.domains[0], c.domains[1]
	}
	return who
}

func (c *callers) add(who caller) {
	if c.found[who] {
		return
	}
	c.found[who], c.moves[who.move()], c.proxies[who.before.proxy], c.proxies[who.after.proxy] = true, true, true, true
	if c.kinds[who.identity()]++; who.after.identity != who.identity() && who.after.proxy != reach.NoProxy {
		c.kinds[who.after.identity]++
	}
}

// someMove reports whether any caller appears otherwise after than before.
func (c *callers) someMove() bool {
	for m := range c.moves {
		if m.renamed || m.before != m.after {
			return true
		}
	}
	return false
}

// settle adds the identities that some policies name and no workload has, and puts all in order.
func (c *callers) settle(policies []*security.Authorization) {
	for m := range reach.MatchesOf(policies...) {
		for _, id := range namedBy(m, c.domains[1]) {
			if who := c.steady(reach.Ztunnel, id); c.kinds[who.before.identity]+c.kinds[who.after.identity] == 0 {
				c.add(who)
			}
		}
	}
	names := map[caller]string{}
	for who := range c.found {
		name := who.identity().Principal()
		if next := who.after.identity; next != who.identity() && who.after.proxy != reach.NoProxy {
			name += " (becomes " + next.Principal() + ")"
		}
		if c.kinds[who.identity()] > 1 {
			name += who.qualifier()
		}
		names[who] = name
	}
	c.all = slices.SortedFunc(maps.Keys(names), func(a, b caller) int { return cmp.Compare(names[a], names[b]) })
	for _, who := range c.all {
		c.names = append(c.names, cmp.Or(names[who], reach.Plaintext))
	}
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
		case strings.Contains(s.GetExact()+s.GetPrefix()+s.GetSuffix(), anyName): // there it is no wildcard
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
				if id := (access.Identity{TrustDomain: p[0], Namespace: p[2], ServiceAccount: p[4]}); canExist(id) {
					ids = append(ids, id)
					break
				}
			}
		}
	}
	return slices.DeleteFunc(ids, func(id access.Identity) bool { return !canExist(id) })
}

// canExist reports whether Kubernetes would take the names of an identity, with a letter for each anyName.
func canExist(id access.Identity) bool {
	example := func(name string) string { return strings.ReplaceAll(name, anyName, "a") }
	return !strings.ContainsFunc(id.TrustDomain, unicode.IsSpace) &&
		len(validation.IsDNS1123Label(example(id.Namespace)))+len(validation.IsDNS1123Subdomain(example(id.ServiceAccount))) == 0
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
