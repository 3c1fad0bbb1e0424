package manifest

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/ambit-mesh/ambit/internal/base/spell"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A decoder fills one API object from a tree. The APIs' own decoders know no
// lines, and Istio's pass over unknown fields in silence.
type decoder struct {
	parser  *parser
	content *content
	object  string
	// strict reports every unknown field of the spec. Otherwise only likely
	// slips are, since a newer Kubernetes has fields that ambit does not know.
	strict bool
	// policy makes an error of whatever would be left unread, outside the status:
	// what remains of a policy may allow far more than its author meant.
	policy bool
	path   []string
}

func (d *decoder) field() string {
	return strings.ReplaceAll(strings.Join(d.path, "."), ".[", "[")
}

func (d *decoder) errorf(n *yaml.Node, format string, args ...any) error {
	return errorAt(n.Line, "%s: %s %s", d.object, d.field(), fmt.Sprintf(format, args...))
}

func (d *decoder) expect(n *yaml.Node, want shape) error {
	switch got := shapeOf(n); {
	case got == want:
		return nil
	case want == aString && (got == aNumber || got == aBoolean):
		return d.errorf(n, "must be a string, not %s; write %.64q in quotes", got, n.Value)
	default:
		return d.errorf(n, "must be %s, not %s", want, got)
	}
}

func (d *decoder) report(key *yaml.Node, effect, fix string, closed bool) {
	if len(d.content.findings) < maxFindings {
		d.content.findings = append(d.content.findings, fact.Finding{
			Code:   fact.CodeUnknownField,
			Object: d.object,
			Effect: fmt.Sprintf("%s: %.200q %s.", d.parser.at(key), d.field(), effect),
			Fix:    fix,
			Closed: closed,
		})
	}
}

// scoping are the keys that say where an object belongs and which policies apply to it.
var scoping = []string{"labels", "namespace"}

// vital reports whether passing over the current key could let somebody in.
func (d *decoder) vital() bool {
	if d.path[0] == "status" {
		return false
	}
	key := d.path[len(d.path)-1]
	nearTop := len(d.path) == 1 || len(d.path) == 2 && d.path[0] == "metadata"
	return d.policy || nearTop && (spell.Near(key, scoping) != "" || spell.Distance(key, "data") <= 1 || strings.Contains(key, "istio.io/"))
}

// refuse breaks the file for a mistake that could be passed over. For a caller
// that only inspects, it is a finding instead, so that all of them are listed.
func (d *decoder) refuse(key *yaml.Node, cause, fix string) error {
	if !d.parser.inspect {
		return d.errorf(key, "%s. %s", cause, fix)
	}
	d.report(key, cause+", so a server does not read this file", fix, true)
	return nil
}

func (d *decoder) unknown(key *yaml.Node, names []string) error {
	const fix = "Correct or remove it. The nearest valid name is %q."
	if d.vital() {
		return d.refuse(key, "is an unknown field", fmt.Sprintf(fix, spell.Nearest(key.Value, names)))
	}
	if len(d.content.findings) >= maxFindings {
		return nil
	}
	inStatus, near := d.path[0] == "status", spell.Nearest(key.Value, names)
	slip := d.strict || len(d.path) == 1 || d.path[0] == "metadata" || spell.Distance(key.Value, near) <= 2
	if inStatus { // mostly written by controllers, but by hand for a pod's IP
		slip = !d.strict && spell.Distance(key.Value, near) <= 1
	}
	if slip {
		d.report(key, "is unknown, so it is ignored", fmt.Sprintf(fix, near), false)
	}
	return nil
}

// mapping visits each key. Of one that repeats, the last counts, as in kubectl.
func (d *decoder) mapping(n *yaml.Node, visit func(key, value *yaml.Node) error) error {
	if err := d.expect(n, aMapping); err != nil {
		return err
	}
	last := make(map[string]int, len(n.Content)/2)
	for i := 0; i < len(n.Content); i += 2 {
		last[n.Content[i].Value] = i
	}
	for i := 0; i < len(n.Content); i += 2 {
		key := n.Content[i]
		if key.Kind != yaml.ScalarNode {
			return d.errorf(key, "has %s as a key; is this a template that was not rendered?", shapeOf(key))
		}
		d.path = append(d.path, key.Value)
		var err error
		switch j, value := last[key.Value], n.Content[i+1]; {
		case j != i:
			err = d.repeated(key, value, n.Content[j], n.Content[j+1])
		case d.policy && d.path[0] == "spec" && shapeOf(value) == null && value.Value == "":
			err = d.refuse(key, "has no value, as in a file that was cut short", "Give it one, or remove it.")
		default:
			err = visit(key, value)
		}
		if err != nil {
			return err
		}
		d.path = d.path[:len(d.path)-1]
	}
	return nil
}

func (d *decoder) repeated(key, value, lastKey, lastValue *yaml.Node) error {
	const fix = `Keep one of them, or put "---" between two objects.`
	cause := fmt.Sprintf("is given again at line %d", lastKey.Line)
	// A forgotten "---" hides all but the last of the objects.
	joined := len(d.path) == 1 && slices.Contains([]string{"apiVersion", "kind", "items"}, key.Value)
	if joined || d.vital() && (value.Kind != yaml.ScalarNode || value.Value != lastValue.Value) {
		return d.refuse(key, cause, fix)
	}
	d.report(key, cause+", so this one is ignored", fix, false)
	return nil
}

func (d *decoder) list(n *yaml.Node, visit func(i int, item *yaml.Node) error) error {
	if err := d.expect(n, aList); err != nil {
		return err
	}
	for i, item := range n.Content {
		d.path = append(d.path, "["+strconv.Itoa(i)+"]")
		if err := visit(i, item); err != nil {
			return err
		}
		d.path = d.path[:len(d.path)-1]
	}
	return nil
}

func (d *decoder) integer(n *yaml.Node, low, high int64) (int64, error) {
	if err := d.expect(n, aNumber); err != nil {
		return 0, err
	}
	digits := strings.ReplaceAll(n.Value, "_", "")
	i, err := strconv.ParseInt(digits, 0, 64)
	if err != nil {
		if f, notFloat := strconv.ParseFloat(digits, 64); notFloat == nil && f == math.Trunc(f) && math.Abs(f) < 1<<53 {
			i, err = int64(f), nil
		}
	}
	if err != nil || i < low || i > high {
		return 0, d.errorf(n, "must be a whole number from %d to %d, not %.64s", low, high, n.Value)
	}
	return i, nil
}

func (d *decoder) oneOf(n *yaml.Node, values []string) error {
	if slices.Contains(values, n.Value) {
		return nil
	}
	return d.errorf(n, "must be one of %s, not %.64q", strings.Join(values, ", "), n.Value)
}

// enums has the closed sets of strings that decide some fact.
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

// decode sets v as encoding/json would.
func (d *decoder) decode(n *yaml.Node, v reflect.Value) error {
	if shapeOf(n) == null {
		return nil
	}
	switch target := v.Addr().Interface().(type) {
	case *metav1.FieldsV1:
		return nil
	case *[]byte:
		return d.expect(n, aString)
	case proto.Message:
		// Kubernetes' own types are not of this protobuf API, so this is Istio's.
		return d.message(n, target.ProtoReflect())
	case json.Unmarshaler:
		return d.scalar(n, target.UnmarshalJSON)
	}
	switch t := v.Type(); t.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(t.Elem()))
		return d.decode(n, v.Elem())
	case reflect.Struct:
		fields := fieldsOf(t)
		return d.mapping(n, func(key, value *yaml.Node) error {
			if index, ok := fields[key.Value]; ok {
				return d.decode(value, v.FieldByIndex(index))
			}
			return d.unknown(key, slices.Sorted(maps.Keys(fields)))
		})
	case reflect.Map:
		v.Set(reflect.MakeMap(t))
		return d.mapping(n, func(key, value *yaml.Node) error {
			elem := reflect.New(t.Elem()).Elem()
			err := d.decode(value, elem)
			v.SetMapIndex(reflect.ValueOf(key.Value).Convert(t.Key()), elem)
			return err
		})
	case reflect.Slice:
		v.Set(reflect.MakeSlice(t, len(n.Content), len(n.Content)))
		return d.list(n, func(i int, item *yaml.Node) error { return d.decode(item, v.Index(i)) })
	case reflect.String:
		v.SetString(n.Value)
		if values, ok := enums[t]; ok && n.Value != "" {
			return d.oneOf(n, values)
		}
		return d.expect(n, aString)
	case reflect.Bool:
		v.SetBool(booleans[n.Value])
		return d.expect(n, aBoolean)
	case reflect.Int, reflect.Int32, reflect.Int64:
		high := int64(math.MaxInt64) >> (64 - t.Bits())
		i, err := d.integer(n, -high-1, high)
		v.SetInt(i)
		return err
	default:
		return nil // no fact reads such a field
	}
}

// scalar hands a value to a type that reads its own JSON, such as a time.
func (d *decoder) scalar(n *yaml.Node, unmarshal func([]byte) error) error {
	var text []byte
	switch shape := shapeOf(n); shape {
	case aString:
		text, _ = json.Marshal(n.Value) // a string always encodes
	case aBoolean:
		text = strconv.AppendBool(nil, booleans[n.Value])
	case aNumber:
		text = []byte(n.Value)
		if i, err := d.integer(n, math.MinInt64, math.MaxInt64); err == nil {
			text = strconv.AppendInt(nil, i, 10)
		}
	default:
		return d.errorf(n, "must be a single value, not %s", shape)
	}
	if err := unmarshal(text); err != nil {
		return d.errorf(n, "is invalid: %.200v", err)
	}
	return nil
}

// structFields caches fieldsOf. The API's types bound it.
var structFields sync.Map

// fieldsOf maps the JSON names of a struct to its fields.
func fieldsOf(t reflect.Type) map[string][]int {
	if known, ok := structFields.Load(t); ok {
		return known.(map[string][]int)
	}
	fields := map[string][]int{}
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name == "" && f.Anonymous && f.Type.Kind() == reflect.Struct {
			for inner, index := range fieldsOf(f.Type) {
				fields[inner] = slices.Concat(f.Index, index)
			}
		} else if name != "" && name != "-" {
			fields[name] = f.Index
		}
	}
	structFields.Store(t, fields)
	return fields
}
