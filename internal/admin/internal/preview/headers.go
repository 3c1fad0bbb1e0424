package preview

import (
	"bytes"
	"cmp"
	"encoding/json"

	"go.yaml.in/yaml/v3"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// An edit is an object's metadata as it was written. A fact cannot tell a label
// that is set to null, and so removed, from an empty one.
type edit struct {
	Namespace, Name     string
	ResourceVersion     string `yaml:"resourceVersion"`
	Labels, Annotations map[string]*string
}

// whole reports whether the object was read from a cluster, so that what it lacks has been taken out.
func (e edit) whole() bool { return e.ResourceVersion != "" }

type header struct {
	Kind     fact.Kind
	Metadata edit
	Items    []header
}

// readHeaders returns the objects of manifests that are known to be valid, of any kind.
func readHeaders(manifests []byte) (objects []header) {
	var visit func(header)
	visit = func(h header) {
		if h.Kind != "" && h.Metadata.Name != "" {
			objects = append(objects, h)
		}
		for _, item := range h.Items {
			visit(item)
		}
	}
	// JSON objects may follow each other with no "---". Marks are left by files that were joined.
	manifests = bytes.ReplaceAll(manifests, []byte("\ufeff"), nil)
	for decoder := json.NewDecoder(bytes.NewReader(manifests)); ; {
		var h header
		if !decoder.More() {
			return objects
		} else if decoder.Decode(&h) != nil {
			break
		}
		visit(h)
	}
	objects = nil
	for decoder := yaml.NewDecoder(bytes.NewReader(manifests)); ; {
		var doc yaml.Node
		if decoder.Decode(&doc) != nil {
			return objects
		}
		var h header
		_ = doc.Decode(&h) // a document of another shape names nothing
		visit(h)
	}
}

// keys returns what an object may be called, since its kind decides whether it has a namespace.
func (h header) keys() []fact.Key {
	m := h.Metadata
	return []fact.Key{{Kind: h.Kind, Namespace: cmp.Or(m.Namespace, "default"), Name: m.Name}, {Kind: h.Kind, Name: m.Name}}
}
