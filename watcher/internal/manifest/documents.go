package manifest

import (
	"crypto/sha256"
	"io"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

// A Document is an object of any kind, with what its fact cannot show.
type Document struct {
	store.Item
	// Unread says that it is of a kind that ambit does not read.
	Unread bool
	// Whole says that it has a resourceVersion, and so was taken from a cluster.
	Whole bool
	// NullLabels and NullAnnotations are those with no value, which kubectl apply removes.
	NullLabels, NullAnnotations []string

	File string
	Line int
	// Object has the API's defaults. Of a Workload it is only the metadata, and of another Unread kind nil.
	Object metav1.Object
	// Workload is set, by a Survey, for an Unread object that makes pods.
	Workload *Workload
	// Placed says that it, or a kustomization, states its namespace.
	Placed bool
	// Patched says that a kustomization may change it in a way that is not followed.
	Patched bool
	// Scales is the name of the workload whose replicas it sets, as a HorizontalPodAutoscaler does.
	Scales string

	places []place
	// roots are the outermost kustomizations that include it.
	roots []string
	// digest is set for one of the deployers, of which nothing else is kept.
	digest [sha256.Size]byte
}

// Place returns "file:line".
func (d *Document) Place() string { return d.File + ":" + strconv.Itoa(d.Line) }

func (d *Document) same(o *Document) bool {
	return d.Same(o.Item) && reflect.DeepEqual(d.Workload, o.Workload)
}

// Documents returns the objects of one stream, and the findings about its text.
// Those of the kinds that ambit reads come first, once each and in key order.
func Documents(name string, r io.Reader, reader fact.Reader) (documents []Document, reports []store.Item, err error) {
	text, err := readText(r, 0)
	if err != nil {
		return nil, nil, fileError(name, err)
	}
	c, err := (&parser{name: name, reader: reader, describe: true}).parse(text, true)
	if err != nil {
		return nil, nil, err
	}
	merged := new(merger).update(map[string]*content{name: c})
	maps.DeleteFunc(merged, func(_ fact.Key, o *object) bool { return o == nil })
	for _, key := range slices.SortedFunc(maps.Keys(merged), fact.Key.Compare) {
		if o := merged[key]; key.Kind == fact.KindReport {
			reports = append(reports, o.Item)
		} else {
			documents = append(documents, *o.document)
		}
	}
	return append(documents, c.unread...), reports, nil
}

// keep adds an object that has been read.
func (p *parser) keep(c *content, n *yaml.Node, item store.Item, obj metav1.Object) {
	o := &object{Item: item, line: n.Line}
	if p.describe {
		o.document = p.document(n, item, obj)
		if pod, ok := item.Fact.(*fact.Pod); !ok || pod.Node == "" { // a cluster's pods are too many
			o.document.notePlaces(n, "", maxDepth)
		}
	}
	c.objects = append(c.objects, o)
}

func (p *parser) document(n *yaml.Node, item store.Item, obj metav1.Object) *Document {
	return &Document{
		Item: item, Whole: textAt(n, "metadata", "resourceVersion") != "",
		NullLabels: nullKeys(lookup(n, "metadata", "labels")), NullAnnotations: nullKeys(lookup(n, "metadata", "annotations")),
		File: p.name, Line: n.Line, Object: obj, Placed: p.setting.namespace+textAt(n, "metadata", "namespace") != "",
	}
}

// keepUnread adds an object of a kind that ambit does not read. Its key has a namespace
// only if it states one or its kind is known to have one.
func (p *parser) keepUnread(c *content, n *yaml.Node, data []byte, key fact.Key) error {
	if !p.describe || key.Name == "" {
		return nil
	}
	d := p.document(n, store.Item{Key: key}, nil)
	if d.Unread = true; p.survey {
		w, meta, err := readWorkload(n, data)
		if err != nil {
			return err
		} else if w != nil {
			if err := checkWorkload(n, key, w); err != nil {
				return err
			}
			meta.Namespace, meta.Name = key.Namespace, key.Name
			dropNulls(meta, n)
			dropNulls(&w.Template, lookup(n, strings.Split(w.TemplatePath, ".")...))
			p.setting.label(meta)
			w.Template.Labels = withLabels(w.Template.Labels, p.setting.templates)
			d.Workload, d.Object = w, meta
			d.notePlaces(n, "", strings.Count(w.TemplatePath, ".")+4)
		}
	}
	if slices.Contains(deployers, key.Kind) {
		d.digest = sha256.Sum256(data)
	}
	for _, ref := range []string{"scaleTargetRef", "workloadRef"} { // the second is an Argo Rollout's
		if name := textAt(n, "spec", ref, "name"); name != "" {
			d.Scales = p.setting.prefix + name + p.setting.suffix
		}
	}
	if !d.Placed && d.Workload == nil && key.Kind != "ServiceAccount" {
		d.Key.Namespace = ""
	}
	c.unread = append(c.unread, *d)
	return nil
}

// checkWorkload refuses one whose pods have no certain name, account or labels.
func checkWorkload(n *yaml.Node, key fact.Key, w *Workload) error {
	template := lookup(n, strings.Split(w.TemplatePath, ".")...)
	for _, part := range []*yaml.Node{
		lookup(n, "metadata", "name"), lookup(n, "metadata", "namespace"),
		lookup(template, "metadata", "labels"), lookup(template, "spec", "serviceAccountName"),
	} {
		if at := findPlaceholder(part); at != nil {
			return errorAt(at.Line, "%.400s: %.100q is a placeholder", key, at.Value)
		}
	}
	if err := checkName(key); err != nil {
		return errorAt(n.Line, "%v", err)
	}
	return nil
}

// dropNulls removes the labels and annotations that have no value, as kubectl apply does.
func dropNulls(obj metav1.Object, n *yaml.Node) {
	for field, pairs := range map[string]map[string]string{"labels": obj.GetLabels(), "annotations": obj.GetAnnotations()} {
		for _, key := range nullKeys(lookup(n, "metadata", field)) {
			delete(pairs, key)
		}
	}
}

func nullKeys(n *yaml.Node) (keys []string) {
	for i := 0; n != nil && i+1 < len(n.Content); i += 2 {
		if isNull(n.Content[i+1]) {
			keys = append(keys, n.Content[i].Value)
		}
	}
	return keys
}
