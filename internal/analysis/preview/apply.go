package preview

import (
	"cmp"
	"maps"
	"math"

	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// MaxBytes bounds the manifests of a preview.
const MaxBytes = 4 << 20

// An edit is an object as a manifest has it.
type edit watcher.Document

// newest is the age of an object that has yet to be created.
const newest fact.Age = math.MaxInt64

// applied returns what an object's fact would be after kubectl apply. What the
// cluster owns stays: the status, the age, allocated addresses, a pod's spec, and
// labels that the manifest does not mention, unless it is the whole object.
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
			return &fact.Namespace{
				Labels: edit.labels(old.Labels, m.Labels), Annotations: edit.annotations(old.Annotations, m.Annotations),
			}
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
			s.IPs, s.Families, s.Meta = old.IPs, old.Families, edit.meta(old.Meta, m.Meta)
			return &s
		}
	case *fact.Gateway:
		if m, ok := manifest.(*fact.Gateway); ok {
			g := *m
			g.Programmed, g.Hostname, g.IP = old.Programmed, old.Hostname, old.IP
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
	return fact.ServiceMeta{Labels: e.labels(live.Labels, manifest.Labels), Annotations: e.annotations(live.Annotations, manifest.Annotations)}
}

func (e edit) labels(live, manifest fact.Labels) fact.Labels {
	return e.overlay(live, manifest, e.NullLabels)
}

func (e edit) annotations(live, manifest fact.Labels) fact.Labels {
	return e.overlay(live, manifest, e.NullAnnotations)
}

func (e edit) overlay(live, manifest fact.Labels, removed []string) fact.Labels {
	all := map[string]string{}
	if !e.Whole {
		maps.Insert(all, live.All())
	}
	maps.Insert(all, manifest.All())
	for _, key := range removed {
		delete(all, key)
	}
	return fact.NewLabels(all)
}
