package fact

import (
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Applied has the keys, with no values, of the labels and annotations that the tool which applies an
// object has set. Applying it again without one of them removes that. It decides nothing that is served.
type Applied struct{ Labels, Annotations Labels }

// AppliedOf returns none for a kind that does not keep them.
func AppliedOf(f Fact) Applied {
	switch f := f.(type) {
	case *Namespace:
		return f.Applied
	case *Pod:
		return f.Applied
	case *Service:
		return f.Meta.Applied
	case *ServiceEntry:
		return f.Meta.Applied
	case *Gateway:
		return f.Applied
	default:
		return Applied{}
	}
}

// appliedKeys returns those among the labels and annotations that a fact keeps. They come from
// kubectl's annotation or, without that, from the record of a server-side apply or of Helm.
func appliedKeys(all map[string]string, managed []metav1.ManagedFieldsEntry, labels, annotations Labels) Applied {
	text := all[corev1.LastAppliedConfigAnnotation]
	if text == "" && len(managed) == 0 || labels.Empty() && annotations.Empty() {
		return Applied{}
	}
	var set keySets
	if text != "" {
		var last struct{ Metadata keySets }
		_ = json.Unmarshal([]byte(text), &last) // what does not parse has set nothing
		set = last.Metadata
	} else {
		set = managedKeys(managed)
	}
	return Applied{among(labels, set.Labels), among(annotations, set.Annotations)}
}

type keySets struct{ Labels, Annotations map[string]json.RawMessage }

// managedKeys returns the keys that only the applier of an object owns. If several apply parts of
// it, that is kubectl, or else the one that came first.
func managedKeys(entries []metav1.ManagedFieldsEntry) (set keySets) {
	applies := func(e metav1.ManagedFieldsEntry) bool {
		return e.Subresource == "" && (e.Operation == metav1.ManagedFieldsOperationApply || e.Manager == "helm")
	}
	applier := slices.IndexFunc(entries, func(e metav1.ManagedFieldsEntry) bool { return applies(e) && e.Manager == "kubectl" })
	if applier < 0 {
		if applier = slices.IndexFunc(entries, applies); applier < 0 {
			return set
		}
	}
	owned := func(e metav1.ManagedFieldsEntry) keySets {
		var fields struct {
			Metadata struct {
				Labels      map[string]json.RawMessage `json:"f:labels"`
				Annotations map[string]json.RawMessage `json:"f:annotations"`
			} `json:"f:metadata"`
		}
		if e.FieldsV1 != nil {
			_ = json.Unmarshal(e.FieldsV1.GetRawBytes(), &fields) // the API server has written it
		}
		return keySets{unprefixed(fields.Metadata.Labels), unprefixed(fields.Metadata.Annotations)}
	}
	set = owned(entries[applier])
	for i, e := range entries {
		if i == applier || e.Subresource != "" {
			continue
		}
		other := owned(e)
		for key := range other.Labels {
			delete(set.Labels, key)
		}
		for key := range other.Annotations {
			delete(set.Annotations, key)
		}
	}
	return set
}

func unprefixed(fields map[string]json.RawMessage) map[string]json.RawMessage {
	keys := make(map[string]json.RawMessage, len(fields))
	for key := range fields {
		keys[strings.TrimPrefix(key, "f:")] = nil
	}
	return keys
}

func among(kept Labels, set map[string]json.RawMessage) Labels {
	if len(set) == 0 {
		return Labels{}
	}
	keys := map[string]string{}
	for key := range kept.All() {
		if _, ok := set[key]; ok {
			keys[key] = ""
		}
	}
	return NewLabels(keys)
}
