package pushgen

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A sliceLink says that a slice lists one incarnation of a pod.
type sliceLink struct {
	slice *object
	uid   string
}

// fileSlice marks only the pods that a slice gains or loses, and not even those
// if its Service selects them anyway. So the slice updates that follow every pod
// change in a cluster rebuild nothing.
func (g *Generator) fileSlice(o *object, old *fact.EndpointSlice) {
	none := &fact.EndpointSlice{}
	before, after := cmp.Or(old, none), cmp.Or(as[fact.EndpointSlice](o.fact), none)
	moved := before.Service != after.Service
	if moved {
		if o.ns.slices.Remove(before.Service, o); after != none {
			o.ns.slices.Add(after.Service, o)
		}
	}
	if moved || !slices.Equal(before.Ports, after.Ports) || !reflect.DeepEqual(before.Endpoints, after.Endpoints) {
		g.mark(o, workloads)
	}

	relink := func(from, other *fact.EndpointSlice, op func(ref, sliceLink)) {
		s := o.ns.services[g.hostname(o.ns.name, from.Service)]
		for _, pod := range from.Pods {
			if _, stays := slices.BinarySearchFunc(other.Pods, pod, fact.PodRef.Compare); stays && !moved {
				continue
			}
			op(ref{pod.Namespace, pod.Name}, sliceLink{o, pod.UID})
			if linked := g.pod(pod); linked != nil && !s.selects(linked) {
				g.mark(linked, workloads)
			}
		}
	}
	relink(before, after, g.sliceLinks.Remove)
	relink(after, before, g.sliceLinks.Add)
}

// selects reports whether s, which may be nil, has a selector that matches a pod.
func (s *service) selects(pod *object) bool {
	return s != nil && s.offer.owner.ns == pod.ns && !s.offer.selector.Empty() && as[fact.Pod](pod.fact).Labels.Contains(s.offer.selector)
}

// serviceOf returns the Kubernetes Service that a slice names, or nil.
func (g *Generator) serviceOf(slice *object) *service {
	s := slice.ns.services[g.hostname(slice.ns.name, as[fact.EndpointSlice](slice.fact).Service)]
	if s == nil || s.offer.service == nil {
		return nil
	}
	return s
}

// sliceWorkloads returns a workload for each endpoint that has no pod.
func (g *Generator) sliceWorkloads(r *run, slice *fact.EndpointSlice) (drafts []*draft) {
	s := g.serviceOf(r.object)
	if s == nil {
		return nil
	}
	ports := s.offer.sliceTargets(slice.Ports)
	for _, e := range slice.Endpoints {
		if len(e.IPs) == 0 {
			r.reportInvalid("Its endpoint " + e.ID + " has an address that does not parse, so that endpoint is not served.")
			continue
		}
		d := g.newDraft(r.object, "/discovery.k8s.io/EndpointSlice/"+r.ref().String()+"/"+e.ID)
		d.NetworkMode = workload.NetworkMode_HOST_NETWORK
		if !e.Ready {
			d.Status = workload.WorkloadStatus_UNHEALTHY
		}
		d.setIPs(e.IPs...)
		d.join(s, ports)
		drafts = append(drafts, d)
	}
	return drafts
}
