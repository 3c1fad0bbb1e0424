package pushgen

import (
	"iter"
	"maps"
	"slices"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/proto/istio/security"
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
			if node.Pods++; o.ambient {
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
	if ns := g.namespaces[key.Namespace]; ns != nil && !ns.discovered {
		return nil
	}
	meshWide := key.Namespace == g.mesh.RootNamespace
	var selector fact.Labels
	switch f := g.factOf(key).(type) {
	case *fact.AuthorizationPolicy:
		p, _ := g.converter().Authorization(key, f)
		var attached bool
		if selector, attached = attachment(f); p == nil || !attached && p.GetScope() == security.Scope_WORKLOAD_SELECTOR {
			return nil
		}
	case *fact.PeerAuthentication:
		if selector = f.Selector.Labels; meshWide && !selector.Empty() {
			return nil
		}
	}
	if meshWide && selector.Empty() {
		return g.nodesWithWorkloads()
	}

	nodes := map[string]struct{}{}
	add := func(objects iter.Seq[*object]) {
		for o := range objects {
			if pod := as[fact.Pod](o.fact); pod != nil && pod.Node != "" && len(o.workloads) > 0 {
				nodes[pod.Node] = struct{}{}
			}
		}
	}
	cover := func(ns *namespace) {
		if add(ns.labelled.selectedBy(selector)); key.Kind == fact.KindAuthorizationPolicy {
			add(ns.labelled.groups.All(fact.Labels{})) // see attachedPolicies
		}
	}
	if meshWide {
		for _, ns := range g.namespaces {
			cover(ns)
		}
	} else if ns := g.namespaces[key.Namespace]; ns != nil {
		cover(ns)
	}
	return slices.Collect(maps.Keys(nodes))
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
	if ns := g.namespaces[key.Namespace]; ns != nil {
		return ns.objects[key.Kind][key.Name]
	}
	return nil
}

func (g *Generator) nodesWithWorkloads() (nodes []string) {
	for name := range g.podsOnNode.AllKeys() {
		for o := range g.podsOnNode.All(name) {
			if name != "" && len(o.workloads) > 0 {
				nodes = append(nodes, name)
				break
			}
		}
	}
	return nodes
}
