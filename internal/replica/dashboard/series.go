package dashboard

import (
	"time"

	"github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/replica/telemetry"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// The charts cover chartSeconds. smoothing is how many seconds make one point, and summary how many make the headline figures.
const chartSeconds, smoothing, summary = 300, 5, 60

// A point sums up some seconds of all replicas. Its counts are per second.
type point struct {
	Age        millis  `json:"age"`
	Changes    float32 `json:"changes"`
	Irrelevant float32 `json:"irrelevant"`
	Pushes     float32 `json:"pushes"`
	Bytes      float32 `json:"bytes"`
	// Latency has p50, p90 and p99 for each stage that saw anything.
	Latency map[string][3]millis `json:"latency"`
}

// A timeline has a replica's samples by their age in whole seconds.
type timeline [chartSeconds]struct {
	span                                 time.Duration
	events, irrelevant, responses, bytes uint64
	latency                              [telemetry.NumStages]telemetry.Distribution
}

// seriesOf returns a point for each second, oldest first, and one for the last minute.
func seriesOf(answers []status.Answer[*ambitv1.PushesResponse]) (series []point, minute point) {
	timelines, oldest := make([]timeline, len(answers)), -1
	for i, a := range answers {
		for _, s := range a.Value.GetSamples() {
			age := int(s.GetAge().AsDuration() / time.Second)
			if age < 0 || age >= chartSeconds {
				continue
			}
			second := &timelines[i][age]
			second.span, oldest = second.span+s.GetSpan().AsDuration(), max(oldest, age)
			second.events, second.irrelevant = second.events+s.GetEvents(), second.irrelevant+s.GetIrrelevantEvents()
			second.responses, second.bytes = second.responses+s.GetResponses(), second.bytes+s.GetBytes()
			for stage, h := range s.GetLatency()[:min(len(s.GetLatency()), len(second.latency))] {
				second.latency[stage].AddBuckets(a.Value.GetBounds(), h.GetCounts())
			}
		}
	}
	series = []point{}
	for age := oldest; age >= 0; age-- {
		series = append(series, pointOf(timelines, age, smoothing))
	}
	return series, pointOf(timelines, 0, summary)
}

// pointOf takes percentiles of the replicas' buckets added up. Pushes add up too, but every
// replica sees every change.
func pointOf(timelines []timeline, age, seconds int) point {
	p := point{Age: millisOf(time.Duration(age) * time.Second), Latency: map[string][3]millis{}}
	var latency [telemetry.NumStages]telemetry.Distribution
	for i := range timelines {
		var span, events, irrelevant, responses, bytes float32
		for at := age; at < min(age+seconds, chartSeconds); at++ {
			s := &timelines[i][at]
			span, events, irrelevant = span+float32(s.span.Seconds()), events+float32(s.events), irrelevant+float32(s.irrelevant)
			responses, bytes = responses+float32(s.responses), bytes+float32(s.bytes)
			for stage := range latency {
				latency[stage].Add(&s.latency[stage])
			}
		}
		if span > 0 {
			p.Changes, p.Irrelevant = max(p.Changes, (events-irrelevant)/span), max(p.Irrelevant, irrelevant/span)
			p.Pushes, p.Bytes = p.Pushes+responses/span, p.Bytes+bytes/span
		}
	}
	for stage := range telemetry.NumStages {
		if d := &latency[stage]; d.Count() > 0 {
			p.Latency[stage.String()] = [3]millis{millisOf(d.Quantile(.5)), millisOf(d.Quantile(.9)), millisOf(d.Quantile(.99))}
		}
	}
	return p
}
