// Package watcher turns a cluster, or a folder of manifests, into debounced
// batches of facts.
//
// A source reduces each object to a slim fact the moment it arrives, and an
// update that changes no fact stops there. The first batch is the whole state,
// and leaves only when every kind has been listed and the mesh ConfigMap is
// readable, or absent and not required. While a source is failing,
// its last facts stay in force and Status says what is wrong.
//
// With Reader.Multicluster, the batches of a cluster also have the facts of the remote clusters
// that its Secrets name. Those never hold up the local ones, and no query but RemoteFacts has them.
package watcher

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

// Options configure a Watcher. The zero value is usable.
type Options struct {
	// Reader says which revision's objects count.
	Reader fact.Reader
	// DebounceMax is the longest that a change waits for its batch. The default is 100 ms.
	DebounceMax time.Duration
	// StaleAfter is how long a watch may be silent, while the API server answers,
	// before its kind is listed again. The default is two minutes, and the least
	// is four seconds.
	StaleAfter time.Duration
	// ClusterID is the local cluster's, for which a remote Secret is skipped. The default is "Kubernetes".
	ClusterID string
	// RemoteTimeout is the longest that the first batch waits for remote clusters. The default is DefaultRemoteTimeout.
	RemoteTimeout time.Duration
	// Inspect delivers the first batch even while the mesh ConfigMap forbids serving
	// it, for a caller that only reports its findings.
	Inspect bool
	// RemoteConfigs reach some remote clusters, by ID, in place of the kubeconfigs in their Secrets.
	RemoteConfigs map[string]*rest.Config
	// Log receives trouble with the source. The default is slog.Default.
	Log *slog.Logger
}

// DefaultRemoteTimeout is the default of Options.RemoteTimeout.
const DefaultRemoteTimeout = 5 * time.Second

func (o Options) withDefaults() Options {
	o.ClusterID, o.RemoteTimeout = cmp.Or(o.ClusterID, "Kubernetes"), cmp.Or(o.RemoteTimeout, DefaultRemoteTimeout)
	o.DebounceMax = cmp.Or(o.DebounceMax, 100*time.Millisecond)
	o.StaleAfter = cmp.Or(o.StaleAfter, 2*time.Minute)
	o.Log = cmp.Or(o.Log, slog.Default())
	return o
}

func (o Options) newStore() *store.Store {
	return store.New(store.Options{Reader: o.Reader, Inspect: o.Inspect, Log: o.Log})
}

// A Batch holds at most one change for each key, in no order.
type Batch struct {
	Changes []fact.Change
	// Observed is when the oldest of the changes reached the watcher.
	Observed time.Time
	// Taken is when the batch began to be put together.
	Taken time.Time
	// Late says that it has only objects of remote clusters which the first batch could not wait for.
	Late bool
}

// Status is the health of a Watcher's source.
type Status = store.Status

// The values of Status.Cause, besides "".
const (
	Forbidden       = store.Forbidden
	Unauthenticated = store.Unauthenticated
	Unreachable     = store.Unreachable
	Untrusted       = store.Untrusted
)

// A source fills a store. Every method but Run may be called from any goroutine, before Run too.
type source interface {
	// Run returns nil when ctx ends, and an error if the source can never deliver.
	Run(ctx context.Context) error
	// Status and Unconfirmed do no I/O.
	Status() Status
	Unconfirmed() error
	// Confirm returns nil once the store is at least as new as the source was at since.
	Confirm(ctx context.Context, since time.Time) error
	// Fetch and Injectors read the source itself, not the store.
	Fetch(ctx context.Context, key fact.Key) (item store.Item, exists bool, err error)
	Injectors(ctx context.Context) ([]fact.Injector, error)
}

// A Watcher delivers the facts of one source.
type Watcher struct {
	source source
	store  *store.Store
	opts   Options
	// remotes is nil unless remote Secrets are followed.
	remotes *remotes
}

// Run calls handle with each batch, one at a time, until ctx ends. It may be
// called once. It returns an error only if the source can never deliver.
func (w *Watcher) Run(ctx context.Context, handle func(Batch)) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return w.source.Run(ctx) })
	group.Go(func() error {
		var batches batcher = w.store
		if w.remotes != nil {
			defer w.remotes.wait()
			w.remotes.start(ctx)
			batches, handle = w.remotes, w.remotes.lateApart(handle)
		}
		if ctx.Err() == nil {
			debounce(ctx, batches, w.opts.DebounceMax, handle)
		}
		return nil
	})
	return group.Wait()
}

// Status may be called from any goroutine.
func (w *Watcher) Status() Status {
	status := w.source.Status()
	status.Unready = cmp.Or(status.Unready, w.store.Unready())
	if status.Unready == nil && w.remotes != nil {
		if ids := w.remotes.syncing(); len(ids) > 0 {
			status.Unready = fmt.Errorf("waiting up to %v for the remote clusters %s", w.opts.RemoteTimeout, strings.Join(ids, ", "))
		}
	}
	status.Events, status.Irrelevant = w.store.Counts()
	return status
}
