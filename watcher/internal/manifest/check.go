package manifest

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/reflect/protoreflect"
	securityv1 "istio.io/client-go/pkg/apis/security/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/ambit-mesh/ambit/internal/base/spell"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// A decoder decodes one object, and decides which of its mistakes are findings
// and which break the file.
type decoder struct {
	parser  *parser
	content *content
	tree    *yaml.Node
	object  string
	// kind is nil if the object is only checked for a missing "---".
	kind *kinds.Kind
}

func (d *decoder) isPolicy() bool { return d.kind != nil && d.kind.Group == securityv1.GroupName }

func (d *decoder) line(f field) int {
	line, _ := f.find(d.tree)
	return line
}

func (d *decoder) errorAt(line int, f field, cause string) error {
	return errorAt(line, "%s: %.200s %s", d.object, f, cause)
}

func (d *decoder) report(line int, f field, effect, fix string, closed bool) {
	if len(d.content.findings) < maxFindings {
		d.content.findings = append(d.content.findings, fact.Finding{
			Code:   fact.CodeUnknownField,
			Object: d.object,
			Effect: fmt.Sprintf("%s:%d: %.200q %s.", d.parser.name, line, f, effect),
			Fix:    fix,
			Closed: closed,
		})
	}
}

// refuse breaks the file. When nothing is served it is a finding instead, so that all are listed.
func (d *decoder) refuse(line int, f field, cause, fix string) error {
	if !d.parser.inspect {
		return d.errorAt(line, f, cause+". "+fix)
	}
	d.report(line, f, cause+", so a server does not read this file", fix, true)
	return nil
}

// affectsAccess reports whether ignoring a field could let a caller in: it is in a
// policy, or seems meant to say where an object belongs or which policies apply to it.
func (d *decoder) affectsAccess(f field) bool {
	if f.top() == "status" {
		return false
	}
	nearTop := f.isTop() || f.parent.isTop() && f.top() == "metadata"
	return d.isPolicy() || nearTop &&
		(spell.Near(f.key, []string{"labels", "namespace"}) != "" || spell.Distance(f.key, "data") <= 1 || strings.Contains(f.key, "istio.io/"))
}

// unknown judges an unknown field. Outside Istio's kinds only likely typos are
// reported, since a newer Kubernetes has fields that ambit does not know.
func (d *decoder) unknown(f field) error {
	if len(d.content.findings) >= maxFindings && (d.parser.inspect || !d.affectsAccess(f)) {
		return nil
	}
	nearest := spell.Nearest(f.key, slices.Sorted(maps.Keys(fieldTypes(f.parent.typ))))
	fix := fmt.Sprintf("Correct or remove it. The nearest valid name is %q.", nearest)
	if d.affectsAccess(f) {
		return d.refuse(d.line(f), f, "is an unknown field", fix)
	}
	edits := spell.Distance(f.key, nearest)
	// A status is mostly written by controllers, but by hand for a pod's IP.
	if edits <= 1 || f.top() != "status" && (edits <= 2 || d.kind.IsIstio() || f.isTop() || f.top() == "metadata") {
		d.report(d.line(f), f, "is unknown, so it is ignored", fix, false)
	}
	return nil
}

// check finds what decoding would not: repeated keys, keys of a policy that have
// no value, and values outside an enum.
func (d *decoder) check(n *yaml.Node, f field) error {
	if values := enumValues(f.typ); values != nil && !isNull(n) && !slices.Contains(values, n.Value) {
		if isString := f.typ.Kind() == reflect.String; isString && n.Value != "" || !isString && f.top() != "status" {
			return d.errorAt(n.Line, f, fmt.Sprintf("must be one of %s, not %.64q", strings.Join(values, ", "), n.Value))
		}
	}
	if n.Kind == yaml.SequenceNode {
		for i, item := range n.Content {
			if err := d.check(item, f.item(i)); err != nil {
				return err
			}
		}
		return nil
	}
	last := make(map[string]int, len(n.Content)/2)
	for i := 0; i < len(n.Content); i += 2 {
		last[n.Content[i].Value] = i
	}
	var err error
	for i := 0; i < len(n.Content) && err == nil; i += 2 {
		key, value := n.Content[i], n.Content[i+1]
		switch j, child := last[key.Value], f.child(key.Value); {
		case j != i:
			err = d.repeated(child, n.Content[i:], n.Content[j:])
		case d.isPolicy() && d.lacksValue(child, value):
			err = d.refuse(key.Line, child, "has no value, as in a file that was cut short or a template that lacked one", "Give it one, or remove it.")
		case d.kind != nil:
			err = d.check(value, child)
		}
	}
	return err
}

// lacksValue reports whether a key of a policy is unset where that may widen or move the policy.
func (d *decoder) lacksValue(f field, value *yaml.Node) bool {
	if f.top() == "spec" {
		return isNull(value) && (value.Value == "" || !d.parser.reader.MatchIstiod)
	}
	return f.key == "namespace" && f.String() == "metadata.namespace" && textAt(value) == ""
}

// repeated judges a key that is given again. Both slices start with the key and its value.
func (d *decoder) repeated(f field, first, last []*yaml.Node) error {
	const fix = `Keep one of them, or put "---" between two objects.`
	cause := fmt.Sprintf("is given again at line %d", last[0].Line)
	// A forgotten "---" hides all but the last of the objects.
	joined := f.isTop() && slices.Contains([]string{"apiVersion", "kind", "items"}, f.key)
	if joined || d.affectsAccess(f) && (first[1].Kind != yaml.ScalarNode || first[1].Value != last[1].Value) {
		return d.refuse(first[0].Line, f, cause, fix)
	}
	d.report(first[0].Line, f, cause+", so this one is ignored", fix, false)
	return nil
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
