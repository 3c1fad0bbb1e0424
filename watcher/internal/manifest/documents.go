package manifest

import (
	"io"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"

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
func (p *parser) keep(c *content, n *yaml.Node, item store.Item) {
	o := &object{Item: item, line: n.Line}
	if p.describe {
		o.document = &Document{
			Item: item, Whole: textAt(n, "metadata", "resourceVersion") != "",
			NullLabels: nullKeys(lookup(n, "metadata", "labels")), NullAnnotations: nullKeys(lookup(n, "metadata", "annotations")),
		}
	}
	c.objects = append(c.objects, o)
}

func nullKeys(n *yaml.Node) (keys []string) {
	for i := 0; n != nil && i+1 < len(n.Content); i += 2 {
		if isNull(n.Content[i+1]) {
			keys = append(keys, n.Content[i].Value)
		}
	}
	return keys
}
