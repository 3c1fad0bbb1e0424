package store

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	securityv1 "istio.io/client-go/pkg/apis/security/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// Decode reads an object's JSON as an API server gives it. If that does not fit the Go type, which a
// lax or newer CRD allows, it also returns the Item that says so, and the object may have only its metadata.
func Decode(r fact.Reader, k *kinds.Kind, data []byte) (kinds.Object, *Item, error) {
	obj := k.New()
	cause := utiljson.Unmarshal(data, obj)
	if cause != nil && k.Group == securityv1.GroupName { // no fact comes from a policy's status
		obj = k.New()
		cause = utiljson.Unmarshal(only(data, "metadata", "spec"), obj)
	}
	ignored := CheckPolicy(obj, data)
	switch {
	case cause == nil && ignored == nil:
		return obj, nil, nil
	case cause == nil && r.MatchIstiod:
		item := ReadKind(r, k, obj)
		notes := item.Noted()
		notes.Ignored, item.Notes = ignored, &notes
		return obj, &item, nil
	}
	obj = k.New()
	if err := utiljson.Unmarshal(only(data, "metadata"), obj); err != nil {
		return nil, nil, err
	}
	return obj, new(Unreadable(r, obj, data, cmp.Or(cause, ignored))), nil
}

// only returns a JSON object with just some of its fields, and anything else as it is.
func only(data []byte, names ...string) []byte {
	var fields map[string]json.RawMessage
	if json.Unmarshal(data, &fields) != nil {
		return data
	}
	maps.DeleteFunc(fields, func(name string, _ json.RawMessage) bool { return !slices.Contains(names, name) })
	data, _ = json.Marshal(fields) // they have just been decoded
	return data
}
