package manifest

import (
	"cmp"
	"maps"
	"reflect"
	"strings"
	"sync"
	"unicode/utf8"

	"google.golang.org/protobuf/reflect/protoreflect"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// A field is a place in an object.
type field struct {
	// path is such as "spec.rules[0].from", whose top is "spec" and whose key is "from".
	path, top, key string
	line           int
	// typ is nil for a field that the API's type does not have.
	typ, parentType reflect.Type
	// try decodes an object that has nothing but this field, with a given value.
	// It is nil if the decoders are known to accept the field.
	try func(any) error
}

// child returns the field one step below, such as ".from" or, with no key, "[0]".
func (f field) child(key, step string, line int) field {
	// A long key would be copied for every field below it, and messages show only 200 characters.
	above := f.path[:min(len(f.path), 200*utf8.UTFMax)]
	c := field{path: strings.TrimPrefix(above+step, "."), top: cmp.Or(f.top, key), key: key, line: line, parentType: f.typ}
	if c.typ = fieldTypes(f.typ)[key]; f.typ != nil && (f.typ.Kind() == reflect.Map || f.typ.Kind() == reflect.Slice) {
		c.typ = f.typ.Elem()
	}
	if c.typ != nil && c.typ.Kind() == reflect.Pointer {
		c.typ = c.typ.Elem()
	}
	return c
}

func (f field) isTop() bool { return f.path == f.key }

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

// enums has Kubernetes' closed sets of strings that decide some fact.
var enums = map[reflect.Type][]string{
	reflect.TypeFor[corev1.Protocol]():                     {"TCP", "UDP", "SCTP"},
	reflect.TypeFor[corev1.ServiceType]():                  {"ClusterIP", "NodePort", "LoadBalancer", "ExternalName"},
	reflect.TypeFor[corev1.IPFamily]():                     {"IPv4", "IPv6"},
	reflect.TypeFor[corev1.IPFamilyPolicy]():               {"SingleStack", "PreferDualStack", "RequireDualStack"},
	reflect.TypeFor[corev1.ServiceInternalTrafficPolicy](): {"Cluster", "Local"},
	reflect.TypeFor[corev1.ContainerRestartPolicy]():       {"Always", "Never", "OnFailure"},
	reflect.TypeFor[discoveryv1.AddressType]():             {"IPv4", "IPv6", "FQDN"},
	reflect.TypeFor[gatewayv1.FromNamespaces]():            {"All", "Selector", "Same", "None"},
}

// enumValues returns the values of one of those, or of an enum of Istio's, and otherwise nil.
func enumValues(t reflect.Type) (names []string) {
	if t == nil || t.Kind() != reflect.Int32 {
		return enums[t]
	}
	if enum, ok := reflect.TypeAssert[protoreflect.Enum](reflect.Zero(t)); ok {
		values := enum.Descriptor().Values()
		for i := range values.Len() {
			names = append(names, string(values.Get(i).Name()))
		}
	}
	return names
}
