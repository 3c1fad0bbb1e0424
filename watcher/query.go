package watcher

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

// A fetcher reads a source on demand, from any goroutine.
type fetcher interface {
	Fetch(ctx context.Context, key fact.Key) (item store.Item, exists bool, err error)
	Injectors(ctx context.Context) ([]store.Injector, error)
}

// Reader returns the Reader that the Watcher was made with.
func (w *Watcher) Reader() fact.Reader { return w.opts.Reader }

// Facts returns the current facts of some kinds, or of all, in no order. They may
// be ahead of the latest batch.
func (w *Watcher) Facts(kinds ...fact.Kind) []fact.Change { return w.store.Facts(kinds...) }

// ErrUnreadable is the error for an object that exists but cannot be understood.
var ErrUnreadable = errors.New("cannot be read, so its last good version, if there was one, stays in force")

// Sync reads an object from the source, and returns once that version or a later
// one has been handled in a batch. It reports whether the object exists.
func (w *Watcher) Sync(ctx context.Context, key fact.Key) (exists bool, err error) {
	// The store may skip the version that was read, so the source is asked again
	// now and then. Any of the versions will do.
	const refetchEvery, maxVersions = time.Second, 16
	type version struct {
		fact   fact.Fact
		exists bool
	}
	var versions []version
	var fetched time.Time
	var batch uint64
	for ; batch == 0 || !w.store.IsDone(batch); time.Sleep(5 * time.Millisecond) {
		if err := ctx.Err(); err != nil {
			return false, err
		}
		if batch != 0 || !w.store.IsDone(1) { // until its kind is listed, any object seems absent
			continue
		}
		if time.Since(fetched) > refetchEvery {
			item, exists, err := w.source.Fetch(ctx, key)
			if err != nil {
				return false, err
			} else if item.Err != nil {
				return false, fmt.Errorf("%s %w: %w", key, ErrUnreadable, item.Err)
			}
			versions, fetched = append(versions[max(0, len(versions)-maxVersions):], version{item.Fact, exists}), time.Now()
		}
		held, after := w.store.Fact(key)
		for _, v := range versions {
			if fact.Equal(v.fact, held) {
				exists, batch = v.exists, after
			}
		}
	}
	return exists, nil
}

// An Injector is a webhook configuration or a Service that shows an Istio
// revision to exist or, if it has a Tag, that tag to point at the Revision.
type Injector struct {
	Revision, Tag string
	// AllNamespaces says that it injects pods that have no label to ask for it.
	AllNamespaces bool
}

// Injectors reads the source now, since it does not watch them. With an error it
// still returns those that it could read.
func (w *Watcher) Injectors(ctx context.Context) ([]Injector, error) {
	found, err := w.source.Injectors(ctx)
	injectors := make([]Injector, len(found))
	for i, in := range found {
		injectors[i] = Injector(in)
	}
	return injectors, err
}

// memoryInjectors are those among the Services of a Memory.
type memoryInjectors struct {
	mu    sync.Mutex
	byKey map[fact.Key]store.Injector
}

func (m *memoryInjectors) note(obj metav1.Object, exists bool) {
	s, isService := obj.(*corev1.Service)
	if !isService {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if in, ok := store.ReadInjector("Service", s.Name, func(key string) string { return s.Labels[key] }, nil); ok && exists {
		m.byKey[fact.KeyOf(s)] = in
	} else {
		delete(m.byKey, fact.KeyOf(s))
	}
}

func (m *memoryInjectors) Injectors(context.Context) ([]store.Injector, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.byKey)), nil
}

func (s memorySource) Fetch(_ context.Context, key fact.Key) (store.Item, bool, error) {
	f, _ := s.store.Fact(key)
	return store.Item{Key: key, Fact: f}, f != nil, nil
}
