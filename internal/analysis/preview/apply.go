package preview

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// These bound the manifests that a replica takes for a preview.
const (
	MaxBytes = 4 << 20
	MaxFiles = 4096
)

// Apply makes a draft what the cluster would be after kubectl apply. It takes null labels out
// of the documents, and returns the outcome of each. That is "" for a workload: package declared rolls those out.
func Apply(draft *watcher.Draft, m *watcher.Manifests) (outcomes []string) {
	objects, outcomes, wasJudged := slices.Clone(m.Reports), make([]string, len(m.Documents)), make([]bool, len(m.Documents))
	for i, d := range m.Documents {
		if d.Unread {
			continue
		}
		if d.Object != nil { // it is judged as it would be stored
			maps.DeleteFunc(d.Object.GetLabels(), func(key, _ string) bool { return slices.Contains(d.NullLabels, key) })
			maps.DeleteFunc(d.Object.GetAnnotations(), func(key, _ string) bool { return slices.Contains(d.NullAnnotations, key) })
		}
		old, next := draft.Written(d.Key), d.Item
		next.Fact = applied(old.Fact, next.Fact, edit{&m.Documents[i], fact.AppliedOf(old.Fact)})
		if old.Noted().Injector != nil && next.Notes == nil && !d.Whole && len(d.NullLabels) == 0 {
			next.Notes = old.Notes // labels that the manifest does not mention stay
		}
		switch wasJudged[i] = judged(draft.InForce(d.Key)); {
		case !exists(old):
			outcomes[i] = created
		case old.Same(next):
			outcomes[i] = unchanged
		default:
			outcomes[i] = changed
		}
		objects = append(objects, next)
	}
	draft.Apply(objects)
	for i, d := range m.Documents {
		if !isRead(d) || !d.Unread && (d.Err != nil || !wasJudged[i] && !judged(draft.InForce(d.Key)) && d.Noted().Injector == nil) {
			outcomes[i] = ignored
		}
	}
	return outcomes
}

// remove makes a draft what the cluster would be after kubectl delete, and returns the outcome of each document.
func remove(draft *watcher.Draft, m *watcher.Manifests, live []fact.Change) (outcomes []string, err error) {
	var gone []watcher.Object
	// A namespace takes its objects with it, and a workload or a Gateway its pods.
	namespaces, workloads, gateways := map[string]bool{}, map[[2]string]bool{}, map[[2]string]bool{}
	for _, d := range m.Documents {
		outcome, path := ignored, [2]string{d.Key.Namespace, d.Key.Name}
		switch old := draft.Written(d.Key); {
		case d.Workload != nil:
			path[1] = cmp.Or(d.Workload.Template.Labels[fact.LabelWorkloadName], path[1])
			outcome, workloads[path] = deleted, true
		case !d.Unread && exists(old):
			if judged(draft.InForce(d.Key)) || old.Noted().Injector != nil {
				outcome = deleted
			}
			gone = append(gone, watcher.Object{Key: d.Key})
			namespaces[d.Key.Name] = namespaces[d.Key.Name] || d.Key.Kind == fact.KindNamespace
			gateways[path] = gateways[path] || d.Key.Kind == fact.KindGateway
		case exists(d.Item):
			return nil, fmt.Errorf("there is no %s to delete", d.Key)
		}
		outcomes = append(outcomes, outcome)
	}
	for _, c := range live {
		pod, isPod := c.Fact.(*fact.Pod)
		if namespaces[c.Key.Namespace] || isPod && (workloads[[2]string{pod.Namespace, pod.WorkloadName}] ||
			pod.Labels.Has(fact.LabelGatewayManaged) && gateways[[2]string{pod.Namespace, pod.Labels.Get(fact.LabelGatewayName)}]) {
			gone = append(gone, watcher.Object{Key: c.Key})
		}
	}
	draft.Apply(gone)
	return outcomes, nil
}

// judged is false for no fact, and for a policy that only a waypoint or a gateway enforces.
func judged(f fact.Fact) bool {
	p, isPolicy := f.(*fact.AuthorizationPolicy)
	return f != nil && (!isPolicy || len(p.Targets) == 0)
}

func exists(o watcher.Object) bool { return o.Fact != nil || o.Noted().Injector != nil }

// An edit is an object as a manifest has it.
type edit struct {
	*watcher.Document
	// applied has the keys that an earlier apply set, which go unless the manifest has them.
	applied fact.Applied
}

// newest is the age of an object that has yet to be created.
const newest fact.Age = math.MaxInt64

// applied returns what an object's fact would be after kubectl apply. What the
// cluster owns stays: the status, the age, allocated addresses, a pod's spec, and
// labels that neither the manifest nor an earlier apply mentions, unless it is the whole object.
func applied(live, manifest fact.Fact, edit edit) fact.Fact {
	if live == nil {
		return fact.WithAge(manifest, newest)
	}
	return fact.WithAge(merged(live, manifest, edit), fact.AgeOf(live))
}

func merged(live, manifest fact.Fact, edit edit) fact.Fact {
	switch old := live.(type) {
	case *fact.Pod:
		pod := *old
		pod.PodTemplate = new(*old.PodTemplate) // the replica's own pods share the original
		if m, ok := manifest.(*fact.Pod); ok {
			pod.Labels, pod.Annotations = edit.labels(old.Labels, m.Labels), edit.annotations(old.Annotations, m.Annotations)
			if name, set := pod.Labels.Lookup(fact.LabelWorkloadName); set {
				pod.WorkloadName = name
			}
		}
		return &pod
	case *fact.Namespace:
		if m, ok := manifest.(*fact.Namespace); ok {
			ns := *m
			ns.Labels, ns.Annotations, ns.Applied = edit.labels(old.Labels, m.Labels), edit.annotations(old.Annotations, m.Annotations), old.Applied
			ns.MisspeltWaypoint = edit.misspelt(old.MisspeltWaypoint, m.MisspeltWaypoint)
			return &ns
		}
	case *fact.Node:
		if m, ok := manifest.(*fact.Node); ok && !edit.Whole {
			was, is := old.Locality, m.Locality
			return &fact.Node{Locality: fact.Locality{
				Region: cmp.Or(is.Region, was.Region), Zone: cmp.Or(is.Zone, was.Zone), Subzone: cmp.Or(is.Subzone, was.Subzone),
			}}
		}
	case *fact.Service:
		if m, ok := manifest.(*fact.Service); ok {
			s := *m
			if len(m.Ports) == 0 && m.Selector.Empty() {
				s = *old // it has no spec
			}
			s.Headless = old.Headless // it cannot change
			s.IPs, s.Families, s.Meta = old.IPs, old.Families, edit.meta(old.Meta, m.Meta)
			return &s
		}
	case *fact.Gateway:
		if m, ok := manifest.(*fact.Gateway); ok {
			g := *m
			g.Programmed, g.Hostname, g.IP = old.Programmed, old.Hostname, old.IP
			if g.Applied = old.Applied; g.Settings.TrafficType == nil && edit.keeps(fact.LabelWaypointFor) {
				g.Settings.TrafficType = old.Settings.TrafficType
			}
			return &g
		}
	case *fact.ServiceEntry:
		if m, ok := manifest.(*fact.ServiceEntry); ok {
			e := *m
			e.Labels, e.Meta = edit.labels(old.Labels, m.Labels), edit.meta(old.Meta, m.Meta)
			if e.Allocated != nil {
				e.Allocated = old.Allocated
			}
			return &e
		}
	}
	return manifest
}

func (e edit) meta(live, manifest fact.ServiceMeta) fact.ServiceMeta {
	manifest.Labels, manifest.Annotations = e.labels(live.Labels, manifest.Labels), e.annotations(live.Annotations, manifest.Annotations)
	manifest.MisspeltWaypoint, manifest.Applied = e.misspelt(live.MisspeltWaypoint, manifest.MisspeltWaypoint), live.Applied
	return manifest
}

// misspelt keeps a misspelt label, which is described as "the label KEY", for as long as the label stays.
func (e edit) misspelt(live, manifest string) string {
	if key, isLabel := strings.CutPrefix(live, "the label "); manifest == "" && isLabel && e.keeps(key) {
		return live
	}
	return manifest
}

// keeps reports whether a label that the manifest does not set stays.
func (e edit) keeps(label string) bool {
	return !e.Whole && !e.applied.Labels.Has(label) && !slices.Contains(e.NullLabels, label)
}

func (e edit) labels(live, manifest fact.Labels) fact.Labels {
	return e.overlay(live, manifest, e.applied.Labels, e.NullLabels)
}

func (e edit) annotations(live, manifest fact.Labels) fact.Labels {
	return e.overlay(live, manifest, e.applied.Annotations, e.NullAnnotations)
}

func (e edit) overlay(live, manifest, applied fact.Labels, null []string) fact.Labels {
	all := map[string]string{}
	for key, value := range live.All() {
		if !e.Whole && !applied.Has(key) {
			all[key] = value
		}
	}
	maps.Insert(all, manifest.All())
	for _, key := range null {
		delete(all, key)
	}
	return fact.NewLabels(all)
}
