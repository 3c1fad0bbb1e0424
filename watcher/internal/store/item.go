package store

import (
	"encoding/json"
	"fmt"

	securityv1 "istio.io/client-go/pkg/apis/security/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// An Item is the outcome of reading one object.
type Item struct {
	Key fact.Key
	// Fact is nil for an object that is gone or has no effect. With Err, it stands
	// in for the object if that has no good version.
	Fact fact.Fact
	// Err says why the object could not be read. Its last good fact then stays.
	Err error
	// Notes is nil for most objects.
	Notes *Notes
	// Meta is nil for most pods.
	Meta *fact.Meta
}

// Notes are what the store must know of an object besides its fact.
type Notes struct {
	// Labelled says that it is an Istio object whose label istio.io/rev, Revision, is not the Reader's.
	Labelled bool
	Revision string
	// Target is what Revision names. Only Store.Written sets it.
	Target Target
	// Injector is set if it shows a revision or a tag to exist.
	Injector *fact.Injector
	// Ignored is a mistake that is passed over, as istiod does, under MatchIstiod.
	Ignored error
	// Blank says that it is the mesh ConfigMap, and has no text.
	Blank bool
	// OtherMesh says that it is the mesh ConfigMap of another revision or namespace.
	OtherMesh bool
}

// Noted returns the item's notes, or empty ones.
func (i Item) Noted() Notes {
	if i.Notes == nil {
		return Notes{}
	}
	return *i.Notes
}

// Same reports whether two versions of an object have the same effect.
func (i Item) Same(o Item) bool {
	a, b := i.Noted(), o.Noted()
	return fact.Equal(i.Fact, o.Fact) && a.Revision == b.Revision && ptr.Equal(a.Injector, b.Injector)
}

// Read turns an object into an Item.
func Read(r fact.Reader, obj metav1.Object) Item {
	if k := kinds.Of(obj); k != nil {
		return ReadKind(r, k, obj)
	}
	return Item{Key: kinds.KeyOf(obj), Err: fmt.Errorf("ambit does not read %T", obj)}
}

// ReadKind is Read for a caller that knows the object's kind.
func ReadKind(r fact.Reader, k *kinds.Kind, obj metav1.Object) Item {
	item := Item{Key: k.Key(obj), Meta: fact.MetaOf(k.Name, obj)}
	item.Fact, item.Err = k.Fact(r, obj)
	if revision, other := k.OtherRevision(r, obj); other {
		item.Notes = &Notes{Labelled: true, Revision: revision}
	}
	switch o := obj.(type) {
	case *corev1.Service:
		item.Notes = InjectorItem(item.Key, o.Labels, nil).Notes
	case *corev1.ConfigMap:
		if item.Key == r.MeshKey() && item.Err == nil {
			item.Notes = &Notes{Ignored: fact.CheckMesh(o), Blank: item.Fact == nil}
		} else if item.Key != r.MeshKey() && fact.IsMeshName(o.Name) && o.Data["mesh"] != "" {
			item.Notes = &Notes{OtherMesh: true}
		}
	case *securityv1.PeerAuthentication:
		if item.Err != nil {
			data, _ := json.Marshal(o) // with no data, the stand-in covers the namespace
			return Unreadable(r, o, data, item.Err)
		}
	}
	return item
}

// ReportItem sets a source's findings about a subject, replacing earlier ones.
func ReportItem(subject string, findings ...fact.Finding) Item {
	item := Item{Key: fact.Key{Kind: fact.KindReport, Name: subject}}
	if len(findings) > 0 {
		item.Fact = &fact.Report{Findings: findings}
	}
	return item
}
