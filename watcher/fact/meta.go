package fact

import (
	"bytes"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Meta is what operators are told of an object besides its fact. It decides no output, so a
// change to it alone makes no batch.
type Meta struct {
	// Labels is empty for a kind whose fact has all its labels, and for those that nobody selects.
	Labels Labels
	Author Author
}

// An Author is who last wrote an object.
type Author struct {
	// Managers are the field managers that wrote it at Time, which is to the second.
	Managers []string
	Time     time.Time
}

// A pod's entry in managedFields counts only if it has PodLabels and lacks PodOwner. That
// leaves out its controller, kubelet and the node agent, so most pods cost nothing.
const (
	PodLabels = "f:labels"
	PodOwner  = "f:ownerReferences"
)

// maxManagers bounds those of an Author.
const maxManagers = 4

// MetaOf returns nil if there is nothing to tell.
func MetaOf(kind Kind, obj metav1.Object) *Meta {
	var m Meta
	switch kind {
	case KindService, KindServiceEntry, KindWorkloadEntry, KindAuthorizationPolicy, KindPeerAuthentication, KindGateway:
		m.Labels = NewLabels(obj.GetLabels())
	case KindEndpointSlice:
		if obj.GetLabels()["endpointslice.kubernetes.io/managed-by"] == "endpointslice-controller.k8s.io" {
			return nil
		}
	}
	for _, entry := range obj.GetManagedFields() {
		switch {
		case entry.Time == nil || entry.Time.Time.Before(m.Author.Time):
		case entry.Subresource != "" && kind != KindGateway && kind != KindServiceEntry: // the facts of these two read the status
		case kind == KindPod && !setsOnlyLabels(entry.FieldsV1):
		case entry.Time.After(m.Author.Time):
			m.Author = Author{[]string{entry.Manager}, entry.Time.Time}
		case len(m.Author.Managers) < maxManagers && !slices.Contains(m.Author.Managers, entry.Manager):
			m.Author.Managers = append(m.Author.Managers, entry.Manager)
		}
	}
	if m.Labels.Empty() && m.Author.Managers == nil {
		return nil
	}
	return new(m)
}

func setsOnlyLabels(fields *metav1.FieldsV1) bool {
	return fields != nil && bytes.Contains(fields.GetRawBytes(), []byte(PodLabels)) && !bytes.Contains(fields.GetRawBytes(), []byte(PodOwner))
}
