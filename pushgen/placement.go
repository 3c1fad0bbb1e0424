package pushgen

import "github.com/ambit-mesh/ambit/watcher/fact"

// manyPods is the number of pods past which a selector's nodes are kept, once they have been asked for.
const manyPods = 128

// nodeCounts counts some pods with a workload by their node.
type nodeCounts map[string]int32

// A placement says which nodes the pods of some broad selectors run on, so that editing a
// policy needs no walk over the pods that it covers.
type placement struct {
	bySelector map[fact.Labels]nodeCounts
	selectors  selectorIndex[fact.Labels]
	// size counts the entries of bySelector, and manyPods more for each selector.
	size int
}

// placed returns the pod that an object is, if it has a node and a workload.
func (o *object) placed() *fact.Pod {
	if pod := as[fact.Pod](o.fact); pod != nil && pod.Node != "" && o.workload != "" {
		return pod
	}
	return nil
}

// place follows a change to a pod with a workload. Either version is nil for none.
func (ns *namespace) place(was, is *fact.Pod) {
	if ns.placement.size > 0 && (was == nil || is == nil || was.Node != is.Node || was.Labels != is.Labels) {
		ns.placement.count(was, -1)
		ns.placement.count(is, 1)
		ns.trimPlacement()
	}
}

func (p *placement) count(pod *fact.Pod, n int32) {
	if pod == nil || pod.Node == "" {
		return
	}
	for selector := range p.selectors.matching(pod.Labels) {
		nodes := p.bySelector[selector]
		before := len(nodes)
		update(nodes, pod.Node, nodes[pod.Node]+n)
		p.size += len(nodes) - before
	}
}

// trimPlacement forgets all selectors once they take more room than the pods do.
func (ns *namespace) trimPlacement() {
	if ns.placement.size > 4*len(ns.objects[fact.KindPod]) {
		ns.placement = placement{}
	}
}

// nodesOf returns the nodes of the pods that a selector matches. The caller must not change them.
func (ns *namespace) nodesOf(selector fact.Labels) nodeCounts {
	p := &ns.placement
	if nodes, kept := p.bySelector[selector]; kept {
		return nodes
	}
	nodes, pods := nodeCounts{}, 0
	for o := range ns.labelled.selectedBy(selector) {
		pods++
		if pod := o.placed(); pod != nil {
			nodes[pod.Node]++
		}
	}
	if pods > manyPods {
		if p.bySelector == nil {
			p.bySelector = map[fact.Labels]nodeCounts{}
		}
		p.bySelector[selector], p.size = nodes, p.size+len(nodes)+manyPods
		p.selectors.add(selector, selector)
		ns.trimPlacement()
	}
	return nodes
}
