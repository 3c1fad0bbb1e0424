// Package access decides whether ztunnel would accept a connection, from the
// resources that it is given.
package access

import (
	"iter"
	"net/netip"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
)

// An Identity is a caller's SPIFFE identity. The zero value is a plaintext caller.
type Identity struct {
	TrustDomain, Namespace, ServiceAccount string
}

// Principal returns the identity as policies spell it, or "" for plaintext.
func (id Identity) Principal() string {
	if id == (Identity{}) {
		return ""
	}
	return id.TrustDomain + "/ns/" + id.Namespace + "/sa/" + id.ServiceAccount
}

// A Connection is an inbound connection to a workload.
type Connection struct {
	From     Identity
	SourceIP netip.Addr
	IP       netip.Addr
	Port     uint32
}

// A Verdict is the outcome for one connection.
type Verdict struct {
	Allowed bool
	// Policy is the one that matched, or nil if none did.
	Policy *security.Authorization
}

// Name returns the name under which workloads list a policy.
func Name(p *security.Authorization) string { return p.GetNamespace() + "/" + p.GetName() }

// Applies reports whether ztunnel enforces a policy for a workload.
func Applies(p *security.Authorization, w *workload.Workload) bool {
	return p.GetScope() == security.Scope_GLOBAL ||
		p.GetScope() == security.Scope_NAMESPACE && p.GetNamespace() == w.GetNamespace() ||
		slices.Contains(w.GetAuthorizationPolicies(), Name(p))
}

// Applying returns those of the policies that apply to a workload, sorted by
// name. Like ztunnel, it ignores a listed name that is not among them.
func Applying(policies iter.Seq[*security.Authorization], w *workload.Workload) (applying []*security.Authorization) {
	for p := range policies {
		if Applies(p, w) {
			applying = append(applying, p)
		}
	}
	slices.SortFunc(applying, func(a, b *security.Authorization) int { return strings.Compare(Name(a), Name(b)) })
	return applying
}

// Decide judges a connection by the policies that apply to its destination. Any
// DENY that matches refuses it. Otherwise it needs an ALLOW that matches, unless
// there is no ALLOW at all.
func Decide(applying []*security.Authorization, c Connection) Verdict {
	v := Verdict{Allowed: true}
	for _, p := range applying {
		switch {
		case p.GetDryRun():
		case p.GetAction() == security.Action_DENY:
			if c.matches(p) {
				return Verdict{Policy: p}
			}
		case v.Policy == nil:
			if v.Allowed = c.matches(p); v.Allowed {
				v.Policy = p
			}
		}
	}
	return v
}

func (c Connection) matches(p *security.Authorization) bool {
	fails := func(r *security.Rules) bool {
		return len(r.GetMatches()) > 0 && !slices.ContainsFunc(r.GetMatches(), c.satisfies)
	}
	return slices.ContainsFunc(p.GetGroups(), func(g *security.Group) bool { return !slices.ContainsFunc(g.GetRules(), fails) })
}

func (c Connection) satisfies(m *security.Match) bool {
	principal, known := "", c.From != Identity{}
	if len(m.GetPrincipals())+len(m.GetNotPrincipals()) > 0 {
		principal = c.From.Principal()
	}
	var t matchResult
	check(&t, m.GetDestinationPorts(), m.GetNotDestinationPorts(), func(port uint32) bool { return uint16(port) == uint16(c.Port) })
	check(&t, m.GetDestinationIps(), m.GetNotDestinationIps(), func(a *security.Address) bool { return Range(a).Contains(c.IP) })
	check(&t, m.GetSourceIps(), m.GetNotSourceIps(), func(a *security.Address) bool { return Range(a).Contains(c.SourceIP) })
	check(&t, m.GetNamespaces(), m.GetNotNamespaces(), func(s *security.StringMatch) bool { return fits(s, c.From.Namespace) })
	check(&t, m.GetPrincipals(), m.GetNotPrincipals(), func(s *security.StringMatch) bool { return known && fits(s, principal) })
	check(&t, m.GetServiceAccounts(), m.GetNotServiceAccounts(), func(a *security.ServiceAccountMatch) bool {
		return known && a.GetNamespace() == c.From.Namespace && a.GetServiceAccount() == c.From.ServiceAccount
	})
	return t.constrained && !t.failed
}

// A matchResult sums up the fields of one match. One with no field never matches.
type matchResult struct{ constrained, failed bool }

func check[T any](t *matchResult, values, notValues []T, hit func(T) bool) {
	t.constrained = t.constrained || len(values)+len(notValues) > 0
	t.failed = t.failed || len(values) > 0 && !slices.ContainsFunc(values, hit) || slices.ContainsFunc(notValues, hit)
}

// Range returns the addresses that a policy's Address stands for.
func Range(a *security.Address) netip.Prefix {
	ip, _ := netip.AddrFromSlice(a.GetAddress())
	return netip.PrefixFrom(ip, int(a.GetLength()))
}

func fits(m *security.StringMatch, s string) bool {
	switch m := m.GetMatchType().(type) {
	case *security.StringMatch_Exact:
		return s == m.Exact
	case *security.StringMatch_Prefix:
		return strings.HasPrefix(s, m.Prefix)
	case *security.StringMatch_Suffix:
		return strings.HasSuffix(s, m.Suffix)
	case *security.StringMatch_Presence:
		return s != ""
	default:
		return false
	}
}
