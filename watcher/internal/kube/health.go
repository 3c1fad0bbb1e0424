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

// doubtPeriod is how long a refusal or an absence must last to be believed, when
// nothing better can confirm it.
const doubtPeriod = 30 * time.Second

// A state is the health of one feed. It is safe for concurrent use.
type state struct {
	kind *kinds.Kind
	// namespace is empty if the kind is read in all of them.
	namespace string
	log       *slog.Logger
	// synced closes once the kind is listed and watched, or known to have no CRD.
	synced chan struct{}

	mu      sync.Mutex
	restart context.CancelFunc
	// current is when the facts were last known to be current.
	current time.Time
	// silentSince moves with current, as a list advances, and while the API server is away.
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
// So a 403 is believed only if the API server was seen ready before it.
type refusal struct {
	since           time.Time
	ready, believed bool
}

func newState(k *kinds.Kind, namespace string, log *slog.Logger) *state {
	return &state{kind: k, namespace: namespace, log: log, synced: make(chan struct{}), restart: func() {}, refusals: map[string]*refusal{}}
}

func (s *state) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *state) hasSynced() bool {
	select {
	case <-s.synced:
		return true
	default:
		return false
	}
}

func (s *state) begin(restart context.CancelFunc) { s.locked(func() { s.restart = restart }) }

// abandon ends the feed's requests, so that it lists again.
func (s *state) abandon() { s.locked(func() { s.restart() }) }

// excuse starts the count of silence again.
func (s *state) excuse() { s.locked(func() { s.silentSince = time.Now() }) }

// silence is how long nothing has arrived while the API server answered.
func (s *state) silence() (d time.Duration) {
	s.locked(func() { d = time.Since(s.silentSince) })
	return d
}

// progressed records a part of a list.
func (s *state) progressed() { s.excuse() }

// heard records a sign of life from a watch.
func (s *state) heard() { s.locked(s.markCurrent) }

func (s *state) markCurrent() {
	s.current = time.Now()
	s.silentSince, s.failure, s.failingSince = s.current, nil, time.Time{}
}

func (s *state) markListed() {
	if s.stale {
		s.log.Info("a stale kind is current again", "resource", s.kind.String())
	}
	s.stale = false
	delete(s.refusals, "list")
	s.markCurrent()
}

func (s *state) markWatching() {
	s.failure = nil
	delete(s.refusals, "watch")
	if !s.hasSynced() {
		close(s.synced)
	}
}

func (s *state) listed()   { s.locked(s.markListed) }
func (s *state) watching() { s.locked(s.markWatching) }

// absent records that the kind has no CRD, and so no objects.
func (s *state) absent() {
	s.locked(func() {
		s.markListed()
		s.markWatching()
	})
}

func (s *state) failed(err error) {
	s.locked(func() {
		if s.failingSince.IsZero() {
			s.failingSince, s.warned = time.Now(), false
		}
		s.failure = err
	})
}

func (s *state) allowed(verb string) { s.locked(func() { delete(s.refusals, verb) }) }

// forbidden records a 403, and whether the API server was ready just after it.
func (s *state) forbidden(verb string, ready bool) {
	s.locked(func() {
		r := cmp.Or(s.refusals[verb], &refusal{since: time.Now()})
		s.refusals[verb] = r
		if !r.believed && (r.ready || time.Since(r.since) > doubtPeriod) {
			r.believed = true
			s.log.Error("RBAC forbids a read that ambit needs; it is unready until that is granted", "permission", s.permission(verb))
		}
		r.ready = ready
	})
}

func (s *state) permission(verb string) string {
	text := fmt.Sprintf("%s %s in API group %q", verb, s.kind.Resource, s.kind.Group)
	if s.namespace != "" {
		text += fmt.Sprintf(" in namespace %q", s.namespace)
	}
	return text
}

// warnIfFailing logs, once, a failure that has not passed by itself and has no message of its own.
func (s *state) warnIfFailing() {
	s.locked(func() {
		lasted := min(time.Since(s.failingSince), time.Since(s.silentSince))
		if s.failure != nil && !s.warned && len(s.refusals) == 0 && lasted > 10*time.Second {
			s.warned = true
			s.log.Warn("cannot read a kind; retrying", "resource", s.kind.String(), "error", s.failure)
		}
	})
}

// restartIfSilent abandons the feed's requests, so that it lists again.
func (s *state) restartIfSilent(limit time.Duration) {
	s.locked(func() {
		if time.Since(s.silentSince) < limit {
			return
		}
		if s.hasSynced() && !s.stale {
			s.stale = true
			s.log.Warn("a watch has gone silent; unready until its kind is listed again", "resource", s.kind.String(), "after", limit, "error", s.failure)
		}
		s.silentSince = time.Now()
		s.restart()
	})
}

// health leaves Unready nil for a kind that merely has not synced yet.
func (s *state) health() store.Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	var h store.Status
	if s.failure != nil {
		h.Degraded = fmt.Errorf("cannot read %s: %w", s.kind, s.failure)
		h.Staleness = time.Since(s.failingSince)
	}
	if s.stale {
		h.Staleness = time.Since(s.current)
		h.Unready = fmt.Errorf("%s are stale: nothing has arrived for %v, and they have not been listed again yet", s.kind, h.Staleness.Round(time.Second))
	}
	var missing []string
	for _, verb := range slices.Sorted(maps.Keys(s.refusals)) {
		if s.refusals[verb].believed {
			missing = append(missing, s.permission(verb))
		}
	}
	if len(missing) > 0 {
		h.Cause, h.Unready = store.Forbidden, fmt.Errorf("forbidden: ambit needs permission to %s", strings.Join(missing, " and to "))
	}
	return h
}
