package fact

import (
	corev1 "k8s.io/api/core/v1"
)

// A Namespace keeps all of its labels, because any of them may be selected on.
type Namespace struct {
	Labels Labels
	// Annotations has only those that its services inherit.
	Annotations Labels
}

// NewNamespace summarises a namespace.
func NewNamespace(ns *corev1.Namespace) *Namespace {
	return &Namespace{
		Labels:      NewLabels(ns.Labels),
		Annotations: pick(ns.Annotations, AnnotationTrafficDistribution, AnnotationCanaryWeight),
	}
}

// A Node is where a node stands.
type Node struct {
	Locality Locality
}

// A Locality is a place in the cluster's topology. Any part may be empty.
type Locality struct {
	Region, Zone, Subzone string
}

func newNode(n *corev1.Node) *Node {
	return &Node{Locality{
		Region:  n.Labels[corev1.LabelTopologyRegion],
		Zone:    n.Labels[corev1.LabelTopologyZone],
		Subzone: n.Labels["topology.istio.io/subzone"],
	}}
}

// A RuntimeClass names the container runtime handler of the pods that use it.
type RuntimeClass struct {
	Handler string
}
