// Package metrics sets up OpenTelemetry instruments, and serves them to Prometheus.
package metrics

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/attribute"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	"golang.org/x/time/rate"
)

// Scope is the instrumentation scope of ambit's metrics and traces.
const Scope = "github.com/ambit-mesh/ambit"

// Handler serves Go's metrics, the process's and those that register makes. target_info
// describes target, unless that is nil. To save memory, nothing is set up until the first scrape.
func Handler(log *slog.Logger, register func(*Set) error, target *resource.Resource, opts ...otelprometheus.Option) http.Handler {
	handler := sync.OnceValues(func() (http.Handler, error) {
		registry := prometheus.NewRegistry()
		registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		if target == nil {
			opts = append(opts, otelprometheus.WithoutTargetInfo())
		}
		reader, err := otelprometheus.New(append(opts, otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo())...)
		if err == nil {
			err = register(NewSet(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader), sdkmetric.WithResource(target))))
		}
		return promhttp.HandlerFor(shared(registry), promhttp.HandlerOpts{
			DisableCompression: true, // a scrape is about 30 kB, and a compressor takes a megabyte
			ErrorHandling:      promhttp.ContinueOnError,
			ErrorLog:           &errorLog{log, rate.Sometimes{Interval: time.Minute}},
		}), err
	})
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if h, err := handler(); err != nil {
			http.Error(w, "cannot set up metrics: "+err.Error(), http.StatusInternalServerError)
		} else {
			h.ServeHTTP(w, req)
		}
	})
}

// An errorLog logs now and then, since a scrape that is given up fails once for each metric.
type errorLog struct {
	log       *slog.Logger
	sometimes rate.Sometimes
}

func (l *errorLog) Println(v ...any) {
	l.sometimes.Do(func() { l.log.Warn("a scrape failed", "error", strings.TrimSpace(fmt.Sprintln(v...))) })
}

// A Set is counters and gauges that one callback observes together.
type Set struct {
	meter metric.Meter
	all   []metric.Observable
	err   error
}

// NewSet returns an empty Set.
func NewSet(provider metric.MeterProvider) *Set { return &Set{meter: provider.Meter(Scope)} }

// Counter adds a counter. OnCollect returns any error.
func (s *Set) Counter(name, unit, help string) metric.Float64Observable {
	return s.add(s.meter.Float64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(help)))
}

// Gauge adds a gauge. OnCollect returns any error.
func (s *Set) Gauge(name, unit, help string) metric.Float64Observable {
	return s.add(s.meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(help)))
}

func (s *Set) add(m metric.Float64Observable, err error) metric.Float64Observable {
	s.all, s.err = append(s.all, m), errors.Join(s.err, err)
	return m
}

// Observe records one value of an instrument. labels alternates names and values.
type Observe func(m metric.Float64Observable, value float64, labels ...string)

// OnCollect has collect called at each collection. It comes after the last instrument is added.
func (s *Set) OnCollect(collect func(Observe)) error {
	_, err := s.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		collect(func(m metric.Float64Observable, value float64, labels ...string) {
			var attributes []attribute.KeyValue
			for i := 0; i < len(labels); i += 2 {
				attributes = append(attributes, attribute.String(labels[i], labels[i+1]))
			}
			o.ObserveFloat64(m, value, metric.WithAttributes(attributes...))
		})
		return nil
	}, s.all...)
	return errors.Join(s.err, err)
}
