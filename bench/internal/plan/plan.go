// Package plan works out beforehand what each event of a script changes, and
// what each client should hold at any point of it.
//
// Contents come from pushgen. Who is given what is worked out here, apart from
// the cache, so that a fault in the cache or the server cannot hide itself.
// A Plan never changes once built, and any goroutine may read it.
package plan

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ambit-mesh/ambit/bench/churn"
	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/pushgen/enroll"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// An ID is a resource's index in Plan.Resources.
type ID = int32

// An Event is an event's index in the whole script, across its phases.
type Event = int32

// Initial stands for the state before the first event.
const Initial Event = -1

// A Plan is the history of every resource that a script ever gives rise to.
type Plan struct {
	Resources []Resource
	// Nodes has every node that exists or has a pod at some time, sorted.
	Nodes []string
	// Changed has, for each event, the resources that it changes.
	Changed [][]ID

	ids      [cache.Workload]map[string]ID
	ofType   [cache.Workload][]ID
	nodes    []node
	services []ID        // those of the initial state, by name
	members  map[ID][]ID // of a service, at any time
}

// A Resource is one name and the states that it goes through.
type Resource struct {
	Type   cache.Type
	Name   string
	states []state
}

// A node is what one node's clients are given beyond the others.
type node struct {
	addresses, enrollments []ID // at any time
	// toggles has the events at which the node comes to need a key, stops, starts again, and so on.
	toggles map[need][]Event
	// touched has the policies that an event may bring to the node or take away.
	touched map[Event][]ID
}

// A need is a policy that a workload names, or with scope set a namespace.
type need struct {
	name  string
	scope bool
}

// Find returns the ID of a name.
func (p *Plan) Find(t cache.Type, name string) (ID, bool) {
	if t >= cache.Workload {
		return 0, false
	}
	id, ok := p.ids[t][name]
	return id, ok
}

type builder struct {
	*Plan
	gen        *pushgen.Generator
	objects    *watcher.Draft
	reader     fact.Reader
	remotes    []churn.Remote
	root       string
	nodeIndex  map[string]int32
	counts     []map[need]int          // by node
	selectsAll map[string]sets.Set[ID] // policies that have applied to all of a namespace
}

// New runs a script through pushgen, with the defaults of `ambit serve`.
func New(ctx context.Context, script *churn.Script) (*Plan, error) {
	reader := fact.Reader{Multicluster: len(script.Remotes) > 0}
	b := builder{
		reader: reader, remotes: script.Remotes,
		Plan:    &Plan{Nodes: NodeNames(script), members: map[ID][]ID{}},
		gen:     pushgen.New(pushgen.Options{Enrollment: enroll.DefaultConfig(), Multicluster: reader.Multicluster}),
		objects: watcher.NewDraft(nil, reader), root: fact.DefaultMesh().RootNamespace,
		nodeIndex: map[string]int32{}, selectsAll: map[string]sets.Set[ID]{},
	}
	for t := range b.ids {
		b.ids[t] = map[string]ID{}
	}
	for i, name := range b.Nodes {
		b.nodeIndex[name] = int32(i)
		b.nodes = append(b.nodes, node{toggles: map[need][]Event{}, touched: map[Event][]ID{}})
		b.counts = append(b.counts, map[need]int{})
	}
	if _, err := b.apply(Initial, b.read(false, script.Initial...)); err != nil {
		return nil, err
	}
	for _, phase := range script.Phases {
		for _, e := range phase.Events {
			changed, err := b.apply(Event(len(b.Changed)), b.readEvent(e))
			if err != nil {
				return nil, err
			} else if ctx.Err() != nil {
				return nil, context.Cause(ctx)
			}
			b.Changed = append(b.Changed, changed)
		}
	}
	b.index()
	return b.Plan, nil
}

// NodeNames returns what Plan.Nodes will be for a script.
func NodeNames(script *churn.Script) []string {
	names := map[string]bool{}
	note := func(obj metav1.Object) {
		switch o := obj.(type) {
		case *corev1.Node:
			names[o.Name] = true
		case *corev1.Pod:
			names[o.Spec.NodeName] = true
		}
	}
	for _, obj := range script.Initial {
		note(obj)
	}
	for _, phase := range script.Phases {
		for _, e := range phase.Events {
			if e.Cluster == "" {
				note(e.Object)
			}
		}
	}
	delete(names, "")
	return slices.Sorted(maps.Keys(names))
}

// read returns the batch that a server's watcher makes of some objects, or of their deletion.
func (b *builder) read(deleted bool, objects ...metav1.Object) []fact.Change {
	var written []watcher.Object
	var joined []fact.Change
	for _, obj := range objects {
		if id := churn.Joins(obj); id != "" {
			joined = append(joined, b.join(id)...)
		} else if deleted {
			written = append(written, watcher.Object{Key: kinds.KeyOf(obj)})
		} else {
			written = append(written, b.objects.Object(obj))
		}
	}
	changes := append(b.objects.Apply(written), joined...)
	if mesh, ok := b.objects.InForce(fact.Reader{}.MeshKey()).(*fact.Mesh); ok {
		b.root = mesh.RootNamespace
	}
	return changes
}

func (b *builder) readEvent(e churn.Event) []fact.Change {
	if e.Cluster == "" {
		return b.read(e.Deleted, e.Object)
	}
	return []fact.Change{b.readRemote(e)}
}

// join returns all the facts of a remote cluster. A server may keep fewer, but must serve the same.
func (b *builder) join(id string) []fact.Change {
	changes := []fact.Change{{Key: fact.ClusterKey(id), Fact: &fact.Cluster{Whole: true}}}
	for _, obj := range b.remotes[slices.IndexFunc(b.remotes, func(r churn.Remote) bool { return r.ID == id })].Initial {
		changes = append(changes, b.readRemote(churn.Event{Cluster: id, Object: obj}))
	}
	return changes
}

func (b *builder) readRemote(e churn.Event) fact.Change {
	c := fact.Change{Key: kinds.KeyOf(e.Object)}
	if c.Key.Cluster = e.Cluster; !e.Deleted {
		c.Fact, _ = kinds.Read(b.reader, e.Object) // a server has no fact of an unreadable object either
	}
	return c
}

func (b *builder) apply(e Event, facts []fact.Change) (changed []ID, err error) {
	if len(facts) == 0 {
		return nil, nil
	}
	for _, c := range b.gen.Apply(facts).Changes {
		next := state{node: noNode}
		if c.Resource != nil {
			if next, err = b.describe(c.Type, c.Resource.Body()); err != nil {
				return nil, err
			}
		}
		next.since = e
		id := b.intern(c.Type, c.Name)
		r := &b.Resources[id]
		prev := *r.at(e)
		if prev.full == next.full && prev.scope == next.scope {
			continue
		}
		r.states = append(r.states, next)
		changed = append(changed, id)
		if next.selectsAll {
			if b.selectsAll[next.scope] == nil {
				b.selectsAll[next.scope] = sets.New[ID]()
			}
			b.selectsAll[next.scope].Insert(id)
		}
		if c.Type == cache.Address {
			b.count(e, &next, 1)
			b.count(e, &prev, -1)
		}
	}
	return changed, nil
}

func (b *builder) intern(t cache.Type, name string) ID {
	id, ok := b.ids[t][name]
	if !ok {
		id = ID(len(b.Resources))
		b.ids[t][name], b.ofType[t] = id, append(b.ofType[t], id)
		b.Resources = append(b.Resources, Resource{Type: t, Name: name})
	}
	return id
}

// count adds or takes away what a workload needs on its node.
func (b *builder) count(e Event, s *state, delta int) {
	if s.node == noNode {
		return
	}
	n, counts := &b.nodes[s.node], b.counts[s.node]
	// add reports whether an event makes the node need the key, or stop needing it.
	add := func(key need) bool {
		before := counts[key]
		if counts[key] += delta; before != 0 && counts[key] != 0 {
			return false
		}
		n.toggles[key] = append(n.toggles[key], e)
		return e != Initial
	}
	if add(need{s.scope, true}) {
		n.touched[e] = slices.AppendSeq(n.touched[e], maps.Keys(b.selectsAll[s.scope]))
	}
	for _, name := range s.policies {
		if id := b.intern(cache.Authorization, name); add(need{name: name}) {
			n.touched[e] = append(n.touched[e], id)
		}
	}
}

// index files each resource under the nodes and services that it ever belongs to.
func (b *builder) index() {
	appendOnce := func(ids []ID, id ID) []ID {
		if len(ids) > 0 && ids[len(ids)-1] == id {
			return ids
		}
		return append(ids, id)
	}
	var services []string
	for i, r := range b.Resources {
		if r.at(Initial).service {
			services = append(services, r.Name)
		}
		for _, s := range r.states {
			if s.node != noNode && r.Type == cache.Address {
				b.nodes[s.node].addresses = appendOnce(b.nodes[s.node].addresses, ID(i))
			} else if s.node != noNode {
				b.nodes[s.node].enrollments = appendOnce(b.nodes[s.node].enrollments, ID(i))
			}
			for _, name := range s.services {
				if service, ok := b.ids[cache.Address][name]; ok {
					b.members[service] = appendOnce(b.members[service], ID(i))
				}
			}
		}
	}
	slices.Sort(services)
	for _, name := range services {
		b.services = append(b.services, b.ids[cache.Address][name])
	}
}
