package watcher

import (
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// A Reading is what a Watcher would make of one object of a cluster.
type Reading struct {
	// Change has the fact that would be in force.
	fact.Change
	// Object may have only its metadata if Unreadable is set.
	Object     kinds.Object
	Unreadable error
	// Foreign says that it is labelled for another revision that is installed.
	Foreign bool
	// Findings are about how it is read, such as by its revision label.
	Findings []fact.Finding
}

// Read reads the JSON of an object as its watch would, and changes nothing. It fails only
// if not even the metadata can be read.
func (w *Watcher) Read(k *kinds.Kind, data []byte) (Reading, error) {
	reader := w.opts.Reader
	obj, item, err := store.Decode(reader, k, data)
	if err != nil {
		return Reading{}, err
	} else if item == nil {
		item = new(store.ReadKind(reader, k, obj))
	}
	r := Reading{Change: fact.Change{Key: item.Key, Fact: item.Fact}, Object: obj, Unreadable: item.Err}
	label, labelled := k.OtherRevision(reader, obj)
	if !labelled && item.Notes == nil {
		return r, nil
	}
	s := w.store.Blank()
	if r.Foreign = labelled && s.IsOtherRevision(label); item.Err == nil {
		s.Put(*item)
		r.Fact = s.Fact(item.Key)
		for _, c := range s.Facts(fact.KindReport) {
			r.Findings = append(r.Findings, c.Fact.(*fact.Report).Findings...)
		}
	}
	return r, nil
}

// Fact returns the fact that is in force for a key, or nil. It may be ahead of the latest batch.
func (w *Watcher) Fact(key fact.Key) fact.Fact { return w.store.Fact(key) }
