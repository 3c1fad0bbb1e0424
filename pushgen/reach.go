package pushgen

import (
	"maps"
	"slices"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Nodes returns the nodes that have pods, in no order, with their counts of pods.
func (g *Generator) Nodes() []*ambitv1.Node {
	nodes := make([]*ambitv1.Node, 0, g.podsOnNode.Keys())
	for name := range g.podsOnNode.AllKeys() {
		if name == "" {
			continue
		}
		node := &ambitv1.Node{Name: name}
		for o := range g.podsOnNode.All(name) {
			if node.Pods++; o.capture == ambient {
				node.AmbientPods++
			}
		}
		nodes = append(nodes, node)
	}
	return nodes
}

// NodesOf returns the nodes that an object bears on, in no order. For a policy
// they are those with a workload that it covers or, if there is no such policy,
// that it could cover. For any other key they are all that have a workload.
func (g *Generator) NodesOf(key fact.Key) []string {
	if key.Kind != fact.KindAuthorizationPolicy && key.Kind != fact.KindPeerAuthentication {
		return g.nodesWithWorkloads()
	}
	selector, covers := g.coverage(key)
	if !covers {
		return nil
	} else if key.Namespace == g.mesh.RootNamespace && selector.Empty() {
		return g.nodesWithWorkloads()
	}
	nodes := map[string]struct{}{}
	for _, ns := range g.localReach(key.Namespace) {
		for node := range ns.nodesOf(selector) {
			nodes[node] = struct{}{}
		}
		if key.Kind == fact.KindAuthorizationPolicy && g.opts.MatchIstiod && !selector.Empty() {
			for o := range ns.labelled.groups.All(fact.Labels{}) { // see attachedPolicies
				if pod := o.placed(); pod != nil {
					nodes[pod.Node] = struct{}{}
				}
			}
		}
	}
	return slices.Collect(maps.Keys(nodes))
}

// coverage returns the selector of a policy that is enforced, or that does not exist.
func (g *Generator) coverage(key fact.Key) (selector fact.Labels, covers bool) {
	if ns := g.namespaces[key.Namespace]; ns != nil && !ns.policiesCount {
		return selector, false
	}
	if o := g.lookup(key); o != nil && g.selectorRefused(o) {
		return selector, true
	}
	switch f := g.factOf(key).(type) {
	case *fact.AuthorizationPolicy:
		return f.Selector.Labels, g.converter().WhyNotEnforced(f) == ""
	case *fact.PeerAuthentication:
		return f.Selector.Labels, key.Namespace != g.mesh.RootNamespace || f.Selector.Labels.Empty()
	default:
		return selector, true
	}
}

// covered returns the objects that a policy with a selector covers, some more than once.
func (g *Generator) covered(key fact.Key, selector fact.Labels) (found []*object) {
	for _, ns := range g.localReach(key.Namespace) {
		found = slices.AppendSeq(found, ns.selectedBy(selector))
		if key.Kind == fact.KindAuthorizationPolicy && g.opts.MatchIstiod {
			found = slices.AppendSeq(found, ns.labelled.groups.All(fact.Labels{})) // see attachedPolicies
		}
	}
	return found
}

// Has reports whether a namespaced object has a fact.
func (g *Generator) Has(key fact.Key) bool { return g.factOf(key) != nil }

func (g *Generator) factOf(key fact.Key) fact.Fact {
	if o := g.lookup(key); o != nil {
		return o.fact
	}
	return nil
}

func (g *Generator) lookup(key fact.Key) *object {
	return g.clusterNamed(key.Cluster).lookup(key)
}

func (g *Generator) nodesWithWorkloads() (nodes []string) {
	for name := range g.podsOnNode.AllKeys() {
		if name == "" {
			continue
		}
		for o := range g.podsOnNode.All(name) {
			if o.workload != "" {
				nodes = append(nodes, name)
				break
			}
		}
	}
	return nodes
}
