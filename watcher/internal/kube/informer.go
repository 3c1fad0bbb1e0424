package kube

import (
	"context"
	"errors"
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
	"github.com/ambit-mesh/ambit/watcher/internal/slim"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// An informer keeps one kind current. It is the store of that kind's Reflector.
type informer struct {
	kind *kinds.Kind
	// only, if set, is the one object or the one namespace to read, and selector the labels to ask for.
	only     fact.Key
	selector string
	// optional says that the kind counts as empty if it is forbidden from the start.
	optional bool
	protobuf *slim.Decoder // nil for a custom kind
	api      *api
	store    *store.Store
	opts     Options
	health   *health
	statuses StatusSink // nil unless they are wanted

	// scoper is nil for the local cluster. For a kind that it scopes, listing is the scope of
	// the current attempt, and listed that of the facts.
	scoper          *scoper
	listing, listed atomic.Pointer[scope]

	position position
	// streamWasCut says that the last streamed list broke off.
	streamWasCut atomic.Bool
	// forcePlainList makes the next list a plain one, since a streamed list is a watch too.
	forcePlainList atomic.Bool
}

var _ cache.ReflectorBookmarkStore = (*informer)(nil)

// newBackoff paces retries: at most three seconds apart, with jitter.
func newBackoff() wait.Backoff {
	return wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: math.MaxInt32, Cap: 2 * time.Second}
}

func (inf *informer) run(ctx context.Context) {
	finder := crdFinder{kind: inf.kind, api: inf.api}
	backoff := newBackoff()
	for {
		began := time.Now()
		attempt, cancel := context.WithCancel(ctx)
		inf.health.setCancel(cancel)
		err := inf.listAndWatch(attempt, &finder)
		inf.position.invalidate()
		if err != nil && attempt.Err() == nil {
			inf.health.failed(err)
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
func (inf *informer) listAndWatch(ctx context.Context, finder *crdFinder) error {
	version := "v1"
	if inf.kind.IsCRD() {
		var err error
		if version, err = finder.find(ctx); errors.Is(err, errNoCRD) {
			inf.setAbsent()
			return nil
		} else if err != nil {
			return err
		}
	}
	if inf.optional && inf.position.snapshot().path == "" {
		if _, err := fetch(ctx, metadataTimeout, inf.api.get(inf.kind.Path(version, "")).Param("limit", "1")); apierrors.IsForbidden(err) {
			inf.setAbsent()
			pause.For(ctx, min(optionalRetry, inf.opts.StaleAfter/watchesPerStale))
			return nil
		} else if err != nil {
			return err
		}
	}
	if inf.isScoped() {
		inf.listing.Store(inf.scoper.wanted.Load())
	}
	lw := &listWatch{informer: inf, path: inf.kind.Path(version, inf.only.Namespace)}
	inf.position.locked(func() { inf.position.path = lw.path })
	return cache.NewReflectorWithOptions(
		&cache.ListWatch{ListWithContextFunc: lw.list, WatchFuncWithContext: lw.watch},
		nil, inf, cache.ReflectorOptions{Name: inf.kind.String(), TypeDescription: inf.kind.String()},
	).ListAndWatchWithContext(ctx)
}

// setAbsent has the kind count as listed and empty.
func (inf *informer) setAbsent() {
	inf.putAll(nil)
	inf.position.locked(func() { inf.position.path = "" })
	inf.health.listed()
	inf.health.watching()
}

// noteRefusal records a request that RBAC forbade.
func (inf *informer) noteRefusal(ctx context.Context, verb string, err error) {
	if apierrors.IsForbidden(err) {
		inf.health.forbidden(verb, inf.api.ready(ctx) == nil)
	}
}

// An entry is an object that has been read, in a form that a Reflector can carry.
type entry struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	item   store.Item
	status *fact.Status
}

func (inf *informer) newEntry(o metav1.Object, item store.Item) *entry {
	meta := metav1.ObjectMeta{Namespace: o.GetNamespace(), Name: o.GetName(), ResourceVersion: o.GetResourceVersion()}
	return &entry{ObjectMeta: meta, item: item, status: inf.statusOf(o, item)}
}

// DeepCopyObject shares the fact, which is immutable.
func (e *entry) DeepCopyObject() runtime.Object {
	return &entry{e.TypeMeta, *e.DeepCopy(), e.item, e.status}
}

// read takes what decode returns.
func (inf *informer) read(obj any) *entry {
	if e, ok := obj.(*entry); ok {
		return e
	}
	o := obj.(metav1.Object)
	if !inf.listing.Load().has(o.GetNamespace()) {
		return inf.newEntry(o, store.Item{Key: inf.kind.Key(o)})
	}
	return inf.newEntry(o, store.ReadKind(inf.opts.Reader, inf.kind, o))
}

// consume is read for an object that has no other use. So no list holds whole objects until it ends.
func (inf *informer) consume(obj runtime.Object) *entry {
	defer slim.Release(obj)
	return inf.read(obj)
}

func (inf *informer) Add(obj any) error { return inf.Update(obj) }

func (inf *informer) Update(obj any) error {
	e := inf.read(obj)
	inf.position.apply(e, false, func() { inf.put(e) })
	return nil
}

func (inf *informer) Delete(obj any) error {
	o := obj.(metav1.Object)
	inf.position.apply(o, true, func() { inf.put(&entry{item: store.Item{Key: inf.kind.Key(o)}}) })
	return nil
}

func (inf *informer) Bookmark(version string) error {
	inf.position.bookmark(version)
	return nil
}

func (inf *informer) Replace(objects []any, version string) error {
	entries := make([]*entry, len(objects))
	for i, obj := range objects {
		entries[i] = inf.read(obj)
	}
	inf.position.replace(entries, version, func() { inf.putAll(entries) })
	inf.health.listed()
	return nil
}

func (*informer) Resync() error { return nil }
