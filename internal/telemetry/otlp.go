package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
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

	"github.com/ambit-mesh/ambit/internal/version"
)

// lastExport bounds how long a collector can hold up a shutdown.
const lastExport = 3 * time.Second

type protocol string

const (
	off      protocol = ""
	overGRPC protocol = "grpc"
	overHTTP protocol = "http/protobuf"
)

// otlpConfig is the part of the OTEL_* variables that the SDK leaves to its user.
type otlpConfig struct {
	metrics, traces protocol
	ownSampler      bool
}

func readOTLP(getenv func(string) string) (c otlpConfig, err error) {
	if strings.EqualFold(getenv("OTEL_SDK_DISABLED"), "true") {
		return c, nil
	}
	c.ownSampler = getenv("OTEL_TRACES_SAMPLER") != ""
	if c.metrics, err = protocolOf("METRICS", getenv); err != nil {
		return c, err
	}
	c.traces, err = protocolOf("TRACES", getenv)
	return c, err
}

func protocolOf(signal string, getenv func(string) string) (protocol, error) {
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
			case exporter == "none", exporter == "prometheus" && signal == "METRICS": // /metrics is always there
			default:
				return off, fmt.Errorf("%s names the exporter %q; use otlp or none", name, exporter)
			}
		}
	}
	if !wanted {
		return off, nil
	}
	// The SDK would fall back to localhost. The value is left out, since it may hold a password.
	if u, err := url.Parse(endpoint); endpoint != "" && (err != nil || u.Host == "" && u.Scheme != "unix") {
		return off, fmt.Errorf("%s is not a URL such as http://collector:4318", endpointName)
	}
	name, value := setting("PROTOCOL")
	p := cmp.Or(protocol(value), overHTTP)
	if p != overGRPC && p != overHTTP {
		return off, fmt.Errorf("%s is %q; use %s or %s", name, value, overGRPC, overHTTP)
	}
	return p, nil
}

// identity describes this replica. OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES override it.
func identity() *resource.Resource {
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

func (r *Recorder) startOTLP(ctx context.Context) (*export, error) {
	e := &export{}
	if r.otlp.metrics == off && r.otlp.traces == off {
		return e, nil
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { r.log.Warn("cannot export telemetry", "error", err) }))
	err := e.startMetrics(ctx, r)
	if err == nil {
		err = e.startTraces(ctx, r.otlp.traces)
	}
	if err != nil {
		e.stop()
		return nil, fmt.Errorf("cannot export over OTLP: %w", err)
	}
	r.log.Info("exporting over OTLP", "metrics", cmp.Or(r.otlp.metrics, "off"), "traces", cmp.Or(r.otlp.traces, "off"))
	return e, nil
}

func (e *export) startMetrics(ctx context.Context, r *Recorder) (err error) {
	var exporter sdkmetric.Exporter
	switch r.otlp.metrics {
	case off:
		return nil
	case overGRPC:
		exporter, err = otlpmetricgrpc.New(ctx)
	case overHTTP:
		exporter, err = otlpmetrichttp.New(ctx)
	}
	if err != nil {
		return err
	}
	reader := sdkmetric.NewPeriodicReader(exporter, sdkmetric.WithProducer(producer{r}))
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader), sdkmetric.WithResource(identity()))
	e.shutdowns = append(e.shutdowns, provider.Shutdown)
	if err := runtime.Start(runtime.WithMeterProvider(provider)); err != nil {
		return err
	}
	return r.register(provider)
}

func (e *export) startTraces(ctx context.Context, p protocol) (err error) {
	var exporter sdktrace.SpanExporter
	switch p {
	case off:
		return nil
	case overGRPC:
		exporter, err = otlptracegrpc.New(ctx)
	case overHTTP:
		exporter, err = otlptracehttp.New(ctx)
	}
	if err != nil {
		return err
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(identity()))
	e.tracer, e.shutdowns = provider.Tracer(scope), append(e.shutdowns, provider.Shutdown)
	return nil
}

func (e *export) stop() {
	ctx, cancel := context.WithTimeout(context.Background(), lastExport)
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
