package preview

import (
	"net/netip"
	"slices"

	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A sample lets one pod stand for its replicas, in the namespaces where the manifests have no object.
// Whatever reaches those from outside reaches all replicas alike, so only one need go through the
// generator. nil is the sample that leaves nothing out.
type sample struct {
	touched map[string]bool
	// apart has the pods that something tells from their replicas: a hand-written EndpointSlice lists
	// them. addresses and ranges are those of ServiceEntries, which may be a pod's too.
	apart     map[[2]string]bool
	addresses map[netip.Addr]bool
	ranges    []netip.Prefix
	// replicas has the pods of each sort. The first stands for them.
	replicas map[replicaKey][]*fact.Pod
}

type replicaKey struct {
	*fact.PodTemplate
	ready, scheduled, ipv6 bool
	addresses              int
}

// maxRanges bounds the ranges that each pod is compared with.
const maxRanges = 64

// newSample returns nil if the manifests, or the mesh, can tell replicas apart anywhere.
func newSample(live []fact.Change, m *watcher.Manifests) *sample {
	s := &sample{touched: map[string]bool{}, apart: map[[2]string]bool{}, addresses: map[netip.Addr]bool{}, replicas: map[replicaKey][]*fact.Pod{}}
	if slices.ContainsFunc(live, func(c fact.Change) bool { return !s.note(c.Fact) }) {
		return nil
	}
	root := rootOf(live)
	for _, d := range m.Documents {
		p, isPolicy := d.Fact.(*fact.AuthorizationPolicy)
		// A policy's budget counts the pods that it selects, and a node's labels become its pods' locality.
		if !s.note(d.Fact) || isPolicy && d.Key.Namespace == root && p.Selector.Present || d.Key.Kind == fact.KindNode {
			return nil
		}
		if s.touched[d.Key.Namespace] = true; d.Key.Kind == fact.KindNamespace {
			s.touched[d.Key.Name] = true
		}
	}
	for _, c := range live {
		if key, ok := s.keyOf(c.Fact); ok {
			pods := append(s.replicas[key], c.Fact.(*fact.Pod))
			if last := len(pods) - 1; pods[last].Name < pods[0].Name {
				pods[0], pods[last] = pods[last], pods[0]
			}
			s.replicas[key] = pods
		}
	}
	return s
}

func rootOf(facts []fact.Change) string {
	for _, c := range facts {
		if mesh, ok := c.Fact.(*fact.Mesh); ok {
			return mesh.RootNamespace
		}
	}
	return fact.DefaultMesh().RootNamespace
}

// note reports whether there can still be a sample.
func (s *sample) note(f fact.Fact) bool {
	switch f := f.(type) {
	case *fact.AuthorizationPolicy:
		return !slices.ContainsFunc(f.Rules, func(r fact.Rule) bool { return len(declared.Conditions(r, fact.DestinationIP)) > 0 })
	case *fact.EndpointSlice:
		for _, e := range f.Written {
			s.apart[[2]string{e.Pod.Namespace, e.Pod.Name}] = true
		}
	case *fact.ServiceEntry:
		for _, r := range f.Addresses {
			if r.IsSingleIP() {
				s.addresses[r.Addr()] = true
			} else {
				s.ranges = append(s.ranges, r)
			}
		}
	}
	return len(s.ranges) <= maxRanges
}

// keyOf is false for a fact that is no pod, and for a pod that stands for itself alone.
func (s *sample) keyOf(f fact.Fact) (replicaKey, bool) {
	pod, isPod := f.(*fact.Pod)
	if !isPod || s.touched[pod.Namespace] || s.apart[[2]string{pod.Namespace, pod.Name}] || pod.Labels.Has(fact.LabelGatewayName) {
		return replicaKey{}, false
	}
	for _, ip := range pod.IPs {
		if s.addresses[ip] || slices.ContainsFunc(s.ranges, func(r netip.Prefix) bool { return r.Contains(ip) }) {
			return replicaKey{}, false
		}
	}
	return replicaKey{pod.PodTemplate, pod.Ready, pod.Node != "", len(pod.IPs) > 0 && pod.IPs[0].Is6(), len(pod.IPs)}, true
}

// of leaves out the other replicas, and the slices that only repeat what a selector says.
func (s *sample) of(facts []fact.Change) []fact.Change {
	if s == nil {
		return facts
	}
	return slices.Clone(slices.DeleteFunc(facts, func(c fact.Change) bool {
		if slice, ok := c.Fact.(*fact.EndpointSlice); ok {
			return !s.touched[c.Key.Namespace] && len(slice.Written)+len(slice.Endpoints) == 0
		}
		key, sampled := s.keyOf(c.Fact)
		return sampled && len(s.replicas[key]) > 0 && s.replicas[key][0] != c.Fact
	}))
}

// restore gives the groups of a mesh the pods that were left out.
func (s *sample) restore(m *reach.Mesh) {
	if s == nil {
		return
	}
	for _, g := range m.Groups {
		for _, member := range g.Pods { // only those that it had
			if key, sampled := s.keyOf(member.Pod); sampled && len(s.replicas[key]) > 0 && s.replicas[key][0] == member.Pod {
				g.Pods = slices.Grow(g.Pods, len(s.replicas[key])-1)
				for _, pod := range s.replicas[key][1:] {
					g.Pods = append(g.Pods, reach.Member{Pod: pod, Version: member.Version})
				}
			}
		}
	}
}
