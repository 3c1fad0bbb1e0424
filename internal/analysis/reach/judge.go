package reach

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	allowed     = ambitv1.Verdict_VERDICT_ALLOWED
	denied      = ambitv1.Verdict_VERDICT_DENIED
	unreachable = ambitv1.Verdict_VERDICT_UNREACHABLE
	undecided   = ambitv1.Verdict_VERDICT_UNDECIDED
	partial     = ambitv1.Verdict_VERDICT_PARTIAL
)

// MaxWork bounds the comparisons of one request to a few seconds' worth.
const MaxWork = 30_000_000

// Work counts the comparisons of one request.
type Work struct {
	ctx  context.Context
	done int
}

// NewWork returns a count of none, which also ends with ctx.
func NewWork(ctx context.Context) *Work { return &Work{ctx: ctx} }

// Add reports whether so many more may be made.
func (w *Work) Add(n int) bool {
	w.done += n
	return w.done <= MaxWork && w.ctx.Err() == nil
}

// Known reports whether an address is that of a real workload.
func Known(ip netip.Addr) bool { return ip.IsValid() && !declared.MadeUp(ip) }

// A ruling is the verdict on one hop.
type ruling struct {
	verdict ambitv1.Verdict
	// brief is a few words on why.
	brief string
	conn  access.Connection
	// policy is the one that matched at a ztunnel, or nil.
	policy *security.Authorization
	// unmatched says that no ALLOW matches.
	unmatched bool
}

// judge rules on a hop of a caller's connection to a port.
func (m *Mesh) judge(c Caller, h Hop, port uint32, work *Work) ruling {
	r := ruling{verdict: allowed, conn: access.Connection{SourceIP: sameFamily(c.ips, h.IP), IP: h.IP, Port: port}}
	if h.Port != 0 {
		r.conn.Port = h.Port
	}
	if h.From != nil {
		c, r.conn.SourceIP = Caller{Identity: h.From.Identity}, h.Source()
	}
	if h.MTLS {
		r.conn.From = c.Identity
	}
	switch {
	case h.Judged:
		m.judgeAtZtunnel(&r, h, work)
	case h.internal:
		r.brief = "it stays inside the pod"
	case h.To == nil:
		r.brief = "it leaves the mesh"
	case h.waypoint, h.To.Proxy.IsEnvoy():
		r.brief = "no policy applies at its Envoy"
	case h.To.Proxy == Ztunnel:
		r.brief = "plaintext bypasses its ztunnel"
	default:
		r.brief = "it is not in the mesh"
	}
	switch {
	case r.verdict == denied && h.From == nil && sharesHost(c, h.To):
		r.verdict, r.brief = undecided, "a process of kubelet's user on the same node bypasses ztunnel; for others "+r.brief
	case r.verdict != allowed:
	case h.Unknown != "":
		r.verdict, r.brief = undecided, h.Unknown
	case len(h.Envoy) > 0:
		r.verdict, r.brief = undecided, "an Envoy decides, by "+someKeys(h.Envoy)
	}
	return r
}

// sharesHost reports whether a caller uses the network of a node on which a group has a pod.
func sharesHost(c Caller, g *Group) bool {
	if c.group == nil || !c.group.hostNetwork() {
		return false
	}
	nodes := map[string]bool{}
	for _, member := range c.pods {
		nodes[member.Node] = true
	}
	return slices.ContainsFunc(g.Pods, func(member Member) bool { return nodes[member.Node] })
}

func (m *Mesh) judgeAtZtunnel(r *ruling, h Hop, work *Work) {
	policies, cost := h.Policies.Policies(), h.Policies.Cost()
	var first access.Verdict
	tried := r.conn
	for i, source := range candidates(r.conn.SourceIP, h.Policies.Sources(), r.conn.IP) {
		for j, ip := range candidates(r.conn.IP, h.Policies.Destinations(), r.conn.IP) {
			if tried.SourceIP, tried.IP = source, ip; !work.Add(cost) {
				return
			}
			if v := access.Decide(policies, tried); i+j == 0 {
				first = v
			} else if v.Allowed != first.Allowed {
				r.verdict, r.brief = undecided, "it depends on an address that is not known, which its policies match by range"
				return
			}
		}
	}
	r.policy = first.Policy
	switch from := r.conn.From.TrustDomain; {
	case from != "" && from != h.To.Identity.TrustDomain:
		r.verdict, r.policy, r.brief = denied, nil, "ztunnel takes callers only from the trust domain "+h.To.Identity.TrustDomain
	case first.Policy != nil:
		if r.brief = policyName(m.sourceOf(first.Policy, h.To)); !first.Allowed {
			r.verdict, r.brief = denied, r.brief+" denies it"
		}
	case first.Allowed:
		r.brief = "no ALLOW policy applies"
	default:
		r.verdict, r.unmatched, r.brief = denied, true, "no ALLOW policy matches"
	}
}

// candidates returns an address if it is known, and otherwise one of each span that some ranges
// tell apart. Those are of the family of like.
func candidates(ip netip.Addr, ranges []netip.Prefix, like netip.Addr) []netip.Addr {
	if Known(ip) || len(ranges) == 0 {
		return []netip.Addr{ip}
	}
	ips := []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}
	for _, r := range ranges {
		ips = appendBounds(ips, r)
	}
	return slices.DeleteFunc(ips, func(ip netip.Addr) bool { return ip.Is6() != like.Is6() })
}

func policyName(key fact.Key) string {
	if key.Name == "" {
		return "a " + string(key.Kind) + " that is over a budget"
	}
	return key.String()
}

func someKeys(keys []fact.Key) string {
	var names []string
	for _, key := range keys {
		names = append(names, policyName(key))
	}
	return some(names, 3)
}

// some lists the first few texts, and counts the rest.
func some(texts []string, most int) string {
	if len(texts) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(texts[:most], ", "), len(texts)-most)
	}
	return strings.Join(texts, ", ")
}

// Admits judges the last hop alone: a call by one group straight to a port of another. It also
// returns the policy that decides at a ztunnel, if one does.
func (m *Mesh) Admits(from, to *Group, port uint32) (v ambitv1.Verdict, policy string) {
	way := m.arrive(Way{}, nil, to, addressOf(to, netip.Addr{}), port, from.Proxy != NoProxy && to.tunnel)
	if way.Failure != "" {
		return unreachable, ""
	}
	r := m.judge(callerOf(from, from.Pods), way.Hops[0], port, NewWork(context.Background()))
	if r.policy != nil {
		policy = policyName(m.sourceOf(r.policy, to))
	}
	return r.verdict, policy
}

// combine returns the verdict on connections of which some have one verdict and some another.
func combine(a, b ambitv1.Verdict) ambitv1.Verdict {
	switch refused := func(v ambitv1.Verdict) bool { return v == denied || v == unreachable }; {
	case a == b, b == 0:
		return a
	case a == 0:
		return b
	case refused(a) && refused(b):
		return denied
	case refused(a), refused(b), a == partial, b == partial:
		return partial
	default:
		return undecided
	}
}

// openness orders verdicts, from none to allowed.
func openness(v ambitv1.Verdict) int {
	return slices.Index([]ambitv1.Verdict{unreachable, denied, partial, undecided, allowed}, v)
}
