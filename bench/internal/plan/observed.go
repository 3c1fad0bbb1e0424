package plan

import "github.com/ambit-mesh/ambit/cache"

// Observed returns the plan of a server that follows no script. It has the nodes, and an ID
// for each name that the server had at one time, but knows no content.
func Observed(nodes []string, names map[cache.Type][]string) *Plan {
	b := builder{Plan: &Plan{Nodes: nodes, nodes: make([]node, len(nodes))}}
	for t := range cache.Workload {
		b.ids[t] = map[string]ID{}
		for _, name := range names[t] {
			b.intern(t, name)
		}
	}
	return b.Plan
}
