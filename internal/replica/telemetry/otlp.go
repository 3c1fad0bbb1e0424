package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/runtime"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/ambit-mesh/ambit/internal/base/metrics"
	"github.com/ambit-mesh/ambit/internal/base/version"
)

// shutdownTimeout bounds how long a collector can hold up a shutdown.
const shutdownTimeout = 3 * time.Second

// maxSpans bounds the queue of spans that the variables may ask for.
const maxSpans = 1 << 20

type protocol string

const (
	off      protocol = ""
	overGRPC protocol = "grpc"
	overHTTP protocol = "http/protobuf"
)

// otlpConfig is the part of the OTEL_* variables that the SDK leaves to its user.
type otlpConfig struct {
	metrics, traces protocol
	// These are the gRPC endpoints written as HOST:PORT, which the SDK would misread as URLs.
	metricsTarget, tracesTarget string
	ownSampler                  bool
	// batching overrides the variables on which the SDK would panic.
	batching []sdktrace.BatchSpanProcessorOption
}

// readOTLP always returns a usable configuration. The error lists what it leaves out.
func readOTLP(getenv func(string) string) (c otlpConfig, _ error) {
	if strings.EqualFold(getenv("OTEL_SDK_DISABLED"), "true") {
		return c, nil
	}
	c.ownSampler = getenv("OTEL_TRACES_SAMPLER") != ""
	var ignored []string
	ignore := func(format string, args ...any) {
		if text := fmt.Sprintf(format, args...); !slices.Contains(ignored, text) {
			ignored = append(ignored, text)
		}
	}
	c.metrics, c.metricsTarget = readSignal("METRICS", getenv, ignore)
	c.traces, c.tracesTarget = readSignal("TRACES", getenv, ignore)
	for _, name := range []string{"OTEL_BSP_MAX_QUEUE_SIZE", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE"} {
		if size, err := strconv.Atoi(getenv(name)); err == nil && (size < 0 || size > maxSpans) {
			ignore("%s is %d; use a size up to %d", name, size, maxSpans)
			c.batching = []sdktrace.BatchSpanProcessorOption{
				sdktrace.WithMaxQueueSize(sdktrace.DefaultMaxQueueSize), sdktrace.WithMaxExportBatchSize(sdktrace.DefaultMaxExportBatchSize),
			}
		}
	}
	if len(ignored) > 0 {
		return c, errors.New(strings.Join(ignored, "; "))
	}
	return c, nil
}

func readSignal(signal string, getenv func(string) string, ignore func(string, ...any)) (_ protocol, target string) {
	setting := func(suffix string) (name, value string) {
		if name = "OTEL_EXPORTER_OTLP_" + signal + "_" + suffix; getenv(name) == "" {
			name = "OTEL_EXPORTER_OTLP_" + suffix
		}
		return name, strings.TrimSpace(getenv(name))
	}
	endpointName, endpoint := setting("ENDPOINT")
	wanted := endpoint != ""
	if name := "OTEL_" + signal + "_EXPORTER"; getenv(name) != "" {
		wanted = false
		for exporter := range strings.SplitSeq(strings.ToLower(getenv(name)), ",") {
			switch exporter = strings.TrimSpace(exporter); {
			case exporter == "otlp":
				wanted = true
			case exporter == "", exporter == "none", exporter == "prometheus" && signal == "METRICS": // /metrics is always there
			default:
				ignore("%s names the exporter %q; use otlp or none", name, exporter)
			}
		}
	}
	if !wanted {
		return off, ""
	}
	name, value := setting("PROTOCOL")
	p := cmp.Or(protocol(strings.ToLower(value)), overHTTP)
	if p != overGRPC && p != overHTTP {
		ignore("%s is %q; use %s or %s", name, value, overGRPC, overHTTP)
		p = overHTTP
	}
	if u, err := url.Parse(endpoint); endpoint == "" || err == nil && (u.Host != "" || u.Scheme == "unix") {
		return p, ""
	}
	if u, err := url.Parse("//" + endpoint); p == overGRPC && err == nil && u.Host == endpoint && u.Port() != "" {
		return p, endpoint
	}
	// The SDK would fall back to localhost. The value is left out, since it may hold a password.
	ignore("%s is not a URL such as http://collector:4318", endpointName)
	return off, ""
}

// ownResource describes this replica. OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES override it.
func ownResource() *resource.Resource {
	host, _ := os.Hostname() // without one, the attribute is empty
	own := resource.NewSchemaless(attribute.String("service.name", "ambit"),
		attribute.String("service.version", version.String()), attribute.String("service.instance.id", host))
	merged, _ := resource.Merge(own, resource.Environment()) // only schemas can conflict, and these have none
	return merged
}

// An export holds the running OTLP pipelines.
type export struct {
	tracer    trace.Tracer
	shutdowns []func(context.Context) error
}

// startOTLP only logs a pipeline that cannot start, since the control plane must go on.
func (r *Recorder) startOTLP(ctx context.Context) *export {
	e := &export{tracer: noop.Tracer{}}
	if r.otlp.metrics == off && r.otlp.traces == off {
		return e
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { r.log.Warn("cannot export telemetry", "error", err) }))
	if err := errors.Join(e.startMetrics(ctx, r), e.startTraces(ctx, r.otlp)); err != nil {
		r.log.Warn("cannot export over OTLP", "error", err)
	} else {
		r.log.Info("exporting over OTLP", "metrics", cmp.Or(r.otlp.metrics, "off"), "traces", cmp.Or(r.otlp.traces, "off"))
	}
	return e
}

func (e *export) startMetrics(ctx context.Context, r *Recorder) (err error) {
	var exporter sdkmetric.Exporter
	switch r.otlp.metrics {
	case off:
		return nil
	case overGRPC:
		var opts []otlpmetricgrpc.Option
		if target := r.otlp.metricsTarget; target != "" {
			opts = append(opts, otlpmetricgrpc.WithEndpoint(target))
		}
		exporter, err = otlpmetricgrpc.New(ctx, opts...)
	case overHTTP:
		exporter, err = otlpmetrichttp.New(ctx)
	}
	if err != nil {
		return err
	}
	reader := sdkmetric.NewPeriodicReader(exporter, sdkmetric.WithProducer(producer{r}))
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader), sdkmetric.WithResource(ownResource()))
	e.shutdowns = append(e.shutdowns, provider.Shutdown)
	if err := runtime.Start(runtime.WithMeterProvider(provider)); err != nil {
		return err
	}
	return r.register(metrics.NewSet(provider))
}

func (e *export) startTraces(ctx context.Context, c otlpConfig) (err error) {
	var exporter sdktrace.SpanExporter
	switch c.traces {
	case off:
		return nil
	case overGRPC:
		var opts []otlptracegrpc.Option
		if c.tracesTarget != "" {
			opts = append(opts, otlptracegrpc.WithEndpoint(c.tracesTarget))
		}
		exporter, err = otlptracegrpc.New(ctx, opts...)
	case overHTTP:
		exporter, err = otlptracehttp.New(ctx)
	}
	if err != nil {
		return err
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter, c.batching...), sdktrace.WithResource(ownResource()))
	e.tracer, e.shutdowns = provider.Tracer(metrics.Scope), append(e.shutdowns, provider.Shutdown)
	return nil
}

func (e *export) stop() {
	ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
	defer cancel()
	var all sync.WaitGroup
	for _, shutdown := range e.shutdowns {
		all.Go(func() {
			if err := shutdown(ctx); err != nil {
				otel.Handle(err)
			}
		})
	}
	all.Wait()
}
