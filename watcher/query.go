package watcher

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

// Reader returns the Reader that the Watcher was made with.
func (w *Watcher) Reader() fact.Reader { return w.opts.Reader }

// Facts returns the current facts of some kinds, or of all, in no order. They may
// be ahead of the latest batch.
func (w *Watcher) Facts(kinds ...fact.Kind) []fact.Change { return w.store.Facts(kinds...) }

// ErrUnreadable is the error for an object that will not come into force as it
// stands: it cannot be understood, or its revision label keeps it out of force.
var ErrUnreadable = errors.New("is not in force as it is written")

// A version is an object as its source had it.
type version struct {
	fact   fact.Fact
	target store.Target
	exists bool
}

func (w *Watcher) fetch(ctx context.Context, key fact.Key) (version, error) {
	item, exists, err := w.source.Fetch(ctx, key)
	if err != nil {
		return version{}, err
	} else if item.Err != nil {
		return version{}, fmt.Errorf("%s %w: it cannot be read, so its last good version, if there was one, stays in force: %w", key, ErrUnreadable, item.Err)
	}
	v := version{fact: item.Fact, exists: exists}
	if notes := item.Noted(); notes.Labelled {
		injectors, err := w.source.Injectors(ctx)
		v.target = store.ResolveLabel(w.opts.Reader, notes.Revision, injectors, err != nil)
	}
	return v, nil
}

// Sync reads an object from the source, and returns once that version or a later
// one has been handled in a batch. It reports whether the object exists.
func (w *Watcher) Sync(ctx context.Context, key fact.Key) (exists bool, err error) {
	// The store may skip the version that was read, so the source is asked again
	// now and then. Any of the versions will do.
	const refetchEvery, maxVersions = time.Second, 16
	var versions []version
	var fetched time.Time
	var batch uint64
	for ; batch == 0 || !w.store.IsDone(batch); time.Sleep(5 * time.Millisecond) {
		if err := ctx.Err(); err != nil {
			return false, err
		}
		if batch != 0 || !w.store.IsDone(1) { // until its kind is listed, any object seems absent
			continue
		}
		if time.Since(fetched) > refetchEvery {
			v, err := w.fetch(ctx, key)
			if err != nil {
				return false, err
			}
			versions, fetched = append(versions[max(0, len(versions)-maxVersions):], v), time.Now()
		}
		held, after := w.store.Written(key)
		for _, v := range versions {
			if fact.Equal(v.fact, held.Fact) && v.target == held.Noted().Target {
				exists, batch = v.exists, after
			}
		}
	}
	if err := w.store.Withheld(key); err != nil {
		return exists, fmt.Errorf("%s %w. %w", key, ErrUnreadable, err)
	}
	return exists, nil
}

// Injectors reads the source now. With an error it still returns those that it could read.
func (w *Watcher) Injectors(ctx context.Context) ([]fact.Injector, error) {
	return w.source.Injectors(ctx)
}
