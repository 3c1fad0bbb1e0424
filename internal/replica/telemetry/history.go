package telemetry

import (
	"slices"
	"sync"
	"time"
)

// maxSamples is five minutes.
const maxSamples = 300

// A Sample is what happened in about one second.
type Sample struct {
	// End is when it was taken, and Span the time since the one before.
	End  time.Time
	Span time.Duration
	Counts
	Latency [NumStages]Distribution
}

// Counts are of watch events, those of them that changed nothing, responses and their bytes.
type Counts struct {
	Events, Irrelevant, Responses, Bytes uint64
}

type history struct {
	mu      sync.Mutex
	samples ring[Sample]
	// totals has the counters as of the last sample. Its buckets wrap, which their differences survive.
	totals Sample
}

func (r *Recorder) sample() {
	watch, sent := r.Source.Watch(), r.Source.Sent()
	now := Sample{End: time.Now(), Counts: Counts{watch.Events, watch.Irrelevant, sent.Responses, sent.Bytes}}
	h := &r.history
	h.mu.Lock()
	defer h.mu.Unlock()
	was := &h.totals
	s := Sample{End: now.End, Span: now.End.Sub(was.End), Counts: Counts{
		now.Events - was.Events, now.Irrelevant - was.Irrelevant, now.Responses - was.Responses, now.Bytes - was.Bytes,
	}}
	for stage := range NumStages {
		for i := range maxBuckets {
			now.Latency[stage][i] = uint32(r.latency[stage].counts[i].Load())
			s.Latency[stage][i] = now.Latency[stage][i] - was.Latency[stage][i]
		}
	}
	if !was.End.IsZero() {
		h.samples.push(s)
	}
	h.totals = now
}

// History returns the samples of the last five minutes, oldest first.
func (r *Recorder) History() []Sample {
	r.history.mu.Lock()
	defer r.history.mu.Unlock()
	return r.history.samples.all()
}

// A ring keeps the latest values, up to a limit.
type ring[T any] struct {
	limit, oldest int
	values        []T
}

func (r *ring[T]) push(v T) {
	if len(r.values) < r.limit {
		r.values = append(r.values, v)
		return
	}
	r.values[r.oldest], r.oldest = v, (r.oldest+1)%r.limit
}

func (r *ring[T]) all() []T { return slices.Concat(r.values[r.oldest:], r.values[:r.oldest]) }
