// Package sim simulates a Kubernetes cluster, for the demo and the benchmark.
//
// A Cluster plays the scheduler, the kubelets, the node agents and the workload
// and EndpointSlice controllers, on a clock of its own. It is not safe for
// concurrent use. The objects that it hands out never change, and its seed
// decides all of them. It forgets what it deletes, so it can run for ever.
package sim

import (
	"container/heap"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// An Event creates, replaces or deletes one object.
type Event struct {
	At      time.Duration
	Object  metav1.Object // the new state, or for a deletion the last
	Deleted bool
	// Cluster is the ID of the remote cluster that has the object, or "" for the local one.
	Cluster string
}

// A Cluster is filled with Add calls, read out with Initial, and then run with Next.
type Cluster struct {
	*Factory
	now    time.Duration
	timers timers
	set    int // timers ever set
	events []Event

	nodes []*node
	// pools has the nodes of each pool, and all of them under "".
	pools      map[string][]*node
	namespaces map[string]*namespace
	// freeIPs are used again at once, the latest first, which is the hard case for a mesh.
	freeIPs []string
	usedIPs int
}

type node struct {
	*corev1.Node
	pods []*pod
}

type namespace struct {
	*corev1.Namespace
	ambient bool
	apps    []*App
}

// New returns a cluster that has only its nodes, of which it needs one or more.
func New(seed uint64, nodes int) *Cluster {
	c := &Cluster{Factory: NewFactory(seed), pools: map[string][]*node{}, namespaces: map[string]*namespace{}}
	for range nodes {
		n := &node{Node: c.Node()}
		pool := n.Labels[labelPool]
		c.nodes, c.pools[pool] = append(c.nodes, n), append(c.pools[pool], n)
		c.Put(n.Node)
	}
	c.pools[""] = c.nodes
	return c
}

// AddNamespace adds a namespace, in the ambient mesh or out of it.
func (c *Cluster) AddNamespace(name string, ambient bool) {
	c.namespaces[name] = &namespace{Namespace: c.Namespace(name, ambient), ambient: ambient}
	c.Put(c.namespaces[name].Namespace)
}

// Put creates or replaces an object that no controller manages.
func (c *Cluster) Put(obj metav1.Object) { c.events = append(c.events, Event{At: c.now, Object: obj}) }

func (c *Cluster) remove(obj metav1.Object) {
	c.events = append(c.events, Event{At: c.now, Object: obj, Deleted: true})
}

// Initial returns the objects added so far. Call it once, before Next.
func (c *Cluster) Initial() []metav1.Object {
	objects := make([]metav1.Object, len(c.events))
	for i, e := range c.events {
		objects[i] = e.Object
	}
	c.events = nil
	return objects
}

// Next advances the clock to the next event. It reports false if none will ever come.
func (c *Cluster) Next() (Event, bool) {
	for len(c.events) == 0 {
		if len(c.timers) == 0 {
			return Event{}, false
		}
		t := heap.Pop(&c.timers).(timer)
		c.now = t.at
		t.run()
	}
	e := c.events[0]
	c.events = c.events[1:]
	return e, true
}

// An Operation starts something in the cluster, and calls done when it is over.
type Operation func(done func())

// Repeat runs an operation for ever, with about this pause before each round.
func (c *Cluster) Repeat(pause time.Duration, op Operation) {
	c.afterAbout(pause, func() { op(func() { c.Repeat(pause, op) }) })
}

func (c *Cluster) after(d time.Duration, run func()) {
	c.set++
	heap.Push(&c.timers, timer{c.now + d, c.set, run})
}

// afterAbout is after, give or take a half.
func (c *Cluster) afterAbout(d time.Duration, run func()) {
	c.after(d/2+time.Duration(c.Rand.Int64N(int64(d)+1)), run)
}

// timestamp is the clock's time as an object carries it.
func (c *Cluster) timestamp() metav1.Time {
	return metav1.NewTime(epoch.Add(c.now.Truncate(time.Second)))
}

type timer struct {
	at    time.Duration
	order int
	run   func()
}

type timers []timer

func (t timers) Len() int      { return len(t) }
func (t timers) Swap(i, j int) { t[i], t[j] = t[j], t[i] }
func (t *timers) Push(x any)   { *t = append(*t, x.(timer)) }

func (t timers) Less(i, j int) bool {
	return t[i].at < t[j].at || t[i].at == t[j].at && t[i].order < t[j].order
}

func (t *timers) Pop() any {
	n := len(*t) - 1
	last := (*t)[n]
	(*t)[n], *t = timer{}, (*t)[:n]
	return last
}
