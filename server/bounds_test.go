package server_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/server"
)

func (r *rig) grpcConn() *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///"+r.addr, grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { conn.Close() })
	return conn
}

// A rawCall is one call on a connection of its own, which grants no window for answers.
type rawCall struct {
	*http2.Framer
	// window has the server's grants, and closed is set once it has closed the connection.
	window chan uint32
	closed atomic.Bool
}

func (r *rig) rawCall(method string) *rawCall {
	conn, err := net.Dial("tcp", r.addr)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { conn.Close() })
	c := &rawCall{Framer: http2.NewFramer(conn, conn), window: make(chan uint32, 1<<12)}
	var block bytes.Buffer
	for _, h := range [][2]string{{":method", "POST"}, {":scheme", "http"}, {":path", method}, {":authority", "a"}, {"content-type", "application/grpc"}} {
		_ = hpack.NewEncoder(&block).WriteField(hpack.HeaderField{Name: h[0], Value: h[1], Sensitive: true})
	}
	// If these fail, the reader notes that the connection is closed.
	_, _ = io.WriteString(conn, http2.ClientPreface)
	_ = c.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize})
	_ = c.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndHeaders: true})
	go func() {
		defer close(c.window)
		defer c.closed.Store(true)
		for f, err := c.ReadFrame(); err == nil; f, err = c.ReadFrame() {
			if w, ok := f.(*http2.WindowUpdateFrame); ok && w.StreamID == 1 && len(c.window) == 0 {
				c.window <- w.Increment
			}
		}
	}()
	return c
}

// begin announces a message, and sends a part of it.
func (c *rawCall) begin(announced, sent int) {
	err := c.WriteData(1, false, binary.BigEndian.AppendUint32([]byte{0}, uint32(announced)))
	<-c.window
	for chunk := make([]byte, 16<<10); sent > 0 && err == nil; sent -= len(chunk) {
		err = c.WriteData(1, false, chunk)
	}
}

func awaitClosed(t *testing.T, c *rawCall) {
	t.Helper()
	xdstest.Eventually(t, func() error {
		if !c.closed.Load() {
			return fmt.Errorf("the connection is open")
		}
		return nil
	})
}

func TestAFullServerKeepsItsProxiesAndPrefersThemToSilentStreams(t *testing.T) {
	r := start(t, server.Options{MaxStreams: 3, StallTimeout: time.Hour}, pods(1, 1, 0)...)
	first := r.connect("node-0")
	for range 20 {
		stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(r.grpcConn()).DeltaAggregatedResources(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		_, _ = stream.Header() // so that the server has seen it
	}
	second, third := r.connect("node-1"), r.connect("node-2")
	expectEnd(t, xdstest.Dial(t, r.addr, "node-3"), codes.ResourceExhausted, "limit of 3 streams")
	if _, err := grpc_health_v1.NewHealthClient(r.grpcConn()).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{}); err != nil {
		t.Errorf("a health check: %v", err)
	}
	for _, p := range []*xdstest.Proxy{first, second, third} {
		r.barrier(p)
	}
}

func TestUnfinishedRequestsShareABudget(t *testing.T) {
	r := start(t, server.Options{StallTimeout: time.Hour}, pods(1, 1, 0)...)
	p := r.connect("node-0")
	var calls []*rawCall
	for range 3 {
		calls = append(calls, r.rawCall(grpc_health_v1.Health_Check_FullMethodName))
		calls[len(calls)-1].begin(100<<20, 70<<20)
	}
	xdstest.Eventually(t, func() error {
		if !calls[0].closed.Load() && !calls[1].closed.Load() && !calls[2].closed.Load() {
			return fmt.Errorf("the server holds 210 MiB")
		}
		return nil
	})
	r.barrier(p)

	// A reconnect that lists 200,000 names still gets in.
	back := xdstest.Dial(t, r.addr, "node-1")
	versions := map[string]string{}
	for i := range 200_000 {
		versions[fmt.Sprintf("Kubernetes//Pod/%040d/%060d", i, i)] = "0123456789abcdef"
	}
	back.Send(&xdstest.Request{Node: &corev3.Node{Id: "back"}, TypeUrl: cache.Address.URL(), InitialResourceVersions: versions})
	if got, err := back.Recv(); len(got.GetRemovedResources()) != len(versions) {
		t.Errorf("%d names were removed: %v", len(got.GetRemovedResources()), err)
	}
}

// The streams share a connection, which outlives each of them.
func TestRequestsThatWaitShareThatBudget(t *testing.T) {
	waiting, confirm := make(chan struct{}), make(chan error)
	r := start(t, server.Options{StallTimeout: time.Hour, Confirm: func(ctx context.Context, _ time.Time) error {
		waiting <- struct{}{}
		select {
		case err := <-confirm:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}}, pods(1, 1, 0)...)
	bystander, ads := r.connect("node-0"), discoveryv3.NewAggregatedDiscoveryServiceClient(r.grpcConn())
	large := &xdstest.Request{
		Node: &corev3.Node{Id: "large"}, TypeUrl: cache.Enrollment.URL(), InitialResourceVersions: map[string]string{"gone": strings.Repeat("x", 60<<20)},
	}
	send := func() discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResourcesClient {
		stream, err := ads.DeltaAggregatedResources(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		_ = stream.Send(large) // Recv has the error
		return stream
	}
	// Those that have been answered or refused no longer count.
	for _, outcome := range []error{nil, nil, io.EOF, io.EOF} {
		stream := send()
		<-waiting
		confirm <- outcome
		if _, err := stream.Recv(); (err == nil) != (outcome == nil) {
			t.Fatalf("after the confirmation %v: %v", outcome, err)
		}
	}
	for range 2 {
		send()
		<-waiting
	}
	if n := r.Stats().Evictions; n > 0 {
		t.Errorf("%d evictions within the budget", n)
	}
	if _, err := send().Recv(); status.Code(err) != codes.Unavailable || r.Stats().Evictions == 0 {
		t.Errorf("past the budget: %v, after %d evictions", err, r.Stats().Evictions)
	}
	r.barrier(bystander)
}

func TestSlowRequestsAndUnreadAnswersEnd(t *testing.T) {
	r := start(t, server.Options{StallTimeout: 300 * time.Millisecond})
	send := func(method string, request proto.Message, extra ...byte) *rawCall {
		c := r.rawCall(method)
		body, _ := proto.Marshal(request)
		if err := c.WriteData(1, false, append(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(body))), body...), extra...)); err != nil {
			t.Fatal(err)
		}
		return c
	}
	const reflect = grpc_reflection_v1.ServerReflection_ServerReflectionInfo_FullMethodName
	awaitClosed(t, send(reflect, &grpc_reflection_v1.ServerReflectionRequest{
		Host: strings.Repeat("x", 4000), MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{},
	}))
	// Its second request is never finished.
	awaitClosed(t, send(reflect, &grpc_reflection_v1.ServerReflectionRequest{MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{}}, 0, 0, 0, 0, 9, 1))

	silent, err := r.grpcConn().NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true}, grpc_health_v1.Health_Check_FullMethodName)
	if err == nil {
		err = silent.RecvMsg(&grpc_health_v1.HealthCheckResponse{})
	}
	if status.Code(err) != codes.Canceled {
		t.Errorf("a call without a request ended with %v", err)
	}
}

func TestANewHealthWatchReplacesTheOldest(t *testing.T) {
	client := grpc_health_v1.NewHealthClient(start(t, server.Options{}).grpcConn())
	var oldest grpc_health_v1.Health_WatchClient
	for i := range 1025 {
		watch, err := client.Watch(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: fmt.Sprint(i)})
		if err != nil {
			t.Fatal(err)
		}
		if got, err := watch.Recv(); got.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVICE_UNKNOWN {
			t.Fatalf("watch %d: %v, %v", i, got, err)
		}
		if i == 0 {
			oldest = watch
		}
	}
	if _, err := oldest.Recv(); status.Code(err) != codes.Canceled {
		t.Errorf("the oldest watch: %v", err)
	}
}

func TestLargeAndCompressedRequestsAreRefused(t *testing.T) {
	client := grpc_health_v1.NewHealthClient(start(t, server.Options{}).grpcConn())
	req := &grpc_health_v1.HealthCheckRequest{Service: strings.Repeat("x", 1<<20)}
	for want, options := range map[string][]grpc.CallOption{"the limit is 65536": nil, "no compressed requests": {grpc.UseCompressor(gzip.Name)}} {
		if _, err := client.Check(t.Context(), req, options...); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
