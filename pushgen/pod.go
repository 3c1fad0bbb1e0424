package pushgen

import (
	"cmp"
	"slices"

	"github.com/ambit-mesh/ambit/cache"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/pushgen/enroll"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

func (g *Generator) filePod(o *object, old *fact.Pod) {
	c := o.ns.cluster
	if old != nil {
		c.podsOnNode.Remove(old.Node, o)
		c.podsOfRuntime.Remove(old.RuntimeClass, o)
	}
	if pod := as[fact.Pod](o.fact); pod != nil {
		c.podsOnNode.Add(pod.Node, o)
		if pod.RuntimeClass != "" {
			c.podsOfRuntime.Add(pod.RuntimeClass, o)
		}
	}
	g.markObject(o)
	g.markTwins(o, old)
	g.filePodIPs(o, old)
	g.relinkPod(o, old)
	if o.workload != "" {
		o.ns.place(old, as[fact.Pod](o.fact))
	}
	if c.manualSlices.Keys() > 0 {
		g.markEach(c.manualSlices.All(o.ref()), workloads)
	}
}

// pod returns the pod that a reference means, or nil if it has gone or been replaced.
func (c *cluster) pod(r fact.PodRef) *object {
	if ns := c.namespaces[r.Namespace]; ns != nil {
		if o := ns.objects[fact.KindPod][r.Name]; o != nil && as[fact.Pod](o.fact).UID == r.UID {
			return o
		}
	}
	return nil
}

func (g *Generator) enrollmentOf(o *object) *ambitv1.Enrollment {
	pod := as[fact.Pod](o.fact)
	return g.opts.Enrollment.Decide(enroll.Input{
		Pod: pod, NamespaceLabels: o.ns.labels, Discovered: o.ns.discovered, RuntimeHandler: o.ns.cluster.handlers[pod.RuntimeClass],
	})
}

func (g *Generator) buildEnrollment(r *run) {
	pod := as[fact.Pod](r.fact)
	if pod == nil || pod.Node == "" || !r.ns.cluster.near() {
		g.setCapture(r.object, uncaptured)
		g.rename(cache.Enrollment, &r.served, "")
		return
	}
	e := g.enrollmentOf(r.object)
	now := uncaptured
	if e.GetMode() == ambitv1.Enrollment_AMBIENT {
		now = ambient
	} else if r.ns.discovered && e.GetRedirection() != "" {
		now = annotated
	}
	if now != r.capture && len(pod.IPs) == 0 {
		g.mark(r.object, workloads)
	}
	if g.setCapture(r.object, now); now != uncaptured {
		checkAmbientPod(r, pod)
	}
	if e.GetMode() == ambitv1.Enrollment_REFUSED {
		r.reportRefused(e)
	}
	r.checkGuard(pod, e)
	if g.opts.CheckTakeover {
		r.reportNotEnrolled(pod, e)
	}
	if body, ok := r.marshal(e); ok {
		name := pod.UID
		if r.key.Cluster != "" { // nothing keeps two clusters from having the same UID
			name = r.key.Cluster + "/" + name
		}
		g.rename(cache.Enrollment, &r.served, name)
		g.emit(g.encoder.Encode(cache.Enrollment, name, cache.Content{Body: body}, cache.Traits{Node: NodeIn(r.key.Cluster, pod.Node)}))
		g.built.Enrollments++
	}
}

// podWorkload emits the workload of a pod, if it has one.
//
// kubelet can report a pod's IP long after its containers start, and ztunnel fails
// their connections unless it knows the pod. ztunnel finds its node's pods by name, so an
// ambient pod with no IP yet is given to its own node, and to no other. So is one
// whose IPs all belong to other clusters.
func (g *Generator) podWorkload(r *run, pod *fact.Pod) {
	if pod.BadIP != "" {
		r.reportInvalid("Its status has the IP " + pod.BadIP + ", which does not parse, so no proxy learns of it.")
		return
	}
	if len(pod.IPs) == 0 && r.capture != ambient {
		return
	}
	c, ips := r.ns.cluster, g.ownIPs(r, pod)
	early := len(ips) == 0
	d := g.newDraft(r.object, c.id+"//Pod/"+pod.Namespace+"/"+pod.Name)
	d.Node, d.ServiceAccount, d.traits.NodeOnly = pod.Node, pod.ServiceAccount, early
	if !pod.Ready || early {
		d.Status = workload.WorkloadStatus_UNHEALTHY
	}
	if pod.HostNetwork {
		d.NetworkMode = workload.NetworkMode_HOST_NETWORK
	}
	if c.near() { // the rest is lost when it is folded
		d.Name = g.podName(r.object, pod)
		d.setIPs(ips...)
		d.setLocality(c.localities[pod.Node])
		d.setGateway(g.networks.declared[d.Network])
		d.describe(pod.WorkloadName, pod.Labels, pod.Annotations.Get(fact.AnnotationRedirection))
		d.AuthorizationPolicies = g.attachedPolicies(r, pod.Labels, pod.Labels.Empty())
		g.bindWorkload(r, d.Workload, pod.Labels)
	}
	if !early {
		own := newPortFinder(pod.Ports)
		for _, s := range g.servicesOf(r.object, pod) {
			d.join(s, s.offer.targets(own, false))
		}
	}
	g.emitWorkload(r, d)
}

// servicesOf returns the services that select a pod or that a slice links it to.
func (g *Generator) servicesOf(o *object, pod *fact.Pod) []*service {
	found := slices.Collect(o.ns.servicesSelecting(pod.Labels))
	selecting := len(found)
	for slice := range o.ns.sliceLinks.All(o) {
		if s := g.serviceOf(slice); s != nil && !s.selects(o) {
			found = append(found, s)
		}
	}
	if len(found) > selecting { // one for each host
		slices.SortStableFunc(found, func(a, b *service) int { return cmp.Compare(a.host, b.host) })
		found = slices.CompactFunc(found, func(a, b *service) bool { return a.host == b.host })
	}
	slices.SortFunc(found, func(a, b *service) int { return cmp.Compare(a.name, b.name) })
	return found
}
