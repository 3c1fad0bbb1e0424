package sim

import (
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// How long the steps of a pod's life take, about.
const (
	scheduleTime = 40 * time.Millisecond
	sandboxTime  = 300 * time.Millisecond
	startTime    = time.Second // from binding, so always after the sandbox
	probeTime    = time.Second
	stopTime     = time.Second
	jobTime      = 2 * time.Second
)

// A pod follows the latest version of its object.
type pod struct {
	*corev1.Pod
	app      *App
	template *corev1.Pod
	ordinal  int // in a StatefulSet
	node     *node
	// ready is false from when it starts to terminate.
	ready bool

	slice    *slice
	endpoint discoveryv1.Endpoint
}

func (p *pod) terminating() bool { return p.DeletionTimestamp != nil }
func (p *pod) running() bool     { return p.Status.Phase == corev1.PodRunning }

func (c *Cluster) newPod(a *App, ordinal int) *pod {
	p := &pod{Pod: c.pod(a.template), app: a, template: a.template, ordinal: ordinal}
	p.CreationTimestamp = c.timestamp()
	if a.Controller == StatefulSet {
		p.Name = p.GenerateName + strconv.Itoa(ordinal)
		p.Labels = with(p.Labels, "statefulset.kubernetes.io/pod-name", p.Name)
	}
	a.pods = append(a.pods, p)
	return p
}

// update publishes the next version of a pod, and lets the controllers see it.
func (c *Cluster) update(p *pod, change func(*corev1.Pod)) {
	next := *p.Pod
	change(&next)
	p.Pod = &next
	c.Put(p.Pod)
	c.trackEndpoint(p)
	c.enqueue(p.app)
}

// step is afterAbout, unless the pod is told to stop first.
func (c *Cluster) step(p *pod, d time.Duration, run func()) {
	c.afterAbout(d, func() {
		if !p.terminating() {
			run()
		}
	})
}

func (c *Cluster) create(a *App, ordinal int) {
	p := c.newPod(a, ordinal)
	c.Put(p.Pod)
	c.step(p, scheduleTime, func() { c.schedule(p) })
}

func (c *Cluster) schedule(p *pod) {
	if !c.place(p) {
		c.step(p, time.Second, func() { c.schedule(p) })
		return
	}
	c.update(p, func(o *corev1.Pod) { bind(o, p.node.Node) })
	c.step(p, sandboxTime, func() { c.syncCapture(p) })
	c.step(p, startTime, func() { c.run(p) })
}

// place picks a node that is schedulable, selected, and free of pods that this one must avoid.
func (c *Cluster) place(p *pod) bool {
	pool := c.pools[p.app.Pool]
	for i, first := 0, c.Rand.IntN(len(pool)); i < len(pool); i++ {
		n := pool[(first+i)%len(pool)]
		if n.Spec.Unschedulable || p.app.Spread && slices.ContainsFunc(p.app.pods, func(o *pod) bool { return o.node == n }) {
			continue
		}
		p.node, n.pods = n, append(n.pods, p)
		return true
	}
	return false
}

// syncCapture does what the node agent does when a pod starts or its namespace changes.
func (c *Cluster) syncCapture(p *pod) {
	switch want, is := p.app.captured(), p.Annotations[fact.AnnotationRedirection] != ""; {
	case want && !is:
		c.update(p, capture)
	case is && !want:
		c.update(p, func(o *corev1.Pod) { o.Annotations = without(o.Annotations, fact.AnnotationRedirection) })
	}
}

func (c *Cluster) run(p *pod) {
	c.update(p, func(o *corev1.Pod) { start(o, c.takeIP()) })
	c.step(p, probeTime, func() {
		p.ready = true
		c.update(p, func(o *corev1.Pod) { setReady(o, true) })
		if p.app.Controller == Job {
			c.step(p, jobTime, func() {
				c.finish(p)
				c.step(p, 2*jobTime, func() { c.terminate(p) }) // it lingers, showing an IP that is no longer its own
			})
		}
	})
}

func (c *Cluster) takeIP() (ip string) {
	if n := len(c.freeIPs); n > 0 {
		ip, c.freeIPs = c.freeIPs[n-1], c.freeIPs[:n-1]
		return ip
	}
	c.usedIPs++
	return PodIP(c.usedIPs)
}

// finish stops a pod's containers, if they run, and frees its IP.
func (c *Cluster) finish(p *pod) {
	if !p.running() {
		return
	}
	p.ready = false
	c.freeIPs = append(c.freeIPs, p.Status.PodIP)
	c.update(p, func(o *corev1.Pod) {
		o.Status.Phase, o.Status.Conditions, o.Status.ContainerStatuses = corev1.PodSucceeded, unreadyConditions, exitedContainers
	})
}

func (c *Cluster) terminate(p *pod) {
	if p.terminating() {
		return
	}
	p.ready = false
	c.update(p, func(o *corev1.Pod) {
		o.DeletionTimestamp, o.DeletionGracePeriodSeconds = new(c.timestamp()), o.Spec.TerminationGracePeriodSeconds
	})
	c.afterAbout(stopTime, func() {
		c.finish(p)
		c.afterAbout(sandboxTime, func() {
			c.remove(p.Pod)
			is := func(o *pod) bool { return o == p }
			p.app.pods = slices.DeleteFunc(p.app.pods, is)
			if p.node != nil {
				p.node.pods = slices.DeleteFunc(p.node.pods, is)
			}
			c.enqueue(p.app)
		})
	})
}
