package watcher

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

const (
	// remoteWait is the longest that Doubts waits for the remote clusters that seem well.
	remoteWait = 500 * time.Millisecond
	// maxPasses bounds the confirmations that end one doubt, while new callers keep joining it.
	maxPasses = 3
)

// A Doubt says that the batches may be older than a remote cluster was at some moment. While
// it lasts, they have no change of that cluster, since one could be older still.
type Doubt struct {
	ID string
	// Read says that the cluster has facts in force, and so a known Network.
	Read    bool
	Network string
	// Changed returns when a batch last had a change of the cluster, or else when it was added. It never waits.
	Changed func() time.Time
	// Ended is closed once the batches have caught up, or the cluster has left.
	Ended <-chan struct{}
}

type doubt struct {
	// since is the latest moment that it is about.
	since time.Time
	ended chan struct{}
}

// Doubts is Confirm for the remote clusters, and must follow it. It never fails, and waits only
// briefly: it returns the clusters that could not be confirmed.
func (w *Watcher) Doubts(ctx context.Context, since time.Time) (doubts []Doubt) {
	m := w.remotes
	if m == nil {
		return nil
	}
	m.reconcile()
	ctx, cancel := context.WithTimeout(ctx, remoteWait)
	defer cancel()
	for r, well := range m.ask(since) {
		if !well || m.confirmSource(ctx, r, since) != nil || !m.awaitHandled(ctx, r) {
			doubts = append(doubts, m.doubt(r, since))
		}
	}
	return doubts
}

// AskRemotes starts what Doubts will wait for, so that it runs beside Confirm.
func (w *Watcher) AskRemotes(since time.Time) {
	if w.remotes != nil {
		w.remotes.ask(since)
	}
}

// ask starts to confirm all remotes at once, and says of each whether it is worth waiting for.
func (m *remotes) ask(since time.Time) map[*remote]bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	well := make(map[*remote]bool, len(m.byID))
	for _, r := range m.byID {
		if well[r] = r.doubt == nil && (r.active == nil || r.active.source.Unconfirmed() == nil); well[r] && r.active != nil {
			r.active.source.Ask(since)
		}
	}
	return well
}

// DoubtEnded receives after a Doubt has ended.
func (w *Watcher) DoubtEnded() <-chan struct{} {
	if w.remotes == nil {
		return nil
	}
	return w.remotes.doubtEnded
}

// ConfirmRemote is Confirm for one remote cluster.
func (w *Watcher) ConfirmRemote(ctx context.Context, id string, since time.Time) error {
	var r *remote
	m := w.remotes
	if m != nil {
		m.locked(func() { r = m.byID[id] })
	}
	if r == nil {
		return fmt.Errorf("there is no cluster %s", id)
	} else if err := m.confirmSource(ctx, r, since); err != nil {
		return fmt.Errorf("the cluster %s: %w", id, err)
	} else if !m.awaitHandled(ctx, r) {
		return ctx.Err()
	}
	return nil
}

var errNeverRead = errors.New("it has not been read")

// confirmSource returns nil once a remote's store is at least as new as the cluster was at a moment.
func (m *remotes) confirmSource(ctx context.Context, r *remote, since time.Time) (err error) {
	var active *connection
	m.locked(func() {
		if active = r.active; active == nil && !r.leaving && !errors.Is(r.refusal, errTooMany) {
			err = errNeverRead
		}
	})
	if active == nil {
		return err
	}
	return active.source.Confirm(ctx, since)
}

// awaitHandled reports whether the batches have had all that a remote's store holds now, before ctx ends.
func (m *remotes) awaitHandled(ctx context.Context, r *remote) bool {
	var awaited *store.Store
	for batch := uint64(0); ; {
		var current *store.Store
		if m.locked(func() { current = r.store }); current != awaited {
			awaited, batch = current, current.LastBatch()
		}
		if awaited == nil || awaited.IsDone(batch) {
			return true
		} else if !pause.For(ctx, time.Millisecond) {
			return false
		}
	}
}

// doubt holds back a remote's changes until it has been confirmed.
func (m *remotes) doubt(r *remote, since time.Time) Doubt {
	m.mu.Lock()
	defer m.mu.Unlock()
	if r.doubt == nil {
		d, ctx := &doubt{since: since, ended: make(chan struct{})}, m.ctx
		if r.doubt, r.holds = d, r.holds+1; ctx != nil {
			m.tasks.Go(func() { m.resolve(ctx, r, d) })
		}
	} else if since.After(r.doubt.since) {
		r.doubt.since = since
	}
	out := Doubt{ID: r.id, Changed: func() time.Time { return *r.changed.Load() }, Ended: r.doubt.ended}
	if out.Read = r.active != nil; out.Read {
		out.Network = r.active.source.Network()
	}
	return out
}

func (m *remotes) resolve(ctx context.Context, r *remote, d *doubt) {
	for passes, resolved := 0, false; !resolved; {
		var since time.Time
		m.locked(func() { since = d.since })
		// A connection that is replaced meanwhile never answers.
		attempt, cancel := context.WithTimeout(ctx, 10*time.Second)
		err := m.confirmSource(attempt, r, since)
		if cancel(); err != nil {
			if !pause.For(ctx, 250*time.Millisecond) {
				return
			}
			continue
		}
		m.locked(func() {
			passes++
			if resolved = !d.since.After(since) || passes == maxPasses; resolved {
				r.doubt, r.holds = nil, r.holds-1
			}
		})
	}
	if m.local.Wake(); m.awaitHandled(ctx, r) {
		close(d.ended)
		select {
		case m.doubtEnded <- struct{}{}:
		default:
		}
	}
}
