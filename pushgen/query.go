package pushgen

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// TrustDomain returns the mesh's trust domain.
func (g *Generator) TrustDomain() string { return g.mesh.TrustDomain }

// clusterNamed returns a remote cluster, or the local one for "". It is empty if it is unknown.
func (g *Generator) clusterNamed(id string) *cluster {
	if id == "" {
		return g.cluster
	}
	return cmp.Or(g.remotes[id], &cluster{local: g.cluster})
}

// Pod returns the local pod that a reference means, in the mesh or not. It is nil if
// the pod has finished, gone or been replaced, and must not be changed.
func (g *Generator) Pod(r fact.PodRef) *fact.Pod { return g.PodIn("", r) }

// PodIn is Pod for a remote cluster, or for the local one if that is "".
func (g *Generator) PodIn(cluster string, r fact.PodRef) *fact.Pod {
	if o := g.clusterNamed(cluster).pod(r); o != nil {
		return as[fact.Pod](o.fact)
	}
	return nil
}

// NodeRuns reports whether an unfinished pod with this namespace and service
// account is scheduled on a node of a cluster. The pod need not have started.
func (g *Generator) NodeRuns(cluster, node, namespace, account string) bool {
	if node == "" {
		return false
	}
	for o := range g.clusterNamed(cluster).podsOnNode.All(node) {
		if pod := as[fact.Pod](o.fact); pod.Namespace == namespace && cmp.Or(pod.ServiceAccount, "default") == account {
			return true
		}
	}
	return false
}

// ServiceKind returns the kind of object behind a service, given the name of its
// resource, or "" if there is no such service.
func (g *Generator) ServiceKind(name string) fact.Kind {
	namespace, host, _ := strings.Cut(name, "/")
	if ns := g.namespaces[namespace]; ns != nil && ns.services[host] != nil {
		return ns.services[host].offer.owner.key.Kind
	}
	return ""
}

// ContestedServices returns the names of the services that several objects claim, sorted.
func (g *Generator) ContestedServices() (names []string) {
	for _, o := range g.offers {
		for _, host := range o.hosts {
			if s := o.owner.ns.services[host]; s != nil && s.offer != o {
				names = append(names, s.name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
