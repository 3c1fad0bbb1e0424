package watcher

import (
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/manifest"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

// A Draft is a copy of a Watcher's state, on which changes can be tried.
type Draft struct {
	store  *store.Store
	reader fact.Reader
}

// Draft copies the current state. It may be ahead of the latest batch.
func (w *Watcher) Draft() *Draft { return &Draft{w.store.Copy(), w.opts.Reader} }

// NewDraft returns a Draft of facts that are in force as they stand.
func NewDraft(facts []fact.Change, reader fact.Reader) *Draft {
	s := store.New(store.Options{Reader: reader})
	for _, c := range facts {
		s.Put(store.Item{Key: c.Key, Fact: c.Fact})
	}
	return &Draft{s.Copy(), reader}
}

// An Object is one as it was written, whether or not its revision counts. One
// with nothing but a Key stands for the deletion of the object.
type Object = store.Item

// A Document is an object of a manifest, with what its fact cannot show.
type Document = manifest.Document

// Read reads a stream of YAML or JSON, which errors and findings call name, and changes
// nothing. It returns the objects of every kind, and the findings about their text.
func (d *Draft) Read(name string, r io.Reader) (documents []Document, reports []Object, err error) {
	return manifest.Documents(name, r, d.reader)
}

// Object reads one to which the API's defaults have been applied, and changes nothing.
func (d *Draft) Object(obj metav1.Object) Object { return store.Read(d.reader, obj) }

// Reader returns the one that its objects are read with.
func (d *Draft) Reader() fact.Reader { return d.reader }

// Facts returns the facts that are in force, in no order.
func (d *Draft) Facts() []fact.Change { return d.store.Facts() }

// InForce returns the fact that is in force for a key, or nil.
func (d *Draft) InForce(key fact.Key) fact.Fact { return d.store.Fact(key) }

// Written returns the last version of an object that could be read.
func (d *Draft) Written(key fact.Key) Object {
	o, _ := d.store.Written(key)
	return o
}

// Apply creates, replaces or deletes objects, and returns the batch that a running Watcher would deliver.
func (d *Draft) Apply(objects []Object) []fact.Change {
	d.store.Put(objects...)
	changes, _ := d.store.Take()
	return changes
}
