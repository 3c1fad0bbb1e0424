package watcher

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A RemoteState says how far a remote cluster has been read.
type RemoteState string

// The states of a remote cluster.
const (
	RemoteSyncing     RemoteState = "syncing"     // it is being listed for the first time
	RemoteSynced      RemoteState = "synced"      // it delivers
	RemoteStale       RemoteState = "stale"       // it has stopped, and its last facts stay in force
	RemoteUnreachable RemoteState = "unreachable" // it has never been read, and a request fails
	RemoteRefused     RemoteState = "refused"     // it has never been read, and its kubeconfig is not used
)

// RemoteStates lists them all. It must not be changed.
var RemoteStates = []RemoteState{RemoteSyncing, RemoteSynced, RemoteStale, RemoteUnreachable, RemoteRefused}

// ErrRotating is the Err of a remote cluster whose new kubeconfig has neither synced nor failed.
var ErrRotating = errors.New("its new kubeconfig has not synced yet")

// RemoteStatus is the health of a remote cluster.
type RemoteStatus struct {
	ID     string
	Secret fact.Key
	State  RemoteState
	// Err says what is wrong. A cluster that is synced has one while its new kubeconfig does not work.
	Err error
	// Age is how far its facts may lag behind it or, if it has none, the time since it was added.
	Age     time.Duration
	Network string
}

// Remotes returns the clusters that the remote Secrets name, sorted by ID. It does no I/O.
func (w *Watcher) Remotes() (all []RemoteStatus) {
	m := w.remotes
	if m == nil {
		return nil
	}
	m.locked(func() {
		for _, r := range m.byID {
			if !r.leaving {
				all = append(all, m.status(r))
			}
		}
	})
	slices.SortFunc(all, func(a, b RemoteStatus) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

// failure says why a connection, which may be nil, is not getting anywhere.
func (c *connection) failure() error {
	if c == nil {
		return nil
	}
	status := c.source.Status()
	if status.Cause == Forbidden {
		return status.Unready
	}
	return status.Degraded
}

func (m *remotes) status(r *remote) RemoteStatus {
	out := RemoteStatus{ID: r.id, Secret: r.secret, Err: cmp.Or(r.refusal, r.next.failure())}
	if r.active == nil {
		switch out.State, out.Age = RemoteUnreachable, time.Since(r.added); {
		case r.refusal != nil:
			out.State = RemoteRefused
		case out.Err == nil:
			out.State = RemoteSyncing
		}
		return out
	}
	if out.Err != nil {
		out.Err = fmt.Errorf("its new kubeconfig is not in use: %w", out.Err)
	} else if r.next != nil {
		out.Err = ErrRotating
	}
	out.State, out.Network = RemoteSynced, r.active.source.Network()
	source := r.active.source.Status()
	err := cmp.Or(source.Unready, source.Degraded, r.active.source.Unconfirmed())
	if err == nil {
		r.failingSince = time.Time{}
		return out
	}
	if began := time.Now().Add(-source.Staleness); r.failingSince.IsZero() || began.Before(r.failingSince) {
		r.failingSince = began
	}
	if out.Err != nil {
		err = fmt.Errorf("%w; %w", err, out.Err)
	}
	out.State, out.Err, out.Age = RemoteStale, err, time.Since(r.failingSince)
	return out
}

// syncing returns the clusters that the first batch is waiting for.
func (m *remotes) syncing() (ids []string) {
	m.locked(func() {
		for _, r := range m.byID {
			if !m.started && !r.leaving && m.awaited(r) {
				ids = append(ids, r.id)
			}
		}
	})
	slices.Sort(ids)
	return ids
}

// awaited reports whether the first batch waits for a cluster. A server goes on without one that
// fails, and adds it later. An inspection has no later batch, so it outwaits a failure that may pass.
func (m *remotes) awaited(r *remote) bool {
	const restart = 5 * time.Second // an API server that restarts refuses connections, and then requests
	s := m.status(r)
	return s.State == RemoteSyncing || m.opts.Inspect && s.State == RemoteUnreachable && (s.Age < restart || r.next.source.Status().Cause == "")
}

// logStates logs each cluster whose state has changed. A failure that passes at once is left out.
func (m *remotes) logStates() {
	const brief = 5 * time.Second
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, r := range m.byID {
		switch s := m.status(r); {
		case r.leaving || s.State == r.logged || s.State == RemoteSyncing || s.State == RemoteStale && s.Age < brief:
		case s.State == RemoteSynced:
			r.logged = s.State
			m.opts.Log.Info("a remote cluster is synced", "cluster", r.id, "network", s.Network)
		default:
			r.logged = s.State
			m.opts.Log.Warn("a remote cluster is not being read", "cluster", r.id, "state", s.State, "error", s.Err)
		}
	}
}
