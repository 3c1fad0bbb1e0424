package pushgen

import (
	"cmp"
	"fmt"
	"net/netip"
	"reflect"
	"slices"

	"github.com/ambit-mesh/ambit/internal/base/multimap"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// fileSlice marks only the pods that a slice gains or loses, and not even those
// if its Service selects them anyway. So the slice updates that follow every pod
// change in a cluster rebuild nothing.
func (g *Generator) fileSlice(o *object, old *fact.EndpointSlice) {
	none, c := &fact.EndpointSlice{}, o.ns.cluster
	before, after := cmp.Or(old, none), cmp.Or(as[fact.EndpointSlice](o.fact), none)
	moved := before.Service != after.Service
	if moved {
		if o.ns.slices.Remove(before.Service, o); after != none {
			o.ns.slices.Add(after.Service, o)
		}
	}
	if moved || !slices.Equal(before.Ports, after.Ports) || !reflect.DeepEqual(before.Endpoints, after.Endpoints) ||
		!slices.Equal(before.Written, after.Written) || before.Mirrored != after.Mirrored {
		g.mark(o, workloads)
	} else if before.Age != after.Age {
		g.mark(o, costs)
	}
	for _, e := range before.Written {
		c.manualSlices.Remove(ref{e.Pod.Namespace, e.Pod.Name}, o)
	}
	for _, e := range after.Written {
		c.manualSlices.Add(ref{e.Pod.Namespace, e.Pod.Name}, o)
	}

	relink := func(from, other *fact.EndpointSlice, listed bool) {
		s := g.serviceNamed(o.ns, from.Service)
		for _, ref := range from.Pods {
			if _, stays := slices.BinarySearchFunc(other.Pods, ref, fact.PodRef.Compare); stays && !moved {
				continue
			}
			pod := c.pod(ref)
			if pod == nil {
				setMember(&c.unlinked, ref, o, listed)
			} else if setMember(&pod.ns.sliceLinks, pod, o, listed); !s.selects(pod) {
				g.mark(pod, workloads)
				g.mark(o, costs)
			}
		}
	}
	relink(before, after, false)
	relink(after, before, true)
}

func setMember[K comparable](m *multimap.Map[K, *object], key K, o *object, member bool) {
	if member {
		m.Add(key, o)
	} else {
		m.Remove(key, o)
	}
}

// relinkPod keeps a pod linked to the slices that list its UID, and marks those whose cost changes with it.
func (g *Generator) relinkPod(o *object, old *fact.Pod) {
	pod, links := as[fact.Pod](o.fact), &o.ns.sliceLinks
	markIfCostDiffers := func(slice *object, before, after *fact.Pod) {
		if service := namedService(slice); service != nil && addsMember(service, o.ns, before) != addsMember(service, o.ns, after) {
			g.mark(slice, costs)
		}
	}
	if old != nil && pod != nil && old.UID == pod.UID {
		if old.Labels != pod.Labels {
			for slice := range links.All(o) {
				markIfCostDiffers(slice, old, pod)
			}
		}
		return
	}
	if old != nil {
		for _, slice := range links.Take(o) {
			o.ns.cluster.unlinked.Add(fact.PodRef{Namespace: o.ns.name, Name: o.key.Name, UID: old.UID}, slice)
			markIfCostDiffers(slice, old, nil)
		}
	}
	if pod != nil {
		for _, slice := range o.ns.cluster.unlinked.Take(fact.PodRef{Namespace: o.ns.name, Name: o.key.Name, UID: pod.UID}) {
			links.Add(o, slice)
			markIfCostDiffers(slice, nil, pod)
		}
	}
}

// selects reports whether s, which may be nil, has a selector that matches a pod.
func (s *service) selects(pod *object) bool {
	return s != nil && s.offer.owner.ns == pod.ns && !s.offer.selector.Empty() && as[fact.Pod](pod.fact).Labels.Contains(s.offer.selector)
}

// serviceOf returns the Kubernetes Service that a slice names, or nil if there is none or either is refused.
func (g *Generator) serviceOf(slice *object) *service {
	s := g.serviceNamed(slice.ns, as[fact.EndpointSlice](slice.fact).Service)
	if s == nil || s.offer.service == nil || s.offer.standIn || slice.refused {
		return nil
	}
	return s
}

// sliceWorkloads emits a workload for each endpoint that has no pod.
func (g *Generator) sliceWorkloads(r *run, slice *fact.EndpointSlice) {
	s := g.serviceOf(r.object)
	if s == nil {
		return
	}
	ports := s.offer.sliceTargets(slice.Ports)
	if !r.ns.cluster.remote() {
		g.checkWritten(r, slice, s, ports)
	}
	for _, e := range slice.Endpoints {
		if len(e.IPs) == 0 {
			r.reportInvalid("Its endpoint " + e.ID + " has an address that does not parse, so that endpoint is not served.")
			continue
		}
		d := g.newDraft(r.object, r.ns.cluster.id+"/discovery.k8s.io/EndpointSlice/"+r.ref().String()+"/"+e.ID)
		d.NetworkMode = workload.NetworkMode_HOST_NETWORK
		if !e.Ready {
			d.Status = workload.WorkloadStatus_UNHEALTHY
		}
		d.setIPs(e.IPs...)
		d.join(s, ports)
		g.emitWorkload(r, d)
	}
}

// checkWritten reports the first endpoint of a hand-written slice for which
// ztunnel does not send traffic where kube-proxy does.
func (g *Generator) checkWritten(r *run, slice *fact.EndpointSlice, s *service, ports *workload.PortList) {
	checked := map[fact.PodEndpoint]bool{}
	for _, e := range slice.Written {
		key := e
		if slice.Mirrored {
			key.IP = netip.Addr{} // it is not compared with the pod's
		}
		if checked[key] {
			continue
		}
		checked[key] = true
		if why := g.misrouted(e, slice, s, ports); why != "" {
			r.report("endpoint-ignored", r.title(), fmt.Sprintf("Its endpoint %s refers to the pod %s/%s, %s.", e.IP, e.Pod.Namespace, e.Pod.Name, why),
				"Make the targetRef, the address and the ports agree with the pod and the Service, or give the Service a selector.")
			return
		}
	}
}

// misrouted says why ztunnel does not follow an endpoint, or is "" if it does.
// ztunnel is given the pod, with the Service's target ports, and nothing of the slice.
func (g *Generator) misrouted(e fact.PodEndpoint, slice *fact.EndpointSlice, s *service, ports *workload.PortList) string {
	const noBackend = ", so ambient callers are not sent to it"
	named := g.lookup(fact.Key{Kind: fact.KindPod, Namespace: e.Pod.Namespace, Name: e.Pod.Name})
	switch {
	case !e.Ready && named == nil, named != nil && s.selects(named):
		return ""
	case e.Pod.UID == "" && g.pod(e.Pod) == nil:
		return "without its uid" + noBackend
	case !s.offer.selector.Empty() && e.Pod.UID != "":
		return "" // some controller writes it, and it may lag
	case g.pod(e.Pod) == nil && slice.Mirrored:
		return ""
	case g.pod(e.Pod) == nil:
		return "but no running pod has that name and uid" + noBackend
	}
	pod := as[fact.Pod](named.fact)
	targets := map[[2]uint32]bool{}
	for _, p := range s.offer.targets(newPortFinder(pod.Ports), false).GetPorts() {
		targets[[2]uint32{p.GetServicePort(), p.GetTargetPort()}] = true
	}
	for _, want := range ports.GetPorts() {
		if !targets[[2]uint32{want.GetServicePort(), want.GetTargetPort()}] {
			return fmt.Sprintf("so ambient callers go to the Service's targetPort, and not to the slice's port %d", want.GetTargetPort())
		}
	}
	switch {
	case slice.Mirrored:
		return ""
	case !slices.Contains(pod.IPs, e.IP):
		return "so ambient callers go to the pod's own address, which is another"
	case !e.Ready && pod.Ready && !s.offer.keepsUnhealthy():
		return "so ambient callers go by the pod's readiness, though the slice says that it is not ready"
	default:
		return ""
	}
}
