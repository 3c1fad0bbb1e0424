package fact

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/reflect/protoreflect"
	meshapi "istio.io/api/mesh/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ambit-mesh/ambit/internal/base/spell"
)

// servedFields are the fields of MeshConfig that decide what ambit serves.
var servedFields = []string{"trustDomain", "trustDomainAliases", "rootNamespace", "discoverySelectors", "serviceEntryVisibility"}

// ReadMesh returns a *Mesh, or nil for any other ConfigMap and for one that has no text.
func (r Reader) ReadMesh(c *corev1.ConfigMap) (Fact, error) {
	if (Key{Kind: KindMesh, Namespace: c.Namespace, Name: c.Name}) != r.MeshKey() {
		return nil, nil
	}
	fields := servedFields
	if r.Multicluster { // a selector that is misspelt there would make every Service global
		fields = append(slices.Clip(fields), "serviceScopeConfigs")
	}
	if err := checkMesh(c, fields); err != nil && !r.MatchIstiod {
		return nil, err
	}
	mesh, err := ParseMesh(c.Data["mesh"])
	if err != nil || len(meshDocuments(c.Data["mesh"])) == 0 {
		return nil, err
	}
	return mesh, nil
}

// CheckMesh reports a mistake that istiod passes over in a mesh ConfigMap, and
// that may have been meant to set a field which decides what ambit serves.
func CheckMesh(c *corev1.ConfigMap) error { return checkMesh(c, servedFields) }

func checkMesh(c *corev1.ConfigMap, fields []string) error {
	documents := meshDocuments(c.Data["mesh"])
	for _, key := range slices.Sorted(maps.Keys(c.Data)) {
		if len(documents) == 0 && key != "mesh" && key != "meshNetworks" {
			return fmt.Errorf(`it has the key %q, and no text under the key "mesh"`, key)
		}
	}
	if len(documents) == 0 && len(c.BinaryData) > 0 {
		return errors.New(`it has binaryData, and no text under the key "mesh" of its data`)
	}
	for i, doc := range documents {
		if i > 0 && doc.IsZero() {
			return errors.New("a document after the first is not valid YAML")
		}
		var config protoreflect.MessageDescriptor // istiod reads only the first document
		if i == 0 {
			config = (*meshapi.MeshConfig)(nil).ProtoReflect().Descriptor()
		}
		if err := (meshCursor{fields: fields, message: config, top: i == 0}).check(doc); err != nil {
			return err
		}
	}
	return nil
}

// meshDocuments returns the YAML documents, and an empty node for the first that
// has a syntax error. It returns none if none has content.
func meshDocuments(text string) (documents []*yaml.Node) {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case err == nil:
			documents = append(documents, doc.Content[0])
		case !errors.Is(err, io.EOF):
			return append(documents, &yaml.Node{})
		case slices.ContainsFunc(documents, func(n *yaml.Node) bool { return n.Tag != "!!null" }):
			return documents
		default:
			return nil
		}
	}
}

// A meshCursor is a position in the mesh text.
type meshCursor struct {
	// fields are those that decide what is served.
	fields []string
	// message is nil inside a map or an unknown field, where any key may stand.
	message protoreflect.MessageDescriptor
	// served says that the position is inside one of fields.
	top, served bool
}

func (p meshCursor) check(n *yaml.Node) error {
	if n.Kind == yaml.SequenceNode {
		for _, item := range n.Content {
			if err := p.check(item); err != nil {
				return err
			}
		}
		return nil
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := pair[0], pair[1]
		inner, name, cause := p.enter(key.Value, value)
		if inner.served && seen[name] {
			cause = "is given twice"
		}
		if seen[name] = true; cause != "" {
			return fmt.Errorf("line %d of the text: %.100q %s", key.Line, key.Value, cause)
		}
		if err := inner.check(value); err != nil {
			return err
		}
	}
	return nil
}

// enter returns the position of a key's value, the key's usual spelling, and what is wrong with it.
func (p meshCursor) enter(key string, value *yaml.Node) (inner meshCursor, name, cause string) {
	const misplaced = "is ignored where it stands: it belongs at the top level of the first document"
	if key == "<<" || p.top && value.Anchor != "" && p.field(key) == nil && spell.Near(key, p.fields) == "" {
		return p, key, "" // what is merged stands here
	}
	if p.message == nil {
		if !p.served && slices.Contains(p.fields, key) {
			cause = misplaced
		}
		return p, key, cause
	}
	if f := p.field(key); f != nil {
		name, inner.fields = f.JSONName(), p.fields
		if inner.served = p.served || p.top && slices.Contains(p.fields, name); !f.IsMap() {
			inner.message = f.Message()
		}
		switch isName := p.top && (name == "rootNamespace" || name == "trustDomain"); {
		case isName && value.Tag == "!!null":
			cause = "has no value"
		case isName && name == "rootNamespace" && value.Tag == "!!str" && value.Value != "" && len(validation.IsDNS1123Label(value.Value)) > 0:
			cause = fmt.Sprintf("is %.100q, which cannot be the name of a namespace", value.Value)
		}
		return inner, name, cause
	}
	switch near := spell.Near(key[strings.LastIndex(key, ".")+1:], p.fields); {
	case near != "" && p.top:
		cause = fmt.Sprintf("is not a field; did you mean %q?", near)
	case near != "":
		cause = misplaced
	case p.top && spell.Distance(key, "meshConfig") <= 1, p.top && key == "mesh":
		cause = "is not a field: put what it holds at the top level"
	case p.served && (strings.HasPrefix(string(p.message.Name()), "LabelSelector") || spell.Near(key, p.fieldNames()) != ""):
		cause = fmt.Sprintf("is not a field; did you mean %q?", spell.Nearest(key, p.fieldNames()))
	}
	return meshCursor{fields: p.fields}, key, cause
}

// field takes either spelling, as istiod does.
func (p meshCursor) field(key string) protoreflect.FieldDescriptor {
	if f := p.message.Fields().ByJSONName(key); f != nil {
		return f
	}
	return p.message.Fields().ByTextName(key)
}

func (p meshCursor) fieldNames() (names []string) {
	for i := range p.message.Fields().Len() {
		names = append(names, p.message.Fields().Get(i).JSONName())
	}
	return names
}
