package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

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
func (d *decoder) decode(data []byte) (metav1.Object, error) {
	root := field{typ: reflect.TypeOf(d.kind.New()).Elem()}
	if err := d.check(d.tree, root); err != nil {
		return nil, err
	}
	obj, err := decodeStrictly(d.kind, data)
	if err == nil {
		return obj, nil
	}
	var value any
	if err = sigsjson.UnmarshalCaseSensitivePreserveInts(data, &value); err != nil {
		return nil, errorAt(d.tree.Line, "%s: %.200v", d.object, err)
	}
	try := func(v any) (err error) {
		if data, err = json.Marshal(v); err == nil {
			obj, err = decodeStrictly(d.kind, data)
		}
		return err
	}
	if _, err := d.findFaults(value, root, try); err != nil {
		return nil, err
	}
	if err := try(value); err != nil {
		return nil, errorAt(d.tree.Line, "%s: %.200v", d.object, err)
	}
	return obj, nil
}

// findFaults finds the fields that the decoders refuse, since they stop at the first
// and do not always give its path. try decodes an object that has nothing but the
// field f, with a given value. The fields that may be ignored are dropped from value.
func (d *decoder) findFaults(value any, f field, try func(any) error) (drop bool, err error) {
	fault := try(value)
	if fault == nil {
		return false, nil
	}
	if mapping, ok := value.(map[string]any); ok && try(map[string]any{}) == nil {
		for _, key := range slices.Sorted(maps.Keys(mapping)) {
			drop, err := d.findFaults(mapping[key], f.child(key), func(v any) error { return try(map[string]any{key: v}) })
			if err != nil {
				return false, err
			} else if drop {
				delete(mapping, key)
			}
		}
		return false, nil
	}
	if list, ok := value.([]any); ok && try([]any{}) == nil {
		for i, item := range list {
			if _, err := d.findFaults(item, f.item(i), func(v any) error { return try([]any{v}) }); err != nil {
				return false, err
			}
		}
		return false, nil
	}
	switch {
	case errors.Is(fault, errUnknownField):
		return true, d.unknown(f)
	case value == nil && !f.isItem, f.top() == "status" && enumValues(f.typ) != nil:
		return true, nil // an API server drops a null entry, and no fact has an enum from a status
	}
	cause := fmt.Sprintf("is invalid: %.200v", fault)
	samples := []any{map[string]any{}, []any{}, "text", true, 1}
	if i := slices.IndexFunc(samples, func(v any) bool { return try(v) == nil }); i >= 0 && describe(samples[i]) != describe(value) {
		cause = fmt.Sprintf("must be %s, not %s", describe(samples[i]), describe(value))
		if samples[i] == "text" && (describe(value) == "a number" || describe(value) == "a boolean") {
			cause += "; write it in quotes"
		}
	}
	return false, d.errorAt(d.line(f), f, cause)
}

// describe names the type of a JSON value.
func describe(value any) string {
	switch value.(type) {
	case map[string]any:
		return "a mapping"
	case []any:
		return "a list"
	case string:
		return "a string"
	case bool:
		return "a boolean"
	case nil:
		return "empty"
	default:
		return "a number"
	}
}
