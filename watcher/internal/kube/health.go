package kube

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ambit-mesh/ambit/watcher/internal/store"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// gracePeriod is how long a 403 or a missing CRD must last to count, when the API
// server's readiness cannot confirm it.
const gracePeriod = 30 * time.Second

// health tracks how well one informer is keeping up. It is safe for concurrent use.
type health struct {
	kind *kinds.Kind
	// namespace is empty if the kind is read in all of them.
	namespace string
	log       *slog.Logger
	// synced closes once the kind is listed and watched, or known to have no CRD.
	synced chan struct{}

	mu     sync.Mutex
	cancel context.CancelFunc
	// current is when the facts were last known to be current.
	current time.Time
	// silentSince moves with current, as a list advances, and while the API server is unavailable.
	silentSince time.Time
	stale       bool
	failure     error
	// failingSince outlasts failure until something arrives, since a watch can open and fail again.
	failingSince time.Time
	warned       bool                // of the failures since failingSince
	refusals     map[string]*refusal // by verb
}

// A refusal is a run of 403s. An API server that is starting refuses everything
// until it has loaded its roles, and that must not make every replica unready.
// So a 403 is confirmed only if the API server was seen ready before it.
type refusal struct {
	since            time.Time
	ready, confirmed bool
}

func newHealth(k *kinds.Kind, namespace string, log *slog.Logger) *health {
	return &health{kind: k, namespace: namespace, log: log, synced: make(chan struct{}), cancel: func() {}, refusals: map[string]*refusal{}}
}

func (h *health) locked(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f()
}

func (h *health) hasSynced() bool {
	select {
	case <-h.synced:
		return true
	default:
		return false
	}
}

func (h *health) setCancel(cancel context.CancelFunc) { h.locked(func() { h.cancel = cancel }) }

// cancelRequests makes the informer list again.
func (h *health) cancelRequests() { h.locked(func() { h.cancel() }) }

// resetSilence restarts the clock that makes a kind stale, without calling it current.
func (h *health) resetSilence() { h.locked(func() { h.silentSince = time.Now() }) }

// silence is how long nothing has arrived while the API server answered.
func (h *health) silence() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	return time.Since(h.silentSince)
}

// watchAlive records an event, or a watch that ended on time.
func (h *health) watchAlive() { h.locked(h.markCurrent) }

func (h *health) markCurrent() {
	h.current = time.Now()
	h.silentSince, h.failure, h.failingSince = h.current, nil, time.Time{}
}

// listed records a complete list.
func (h *health) listed() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.stale {
		h.log.Info("a stale kind is current again", "resource", h.kind.String())
	}
	h.stale = false
	delete(h.refusals, "list")
	h.markCurrent()
}

// watching records a watch that has opened.
func (h *health) watching() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failure = nil
	delete(h.refusals, "watch")
	if !h.hasSynced() {
		close(h.synced)
	}
}

func (h *health) failed(err error) {
	h.locked(func() {
		if h.failingSince.IsZero() {
			h.failingSince, h.warned = time.Now(), false
		}
		h.failure = err
	})
}

func (h *health) allowed(verb string) { h.locked(func() { delete(h.refusals, verb) }) }

// forbidden records a 403, and whether the API server was ready just after it.
func (h *health) forbidden(verb string, ready bool) {
	h.locked(func() {
		r := cmp.Or(h.refusals[verb], &refusal{since: time.Now()})
		h.refusals[verb] = r
		if !r.confirmed && (r.ready || time.Since(r.since) > gracePeriod) {
			r.confirmed = true
			h.log.Error("RBAC forbids a read that ambit needs; it is unready until that is granted", "permission", h.permission(verb))
		}
		r.ready = ready
	})
}

func (h *health) permission(verb string) string {
	text := fmt.Sprintf("%s %s in API group %q", verb, h.kind.Resource, h.kind.Group)
	if h.namespace != "" {
		text += fmt.Sprintf(" in namespace %q", h.namespace)
	}
	return text
}

// missingRights is the error that some permissions are missing.
type missingRights []string

func (m missingRights) Error() string {
	return "forbidden: ambit needs permission to " + strings.Join(m, " and to ")
}

// warnIfFailing logs, once, a failure that has not passed by itself and has no message of its own.
func (h *health) warnIfFailing() {
	h.locked(func() {
		lasted := min(time.Since(h.failingSince), time.Since(h.silentSince))
		if h.failure != nil && !h.warned && len(h.refusals) == 0 && lasted > 10*time.Second {
			h.warned = true
			h.log.Warn("cannot read a kind; retrying", "resource", h.kind.String(), "error", h.failure)
		}
	})
}

// restartIfSilent marks the kind stale and cancels its requests, so that it is listed again.
func (h *health) restartIfSilent(limit time.Duration) {
	h.locked(func() {
		if time.Since(h.silentSince) < limit {
			return
		}
		if h.hasSynced() && !h.stale {
			h.stale = true
			h.log.Warn("a watch has gone silent; unready until its kind is listed again", "resource", h.kind.String(), "after", limit, "error", h.failure)
		}
		h.silentSince = time.Now()
		h.cancel()
	})
}

// status leaves Unready nil for a kind that merely has not synced yet.
func (h *health) status() store.Status {
	h.mu.Lock()
	defer h.mu.Unlock()
	var status store.Status
	if h.failure != nil {
		status.Degraded = fmt.Errorf("cannot read %s: %w", h.kind, h.failure)
		status.Staleness = time.Since(h.failingSince)
	}
	if h.stale {
		status.Staleness = time.Since(h.current)
		status.Unready = fmt.Errorf("%s are stale: nothing has arrived for %v, and they have not been listed again yet", h.kind, status.Staleness.Round(time.Second))
	}
	var missing []string
	for _, verb := range slices.Sorted(maps.Keys(h.refusals)) {
		if h.refusals[verb].confirmed {
			missing = append(missing, h.permission(verb))
		}
	}
	if len(missing) > 0 {
		status.Cause, status.Unready = store.Forbidden, missingRights(missing)
	}
	return status
}
