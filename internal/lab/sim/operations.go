package sim

import (
	"slices"
	"strconv"
	"time"

	securityv1 "istio.io/client-go/pkg/apis/security/v1"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// An app, a node or a namespace takes one operation at a time.

// Rollout replaces the pods of a Deployment or StatefulSet with a new version.
func (c *Cluster) Rollout(a *App, done func()) {
	c.newTemplate(a)
	c.scale(a, a.Replicas, done)
}

func (c *Cluster) scale(a *App, replicas int, done func()) {
	a.Replicas, a.settled = replicas, done
	c.enqueue(a)
}

// Resize halves an app, brings it back to its size, and then rolls it out.
func (c *Cluster) Resize(a *App, done func()) {
	size := a.Replicas
	c.scale(a, size/2, func() { c.scale(a, size, func() { c.Rollout(a, done) }) })
}

// The autoscaler's policy: in each period it may add 4 pods or 20%, whichever is
// more, or take away 2 pods or 10%.
const scalePeriod = 3 * time.Second

// Autoscale doubles a Deployment step by step, and brings it back to its size.
func (c *Cluster) Autoscale(a *App, done func()) {
	size := a.Replicas
	c.stepTo(a, 2*size, func() { c.stepTo(a, size, done) })
}

func (c *Cluster) stepTo(a *App, target int, done func()) {
	n := a.Replicas
	if n == target {
		c.scale(a, n, done)
		return
	}
	c.scale(a, min(max(target, n-max(2, n/10)), n+max(4, n/5)), nil)
	c.after(scalePeriod, func() { c.stepTo(a, target, done) })
}

// RunJob runs a Job's pods to completion, and deletes them a while later.
func (c *Cluster) RunJob(a *App, done func()) {
	c.newTemplate(a)
	for range a.Replicas {
		c.create(a, 0)
	}
	a.settled = done
}

// Drain cordons the nth node, evicts its pods, and uncordons it when they are gone.
func (c *Cluster) Drain(n int, done func()) {
	node := c.nodes[n]
	cordon := func(on bool) {
		next := *node.Node
		next.Spec.Unschedulable = on
		node.Node = &next
		c.Put(&next)
	}
	cordon(true)
	for _, p := range node.pods {
		c.step(p, time.Second, func() { c.terminate(p) })
	}
	var await func()
	await = func() {
		if len(node.pods) > 0 {
			c.after(time.Second, await)
			return
		}
		cordon(false)
		done()
	}
	await()
}

// ToggleMesh labels a namespace into the ambient mesh, or out of it. The node
// agents then annotate its pods.
func (c *Cluster) ToggleMesh(name string, done func()) {
	const agentTime = time.Second
	ns := c.namespaces[name]
	next := *ns.Namespace
	if ns.ambient = !ns.ambient; ns.ambient {
		next.Labels = with(next.Labels, fact.LabelDataplaneMode, "ambient")
	} else {
		next.Labels = without(next.Labels, fact.LabelDataplaneMode)
	}
	ns.Namespace = &next
	c.Put(&next)
	for _, a := range ns.apps {
		for _, p := range a.pods {
			if p.node != nil {
				c.step(p, agentTime, func() { c.syncCapture(p) })
			}
		}
	}
	c.after(2*agentTime, done)
}

// A Policy is an AuthorizationPolicy that comes, changes and goes.
type Policy struct {
	owner, target *App
	object        *securityv1.AuthorizationPolicy // nil while it is deleted
}

// AddPolicy adds a policy that selects an app.
func (c *Cluster) AddPolicy(a *App) *Policy {
	p := &Policy{owner: a}
	c.ChangePolicy(p)
	return p
}

// ChangePolicy changes a policy's callers, points it at another app, deletes it, or creates it again.
func (c *Cluster) ChangePolicy(p *Policy) {
	if p.object == nil {
		p.target, p.object = p.owner, c.Policy(p.owner.Namespace, "allow-"+p.owner.Name, p.owner.Name, "frontend")
		c.Put(p.object)
		return
	}
	switch apps := p.owner.namespace.apps; c.Rand.IntN(8) {
	case 0:
		c.remove(p.object)
		p.object = nil
		return
	case 1, 2, 3:
		p.target = apps[(slices.Index(apps, p.target)+1)%len(apps)]
	}
	p.object = EditPolicy(p.object, p.target.Name, "frontend", "client-"+strconv.FormatInt(p.object.Generation, 10))
	c.Put(p.object)
}
