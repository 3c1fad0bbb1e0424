// Package fact holds the slim, immutable summaries that ambit keeps of
// Kubernetes objects.
//
// A fact has only the fields that decide some output, so two versions of an
// object that differ elsewhere give equal facts, and the update stops there.
// Facts never change once made, and any goroutine may read them.
package fact

import (
	"cmp"
	"reflect"
	"time"
)

// A Kind is a kind of fact, named after the object it comes from.
type Kind string

// The kinds that ambit reads.
const (
	KindMesh                Kind = "ConfigMap"
	KindNamespace           Kind = "Namespace"
	KindNode                Kind = "Node"
	KindRuntimeClass        Kind = "RuntimeClass"
	KindPod                 Kind = "Pod"
	KindService             Kind = "Service"
	KindEndpointSlice       Kind = "EndpointSlice"
	KindAuthorizationPolicy Kind = "AuthorizationPolicy"
	KindPeerAuthentication  Kind = "PeerAuthentication"
	KindServiceEntry        Kind = "ServiceEntry"
	KindWorkloadEntry       Kind = "WorkloadEntry"
	KindGateway             Kind = "Gateway"
	KindGatewayClass        Kind = "GatewayClass"

	// KindReport is no object: it carries what a source found wrong with its input.
	KindReport Kind = "Report"
)

// A Key names an object. Namespace is empty for a cluster-wide kind.
type Key struct {
	Kind      Kind
	Namespace string
	Name      string
	// Cluster is the ID of a remote cluster, and empty for the local one.
	Cluster string
}

// String gives "Kind namespace/name", or "Kind name", and then a remote cluster.
func (k Key) String() string {
	switch {
	case k.Kind == KindCluster:
		return string(k.Kind) + " " + k.Name
	case k.Namespace == "":
		return string(k.Kind) + " " + k.Name + InCluster(k.Cluster)
	default:
		return string(k.Kind) + " " + k.Namespace + "/" + k.Name + InCluster(k.Cluster)
	}
}

// InCluster returns what follows the name of a remote cluster's object, and "" for a local one.
func InCluster(id string) string {
	if id == "" {
		return ""
	}
	return " in cluster " + id
}

// Compare orders keys by cluster, the local one first, and then by kind, namespace and name.
func (k Key) Compare(o Key) int {
	return cmp.Or(cmp.Compare(k.Cluster, o.Cluster), cmp.Compare(k.Kind, o.Kind), cmp.Compare(k.Namespace, o.Namespace), cmp.Compare(k.Name, o.Name))
}

// A Fact is a pointer to one of this package's summaries, such as *Pod.
type Fact interface{ isFact() }

func (*Mesh) isFact()                {}
func (*Namespace) isFact()           {}
func (*Node) isFact()                {}
func (*RuntimeClass) isFact()        {}
func (*Pod) isFact()                 {}
func (*Service) isFact()             {}
func (*EndpointSlice) isFact()       {}
func (*AuthorizationPolicy) isFact() {}
func (*PeerAuthentication) isFact()  {}
func (*ServiceEntry) isFact()        {}
func (*WorkloadEntry) isFact()       {}
func (*Gateway) isFact()             {}
func (*GatewayClass) isFact()        {}
func (*Report) isFact()              {}

// Equal reports whether two facts, either of which may be nil, say the same.
func Equal(a, b Fact) bool { return reflect.DeepEqual(a, b) }

// A Change gives the new fact for a key. A nil Fact means that there is none.
type Change struct {
	Key  Key
	Fact Fact
}

// An Age orders objects by their creation time, to the second. The zero value is that of
// one that states none, as in a manifest. It counts as newer than any that does, as it
// would be once applied.
type Age int64

func ageOf(t time.Time) Age {
	if t.IsZero() {
		return 0
	}
	return Age(t.Unix() - 1<<62)
}

// AgeOf returns the age of a fact, or 0 if its kind keeps none.
func AgeOf(f Fact) Age {
	if age := ageField(f); age != nil {
		return *age
	}
	return 0
}

// WithAge returns a copy of a fact with another age, or the fact itself if its kind keeps none.
func WithAge(f Fact, age Age) Fact {
	if ageField(f) == nil {
		return f
	}
	clone := reflect.New(reflect.TypeOf(f).Elem())
	clone.Elem().Set(reflect.ValueOf(f).Elem())
	f = clone.Interface().(Fact)
	*ageField(f) = age
	return f
}

func ageField(f Fact) *Age {
	switch f := f.(type) {
	case *Service:
		return &f.Age
	case *EndpointSlice:
		return &f.Age
	case *AuthorizationPolicy:
		return &f.Age
	case *PeerAuthentication:
		return &f.Age
	case *ServiceEntry:
		return &f.Age
	case *WorkloadEntry:
		return &f.Age
	default:
		return nil
	}
}
