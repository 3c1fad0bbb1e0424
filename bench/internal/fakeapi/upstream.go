package fakeapi

import (
	"context"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/lab/apiserver"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	loadTimeout  = 15 * time.Minute
	writeTimeout = time.Minute
)

// An upstream is the real API server behind a Server.
type upstream struct {
	server *apiserver.Server
	proxy  *httputil.ReverseProxy
	// created has the paths of the collections that the server under test has added to.
	created sync.Map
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

func startUpstream(ctx context.Context, script *Script, fail func(error)) (*upstream, error) {
	loading, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	u := &upstream{queues: map[kind]chan write{}}
	var err error
	if spare := script.spare; spare != nil {
		u.server, script.spare = spare.server, nil
		err = spare.restore(loading, script)
	} else if u.server, err = apiserver.Start(loading); err != nil {
		return nil, err
	} else {
		err = u.load(loading, script)
	}
	ctx, u.stop = context.WithCancel(ctx)
	if err == nil {
		err = u.prepare(ctx, script, fail)
	}
	if err != nil {
		u.stopWriters()
		u.server.Close()
		return nil, fmt.Errorf("load the API server: %w", err)
	}
	return u, nil
}

func (u *upstream) prepare(ctx context.Context, script *Script, fail func(error)) error {
	config := rest.AnonymousClientConfig(u.server.Config())
	target, err := url.Parse(config.Host)
	if err != nil {
		return err
	}
	u.proxy = &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			if r.SetURL(target); r.In.Method == http.MethodPost {
				u.created.Store(r.In.URL.Path, true)
			}
		},
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0), // every watch ends in an error when its server is stopped
	}
	if u.proxy.Transport, err = rest.TransportFor(config); err != nil {
		return err
	}
	counts := map[kind]int{}
	for _, o := range script.events {
		if !script.inMemory(o.kind) {
			counts[o.kind]++
		}
	}
	for k, n := range counts {
		queue := make(chan write, n)
		u.queues[k] = queue
		u.writers.Go(func() {
			for job := range queue {
				job.begun()
				if err := u.write(ctx, job.object); err != nil && ctx.Err() == nil {
					fail(fmt.Errorf("the API server did not take %s: %w", job.key, err))
				}
				u.pending.Done()
			}
		})
	}
	return nil
}

func (u *upstream) load(ctx context.Context, script *Script) error {
	crds, err := apiserver.CRDs()
	if err != nil {
		return err
	}
	if err := u.server.InstallCRDs(ctx, crds); err != nil {
		return err
	}
	namespaces := map[string]*unstructured.Unstructured{FleetNamespace: apiserver.Namespace(FleetNamespace)}
	var others []*unstructured.Unstructured
	for _, o := range script.initial {
		if script.inMemory(o.kind) {
			continue
		}
		body, err := o.body()
		if err != nil {
			return err
		} else if o.kind.Name == fact.KindNamespace {
			namespaces[o.key.Name] = body
			continue
		}
		if others = append(others, body); !o.kind.ClusterScoped && namespaces[o.key.Namespace] == nil {
			namespaces[o.key.Namespace] = apiserver.Namespace(o.key.Namespace)
		}
	}
	put := func(body *unstructured.Unstructured) error { _, err := u.server.Put(ctx, body); return err }
	if err := apiserver.Each(slices.Collect(maps.Values(namespaces)), put); err != nil {
		return err
	}
	return apiserver.Each(others, put)
}

// body returns the object without what would only slow the API server down.
func (o *object) body() (*unstructured.Unstructured, error) {
	body := new(unstructured.Unstructured)
	if err := body.UnmarshalJSON(o.data); err != nil {
		return nil, err
	}
	body.SetManagedFields(nil)
	body.SetFinalizers(nil)
	// A status takes a write of its own, and nobody reads a node's.
	if status, _ := body.Object["status"].(map[string]any); len(status) == 0 || o.kind.Name == fact.KindNode || isEmptyLoadBalancer(status) {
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

func (u *upstream) stopWriters() {
	u.stop()
	for _, queue := range u.queues {
		close(queue)
	}
	u.writers.Wait()
}

func (u *upstream) write(ctx context.Context, o *object) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	body, err := o.body()
	if err != nil {
		return err
	}
	if o.deleted {
		return u.server.Delete(ctx, body)
	}
	_, err = u.server.Put(ctx, body)
	return err
}
