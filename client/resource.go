package client

import (
	"cmp"
	"errors"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
)

// A Type is the type URL of a kind of resource.
type Type string

// The types that a client can subscribe to.
const (
	// Address resources are workloads and services.
	Address Type = "type.googleapis.com/istio.workload.Address"
	// Authorization resources are policies.
	Authorization Type = "type.googleapis.com/istio.security.Authorization"
	// Enrollment resources say how the pods of a node are captured. istiod has none.
	Enrollment Type = "type.googleapis.com/ambit.v1.Enrollment"
)

// A Resource is one named message. Exactly one of its four pointers is set.
// The messages are shared with the client: read them, and never change them.
type Resource struct {
	Name string
	// Version is opaque, and may be empty.
	Version string

	Workload      *workload.Workload
	Service       *workload.Service
	Authorization *security.Authorization
	Enrollment    *ambitv1.Enrollment
}

// Message returns whichever message the resource holds, or nil for the zero Resource.
func (r Resource) Message() proto.Message {
	switch {
	case r.Workload != nil:
		return r.Workload
	case r.Service != nil:
		return r.Service
	case r.Authorization != nil:
		return r.Authorization
	case r.Enrollment != nil:
		return r.Enrollment
	default:
		return nil
	}
}

// Type returns the type that the resource is delivered under. Names are unique within it.
func (r Resource) Type() Type {
	switch {
	case r.Authorization != nil:
		return Authorization
	case r.Enrollment != nil:
		return Enrollment
	default:
		return Address
	}
}

func byName(a, b Resource) int { return cmp.Compare(a.Name, b.Name) }

// decode goes by the response's type and ignores the URL in the body, as ztunnel does.
func decode(t Type, wire *discovery.Resource) (Resource, error) {
	r := Resource{Name: wire.GetName(), Version: wire.GetVersion()}
	if r.Name == "" {
		return r, errors.New("resource has no name")
	}
	if wire.GetResource() == nil {
		return r, errors.New("resource has no body")
	}
	body := wire.GetResource().GetValue()
	switch t {
	case Authorization:
		r.Authorization = &security.Authorization{}
		return r, proto.Unmarshal(body, r.Authorization)
	case Enrollment:
		r.Enrollment = &ambitv1.Enrollment{}
		return r, proto.Unmarshal(body, r.Enrollment)
	}
	var address workload.Address
	if err := proto.Unmarshal(body, &address); err != nil {
		return r, err
	}
	r.Workload, r.Service = address.GetWorkload(), address.GetService()
	if r.Message() == nil {
		return r, errors.New("address holds neither a workload nor a service")
	}
	return r, nil
}
