package pushgen

import (
	"fmt"
	"iter"
	"maps"
	"reflect"
	"slices"

	"github.com/ambit-mesh/ambit/internal/base/multimap"
	"github.com/ambit-mesh/ambit/internal/base/spell"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A namespace holds the objects of one namespace, and exists while there is
// either a Namespace or any object in it.
type namespace struct {
	name    string
	cluster *cluster
	fact    *fact.Namespace // nil while there is no such Namespace
	settings

	objects  map[fact.Kind]map[string]*object
	labelled labelIndex // pods, WorkloadEntries and ServiceEntries
	entries  entryIndex

	services           map[string]*service // by hostname
	servicesBySelector multimap.Map[fact.Labels, *service]
	slices             multimap.Map[string, *object] // by the name of their Service
	// sliceLinks has the EndpointSlices, of any namespace, that list each pod.
	sliceLinks multimap.Map[*object, *object]

	waypointUsers multimap.Map[ref, job] // by Gateway

	placement  placement
	selections selections
	matching   matching
	accounts   [numPools]account

	// widePeerAuths are the PeerAuthentications that select no labels.
	widePeerAuths map[*object]struct{}
	// defaults are those of them that count, and plainDefaults those that have no selector at all.
	defaults, plainDefaults defaults
}

// settings are what a namespace's objects take from it and from the mesh.
type settings struct {
	// labels has only those of allLabels that are read by name, since that is done for each object.
	labels, allLabels, annotations fact.Labels
	exists                         bool
	discovered                     bool // the mesh's discoverySelectors select it
	misspeltWaypoint               string
	// policiesCount is true for the root namespace even if it is not discovered, unless istiod is matched.
	policiesCount   bool
	entryVisibility fact.Visibility
}

func (g *Generator) settingsOf(ns *namespace) settings {
	var s settings
	if ns.fact != nil {
		s.exists, s.allLabels, s.annotations = true, ns.fact.Labels, ns.fact.Annotations
		s.misspeltWaypoint = ns.fact.MisspeltWaypoint
	} else {
		s.allLabels = fact.NewLabels(map[string]string{"kubernetes.io/metadata.name": ns.name})
	}
	s.labels = s.allLabels.Only(fact.LabelDataplaneMode, fact.LabelGuard, fact.LabelUseWaypoint, fact.LabelWaypointNamespace,
		fact.LabelCanary, fact.LabelCanaryNamespace, fact.LabelIngressUseWaypoint)
	s.discovered, s.entryVisibility = g.mesh.Discovers(s.allLabels), g.mesh.EntryVisibility(s.allLabels)
	s.policiesCount = s.discovered || ns.name == g.mesh.RootNamespace && !g.opts.MatchIstiod
	if ns.cluster.remote() && !s.discovered {
		s.labels = fact.Labels{} // a mirrored WorkloadEntry would read them
	}
	return s
}

// namespace returns the local namespace of a name, making it if need be.
func (g *Generator) namespace(name string) *namespace { return g.namespaceIn(g.cluster, name) }

func (g *Generator) namespaceIn(c *cluster, name string) *namespace {
	ns := c.namespaces[name]
	if ns == nil {
		ns = &namespace{name: name, cluster: c, objects: map[fact.Kind]map[string]*object{}, services: map[string]*service{}}
		ns.settings = g.settingsOf(ns)
		c.namespaces[name] = ns
		g.noteNearRoot(ns)
	}
	return ns
}

// root returns the root namespace, or nil if its policies do not count.
func (g *Generator) root() *namespace {
	if ns := g.namespaces[g.mesh.RootNamespace]; ns != nil && ns.policiesCount {
		return ns
	}
	return nil
}

// put stores an object, or removes it if it has no fact.
func (ns *namespace) put(o *object) {
	kind := o.key.Kind
	switch {
	case o.fact == nil:
		if delete(ns.objects[kind], o.key.Name); len(ns.objects[kind]) == 0 {
			delete(ns.objects, kind)
		}
	case ns.objects[kind] == nil:
		ns.objects[kind] = map[string]*object{o.key.Name: o}
	default:
		ns.objects[kind][o.key.Name] = o
	}
}

// selectedBy yields the objects with a workload that a policy's selector matches, some more than once.
func (ns *namespace) selectedBy(selector fact.Labels) iter.Seq[*object] {
	return func(yield func(*object) bool) {
		for _, objects := range []iter.Seq[*object]{ns.labelled.selectedBy(selector), ns.entries.selectedBy(selector)} {
			for o := range objects {
				if !yield(o) {
					return
				}
			}
		}
	}
}

// servicesSelecting yields the services whose selectors match some labels, in no order.
func (ns *namespace) servicesSelecting(labels fact.Labels) iter.Seq[*service] {
	return func(yield func(*service) bool) {
		for selection := range ns.selections.index.matching(labels) {
			for s := range ns.servicesBySelector.All(selection.selector) {
				if !yield(s) {
					return
				}
			}
		}
	}
}

// reach returns the namespaces whose workloads the policies of one can cover.
func (g *Generator) reach(name string) []*namespace {
	return g.appendReach(g.remoteReach(name), name, g.mesh.RootNamespace)
}

// localReach is reach within the local cluster.
func (g *Generator) localReach(name string) []*namespace {
	return g.appendReach(nil, name, g.mesh.RootNamespace)
}

func (g *Generator) fileNamespace(ns *namespace, f *fact.Namespace) {
	if ns.fact = f; f == nil {
		include(&g.maybeEmpty, ns)
	}
	if g.resettle(ns); ns.name == g.opts.SystemNamespace {
		g.setNetwork(ns.cluster, ns.allLabels.Get(fact.LabelNetwork))
	}
}

func (g *Generator) fileMesh(key fact.Key, mesh *fact.Mesh) {
	var r run
	if mesh.RootNamespace == "" {
		r.report("no-root-namespace", key.String(), "Its rootNamespace is empty, so no policy applies to the whole mesh.",
			"Remove the field, or name a namespace.")
	}
	g.findings.set(subject{key: key}, r.findings)
	g.noteIgnored(key, ignoredInMesh(key, mesh))
	old := g.mesh
	g.mesh, g.nearRoot = mesh, nil
	rescoped := g.opts.Multicluster && !reflect.DeepEqual(mesh.GlobalScopes, old.GlobalScopes)
	for ns := range g.allNamespaces() {
		g.noteNearRoot(ns)
		if g.resettle(ns); rescoped {
			g.markScoped(ns)
		}
	}
	if mesh.TrustDomain != old.TrustDomain || mesh.RootNamespace != old.RootNamespace {
		g.markAll()
	} else if !slices.Equal(mesh.TrustDomainAliases, old.TrustDomainAliases) {
		for _, ns := range g.namespaces {
			g.markKinds(ns, policies, fact.KindAuthorizationPolicy)
		}
	}
}

func (g *Generator) noteNearRoot(ns *namespace) {
	if root := g.mesh.RootNamespace; root != "" && root != fact.DefaultMesh().RootNamespace && !ns.cluster.remote() && spell.Distance(root, ns.name) <= 2 {
		include(&g.nearRoot, ns.name)
	}
}

// checkRootExists reports a rootNamespace that is probably another namespace, misspelt.
func (g *Generator) checkRootExists() {
	var r run
	if root := g.mesh.RootNamespace; len(g.nearRoot) > 0 && g.namespaces[root] == nil {
		r.report("no-root-namespace", g.meshKey.String(),
			fmt.Sprintf("Its rootNamespace %q does not exist, so no policy applies to the whole mesh.", root),
			fmt.Sprintf("Create the namespace, or correct the name; did you mean %q?", spell.Nearest(root, slices.Sorted(maps.Keys(g.nearRoot)))))
	}
	g.findings.set(subject{g.meshKey, policies}, r.findings)
}

// resettle brings a namespace's settings up to date, and marks what they change.
func (g *Generator) resettle(ns *namespace) {
	old := ns.settings
	ns.settings = g.settingsOf(ns)
	if ns.discovered != old.discovered {
		switch g.markNamespace(ns); {
		case ns.cluster.remote():
		case ns.name == g.mesh.RootNamespace:
			g.markAll()
		default:
			for _, governed := range g.remoteReach(ns.name) {
				g.markNamespace(governed)
			}
		}
		return
	}
	if ns.settings == old || len(ns.objects) == 0 {
		return
	}
	differ := func(keys ...string) bool { return old.labels.Only(keys...) != ns.labels.Only(keys...) }
	if differ(fact.LabelDataplaneMode, fact.LabelGuard) || ns.exists != old.exists {
		g.markKinds(ns, enrollments, fact.KindPod)
	}
	waypoint := differ(fact.LabelUseWaypoint, fact.LabelWaypointNamespace)
	if waypoint {
		g.markKinds(ns, workloads, fact.KindPod, fact.KindWorkloadEntry, fact.KindServiceEntry)
	}
	if waypoint || old.annotations != ns.annotations || old.entryVisibility != ns.entryVisibility || old.misspeltWaypoint != ns.misspeltWaypoint ||
		differ(fact.LabelCanary, fact.LabelCanaryNamespace, fact.LabelIngressUseWaypoint) {
		g.markKinds(ns, services, fact.KindService, fact.KindServiceEntry)
	}
	if g.opts.Multicluster && (old.allLabels != ns.allLabels || old.exists != ns.exists) {
		g.markScoped(ns)
	}
	g.markReadmitted(ns, old.allLabels)
}

// markScoped marks what depends on which Services of a namespace are global.
func (g *Generator) markScoped(ns *namespace) {
	if g.markKinds(ns, services, fact.KindService); ns.cluster.remote() {
		g.markKinds(ns, costs, fact.KindEndpointSlice)
	}
}

func (g *Generator) markKinds(ns *namespace, a aspect, kinds ...fact.Kind) {
	for _, kind := range kinds {
		g.markEach(maps.Values(ns.objects[kind]), a)
	}
}

func (g *Generator) markNamespace(ns *namespace) {
	if ns.cluster.remote() {
		include(&g.rematch, ns)
	} else {
		include(&g.dirtyDefaults, ns)
	}
	for _, s := range ns.selections.bySelector {
		include(&g.dirtySelections, s)
	}
	for _, objects := range ns.objects {
		for _, o := range objects {
			g.markObject(o)
		}
	}
}

func (g *Generator) markAll() {
	for ns := range g.allNamespaces() {
		g.markNamespace(ns)
	}
}
