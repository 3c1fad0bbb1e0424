package telemetry

import (
	"slices"
	"time"
)

// maxSamples is five minutes.
const maxSamples = 300

// A Sample is what happened in a span of time.
type Sample struct {
	// End is when it was taken, and Span how long it covers.
	End  time.Time
	Span time.Duration
	// These count watch events, those of them that changed nothing, responses and their bytes.
	Events, Irrelevant, Responses, Bytes uint64
	Latency                              [NumStages]Distribution
}

// Totals returns a sample of all that has happened so far.
func (r *Recorder) Totals() Sample {
	watch, sent := r.Source.Watch(), r.Source.Sent()
	s := Sample{End: time.Now(), Events: watch.Events, Irrelevant: watch.Irrelevant, Responses: sent.Responses, Bytes: sent.Bytes}
	for stage := range NumStages {
		for i := range maxBuckets {
			s.Latency[stage][i] = uint32(r.latency[stage].counts[i].Load())
		}
	}
	return s
}

// Since returns what happened between two Totals. It is right even if a bucket has wrapped.
func (s Sample) Since(was Sample) Sample {
	s.Span = s.End.Sub(was.End)
	s.Events, s.Irrelevant = s.Events-was.Events, s.Irrelevant-was.Irrelevant
	s.Responses, s.Bytes = s.Responses-was.Responses, s.Bytes-was.Bytes
	for stage := range NumStages {
		for i := range maxBuckets {
			s.Latency[stage][i] -= was.Latency[stage][i]
		}
	}
	return s
}

// History returns a sample for each second of the last five minutes, oldest first.
func (r *Recorder) History() []Sample {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.samples.all()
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
