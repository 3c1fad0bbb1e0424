package pushgen

import "github.com/ambit-mesh/ambit/watcher/fact"

const (
	// A selector that matches more than manyPods has its nodes kept once they have been asked for,
	// for at most maxPlaced selectors of a namespace.
	manyPods  = 128
	maxPlaced = 256
)

// nodeCounts counts some pods with a workload by their node.
type nodeCounts map[string]int32

func (c nodeCounts) add(node string, n int32) { update(c, node, c[node]+n) }

// A placement says which nodes the pods of a namespace run on, so that a policy's nodes
// are known without a walk over its pods.
type placement struct {
	all        nodeCounts
	bySelector map[fact.Labels]nodeCounts
	selectors  selectorIndex[fact.Labels]
}

// placePods follows the workloads that the batch at hand has built.
func (g *Generator) placePods() {
	for o := range g.dirty[workloads] {
		was, is := o.placed, as[fact.Pod](o.fact)
		if is != nil && (is.Node == "" || len(o.workloads) == 0) {
			is = nil
		}
		if o.placed = is; was == nil || is == nil || was.Node != is.Node || was.Labels != is.Labels {
			o.ns.placement.count(was, -1)
			o.ns.placement.count(is, 1)
		}
	}
}

func (p *placement) count(pod *fact.Pod, n int32) {
	if pod == nil {
		return
	}
	if p.all == nil {
		p.all = nodeCounts{}
	}
	p.all.add(pod.Node, n)
	for selector := range p.selectors.matching(pod.Labels) {
		p.bySelector[selector].add(pod.Node, n)
	}
}

// nodesOf returns the nodes of the pods that a selector matches. The caller must not change them.
func (ns *namespace) nodesOf(selector fact.Labels) nodeCounts {
	p := &ns.placement
	if selector.Empty() {
		return p.all
	} else if nodes, kept := p.bySelector[selector]; kept {
		return nodes
	}
	nodes, pods := nodeCounts{}, 0
	for o := range ns.labelled.selectedBy(selector) {
		if pods++; o.placed != nil {
			nodes[o.placed.Node]++
		}
	}
	if pods > manyPods {
		if len(p.bySelector) == 0 || len(p.bySelector) == maxPlaced {
			p.bySelector, p.selectors = map[fact.Labels]nodeCounts{}, selectorIndex[fact.Labels]{}
		}
		p.bySelector[selector] = nodes
		p.selectors.add(selector, selector)
	}
	return nodes
}
