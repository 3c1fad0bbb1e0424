package diff

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
)

// A Reason says why a difference is no fault.
type Reason string

// The reasons for which a difference is expected.
const (
	StrictPolicy Reason = "strict-policy"
	OlderIstiod  Reason = "istiod-version"
)

// Expected holds the differences that are no fault. The zero value has none.
type Expected struct {
	departures map[ID]departure
	// contested are the services for which istiod may serve anything.
	contested map[string]bool
}

// A departure has a resource as each side should serve it, or nil where it should serve none.
type departure struct {
	ours, theirs proto.Message
	reason       Reason
}

// NewExpected reads ambit's account of where istiod serves otherwise.
func NewExpected(answer *ambitv1.DeparturesResponse) (Expected, error) {
	e := Expected{map[ID]departure{}, map[string]bool{}}
	for _, name := range answer.GetContestedServices() {
		e.contested[name] = true
	}
	for _, wire := range answer.GetDepartures() {
		ours, oursErr := unpack(wire.GetAmbit())
		theirs, theirsErr := unpack(wire.GetIstiod())
		if err := cmp.Or(oursErr, theirsErr); err != nil {
			return Expected{}, fmt.Errorf("%s: %w", wire.GetName(), err)
		}
		like := cmp.Or(ours, theirs)
		if like == nil || theirs != nil && proto.MessageName(theirs) != proto.MessageName(like) {
			return Expected{}, errors.New(wire.GetName() + " is not of one type")
		}
		d := departure{ours, theirs, OlderIstiod}
		if wire.GetStrictPolicy() {
			d.reason = StrictPolicy
		}
		e.departures[ID{string(proto.MessageName(like).Name()), wire.GetName()}] = d
	}
	return e, nil
}

func unpack(packed *anypb.Any) (proto.Message, error) {
	if packed == nil {
		return nil, nil
	}
	return packed.UnmarshalNew()
}

// Reason says why a resource is expected to differ.
func (e Expected) Reason(id ID) Reason { return cmp.Or(e.departures[id].reason, OlderIstiod) }

// AsTheirs returns what istiod should serve in the place of m, which is nil for no
// resource. Only a field with the very value that ambit should give it is replaced,
// so any other value, on either side, still shows as a difference.
func (e Expected) AsTheirs(id ID, m proto.Message) proto.Message {
	if d, departs := e.departures[id]; departs {
		m = d.asTheirs(id, m)
	}
	if len(e.contested) == 0 {
		return m
	}
	switch m := m.(type) {
	case *workload.Service:
		if e.contested[id.Name] {
			return nil
		}
	case *workload.Workload:
		w := proto.CloneOf(m)
		maps.DeleteFunc(w.Services, func(name string, _ *workload.PortList) bool { return e.contested[name] })
		if len(w.Services) == 0 && strings.Contains(id.Name, "/networking.istio.io/ServiceEntry/") {
			return nil // it exists only as an endpoint of those
		}
		return w
	}
	return m
}

func (d departure) asTheirs(id ID, m proto.Message) proto.Message {
	if m == nil || d.ours == nil || d.theirs == nil {
		if rest := CompareOne(id, m, d.ours); rest.Only == "" && len(rest.Fields) == 0 {
			return d.theirs
		}
		return m
	}
	out, ours, theirs := proto.Clone(m).ProtoReflect(), d.ours.ProtoReflect(), d.theirs.ProtoReflect()
	fields := out.Descriptor().Fields()
	for i := range fields.Len() {
		switch f := fields.Get(i); {
		case FieldText(out, f) != FieldText(ours, f):
		case theirs.Has(f):
			out.Set(f, theirs.Get(f))
		default:
			out.Clear(f)
		}
	}
	return out.Interface()
}
