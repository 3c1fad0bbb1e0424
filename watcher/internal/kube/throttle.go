package kube

import (
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/ambit-mesh/ambit/internal/base/pause"
)

// maxRetryAfter bounds the wait that one response can ask for.
const maxRetryAfter = 5 * time.Minute

// A throttle holds back the requests for a path for as long as a response's
// Retry-After has asked, whichever part of the source makes them.
type throttle struct {
	next http.RoundTripper

	mu    sync.Mutex
	until map[string]time.Time
}

func newThrottle(next http.RoundTripper) http.RoundTripper {
	return &throttle{next: next, until: map[string]time.Time{}}
}

// WrappedRoundTripper lets client-go reach the connections.
func (t *throttle) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t *throttle) RoundTrip(req *http.Request) (*http.Response, error) {
	t.mu.Lock()
	until := t.until[req.URL.Path]
	t.mu.Unlock()
	if wait := time.Until(until); wait > 0 {
		if deadline, ok := req.Context().Deadline(); ok && deadline.Before(until) {
			return nil, fmt.Errorf("the API server has asked for no such request for another %v", wait.Round(time.Second))
		}
		if !pause.For(req.Context(), wait) {
			return nil, req.Context().Err()
		}
	}
	resp, err := t.next.RoundTrip(req)
	if err != nil || resp.StatusCode != http.StatusTooManyRequests && resp.StatusCode/100 != 5 {
		return resp, err
	}
	if seconds, err := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 32); err == nil {
		now := time.Now()
		t.mu.Lock()
		defer t.mu.Unlock()
		maps.DeleteFunc(t.until, func(_ string, until time.Time) bool { return until.Before(now) })
		t.until[req.URL.Path] = now.Add(min(time.Duration(seconds)*time.Second, maxRetryAfter))
	}
	return resp, nil
}
