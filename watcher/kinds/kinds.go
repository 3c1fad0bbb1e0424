// Package kinds is the table of the Kubernetes kinds that ambit reads.
//
// The cluster source, the manifest reader, the command line, the recorder and the
// benchmark's API server all work from it. A new kind needs a row here, a fact in
// package fact, and a translation in package pushgen.
package kinds

import (
	"fmt"
	"path"
	"reflect"
	"strings"

	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	securityv1 "istio.io/client-go/pkg/apis/security/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/slim"
)

// A Kind is one row of the table. Its Go type is that of version v1.
type Kind struct {
	Name            fact.Kind
	Group, Resource string
	// ShortName is kubectl's, if it has one.
	ShortName     string
	ClusterScoped bool
	// FileVersions are the versions that a manifest may state.
	FileVersions []string
	// CRDVersions are the versions that may be read from a cluster, best first. It is
	// empty for a built-in kind, which is read as v1.
	CRDVersions []string
	// Decoder, if set, decodes from protobuf only the fields that the fact needs.
	Decoder func() *slim.Decoder

	goType
}

var (
	v1       = []string{"v1"}
	v1beta1  = []string{"v1", "v1beta1"}
	v1alpha2 = []string{"v1", "v1beta1", "v1alpha2"}
	v1alpha3 = []string{"v1", "v1beta1", "v1alpha3"}
)

// All is the table, in an order in which an API server accepts the objects. It must not be changed.
var All = []*Kind{{
	Name: fact.KindNamespace, Resource: "namespaces", ShortName: "ns", ClusterScoped: true,
	FileVersions: v1, goType: readBy(fact.Reader.ReadNamespace, defaultNamespace),
}, {
	Name: fact.KindMesh, Resource: "configmaps", ShortName: "cm",
	FileVersions: v1, goType: readBy(fact.Reader.ReadMesh, nil),
}, {
	Name: fact.KindNode, Resource: "nodes", ShortName: "no", ClusterScoped: true,
	FileVersions: v1, Decoder: slim.Nodes, goType: readBy(fact.Reader.ReadNode, nil),
}, {
	Name: fact.KindRuntimeClass, Group: nodev1.GroupName, Resource: "runtimeclasses", ClusterScoped: true,
	FileVersions: v1beta1, goType: readBy(fact.Reader.ReadRuntimeClass, nil),
}, {
	Name: fact.KindService, Resource: "services", ShortName: "svc",
	FileVersions: v1, goType: readBy(fact.Reader.ReadService, defaultService),
}, {
	Name: fact.KindPod, Resource: "pods", ShortName: "po",
	FileVersions: v1, Decoder: slim.Pods, goType: readBy(fact.Reader.ReadPod, defaultPod),
}, {
	Name: fact.KindEndpointSlice, Group: discoveryv1.GroupName, Resource: "endpointslices",
	FileVersions: v1beta1, goType: readBy(fact.Reader.ReadEndpointSlice, defaultEndpointSlice),
}, {
	Name: fact.KindAuthorizationPolicy, Group: securityv1.GroupName, Resource: "authorizationpolicies", ShortName: "ap",
	FileVersions: v1beta1, CRDVersions: v1beta1, goType: readBy(fact.Reader.ReadAuthorizationPolicy, nil),
}, {
	Name: fact.KindPeerAuthentication, Group: securityv1.GroupName, Resource: "peerauthentications", ShortName: "pa",
	FileVersions: v1beta1, CRDVersions: v1beta1, goType: readBy(fact.Reader.ReadPeerAuthentication, nil),
}, {
	Name: fact.KindServiceEntry, Group: networkingv1.GroupName, Resource: "serviceentries", ShortName: "se",
	FileVersions: v1alpha3, CRDVersions: v1alpha3, goType: readBy(fact.Reader.ReadServiceEntry, nil),
}, {
	Name: fact.KindWorkloadEntry, Group: networkingv1.GroupName, Resource: "workloadentries", ShortName: "we",
	FileVersions: v1alpha3, CRDVersions: v1alpha3, goType: readBy(fact.Reader.ReadWorkloadEntry, nil),
}, {
	Name: fact.KindGatewayClass, Group: gatewayv1.GroupName, Resource: "gatewayclasses", ShortName: "gc", ClusterScoped: true,
	FileVersions: v1alpha2, CRDVersions: v1beta1, goType: readBy(fact.Reader.ReadGatewayClass, nil),
}, {
	Name: fact.KindGateway, Group: gatewayv1.GroupName, Resource: "gateways", ShortName: "gtw",
	FileVersions: v1alpha2, CRDVersions: v1beta1, goType: readBy(fact.Reader.ReadGateway, defaultGateway),
}}

// An Object is a Kubernetes object.
type Object interface {
	metav1.Object
	runtime.Object
}

// goType holds the columns that depend on a kind's Go type.
type goType struct {
	typ reflect.Type
	// New returns an empty object.
	New func() Object
	// Default sets those defaults of a dual-stack API server that bear on the fact.
	Default func(metav1.Object)
	// Fact summarises an object, whatever its label istio.io/rev. See fact.Reader.
	Fact func(fact.Reader, metav1.Object) (fact.Fact, error)
}

// readBy takes the Go type from the function that reads its fact. setDefaults may be nil.
func readBy[T any, P interface {
	*T
	Object
}](read func(fact.Reader, P) (fact.Fact, error), setDefaults func(P)) goType {
	return goType{
		typ:  reflect.TypeFor[P](),
		New:  func() Object { return P(new(T)) },
		Fact: func(r fact.Reader, obj metav1.Object) (fact.Fact, error) { return read(r, obj.(P)) },
		Default: func(obj metav1.Object) {
			if setDefaults != nil {
				setDefaults(obj.(P))
			}
		},
	}
}

// Named returns the row with a name, or nil.
func Named(name fact.Kind) *Kind {
	for _, k := range All {
		if k.Name == name {
			return k
		}
	}
	return nil
}

// Of returns the row for an object's Go type, or nil.
func Of(obj metav1.Object) *Kind {
	typ := reflect.TypeOf(obj)
	for _, k := range All {
		if k.typ == typ {
			return k
		}
	}
	return nil
}

// String gives the name that kubectl and a CRD use, such as "gateways.gateway.networking.k8s.io".
func (k *Kind) String() string { return strings.TrimSuffix(k.Resource+"."+k.Group, ".") }

// IsCRD reports whether the kind is a custom resource.
func (k *Kind) IsCRD() bool { return len(k.CRDVersions) > 0 }

// IsIstio reports whether the kind is one of Istio's own.
func (k *Kind) IsIstio() bool { return strings.HasSuffix(k.Group, ".istio.io") }

// GroupVersionKind is that of the Go type.
func (k *Kind) GroupVersionKind() schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: k.Group, Version: "v1", Kind: string(k.Name)}
}

// APIVersion is that of the Go type, such as "security.istio.io/v1".
func (k *Kind) APIVersion() string { return k.GroupVersionKind().GroupVersion().String() }

// Path returns the URL path of the objects of one namespace, or of all if that is empty.
func (k *Kind) Path(version, namespace string) string {
	root := "/api"
	if k.Group != "" {
		root = "/apis/" + k.Group
	}
	if namespace != "" {
		return path.Join(root, version, "namespaces", namespace, k.Resource)
	}
	return path.Join(root, version, k.Resource)
}

// Key names an object of the kind.
func (k *Kind) Key(obj metav1.Object) fact.Key {
	if k.ClusterScoped {
		return fact.Key{Kind: k.Name, Name: obj.GetName()}
	}
	return fact.Key{Kind: k.Name, Namespace: fact.Shared(obj.GetNamespace()), Name: obj.GetName()}
}

// KeyOf names an object. The key's Kind is empty if the table lacks its Go type.
func KeyOf(obj metav1.Object) fact.Key {
	if k := Of(obj); k != nil {
		return k.Key(obj)
	}
	return fact.Key{Namespace: fact.Shared(obj.GetNamespace()), Name: obj.GetName()}
}

// OtherRevision returns the label istio.io/rev of an Istio object, and whether it
// is set to anything but the Reader's revision.
func (k *Kind) OtherRevision(r fact.Reader, obj metav1.Object) (label string, other bool) {
	if k.IsIstio() {
		label, other = obj.GetLabels()[fact.LabelRevision]
	}
	return label, other && label != r.RevisionName()
}

// Read returns the fact of an object of any kind. Like istiod, and unlike a Watcher,
// it skips an object whose label istio.io/rev is anything but the Reader's revision.
func Read(r fact.Reader, obj metav1.Object) (fact.Fact, error) {
	k := Of(obj)
	if k == nil {
		return nil, fmt.Errorf("ambit does not read %T", obj)
	} else if _, other := k.OtherRevision(r, obj); other {
		return nil, nil
	}
	return k.Fact(r, obj)
}
