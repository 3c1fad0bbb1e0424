package cli_test

import (
	"context"
	"fmt"
	"maps"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/ambit-mesh/ambit/internal/cli"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
)

// A stubServer is a naive delta xDS server whose resources a test sets by hand.
type stubServer struct {
	discovery.UnimplementedAggregatedDiscoveryServiceServer
	addr string
	stop func()

	mu       sync.Mutex
	state    map[string]*anypb.Any
	lastNode string
	silent   bool
}

func startStub(t *testing.T, addr string, state map[string]proto.Message) *stubServer {
	t.Helper()
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	s := &stubServer{addr: listener.Addr().String(), stop: server.Stop, state: map[string]*anypb.Any{}}
	for name, m := range state {
		s.set(name, m)
	}
	discovery.RegisterAggregatedDiscoveryServiceServer(server, s)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(s.stop)
	return s
}

// set stores a resource, or removes it if m is nil.
func (s *stubServer) set(name string, m proto.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch body := m.(type) {
	case nil:
		delete(s.state, name)
		return
	case *workload.Workload:
		m = &workload.Address{Type: &workload.Address_Workload{Workload: body}}
	case *workload.Service:
		m = &workload.Address{Type: &workload.Address_Service{Service: body}}
	}
	body, err := anypb.New(m)
	if err != nil {
		panic(err)
	}
	s.state[name] = body
}

func (s *stubServer) DeltaAggregatedResources(ads discovery.AggregatedDiscoveryService_DeltaAggregatedResourcesServer) error {
	var sendMu sync.Mutex
	for {
		request, err := ads.Recv()
		if err != nil {
			return nil
		}
		if request.GetNode() != nil {
			go s.follow(ads.Context(), request, func(r *discovery.DeltaDiscoveryResponse) {
				sendMu.Lock()
				defer sendMu.Unlock()
				_ = ads.Send(r)
			})
		}
	}
}

func (s *stubServer) follow(ctx context.Context, request *discovery.DeltaDiscoveryRequest, send func(*discovery.DeltaDiscoveryResponse)) {
	held := request.GetInitialResourceVersions()
	for first := true; ctx.Err() == nil; first = false {
		s.mu.Lock()
		state, silent := maps.Clone(s.state), s.silent
		if first {
			s.lastNode = request.GetNode().GetMetadata().GetFields()["NODE_NAME"].GetStringValue()
		}
		s.mu.Unlock()
		response := &discovery.DeltaDiscoveryResponse{TypeUrl: request.GetTypeUrl(), Nonce: "n"}
		versions := map[string]string{}
		for name, body := range state {
			if body.GetTypeUrl() != request.GetTypeUrl() {
				continue
			}
			if versions[name] = fmt.Sprintf("v%x", body.GetValue()); versions[name] != held[name] {
				response.Resources = append(response.Resources, &discovery.Resource{Name: name, Version: versions[name], Resource: body})
			}
		}
		for name := range held {
			if versions[name] == "" {
				response.RemovedResources = append(response.RemovedResources, name)
			}
		}
		if !silent && (first || !maps.Equal(held, versions)) {
			send(response)
		}
		held = versions
		time.Sleep(5 * time.Millisecond)
	}
}

// A capture is an output that a test reads while the command writes.
type capture struct {
	mu   sync.Mutex
	text strings.Builder
}

func (c *capture) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.text.Write(p)
}

func (c *capture) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.text.String()
}

func (c *capture) await(t *testing.T, want string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !strings.Contains(c.String(), want); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never got %q in:\n%s", want, c)
		}
	}
}

// An invocation is a running command.
type invocation struct {
	stdout, stderr capture
	interrupt      func()
	wait           func() int
}

// invoke starts a command line, which is split at spaces.
func invoke(t *testing.T, line string) *invocation {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	code := make(chan int, 1)
	in := &invocation{interrupt: cancel, wait: sync.OnceValue(func() int { return <-code })}
	go func() { code <- cli.Run(ctx, strings.Fields(line), &in.stdout, &in.stderr) }()
	t.Cleanup(func() { cancel(); in.wait() })
	return in
}

// expect waits for the command, and checks its status, its whole output and part of its errors.
func (in *invocation) expect(t *testing.T, code int, stdout, stderr string) {
	t.Helper()
	if got := in.wait(); got != code || in.stdout.String() != stdout || !strings.Contains(in.stderr.String(), stderr) {
		t.Errorf("got status %d, output\n%s\nand errors\n%s\nwant status %d, output\n%s\nand errors with %q",
			got, &in.stdout, &in.stderr, code, stdout, stderr)
	}
}
