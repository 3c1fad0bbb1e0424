// Package store holds the current facts of one source, and the changes to them
// that have not been taken yet.
//
// Sources write from any goroutine, and one consumer takes batches. Changes
// coalesce by key, so what is pending never outgrows the facts themselves, past
// and present, however far behind the consumer is.
package store

import (
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// An Item is the outcome of reading one object.
type Item struct {
	Key fact.Key
	// Fact is nil for an object that is gone or has no effect.
	Fact fact.Fact
	// Err says why the object could not be read. Its last good fact then stays.
	Err error
}

// Read turns an object into an Item.
func Read(r fact.Reader, obj metav1.Object) Item {
	f, err := r.Read(obj)
	return Item{fact.KeyOf(obj), f, err}
}

// ReportItem sets a source's findings about a subject, replacing earlier ones.
func ReportItem(subject string, findings ...fact.Finding) Item {
	item := Item{Key: fact.Key{Kind: fact.KindReport, Name: subject}}
	if len(findings) > 0 {
		item.Fact = &fact.Report{Findings: findings}
	}
	return item
}

// Counts are totals since the store was made.
type Counts struct {
	// Events counts items put, and Irrelevant those that changed no fact.
	Events, Irrelevant uint64
}

type name struct{ namespace, name string }

// A Store is safe for concurrent use.
type Store struct {
	mu    sync.Mutex
	facts map[fact.Kind]map[name]fact.Fact
	// invalid has the objects whose latest version could not be read.
	invalid map[fact.Key]struct{}
	// pending maps each changed key to the fact that the consumer last saw.
	pending map[fact.Key]fact.Fact
	since   time.Time // when the oldest pending change came
	synced  bool
	counts  Counts
	ready   chan struct{}
	// taken counts the calls of Take, and done those that have been dealt with.
	taken, done uint64
}

// New returns an empty store that has not synced.
func New() *Store {
	return &Store{
		facts:   map[fact.Kind]map[name]fact.Fact{},
		invalid: map[fact.Key]struct{}{},
		pending: map[fact.Key]fact.Fact{},
		ready:   make(chan struct{}, 1),
	}
}

// Put stores items. All of them land in the same batch.
func (s *Store) Put(items ...Item) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, item := range items {
		s.put(item)
	}
	s.signal()
}

// Replace makes items the only objects of their kind, in one batch.
func (s *Store) Replace(kind fact.Kind, items []Item) {
	listed := make(map[name]struct{}, len(items))
	for _, item := range items {
		listed[name{item.Key.Namespace, item.Key.Name}] = struct{}{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for n := range s.facts[kind] {
		if _, ok := listed[n]; !ok {
			s.put(Item{Key: fact.Key{Kind: kind, Namespace: n.namespace, Name: n.name}})
		}
	}
	for key := range s.invalid {
		if _, ok := listed[name{key.Namespace, key.Name}]; !ok && key.Kind == kind {
			s.put(Item{Key: key})
		}
	}
	for _, item := range items {
		s.put(item)
	}
	s.signal()
}

// MarkSynced says that every kind has been listed. No batch leaves before.
func (s *Store) MarkSynced() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.synced {
		s.synced, s.since = true, time.Now()
		s.ready <- struct{}{} // the first batch leaves even if it is empty
	}
}

// Counts returns the totals so far.
func (s *Store) Counts() Counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts
}

func (s *Store) put(item Item) {
	s.counts.Events++
	if item.Err != nil {
		s.invalid[item.Key] = struct{}{}
		s.set(ReportItem(item.Key.String(), fact.Finding{
			Code:   fact.CodeInvalidObject,
			Object: item.Key.String(),
			Effect: "It cannot be read, so its last good version, if there was one, stays in force: " + item.Err.Error(),
			Fix:    "Correct the object.",
		}))
		return
	}
	if _, was := s.invalid[item.Key]; was {
		delete(s.invalid, item.Key)
		s.set(ReportItem(item.Key.String()))
	}
	if !s.set(item) {
		s.counts.Irrelevant++
	}
}

// set stores one fact and reports whether that changed anything.
func (s *Store) set(item Item) bool {
	kind, n := item.Key.Kind, name{item.Key.Namespace, item.Key.Name}
	old := s.facts[kind][n]
	if fact.Equal(old, item.Fact) {
		return false
	}
	if len(s.pending) == 0 {
		s.since = time.Now()
	}
	if seen, ok := s.pending[item.Key]; !ok {
		s.pending[item.Key] = old
	} else if fact.Equal(seen, item.Fact) {
		item.Fact = seen // undone before anyone saw it
		delete(s.pending, item.Key)
	}
	switch {
	case item.Fact == nil:
		delete(s.facts[kind], n)
	case s.facts[kind] == nil:
		s.facts[kind] = map[name]fact.Fact{n: item.Fact}
	default:
		s.facts[kind][n] = item.Fact
	}
	return true
}

func (s *Store) signal() {
	if s.synced && len(s.pending) > 0 {
		select {
		case s.ready <- struct{}{}:
		default:
		}
	}
}

// Ready receives when there may be a batch to take.
func (s *Store) Ready() <-chan struct{} { return s.ready }

// Take returns the pending changes, in no order, and when the oldest came.
func (s *Store) Take() ([]fact.Change, time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken++
	changes := make([]fact.Change, 0, len(s.pending))
	for key := range s.pending {
		changes = append(changes, fact.Change{Key: key, Fact: s.facts[key.Kind][name{key.Namespace, key.Name}]})
	}
	if len(changes) > 64 {
		s.pending = map[fact.Key]fact.Fact{} // a cleared map would keep its size
	} else {
		clear(s.pending)
	}
	return changes, s.since
}
