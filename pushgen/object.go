package pushgen

import (
	"cmp"
	"iter"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A ref names an object of a known kind.
type ref struct{ namespace, name string }

func (r ref) String() string { return r.namespace + "/" + r.name }

// An object is a namespaced fact, with the names of what was last built from it.
type object struct {
	key fact.Key
	ns  *namespace
	// fact is nil from the object's deletion until the end of that batch.
	fact fact.Fact
	// workload is the name of its first workload, if it has any. Generator.moreWorkloads has the rest.
	workload string
	// served is the name of its policy or its enrollment, if it has one.
	served string
	// marks has a bit for each aspect that is dirty in the batch at hand.
	marks   uint8
	capture capture
	// refused says that it is over a budget.
	refused bool
	// cost is what it asks of its namespace's account for pool.
	pool pool
	cost uint32
}

// A capture says whether a pod is behind a ztunnel.
type capture uint8

const (
	uncaptured capture = iota
	annotated          // it is only annotated as captured
	ambient            // it is to be captured
)

func (o *object) isMarked(a aspect) bool { return o.marks&(1<<a) != 0 }

func (o *object) ref() ref { return ref{o.key.Namespace, o.key.Name} }

// localKey is how a policy names the object, in whatever cluster.
func (o *object) localKey() fact.Key {
	return fact.Key{Kind: o.key.Kind, Namespace: o.key.Namespace, Name: o.key.Name}
}

// inMesh returns the object's fact, or nil if its namespace is not discovered.
func (o *object) inMesh() fact.Fact {
	ns := o.ns
	if o.key.Cluster != "" && o.key.Kind == fact.KindWorkloadEntry { // see mirror
		ns = cmp.Or(ns.cluster.local.namespaces[ns.name], ns)
	}
	if !ns.discovered {
		return nil
	}
	return o.fact
}

// policy returns the fact of a policy, or nil if it does not count.
func (o *object) policy() fact.Fact {
	if !o.ns.policiesCount {
		return nil
	}
	return o.fact
}

// labelsOf returns what selectors see of an object that yields selectable workloads.
func labelsOf(f fact.Fact) (labels fact.Labels, selectable bool) {
	switch f := f.(type) {
	case *fact.Pod:
		return f.Labels, true
	case *fact.WorkloadEntry:
		return f.Spec.Labels, true
	case *fact.ServiceEntry:
		return f.Labels, true
	default:
		return fact.Labels{}, false
	}
}

// compareAge puts the older first. istiod leaves a tie undefined; here the name decides.
func compareAge(a fact.Age, aKey fact.Key, b fact.Age, bKey fact.Key) int {
	return cmp.Or(cmp.Compare(a, b), aKey.Compare(bKey))
}

// as returns a fact as its own type, and nil for no fact.
func as[T any](f fact.Fact) *T {
	typed, _ := any(f).(*T)
	return typed
}

// fileAll stores a batch. Any order is right, but this one is cheapest: no namespace or node
// marks the objects that come with it, and no slice has to wait for its pods.
func (g *Generator) fileAll(changes []fact.Change) {
	turn := func(key fact.Key) int {
		if key.Namespace == "" || key.Kind == fact.KindMesh {
			return 0
		} else if key.Kind != fact.KindEndpointSlice {
			return 1
		}
		return 2
	}
	for now := range 3 {
		for _, c := range changes {
			if turn(c.Key) == now {
				g.file(c)
			}
		}
	}
}

// file stores one change and marks what depends on it.
func (g *Generator) file(c fact.Change) {
	switch c.Key.Kind {
	case fact.KindReport:
		g.findings.set(subject{key: c.Key}, cmp.Or(as[fact.Report](c.Fact), &fact.Report{}).Findings)
	case fact.KindMesh:
		if c.Fact != nil || c.Key == g.meshKey { // any other ConfigMap has no fact either
			g.meshKey = c.Key
			g.fileMesh(c.Key, cmp.Or(as[fact.Mesh](c.Fact), fact.DefaultMesh()))
		}
	case fact.KindCluster:
		g.fileCluster(g.clusterOf(c.Key), as[fact.Cluster](c.Fact))
	case fact.KindNamespace:
		g.fileNamespace(g.namespaceIn(g.clusterOf(c.Key), c.Key.Name), as[fact.Namespace](c.Fact))
	case fact.KindNode:
		if in := g.clusterOf(c.Key); update(in.localities, c.Key.Name, cmp.Or(as[fact.Node](c.Fact), &fact.Node{}).Locality) {
			g.markEach(in.podsOnNode.All(c.Key.Name), workloads)
		}
	case fact.KindRuntimeClass:
		if in := g.clusterOf(c.Key); update(in.handlers, c.Key.Name, cmp.Or(as[fact.RuntimeClass](c.Fact), &fact.RuntimeClass{}).Handler) {
			g.markEach(in.podsOfRuntime.All(c.Key.Name), enrollments)
		}
	case fact.KindGatewayClass:
		update(g.classes, c.Key.Name, as[fact.GatewayClass](c.Fact))
		for in := range g.clusters() {
			for _, o := range in.gateways {
				if as[fact.Gateway](o.fact).Class == c.Key.Name {
					g.markObject(o)
				}
			}
		}
	default:
		g.fileObject(c)
	}
}

// update sets a value, or deletes it for the zero value, and reports whether it changed.
func update[K, V comparable](m map[K]V, key K, value V) bool {
	var zero V
	old := m[key]
	if value == zero {
		delete(m, key)
	} else {
		m[key] = value
	}
	return old != value
}

func (g *Generator) fileObject(c fact.Change) {
	ns := g.namespaceIn(g.clusterOf(c.Key), c.Key.Namespace)
	o := ns.objects[c.Key.Kind][c.Key.Name]
	if o == nil {
		o = &object{ns: ns}
	}
	old := o.fact
	o.key, o.fact = c.Key, c.Fact // the old name would keep a second copy alive
	ns.put(o)
	if o.fact == nil {
		include(&g.maybeEmpty, ns)
	}

	g.fileLabels(o, old)
	g.fileSelector(o, old)

	switch c.Key.Kind {
	case fact.KindPod:
		g.filePod(o, as[fact.Pod](old))
	case fact.KindService:
		g.fileService(o, as[fact.Service](old))
	case fact.KindServiceEntry:
		g.fileEntry(o, as[fact.ServiceEntry](old))
	case fact.KindEndpointSlice:
		g.fileSlice(o, as[fact.EndpointSlice](old))
	case fact.KindAuthorizationPolicy:
		g.fileWaypointPolicy(o, as[fact.AuthorizationPolicy](old))
		g.mark(o, policies)
	case fact.KindPeerAuthentication:
		g.filePeerAuthentication(o, as[fact.PeerAuthentication](old))
	case fact.KindGateway:
		g.fileGateway(o)
	case fact.KindWorkloadEntry:
		g.markObject(o)
		for _, in := range g.remotes {
			if g.opts.MatchIstiod && !ns.cluster.remote() {
				g.mirror(in, o)
			}
		}
	default:
		g.markObject(o)
	}
}

// markObject marks everything that is built from an object.
func (g *Generator) markObject(o *object) {
	switch o.key.Kind {
	case fact.KindPod:
		g.mark(o, enrollments)
		g.mark(o, workloads)
	case fact.KindServiceEntry:
		g.mark(o, services)
		g.mark(o, workloads)
	case fact.KindService:
		g.mark(o, services)
	case fact.KindAuthorizationPolicy:
		g.mark(o, policies)
		g.markLostUsers(enforcedTargets(as[fact.AuthorizationPolicy](o.fact)))
	case fact.KindPeerAuthentication:
		g.mark(o, policies)
	case fact.KindGateway:
		g.mark(o, workloads) // for its findings
		if _, is := g.networks.objects[o]; is {
			g.gatewaysChanged = true
		}
		for ns := range g.waypointUsers.All(o.ref()) {
			if ns.cluster == o.ns.cluster {
				g.markUsersIn(ns, o.ref())
			}
		}
		for p := range g.waypointPolicies.All(o.localKey()) { // it may make them count for a misspelt label
			g.markLostUsers(as[fact.AuthorizationPolicy](p.fact).Targets)
		}
	default:
		g.mark(o, workloads)
	}
}

func (g *Generator) markEach(objects iter.Seq[*object], a aspect) {
	for o := range objects {
		g.mark(o, a)
	}
}
