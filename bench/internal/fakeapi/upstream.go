package front

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http/httputil"
	"net/url"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"

	"github.com/ambit-mesh/ambit/internal/lab/apiserver"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	loadTimeout  = 15 * time.Minute
	writeTimeout = time.Minute
)

// An upstream is the real API server behind a front.
type upstream struct {
	server *apiserver.Server
	proxy  *httputil.ReverseProxy
	// Each kind has one writer, so that its events keep their order. Its queue has
	// room for all of them.
	queues           map[kind]chan write
	pending, writers sync.WaitGroup
	stop             context.CancelFunc
}

type write struct {
	*object
	begun func()
}

func startUpstream(ctx context.Context, tape *Tape, fail func(error)) (*upstream, error) {
	loading, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	server, err := apiserver.Start(loading)
	if err != nil {
		return nil, err
	}
	u := &upstream{server: server, queues: map[kind]chan write{}}
	ctx, u.stop = context.WithCancel(ctx)
	if err := u.prepare(ctx, loading, tape, fail); err != nil {
		u.close()
		return nil, fmt.Errorf("load the API server: %w", err)
	}
	return u, nil
}

func (u *upstream) prepare(ctx, loading context.Context, tape *Tape, fail func(error)) error {
	config := rest.AnonymousClientConfig(u.server.Config())
	target, err := url.Parse(config.Host)
	if err != nil {
		return err
	}
	u.proxy = &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.SetURL(target) },
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0), // every watch ends in an error when its server is stopped
	}
	if u.proxy.Transport, err = rest.TransportFor(config); err != nil {
		return err
	}
	if err := u.load(loading, tape); err != nil {
		return err
	}
	counts := map[kind]int{}
	for _, o := range tape.events {
		if !tape.inMemory(o.kind) {
			counts[o.kind]++
		}
	}
	for k, n := range counts {
		w := writer{u.server.Dynamic().Resource(k.GroupVersionKind().GroupVersion().WithResource(k.Resource)), map[fact.Key]string{}}
		if err := w.learnVersions(loading, k); err != nil {
			return err
		}
		queue := make(chan write, n)
		u.queues[k] = queue
		u.writers.Go(func() {
			for job := range queue {
				job.begun()
				if err := w.write(ctx, job.object); err != nil && ctx.Err() == nil {
					fail(fmt.Errorf("the API server did not take %s: %w", job.key, err))
				}
				u.pending.Done()
			}
		})
	}
	return nil
}

func (u *upstream) load(ctx context.Context, tape *Tape) error {
	crds, err := apiserver.CRDs()
	if err != nil {
		return err
	}
	if err := u.server.InstallCRDs(ctx, crds); err != nil {
		return err
	}
	var state []*unstructured.Unstructured
	for _, o := range tape.initial {
		if !tape.inMemory(o.kind) {
			body, err := o.body()
			if err != nil {
				return err
			}
			if o.kind.Name == fact.KindNode { // nobody reads it, and it would take a write of its own
				delete(body.Object, "status")
			}
			state = append(state, body)
		}
	}
	return u.server.Sync(ctx, state)
}

// body returns the object without what only an API server may set.
func (o *object) body() (*unstructured.Unstructured, error) {
	body := new(unstructured.Unstructured)
	if err := body.UnmarshalJSON(o.data); err != nil {
		return nil, err
	}
	for _, field := range []string{"uid", "resourceVersion", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "managedFields", "finalizers"} {
		unstructured.RemoveNestedField(body.Object, "metadata", field)
	}
	if status, _ := body.Object["status"].(map[string]any); len(status) == 0 || isEmptyLoadBalancer(status) {
		delete(body.Object, "status")
	}
	return body, nil
}

func isEmptyLoadBalancer(status map[string]any) bool {
	balancer, ok := status["loadBalancer"].(map[string]any)
	return ok && len(status) == 1 && len(balancer) == 0
}

func (u *upstream) enqueue(o *object, begun func()) {
	u.pending.Add(1)
	u.queues[o.kind] <- write{o, begun}
}

func (u *upstream) close() {
	u.stop()
	for _, queue := range u.queues {
		close(queue)
	}
	u.writers.Wait()
	u.server.Close()
}

// A writer knows each object's resource version, so that an update is one request.
type writer struct {
	client   dynamic.NamespaceableResourceInterface
	versions map[fact.Key]string
}

func (w writer) learnVersions(ctx context.Context, k kind) error {
	all, err := w.client.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, o := range all.Items {
		w.versions[fact.Key{Kind: k.Name, Namespace: o.GetNamespace(), Name: o.GetName()}] = o.GetResourceVersion()
	}
	return nil
}

func (w writer) write(ctx context.Context, o *object) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	client := w.client.Namespace(o.key.Namespace)
	if o.deleted {
		delete(w.versions, o.key)
		if err := client.Delete(ctx, o.key.Name, *metav1.NewDeleteOptions(0)); !apierrors.IsNotFound(err) {
			return err
		}
		return nil
	}
	body, err := o.body()
	if err != nil {
		return err
	}
	// A conflict is istiod writing a status. A namespace has its own writer, which may be behind.
	passing := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsNotFound(err) }
	return retry.OnError(retry.DefaultBackoff, passing, func() (err error) {
		var live *unstructured.Unstructured
		if body.SetResourceVersion(w.versions[o.key]); body.GetResourceVersion() == "" {
			live, err = client.Create(ctx, body, metav1.CreateOptions{})
		} else {
			live, err = client.Update(ctx, body, metav1.UpdateOptions{})
		}
		if status := body.Object["status"]; err == nil && status != nil && o.kind.Name != fact.KindNamespace && o.kind.Name != fact.KindNode {
			live.Object["status"] = status
			live, err = client.UpdateStatus(ctx, live, metav1.UpdateOptions{})
		}
		if apierrors.IsConflict(err) {
			live, _ = client.Get(ctx, o.key.Name, metav1.GetOptions{}) // failing, it leaves the conflict to be reported
		}
		if live != nil {
			w.versions[o.key] = live.GetResourceVersion()
		}
		return err
	})
}
