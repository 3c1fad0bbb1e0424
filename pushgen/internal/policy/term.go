package policy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A term is a converted fact.Term.
type term struct {
	match *security.Match
	// also, if not nil, must hold as well as match.
	also *security.Match
	// unsupported has the attributes that were left out because ztunnel cannot see them.
	unsupported []string
	// widened says that leaving out a value made the term match more than it says.
	widened bool
}

// empty reports whether nothing is left to check. ztunnel never matches such a term.
func (t term) empty() bool { return proto.Size(t.match) == 0 }

func (v *conversion) term(conditions fact.Term) term {
	t := term{match: &security.Match{}}
	m := t.match
	for _, c := range conditions {
		switch {
		case c.Attribute == fact.DestinationPort:
			m.DestinationPorts, m.NotDestinationPorts = parsed(v, &t, c, parsePort)
		case c.Attribute == fact.DestinationIP:
			m.DestinationIps, m.NotDestinationIps = parsed(v, &t, c, parseRange)
		case c.Attribute == fact.SourceIP:
			m.SourceIps, m.NotSourceIps = parsed(v, &t, c, parseRange)
		case c.Attribute == fact.SourceNamespace:
			m.Namespaces, m.NotNamespaces = parsed(v, &t, c, parsePattern)
		case c.Attribute == fact.SourcePrincipal:
			m.Principals, m.NotPrincipals = parsed(v, &t, c, parsePattern)
			v.reportUnmatchable(c, `Leave out "spiffe://", and use * only at the start or the end.`, func(text string) bool {
				return strings.HasPrefix(text, "spiffe://") || strings.Contains(text, "/*/")
			})
		case c.Attribute == fact.SourceServiceAccount && (!c.When || v.Strict):
			m.ServiceAccounts, m.NotServiceAccounts = parsed(v, &t, c, v.parseAccount)
			v.reportUnmatchable(c, "Name each account, or use namespaces.", func(text string) bool { return strings.Contains(text, "*") })
		case c.Attribute == fact.SourceTrustDomain && v.Strict:
			v.addTrustDomains(&t, c)
		case c.Attribute == fact.SourceTrustDomain && !c.When:
			v.reportRule("trust-domain-dropped", "has trustDomains or notTrustDomains, which ztunnel is not given. "+
				"The rest of that source matches callers of every trust domain, and if there is no rest it matches nobody.",
				`Use principals such as "example.org/*", or run with --strict-policy.`)
		default:
			t.unsupported = append(t.unsupported, c.Attribute)
		}
	}
	return t
}

// reportUnmatchable reports the values that are sent as written, but that no identity has.
func (v *conversion) reportUnmatchable(c fact.Condition, fix string, unmatchable func(string) bool) {
	for _, text := range slices.Concat(c.Values, c.NotValues) {
		if unmatchable(text) {
			v.reportRule("invalid-value", fmt.Sprintf("has the %s value %q, which is taken literally and so matches no caller.", c.Attribute, text), fix)
		}
	}
}

// addTrustDomains expresses trust domains as principals. A source's principals
// come before its trust domains, so they are in the match already.
func (v *conversion) addTrustDomains(t *term, c fact.Condition) {
	domains, notDomains := parsed(v, t, c, parseTrustDomain)
	t.match.NotPrincipals = append(t.match.NotPrincipals, notDomains...)
	if len(t.match.Principals) == 0 {
		t.match.Principals = domains
	} else if len(domains) > 0 {
		t.also = &security.Match{Principals: domains}
	}
	if v.deny && len(domains) < len(c.Values) { // the one left out must be denied too
		if t.also == nil && slices.Equal(t.match.Principals, domains) {
			t.match.Principals = nil
		}
		t.also = nil
	}
}

// parsed converts both lists of a condition, and reports the values that it must skip.
func parsed[T any](v *conversion, t *term, c fact.Condition, parse func(string) (T, bool)) (values, notValues []T) {
	var skipped []string
	convert := func(texts []string) (out []T) {
		for _, text := range texts {
			if value, ok := parse(text); ok {
				out = append(out, value)
			} else {
				skipped = append(skipped, text)
			}
		}
		return out
	}
	values, notValues = convert(c.Values), convert(c.NotValues)
	if len(skipped) == 0 {
		return values, notValues
	}
	widened := len(values) == 0 && len(c.Values) > 0 || len(notValues) < len(c.NotValues)
	t.widened = t.widened || widened

	effect := "The other values still apply."
	switch {
	case widened && v.Strict && !v.deny:
		effect = "The item therefore allows nothing."
	case widened && v.Strict:
		effect = "The item therefore denies more than it says."
	case widened:
		effect = "The item therefore matches more than it says, or nothing at all if it has no other condition."
	}
	v.reportRule("invalid-value", fmt.Sprintf("has the %s values %q, which cannot be used and are skipped. %s", c.Attribute, skipped, effect),
		"Give ports as single numbers up to 65535, addresses as IPs or CIDRs, and trust domains with no leading *.")
	return values, notValues
}

func parsePort(text string) (uint32, bool) {
	port, err := strconv.ParseUint(text, 10, 16)
	return uint32(port), err == nil
}

func parseRange(text string) (*security.Address, bool) {
	prefix, err := fact.ParsePrefix(text)
	return &security.Address{Address: prefix.Addr().AsSlice(), Length: uint32(prefix.Bits())}, err == nil
}

func parsePattern(text string) (*security.StringMatch, bool) {
	m := &security.StringMatch{}
	if text == "*" {
		m.MatchType = &security.StringMatch_Presence{}
	} else if suffix, ok := strings.CutPrefix(text, "*"); ok {
		m.MatchType = &security.StringMatch_Suffix{Suffix: suffix}
	} else if prefix, ok := strings.CutSuffix(text, "*"); ok {
		m.MatchType = &security.StringMatch_Prefix{Prefix: prefix}
	} else {
		m.MatchType = &security.StringMatch_Exact{Exact: text}
	}
	return m, true
}

// parseTrustDomain returns a pattern for the principals of a trust domain. There
// is none for a domain that is given by its suffix.
func parseTrustDomain(text string) (*security.StringMatch, bool) {
	switch {
	case text != "*" && strings.HasPrefix(text, "*"):
		return nil, false
	case strings.HasSuffix(text, "*"):
		return parsePattern(text)
	default:
		return parsePattern(text + "/*")
	}
}

func (v *conversion) parseAccount(text string) (*security.ServiceAccountMatch, bool) {
	namespace, account, qualified := strings.Cut(text, "/")
	if !qualified {
		namespace, account = v.key.Namespace, text
	}
	return &security.ServiceAccountMatch{Namespace: namespace, ServiceAccount: account}, true
}
