package watcher

import (
	"context"
	"time"

	"github.com/ambit-mesh/ambit/internal/base/pause"
)

// Confirm returns nil once the batches that have been handled are at least as new as
// the source was at a moment in the past. No later batch is older. Callers share the
// reads that this takes, and the source bounds the wait.
func (w *Watcher) Confirm(ctx context.Context, since time.Time) error {
	if err := w.source.Confirm(ctx, since); err != nil {
		return err
	}
	for batch := w.store.LastBatch(); !w.store.IsDone(batch); {
		if !pause.For(ctx, time.Millisecond) {
			return ctx.Err()
		}
	}
	return nil
}

// Unconfirmed says why Confirm is failing, or is nil. It does no I/O.
func (w *Watcher) Unconfirmed() error { return w.source.Unconfirmed() }
