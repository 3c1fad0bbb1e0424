// Package policy converts Istio's security policies into the Authorizations that
// ztunnel enforces. Its functions are pure.
//
// A strict conversion enforces what a policy says wherever ztunnel can express
// it, and fails closed elsewhere. It reports each place where it departs from
// istiod. The other conversion is istiod's, quirks included, and reports each quirk.
package policy

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	// maxGrowth bounds the bytes that port ranges and copies of conditions add to one policy.
	maxGrowth = 1 << 20

	// codeAsWritten is the code for a correct policy that istiod does not enforce as written.
	codeAsWritten = "enforced-as-written"
	// CodeUnsupported is for a policy with an attribute that only an Envoy can match.
	CodeUnsupported = "unsupported-attribute"
	// CodeNoEffect is for a DENY rule that istiod's conversion leaves with nothing to match.
	CodeNoEffect = "deny-has-no-effect"
	// CodeCustom is for a policy whose action only an Envoy can take.
	CodeCustom = "custom-action"
	// fixAsWritten is the fix of such a finding.
	fixAsWritten = "Check that no caller relies on getting in."

	useWaypoint = "Attach the policy to a waypoint with targetRefs, or keep to ports, addresses and identities."
)

// A Converter converts the policies of one mesh.
type Converter struct {
	Root string // the root namespace
	// TrustDomain is the mesh's own, and Aliases are its other names.
	TrustDomain string
	Aliases     []string
	Strict      bool
}

// Decides reports whether a policy can refuse a request, at whichever proxy enforces it.
func Decides(p *fact.AuthorizationPolicy) bool { return !p.DryRun && p.Action != fact.Audit }

// Enforced reports whether ztunnel is given the policy at all.
func (c Converter) Enforced(p *fact.AuthorizationPolicy) bool {
	return Decides(p) && len(p.Targets) == 0 && (c.Strict || p.Action == fact.Allow || p.Action == fact.Deny)
}

// WhyNotEnforced says why a policy covers none of the workloads that its selector
// matches, or is "" if it covers them.
func (c Converter) WhyNotEnforced(p *fact.AuthorizationPolicy) string {
	switch {
	case p.DryRun:
		return "it is a dry run"
	case len(p.Targets) > 0:
		return "it is for a waypoint or a gateway"
	case !c.Enforced(p):
		return "ztunnel has no such action"
	case c.selectsNothing(p.Selector):
		return "its selector has no matchLabels, so it selects nothing"
	default:
		return ""
	}
}

// selectsNothing reports whether s is a "selector: {}" that is read as istiod reads it.
func (c Converter) selectsNothing(s fact.Selector) bool {
	return s.Present && !s.HasLabels && !c.Strict
}

// Authorization converts an AuthorizationPolicy. The result is nil for one that
// is not enforced.
func (c Converter) Authorization(key fact.Key, p *fact.AuthorizationPolicy) (*security.Authorization, []fact.Finding) {
	v := conversion{Converter: c, key: key, deny: p.Action != fact.Allow, growth: maxGrowth}
	if !c.Enforced(p) {
		v.reportNotEnforced(p)
		return nil, v.findings
	}
	if p.BadDryRun != "" {
		v.report(fact.Finding{
			Code:   "invalid-value",
			Effect: "Its annotation istio.io/dry-run is " + p.BadDryRun + ", which is not a boolean, so it is enforced.",
			Fix:    `Set the annotation to "true", or remove it.`,
		})
	}
	for label, value := range p.Selector.Labels.All() {
		if len(validation.IsQualifiedName(label))+len(validation.IsValidLabelValue(value)) > 0 {
			v.report(fact.Finding{
				Code:   "invalid-value",
				Effect: fmt.Sprintf("Its selector has %.100q: %.100q, which cannot be a label, so it covers no pod.", label, value),
				Fix:    "Give the label exactly, with no wildcard or space.",
			})
		}
	}
	out := &security.Authorization{Name: key.Name, Namespace: key.Namespace, Scope: v.scope(p.Selector)}
	if v.deny {
		out.Action = security.Action_DENY
	}
	if v.deny && p.Action != fact.Deny {
		v.report(fact.Finding{
			Code:    CodeCustom,
			Effect:  fmt.Sprintf("ztunnel has no action %s and can ask no provider, so it refuses whatever the rules match. istiod ignores the policy.", p.Action),
			Fix:     "Attach it to a waypoint with targetRefs.",
			Closed:  len(p.Rules) > 0,
			Departs: true,
		})
	}
	for i, rule := range p.Rules {
		v.rule = i
		if c.Strict {
			out.Groups = append(out.Groups, v.strictRule(rule)...)
		} else {
			out.Groups = append(out.Groups, v.istiodRule(rule)...)
		}
	}
	return out, v.findings
}

// A conversion is the work on one AuthorizationPolicy.
type conversion struct {
	Converter
	key      fact.Key
	deny     bool
	rule     int // the index of the rule at hand
	growth   int // what is left of maxGrowth
	findings []fact.Finding
	// sizing says that only the size is wanted. The bytes of port ranges then go to unbuilt.
	sizing  bool
	unbuilt int
}

func (v *conversion) report(f fact.Finding) {
	f.Object = v.key.String()
	v.findings = append(v.findings, f)
}

func (v *conversion) reportRule(code, effect, fix string) {
	v.report(fact.Finding{Code: code, Effect: fmt.Sprintf("rules[%d] %s", v.rule, effect), Fix: fix})
}

// reportClosed is reportRule for a rule that refuses more than was written.
func (v *conversion) reportClosed(code, effect, fix string) {
	v.report(fact.Finding{Code: code, Effect: fmt.Sprintf("rules[%d] %s", v.rule, effect), Fix: fix, Closed: v.Strict})
}

func (v *conversion) reportNotEnforced(p *fact.AuthorizationPolicy) {
	f := fact.Finding{Code: "policy-not-enforced"}
	switch {
	case len(p.Targets) > 0 && p.Selector.Labels.Empty():
		return // it is for a waypoint or a gateway
	case len(p.Targets) > 0:
		f.Effect, f.Fix = "It has both a selector and targetRefs, so its selector has no effect.", "Split it into two policies."
	case p.DryRun:
		f.Effect = "It is a dry run, which ztunnel is not given: it is neither enforced nor logged."
		f.Fix = "Remove the annotation istio.io/dry-run, or attach the policy to a waypoint with targetRefs."
	default:
		f.Effect = fmt.Sprintf("ztunnel has no action %s, so the policy has no effect.", p.Action)
		f.Fix = "Attach it to a waypoint with targetRefs."
	}
	v.report(f)
}

func (v *conversion) scope(s fact.Selector) security.Scope {
	f := fact.Finding{Code: "empty-selector", Fix: "Remove the selector to cover every workload in reach, or give it labels."}
	switch {
	case s.HasLabels:
		if s.Labels.Empty() {
			f.Effect = `Its "matchLabels: {}" attaches it to every workload in reach.`
			v.report(f)
		}
		return security.Scope_WORKLOAD_SELECTOR
	case v.selectsNothing(s):
		f.Effect = `Its "selector: {}" attaches it to no workload, so it is not enforced.`
		v.report(f)
		return security.Scope_WORKLOAD_SELECTOR
	case s.Present:
		f.Effect, f.Departs = `Its "selector: {}" covers every workload in reach. istiod attaches it to none.`, true
		v.report(f)
	}
	if v.key.Namespace == v.Root {
		return security.Scope_GLOBAL
	}
	return security.Scope_NAMESPACE
}

// strictRule converts one rule, and reports it if istiod converts it otherwise.
func (v *conversion) strictRule(rule fact.Rule) []*security.Group {
	before := len(v.findings)
	groups := v.groups(rule)
	if slices.EqualFunc(groups, v.asIstiod().istiodRule(rule), func(a, b *security.Group) bool { return proto.Equal(a, b) }) {
		return groups
	}
	if len(v.findings) == before {
		v.reportRule(codeAsWritten, "is enforced as written, which istiod does not do.", fixAsWritten)
	}
	for i := before; i < len(v.findings); i++ {
		v.findings[i].Departs = true
	}
	return groups
}

// asIstiod returns a conversion whose findings go nowhere.
func (v *conversion) asIstiod() *conversion {
	return &conversion{Converter: Converter{TrustDomain: v.TrustDomain}, key: v.key, deny: v.deny}
}

// groups returns the alternatives that make up a rule. There are none if it can match nothing.
func (v *conversion) groups(rule fact.Rule) []*security.Group {
	var clauses [][]way
	var unsupported []string
	for _, clause := range rule {
		terms := make([]term, len(clause))
		for i, conditions := range clause {
			terms[i] = v.term(conditions)
			v.reportEmptyItem(conditions)
			unsupported = append(unsupported, terms[i].unsupported...)
		}
		clauses = append(clauses, v.alternatives(terms))
	}
	if v.reportUnsupported(unsupported); len(unsupported) > 0 && !v.deny {
		return nil
	}
	if !v.grow(copied(clauses)) {
		v.reportClosed("policy-too-large", "would be too large for ztunnel. "+
			v.either("It denies callers from every source.", "It allows nothing."), "Split the policy.")
		if !v.deny {
			return nil
		}
		clauses = slices.DeleteFunc(clauses, func(ways []way) bool { return len(ways) > 1 })
	}
	groups := []*security.Group{{}}
	for _, ways := range clauses {
		groups = and(groups, ways)
	}
	return groups
}

// either chooses the wording for the policy's action.
func (v *conversion) either(deny, allow string) string {
	if v.deny {
		return deny
	}
	return allow
}

// A way is a list of Rules that must all match. An empty one always holds.
type way []*security.Rules

// alternatives returns the ways in which a clause can hold.
func (v *conversion) alternatives(terms []term) (ways []way) {
	anyOf := &security.Rules{}
	for _, t := range terms {
		unconstrained := isEmpty(t.match)
		switch {
		case t.never:
			anyOf.Matches = append(anyOf.Matches, &security.Match{})
		case len(t.also) > 0 && unconstrained:
			ways = append(ways, t.also)
		case len(t.also) > 0:
			ways = append(ways, append(way{rule(t.match)}, t.also...))
		case v.deny && unconstrained:
			return []way{nil} // what cannot be checked counts as matching
		default:
			anyOf.Matches = append(anyOf.Matches, t.match)
		}
	}
	if len(anyOf.Matches) > 0 {
		ways = append(ways, way{anyOf})
	}
	return ways
}

// isEmpty reports whether a match has nothing to check. ztunnel never matches such a one.
func isEmpty(m *security.Match) bool { return proto.Size(m) == 0 }

// and extends each group with each way.
func and(groups []*security.Group, ways []way) (product []*security.Group) {
	for _, g := range groups {
		for _, rules := range ways {
			if len(ways) == 1 {
				g.Rules = append(g.Rules, rules...)
				product = append(product, g)
			} else {
				product = append(product, &security.Group{Rules: slices.Concat(g.Rules, rules)})
			}
		}
	}
	return product
}

// copied returns the bytes that are repeated when a rule's "from" has several
// ways, each of which needs the other clauses. No other clause has more than one.
func copied(clauses [][]way) int {
	copies, size := 0, 0
	for _, ways := range clauses {
		if copies += len(ways) - 1; len(ways) == 1 {
			size += proto.Size(&security.Group{Rules: ways[0]})
		}
	}
	return copies * size
}

// grow reports whether the policy may grow by so many bytes, and if so counts them.
func (v *conversion) grow(bytes int) bool {
	if bytes > v.growth {
		return false
	}
	v.growth -= bytes
	return true
}

func (v *conversion) reportEmptyItem(conditions fact.Term) {
	if !v.deny && !slices.ContainsFunc(conditions, func(c fact.Condition) bool { return len(c.Values)+len(c.NotValues) > 0 }) {
		v.reportClosed("empty-item", "has an item with no condition. ztunnel never matches such an item, so it allows nothing.",
			"Give the item a condition, or remove the whole from, to or when to match everything.")
	}
}

// reportUnsupported says what became of a rule that ztunnel cannot check in full.
func (v *conversion) reportUnsupported(attributes []string) {
	if len(attributes) > 0 {
		v.reportClosed(CodeUnsupported, uses(attributes)+v.either(". It is enforced without that, so it denies more than it says.",
			". The whole rule is left out, so it has no effect and allows nothing."), useWaypoint)
	}
}

func uses(attributes []string) string {
	slices.Sort(attributes)
	return fmt.Sprintf("uses %.400s, which ztunnel cannot check", strings.Join(slices.Compact(attributes), ", "))
}

// some quotes the first few of a list of values.
func some(values []string) string {
	const most = 5
	if len(values) > most {
		return fmt.Sprintf("%.200q and %d more", values[:most], len(values)-most)
	}
	return fmt.Sprintf("%.200q", values)
}
