package pushgen

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// UnmatchedSelectors returns a finding for each policy and ServiceEntry whose selector matches
// nothing, sorted by object. They are not among Findings, since they would come and go whenever
// a Deployment scales to zero. Facts with no pod at all, as most manifests are, have none.
func (g *Generator) UnmatchedSelectors() (list []fact.Finding) {
	if g.podsOnNode.Keys() == 0 {
		return nil
	}
	for _, ns := range g.namespaces {
		for _, s := range ns.selections.bySelector {
			for o := range s.owners() {
				list = append(list, g.unmatched(o.key, o.fact)...)
			}
		}
	}
	slices.SortFunc(list, compareFindings)
	return list
}

// unmatched returns the finding, if there is one, for an object that need not have been applied.
func (g *Generator) unmatched(key fact.Key, f fact.Fact) []fact.Finding {
	selector, selects := g.selectorOf(f)
	own, inRoot := g.namespaces[key.Namespace], key.Namespace == g.mesh.RootNamespace
	if !selects || selector.Empty() || own == nil || !own.policiesCount || cmp.Or(own.selections.bySelector[selector], &selection{}).refused {
		return nil
	}
	reach, where, effect := []*namespace{own}, "in its namespace", "so it applies to nothing"
	switch {
	case key.Kind == fact.KindAuthorizationPolicy && inRoot:
		reach, where = g.localReach(key.Namespace), "in the mesh"
	case key.Kind == fact.KindServiceEntry && own.discovered:
		effect = "so its hosts have no endpoints"
	case key.Kind != fact.KindAuthorizationPolicy && (key.Kind != fact.KindPeerAuthentication || inRoot):
		return nil
	}
	if key.Kind != fact.KindServiceEntry { // every cluster is to have the same policies
		for _, c := range g.remotes {
			reach = c.appendReach(reach, key.Namespace, g.mesh.RootNamespace)
		}
	}
	for _, ns := range reach {
		if key.Kind == fact.KindAuthorizationPolicy && g.opts.MatchIstiod && ns.labelled.groups.Len(fact.Labels{}) > 0 {
			return nil // see attachedPolicies
		}
		for o := range ns.selectedBy(selector) {
			if key.Kind != fact.KindServiceEntry || o.key.Kind != fact.KindServiceEntry {
				return nil
			}
		}
	}
	var pairs []string
	for label, value := range selector.All() {
		pairs = append(pairs, label+"="+value)
	}
	return []fact.Finding{{
		Code: "unmatched-selector", Object: key.String(),
		Effect: fmt.Sprintf("Its selector matches no pod or other workload %s, %s: %.300q.", where, effect, strings.Join(pairs, ",")),
		Fix:    "Correct the labels or the namespace, unless the pods are yet to come.",
	}}
}
