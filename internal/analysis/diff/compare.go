// Package diff compares what two xDS servers serve, field by field.
package diff

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ambit-mesh/ambit/client"
)

// A Side is one of the two things compared.
type Side string

// Ours is the first set or the server under test, and Theirs is the other.
const (
	Ours   Side = "ours"
	Theirs Side = "theirs"
)

// An ID names a resource.
type ID struct {
	// Kind is Workload, Service, Authorization or Enrollment.
	Kind string `json:"kind"`
	Name string `json:"name"`
}

// A Difference is a resource that the two sides disagree on.
type Difference struct {
	ID
	// Only is set when one side alone has the resource. Otherwise Fields is.
	Only   Side    `json:"only,omitempty"`
	Fields []Field `json:"fields,omitempty"`
	// Expected is set for a difference that is no fault, and says why.
	Expected Reason `json:"expected,omitempty"`
}

// A Field is one disagreement, with each value as text. For a list whose order
// means nothing, each side shows the items that the other lacks.
type Field struct {
	Path   string `json:"path"`
	Ours   string `json:"ours"`
	Theirs string `json:"theirs"`
}

const unset = "(unset)"

// String gives the difference on one line.
func (d Difference) String() string {
	text := d.Kind + " " + d.Name + ":"
	if d.Only != "" {
		return text + " only in " + string(d.Only)
	}
	for _, f := range d.Fields {
		text += fmt.Sprintf(" %s is %s in ours and %s in theirs;", f.Path, f.Ours, f.Theirs)
	}
	return strings.TrimSuffix(text, ";")
}

// ordered has the lists whose order means something.
var ordered = map[protoreflect.FullName]bool{
	"istio.workload.Workload.addresses":               true,
	"istio.workload.Service.addresses":                true,
	"istio.workload.LoadBalancing.routing_preference": true,
	"ambit.v1.Enrollment.ips":                         true,
}

// Compare returns the differences between two sets, ordered by kind and name.
// It ignores versions and the order of lists that are sets, but not duplicates.
func Compare(ours, theirs []client.Resource) []Difference {
	pairs := map[ID][2]proto.Message{}
	for side, resources := range [][]client.Resource{ours, theirs} {
		for _, r := range resources {
			id := IDOf(r)
			pair := pairs[id]
			pair[side] = r.Message()
			pairs[id] = pair
		}
	}
	var out []Difference
	for id, pair := range pairs {
		if d := CompareOne(id, pair[0], pair[1]); d.Only != "" || len(d.Fields) > 0 {
			out = append(out, d)
		}
	}
	slices.SortFunc(out, ByID)
	return out
}

// IDOf returns the ID of a resource.
func IDOf(r client.Resource) ID {
	return ID{string(r.Message().ProtoReflect().Descriptor().Name()), r.Name}
}

// ByID orders differences by kind and name.
func ByID(a, b Difference) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
}

// CompareOne compares one resource. It takes nil for a side that lacks the resource.
func CompareOne(id ID, ours, theirs proto.Message) Difference {
	d := Difference{ID: id}
	switch {
	case proto.Equal(ours, theirs):
	case theirs == nil:
		d.Only = Ours
	case ours == nil:
		d.Only = Theirs
	default:
		d.messages("", ours.ProtoReflect(), theirs.ProtoReflect())
	}
	return d
}

func (d *Difference) add(path, ours, theirs string) {
	if ours != theirs {
		d.Fields = append(d.Fields, Field{path, ours, theirs})
	}
}

func (d *Difference) messages(prefix string, a, b protoreflect.Message) {
	fields := a.Descriptor().Fields()
	for i := range fields.Len() {
		f := fields.Get(i)
		switch path := prefix + string(f.Name()); {
		case f.IsMap():
			d.maps(path, f.MapValue(), entries(a.Get(f).Map()), entries(b.Get(f).Map()))
		case f.IsList() && !ordered[f.FullName()]:
			x, y := items(f, a.Get(f).List()), items(f, b.Get(f).List())
			d.add(path, brackets(without(x, y)), brackets(without(y, x)))
		case !f.IsList() && f.Message() != nil && a.Has(f) && b.Has(f):
			d.messages(path+".", a.Get(f).Message(), b.Get(f).Message())
		default:
			d.add(path, FieldText(a, f), FieldText(b, f))
		}
	}
	// Fields of a newer protocol than ours are a difference too.
	d.add(prefix+unknownFields, UnknownText(a), UnknownText(b))
}

func (d *Difference) maps(path string, value protoreflect.FieldDescriptor, a, b map[string]protoreflect.Value) {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		at := path + "[" + key + "]"
		if x, y := a[key], b[key]; x.IsValid() && y.IsValid() && value.Message() != nil {
			d.messages(at+".", x.Message(), y.Message())
		} else {
			d.add(at, valueText(value, x), valueText(value, y))
		}
	}
}

// without returns the items of a that are left once each of b has cancelled one.
func without(a, b []string) []string {
	count := map[string]int{}
	for _, item := range b {
		count[item]++
	}
	var left []string
	for _, item := range a {
		if count[item]--; count[item] < 0 {
			left = append(left, item)
		}
	}
	return left
}

// The functions below give canonical text: two values mean the same exactly when their texts are equal.

const unknownFields = "(unknown fields)"

// UnknownText is the canonical text of the fields that the descriptor lacks.
func UnknownText(m protoreflect.Message) string {
	if len(m.GetUnknown()) == 0 {
		return unset
	}
	return fmt.Sprintf("%#x", []byte(m.GetUnknown()))
}

// FieldText is the canonical text of one field.
func FieldText(m protoreflect.Message, f protoreflect.FieldDescriptor) string {
	switch {
	case f.IsMap():
		var parts []string
		for key, value := range entries(m.Get(f).Map()) {
			parts = append(parts, key+": "+valueText(f.MapValue(), value))
		}
		slices.Sort(parts)
		return "{" + strings.Join(parts, ", ") + "}"
	case f.IsList():
		return brackets(items(f, m.Get(f).List()))
	case f.HasPresence() && !m.Has(f):
		return unset
	default:
		return valueText(f, m.Get(f))
	}
}

func valueText(f protoreflect.FieldDescriptor, value protoreflect.Value) string {
	switch v := value.Interface().(type) {
	case nil:
		return unset
	case string:
		return strconv.Quote(v)
	case []byte:
		if ip, ok := netip.AddrFromSlice(v); ok && strings.HasPrefix(string(f.Name()), "address") {
			return ip.String()
		}
		return fmt.Sprintf("0x%x", v)
	case protoreflect.EnumNumber:
		if known := f.Enum().Values().ByNumber(v); known != nil {
			return string(known.Name())
		}
	case protoreflect.Message:
		var parts []string
		fields := v.Descriptor().Fields()
		for i := range fields.Len() {
			if f := fields.Get(i); v.Has(f) {
				parts = append(parts, string(f.Name())+": "+FieldText(v, f))
			}
		}
		if text := UnknownText(v); text != unset {
			parts = append(parts, unknownFields+": "+text)
		}
		return "{" + strings.Join(parts, ", ") + "}"
	}
	return value.String()
}

func items(f protoreflect.FieldDescriptor, list protoreflect.List) []string {
	texts := make([]string, list.Len())
	for i := range texts {
		texts[i] = valueText(f, list.Get(i))
	}
	if !ordered[f.FullName()] {
		slices.Sort(texts)
	}
	return texts
}

// entries returns a map's values by quoted key.
func entries(m protoreflect.Map) map[string]protoreflect.Value {
	out := make(map[string]protoreflect.Value, m.Len())
	m.Range(func(key protoreflect.MapKey, value protoreflect.Value) bool {
		out[strconv.Quote(key.String())] = value
		return true
	})
	return out
}

func brackets(texts []string) string { return "[" + strings.Join(texts, ", ") + "]" }
