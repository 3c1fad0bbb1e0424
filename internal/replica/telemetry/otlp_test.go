package telemetry

import (
	"context"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
)

func TestUnusableVariablesLeaveTheRest(t *testing.T) {
	const endpoint, grpc = "EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:1 ", " EXPORTER_OTLP_PROTOCOL=grpc"
	for env, c := range map[string]struct{ want, warning string }{
		"TRACES_EXPORTER=console":                           {"|||", `"console"`},
		endpoint + "TRACES_EXPORTER=console":                {"http/protobuf|||", `"console"`},
		endpoint + "METRICS_EXPORTER=console,otlp":          {"http/protobuf|http/protobuf||", `"console"`},
		endpoint + "EXPORTER_OTLP_PROTOCOL=http/json":       {"http/protobuf|http/protobuf||", `"http/json"`},
		endpoint + "EXPORTER_OTLP_METRICS_ENDPOINT=::":      {"|http/protobuf||", "METRICS_ENDPOINT is not a URL"},
		endpoint + "BSP_MAX_QUEUE_SIZE=-1":                  {"http/protobuf|http/protobuf||", "OTEL_BSP_MAX_QUEUE_SIZE"},
		"EXPORTER_OTLP_ENDPOINT=collector:4317" + grpc:      {"grpc|grpc|collector:4317|collector:4317", ""},
		"EXPORTER_OTLP_TRACES_ENDPOINT=[::1]:4317" + grpc:   {"|grpc||[::1]:4317", ""},
		"EXPORTER_OTLP_ENDPOINT=me:secret@host:4317" + grpc: {"|||", "is not a URL"},
	} {
		got, err := readOTLP(func(name string) string {
			for pair := range strings.FieldsSeq(env) {
				if value, ok := strings.CutPrefix("OTEL_"+pair, name+"="); ok {
					return value
				}
			}
			return ""
		})
		text := fmt.Sprintf("%s|%s|%s|%s", got.metrics, got.traces, got.metricsTarget, got.tracesTarget)
		if text != c.want || (err == nil) != (c.warning == "") || !strings.Contains(fmt.Sprint(err), c.warning) {
			t.Errorf("%s: got %s and %v, want %s and %q", env, text, err, c.want, c.warning)
		}
	}
}

type traceCollector struct {
	collector.UnimplementedTraceServiceServer
	exports chan struct{}
}

func (c traceCollector) Export(context.Context, *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	c.exports <- struct{}{}
	return &collector.ExportTraceServiceResponse{}, nil
}

func TestExportsToHostAndPort(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server, traces := grpc.NewServer(), traceCollector{exports: make(chan struct{}, 1)}
	collector.RegisterTraceServiceServer(server, traces)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	t.Setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", listener.Addr().String())
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
	t.Setenv("OTEL_EXPORTER_OTLP_INSECURE", "true")
	t.Setenv("OTEL_BSP_MAX_QUEUE_SIZE", "-1")
	config, _ := readOTLP(os.Getenv) // it warns of the size
	var e export
	if err := e.startTraces(t.Context(), config); err != nil || e.tracer == nil {
		t.Fatalf("no traces are exported: %v", err)
	}
	_, span := e.tracer.Start(t.Context(), "push")
	span.End()
	if err := e.shutdowns[0](t.Context()); err != nil || len(traces.exports) != 1 {
		t.Errorf("the collector got %d exports (%v), want 1", len(traces.exports), err)
	}
}
