// Package declared turns manifests into the mesh that they would become.
//
// A repository has Deployments and no pods, Services with no address, and Gateways with
// no status. This package does to facts what the controllers, istiod and the node agent
// would do to the objects, so that the usual translation can judge the result. Where the
// manifests leave something open it takes the likeliest answer, and says so in Mesh.Assumed.
package declared

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A Mesh is a set of facts, with where each came from. It must not be changed.
type Mesh struct {
	// Facts are all of them, in no order, and Changes those that were added or changed here.
	Facts, Changes []fact.Change
	// Live says that it began as a whole cluster, so that what it lacks does not exist.
	Live bool
	// Assumed has a sentence for each guess.
	Assumed []string
	// Manifests is never nil.
	Manifests *watcher.Manifests
	// Config is the mesh's configuration. Configured says that a ConfigMap or a cluster gave it.
	Config     *fact.Mesh
	Configured bool
	// Ambient and Sidecars say that some label or waypoint shows that kind of proxy to be in use.
	Ambient, Sidecars bool

	facts     map[fact.Key]fact.Fact
	documents map[fact.Key]*watcher.Document
	owners    map[fact.Key]fact.Key
	// scalers has the objects that set replicas, by the namespace and name of their workloads.
	scalers map[[2]string]*watcher.Document
	// guessed has the namespaces whose labels are a guess.
	guessed map[string]bool
	// injectsAll says that the injector takes the namespaces that have no label.
	injectsAll bool
}

// New returns the mesh that manifests make by themselves.
func New(m *watcher.Manifests, reader fact.Reader, opts pushgen.Options) *Mesh {
	return build(watcher.FactsOf(m, reader), m, reader, opts, false)
}

// Over completes a cluster's facts, to which the objects of m have just been applied. m may be nil.
func Over(facts []fact.Change, m *watcher.Manifests, reader fact.Reader, opts pushgen.Options) *Mesh {
	return build(facts, cmp.Or(m, &watcher.Manifests{}), reader, opts, true)
}

// Fact returns the fact of an object, or nil.
func (m *Mesh) Fact(key fact.Key) fact.Fact { return m.facts[key] }

// Document returns the definition of an object, or nil if the manifests have none.
func (m *Mesh) Document(key fact.Key) *watcher.Document { return m.documents[key] }

// Owner returns the workload or the Gateway that an object was made from, or else the object.
func (m *Mesh) Owner(key fact.Key) fact.Key { return cmp.Or(m.owners[key], key) }

// Defines reports whether there is a Namespace of this name, so that its labels are known.
func (m *Mesh) Defines(namespace string) bool {
	return m.facts[namespaceKey(namespace)] != nil && !m.guessed[namespace]
}

// NamespaceLabels returns none for a namespace that is not known.
func (m *Mesh) NamespaceLabels(namespace string) fact.Labels {
	if ns, ok := m.facts[namespaceKey(namespace)].(*fact.Namespace); ok {
		return ns.Labels
	}
	return fact.Labels{}
}

// Aliases returns the hostname for which each Service of the type ExternalName stands. Those have no facts.
func (m *Mesh) Aliases() map[fact.Key]string {
	aliases := map[fact.Key]string{}
	for key, d := range m.documents {
		if s, ok := d.Object.(*corev1.Service); ok && s.Spec.Type == corev1.ServiceTypeExternalName {
			aliases[key] = s.Spec.ExternalName
		}
	}
	return aliases
}

func namespaceKey(name string) fact.Key { return fact.Key{Kind: fact.KindNamespace, Name: name} }

// A builder adds to a Mesh.
type builder struct {
	*Mesh
	reader fact.Reader
	opts   pushgen.Options

	changed map[fact.Key]bool
	taken   map[netip.Addr]bool
	// running has the scheduled pods by namespace and workload name, and gatewayPods all pods by their Gateway.
	running     map[[2]string][]fact.Key
	gatewayPods map[[2]string]bool
}

func build(facts []fact.Change, m *watcher.Manifests, reader fact.Reader, opts pushgen.Options, live bool) *Mesh {
	b := &builder{
		Mesh: &Mesh{
			Live: live, Manifests: m, Config: fact.DefaultMesh(), Configured: live,
			facts: make(map[fact.Key]fact.Fact, len(facts)), documents: map[fact.Key]*watcher.Document{},
			owners: map[fact.Key]fact.Key{}, guessed: map[string]bool{}, scalers: map[[2]string]*watcher.Document{},
		},
		reader: reader, opts: opts, changed: map[fact.Key]bool{}, taken: map[netip.Addr]bool{},
		running: map[[2]string][]fact.Key{}, gatewayPods: map[[2]string]bool{},
	}
	for _, c := range facts {
		b.index(c)
	}
	for i := range m.Documents {
		if d := &m.Documents[i]; b.documents[d.Key] == nil {
			b.documents[d.Key] = d
			b.injectsAll = b.injectsAll || d.Noted().Injector != nil && d.Noted().Injector.AllNamespaces
			b.Sidecars = b.Sidecars || d.Key.Kind == "Sidecar"
			if d.Scales != "" {
				b.scalers[[2]string{d.Key.Namespace, d.Scales}] = d
			}
			if d.Workload != nil {
				b.Ambient = b.Ambient || d.Workload.Template.Labels[fact.LabelDataplaneMode] == "ambient"
			}
		}
	}
	// In key order, so that two trees give an object the same pod name and address.
	documents := make([]*watcher.Document, len(m.Documents))
	for i := range documents {
		documents[i] = &m.Documents[i]
	}
	slices.SortStableFunc(documents, func(a, b *watcher.Document) int { return a.Key.Compare(b.Key) })
	for _, step := range []func(*watcher.Document){b.runWorkload, b.startPod, b.deployGateway, b.allocate} {
		for _, d := range documents {
			step(d)
		}
	}
	b.stopIdle(documents)
	b.noteGuessedNamespaces()
	b.guessTrustDomain()

	b.Facts = make([]fact.Change, 0, len(b.facts))
	for key, f := range b.facts {
		b.Facts = append(b.Facts, fact.Change{Key: key, Fact: f})
	}
	for _, key := range slices.SortedFunc(maps.Keys(b.changed), fact.Key.Compare) {
		b.Changes = append(b.Changes, fact.Change{Key: key, Fact: b.facts[key]})
	}
	return b.Mesh
}

func (b *builder) index(c fact.Change) {
	if c.Fact == nil {
		return
	}
	if b.facts[c.Key] = c.Fact; c.Key.Cluster != "" {
		return
	}
	var ips []netip.Addr
	switch f := c.Fact.(type) {
	case *fact.Mesh:
		b.Config, b.Configured = f, true
	case *fact.Namespace:
		b.Ambient, b.Sidecars = b.Ambient || f.Labels.Get(fact.LabelDataplaneMode) == "ambient", b.Sidecars || Injects(f.Labels)
	case *fact.Gateway:
		b.Ambient = b.Ambient || f.Class == WaypointClass
	case *fact.Service:
		ips, b.Ambient = f.IPs, b.Ambient || f.Meta.Labels.Has(fact.LabelUseWaypoint)
	case *fact.Pod:
		b.Ambient = b.Ambient || f.Labels.Get(fact.LabelDataplaneMode) == "ambient" || f.Annotations.Has(fact.AnnotationRedirection)
		if ips = f.IPs; isRunning(f) && len(b.Manifests.Documents) > 0 {
			workload := [2]string{f.Namespace, f.WorkloadName}
			b.running[workload] = append(b.running[workload], c.Key)
		}
		b.noteGatewayPod(f)
	}
	for _, ip := range ips {
		if MadeUp(ip) {
			b.taken[ip] = true
		}
	}
}

func (b *builder) set(key fact.Key, f fact.Fact) {
	if !fact.Equal(b.facts[key], f) {
		b.facts[key], b.changed[key] = f, true
	}
}
