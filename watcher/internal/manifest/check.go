package manifest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	securityv1 "istio.io/client-go/pkg/apis/security/v1"

	"github.com/ambit-mesh/ambit/internal/base/spell"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// A decoder decodes one object, and decides which of its mistakes are findings
// and which break the file.
type decoder struct {
	parser  *parser
	content *content
	object  string
	// kind is nil if the object is only checked for a missing "---".
	kind *kinds.Kind
}

func (d *decoder) isPolicy() bool { return d.kind != nil && d.kind.Group == securityv1.GroupName }

func (d *decoder) errorAt(f field, cause string) error {
	return errorAt(f.line, "%s: %.200s %s", d.object, f.path, cause)
}

func (d *decoder) report(f field, effect, fix string, closed bool) {
	if len(d.content.findings) < maxFindings {
		d.content.findings = append(d.content.findings, fact.Finding{
			Code:   fact.CodeUnknownField,
			Object: d.object,
			Effect: fmt.Sprintf("%s:%d: %.200q %s.", d.parser.name, f.line, f.path, effect),
			Fix:    fix,
			Closed: closed,
		})
	}
}

// refuse breaks the file. When nothing is served it is a finding instead, so that all are listed.
func (d *decoder) refuse(f field, cause, fix string) error {
	if !d.parser.inspect {
		return d.errorAt(f, cause+". "+fix)
	}
	d.report(f, cause+", so a server does not read this file", fix, true)
	return nil
}

// affectsAccess reports whether ignoring a field could let a caller in: it is in a
// policy, or seems meant to say where an object belongs or which policies apply to it.
func (d *decoder) affectsAccess(f field) bool {
	if f.top == "status" {
		return false
	}
	nearTop := f.isTop() || f.path == "metadata."+f.key
	return d.isPolicy() || nearTop &&
		(spell.Near(f.key, []string{"labels", "namespace"}) != "" || spell.Distance(f.key, "data") <= 1 || strings.Contains(f.key, "istio.io/"))
}

// unknown judges an unknown field. Outside Istio's kinds only likely typos are
// reported, since a newer Kubernetes has fields that ambit does not know.
func (d *decoder) unknown(f field) error {
	if len(d.content.findings) >= maxFindings && (d.parser.inspect || !d.affectsAccess(f)) {
		return nil
	}
	nearest := spell.Nearest(f.key, slices.Sorted(maps.Keys(fieldTypes(f.parentType))))
	fix := "Correct or remove it."
	if nearest != "" {
		fix += fmt.Sprintf(" The nearest valid name is %q.", nearest)
	}
	if d.affectsAccess(f) {
		return d.refuse(f, "is an unknown field", fix)
	}
	edits := spell.Distance(f.key, nearest)
	// A status is mostly written by controllers, but by hand for a pod's IP.
	if edits <= 1 || f.top != "status" && (edits <= 2 || d.kind.IsIstio() || f.isTop() || f.top == "metadata") {
		d.report(f, "is unknown, so it is ignored", fix, false)
	}
	return nil
}

// eachKey visits the keys of a mapping that count, and judges those that are repeated or lack a value.
func (d *decoder) eachKey(n *yaml.Node, parent field, visit func(*yaml.Node, field) error) (err error) {
	last := make(map[string]int, len(n.Content)/2)
	for i := 0; i < len(n.Content) && n.Kind == yaml.MappingNode; i += 2 {
		last[n.Content[i].Value] = i
	}
	for i := 0; i < len(n.Content) && n.Kind == yaml.MappingNode && err == nil; i += 2 {
		key, value := n.Content[i], n.Content[i+1]
		switch j, f := last[key.Value], parent.child(key.Value, "."+key.Value, key.Line); {
		case j != i && key.Tag == tagMerged:
		case j != i:
			err = d.repeated(f, n.Content[j].Line, value.Kind == yaml.ScalarNode && value.Value == n.Content[j+1].Value)
		case d.isPolicy() && d.lacksValue(f, value):
			err = cmp.Or(d.refuse(f, "has no value, as in a file that was cut short or a template that lacked one", "Give it one, or remove it."), visit(value, f))
		case d.isPolicy() && widensIfEmpty(f) && value.Kind == yaml.SequenceNode && len(value.Content) == 0:
			d.reportEmptyList(f)
			err = visit(value, f)
		default:
			err = visit(value, f)
		}
	}
	return err
}

// lacksValue reports whether a key of a policy is unset where that may widen or move the policy.
func (d *decoder) lacksValue(f field, value *yaml.Node) bool {
	return f.top == "spec" && isNull(value) && (value.Value == "" || !d.parser.reader.MatchIstiod) ||
		f.path == "metadata.namespace" && textAt(value) == ""
}

// CodeEmptyList is for a list that seems to match nothing, and counts as left out.
const CodeEmptyList = "empty-list"

// widensIfEmpty reports whether a list of a policy matches more when it is empty than with any item.
func widensIfEmpty(f field) bool {
	return f.path == "spec.targetRefs" ||
		f.typ != nil && strings.HasPrefix(f.path, "spec.rules[") && f.key != "when" && !strings.HasPrefix(f.key, "not")
}

func (d *decoder) reportEmptyList(f field) {
	effect := "is empty, which counts as leaving it out: it limits nothing"
	switch f.key {
	case "from":
		effect += ", so the rule matches every caller"
	case "to":
		effect += ", so the rule matches every port and request"
	case "targetRefs":
		effect += ", so the policy applies to workloads instead"
	}
	before := len(d.content.findings)
	if d.report(f, effect, "Give it an item. To match nothing, remove the rule; to match everything, remove the key.", false); len(d.content.findings) > before {
		d.content.findings[before].Code = CodeEmptyList
	}
}

func (d *decoder) repeated(f field, lastLine int, sameValue bool) error {
	const fix = `Keep one of them, or put "---" between two objects.`
	cause := fmt.Sprintf("is given again at line %d", lastLine)
	// A forgotten "---" hides all but the last of the objects.
	if f.path == "apiVersion" || f.path == "kind" || f.path == "items" || d.affectsAccess(f) && !sameValue {
		return d.refuse(f, cause, fix)
	}
	d.report(f, cause+", so this one is ignored", fix, false)
	return nil
}
