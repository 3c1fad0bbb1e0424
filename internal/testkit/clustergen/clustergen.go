// Package clustergen makes seeded random histories of a cluster, for tests.
//
// Names, labels, addresses and ports come from small pools, so that objects
// collide and bind to one another often. A real API server accepts every
// change, in the order given. An object never changes once it is returned.
package clustergen

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// A Change is the creation, edit or deletion of an object. An object that is
// created again, as when an immutable field changes, is first deleted, and
// comes back with another UID.
type Change struct {
	Object  metav1.Object
	Deleted bool
}

// A Cluster is the current state of one history. It is not safe for concurrent use.
type Cluster struct {
	rand    *rand.Rand
	objects map[fact.Key]object
	births  int64
	changes []Change // of the step under way

	generators   []generator
	serviceNames []string
	// inMesh says that it is part of a Mesh, which alone changes common and gateways. Those are not among objects.
	inMesh   bool
	common   object
	gateways map[string]object // by network
}

type object = kinds.Object

// A generator says how the objects of one kind come, change and go.
type generator struct {
	name fact.Kind
	// size is the number of objects to hover around, and weight the share of changes.
	size, weight int
	create       func(*Cluster)
	edit         func(*Cluster, object)
}

// generators lists what is depended on before what depends on it.
var generators = []generator{
	{fact.KindNamespace, 6, 7, (*Cluster).createNamespace, editor((*Cluster).editNamespace)},
	{fact.KindMesh, 1, 2, (*Cluster).createMesh, editor((*Cluster).editMesh)},
	{fact.KindNode, 3, 3, (*Cluster).createNode, editor((*Cluster).editNode)},
	{fact.KindRuntimeClass, 1, 1, (*Cluster).createRuntimeClass, func(c *Cluster, _ object) { c.createRuntimeClass() }},
	{fact.KindGatewayClass, 2, 2, (*Cluster).createGatewayClass, editor((*Cluster).editGatewayClass)},
	{fact.KindGateway, 7, 8, (*Cluster).createGateway, editor((*Cluster).editGateway)},
	{fact.KindPod, 22, 26, (*Cluster).createPod, editor((*Cluster).editPod)},
	{fact.KindService, 10, 14, (*Cluster).createService, editor((*Cluster).editService)},
	{fact.KindEndpointSlice, 6, 7, (*Cluster).createSlice, editor((*Cluster).editSlice)},
	{fact.KindAuthorizationPolicy, 8, 10, (*Cluster).createAuthorization, editor((*Cluster).editAuthorization)},
	{fact.KindPeerAuthentication, 7, 8, (*Cluster).createPeerAuthentication, editor((*Cluster).editPeerAuthentication)},
	{fact.KindServiceEntry, 7, 9, (*Cluster).createServiceEntry, editor((*Cluster).editServiceEntry)},
	{fact.KindWorkloadEntry, 4, 4, (*Cluster).createWorkloadEntry, editor((*Cluster).editWorkloadEntry)},
}

// editor hands an edit its own copy of the object.
func editor[T object](edit func(*Cluster, T)) func(*Cluster, object) {
	return func(c *Cluster, o object) { edit(c, o.DeepCopyObject().(T)) }
}

// New returns an empty cluster. Its first Step populates it.
func New(seed uint64) *Cluster {
	return &Cluster{rand: rand.New(rand.NewPCG(seed, 0)), objects: map[fact.Key]object{}, generators: generators, serviceNames: serviceNames}
}

// Step makes one or a few changes, and returns them in order. One object may
// change more than once. The first step creates some seventy objects.
func (c *Cluster) Step() []Change {
	c.changes = nil
	if len(c.objects) == 0 {
		for _, k := range c.generators {
			for range k.size {
				k.create(c)
			}
		}
		return c.changes
	}
	for n := pick(c, 1, 1, 1, 2, 3, 4); len(c.changes) < n; {
		c.change(c.pickKind())
	}
	return c.changes
}

// Objects returns the whole current state, oldest first.
func (c *Cluster) Objects() []metav1.Object {
	all := make([]metav1.Object, 0, len(c.objects))
	for _, o := range c.objects {
		all = append(all, o)
	}
	slices.SortFunc(all, func(a, b metav1.Object) int {
		return a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time)
	})
	return all
}

func (c *Cluster) pickKind() generator {
	total := 0
	for _, k := range c.generators {
		total += k.weight
	}
	n, i := c.rand.IntN(total), 0
	for ; n >= c.generators[i].weight; i++ {
		n -= c.generators[i].weight
	}
	return c.generators[i]
}

func (c *Cluster) change(k generator) {
	existing := c.list(k.name, "")
	switch {
	case len(existing) > 0 && c.chance(65):
		k.edit(c, pick(c, existing...))
	case len(existing) == 0 || len(existing) < k.size && c.chance(90) || c.chance(25):
		k.create(c)
	case k.name == fact.KindNamespace:
		c.removeNamespace(pick(c, existing...))
	default:
		c.remove(pick(c, existing...))
	}
}

// list returns the objects of a kind in a namespace, or in all if that is empty.
func (c *Cluster) list(kind fact.Kind, namespace string) []object {
	var found []object
	for key, o := range c.objects {
		if key.Kind == kind && (namespace == "" || key.Namespace == namespace) {
			found = append(found, o)
		}
	}
	slices.SortFunc(found, func(a, b object) int { return kinds.KeyOf(a).Compare(kinds.KeyOf(b)) })
	return found
}

// create adds a new object, in place of any that has its name.
func (c *Cluster) create(o object, version schema.GroupVersion) {
	key := kinds.KeyOf(o)
	if old, ok := c.objects[key]; ok {
		c.remove(old)
	}
	c.createAside(o, version.WithKind(string(key.Kind)))
	c.objects[key] = o
}

// createAside creates an object that no generator is to edit.
func (c *Cluster) createAside(o object, kind schema.GroupVersionKind) {
	c.births++
	o.GetObjectKind().SetGroupVersionKind(kind)
	o.SetUID(types.UID(fmt.Sprintf("00000000-0000-0000-0000-%012d", c.births)))
	o.SetCreationTimestamp(c.now())
	c.changes = append(c.changes, Change{Object: o})
}

func (c *Cluster) now() metav1.Time {
	return metav1.NewTime(time.Unix(1_700_000_000+c.births, 0).UTC())
}

func (c *Cluster) put(o object) {
	c.objects[kinds.KeyOf(o)] = o
	c.changes = append(c.changes, Change{Object: o})
}

func (c *Cluster) remove(o object) {
	key := kinds.KeyOf(o)
	c.changes = append(c.changes, Change{Object: c.objects[key], Deleted: true})
	delete(c.objects, key)
}

// removeNamespace empties a namespace first, as Kubernetes does. Only the last one ever goes.
func (c *Cluster) removeNamespace(ns object) {
	if ns.GetName() != namespaces[len(namespaces)-1] {
		return
	}
	for _, key := range slices.SortedFunc(maps.Keys(c.objects), fact.Key.Compare) {
		if key.Namespace == ns.GetName() {
			c.remove(c.objects[key])
		}
	}
	c.remove(ns)
}

// meta names a new object, preferring a name that is free.
func (c *Cluster) meta(kind fact.Kind, names ...string) metav1.ObjectMeta {
	for attempt := 0; ; attempt++ {
		key := fact.Key{Kind: kind, Namespace: c.namespace(), Name: pick(c, names...)}
		if c.objects[key] == nil || attempt == 3 {
			return metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}
		}
	}
}
