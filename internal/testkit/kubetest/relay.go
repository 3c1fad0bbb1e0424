package kubetest

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/base/pause"
)

// A Relay stands between a client and an API server, and can fail in the ways of a
// network. Kinds are named by their resource, such as "pods". It is safe for concurrent use.
type Relay struct {
	server *httptest.Server

	mu  sync.Mutex
	cut bool
	// swallow leaves new requests unanswered for good.
	swallow bool
	faults  map[string]fault
	// watches has a function that ends each open watch.
	watches map[*http.Request]context.CancelFunc
	lists   map[string]int
}

type fault struct {
	held, frozen, expired, unavailable bool
	delay                              time.Duration
}

// NewRelay returns a Relay that passes everything on, with config's credentials.
func NewRelay(t testing.TB, config *rest.Config) *Relay {
	t.Helper()
	target, err := url.Parse(config.Host)
	check(t, err)
	r := &Relay{faults: map[string]fault{}, watches: map[*http.Request]context.CancelFunc{}, lists: map[string]int{}}
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.FlushInterval, forward.ErrorLog = -1, slog.NewLogLogger(slog.DiscardHandler, 0)
	forward.Transport, err = rest.TransportFor(config)
	check(t, err)
	forward.ModifyResponse = func(response *http.Response) error {
		response.Body = faultyBody{response.Body, r, response.Request}
		return nil
	}
	r.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx, cancel := context.WithCancel(req.Context())
		defer cancel()
		defer r.locked(func() { delete(r.watches, req) })
		if code := r.admit(req, cancel); code == 0 {
			<-ctx.Done()
			return
		} else if code != http.StatusOK {
			w.WriteHeader(code)
			return
		}
		forward.ServeHTTP(w, req.WithContext(ctx))
	}))
	t.Cleanup(func() {
		r.Cut()
		r.server.Close()
	})
	return r
}

func (r *Relay) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func isWatch(req *http.Request) bool { return req.URL.Query().Has("watch") }

func (r *Relay) admit(req *http.Request, end context.CancelFunc) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	kind, query := path.Base(req.URL.Path), req.URL.Query()
	switch f := r.faults[kind]; {
	case r.cut:
		return http.StatusBadGateway
	case r.swallow:
		return 0
	case f.unavailable:
		return http.StatusServiceUnavailable
	case f.expired && query.Has("resourceVersion"):
		f.expired = false
		r.faults[kind] = f
		return http.StatusGone
	case isWatch(req):
		r.watches[req] = end
	case query.Get("limit") != "1" && !query.Has("continue"):
		r.lists[kind]++
	}
	return http.StatusOK
}

// Config says how to reach the API server through the relay.
func (r *Relay) Config() *rest.Config { return &rest.Config{Host: r.server.URL} }

// Lists counts the plain lists of a kind that asked for more than one object.
func (r *Relay) Lists(kind string) (n int) {
	r.locked(func() { n = r.lists[kind] })
	return n
}

// Cut ends every request, and fails all new ones.
func (r *Relay) Cut() {
	r.locked(func() { r.cut = true })
	r.server.CloseClientConnections()
}

// Swallow ends every request, and never answers those that come before Reset.
func (r *Relay) Swallow() {
	r.locked(func() { r.swallow = true })
	r.server.CloseClientConnections()
}

// Fail ends the watches of a kind, and answers its requests with 503.
func (r *Relay) Fail(kind string) {
	r.set(kind, fault{unavailable: true})
	r.Break(kind)
}

// Hold keeps back what the watches of a kind deliver, while its lists pass.
func (r *Relay) Hold(kind string) { r.set(kind, fault{held: true}) }

// Freeze keeps back a kind's lists too.
func (r *Relay) Freeze(kind string) { r.set(kind, fault{frozen: true}) }

// Delay makes each delivery of a kind's watches wait.
func (r *Relay) Delay(kind string, d time.Duration) { r.set(kind, fault{delay: d}) }

// Expire answers the next watch of a kind as one whose resource version is too old.
func (r *Relay) Expire(kind string) { r.set(kind, fault{expired: true}) }

// Break ends the open watches of a kind with an error.
func (r *Relay) Break(kind string) {
	r.locked(func() {
		for req, end := range r.watches {
			if path.Base(req.URL.Path) == kind {
				end()
			}
		}
	})
}

// Reset ends all faults. What was kept back is then delivered, in order.
func (r *Relay) Reset() {
	r.locked(func() {
		r.cut, r.swallow = false, false
		clear(r.faults)
	})
}

func (r *Relay) set(kind string, f fault) { r.locked(func() { r.faults[kind] = f }) }

type faultyBody struct {
	io.ReadCloser
	relay *Relay
	req   *http.Request
}

func (b faultyBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	for arrived, watch := time.Now(), isWatch(b.req); ; {
		var f fault
		b.relay.locked(func() { f = b.relay.faults[path.Base(b.req.URL.Path)] })
		if late := f.held || time.Since(arrived) < f.delay; !f.frozen && (!watch || !late) {
			return n, err
		}
		if !pause.For(b.req.Context(), 10*time.Millisecond) {
			return 0, io.ErrUnexpectedEOF
		}
	}
}
