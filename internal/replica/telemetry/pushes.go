package telemetry

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// Pushes returns History as the admin API gives it. Ages stand in for times, so that the samples
// of replicas line up even if their clocks do not.
func (r *Recorder) Pushes() *ambitv1.PushesResponse {
	out, history, now := &ambitv1.PushesResponse{Bounds: slices.Clone(latencyBounds[:])}, r.History(), time.Now()
	for i := range history {
		s := &history[i]
		sample := &ambitv1.PushesResponse_Sample{
			Age: durationpb.New(now.Sub(s.End)), Span: durationpb.New(s.Span),
			Events: s.Events, IrrelevantEvents: s.Irrelevant, Responses: s.Responses, Bytes: s.Bytes,
		}
		for stage := range NumStages {
			counts := s.Latency[stage][:]
			for len(counts) > 0 && counts[len(counts)-1] == 0 {
				counts = counts[:len(counts)-1]
			}
			sample.Latency = append(sample.Latency, &ambitv1.PushesResponse_Histogram{Counts: counts})
		}
		out.Samples = append(out.Samples, sample)
	}
	return out
}

// AddBuckets merges counts by another replica's bounds, which may be of another release. Each
// goes to the bucket that holds its upper bound.
func (d *Distribution) AddBuckets(bounds []int64, counts []uint32) {
	for i, n := range counts {
		own := len(latencyBounds)
		if i < len(bounds) {
			own, _ = slices.BinarySearch(latencyBounds[:], bounds[i])
		}
		d[own] += n
	}
}
