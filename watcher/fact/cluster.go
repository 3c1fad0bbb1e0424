package fact

import (
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
)

// A Namespace keeps all of its labels, because any of them may be selected on.
type Namespace struct {
	Labels Labels
	// Annotations has only those that its services inherit.
	Annotations Labels
	// MisspeltWaypoint is as in ServiceMeta.
	MisspeltWaypoint string
	Applied          Applied
}

// ReadNamespace returns a *Namespace.
func (Reader) ReadNamespace(ns *corev1.Namespace) (Fact, error) {
	f := &Namespace{
		Labels:           NewLabels(ns.Labels),
		Annotations:      pick(ns.Annotations, AnnotationTrafficDistribution, AnnotationCanaryWeight),
		MisspeltWaypoint: misspeltWaypoint(&ns.ObjectMeta),
	}
	f.Applied = appliedKeys(ns.Annotations, ns.ManagedFields, f.Labels, f.Annotations)
	return f, nil
}

// A Node holds a node's topology labels.
type Node struct {
	Locality Locality
}

// A Locality is a place in the cluster's topology. Any part may be empty.
type Locality struct {
	Region, Zone, Subzone string
}

// ReadNode returns a *Node.
func (Reader) ReadNode(n *corev1.Node) (Fact, error) {
	return &Node{Locality{
		Region:  n.Labels[corev1.LabelTopologyRegion],
		Zone:    n.Labels[corev1.LabelTopologyZone],
		Subzone: n.Labels["topology.istio.io/subzone"],
	}}, nil
}

// A RuntimeClass names the container runtime handler of the pods that use it.
type RuntimeClass struct {
	Handler string
}

// ReadRuntimeClass returns a *RuntimeClass.
func (Reader) ReadRuntimeClass(c *nodev1.RuntimeClass) (Fact, error) {
	return &RuntimeClass{c.Handler}, nil
}
