package pushgen

import (
	"strings"

	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/pushgen/internal/policy"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// SourceOf returns the object that a served policy comes from. The key has no name if the
// policy stands for several: for every STRICT PeerAuthentication, or for AuthorizationPolicies
// that are over a budget.
func SourceOf(p *security.Authorization) fact.Key {
	for _, name := range []string{denyStandIn, allowStandIn} {
		if strings.HasPrefix(p.GetName(), name) {
			return fact.Key{Kind: fact.KindAuthorizationPolicy}
		}
	}
	return policy.Source(p.GetNamespace(), p.GetName())
}

// RuleGroups returns what each rule of a policy is served as. A rule that is left out has no group.
func RuleGroups(opts Options, mesh *fact.Mesh, key fact.Key, p *fact.AuthorizationPolicy) [][]*security.Group {
	converter, alone := (&Generator{opts: opts, mesh: mesh}).converter(), *p
	groups := make([][]*security.Group, len(p.Rules))
	for i := range p.Rules {
		alone.Rules = p.Rules[i : i+1]
		served, _ := converter.Authorization(key, &alone)
		groups[i] = served.GetGroups()
	}
	return groups
}
