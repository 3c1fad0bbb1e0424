// Package store holds the current facts of one source, and the changes to them
// that have not been taken yet.
//
// Sources write from any goroutine, and one consumer takes batches. Changes
// coalesce by key, so what is pending never outgrows the facts themselves, past
// and present, however far behind the consumer is.
//
// The store also decides what is in force where that takes more than one version
// of one object: while an object cannot be read, while the mesh ConfigMap is
// missing, and for an object that is labelled with a revision or a tag.
package store

import (
	"iter"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/ambit-mesh/ambit/internal/base/multimap"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Options configure a Store.
type Options struct {
	Reader fact.Reader
	// Inspect lets the first batch leave even if the mesh ConfigMap forbids serving it.
	Inspect bool
	// Log, if set, is told when the first batch is held back.
	Log *slog.Logger
}

// A Store is safe for concurrent use.
type Store struct {
	opts    Options
	meshKey fact.Key

	mu sync.Mutex
	// facts are those in force.
	facts table
	metas metas
	// invalid has a key for each object whose latest version could not be read in full. The
	// value is true if no good version of it is in force.
	invalid map[fact.Key]bool
	// mesh is the latest version of the mesh ConfigMap, and unready why it forbids serving.
	mesh    Item
	unready error
	// otherMeshes has the mesh ConfigMaps of other revisions and namespaces. Only manifests show any.
	otherMeshes map[fact.Key]bool

	// labelled has the objects whose istio.io/rev label is not this revision, and injectors
	// the objects that show which revisions and tags exist. From them, resolve decides what is
	// served.
	labelled       map[fact.Key]labelled
	injectors      map[fact.Key]fact.Injector
	webhooksUnread bool
	// unknown has the labelled objects whose label names nothing known, by namespace.
	unknown multimap.Map[string, fact.Key]
	// These tell resolve what has changed: the injectors or the mesh ConfigMap, some labelled
	// objects, and the policies of some namespaces.
	resolveAll      bool
	unresolved      []fact.Key
	policiesChanged map[string]bool

	// pending maps each changed key to the fact that the consumer last saw. It is nil until the
	// first batch is taken, which has every fact.
	pending map[fact.Key]fact.Fact
	since   time.Time // when the oldest pending change came
	// synced says that every kind has been listed, and released that the first batch may leave.
	synced, released   bool
	events, irrelevant uint64
	ready              chan struct{}
	// taken counts the calls of Take, and done those that have been dealt with.
	taken, done uint64
}

// New returns an empty store that has not synced.
func New(opts Options) *Store {
	return &Store{
		opts: opts, meshKey: opts.Reader.MeshKey(),
		facts:           table{},
		otherMeshes:     map[fact.Key]bool{},
		invalid:         map[fact.Key]bool{},
		labelled:        map[fact.Key]labelled{},
		policiesChanged: map[string]bool{},
		injectors:       map[fact.Key]fact.Injector{},
		ready:           make(chan struct{}, 1),
	}
}

// Put stores items. All of them land in the same batch.
func (s *Store) Put(items ...Item) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, item := range items {
		s.put(item)
	}
	s.finish()
}

// Replace makes items the only objects of their kind, in one batch.
func (s *Store) Replace(kind fact.Kind, items []Item) {
	listed := sync.OnceValue(func() map[[2]string]bool { // a first list has nothing to drop
		names := make(map[[2]string]bool, len(items))
		for _, item := range items {
			names[[2]string{item.Key.Namespace, item.Key.Name}] = true
		}
		return names
	})
	drop := func(key fact.Key) {
		if key.Kind == kind && !listed()[[2]string{key.Namespace, key.Name}] {
			s.put(Item{Key: key})
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for key := range s.facts.of(kind) {
		drop(key)
	}
	// These may have no fact in force.
	drop(s.mesh.Key)
	for _, keys := range []iter.Seq[fact.Key]{maps.Keys(s.invalid), maps.Keys(s.labelled), maps.Keys(s.injectors)} {
		for key := range keys {
			drop(key)
		}
	}
	for _, item := range items {
		s.put(item)
	}
	s.finish()
}

// MarkSynced says that every kind has been listed. No batch leaves before.
func (s *Store) MarkSynced() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.synced = true
	s.checkMesh()
	s.finish()
}

// Counts returns how many items have been put, and how many of them changed no fact.
func (s *Store) Counts() (events, irrelevant uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.events, s.irrelevant
}

func (s *Store) put(item Item) {
	s.events++
	s.noteMeta(item)
	if item.Key.Kind == fact.KindMesh {
		if s.resolveAll = true; !s.putMesh(item) && item.Err == nil {
			s.irrelevant++
		}
		return
	}
	if item.Err != nil {
		if s.putUnreadable(item) {
			return
		}
	} else if item.Notes != nil && item.Notes.Ignored != nil {
		s.invalid[item.Key] = false
		s.report(item.Key, ignoredFinding(item.Notes.Ignored))
	} else if _, was := s.invalid[item.Key]; was {
		delete(s.invalid, item.Key)
		s.report(item.Key)
	}
	if !s.noteRevision(item) && !s.set(item) && item.Err == nil {
		s.irrelevant++
	}
}

// report sets the findings about how an object was read.
func (s *Store) report(key fact.Key, findings ...fact.Finding) {
	for i := range findings {
		findings[i].Object = key.String()
	}
	s.set(ReportItem(key.String(), findings...))
}

// set stores one fact and reports whether that changed anything.
func (s *Store) set(item Item) bool {
	old := s.facts.get(item.Key)
	if fact.Equal(old, item.Fact) {
		return false
	}
	if s.pending != nil {
		if len(s.pending) == 0 {
			s.since = time.Now()
		}
		if seen, ok := s.pending[item.Key]; !ok {
			s.pending[item.Key] = old
		} else if fact.Equal(seen, item.Fact) {
			item.Fact = seen // undone before anyone saw it
			delete(s.pending, item.Key)
		}
	}
	s.facts.set(item.Key, item.Fact)
	return true
}

// finish completes a change, and wakes the consumer if there is a batch to take.
func (s *Store) finish() {
	s.resolve()
	first := !s.released && s.synced && (s.unready == nil || s.opts.Inspect)
	if first {
		s.released, s.since = true, time.Now()
	}
	if first || s.released && len(s.pending) > 0 { // the first batch leaves even if it is empty
		s.Wake()
	}
}

// Ready receives when there may be a batch to take.
func (s *Store) Ready() <-chan struct{} { return s.ready }

// Take returns the pending changes, in no order, and when the oldest came.
func (s *Store) Take() ([]fact.Change, time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.metas.taken, s.metas.pending = s.metas.pending, nil
	if s.taken++; s.pending == nil {
		s.pending = map[fact.Key]fact.Fact{}
		return s.facts.list(maps.Keys(s.facts)), s.since
	}
	changes := make([]fact.Change, 0, len(s.pending))
	for key := range s.pending {
		changes = append(changes, fact.Change{Key: key, Fact: s.facts.get(key)})
	}
	if len(changes) > 64 {
		s.pending = map[fact.Key]fact.Fact{} // a cleared map would keep its size
	} else {
		clear(s.pending)
	}
	return changes, s.since
}
