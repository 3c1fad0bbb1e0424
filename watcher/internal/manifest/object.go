package manifest

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
	table "github.com/ambit-mesh/ambit/watcher/kinds"
)

// document adds the objects of a document to c.
func (p *parser) document(n *yaml.Node, implied typeMeta, c *content) error {
	switch shape := shapeOf(n); shape {
	case null:
		return nil
	case aMapping, aList:
		return p.value(n, implied, c)
	default:
		return errorAt(n.Line, "the document is %s, not an object", shape)
	}
}

// value reads an object, a List or an array.
func (p *parser) value(n *yaml.Node, implied typeMeta, c *content) error {
	if shape := shapeOf(n); shape == aList || shape == null {
		for _, item := range n.Content {
			if err := p.value(item, implied, c); err != nil {
				return err
			}
		}
		return nil
	}
	t := typeOf(n)
	t = typeMeta{cmp.Or(t.apiVersion, implied.apiVersion), cmp.Or(t.kind, implied.kind)}
	items := lookup(n, "items")
	itemType, isList := t.itemType()
	if textAt(n, "metadata", "name") != "" && strings.Contains(t.apiVersion, "/") && t.kind != "List" && !itemType.isRead() {
		items = nil // a custom resource may have a field of that name, or a kind such as AllowList
	}
	switch {
	case isList && items != nil:
		c.kubernetes = true
		if shape := shapeOf(items); shape != aList && shape != null {
			return errorAt(items.Line, "the items of a %s must be a list, not %s", t.kind, shape)
		}
		if err := p.repeatedKeys(n, t, c); err != nil {
			return err
		}
		return p.value(items, itemType, c)
	case t.kind == "List":
		return errorAt(n.Line, "the List has no items")
	case items != nil && len(items.Content) > 0 && typeOf(items.Content[0]).apiVersion != "":
		// Also what is left of kubectl's output when it is cut short, since its kind comes last.
		return errorAt(n.Line, `the document has items, but no "kind: List"`)
	case t.apiVersion != "" && t.kind != "":
		c.kubernetes = true
		return p.object(n, t, c)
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
	if textAt(n, "metadata", "name") != "" || strings.Contains(t.apiVersion, ".istio.io") {
		return true
	}
	for i := range kinds {
		if kinds[i].name == t.kind && (kinds[i].isIstio() || lookup(n, "spec") != nil) {
			return true
		}
	}
	return false
}

func (p *parser) object(n *yaml.Node, t typeMeta, c *content) error {
	k, err := t.find()
	if err != nil {
		return errorAt(n.Line, "%v", err)
	}
	key := fact.Key{
		Kind:      fact.Kind(t.kind),
		Namespace: cmp.Or(textAt(n, "metadata", "namespace"), "default"),
		Name:      textAt(n, "metadata", "name"),
	}
	if t == (typeMeta{"v1", "Secret"}) && textAt(n, "metadata", "labels", "istio/multiCluster") == "true" {
		c.findings = append(c.findings, fact.Finding{
			Code:   fact.CodeRemoteCluster,
			Object: key.String(),
			Effect: p.at(n) + " joins a remote cluster to the mesh. ambit serves one cluster, so the remote one's workloads are missing.",
			Fix:    "Keep istiod for a mesh of several clusters, or remove the Secret.",
		})
	}
	if key.Kind == store.KindWebhooks {
		if item := readWebhooks(n); item.Notes != nil {
			p.keep(c, n, item)
			return p.repeatedKeys(n, t, c)
		}
	}
	// A mesh ConfigMap is decoded whatever its namespace and revision, since those may be mistaken.
	otherMesh := fact.IsMeshName(key.Name) && textAt(n, "data", "mesh") != ""
	if k == nil || key.Kind == fact.KindMesh && key.Name != p.reader.MeshKey().Name && !otherMesh {
		if key.Namespace = textAt(n, "metadata", "namespace"); p.describe && key.Name != "" {
			c.unread = append(c.unread, Document{Item: store.Item{Key: key}, Unread: true})
		}
		return p.repeatedKeys(n, t, c)
	}
	obj := k.new()
	obj.SetName(key.Name)
	obj.SetNamespace(key.Namespace)
	key = table.KeyOf(obj)
	if err := checkName(key); err != nil {
		return errorAt(n.Line, "%v", err)
	}
	d := decoder{parser: p, content: c, object: key.String(), strict: k.isIstio(), policy: k.group == securityGroup}
	if err := d.decode(n, reflect.ValueOf(obj).Elem()); err != nil {
		return err
	}
	if d.policy && lookup(n, "spec") == nil {
		c.bare = append(c.bare, key)
	}
	obj.SetNamespace(key.Namespace)
	table.Of(obj).Default(obj)
	if err := validate(obj); err != nil {
		return errorAt(n.Line, "%s: %v", key, err)
	}
	item := store.Read(p.reader, obj)
	// An API server accepts any mesh text and any selector in a Gateway, so
	// those become findings, as they do on a cluster. It refuses the rest.
	if item.Err != nil && key.Kind != fact.KindMesh && key.Kind != fact.KindGateway {
		return errorAt(n.Line, "%s: %v", key, item.Err)
	}
	p.keep(c, n, item)
	return nil
}

// repeatedKeys checks the top level of a document that is not decoded. A
// forgotten "---" shows there, and may hide an object that ambit needs.
func (p *parser) repeatedKeys(n *yaml.Node, t typeMeta, c *content) error {
	d := decoder{parser: p, content: c, object: strings.TrimSpace(t.kind + " " + textAt(n, "metadata", "name"))}
	return d.mapping(n, func(_, _ *yaml.Node) error { return nil }) // the rest of it is not ours to judge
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

func (p *parser) at(n *yaml.Node) string { return fmt.Sprintf("%s:%d", p.name, n.Line) }
