package preview

import (
	"bytes"
	"cmp"
	"maps"
	"math"

	"go.yaml.in/yaml/v3"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// newest is the age of an object that has yet to be created.
const newest fact.Age = math.MaxInt64

// applied returns what an object's fact would be after kubectl apply. What the
// cluster owns stays: the status, the age, allocated addresses, a pod's spec, and
// labels that the manifest does not mention.
func applied(live, manifest fact.Fact, removed nulls) fact.Fact {
	switch old := live.(type) {
	case *fact.Pod:
		pod := *old
		if m, ok := manifest.(*fact.Pod); ok {
			pod.Labels, pod.Annotations = overlay(old.Labels, m.Labels, removed.labels), overlay(old.Annotations, m.Annotations, removed.annotations)
			if name, set := pod.Labels.Lookup(fact.LabelWorkloadName); set {
				pod.WorkloadName = name
			}
		}
		return &pod
	case *fact.Namespace:
		if m, ok := manifest.(*fact.Namespace); ok {
			return &fact.Namespace{
				Labels: overlay(old.Labels, m.Labels, removed.labels), Annotations: overlay(old.Annotations, m.Annotations, removed.annotations),
			}
		}
	case *fact.Node:
		if m, ok := manifest.(*fact.Node); ok {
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
			s.IPs, s.Families, s.Meta = old.IPs, old.Families, overlayMeta(old.Meta, m.Meta, removed)
			return &s
		}
	case *fact.Gateway:
		if m, ok := manifest.(*fact.Gateway); ok {
			g := *m
			g.Programmed, g.Hostname, g.IP = old.Programmed, old.Hostname, old.IP
			return &g
		}
	}

	switch m := manifest.(type) {
	case *fact.PeerAuthentication:
		p := *m
		p.Age = newest
		if old, ok := live.(*fact.PeerAuthentication); ok {
			p.Age = old.Age
		}
		return &p
	case *fact.ServiceEntry:
		e := *m
		e.Age = newest
		if old, ok := live.(*fact.ServiceEntry); ok {
			e.Age, e.Labels, e.Meta = old.Age, overlay(old.Labels, m.Labels, removed.labels), overlayMeta(old.Meta, m.Meta, removed)
			if e.Allocated != nil {
				e.Allocated = old.Allocated
			}
		}
		return &e
	default:
		return manifest
	}
}

func overlayMeta(live, manifest fact.ServiceMeta, removed nulls) fact.ServiceMeta {
	return fact.ServiceMeta{
		Labels: overlay(live.Labels, manifest.Labels, removed.labels), Annotations: overlay(live.Annotations, manifest.Annotations, removed.annotations),
	}
}

func overlay(live, manifest fact.Labels, removed []string) fact.Labels {
	all := maps.Collect(live.All())
	maps.Insert(all, manifest.All())
	for _, key := range removed {
		delete(all, key)
	}
	return fact.NewLabels(all)
}

// nulls are the labels and annotations that a manifest removes, by setting them to
// null. A fact cannot tell that from an empty value.
type nulls struct{ labels, annotations []string }

type header struct {
	Kind     fact.Kind
	Metadata struct {
		Namespace, Name     string
		Labels, Annotations map[string]*string
	}
	Items []header
}

// findNulls reads manifests that are known to be valid. A key with no namespace is
// filed under "default" too, since the kind decides which it means.
func findNulls(manifests []byte) map[fact.Key]nulls {
	found := map[fact.Key]nulls{}
	nullKeys := func(m map[string]*string) (keys []string) {
		for key, value := range m {
			if value == nil {
				keys = append(keys, key)
			}
		}
		return keys
	}
	var visit func(header)
	visit = func(h header) {
		m := h.Metadata
		for _, namespace := range []string{m.Namespace, cmp.Or(m.Namespace, "default")} {
			found[fact.Key{Kind: h.Kind, Namespace: namespace, Name: m.Name}] = nulls{nullKeys(m.Labels), nullKeys(m.Annotations)}
		}
		for _, item := range h.Items {
			visit(item)
		}
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(manifests)); ; {
		var doc yaml.Node
		if decoder.Decode(&doc) != nil {
			return found
		}
		var h header
		_ = doc.Decode(&h) // a document of another shape removes nothing
		visit(h)
	}
}
