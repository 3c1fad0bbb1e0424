package kube

import (
	"path"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

// A StatusSink is told of each version of the objects of fact.StatusKinds, just after the store.
// It must not block.
type StatusSink interface {
	// PutStatus takes nil for a deletion.
	PutStatus(fact.Key, *fact.Status)
	// ReplaceStatuses takes all objects of a kind.
	ReplaceStatuses(fact.Kind, map[fact.Key]*fact.Status)
}

// WatchStatuses must be called before Run.
func (s *Source) WatchStatuses(sink StatusSink) {
	for _, inf := range s.informers {
		if slices.Contains(fact.StatusKinds, inf.kind.Name) {
			inf.statuses = sink
		}
	}
}

func (inf *informer) statusOf(o metav1.Object, item store.Item) *fact.Status {
	if inf.statuses == nil {
		return nil
	}
	s := fact.NewStatus(o)
	s.Version = path.Base(path.Dir(inf.position.snapshot().path))
	if s.Err = item.Err; s.Err == nil {
		s.Fact = item.Fact
	}
	return s
}

// put stores one object, or its deletion.
func (inf *informer) put(e *entry) {
	if inf.store.Put(e.item); inf.statuses != nil {
		inf.statuses.PutStatus(e.item.Key, e.status)
	} else if inf.scoper != nil {
		inf.scoper.note(e.item)
	}
}

// putAll stores a list.
func (inf *informer) putAll(entries []*entry) {
	items := make([]store.Item, len(entries))
	for i, e := range entries {
		items[i] = e.item
	}
	if inf.store.Replace(inf.kind.Name, items); inf.scoper != nil {
		inf.scoper.noteList(inf, items)
	}
	if inf.statuses == nil {
		return
	}
	all := make(map[fact.Key]*fact.Status, len(entries))
	for _, e := range entries {
		all[e.item.Key] = e.status
	}
	inf.statuses.ReplaceStatuses(inf.kind.Name, all)
}
