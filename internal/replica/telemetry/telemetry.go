// Package telemetry measures a replica, for Prometheus, OTLP and the dashboard.
//
// The serving path only adds to atomic counters. Everything else is read from
// the replica when somebody asks, apart from one sample of those counters each
// second, for the dashboard's charts and its verdict.
package telemetry

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/internal/replica/ca"
	"github.com/ambit-mesh/ambit/internal/replica/controllers"
	"github.com/ambit-mesh/ambit/internal/replica/webhook"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/server"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A Stage is one part of a change's path from the watch event to a client's answer.
type Stage int

// The stages, in order. Total spans the others.
const (
	Debounce Stage = iota
	Compute
	Queue
	Ack
	Total
	NumStages
)

func (s Stage) String() string {
	return [...]string{"debounce", "compute", "queue", "ack", "total"}[s]
}

// A Source is the replica that is measured. Any goroutine may call its functions.
type Source struct {
	Ready         func() error
	Watch         func() watcher.Status
	Remotes       func() []watcher.RemoteStatus
	Cache         func() cache.Stats
	Sent          func() server.Stats
	Streams       func() []server.Stream
	Nodes         func() []*ambitv1.Node
	Admissions    func() webhook.Stats
	Findings      func() []fact.Finding
	ServingExpiry func() time.Time
	CA            func() ca.Stats
	Controllers   func() []controllers.Stats
}

const maxCauses = 5

// A Change is a batch that made a revision.
type Change struct {
	*cache.Stamp
	// Causes are the first few of its Objects.
	Causes  []fact.Key
	Objects int
	// Rebuilt counts workloads, Changed resources that differ, and Woken clients woken at once.
	Rebuilt, Changed, Woken int
}

// A Recorder is safe for concurrent use.
type Recorder struct {
	// Source must be set before Run and Metrics are called.
	Source Source

	log            *slog.Logger
	start          time.Time
	otlp           otlpConfig
	latency        [NumStages]histogram
	rebuilt, woken histogram
	traces         *traceQueue // nil unless traces are exported

	mu      sync.Mutex
	samples ring[Sample]
	minutes ring[minute]
}

// New returns a Recorder. It logs what it cannot do of what the OTEL_* variables ask.
func New(log *slog.Logger) *Recorder {
	otlp, err := readOTLP(os.Getenv)
	if err != nil {
		log.Warn("ignoring part of the OTEL_* variables", "error", err)
	}
	r := &Recorder{log: log, start: time.Now(), otlp: otlp}
	r.samples.limit, r.minutes.limit = maxSamples, maxMinutes
	for stage := range NumStages {
		r.latency[stage].bounds, r.latency[stage].sumUnit = latencyBounds[:], us
	}
	for _, h := range []*histogram{&r.rebuilt, &r.woken} {
		h.bounds, h.sumUnit = sizeBounds, 1
	}
	if otlp.traces != off {
		r.traces = newTraceQueue(otlp.ownSampler)
	}
	return r
}

// Committed records a batch other than the first state.
func (r *Recorder) Committed(batch watcher.Batch, rebuilt int, commit cache.Commit) {
	r.rebuilt.observe(int64(rebuilt), 1)
	r.woken.observe(int64(commit.Woken), 1)
	if commit.Changed == 0 {
		return // its Stamp is that of an earlier batch
	}
	r.latency[Debounce].observe(int64(commit.Started.Sub(commit.Observed)), 1)
	r.latency[Compute].observe(int64(commit.Committed.Sub(commit.Started)), 1)

	if r.traces != nil {
		r.traces.enqueue(Change{
			Stamp: commit.Stamp, Causes: causes(batch.Changes), Objects: len(batch.Changes),
			Rebuilt: rebuilt, Changed: commit.Changed, Woken: commit.Woken,
		})
	}
}

// causes picks the objects that best name a batch. What people edit goes before
// pods and their slices, which come and go all the time.
func causes(changes []fact.Change) []fact.Key {
	keys := make([]fact.Key, 0, min(len(changes), maxCauses))
	for rank := range 3 {
		from := len(keys)
		for _, c := range changes {
			if len(keys) == maxCauses {
				break
			}
			if rankOf(c.Key.Kind) == rank {
				keys = append(keys, c.Key)
			}
		}
		slices.SortFunc(keys[from:], fact.Key.Compare)
	}
	return keys
}

func rankOf(kind fact.Kind) int {
	switch kind {
	case fact.KindPod:
		return 1
	case fact.KindEndpointSlice, fact.KindReport:
		return 2
	default:
		return 0
	}
}

// Delivered records a client's answer, once for each revision that it covers. It
// takes no lock and does not allocate.
func (r *Recorder) Delivered(d server.Delivery) {
	if len(d.Changes) == 0 {
		return
	}
	var queued, total int64
	for _, change := range d.Changes {
		q, t := int64(d.Sent.Sub(change.Committed)), int64(d.Answered.Sub(change.Observed))
		r.latency[Queue].count(q, 1)
		r.latency[Total].count(t, 1)
		queued, total = queued+q, total+t
	}
	r.latency[Queue].add(queued)
	r.latency[Total].add(total)
	r.latency[Ack].observe(int64(d.Answered.Sub(d.Sent)), len(d.Changes))
}

// Run samples, and exports over OTLP if that is asked for, until ctx ends.
func (r *Recorder) Run(ctx context.Context) {
	export := r.startOTLP(ctx)
	defer export.stop()
	var noted time.Time
	note := func(s *Sample) {
		m := r.minuteOf(s)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.minutes.push(m)
		noted = s.End
	}
	last := r.Totals()
	for note(&last); pause.For(ctx, time.Second); {
		now := r.Totals()
		if now.End.Sub(noted) >= time.Minute {
			note(&now)
		}
		r.mu.Lock()
		r.samples.push(now.Since(last))
		r.mu.Unlock()
		last = now
		if r.traces != nil {
			r.traces.flush(export.tracer, r.Source.Streams)
		}
	}
	if r.traces != nil {
		r.traces.flush(export.tracer, func() []server.Stream { return nil })
	}
}
