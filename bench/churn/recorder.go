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
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"cmp"

	"github.com/ambit-mesh/ambit/bench/churn/internal/scrub"
	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

const (
	requestTimeout = time.Minute
	retryAfter     = time.Second
	// maxRefusals outlasts an API server that restarts, which forbids everything at first.
	maxRefusals = 30
	// crdPoll is how often a missing CRD is looked for.
	crdPoll = 10 * time.Second
)

var errNoCRD = errors.New("its CRD is not installed")

// A recorder is the store of one kind's Reflector, and writes what that delivers.
// It reads plain JSON, in which an empty selector differs from none.
type recorder struct {
	kind     *kinds.Kind
	client   rest.Interface
	scrubber *scrub.Scrubber
	out      *writer
	log      *slog.Logger
	// synced is signalled once, and is nil afterwards.
	synced chan<- struct{}
	// abort ends the whole recording. A Reflector would only log its store's errors.
	abort context.CancelCauseFunc

	// recorded has the last version written of each object.
	recorded map[fact.Key]*scrubbed
	// These two are about the failures since a watch last opened.
	warned   bool
	refusals int
}

// A scrubbed is what a recording keeps of an object, under the object's real name.
type scrubbed struct {
	metav1.PartialObjectMetadata
	data json.RawMessage
}

func (r *recorder) scrub(obj *unstructured.Unstructured) *scrubbed {
	s := &scrubbed{}
	s.Namespace, s.Name, s.UID, s.ResourceVersion = obj.GetNamespace(), obj.GetName(), obj.GetUID(), obj.GetResourceVersion()
	s.data, _ = json.Marshal(r.scrubber.Object(r.kind.Name, obj.Object)) // it was decoded from JSON
	return s
}

func (r *recorder) run(ctx context.Context) error {
	for delay := time.Duration(0); pause.For(ctx, delay); {
		err := r.listAndWatch(ctx)
		switch delay = retryAfter; {
		case err == nil, ctx.Err() != nil:
		case errors.Is(err, errNoCRD):
			r.markSynced()
			delay = crdPoll
		case apierrors.IsForbidden(err):
			if r.refusals++; r.synced != nil || r.refusals > maxRefusals {
				return fmt.Errorf("recording needs the permissions list and watch on %s: %w", r.kind, err)
			}
		case r.synced != nil:
			return fmt.Errorf("cannot read %s: %w", r.kind, err)
		default:
			r.warn(err)
		}
	}
	return nil
}

func (r *recorder) warn(err error) {
	if !r.warned {
		r.warned = true
		r.log.Warn("cannot watch; retrying", "kind", r.kind.String(), "error", err)
	}
}

func (r *recorder) markSynced() {
	if r.synced != nil {
		r.synced <- struct{}{}
		r.synced = nil
	}
}

// listAndWatch returns when the kind must be listed again.
func (r *recorder) listAndWatch(ctx context.Context) error {
	version, err := r.servedVersion(ctx)
	if err != nil {
		return err
	}
	var namespace, selector string
	if mesh := (fact.Reader{}).MeshKey(); r.kind.Name == mesh.Kind {
		namespace, selector = mesh.Namespace, "metadata.name="+mesh.Name
	}
	api := dynamic.New(r.client).Resource(schema.GroupVersionResource{Group: r.kind.Group, Version: version, Resource: r.kind.Resource}).Namespace(namespace)
	lw := &cache.ListWatch{
		// Each page is scrubbed as it comes, so whole objects do not pile up.
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			ctx, cancel := context.WithTimeout(ctx, requestTimeout)
			defer cancel()
			page, err := api.List(ctx, metav1.ListOptions{FieldSelector: selector, Limit: opts.Limit, Continue: opts.Continue})
			if err != nil {
				return nil, err
			}
			list := &metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: page.GetResourceVersion(), Continue: page.GetContinue()}}
			for i := range page.Items {
				list.Items = append(list.Items, runtime.RawExtension{Object: r.scrub(&page.Items[i])})
			}
			return list, nil
		},
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			if opts.FieldSelector = selector; opts.SendInitialEvents != nil {
				return nil, errors.ErrUnsupported // no streamed list: the Reflector retries a failed one silently
			}
			w, err := api.Watch(ctx, opts)
			if err == nil {
				r.warned, r.refusals = false, 0
				r.markSynced()
			} else if r.synced == nil && ctx.Err() == nil {
				r.warn(err)
			}
			return w, err
		},
	}
	return cache.NewReflectorWithOptions(lw, nil, r, cache.ReflectorOptions{
		TypeDescription: r.kind.String(), Backoff: &wait.Backoff{Duration: retryAfter},
	}).ListAndWatchWithContext(ctx)
}

// servedVersion asks discovery, because RBAC forbids a missing kind like any other.
func (r *recorder) servedVersion(ctx context.Context) (string, error) {
	if !r.kind.IsCRD() {
		return "v1", nil
	}
	for _, version := range r.kind.CRDVersions {
		body, err := r.client.Get().AbsPath("/apis", r.kind.Group, version).Timeout(requestTimeout).DoRaw(ctx)
		if apierrors.IsNotFound(err) {
			continue
		}
		var served metav1.APIResourceList
		if err == nil {
			err = json.Unmarshal(body, &served)
		}
		if err != nil || slices.ContainsFunc(served.APIResources, func(s metav1.APIResource) bool { return s.Name == r.kind.Resource }) {
			return version, err
		}
	}
	return "", errNoCRD
}

func (r *recorder) Add(obj any) error    { return r.Update(obj) }
func (r *recorder) Update(obj any) error { return r.put(r.scrub(obj.(*unstructured.Unstructured))) }
func (r *recorder) Delete(obj any) error { return r.remove(r.kind.Key(obj.(metav1.Object))) }
func (r *recorder) Resync() error        { return nil }

// Replace records how a list differs from what has been recorded.
func (r *recorder) Replace(objects []any, _ string) (err error) {
	if len(r.recorded) > 0 {
		err = r.write(opGap, nil)
	}
	listed := map[fact.Key]bool{}
	for _, obj := range objects {
		listed[r.kind.Key(obj.(*scrubbed))], err = true, cmp.Or(err, r.put(obj.(*scrubbed)))
	}
	for key := range r.recorded {
		if !listed[key] {
			err = cmp.Or(err, r.remove(key))
		}
	}
	return err
}

func (r *recorder) put(obj *scrubbed) error {
	key := r.kind.Key(obj)
	if old := r.recorded[key]; old != nil && old.UID != obj.UID {
		if err := r.remove(key); err != nil {
			return err
		}
	} else if old != nil && old.ResourceVersion == obj.ResourceVersion {
		return nil
	}
	err := r.write(opPut, obj.data)
	if errors.Is(err, errUnreadable) {
		r.log.Warn("leaving an object out", "kind", key.Kind, "object", key.Namespace+"/"+key.Name, "error", err)
		return nil
	}
	r.recorded[key] = obj
	return err
}

func (r *recorder) remove(key fact.Key) error {
	old := r.recorded[key]
	if old == nil {
		return nil
	}
	delete(r.recorded, key)
	return r.write(opDelete, old.data)
}

func (r *recorder) write(op op, object json.RawMessage) error {
	err := r.out.write(entry{Op: op, Kind: r.kind.Name, Object: object})
	if err != nil && !errors.Is(err, errUnreadable) {
		r.abort(err)
	}
	return err
}
