package manifest

import (
	"math"
	"strconv"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// message decodes a part of an Istio object. As with a custom resource, a field
// or map entry that is null is dropped, and such a list item is refused.
func (d *decoder) message(n *yaml.Node, m protoreflect.Message) error {
	if m.Descriptor().ParentFile().Package() == "google.protobuf" {
		return d.scalar(n, func(text []byte) error { return protojson.Unmarshal(text, m.Interface()) })
	}
	fields := m.Descriptor().Fields()
	return d.mapping(n, func(key, value *yaml.Node) error {
		f := fields.ByJSONName(key.Value)
		if f == nil {
			f = fields.ByTextName(key.Value) // istiod takes either spelling
		}
		switch {
		case f == nil:
			names := make([]string, fields.Len())
			for i := range names {
				names[i] = fields.Get(i).JSONName()
			}
			return d.unknown(key, names)
		case shapeOf(value) == null:
			return nil
		case f.IsMap():
			return d.protoMap(value, f, m.Mutable(f).Map())
		case f.IsList():
			list := m.Mutable(f).List()
			return d.list(value, func(_ int, item *yaml.Node) error {
				v, err := d.protoValue(item, f, list.NewElement())
				if err == nil {
					list.Append(v)
				}
				return err
			})
		}
		v, err := d.protoValue(value, f, m.NewField(f))
		if err == nil {
			m.Set(f, v)
		}
		return err
	})
}

func (d *decoder) protoMap(n *yaml.Node, f protoreflect.FieldDescriptor, m protoreflect.Map) error {
	return d.mapping(n, func(key, value *yaml.Node) error {
		k := protoreflect.ValueOfString(key.Value)
		if f.MapKey().Kind() != protoreflect.StringKind {
			port, err := strconv.ParseUint(key.Value, 10, 16)
			if err != nil || f.MapKey().Kind() != protoreflect.Uint32Kind {
				return d.errorf(key, "must be named by a port number, up to 65535")
			}
			k = protoreflect.ValueOfUint32(uint32(port))
		}
		if shapeOf(value) == null {
			return nil
		}
		v, err := d.protoValue(value, f.MapValue(), m.NewValue())
		if err == nil {
			m.Set(k.MapKey(), v)
		}
		return err
	})
}

// protoValue decodes one value of a field, given a new and empty one.
func (d *decoder) protoValue(n *yaml.Node, f protoreflect.FieldDescriptor, empty protoreflect.Value) (protoreflect.Value, error) {
	switch f.Kind() {
	case protoreflect.MessageKind:
		return empty, d.message(n, empty.Message())
	case protoreflect.StringKind:
		return protoreflect.ValueOfString(n.Value), d.expect(n, aString)
	case protoreflect.BoolKind:
		return protoreflect.ValueOfBool(booleans[n.Value]), d.expect(n, aBoolean)
	case protoreflect.Uint32Kind:
		i, err := d.integer(n, 0, math.MaxUint32)
		return protoreflect.ValueOfUint32(uint32(i)), err
	case protoreflect.EnumKind:
		values := f.Enum().Values()
		if v := values.ByName(protoreflect.Name(n.Value)); v != nil {
			return protoreflect.ValueOfEnum(v.Number()), nil
		} else if d.path[0] == "status" {
			return empty, nil
		}
		names := make([]string, values.Len())
		for i := range names {
			names[i] = string(values.Get(i).Name())
		}
		return empty, d.oneOf(n, names)
	default:
		return empty, nil // only in a status, where no fact reads it
	}
}
