package manifest

import (
	"maps"
	"reflect"
	"strconv"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
)

// A field is a place in an object, such as spec.rules[0].from.
type field struct {
	// parent is nil for the object itself.
	parent *field
	key    string
	isItem bool
	index  int
	// typ is nil for a field that the API's type does not have.
	typ reflect.Type
}

func (f field) child(key string) field { return field{parent: &f, key: key, typ: f.inner(key)} }

func (f field) item(i int) field { return field{parent: &f, isItem: true, index: i, typ: f.inner("")} }

func (f field) inner(key string) (t reflect.Type) {
	if f.typ != nil && (f.typ.Kind() == reflect.Map || f.typ.Kind() == reflect.Slice) {
		t = f.typ.Elem()
	} else {
		t = fieldTypes(f.typ)[key]
	}
	if t != nil && t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

func (f field) String() string {
	switch {
	case f.isItem:
		return f.parent.String() + "[" + strconv.Itoa(f.index) + "]"
	case f.isTop():
		return f.key
	default:
		return f.parent.String() + "." + f.key
	}
}

func (f field) isTop() bool { return f.parent == nil || f.parent.parent == nil }

// top returns the top-level key that f is under.
func (f field) top() string {
	if f.isTop() {
		return f.key
	}
	return f.parent.top()
}

// find returns the line of f in an object's tree, and its value. If the tree
// lacks it, they are those of the nearest field above.
func (f field) find(root *yaml.Node) (line int, value *yaml.Node) {
	if f.parent == nil {
		return root.Line, root
	}
	line, n := f.parent.find(root)
	if f.isItem && f.index < len(n.Content) {
		return n.Content[f.index].Line, n.Content[f.index]
	} else if key, value := entry(n, f.key); key != nil {
		return key.Line, value
	}
	return line, n
}

// fieldTypeCache is bounded by the API's types.
var fieldTypeCache sync.Map

// fieldTypes maps the JSON names of a struct's fields to their types.
func fieldTypes(t reflect.Type) map[string]reflect.Type {
	if t == nil || t.Kind() != reflect.Struct {
		return nil
	}
	if cached, ok := fieldTypeCache.Load(t); ok {
		return cached.(map[string]reflect.Type)
	}
	types := map[string]reflect.Type{}
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name != "" {
			types[name] = f.Type
		} else if f.Anonymous {
			maps.Copy(types, fieldTypes(f.Type))
		}
		// Istio's fields have a second spelling, in camel case.
		if _, options, ok := strings.Cut(f.Tag.Get("protobuf"), ",json="); ok {
			name, _, _ = strings.Cut(options, ",")
			types[name] = f.Type
		}
	}
	fieldTypeCache.Store(t, types)
	return types
}
