package churn

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/bench/churn/internal/scrub"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

const (
	pageSize       = 500
	requestTimeout = time.Minute
	watchTimeout   = 5 * time.Minute
	retryAfter     = time.Second
	// maxRefusals outlasts an API server that restarts, which forbids everything at first.
	maxRefusals = 30
	// crdPoll is how often a missing CRD is looked for.
	crdPoll = 10 * time.Second
)

// A follower lists and watches one kind. It reads plain JSON, in which an empty
// selector differs from none, and holds a page of whole objects at most.
type follower struct {
	kind     *kinds.Kind
	client   rest.Interface
	scrubber *scrub.Scrubber
	out      *writer
	log      *slog.Logger
	// synced is signalled once, and is nil afterwards.
	synced chan<- struct{}

	api     dynamic.ResourceInterface
	version string // to watch from; empty when the kind must be listed
	held    map[string]held
}

// held is what was last recorded of an object.
type held struct {
	uid     types.UID
	version string
	object  json.RawMessage
}

// A writeError is trouble with the recording, which no retry mends.
type writeError struct{ error }

func (e writeError) Unwrap() error { return e.error }

var errNoCRD = errors.New("its CRD is not installed")

func (f *follower) run(ctx context.Context) error {
	name := schema.GroupResource{Group: f.kind.Group, Resource: f.kind.Resource}.String()
	for failing, refusals := false, 0; ; {
		err, pause := f.follow(ctx), retryAfter
		_, unwritable := errors.AsType[writeError](err)
		switch {
		case unwritable:
			return err
		case ctx.Err() != nil:
			return nil
		case err == nil:
			failing, refusals = false, 0
		case errors.Is(err, errNoCRD):
			f.markSynced()
			pause = crdPoll
		case apierrors.IsForbidden(err) && (f.synced != nil || refusals >= maxRefusals):
			return fmt.Errorf("recording needs the permissions list and watch on %s: %w", name, err)
		case apierrors.IsForbidden(err):
			refusals++
		case f.synced != nil:
			return fmt.Errorf("cannot read %s: %w", name, err)
		case apierrors.IsResourceExpired(err), apierrors.IsGone(err), apierrors.IsNotFound(err):
			f.version = ""
		case !failing:
			failing = true
			f.log.Warn("cannot watch; retrying", "kind", name, "error", err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
	}
}

func (f *follower) markSynced() {
	if f.synced != nil {
		f.synced <- struct{}{}
		f.synced = nil
	}
}

// follow lists the kind if need be, and runs one watch to its end.
func (f *follower) follow(ctx context.Context) error {
	if f.version == "" {
		if err := f.list(ctx); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, watchTimeout+requestTimeout)
	defer cancel()
	opts := f.options()
	opts.ResourceVersion, opts.AllowWatchBookmarks, opts.TimeoutSeconds = f.version, true, new(int64(watchTimeout.Seconds()))
	w, err := f.api.Watch(ctx, opts)
	if err != nil {
		return err
	}
	defer w.Stop()
	f.markSynced()
	for event := range w.ResultChan() {
		obj, ok := event.Object.(*unstructured.Unstructured)
		switch {
		case !ok || event.Type == watch.Error:
			return apierrors.FromObject(event.Object)
		case event.Type == watch.Deleted:
			err = f.remove(keyOf(obj))
		case event.Type != watch.Bookmark:
			err = f.put(obj)
		}
		if err != nil {
			return err
		}
		f.version = obj.GetResourceVersion()
	}
	return nil
}

func keyOf(obj metav1.Object) string { return obj.GetNamespace() + "/" + obj.GetName() }

func (f *follower) options() metav1.ListOptions {
	if f.kind.Name == fact.KindMesh {
		return metav1.ListOptions{FieldSelector: "metadata.name=" + fact.Reader{}.MeshKey().Name}
	}
	return metav1.ListOptions{}
}

// list records how the cluster differs from what is held.
func (f *follower) list(ctx context.Context) error {
	version, err := f.servedVersion(ctx)
	if err != nil {
		return err
	}
	api := dynamic.New(f.client).Resource(schema.GroupVersionResource{Group: f.kind.Group, Version: version, Resource: f.kind.Resource})
	if f.api = api; f.kind.Name == fact.KindMesh {
		f.api = api.Namespace(fact.Reader{}.MeshKey().Namespace)
	}
	seen, opts := map[string]bool{}, f.options()
	for opts.Limit = pageSize; ; {
		pageCtx, cancel := context.WithTimeout(ctx, requestTimeout)
		page, err := f.api.List(pageCtx, opts)
		cancel()
		if err != nil {
			return err
		}
		if opts.Continue == "" && len(f.held) > 0 {
			if err := f.write(opGap, nil); err != nil {
				return err
			}
		}
		for i := range page.Items {
			seen[keyOf(&page.Items[i])] = true
			if err := f.put(&page.Items[i]); err != nil {
				return err
			}
		}
		if opts.Continue = page.GetContinue(); opts.Continue == "" {
			f.version = page.GetResourceVersion()
			break
		}
	}
	for key := range f.held {
		if !seen[key] {
			if err := f.remove(key); err != nil {
				return err
			}
		}
	}
	return nil
}

// servedVersion asks discovery, because RBAC forbids a missing kind like any other.
func (f *follower) servedVersion(ctx context.Context) (string, error) {
	if len(f.kind.CRDVersions) == 0 {
		return "v1", nil
	}
	for _, version := range f.kind.CRDVersions {
		body, err := f.client.Get().AbsPath("/apis", f.kind.Group, version).Timeout(requestTimeout).DoRaw(ctx)
		if apierrors.IsNotFound(err) {
			continue
		}
		var served metav1.APIResourceList
		if err == nil {
			err = json.Unmarshal(body, &served)
		}
		if err != nil || slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == f.kind.Resource }) {
			return version, err
		}
	}
	return "", errNoCRD
}

func (f *follower) put(obj *unstructured.Unstructured) error {
	key := keyOf(obj)
	switch old, ok := f.held[key]; {
	case ok && old.uid != obj.GetUID():
		if err := f.remove(key); err != nil {
			return err
		}
	case ok && old.version == obj.GetResourceVersion():
		return nil
	}
	object, err := json.Marshal(f.scrubber.Object(f.kind.Name, obj.Object))
	if err == nil {
		err = f.write(opPut, object)
	}
	if errors.Is(err, errUnreadable) {
		f.log.Warn("leaving an object out", "kind", f.kind.Name, "object", key, "error", err)
		return nil
	}
	f.held[key] = held{obj.GetUID(), obj.GetResourceVersion(), object}
	return err
}

func (f *follower) remove(key string) error {
	old, ok := f.held[key]
	if !ok {
		return nil
	}
	delete(f.held, key)
	return f.write(opDelete, old.object)
}

func (f *follower) write(op op, object json.RawMessage) error {
	if err := f.out.write(entry{Op: op, Kind: f.kind.Name, Object: object}); err != nil {
		return writeError{err}
	}
	return nil
}
