package client_test

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A script is a server that hands each stream to the test.
type script struct {
	discovery.UnimplementedAggregatedDiscoveryServiceServer
	t     *testing.T
	addr  string
	peers chan *peer
}

type peer struct {
	t        *testing.T
	ads      discovery.AggregatedDiscoveryService_DeltaAggregatedResourcesServer
	requests chan *discovery.DeltaDiscoveryRequest
	end      chan error
}

func serve(t *testing.T, options ...grpc.ServerOption) *script {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := &script{t: t, addr: listener.Addr().String(), peers: make(chan *peer, 100)}
	server := grpc.NewServer(options...)
	discovery.RegisterAggregatedDiscoveryServiceServer(server, s)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return s
}

func (s *script) DeltaAggregatedResources(ads discovery.AggregatedDiscoveryService_DeltaAggregatedResourcesServer) error {
	p := &peer{s.t, ads, make(chan *discovery.DeltaDiscoveryRequest, 100), make(chan error, 1)}
	go func() {
		for request, err := ads.Recv(); err == nil; request, err = ads.Recv() {
			p.requests <- request
		}
	}()
	s.peers <- p
	select {
	case err := <-p.end:
		return err
	case <-ads.Context().Done():
		return nil
	}
}

func next[T any](t *testing.T, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(time.Minute):
		t.Fatal("nothing arrived")
		panic("unreachable")
	}
}

// accept waits for a stream and its first n requests.
func (s *script) accept(n int) (*peer, []*discovery.DeltaDiscoveryRequest) {
	s.t.Helper()
	p := next(s.t, s.peers)
	var first []*discovery.DeltaDiscoveryRequest
	for range n {
		first = append(first, next(s.t, p.requests))
	}
	return p, first
}

// push sends a response and returns the text of the NACK, or "" for an ACK.
func (p *peer) push(t client.Type, removed []string, resources ...*discovery.Resource) string {
	p.t.Helper()
	nonce := time.Now().String()
	if err := p.ads.Send(&discovery.DeltaDiscoveryResponse{TypeUrl: string(t), Nonce: nonce, Resources: resources, RemovedResources: removed}); err != nil {
		p.t.Fatal(err)
	}
	ack := next(p.t, p.requests)
	if ack.GetResponseNonce() != nonce || ack.GetTypeUrl() != string(t) {
		p.t.Fatalf("got %v, want an answer to nonce %q", ack, nonce)
	}
	return ack.GetErrorDetail().GetMessage()
}

func wrap(name, version string, m proto.Message) *discovery.Resource {
	body, err := anypb.New(m)
	if err != nil {
		panic(err)
	}
	return &discovery.Resource{Name: name, Version: version, Resource: body}
}

func pod(name, version, node string) *discovery.Resource {
	return wrap(name, version, &workload.Address{Type: &workload.Address_Workload{Workload: &workload.Workload{Uid: name, Node: node}}})
}

// A recorder runs a client and writes down what its handler is told.
type recorder struct {
	*client.Client
	t      *testing.T
	events chan string
	errs   chan error
}

func run(t *testing.T, config client.Config, names ...string) *recorder {
	c, err := client.New(config)
	if err != nil {
		t.Fatal(err)
	}
	c.Subscribe(names...)
	r := &recorder{c, t, make(chan string, 1000), make(chan error, 1000)}
	done := make(chan error)
	go func() {
		done <- c.Run(t.Context(), client.Handler{
			OnUpdate:     func(u client.Update) { r.events <- describe(u) },
			OnSync:       func() { r.events <- "sync" },
			OnDisconnect: func(err error) { r.events <- "disconnect"; r.errs <- err },
		})
	}()
	t.Cleanup(func() {
		if err := <-done; err != context.Cause(t.Context()) { //nolint:errorlint // Run returns the cause itself
			t.Errorf("Run returned %v", err)
		}
	})
	return r
}

func describe(u client.Update) string {
	var words []string
	for i, list := range [][]client.Resource{u.Added, u.Changed, u.Removed} {
		for _, r := range list {
			words = append(words, "+~-"[i:i+1]+r.Name)
		}
	}
	for _, name := range u.Unknown {
		words = append(words, "?"+name)
	}
	if u.Rejected != nil {
		words = append(words, "rejected")
	}
	return strings.Join(words, " ")
}

func (r *recorder) expect(events ...string) {
	r.t.Helper()
	for _, want := range events {
		if got := next(r.t, r.events); got != want {
			r.t.Fatalf("handler got %q, want %q", got, want)
		}
	}
}
