package watcher

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

// remoteWait is the longest that Doubts waits for the remote clusters that seem well.
const remoteWait = 500 * time.Millisecond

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
	// answers says that the cluster was confirmed at the last attempt, though for an earlier moment.
	// New callers then wait for the doubt to end, since by joining it they would keep it from that.
	answers bool
	ended   chan struct{}
}

// Doubts is Confirm for the remote clusters, and must follow it. It never fails, and waits only
// briefly: it returns the clusters that could not be confirmed.
func (w *Watcher) Doubts(ctx context.Context, since time.Time) (doubts []Doubt) {
	m := w.remotes
	if m == nil {
		return nil
	}
	m.reconcile()
	brief, cancel := context.WithTimeout(ctx, remoteWait)
	defer cancel()
	for r, well := range m.ask(since) {
		if !well || m.confirmSource(brief, r, since) != nil || !m.awaitHandled(brief, r) {
			doubts = append(doubts, m.doubt(r, since))
			m.awaitBatch(ctx, r)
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
		if well[r] = (r.doubt == nil || r.doubt.answers) && (r.active == nil || r.active.source.Unconfirmed() == nil); well[r] && r.active != nil {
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

// awaitBatch returns once no batch is under way that has changes of a remote from before its doubt.
func (m *remotes) awaitBatch(ctx context.Context, r *remote) {
	for {
		var waits bool
		if m.locked(func() { waits = r.inBatch && r.doubt != nil }); !waits || !pause.For(ctx, time.Millisecond) {
			return
		}
	}
}

// doubt holds back a remote's changes until it has been confirmed.
func (m *remotes) doubt(r *remote, since time.Time) Doubt {
	m.mu.Lock()
	defer m.mu.Unlock()
	if r.doubt == nil {
		d, ctx := &doubt{since: since, ended: make(chan struct{})}, m.ctx
		if r.doubt, r.holds, r.outdated = d, r.holds+1, len(r.queue) > 0; ctx != nil {
			m.tasks.Go(func() { m.resolve(ctx, r, d, m.confirmSource) })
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

// resolve ends a doubt once the remote has been confirmed for the last caller that joined it.
func (m *remotes) resolve(ctx context.Context, r *remote, d *doubt, confirm func(context.Context, *remote, time.Time) error) {
	for resolved := false; !resolved; {
		var since time.Time
		m.locked(func() { since = d.since })
		// A connection that is replaced meanwhile never answers.
		attempt, cancel := context.WithTimeout(ctx, 10*time.Second)
		err := confirm(attempt, r, since)
		cancel()
		m.locked(func() {
			d.answers = err == nil
			if resolved = d.answers && !d.since.After(since); resolved {
				r.doubt, r.holds = nil, r.holds-1
			}
		})
		if err != nil && !pause.For(ctx, 250*time.Millisecond) {
			return
		}
	}
	if m.local.Wake(); m.awaitHandled(ctx, r) {
		close(d.ended)
		select {
		case m.doubtEnded <- struct{}{}:
		default:
		}
	}
}
