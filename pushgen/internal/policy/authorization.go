// Package policy converts Istio's security policies into the Authorizations that
// ztunnel enforces. Its functions are pure.
//
// By default the result is istiod's, quirks included, and each quirk is reported.
// A strict conversion enforces what a policy says wherever ztunnel can express
// it, and fails closed elsewhere.
package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A Converter converts the policies of one mesh.
type Converter struct {
	Root   string // the root namespace
	Strict bool
}

// Enforced reports whether ztunnel is given the policy at all.
func Enforced(p *fact.AuthorizationPolicy) bool {
	return !p.DryRun && (p.Action == fact.Allow || p.Action == fact.Deny)
}

// Authorization converts an AuthorizationPolicy. The result is nil for one that
// is not enforced.
func (c Converter) Authorization(key fact.Key, p *fact.AuthorizationPolicy) (*security.Authorization, []fact.Finding) {
	v := conversion{Converter: c, key: key, deny: p.Action == fact.Deny}
	if p.DryRun {
		v.report("policy-not-enforced", "It is a dry run, which ztunnel is not given: it is neither enforced nor logged.",
			"Remove the annotation istio.io/dry-run, or attach the policy to a waypoint with targetRefs.")
		return nil, v.findings
	}
	if !Enforced(p) {
		v.report("policy-not-enforced", fmt.Sprintf("ztunnel has no action %s, so the policy has no effect.", p.Action),
			"Attach it to a waypoint with targetRefs.")
		return nil, v.findings
	}

	out := &security.Authorization{Name: key.Name, Namespace: key.Namespace, Scope: v.scope(p.Selector)}
	if v.deny {
		out.Action = security.Action_DENY
	}
	for i, rule := range p.Rules {
		v.rule = i
		out.Groups = append(out.Groups, v.groups(rule)...)
	}
	return out, v.findings
}

// A conversion is the work on one AuthorizationPolicy.
type conversion struct {
	Converter
	key      fact.Key
	deny     bool
	rule     int // the index of the rule at hand
	findings []fact.Finding
}

func (v *conversion) report(code, effect, fix string) {
	if f := (fact.Finding{Code: code, Object: v.key.String(), Effect: effect, Fix: fix}); !slices.Contains(v.findings, f) {
		v.findings = append(v.findings, f)
	}
}

func (v *conversion) reportRule(code, effect, fix string) {
	v.report(code, fmt.Sprintf("rules[%d] %s", v.rule, effect), fix)
}

func (v *conversion) scope(s fact.Selector) security.Scope {
	switch {
	case s.HasLabels:
		if s.Labels.Empty() {
			v.report("empty-selector", `Its "matchLabels: {}" attaches it to every workload in reach, whereas "selector: {}" would attach it to none.`,
				"Remove the selector to cover them all, or give it labels.")
		}
		return security.Scope_WORKLOAD_SELECTOR
	case s.Present && !v.Strict:
		v.report("empty-selector", `Its "selector: {}" attaches it to no workload, so it is not enforced.`,
			"Remove the selector, or run with --strict-policy.")
		return security.Scope_WORKLOAD_SELECTOR
	case v.key.Namespace == v.Root:
		return security.Scope_GLOBAL
	default:
		return security.Scope_NAMESPACE
	}
}

// groups converts one rule. That gives one group, or none if the rule is left
// out, or under a strict conversion several that are alternatives.
func (v *conversion) groups(rule fact.Rule) []*security.Group {
	groups := []*security.Group{{}}
	var unsupported []string
	dead := false
	for _, clause := range rule {
		terms := make([]term, len(clause))
		for i, t := range clause {
			terms[i] = v.term(t)
			if !v.deny && !slices.ContainsFunc(t, hasValues) {
				v.reportRule("empty-item", "has an item with no condition. ztunnel never matches such an item, so it allows nothing.",
					"Give the item a condition, or remove the whole from, to or when to match everything.")
			}
			unsupported = append(unsupported, terms[i].unsupported...)
		}
		dead = dead || slices.ContainsFunc(terms, term.empty)
		groups = and(groups, v.alternatives(terms))
	}
	v.reportUnsupported(unsupported, dead)
	if len(unsupported) > 0 && !v.deny {
		return nil
	}
	return groups
}

func hasValues(c fact.Condition) bool { return len(c.Values)+len(c.NotValues) > 0 }

// alternatives returns the ways in which a clause can hold, each a list of Rules
// that must all match. There are none for a clause that can never hold.
func (v *conversion) alternatives(terms []term) (ways [][]*security.Rules) {
	anyOf := &security.Rules{}
	for _, t := range terms {
		switch {
		case v.Strict && v.deny && t.empty():
			return [][]*security.Rules{nil} // what cannot be checked counts as matching
		case v.Strict && !v.deny && t.widened:
		case t.also != nil:
			ways = append(ways, []*security.Rules{{Matches: []*security.Match{t.match}}, {Matches: []*security.Match{t.also}}})
		default:
			anyOf.Matches = append(anyOf.Matches, t.match)
		}
	}
	if len(anyOf.Matches) > 0 {
		ways = append(ways, []*security.Rules{anyOf})
	}
	return ways
}

// and extends each group with each way.
func and(groups []*security.Group, ways [][]*security.Rules) (product []*security.Group) {
	for _, g := range groups {
		for _, rules := range ways {
			product = append(product, &security.Group{Rules: slices.Concat(g.Rules, rules)})
		}
	}
	return product
}

// reportUnsupported says what became of a rule that ztunnel cannot check in
// full. dead says that one of its terms has nothing left to check.
func (v *conversion) reportUnsupported(attributes []string, dead bool) {
	slices.Sort(attributes)
	uses := "uses " + strings.Join(slices.Compact(attributes), ", ") + ", which ztunnel cannot check"
	const useWaypoint = "Attach the policy to a waypoint with targetRefs, or keep to ports, addresses and identities."
	switch {
	case v.deny && dead && !v.Strict:
		if len(attributes) == 0 {
			uses = "has an item with no condition that ztunnel is given"
		}
		v.reportRule("deny-has-no-effect", uses+". That item never matches, so it has no effect: what it describes is not denied.",
			useWaypoint+" With --strict-policy the rule denies whatever its other conditions match.")
	case len(attributes) == 0:
	case v.deny:
		v.reportRule("unsupported-attribute", uses+". It is enforced without that, so it denies more than it says.", useWaypoint)
	default:
		v.reportRule("unsupported-attribute", uses+". The whole rule is left out, so it has no effect and allows nothing.", useWaypoint)
	}
}
