package kube

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

// A refuser answers every request for pods with one status, and notes when they came.
type refuser struct {
	code       int
	retryAfter string
	start      time.Time

	mu              sync.Mutex
	streamed, plain []time.Duration
}

func (r *refuser) RoundTrip(req *http.Request) (*http.Response, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if at := time.Since(r.start); req.URL.Query().Has("sendInitialEvents") {
		r.streamed = append(r.streamed, at)
	} else if req.URL.Path == "/api/v1/pods" {
		r.plain = append(r.plain, at)
	}
	w := httptest.NewRecorder()
	w.Header().Set("Retry-After", r.retryAfter)
	w.WriteHeader(r.code)
	return w.Result(), nil
}

func refuseFor(t *testing.T, d time.Duration, code int, retryAfter string) (r *refuser) {
	synctest.Test(t, func(t *testing.T) {
		r = &refuser{code: code, retryAfter: retryAfter, start: time.Now()}
		s, err := New(&rest.Config{Host: "http://127.0.0.1:0", Transport: r}, store.New(store.Options{}), Options{StaleAfter: time.Hour, Log: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), d)
		defer cancel()
		s.informers[slices.IndexFunc(s.informers, func(inf *informer) bool { return inf.kind.Resource == "pods" })].run(ctx)
	})
	return r
}

func TestRetryAfterIsWaitedFor(t *testing.T) {
	for _, code := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		r := refuseFor(t, 70*time.Second, code, "30")
		if want := []time.Duration{0, 30 * time.Second, time.Minute}; !slices.Equal(r.streamed, want) || len(r.plain) > 0 {
			t.Errorf("after %d: streamed lists at %v and plain ones at %v, want %v and none", code, r.streamed, r.plain, want)
		}
	}
}

func TestAPlainListFollowsOnlyIfStreamingIsNotOffered(t *testing.T) {
	for code, want := range map[int]bool{
		http.StatusUnprocessableEntity: true, http.StatusBadRequest: true, http.StatusInternalServerError: true,
		http.StatusTooManyRequests: false, http.StatusServiceUnavailable: false, http.StatusGatewayTimeout: false,
	} {
		if r := refuseFor(t, 10*time.Second, code, ""); len(r.plain) > 0 != want || len(r.streamed) < 2 {
			t.Errorf("after %d: %d streamed lists and %d plain ones", code, len(r.streamed), len(r.plain))
		}
	}
}
