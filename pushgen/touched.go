package pushgen

import (
	"cmp"
	"slices"
	"strings"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen/internal/policy"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Touched are the workloads that a finding bears on.
type Touched struct {
	// Workloads are sorted, and named as "Pod namespace/name" is. If they are not
	// all listed, each Deployment or the like has one pod before any has two.
	Workloads []string `json:"workloads,omitempty"`
	// Count is how many there are.
	Count int `json:"workloadCount,omitempty"`
}

// Touched returns the workloads of each finding that is about a policy, or about
// a departure from istiod, and lists no more than most for one. It reads the whole
// mesh, so findings themselves do not name workloads.
func (g *Generator) Touched(most int) map[fact.Finding]Touched {
	type coverage struct {
		kind      fact.Kind
		namespace string
		selector  fact.Labels
	}
	touched, known := map[fact.Finding]Touched{}, map[coverage]Touched{}
	raisers := map[fact.Finding][]*object{}
	for s, list := range g.findings.by {
		for _, f := range list {
			key := keyNamed(f.Object)
			if key.Kind != fact.KindAuthorizationPolicy && key.Kind != fact.KindPeerAuthentication {
				// A source raises a finding for the object that it names, and pushgen for the one that it builds.
				if o := cmp.Or(g.lookup(s.key), g.lookup(key)); f.Departs && o != nil && o.key.Cluster == "" {
					raisers[f] = append(raisers[f], g.behind(job{o, s.aspect})...)
				}
				continue
			}
			selector, covers := g.coverage(key)
			if !covers || !g.Has(key) {
				continue
			}
			c := coverage{key.Kind, key.Namespace, selector}
			if _, ok := known[c]; !ok {
				known[c] = listWorkloads(slices.DeleteFunc(g.covered(key, selector), func(o *object) bool { return !g.enforcesFor(o) }), most)
			}
			touched[f] = known[c]
		}
	}
	for f, objects := range raisers {
		touched[f] = listWorkloads(objects, most)
	}
	return touched
}

// FindingsInEffect is Findings, but a policy that an Envoy could enforce counts as
// closed only while it covers a workload whose policies a ztunnel enforces.
func (g *Generator) FindingsInEffect() []fact.Finding {
	list, known := g.Findings(), map[selectorIn]bool{}
	for i, f := range list {
		if !f.Closed || f.Code != policy.CodeUnsupported && f.Code != policy.CodeCustom {
			continue
		}
		key := keyNamed(f.Object)
		selector, _ := g.coverage(key)
		scope := selectorIn{g.namespaces[key.Namespace], selector}
		if _, ok := known[scope]; !ok {
			known[scope] = g.reachesZtunnel(key.Namespace, selector)
		}
		list[i].Closed = known[scope]
	}
	return list
}

func (g *Generator) reachesZtunnel(namespace string, selector fact.Labels) bool {
	for _, ns := range g.localReach(namespace) {
		for o := range ns.selectedBy(selector) {
			if o.capture != uncaptured || o.key.Kind != fact.KindPod && g.enforcesFor(o) {
				return true
			}
		}
	}
	return false
}

// keyNamed reads a finding's Object. One that is not "Kind namespace/name" gives the key of no object.
func keyNamed(object string) fact.Key {
	kind, path, _ := strings.Cut(object, " ")
	namespace, name, _ := strings.Cut(path, "/")
	return fact.Key{Kind: fact.Kind(kind), Namespace: namespace, Name: name}
}

// enforcesFor reports whether a ztunnel enforces the policies of an object's
// workloads, or will once the pod runs.
func (g *Generator) enforcesFor(o *object) bool {
	switch f := o.inMesh().(type) {
	case *fact.Pod:
		return o.capture != uncaptured || f.Annotations.Get(fact.AnnotationRedirection) == "enabled" ||
			g.enrollmentOf(o).GetMode() == ambitv1.Enrollment_AMBIENT
	case *fact.ServiceEntry:
		return len(f.Endpoints) > 0 && o.workload != ""
	default:
		return f != nil
	}
}

// behind returns the objects whose workloads a job stands for: the members of a
// service, or else the job's own.
func (g *Generator) behind(j job) (members []*object) {
	o := g.offers[j.object]
	if j.aspect != services || o == nil {
		return []*object{j.object}
	}
	if !o.selector.Empty() {
		members = slices.DeleteFunc(slices.Collect(j.ns.labelled.selectedBy(o.selector)), func(m *object) bool { return m.key.Kind == fact.KindServiceEntry })
	}
	if o.entry != nil {
		if o.selector.Empty() {
			members = append(members, j.object)
		}
		return members
	}
	for slice := range j.ns.slices.All(j.key.Name) {
		if slice.workload != "" {
			members = append(members, slice)
		}
		for _, pod := range as[fact.EndpointSlice](slice.fact).Pods {
			if linked := j.ns.cluster.pod(pod); linked != nil {
				members = append(members, linked)
			}
		}
	}
	return members
}

func listWorkloads(objects []*object, most int) Touched {
	slices.SortFunc(objects, func(a, b *object) int { return a.key.Compare(b.key) })
	objects = slices.Compact(objects)
	rank, seen := make(map[*object]int, len(objects)), map[string]int{}
	for _, o := range objects {
		title := o.title()
		rank[o] = seen[title]
		seen[title]++
	}
	slices.SortStableFunc(objects, func(a, b *object) int { return cmp.Compare(rank[a], rank[b]) })
	t := Touched{Count: len(objects)}
	for _, o := range objects[:min(len(objects), most)] {
		t.Workloads = append(t.Workloads, o.key.String())
	}
	slices.Sort(t.Workloads)
	return t
}
