package observability_test

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	metricsv1 "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	tracesv1 "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	metricv1 "go.opentelemetry.io/proto/otlp/metrics/v1"
	spanv1 "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/lab/sim"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/watcher"
)

// A collector keeps the latest metric and span of each name.
type collector struct {
	mu      sync.Mutex
	metrics map[string]*metricv1.Metric
	spans   map[string]*spanv1.Span
}

type metricService struct {
	metricsv1.UnimplementedMetricsServiceServer
	*collector
}

func (c metricService) Export(_ context.Context, req *metricsv1.ExportMetricsServiceRequest) (*metricsv1.ExportMetricsServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, scope := range req.GetResourceMetrics()[0].GetScopeMetrics() {
		for _, m := range scope.GetMetrics() {
			c.metrics[m.GetName()] = m
		}
	}
	return &metricsv1.ExportMetricsServiceResponse{}, nil
}

type traceService struct {
	tracesv1.UnimplementedTraceServiceServer
	*collector
}

func (c traceService) Export(_ context.Context, req *tracesv1.ExportTraceServiceRequest) (*tracesv1.ExportTraceServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range req.GetResourceSpans()[0].GetScopeSpans()[0].GetSpans() {
		c.spans[s.GetName()] = s
	}
	return &tracesv1.ExportTraceServiceResponse{}, nil
}

func overHTTP[Request, Response proto.Message](empty Request, export func(context.Context, Request) (Response, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		message := proto.CloneOf(empty)
		body, err := io.ReadAll(req.Body)
		if err != nil || proto.Unmarshal(body, message) != nil {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		_, _ = export(req.Context(), message)
	}
}

// listen returns the collector's URL.
func (c *collector) listen(t *testing.T, protocol string) string {
	metrics, traces := metricService{collector: c}, traceService{collector: c}
	if protocol == "grpc" {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		s := grpc.NewServer()
		metricsv1.RegisterMetricsServiceServer(s, metrics)
		tracesv1.RegisterTraceServiceServer(s, traces)
		go func() { _ = s.Serve(l) }()
		t.Cleanup(s.Stop)
		return "http://" + l.Addr().String()
	}
	mux := http.NewServeMux()
	mux.Handle("POST /v1/metrics", overHTTP(&metricsv1.ExportMetricsServiceRequest{}, metrics.Export))
	mux.Handle("POST /v1/traces", overHTTP(&tracesv1.ExportTraceServiceRequest{}, traces.Export))
	s := httptest.NewServer(mux)
	t.Cleanup(s.Close)
	return s.URL
}

func TestOTLP(t *testing.T) {
	for _, protocol := range []string{"grpc", "http/protobuf"} {
		t.Run(protocol, func(t *testing.T) {
			c := &collector{metrics: map[string]*metricv1.Metric{}, spans: map[string]*spanv1.Span{}}
			t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", c.listen(t, protocol))
			t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
			t.Setenv("OTEL_METRIC_EXPORT_INTERVAL", "100")
			t.Setenv("OTEL_BSP_SCHEDULE_DELAY", "50")

			f := sim.NewFactory(1)
			node := f.Node()
			w, memory := watcher.NewMemory(watcher.Options{})
			memory.Apply(f.Namespace("shop", true), node)
			proxy := xdstest.Connect(t, servetest.Start(t, w, replica.Config{}).XDSAddr(), node.Name)
			pod := f.RunningPod(f.Template("shop", "web", sim.ReplicaSet), node, sim.PodIP(0))
			memory.Apply(pod)
			const delay = 50 * time.Millisecond
			for pushed := false; !pushed; {
				r, err := proxy.Recv()
				check(t, err)
				time.Sleep(delay)
				proxy.Send(&xdstest.Request{TypeUrl: r.GetTypeUrl(), ResponseNonce: r.GetNonce()})
				pushed = r.GetTypeUrl() == cache.Address.URL()
			}

			xdstest.Eventually(t, func() error {
				c.mu.Lock()
				defer c.mu.Unlock()
				timed := slices.ContainsFunc(c.metrics["ambit.push.latency"].GetHistogram().GetDataPoints(), func(p *metricv1.HistogramDataPoint) bool {
					return p.GetAttributes()[0].GetValue().GetStringValue() == "total" && p.GetCount() == 1 && p.GetSum() >= delay.Seconds()
				})
				if !timed || c.metrics["ambit.streams"] == nil || c.metrics["go.goroutine.count"] == nil || len(c.spans) != 5 {
					return fmt.Errorf("got the metrics %v and the spans %v", slices.Sorted(maps.Keys(c.metrics)), slices.Sorted(maps.Keys(c.spans)))
				}
				return nil
			})
			c.mu.Lock()
			defer c.mu.Unlock()
			root := c.spans["push"]
			if !strings.Contains(root.String(), "Pod shop/"+pod.Name) {
				t.Errorf("the trace does not name its cause: %v", root)
			}
			for _, stage := range []string{"debounce", "compute", "queue", "ack"} {
				if !slices.Equal(c.spans[stage].GetParentSpanId(), root.GetSpanId()) {
					t.Errorf("%s is not a child of push", stage)
				}
			}
			if took := time.Duration(c.spans["ack"].GetEndTimeUnixNano() - c.spans["ack"].GetStartTimeUnixNano()); took < delay {
				t.Errorf("the ack span took %v, want at least %v", took, delay)
			}
		})
	}
}
