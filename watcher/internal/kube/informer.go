package kube

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// A feed keeps one kind current. It is the store of that kind's Reflector.
type feed struct {
	kind *kinds.Kind
	// only, if set, is the one object to read.
	only  fact.Key
	api   *api
	store *store.Store
	opts  Options
	state *state

	position position
	// streamWasCut says that the last streamed list broke off.
	streamWasCut atomic.Bool
	// distrustWatch makes the next list a plain one, since a streamed list is a watch too.
	distrustWatch atomic.Bool
}

var (
	_ cache.TransformingStore      = (*feed)(nil)
	_ cache.ReflectorBookmarkStore = (*feed)(nil)
)

// newBackoff paces retries: at most three seconds apart, with jitter.
func newBackoff() wait.Backoff {
	return wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: math.MaxInt32, Cap: 2 * time.Second}
}

func (f *feed) run(ctx context.Context) {
	finder := crdFinder{kind: f.kind, api: f.api}
	backoff := newBackoff()
	for {
		began := time.Now()
		attempt, cancel := context.WithCancel(ctx)
		f.state.begin(cancel)
		err := f.listAndWatch(attempt, &finder)
		f.position.invalidate()
		if err != nil && attempt.Err() == nil {
			f.state.failed(err)
		}
		cancel()
		if time.Since(began) > 10*time.Second {
			backoff = newBackoff()
		}
		asked, _ := apierrors.SuggestsClientDelay(err)
		if !pause.For(ctx, max(backoff.Step(), min(time.Duration(asked)*time.Second, maxRetryAfter))) {
			return
		}
	}
}

// listAndWatch returns when the kind must be listed again.
func (f *feed) listAndWatch(ctx context.Context, finder *crdFinder) error {
	version := "v1"
	if f.kind.IsCRD() {
		var err error
		if version, err = finder.find(ctx); errors.Is(err, errNoCRD) {
			f.store.Replace(f.kind.Name, nil)
			f.position.locked(func() { f.position.path = "" })
			f.state.absent()
			return nil
		} else if err != nil {
			return err
		}
	}
	lw := &listWatch{feed: f, path: f.kind.Path(version, f.only.Namespace)}
	f.position.locked(func() { f.position.path = lw.path })
	return cache.NewReflectorWithOptions(
		&cache.ListWatch{ListWithContextFunc: lw.list, WatchFuncWithContext: lw.watch},
		nil, f, cache.ReflectorOptions{Name: f.kind.String(), TypeDescription: f.kind.String()},
	).ListAndWatchWithContext(ctx)
}

// noteRefusal records a request that RBAC forbade.
func (f *feed) noteRefusal(ctx context.Context, verb string, err error) {
	if apierrors.IsForbidden(err) {
		f.state.forbidden(verb, f.api.ready(ctx) == nil)
	}
}

// An entry is an object that has been read, in a form that a Reflector can carry.
type entry struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	item store.Item
}

// DeepCopyObject shares the fact, which is immutable.
func (e *entry) DeepCopyObject() runtime.Object {
	return &entry{e.TypeMeta, *e.DeepCopy(), e.item}
}

func (f *feed) read(obj any) (*entry, error) {
	switch o := obj.(type) {
	case *entry:
		return o, nil
	case metav1.Object:
		return &entry{
			ObjectMeta: metav1.ObjectMeta{Namespace: o.GetNamespace(), Name: o.GetName(), ResourceVersion: o.GetResourceVersion()},
			item:       store.ReadKind(f.opts.Reader, f.kind, o),
		}, nil
	default:
		return nil, fmt.Errorf("%s holds a %T", f.kind, obj)
	}
}

// Transformer keeps a streamed list from holding whole objects until it ends.
func (f *feed) Transformer() cache.TransformFunc {
	return func(obj any) (any, error) { return f.read(obj) }
}

func (f *feed) Add(obj any) error { return f.Update(obj) }

func (f *feed) Update(obj any) error {
	e, err := f.read(obj)
	if err == nil {
		f.position.apply(e, false, func() { f.store.Put(e.item) })
	}
	return err
}

func (f *feed) Delete(obj any) error {
	o, ok := obj.(metav1.Object)
	if !ok {
		return fmt.Errorf("%s holds a %T", f.kind, obj)
	}
	f.position.apply(o, true, func() { f.store.Put(store.Item{Key: f.kind.Key(o)}) })
	return nil
}

func (f *feed) Bookmark(version string) error {
	f.position.bookmark(version)
	return nil
}

func (f *feed) Replace(objects []any, version string) error {
	entries, items := make([]*entry, len(objects)), make([]store.Item, len(objects))
	for i, obj := range objects {
		e, err := f.read(obj)
		if err != nil {
			return err
		}
		entries[i], items[i] = e, e.item
	}
	f.position.replace(entries, version, func() { f.store.Replace(f.kind.Name, items) })
	f.state.listed()
	return nil
}

func (*feed) Resync() error { return nil }
