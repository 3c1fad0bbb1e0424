package watcher

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"time"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// Memory is a cluster that a program fills by hand. It is safe for concurrent use.
type Memory struct {
	store  *store.Store
	reader fact.Reader
}

// NewMemory returns a Watcher of an empty Memory. The first batch holds
// whatever was applied before Run.
func NewMemory(opts Options) (*Watcher, *Memory) {
	opts = opts.withDefaults()
	m := &Memory{opts.newStore(), opts.Reader}
	return &Watcher{source: memorySource{m.store}, store: m.store, opts: opts}, m
}

// Apply creates or replaces objects, in one batch. They must carry the API's
// defaults, and the caller must not change them afterwards.
func (m *Memory) Apply(objects ...metav1.Object) {
	items := make([]store.Item, len(objects))
	for i, obj := range objects {
		items[i] = store.Read(m.reader, obj)
	}
	m.store.Put(items...)
}

// Delete removes objects, in one batch.
func (m *Memory) Delete(objects ...metav1.Object) {
	items := make([]store.Item, len(objects))
	for i, obj := range objects {
		items[i].Key = kinds.KeyOf(obj)
	}
	m.store.Put(items...)
}

type memorySource struct {
	store *store.Store
}

func (s memorySource) Run(ctx context.Context) error {
	s.store.MarkSynced()
	<-ctx.Done()
	return nil
}

func (memorySource) Status() Status                           { return Status{} }
func (memorySource) Unconfirmed() error                       { return nil }
func (memorySource) Confirm(context.Context, time.Time) error { return nil }

func (s memorySource) Injectors(context.Context) ([]fact.Injector, error) {
	return s.store.Injectors(), nil
}

func (s memorySource) Fetch(_ context.Context, key fact.Key) (store.Item, bool, error) {
	item, _ := s.store.Written(key)
	return item, item.Fact != nil, nil
}
