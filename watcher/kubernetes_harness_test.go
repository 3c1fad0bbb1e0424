package watcher_test

import (
	"bytes"
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A recordingWatcher runs a Kubernetes watcher and records what it delivers and logs.
type recordingWatcher struct {
	*watcher.Watcher
	t *testing.T

	mu      sync.Mutex
	facts   map[string]fact.Fact
	changes []string // "+key" and "-key", since the first batch or the last awaitChanges
	batches int
	log     bytes.Buffer
}

func startWatcher(t *testing.T, cfg *rest.Config, staleAfter time.Duration) *recordingWatcher {
	t.Helper()
	f := &recordingWatcher{t: t, facts: map[string]fact.Fact{}}
	var err error
	f.Watcher, err = watcher.NewKubernetes(cfg, watcher.Options{StaleAfter: staleAfter, Log: slog.New(slog.NewTextHandler(f, nil))})
	if err != nil {
		t.Fatal(err)
	}
	f.start()
	return f
}

func (f *recordingWatcher) start() {
	done := make(chan error)
	go func() { done <- f.Run(f.t.Context(), f.record) }()
	f.t.Cleanup(func() {
		if err := <-done; err != nil {
			f.t.Error(err)
		}
	})
}

func (f *recordingWatcher) record(b watcher.Batch) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, c := range b.Changes {
		sign := "+"
		if f.facts[c.Key.String()] = c.Fact; c.Fact == nil {
			sign = "-"
		}
		// The API server makes its own Service at some time after it is ready.
		if f.batches > 0 && c.Key.String() != "Service default/kubernetes" {
			f.changes = append(f.changes, sign+c.Key.String())
		}
	}
	f.batches++
}

func (f *recordingWatcher) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.log.Write(p)
}

func (f *recordingWatcher) logged(text string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return strings.Count(f.log.String(), text)
}

func (f *recordingWatcher) fact(key string) fact.Fact {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.facts[key]
}

func (f *recordingWatcher) delivered() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.batches > 0
}

func (f *recordingWatcher) await(what string, ok func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(90 * time.Second); !ok(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatalf("never saw %s; status: %+v", what, f.Status())
		}
	}
}

func (f *recordingWatcher) awaitHealthy() {
	f.t.Helper()
	f.await("health", func() bool {
		s := f.Status()
		return s.Unready == nil && s.Degraded == nil && s.Staleness == 0 && f.delivered()
	})
}

func (f *recordingWatcher) awaitUnready(text string) {
	f.t.Helper()
	f.await("unready: "+text, func() bool {
		err := f.Status().Unready
		return err != nil && strings.Contains(err.Error(), text)
	})
}

// awaitChanges checks that exactly these changes arrive, in any order.
func (f *recordingWatcher) awaitChanges(want ...string) {
	f.t.Helper()
	f.await(strings.Join(want, ", "), func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return len(f.changes) >= len(want)
	})
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Equal(slices.Sorted(slices.Values(f.changes)), slices.Sorted(slices.Values(want))) {
		f.t.Fatalf("changes: %q, want %q", f.changes, want)
	}
	f.changes = nil
}

// An intercept reports whether it answered a request in the API server's place.
type intercept func(http.ResponseWriter, *http.Request) bool

// A faultProxy stands between a watcher and an API server.
type faultProxy struct {
	config    *rest.Config
	intercept atomic.Pointer[intercept]
	server    *httptest.Server
}

func newFaultProxy(t *testing.T, cfg *rest.Config) *faultProxy {
	t.Helper()
	target, err := url.Parse(cfg.Host)
	if err != nil {
		t.Fatal(err)
	}
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.FlushInterval, forward.ErrorLog = -1, slog.NewLogLogger(slog.DiscardHandler, 0)
	if forward.Transport, err = rest.TransportFor(cfg); err != nil {
		t.Fatal(err)
	}
	p := &faultProxy{}
	p.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if f := *p.intercept.Load(); f == nil || !f(w, r) {
			forward.ServeHTTP(w, r)
		}
	}))
	p.set(nil)
	t.Cleanup(p.server.Close)
	p.config = &rest.Config{Host: p.server.URL}
	return p
}

func (p *faultProxy) set(f intercept) { p.intercept.Store(&f) }

// hold blocks a request until release closes, and reports whether its client gave up first.
func hold(ctx context.Context, release <-chan struct{}) bool {
	select {
	case <-release:
		return false
	case <-ctx.Done():
		return true
	}
}
