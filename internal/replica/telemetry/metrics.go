package telemetry

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/attribute"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/sdk/instrumentation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/cache/ztunnel"
	"github.com/ambit-mesh/ambit/internal/analysis/status"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

const scope = "github.com/ambit-mesh/ambit"

// Metrics returns the handler for Prometheus. It sets nothing up until the first scrape.
func (r *Recorder) Metrics() http.Handler {
	handler := sync.OnceValues(r.prometheus)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if h, err := handler(); err != nil {
			http.Error(w, "cannot set up metrics: "+err.Error(), http.StatusInternalServerError)
		} else {
			h.ServeHTTP(w, req)
		}
	})
}

func (r *Recorder) prometheus() (http.Handler, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	reader, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithProducer(producer{r}), otelprometheus.WithoutScopeInfo())
	if err != nil {
		return nil, err
	}
	if err := r.register(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader), sdkmetric.WithResource(identity()))); err != nil {
		return nil, err
	}
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		MaxRequestsInFlight: 8,
		DisableCompression:  true, // a scrape is about 30 kB, and a compressor takes a megabyte
		ErrorHandling:       promhttp.ContinueOnError,
		ErrorLog:            slog.NewLogLogger(r.log.Handler(), slog.LevelWarn),
	}), nil
}

// register makes the counters and gauges, which are read from the source at each collection.
func (r *Recorder) register(provider metric.MeterProvider) error {
	meter := provider.Meter(scope)
	var all []metric.Observable
	var errs []error
	counter := func(name, unit, help string) metric.Float64Observable {
		c, err := meter.Float64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(help))
		all, errs = append(all, c), append(errs, err)
		return c
	}
	gauge := func(name, unit, help string) metric.Float64Observable {
		g, err := meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(help))
		all, errs = append(all, g), append(errs, err)
		return g
	}
	var (
		ready      = gauge("ambit.ready", "", "1 if the replica takes new streams.")
		oldest     = gauge("ambit.oldest_unacknowledged", "s", "Age of the oldest change that a connected client has not answered.")
		streams    = gauge("ambit.streams", "{stream}", "Open streams.")
		proxies    = gauge("ambit.proxies", "{stream}", "Open streams of proxies, by the release of ztunnel.")
		lagging    = gauge("ambit.lagging_streams", "{stream}", "Streams that have owed an answer for more than a second.")
		nacks      = counter("ambit.nacks", "{response}", "Responses that clients rejected.")
		evictions  = counter("ambit.evictions", "{stream}", "Streams closed for going past a bound.")
		unresumed  = counter("ambit.refused_resumes", "{stream}", "Streams ended because the replica could not confirm that it is current.")
		responses  = counter("ambit.sent.responses", "{response}", "Responses sent.")
		resources  = counter("ambit.sent.resources", "{resource}", "Resources sent or removed.")
		bytes      = counter("ambit.sent", "By", "Bytes of responses sent.")
		events     = counter("ambit.watch.events", "{event}", "Objects received from the source.")
		irrelevant = counter("ambit.watch.irrelevant_events", "{event}", "Objects dropped because they changed nothing that ambit reads.")
		staleness  = gauge("ambit.watch.staleness", "s", "How far the replica may be behind its source.")
		held       = gauge("ambit.resources", "{resource}", "Resources being served.")
		logBytes   = gauge("ambit.history", "By", "Changes kept for clients that are behind.")
		findings   = gauge("ambit.findings", "{finding}", "Current findings.")
		closed     = gauge("ambit.closed_findings", "{finding}", "Current findings for which ambit fails closed.")
		issued     = counter("ambit.certificates.issued", "{certificate}", "Workload certificates issued.")
		refused    = counter("ambit.certificates.refused", "{request}", "Certificate requests refused.")
		expiry     = gauge("ambit.certificate.expiry_timestamp", "s", "When a certificate expires, in Unix time, or 0 if there is none.")
	)
	_, err := meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		labelled := func(m metric.Float64Observable, key, label string, v float64) {
			o.ObserveFloat64(m, v, metric.WithAttributes(attribute.String(key, label)))
		}
		isReady := 0.0
		if r.Source.Ready() == nil {
			isReady = 1
		}
		kinds, worst, behind := map[ambitv1.Client_Kind]float64{}, time.Duration(0), 0.0
		open := r.Source.Streams()
		now := time.Now()
		releases := map[ztunnel.Release]float64{}
		for _, s := range open {
			kind := status.KindOf(s)
			if kinds[kind]++; kind == ambitv1.Client_KIND_PROXY {
				releases[s.Release]++
			}
			lag := status.Lag(s, now)
			if worst = max(worst, lag); lag > status.LaggingAfter {
				behind++
			}
		}
		sent, watch, stored, certs := r.Source.Sent(), r.Source.Watch(), r.Source.Cache(), r.Source.Certificates()
		o.ObserveFloat64(ready, isReady)
		o.ObserveFloat64(oldest, worst.Seconds())
		o.ObserveFloat64(lagging, behind)
		o.ObserveFloat64(nacks, float64(sent.Rejections))
		o.ObserveFloat64(evictions, float64(sent.Evictions))
		o.ObserveFloat64(unresumed, float64(sent.RefusedResumes))
		o.ObserveFloat64(responses, float64(sent.Responses))
		o.ObserveFloat64(resources, float64(sent.Resources))
		o.ObserveFloat64(bytes, float64(sent.Bytes))
		o.ObserveFloat64(events, float64(watch.Events))
		o.ObserveFloat64(irrelevant, float64(watch.Irrelevant))
		o.ObserveFloat64(staleness, watch.Staleness.Seconds())
		o.ObserveFloat64(logBytes, float64(stored.LogBytes))
		o.ObserveFloat64(issued, float64(certs.Issued))
		o.ObserveFloat64(refused, float64(certs.Refused))
		labelled(streams, "role", "proxy", kinds[ambitv1.Client_KIND_PROXY])
		labelled(streams, "role", "agent", kinds[ambitv1.Client_KIND_AGENT])
		labelled(streams, "role", "other", kinds[ambitv1.Client_KIND_OTHER])
		for t, n := range stored.Resources {
			labelled(held, "type", cache.Type(t).String(), float64(n))
		}
		for release, n := range releases {
			labelled(proxies, "version", release.String(), n)
		}
		codes, numClosed := map[string]float64{}, 0.0
		for _, f := range r.Source.Findings() {
			if codes[f.Code]++; f.Closed {
				numClosed++
			}
		}
		o.ObserveFloat64(closed, numClosed)
		for code, n := range codes {
			labelled(findings, "code", code, n)
		}
		for name, at := range map[string]time.Time{"serving": certs.Serving, "chain": certs.Chain, "root": certs.Root} {
			labelled(expiry, "certificate", name, float64(max(at.Unix(), 0)))
		}
		return nil
	}, all...)
	return errors.Join(append(errs, err)...)
}

// A producer exports the Recorder's own histograms.
type producer struct{ *Recorder }

func (p producer) Produce(context.Context) ([]metricdata.ScopeMetrics, error) {
	type point = metricdata.HistogramDataPoint[float64]
	describe := func(name, unit, help string, points ...point) metricdata.Metrics {
		return metricdata.Metrics{Name: name, Unit: unit, Description: help,
			Data: metricdata.Histogram[float64]{Temporality: metricdata.CumulativeTemporality, DataPoints: points}}
	}
	now := time.Now()
	var stages []point
	for stage := range NumStages {
		stages = append(stages, p.latency[stage].point(float64(time.Second), p.start, now, attribute.String("stage", stage.String())))
	}
	return []metricdata.ScopeMetrics{{Scope: instrumentation.Scope{Name: scope}, Metrics: []metricdata.Metrics{
		describe("ambit.push.latency", "s", "Time from a watch event to a client's answer, by stage.", stages...),
		describe("ambit.change.rebuilt_workloads", "{workload}", "Workloads rebuilt for one batch.", p.rebuilt.point(1, p.start, now)),
		describe("ambit.change.woken_clients", "{stream}", "Clients woken at once by one batch.", p.woken.point(1, p.start, now)),
	}}}, nil
}
