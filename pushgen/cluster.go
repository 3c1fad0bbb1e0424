package pushgen

import (
	"cmp"
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/internal/base/multimap"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A cluster holds what is looked up in an object's own cluster. Policies, ServiceEntries,
// GatewayClasses and the mesh's settings come from the local one alone.
type cluster struct {
	// key is the Cluster of its objects' keys, and so empty for the local one.
	key, id string
	network string
	// member is nil for the local cluster, and for a remote one that is joining or leaving.
	member *fact.Cluster
	// local is the Generator's own cluster.
	local *cluster

	namespaces map[string]*namespace
	localities map[string]fact.Locality // by node
	handlers   map[string]string        // by RuntimeClass
	gateways   map[ref]*object

	podsOnNode    multimap.Map[string, *object]
	podsOfRuntime multimap.Map[string, *object]
	// podsAt is by IP. It is empty unless ownIPs may need it.
	podsAt multimap.Map[netip.Addr, *object]
	// unlinked has the EndpointSlices that list each pod which does not exist.
	unlinked     multimap.Map[fact.PodRef, *object]
	manualSlices multimap.Map[ref, *object] // hand-written EndpointSlices, by the pod that they list
}

// newCluster takes a nil local for the local cluster itself.
func newCluster(key, id string, local *cluster) *cluster {
	c := &cluster{
		key: key, id: id, namespaces: map[string]*namespace{},
		localities: map[string]fact.Locality{}, handlers: map[string]string{}, gateways: map[ref]*object{},
	}
	c.local = cmp.Or(local, c)
	return c
}

func (c *cluster) remote() bool { return c.key != "" }

// near reports whether the cluster is on the local network, so that its workloads are sent whole.
func (c *cluster) near() bool { return c.network == c.local.network }

func (c *cluster) lookup(key fact.Key) *object {
	if ns := c.namespaces[key.Namespace]; ns != nil {
		return ns.objects[key.Kind][key.Name]
	}
	return nil
}

// clusterOf returns the cluster of a key, making it if need be.
func (g *Generator) clusterOf(key fact.Key) *cluster {
	if key.Cluster == "" {
		return g.cluster
	}
	if g.remotes[key.Cluster] == nil {
		g.remotes[key.Cluster] = newCluster(key.Cluster, key.Cluster, g.cluster)
	}
	return g.remotes[key.Cluster]
}

// clusters yields the local cluster, and then the remote ones in no order.
func (g *Generator) clusters() iter.Seq[*cluster] {
	return func(yield func(*cluster) bool) {
		if !yield(g.cluster) {
			return
		}
		for _, c := range g.remotes {
			if !yield(c) {
				return
			}
		}
	}
}

func (g *Generator) allNamespaces() iter.Seq[*namespace] {
	return func(yield func(*namespace) bool) {
		for c := range g.clusters() {
			for _, ns := range c.namespaces {
				if !yield(ns) {
					return
				}
			}
		}
	}
}

// remoteReach returns the remote namespaces whose workloads list the policies of a local one.
func (g *Generator) remoteReach(name string) (reached []*namespace) {
	for _, c := range g.remotes {
		// A mirrored WorkloadEntry can name the local network, wherever its cluster is.
		if c.near() || g.opts.MatchIstiod {
			reached = c.appendReach(reached, name, g.mesh.RootNamespace)
		}
	}
	return reached
}

func (c *cluster) appendReach(reached []*namespace, name, root string) []*namespace {
	if name == root {
		for _, ns := range c.namespaces {
			reached = append(reached, ns)
		}
	} else if ns := c.namespaces[name]; ns != nil {
		reached = append(reached, ns)
	}
	return reached
}

// governing returns the namespace whose policies apply to the workloads of one: itself, or the
// local one of its name. A remote namespace has no policies, and so stands for a lack of any.
func (ns *namespace) governing() *namespace {
	if ns.cluster.remote() {
		if local := ns.cluster.local.namespaces[ns.name]; local != nil && local.policiesCount {
			return local
		}
	}
	return ns
}

func (g *Generator) fileCluster(c *cluster, f *fact.Cluster) {
	was := c.member
	c.member, g.membersChanged = f, true
	if (was == nil) == (f == nil) || !g.opts.MatchIstiod {
		return
	}
	for _, ns := range g.namespaces {
		for _, o := range ns.objects[fact.KindWorkloadEntry] {
			g.mirror(c, o)
		}
	}
}

// mirror builds a local WorkloadEntry once more as if it were in a remote cluster, which istiod does.
func (g *Generator) mirror(c *cluster, entry *object) {
	change := fact.Change{Key: entry.key}
	if change.Key.Cluster = c.key; c.member != nil {
		change.Fact = entry.fact
	}
	g.fileObject(change)
}

func (g *Generator) setNetwork(c *cluster, network string) {
	if network == c.network {
		return
	}
	if c.network, g.membersChanged = network, true; !c.remote() {
		g.markAll()
		return
	}
	for ip := range c.podsAt.AllKeys() {
		g.markOutranked(c, ip)
	}
	for _, ns := range c.namespaces {
		g.markNamespace(ns)
		for _, o := range ns.objects[fact.KindPod] {
			for _, other := range g.remotes { // it may gain or lose a twin
				if namesake := other.lookup(o.key); namesake != nil {
					g.mark(namesake, workloads)
				}
			}
		}
	}
}

// stranded reports whether a cluster is on the network that has no name, while the local one is not.
// No gateway can lead there.
func (c *cluster) stranded() bool { return c.network == "" && !c.near() }

// settleClusters ends a batch.
func (g *Generator) settleClusters() {
	for key, c := range g.remotes {
		if g.membersChanged {
			g.reportStranded(c)
		}
		if c.member == nil && len(c.namespaces)+len(c.localities)+len(c.handlers) == 0 {
			delete(g.remotes, key)
		}
	}
}

func (g *Generator) reportStranded(c *cluster) {
	var list []fact.Finding
	if c.member != nil && c.stranded() {
		effect := "Nothing of its Services is served. istiod serves their addresses and identities, and none of their pods."
		if g.opts.MatchIstiod {
			effect = "The addresses and identities of its Services are served, and none of their pods."
		}
		list = append(list, fact.Finding{
			Code: "cluster-network", Object: fact.ClusterKey(c.id).String(), Closed: !g.opts.MatchIstiod, Departs: !g.opts.MatchIstiod,
			Effect: fmt.Sprintf("Its namespace %s has no label %s, while this cluster is on the network %q, so no gateway can lead to it. %s",
				g.opts.SystemNamespace, fact.LabelNetwork, g.network, effect),
			Fix: "Label that namespace with the cluster's network.",
		})
	}
	g.findings.set(subject{key: fact.ClusterKey(c.id)}, list)
}

// aboutRemote keeps those findings about a remote object that close something here. Its own
// cluster's server reports the rest.
func aboutRemote(c *cluster, list []fact.Finding) []fact.Finding {
	list = slices.DeleteFunc(list, func(f fact.Finding) bool { return !f.Closed })
	for i := range list {
		if suffix := fact.InCluster(c.key); !strings.HasSuffix(list[i].Object, suffix) {
			list[i].Object += suffix
		}
	}
	return list
}

// ztunnel finds a pod of its node among the workloads that have its node's name, by namespace,
// account and name. Pods of two clusters that agree in all four are twins. If ztunnel took the
// wrong one for its own, it would enforce that one's policies.

// twins yields the twins of a pod, which may be nil, in the other clusters of the local network.
func (g *Generator) twins(o *object, pod *fact.Pod) iter.Seq[*object] {
	return func(yield func(*object) bool) {
		if pod == nil || pod.Node == "" || len(g.remotes) == 0 || g.opts.MatchIstiod || !o.ns.cluster.near() {
			return
		}
		for c := range g.clusters() {
			if twin := c.lookup(o.key); twin != nil && c != o.ns.cluster && c.near() && samePlace(pod, as[fact.Pod](twin.fact)) && !yield(twin) {
				return
			}
		}
	}
}

func samePlace(a, b *fact.Pod) bool {
	return a != nil && b != nil && a.Node == b.Node && cmp.Or(a.ServiceAccount, "default") == cmp.Or(b.ServiceAccount, "default")
}

// markTwins marks the pods that gain or lose a twin.
func (g *Generator) markTwins(o *object, old *fact.Pod) {
	pod := as[fact.Pod](o.fact)
	if len(g.remotes) == 0 || samePlace(old, pod) {
		return
	}
	for _, version := range [...]*fact.Pod{old, pod} {
		for twin := range g.twins(o, version) {
			g.mark(twin, workloads)
			g.membersChanged = true
		}
	}
}

// podName returns the name in a pod's workload. A remote twin has one that no pod can have.
func (g *Generator) podName(o *object, pod *fact.Pod) string {
	if o.ns.cluster.remote() {
		for range g.twins(o, pod) {
			return o.key.Cluster + ":" + o.key.Name
		}
	}
	return o.key.Name
}

// NodeIn returns the name under which the Enrollments of a node are kept. cluster is empty for the local one.
func NodeIn(cluster, node string) string {
	if cluster == "" {
		return node
	}
	return cluster + "/" + node
}

// WhyNotAgents says why the agents of a remote cluster must not be served, or is nil. One that
// lacked the Enrollment of a pod would take that pod out of the mesh.
func (g *Generator) WhyNotAgents(id string) error {
	switch c := g.remotes[id]; {
	case c != nil && c.member != nil && !c.near():
		return fmt.Errorf("the cluster %s is on the network %q, and this server has only the pods of %q", id, c.network, g.network)
	case c == nil || c.member == nil || !c.member.Whole:
		return fmt.Errorf("this server has not read all pods of the cluster %s", id)
	default:
		return nil
	}
}

// WhyNotProxy is WhyNotAgents for the proxy of one node.
func (g *Generator) WhyNotProxy(id, node string) error {
	if err := g.WhyNotAgents(id); err != nil {
		return err
	}
	for o := range g.remotes[id].podsOnNode.All(node) {
		for twin := range g.twins(o, as[fact.Pod](o.fact)) { // podName has renamed its own
			return fmt.Errorf("the cluster %s also has a pod %s with the same account on a node of the same name, and ztunnel could not tell which is its own", twin.ns.cluster.id, o.ref())
		}
	}
	return nil
}
