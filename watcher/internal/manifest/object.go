package manifest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

// value adds an object, a List or an array to c. n is its tree, data its JSON, and
// depth the number of lists around it, each of which has cost a copy of data.
func (p *parser) value(n *yaml.Node, data []byte, implied typeMeta, depth int, c *content) error {
	if n.Kind == yaml.SequenceNode || isNull(n) {
		if depth == maxListDepth && !isNull(n) {
			return errorAt(n.Line, "lists of objects are nested deeper than the limit of %d", maxListDepth)
		}
		var items []json.RawMessage
		_ = utiljson.Unmarshal(data, &items) // a failure leaves too few
		if len(items) != len(n.Content) {
			return errorAt(n.Line, "the list cannot be read as JSON")
		}
		for i, item := range n.Content {
			if err := p.value(item, items[i], implied, depth+1, c); err != nil && !p.survey {
				return err
			} else if err != nil && len(c.faults) < maxFindings {
				c.faults = append(c.faults, fault{err, items[i]})
			}
		}
		return nil
	}
	t := typeOf(n)
	t = typeMeta{cmp.Or(t.apiVersion, implied.apiVersion), cmp.Or(t.kind, implied.kind)}
	items := lookup(n, "items")
	itemType, isList := t.itemType()
	if textAt(n, "metadata", "name") != "" && strings.Contains(t.apiVersion, "/") && t.kind != "List" && itemType.row() == nil {
		items = nil // a custom resource may have a field of that name, or a kind such as AllowList
	}
	switch {
	case isList && items != nil:
		c.kubernetes = true
		if items.Kind != yaml.SequenceNode && !isNull(items) {
			return errorAt(items.Line, "the items of a %s must be a list", t.kind)
		}
		if err := p.repeatedKeys(n, t, c); err != nil {
			return err
		}
		var fields map[string]json.RawMessage
		_ = utiljson.Unmarshal(data, &fields) // a failure leaves no items
		return p.value(items, fields["items"], itemType, depth, c)
	case t.kind == "List":
		return errorAt(n.Line, "the List has no items")
	case items != nil && len(items.Content) > 0 && typeOf(items.Content[0]).apiVersion != "":
		// Also what is left of kubectl's output when it is cut short, since its kind comes last.
		return errorAt(n.Line, `the document has items, but no "kind: List"`)
	case t.apiVersion != "" && t.kind != "":
		c.kubernetes, c.hasObject = true, true
		return p.object(n, data, t, c)
	case meantAsObject(n, t):
		missing := "apiVersion"
		if t.kind == "" {
			missing = "kind"
		}
		return errorAt(n.Line, "the object has no %s", missing)
	}
	c.foreign = cmp.Or(c.foreign, n.Line)
	return nil
}

// meantAsObject tells an object that lacks apiVersion or kind from the files of
// other tools, such as a Chart.yaml.
func meantAsObject(n *yaml.Node, t typeMeta) bool {
	if t.kind == "Kustomization" {
		return false
	}
	k := t.row()
	return textAt(n, "metadata", "name") != "" || strings.Contains(t.apiVersion, ".istio.io") ||
		k != nil && (k.IsIstio() || lookup(n, "spec") != nil)
}

func (p *parser) object(n *yaml.Node, data []byte, t typeMeta, c *content) error {
	k, err := t.find()
	if err != nil {
		return errorAt(n.Line, "%v", err)
	}
	if p.survey && isPatch(n) {
		return nil
	}
	key := fact.Key{
		Kind:      fact.Kind(t.kind),
		Namespace: cmp.Or(p.setting.namespace, textAt(n, "metadata", "namespace"), p.namespace, "default"),
		Name:      textAt(n, "metadata", "name"),
	}
	if k != nil && key.Kind == fact.KindNamespace {
		key.Name = cmp.Or(p.setting.namespace, key.Name)
	} else if key.Name != "" {
		key.Name = p.setting.prefix + key.Name + p.setting.suffix
	}
	if t == (typeMeta{"v1", "Secret"}) && slices.Contains([]string{"true", fact.RemoteForAmbit}, textAt(n, "metadata", "labels", fact.LabelRemote)) {
		c.findings = append(c.findings, fact.Finding{
			Code:   fact.CodeRemoteCluster,
			Object: key.String(),
			Effect: fmt.Sprintf("%s:%d joins a remote cluster to the mesh. Manifests show only one cluster, so the remote one's workloads are missing.", p.name, n.Line),
			Fix:    "Run ambit with --multicluster on the cluster, or remove the Secret.",
		})
	}
	if key.Kind == store.KindWebhooks {
		if item := readWebhooks(n); item.Notes != nil {
			p.keep(c, n, item, nil)
			return p.repeatedKeys(n, t, c)
		}
	}
	// A mesh ConfigMap is decoded whatever its namespace and revision, since those may be mistaken.
	otherMesh := fact.IsMeshName(key.Name) && textAt(n, "data", "mesh") != ""
	if k == nil || key.Kind == fact.KindMesh && key.Name != p.reader.MeshKey().Name && !otherMesh {
		return cmp.Or(p.repeatedKeys(n, t, c), p.keepUnread(c, n, data, key))
	}
	if k.ClusterScoped {
		key.Namespace = ""
	}
	if err := checkName(key); err != nil {
		return errorAt(n.Line, "%v", err)
	}
	if p.survey && k.IsIstio() {
		if at := findPlaceholder(lookup(n, "spec")); at != nil {
			return errorAt(at.Line, "%s: %.100q is a placeholder", key, at.Value)
		}
	}
	d := decoder{parser: p, content: c, object: key.String(), kind: k}
	obj, err := d.decode(n, data)
	if err != nil {
		return err
	}
	if d.isPolicy() && lookup(n, "spec") == nil {
		d.report(field{path: "spec", line: n.Line}, "is missing, as in a file that was cut short", `For an empty one, write "spec: {}".`, false)
		c.incomplete = append(c.incomplete, key)
	} else if action := textAt(n, "spec", "action"); d.isPolicy() && (action == "DENY" || action == "CUSTOM") && lookup(n, "spec", "rules") == nil {
		c.incomplete = append(c.incomplete, key)
	}
	obj.SetNamespace(key.Namespace)
	obj.SetName(key.Name)
	if p.setting.label(obj); p.survey {
		dropNulls(obj, n)
	}
	k.Default(obj)
	if err := validate(obj); err != nil {
		return errorAt(n.Line, "%s: %v", key, err)
	}
	item := store.Read(p.reader, obj)
	// An API server accepts any mesh text and any selector in a Gateway, so
	// those become findings, as they do on a cluster. It refuses the rest.
	if item.Err != nil && key.Kind != fact.KindMesh && key.Kind != fact.KindGateway {
		return errorAt(n.Line, "%s: %v", key, item.Err)
	}
	p.keep(c, n, item, obj)
	return nil
}

// findPlaceholder returns the first value that a template has left unrendered, or nil.
func findPlaceholder(n *yaml.Node) *yaml.Node {
	if n == nil || n.Kind == yaml.ScalarNode && placeholder.MatchString(n.Value) {
		return n
	}
	for _, child := range n.Content {
		if at := findPlaceholder(child); at != nil {
			return at
		}
	}
	return nil
}

// repeatedKeys checks the top level of a document that is not decoded. A
// forgotten "---" shows there, and may hide an object that ambit needs.
func (p *parser) repeatedKeys(n *yaml.Node, t typeMeta, c *content) error {
	d := decoder{parser: p, content: c, object: strings.TrimSpace(t.kind + " " + textAt(n, "metadata", "name"))}
	return d.eachKey(n, field{}, func(*yaml.Node, field) error { return nil })
}

func checkName(key fact.Key) error {
	if key.Name == "" {
		return fmt.Errorf("the %s has no metadata.name", key.Kind)
	}
	if faults := validation.IsDNS1123Subdomain(key.Name); len(faults) > 0 {
		return fmt.Errorf("%s: metadata.name %.300q is invalid: %s", key.Kind, key.Name, faults[0])
	}
	if faults := validation.IsDNS1123Label(key.Namespace); key.Namespace != "" && len(faults) > 0 {
		return fmt.Errorf("%s %s: metadata.namespace %.300q is invalid: %s", key.Kind, key.Name, key.Namespace, faults[0])
	}
	return nil
}
