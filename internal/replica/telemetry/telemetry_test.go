package telemetry

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/replica/ca"
	"github.com/ambit-mesh/ambit/server"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

func newRecorder(t testing.TB) *Recorder {
	t.Setenv("OTEL_SDK_DISABLED", "true")
	return New(slog.New(slog.DiscardHandler))
}

var onePod = watcher.Batch{Changes: []fact.Change{{Key: fact.Key{Kind: fact.KindPod, Namespace: "shop", Name: "web"}}}}

// delivery returns a push of n revisions that took 2 ms to debounce, 7 to compute, 45 in the queue and 180 to be answered.
func delivery(n int) server.Delivery {
	start := time.Now()
	at := func(ms time.Duration) time.Time { return start.Add(ms * time.Millisecond) }
	d := server.Delivery{Sent: at(54), Answered: at(234)}
	for i := range n {
		d.Changes = append(d.Changes, &cache.Stamp{Revision: uint64(i + 2), Observed: start, Started: at(2), Committed: at(9)})
	}
	return d
}

func TestEachStageHasItsOwnDelay(t *testing.T) {
	r, d := newRecorder(t), delivery(3)
	for _, stamp := range d.Changes {
		r.Committed(onePod, 1, cache.Commit{Stamp: stamp, Changed: 1})
	}
	r.Committed(onePod, 1, cache.Commit{Stamp: d.Changes[2]}) // it changed nothing
	r.Delivered(d)
	r.Delivered(d)
	r.Delivered(delivery(0)) // a first state

	scopes, err := producer{r}.Produce(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, p := range scopes[0].Metrics[0].Data.(metricdata.Histogram[float64]).DataPoints {
		stage, _ := p.Attributes.Value("stage")
		for i, n := range p.BucketCounts {
			if n > 0 {
				got = append(got, fmt.Sprintf("%s: %d of mean %.4f, up to %v", stage.AsString(), n, p.Sum/float64(p.Count), p.Bounds[i]))
			}
		}
	}
	want := []string{
		"debounce: 3 of mean 0.0020, up to 0.002",
		"compute: 3 of mean 0.0070, up to 0.0075",
		"queue: 6 of mean 0.0450, up to 0.05",
		"ack: 6 of mean 0.1800, up to 0.2",
		"total: 6 of mean 0.2340, up to 0.25",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestQuantilesAreClose(t *testing.T) {
	for top := 1 * ms; top <= 500*ms; top += top / 7 {
		var d Distribution
		h := histogram{bounds: latencyBounds[:]}
		for i := range int64(1000) {
			h.count(top*(i+1)/1000, 1)
		}
		for i := range d {
			d[i] = uint32(h.counts[i].Load())
		}
		for _, q := range []float64{.5, .99} {
			if got, want := d.Quantile(q), time.Duration(q*float64(top)); math.Abs(float64(got)/float64(want)-1) > .45 {
				t.Errorf("quantile %v: got %v, want about %v", q, got, want)
			}
		}
	}
	if got := (&Distribution{maxBuckets - 1: 1}).Quantile(.5); got != time.Minute {
		t.Errorf("past the last bound: got %v, want that bound", got)
	}
}

func TestDeliveredDoesNotAllocate(t *testing.T) {
	r, d := newRecorder(t), delivery(20)
	if n := testing.AllocsPerRun(100, func() { r.Delivered(d) }); n != 0 {
		t.Errorf("got %v allocations", n)
	}
}

func BenchmarkDelivered(b *testing.B) {
	for _, pairs := range []int{1, 20} {
		b.Run(fmt.Sprint(pairs, "-changes"), func(b *testing.B) {
			r, d := newRecorder(b), delivery(pairs)
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					r.Delivered(d)
				}
			})
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*pairs), "ns/pair")
		})
	}
}

func TestHistoryIsBounded(t *testing.T) {
	r := newRecorder(t)
	r.Source.Watch, r.Source.Sent = func() watcher.Status { return watcher.Status{} }, func() server.Stats { return server.Stats{} }
	r.Source.CA = func() ca.Stats { return ca.Stats{} }
	r.latency[Total].counts[3].Store(math.MaxUint32)
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go r.Run(ctx)
		time.Sleep(10*time.Minute + time.Second/2)
		r.latency[Total].counts[3].Add(7)
		time.Sleep(time.Second)
	})
	history := r.History()
	if n := len(history); n != maxSamples || history[n-1].Latency[Total].Count() != 7 || history[n-2].Latency[Total].Count() != 0 {
		t.Errorf("got %d samples, want %d with 7 observations in the last alone", n, maxSamples)
	}
}

func TestCausesPutEditsBeforeChurn(t *testing.T) {
	var changes []fact.Change
	for i := range 20 {
		changes = append(changes, fact.Change{Key: fact.Key{Kind: fact.KindPod, Name: fmt.Sprint(i)}})
	}
	policy := fact.Key{Kind: fact.KindAuthorizationPolicy, Name: "deny"}
	if got := causes(append(changes, fact.Change{Key: policy})); len(got) != maxCauses || got[0] != policy {
		t.Errorf("got %v", got)
	}
}

func TestTracesAreSampledAndDoNotWaitForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spans := tracetest.NewSpanRecorder()
		tracer := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans), sdktrace.WithSampler(sdktrace.AlwaysSample())).Tracer("")
		stuck := func() []server.Stream { return []server.Stream{{}} }
		q := newTraceQueue(false)
		for _, stamp := range delivery(100).Changes {
			q.enqueue(Change{Stamp: stamp})
		}
		if q.flush(tracer, stuck); len(spans.Ended()) > 0 {
			t.Fatal("a trace did not wait for its client")
		}
		time.Sleep(traceTimeout + time.Second)
		q.flush(tracer, stuck)
		roots := 0
		for _, s := range spans.Ended() {
			if s.Name() == "push" && s.Status().Description == "a client has not answered" {
				roots++
			}
		}
		if roots != 10 || len(q.waiting) != 0 {
			t.Errorf("got %d traces with %d waiting, want 10 and 0", roots, len(q.waiting))
		}
	})
}

func TestOTLPVariables(t *testing.T) {
	const endpoint = "EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:1 "
	for env, want := range map[string]string{
		"":                                       "metrics= traces=",
		"SERVICE_NAME=x":                         "metrics= traces=",
		"METRICS_EXPORTER=prometheus":            "metrics= traces=",
		endpoint + "SDK_DISABLED=TRUE":           "metrics= traces=",
		endpoint:                                 "metrics=http/protobuf traces=http/protobuf",
		endpoint + "TRACES_EXPORTER=none":        "metrics=http/protobuf traces=",
		endpoint + "EXPORTER_OTLP_PROTOCOL=grpc": "metrics=grpc traces=grpc",
		"METRICS_EXPORTER=prometheus,otlp":       "metrics=http/protobuf traces=",
		"EXPORTER_OTLP_TRACES_ENDPOINT=http://127.0.0.1:1 EXPORTER_OTLP_TRACES_PROTOCOL=grpc": "metrics= traces=grpc",

		endpoint + "EXPORTER_OTLP_PROTOCOL=http/json": `OTEL_EXPORTER_OTLP_PROTOCOL is "http/json"; use grpc or http/protobuf`,
		"TRACES_EXPORTER=zipkin":                      `OTEL_TRACES_EXPORTER names the exporter "zipkin"; use otlp or none`,
		"EXPORTER_OTLP_ENDPOINT=localhost:4317":       "OTEL_EXPORTER_OTLP_ENDPOINT is not a URL such as http://collector:4318",
	} {
		values := map[string]string{}
		for pair := range strings.FieldsSeq(env) {
			name, value, _ := strings.Cut(pair, "=")
			values["OTEL_"+name] = value
		}
		c, err := readOTLP(func(name string) string { return values[name] })
		got := fmt.Sprintf("metrics=%s traces=%s", c.metrics, c.traces)
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", env, got, want)
		}
	}
}
