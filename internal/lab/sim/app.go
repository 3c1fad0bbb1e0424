package sim

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// controllerLag is how long a workload controller takes to see a change.
const controllerLag = 10 * time.Millisecond

// An App is a Deployment or StatefulSet with its Service, or a series of Jobs.
// Its fields belong to the cluster once it is added.
type App struct {
	Namespace, Name string
	// Controller is ReplicaSet, for a Deployment, or StatefulSet or Job.
	Controller string
	// Replicas is, for a Job, the number of pods in each run.
	Replicas int
	// Parallel is a StatefulSet's podManagementPolicy. Without it, that is OrderedReady.
	Parallel bool
	// Pool, if set, becomes a node selector. It is dropped if the pool has no node.
	Pool string
	// Spread becomes a required anti-affinity. It is dropped unless there are
	// nodes enough for the app to double in size during a rollout.
	Spread bool

	namespace *namespace
	template  *corev1.Pod
	pods      []*pod // the oldest first
	slices    []*slice
	queued    bool
	// settled is called once, when the app next has the pods that it should.
	settled func()
}

func (a *App) captured() bool { return a.namespace.ambient }

// AddApp adds an app to a namespace that exists. Its pods are ready at once,
// but a Job has none until it is run.
func (c *Cluster) AddApp(a *App) *App {
	if len(c.pools[a.Pool]) == 0 {
		a.Pool = ""
	}
	a.Spread = a.Spread && len(c.pools[a.Pool]) >= 3*a.Replicas
	a.namespace = c.namespaces[a.Namespace]
	a.namespace.apps = append(a.namespace.apps, a)
	c.newTemplate(a)
	if a.Controller == Job {
		return a
	}
	c.Put(c.Service(a.Namespace, a.Name))
	for i := range a.Replicas {
		p := c.newPod(a, i)
		c.place(p)
		bind(p.Pod, p.node.Node)
		start(p.Pod, c.takeIP())
		setReady(p.Pod, true)
		if p.ready = true; a.captured() {
			capture(p.Pod)
		}
		c.setEndpoint(p)
		c.Put(p.Pod)
	}
	for _, s := range a.slices {
		c.writeSlice(s)
	}
	return a
}

func (c *Cluster) newTemplate(a *App) {
	a.template = c.Template(a.Namespace, a.Name, a.Controller)
	if a.Pool != "" {
		a.template.Spec.NodeSelector = map[string]string{labelPool: a.Pool}
	}
	if a.Spread {
		a.template.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
				LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{LabelApp: a.Name}},
				TopologyKey:   corev1.LabelHostname,
			}},
		}}
	}
}

// enqueue has an app's controller look at it soon.
func (c *Cluster) enqueue(a *App) {
	if a.queued {
		return
	}
	a.queued = true
	c.after(controllerLag, func() {
		a.queued = false
		want := a.Replicas
		switch a.Controller {
		case ReplicaSet:
			c.reconcileDeployment(a)
		case StatefulSet:
			c.reconcileStatefulSet(a)
		case Job:
			want = 0
		}
		if done := a.settled; done != nil && len(a.pods) == want &&
			a.count(func(p *pod) bool { return p.ready && p.template == a.template }) == want {
			a.settled = nil
			done()
		}
	})
}

func (a *App) count(match func(*pod) bool) (n int) {
	for _, p := range a.pods {
		if match(p) {
			n++
		}
	}
	return n
}

// reconcileDeployment has the default strategy: a surge of 25%, rounded up, and
// 25% unavailable, rounded down. Terminating pods count for neither.
func (c *Cluster) reconcileDeployment(a *App) {
	live := a.count(func(p *pod) bool { return !p.terminating() })
	current := a.count(func(p *pod) bool { return !p.terminating() && p.template == a.template })
	surplus := a.count(func(p *pod) bool { return p.ready }) - (a.Replicas - a.Replicas/4)
	for _, p := range slices.Backward(a.pods) {
		switch {
		case p.terminating():
			continue
		case p.template == a.template && current > a.Replicas:
			current--
		case p.template == a.template, p.ready && surplus <= 0:
			continue
		}
		if p.ready {
			surplus--
		}
		live--
		c.terminate(p)
	}
	for range min(a.Replicas-current, a.Replicas+(a.Replicas+3)/4-live) {
		c.create(a, 0)
	}
}

// reconcileStatefulSet fills ordinals upwards and empties them downwards, one at
// a time unless it is Parallel. Either way it then updates one pod at a time.
func (c *Cluster) reconcileStatefulSet(a *App) {
	size := a.Replicas
	for _, p := range a.pods {
		size = max(size, p.ordinal+1)
	}
	byOrdinal := make([]*pod, size)
	for _, p := range a.pods {
		byOrdinal[p.ordinal] = p
	}
	busy := false
	for i, p := range byOrdinal[:a.Replicas] {
		if p == nil && (a.Parallel || !busy) {
			c.create(a, i)
		}
		busy = busy || p == nil || !p.ready
	}
	for _, p := range slices.Backward(byOrdinal[a.Replicas:]) {
		if p != nil && (a.Parallel || !busy) {
			c.terminate(p)
			busy = true
		}
	}
	for _, p := range slices.Backward(byOrdinal[:a.Replicas]) {
		if !busy && p.template != a.template {
			c.terminate(p)
			return
		}
	}
}
