package query

import (
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
)

// A view has what the row of one resource needs to know of the others.
type view struct {
	node string
	wide bool
	// scopeWide has the policies that no workload names, by the namespace that they cover, or "" for all.
	scopeWide func() map[string][]string
	// endpoints counts the healthy workloads of each service, and all of them.
	endpoints func() map[string][2]int
}

func newView(c *client.Client, node string, wide bool) *view {
	return &view{node, wide, sync.OnceValue(func() map[string][]string {
		names := map[string][]string{}
		for _, r := range c.Resources(client.Authorization) {
			switch p := r.Authorization; p.GetScope() {
			case security.Scope_GLOBAL:
				names[""] = append(names[""], r.Name)
			case security.Scope_NAMESPACE:
				names[p.GetNamespace()] = append(names[p.GetNamespace()], r.Name)
			}
		}
		return names
	}), sync.OnceValue(func() map[string][2]int {
		counts := map[string][2]int{}
		for _, r := range c.Resources(client.Address) {
			for name := range r.Workload.GetServices() {
				n := counts[name]
				if n[1]++; r.Workload.GetStatus() == workload.WorkloadStatus_HEALTHY {
					n[0]++
				}
				counts[name] = n
			}
		}
		return counts
	})}
}

// policiesText lists all that cover a workload, whether or not it names them.
func (v *view) policiesText(w *workload.Workload) string {
	if v.node != "" && v.node != client.AllNodes && v.node != w.GetNode() {
		return "<other node>"
	}
	names := slices.Concat(w.GetAuthorizationPolicies(), v.scopeWide()[w.GetNamespace()], v.scopeWide()[""])
	slices.Sort(names)
	text := strings.Join(slices.Compact(names), ",")
	if text != "" && w.GetTunnelProtocol() != workload.TunnelProtocol_HBONE {
		text += " (not enforced by ztunnel)"
	}
	return text
}

// coveredByScope reports whether a resource is a workload in the scope of one of the policies.
func coveredByScope(r client.Resource, policies []client.Resource) bool {
	return r.Workload != nil && slices.ContainsFunc(policies, func(p client.Resource) bool {
		scope := p.Authorization.GetScope()
		return scope == security.Scope_GLOBAL || scope == security.Scope_NAMESPACE && p.Authorization.GetNamespace() == r.Workload.GetNamespace()
	})
}

// actionText says so if a policy matches nothing or everything, since a default-deny policy is an ALLOW.
func actionText(p *security.Authorization) string {
	var notes []string
	switch {
	case !slices.ContainsFunc(p.GetGroups(), canMatch):
		notes = append(notes, "nothing")
	case slices.ContainsFunc(p.GetGroups(), alwaysMatches):
		notes = append(notes, "all")
	}
	if p.GetDryRun() {
		notes = append(notes, "dry-run")
	}
	if notes == nil {
		return p.GetAction().String()
	}
	return p.GetAction().String() + "(" + strings.Join(notes, ",") + ")"
}

// canMatch is false for a rule of which a clause has only empty matches, which is what is left
// of one that needs a waypoint.
func canMatch(g *security.Group) bool {
	return !slices.ContainsFunc(g.GetRules(), func(r *security.Rules) bool {
		return len(r.GetMatches()) > 0 && !slices.ContainsFunc(r.GetMatches(), func(m *security.Match) bool { return proto.Size(m) > 0 })
	})
}

func alwaysMatches(g *security.Group) bool {
	return !slices.ContainsFunc(g.GetRules(), func(r *security.Rules) bool { return len(r.GetMatches()) > 0 })
}
