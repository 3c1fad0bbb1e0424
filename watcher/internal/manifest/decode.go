package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	sigsjson "sigs.k8s.io/json"

	"github.com/ambit-mesh/ambit/watcher/kinds"
)

var errUnknownField = errors.New("a field is unknown or repeated")

// decodeStrictly decodes an object, and leaves nothing of it unread but in an Istio status.
func decodeStrictly(k *kinds.Kind, data []byte) (metav1.Object, error) {
	obj := k.New()
	if unread, err := sigsjson.UnmarshalStrict(data, obj); err != nil {
		return nil, err
	} else if len(unread) > 0 {
		return nil, errUnknownField
	}
	// Istio's own decoder has passed over any unknown field of the spec.
	var raw struct {
		Spec *json.RawMessage `json:"spec"`
	}
	if !k.IsIstio() || sigsjson.UnmarshalCaseSensitivePreserveInts(data, &raw) != nil || raw.Spec == nil {
		return obj, nil
	}
	spec := reflect.ValueOf(obj).Elem().FieldByName("Spec").Addr().Interface().(proto.Message)
	err := protojson.Unmarshal(*raw.Spec, spec)
	if err == nil {
		return obj, nil
	}
	_, cause, _ := strings.Cut(err.Error(), "): ") // what comes before is a position in the JSON
	if strings.HasPrefix(cause, "unknown field") {
		return nil, errUnknownField
	}
	return nil, errors.New(cmp.Or(cause, err.Error()))
}

// decode returns the object that data holds, without the fields that may be ignored.
func (d *decoder) decode(tree *yaml.Node, data []byte) (metav1.Object, error) {
	root := field{typ: reflect.TypeOf(d.kind.New()).Elem(), line: tree.Line}
	obj, err := decodeStrictly(d.kind, data)
	var value any
	if err != nil && sigsjson.UnmarshalCaseSensitivePreserveInts(data, &value) == nil {
		root.try = func(v any) (err error) {
			if data, err = json.Marshal(v); err == nil {
				obj, err = decodeStrictly(d.kind, data)
			}
			return err
		}
	}
	if _, err := d.check(tree, value, root); err != nil {
		return nil, err
	}
	if root.try != nil {
		err = root.try(value)
	}
	if err != nil {
		return nil, errorAt(tree.Line, "%s: %.200v", d.object, err)
	}
	return obj, nil
}

// check walks a field, given as a tree and as a JSON value, for what the decoders do
// not see. It also tries each field alone to find those that they refuse, since they
// stop at the first and give no line. Those that may be ignored are dropped from value.
func (d *decoder) check(n *yaml.Node, value any, f field) (drop bool, err error) {
	if values := enumValues(f.typ); values != nil && !isNull(n) && !slices.Contains(values, n.Value) {
		if isString := f.typ.Kind() == reflect.String; !isString && f.top == "status" {
			return true, nil // it may be newer than ambit, and no fact reads it
		} else if !isString || n.Value != "" {
			return false, d.errorAt(f, fmt.Sprintf("must be one of %s, not %.64q", strings.Join(values, ", "), n.Value))
		}
	}
	mapping, isMapping := value.(map[string]any)
	list, isList := value.([]any)
	if f.try != nil {
		switch fault := f.try(value); {
		case fault == nil:
			mapping, list = nil, nil
		case isMapping && f.try(map[string]any{}) == nil, isList && f.try([]any{}) == nil: // the fault is further in
		case errors.Is(fault, errUnknownField):
			return true, d.unknown(f)
		case value == nil && f.key != "":
			return true, nil // as an API server drops it
		case value == nil:
			return false, d.errorAt(f, "has no value")
		default:
			return false, d.errorAt(f, explain(fault, value))
		}
	}
	for i := 0; n.Kind == yaml.SequenceNode && i < len(n.Content); i++ {
		item := f.child("", "["+strconv.Itoa(i)+"]", n.Content[i].Line)
		if value = nil; i < len(list) {
			value, item.try = list[i], func(v any) error { return f.try([]any{v}) }
		}
		if _, err := d.check(n.Content[i], value, item); err != nil {
			return false, err
		}
	}
	return false, d.eachKey(n, f, func(n *yaml.Node, child field) error {
		value, ok := mapping[child.key]
		if ok {
			child.try = func(v any) error { return f.try(map[string]any{child.key: v}) }
		}
		drop, err := d.check(n, value, child)
		if drop {
			delete(mapping, child.key)
		}
		return err
	})
}

var jsonTypes = map[reflect.Kind]string{
	reflect.String: "a string", reflect.Bool: "a boolean",
	reflect.Slice: "a list", reflect.Map: "a mapping", reflect.Struct: "a mapping",
}

// explain words a decoder's error about a value.
func explain(err error, value any) string {
	wrong, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return fmt.Sprintf("is invalid: %.200v", err)
	}
	want, got := cmp.Or(jsonTypes[wrong.Type.Kind()], "a number"), cmp.Or(jsonTypes[reflect.ValueOf(value).Kind()], "a number")
	switch {
	case want == got:
		return fmt.Sprintf("is invalid: the %.64s does not fit the type %s", wrong.Value, wrong.Type)
	case want == "a string" && (got == "a number" || got == "a boolean"):
		got += "; write it in quotes"
	}
	return fmt.Sprintf("must be %s, not %s", want, got)
}
