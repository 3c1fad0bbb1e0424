package churn

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"time"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"sync"

	"github.com/ambit-mesh/ambit/bench/churn/internal/scrub"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// RecordOptions configure Record. The zero value records until its context ends.
type RecordOptions struct {
	// Duration counts from when the initial state has been read.
	Duration time.Duration
	// Anonymize replaces names, labels and public addresses, under a key that is then forgotten.
	Anonymize bool
	// Progress, if set, is called after each flush, about once a second.
	Progress func(Recorded)
	// Log receives trouble that the recording outlasts. The default is slog.Default.
	Log *slog.Logger
}

// Recorded says how much of a recording has been written.
type Recorded struct {
	// Started says that the initial state is complete.
	Started bool
	// Objects counts the entries of the initial state, and Changes those after it.
	Objects, Changes int
	Elapsed          time.Duration
	Bytes            int64
}

// Record writes a cluster's state and then its changes to out, for Open to read.
// It needs list and watch on every kind that ambit reads, unless the kind's CRD
// is missing. Ending ctx completes the recording, as does reaching the size that
// Open can hold. After an error, what was written reads as cut off.
func Record(ctx context.Context, config *rest.Config, out io.Writer, opts RecordOptions) (Recorded, error) {
	opts.Log = cmp.Or(opts.Log, slog.Default())
	config = dynamic.ConfigFor(config)
	config.Timeout, config.QPS, config.WarningHandler = 0, -1, rest.NoWarnings{} // a timeout would cut watches
	client, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return Recorded{}, err
	}
	w, scrubber := newWriter(out, opts.Anonymize, maxWeight), scrub.New(opts.Anonymize)

	recording, stop := context.WithCancelCause(ctx)
	var recorders sync.WaitGroup
	synced := make(chan struct{}, len(kinds.All))
	for _, k := range kinds.All {
		r := &recorder{kind: k, client: client, scrubber: scrubber, out: w, log: opts.Log, synced: synced, abort: stop, recorded: map[fact.Key]*scrubbed{}}
		recorders.Go(func() { stop(r.run(recording)) })
	}
	stop(keepTime(recording, w, synced, opts))
	recorders.Wait()
	if err = context.Cause(recording); errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx)) {
		err = nil
	}
	stats, flushErr := w.flush()
	switch {
	case !stats.Started:
		return stats, cmp.Or(err, flushErr, errors.New("stopped before the cluster's state had been read"))
	case errors.Is(err, errFull):
		opts.Log.Warn("stopping early", "reason", err)
	case err != nil:
		return stats, err
	}
	if err := w.write(entry{Op: opEnd}); err != nil {
		return stats, err
	}
	return w.flush()
}

// keepTime writes the start mark when every kind has synced, and flushes until the recording is over.
func keepTime(ctx context.Context, w *writer, synced <-chan struct{}, opts RecordOptions) error {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	var over <-chan time.Time
	for waiting := len(kinds.All); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-over:
			return nil
		case <-tick.C:
		case <-synced:
			if waiting--; waiting > 0 {
				continue
			}
			if err := w.write(entry{Op: opStart}); err != nil {
				return err
			}
			if opts.Duration > 0 {
				over = time.After(opts.Duration)
			}
		}
		stats, err := w.flush()
		if err != nil {
			return err
		}
		if opts.Progress != nil {
			opts.Progress(stats)
		}
	}
}
