package reach

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/internal/base/spell"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// mostValues bounds the values of one field that are quoted, and mostFields the fields of a rule.
const mostValues, mostFields = 5, 12

// rulesOf returns a policy's rules as they are written, and what each is served as.
func (m *Mesh) rulesOf(key fact.Key) ([]fact.Rule, [][]*security.Group) {
	p, ok := m.Written(key).(*fact.AuthorizationPolicy)
	if !ok {
		return nil, nil
	}
	if m.written.rules[key] == nil {
		m.written.rules[key] = pushgen.RuleGroups(m.opts, m.Config, key, p)
	}
	return p.Rules, m.written.rules[key]
}

// matchingRule returns the first rule of a policy that matches a connection, or nil.
func (m *Mesh) matchingRule(key fact.Key, c access.Connection) *ambitv1.CanRule {
	rules, served := m.rulesOf(key)
	for i, groups := range served {
		if slices.ContainsFunc(groups, func(g *security.Group) bool { return len(c.Misses(g)) == 0 }) {
			return &ambitv1.CanRule{Policy: key.String(), Index: uint32(i), Text: ruleText(rules[i])}
		}
	}
	return nil
}

// nearestMiss returns the rule of some ALLOW policies that comes closest to matching a connection,
// or nil if they have none. called is the port of the service, or 0.
func (m *Mesh) nearestMiss(allows []fact.Key, c access.Connection, called uint32) (nearest *ambitv1.CanRule) {
	best := 0
	for _, key := range allows {
		rules, served := m.rulesOf(key)
		for i, groups := range served {
			consider := func(distance int, misses func() []string) {
				if nearest == nil || distance < best {
					best, nearest = distance, &ambitv1.CanRule{Policy: key.String(), Index: uint32(i), Text: ruleText(rules[i]), Misses: misses()}
				}
			}
			if len(groups) == 0 {
				consider(missWeight+missWeight/2, func() []string { return []string{whyLeftOut(rules[i])} })
			}
			for _, g := range groups {
				misses := c.Misses(g)
				consider(distanceOf(misses, c), func() (texts []string) {
					for _, miss := range misses {
						texts = append(texts, missText(miss, c, called))
					}
					return texts
				})
			}
		}
	}
	return nearest
}

const missWeight = 1000

// distanceOf ranks a rule by how many fields miss. Among equals, one that names the caller comes
// first, and then one that nearly does.
func distanceOf(misses []access.Miss, c access.Connection) (distance int) {
	for _, miss := range misses {
		if distance += missWeight; miss.Attribute != access.Caller {
			continue
		}
		edits := missWeight - 1
		for _, value := range miss.Values[:min(len(miss.Values), 64)] {
			for _, own := range []string{c.From.Principal(), c.From.Namespace, c.From.Namespace + "/" + c.From.ServiceAccount} {
				edits = min(edits, 1+spell.Distance(value, own))
			}
		}
		if edits > 3 {
			edits += missWeight / 2 // it is about someone else
		}
		distance += edits
	}
	return distance
}

func missText(miss access.Miss, c access.Connection, called uint32) string {
	if miss.Field == "" {
		return "it has an item that matches nothing"
	}
	var is string
	switch miss.Attribute {
	case access.Caller:
		is = "the caller is " + cmp.Or(c.From.Principal(), "plaintext, which has no identity")
	case access.SourceIP:
		if is = "the caller's address is not known"; Known(c.SourceIP) {
			is = "the caller's address is " + c.SourceIP.String()
		}
	case access.DestinationIP:
		if is = "the workload's address is not known"; Known(c.IP) {
			is = "the workload's address is " + c.IP.String()
		}
	default:
		if is = fmt.Sprint("the port is ", c.Port); called != c.Port && slices.Contains(miss.Values, fmt.Sprint(called)) {
			is += fmt.Sprintf(": ztunnel sees the pod's port, not the Service's %d", called)
		}
	}
	return fmt.Sprintf("%s is %s, and %s", miss.Field, values(miss.Values), is)
}

// fieldNames has the fields of a source or an operation that ztunnel can check, by attribute.
var fieldNames = map[string]string{
	fact.DestinationPort: "ports", fact.DestinationIP: fact.DestinationIP, fact.SourceIP: "ipBlocks", fact.SourceNamespace: "namespaces",
	fact.SourcePrincipal: "principals", fact.SourceServiceAccount: "serviceAccounts", fact.SourceTrustDomain: "trustDomains",
}

func whyLeftOut(rule fact.Rule) string {
	var unsupported []string
	for _, clause := range rule {
		for _, c := range slices.Concat(clause...) {
			if fieldNames[c.Attribute] == "" && !slices.Contains(unsupported, c.Attribute) && len(unsupported) < mostFields {
				unsupported = append(unsupported, c.Attribute)
			}
		}
	}
	if len(unsupported) == 0 {
		return "it cannot be given to ztunnel, so it allows nothing"
	}
	return fmt.Sprintf("it uses %.300s, which ztunnel cannot check, so it allows nothing", strings.Join(unsupported, ", "))
}

func values(list []string) string { return fmt.Sprintf("[%.600s]", some(list, mostValues)) }

// ruleText returns a rule in the words of its object.
func ruleText(rule fact.Rule) string {
	var clauses []string
	fields := 0
	for _, clause := range rule {
		var terms []string
		for _, term := range clause {
			var conditions []string
			for _, c := range term {
				name := cmp.Or(fieldNames[c.Attribute], c.Attribute)
				is, isNot := name, "not"+strings.ToUpper(name[:min(len(name), 1)])+name[min(len(name), 1):]
				if c.When {
					is, isNot = fmt.Sprintf("when %.100s in", c.Attribute), fmt.Sprintf("when %.100s not in", c.Attribute)
				}
				if len(c.Values) > 0 {
					conditions = append(conditions, is+" "+values(c.Values))
				}
				if len(c.NotValues) > 0 {
					conditions = append(conditions, isNot+" "+values(c.NotValues))
				}
			}
			if fields += 1 + len(conditions); fields > 2*mostFields {
				return strings.Join(append(clauses, strings.Join(append(terms, "..."), " or ")), "; ")
			}
			terms = append(terms, cmp.Or(strings.Join(conditions, " and "), "{}"))
		}
		clauses = append(clauses, strings.Join(terms, " or "))
	}
	return cmp.Or(strings.Join(clauses, "; "), "every connection")
}

// describe returns a hop with the reasons for its verdict. called is the port of the service, or 0.
func (m *Mesh) describe(h Hop, r ruling, called uint32) *ambitv1.CanHop {
	out := &ambitv1.CanHop{To: "an address outside the mesh", Port: r.conn.Port, Identity: r.conn.From.Principal(), Verdict: r.verdict, Reason: r.brief}
	if h.To != nil {
		out.To = h.To.title()
	} else if h.Unknown != "" {
		out.To = "the target"
	}
	for _, key := range h.Envoy[:min(len(h.Envoy), maxRows)] {
		out.EnvoyPolicies = append(out.EnvoyPolicies, policyName(key))
	}
	switch {
	case r.verdict == undecided:
	case r.policy != nil:
		key := m.sourceOf(r.policy, h.To)
		out.Policy, out.Rule = policyName(key), m.matchingRule(key, r.conn)
		if key.Kind == fact.KindPeerAuthentication {
			out.Reason = "its ztunnel refuses plaintext: " + out.Policy + " requires mTLS"
		} else if r.verdict == allowed {
			out.Reason = "its ztunnel allows it, by " + out.Policy
		} else {
			out.Reason = "its ztunnel denies it, by " + out.Policy
		}
	case r.unmatched:
		var allows []fact.Key
		for _, p := range h.Policies.Policies() {
			if p.GetAction() == security.Action_ALLOW {
				allows = append(allows, pushgen.SourceOf(p))
			}
		}
		out.Reason = "its ztunnel denies it: no rule matches in " + someKeys(allows)
		if out.NearestMiss = m.nearestMiss(allows, r.conn, called); out.NearestMiss == nil {
			out.Reason = "its ztunnel denies it: nothing is allowed by " + someKeys(allows)
		}
	case h.Judged && r.verdict == allowed:
		out.Reason = "its ztunnel allows it: no DENY policy matches, and no ALLOW policy applies"
	case h.waypoint:
		out.Reason = "no AuthorizationPolicy targets it or the service; its routes are not judged"
	case r.verdict == allowed && h.To != nil && h.To.Proxy == NoProxy && !h.internal:
		out.Reason = "it is not in the mesh, so no policy is enforced"
	}
	return out
}
