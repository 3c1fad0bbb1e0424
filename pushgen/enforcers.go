package pushgen

import (
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Fact returns that of a namespaced object other than the mesh ConfigMap, or nil.
func (g *Generator) Fact(key fact.Key) fact.Fact { return g.factOf(key) }

// MeshedNodes returns the nodes that have a pod which needs their ztunnel.
func (g *Generator) MeshedNodes() map[string]bool {
	nodes := map[string]bool{}
	for name := range g.podsOnNode.AllKeys() {
		for o := range g.podsOnNode.All(name) {
			if o.capture != uncaptured {
				nodes[name] = true
				break
			}
		}
	}
	return nodes
}

// Enforcers returns the nodes whose ztunnel enforces a policy or, if there is no such policy,
// could. The coverage is nil for one that no ztunnel is given.
func (g *Generator) Enforcers(key fact.Key) (nodes map[string]bool, coverage *ambitv1.Coverage) {
	selector, covers := g.coverage(key)
	if !covers {
		return nil, nil
	}
	nodes, coverage = map[string]bool{}, &ambitv1.Coverage{}
	seen := map[*object]bool{}
	for _, o := range g.covered(key, selector) {
		if seen[o] {
			continue
		}
		seen[o] = true
		switch pod := as[fact.Pod](o.fact); {
		case pod == nil:
			if g.enforcesFor(o) {
				coverage.Others++
			}
		case o.capture != uncaptured:
			nodes[pod.Node] = true
			coverage.Ztunnel++
		case pod.Proxy != nil:
			coverage.Others++
		case pod.Node == "" && g.enforcesFor(o): // it will be captured once it is scheduled
			coverage.Ztunnel++
		default:
			coverage.Nothing++
		}
	}
	return nodes, coverage
}
