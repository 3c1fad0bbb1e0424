package policy

import (
	"fmt"
	"slices"

	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// istiodRule converts one rule as istiod does. That gives one group, or none if
// the rule is left out.
func (v *conversion) istiodRule(r fact.Rule) []*security.Group {
	group := &security.Group{}
	var unsupported []string
	for _, clause := range r {
		anyOf := &security.Rules{}
		for _, conditions := range clause {
			match, left := v.istiodTerm(conditions)
			v.reportEmptyItem(conditions)
			anyOf.Matches, unsupported = append(anyOf.Matches, match), append(unsupported, left...)
		}
		group.Rules = append(group.Rules, anyOf)
	}
	if v.deny && slices.ContainsFunc(group.Rules, func(r *security.Rules) bool { return slices.ContainsFunc(r.Matches, isEmpty) }) {
		cause := "has an item with no condition that ztunnel is given"
		if len(unsupported) > 0 {
			cause = uses(unsupported)
		}
		v.reportRule(CodeNoEffect, cause+". That item never matches, so it has no effect: what it describes is not denied.", useWaypoint)
	} else if v.reportUnsupported(unsupported); len(unsupported) > 0 && !v.deny {
		return nil
	}
	return []*security.Group{group}
}

// istiodTerm also returns the attributes that istiod takes ztunnel not to see.
func (v *conversion) istiodTerm(conditions fact.Term) (m *security.Match, unsupported []string) {
	m = &security.Match{}
	for _, c := range conditions {
		switch {
		case c.Attribute == fact.DestinationPort:
			m.DestinationPorts, m.NotDestinationPorts = skipInvalid(v, c, parsePort)
		case c.Attribute == fact.DestinationIP:
			m.DestinationIps, m.NotDestinationIps = skipInvalid(v, c, parseBlock)
			v.reportUnmatchable(c, func(text string) bool { return !isMapped(text) })
		case c.Attribute == fact.SourceIP:
			m.SourceIps, m.NotSourceIps = skipInvalid(v, c, parseBlock)
			v.reportUnmatchable(c, func(text string) bool { return !isMapped(text) })
		case c.Attribute == fact.SourceNamespace:
			m.Namespaces, m.NotNamespaces = patterns(c.Values), patterns(c.NotValues)
			v.reportUnmatchable(c, isNamespacePattern)
		case c.Attribute == fact.SourcePrincipal:
			m.Principals, m.NotPrincipals = patterns(c.Values), patterns(c.NotValues)
			v.reportUnmatchable(c, isPrincipalPattern)
			v.reportOtherNames(c.Values, v.deny)
			v.reportOtherNames(c.NotValues, !v.deny)
		case c.Attribute == fact.SourceServiceAccount && !c.When:
			m.ServiceAccounts, m.NotServiceAccounts = v.accounts(c.Values), v.accounts(c.NotValues)
			v.reportUnmatchable(c, isAccount)
		case c.Attribute == fact.SourceTrustDomain && !c.When:
			v.reportRule("trust-domain-dropped", "has trustDomains or notTrustDomains, which ztunnel is not given. "+
				"The rest of that source matches callers of every trust domain, and if there is no rest it matches nobody.",
				`Use principals such as "example.org/*", or run with --strict-policy.`)
		default:
			unsupported = append(unsupported, c.Attribute)
		}
	}
	return m, unsupported
}

// reportUnmatchable reports the values that are sent as written, but that no caller has.
func (v *conversion) reportUnmatchable(c fact.Condition, matchable func(string) bool) {
	if bad := slices.DeleteFunc(slices.Concat(c.Values, c.NotValues), matchable); len(bad) > 0 {
		v.reportRule("invalid-value", fmt.Sprintf("has the %s values %s. Each is taken literally, and so matches no caller.", c.Attribute, some(bad)),
			fixes[c.Attribute])
	}
}

// skipInvalid converts both lists of a condition, and reports the values that it skips.
func skipInvalid[T any](v *conversion, c fact.Condition, parse func(string) (T, bool)) (values, notValues []T) {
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
	if values, notValues = convert(c.Values), convert(c.NotValues); len(skipped) > 0 {
		effect := "The other values still apply."
		if len(values) == 0 && len(c.Values) > 0 || len(notValues) < len(c.NotValues) {
			effect = "The item therefore matches more than it says, or nothing at all if it has no other condition."
		}
		v.reportRule("invalid-value", fmt.Sprintf("has the %s values %s, which cannot be used and are skipped. %s", c.Attribute, some(skipped), effect),
			fixes[c.Attribute])
	}
	return values, notValues
}
