package xdstest

import (
	"context"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/cache/ztunnel"
)

// Timeout is how long a test waits for something that should be prompt.
const Timeout = 60 * time.Second

// A Request is a delta request.
type Request = discoveryv3.DeltaDiscoveryRequest

// A Response is the answer to one.
type Response = discoveryv3.DeltaDiscoveryResponse

// A Proxy is a Model on a real stream. It reads only when told to, on the test's
// own goroutine, so a test decides how slow it is.
type Proxy struct {
	*Model
	Node string

	t      testing.TB
	conn   *grpc.ClientConn
	cancel context.CancelFunc
	stream discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResourcesClient
}

// Dial returns a proxy of a node, or of none, whose stream is open and silent.
func Dial(t testing.TB, addr, node string) *Proxy {
	t.Helper()
	p := &Proxy{Model: NewModel(), Node: node, t: t}
	p.Redial(addr)
	t.Cleanup(p.Close)
	return p
}

// Connect returns a proxy that has subscribed as ztunnel does, and has read the
// answer for each type.
func Connect(t testing.TB, addr, node string) *Proxy {
	t.Helper()
	p := Dial(t, addr, node)
	p.Subscribe(cache.Address, cache.Authorization)
	p.Until(cache.Address)
	return p
}

// Redial drops the connection, if there is one, and opens a new stream. The proxy
// keeps what it holds.
func (p *Proxy) Redial(addr string) {
	p.t.Helper()
	p.Close()
	var err error
	p.conn, err = grpc.NewClient("passthrough:///"+addr, grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(64<<10), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(200<<20)))
	if err != nil {
		p.t.Fatal(err)
	}
	var ctx context.Context
	ctx, p.cancel = context.WithCancel(context.Background())
	if p.stream, err = discoveryv3.NewAggregatedDiscoveryServiceClient(p.conn).DeltaAggregatedResources(ctx); err != nil {
		p.t.Fatal(err)
	}
}

// Close drops the connection.
func (p *Proxy) Close() {
	if p.conn != nil {
		p.cancel()
		p.conn.Close()
		p.conn = nil
	}
}

// First returns the first request of a type: a wildcard, with the versions held.
func (p *Proxy) First(t cache.Type) *Request {
	metadata := map[string]*structpb.Value{"NODE_NAME": structpb.NewStringValue(p.Node)}
	if p.Release != ztunnel.Newest {
		metadata["ISTIO_VERSION"] = structpb.NewStringValue(p.Release.String() + ".0")
	}
	return &Request{
		TypeUrl:                 t.URL(),
		InitialResourceVersions: p.Listed(t),
		Node: &corev3.Node{
			Id:       "ztunnel~127.0.0.1~ztunnel-" + p.Node + ".istio-system~istio-system.svc.cluster.local",
			Metadata: &structpb.Struct{Fields: metadata},
		},
	}
}

// Subscribe sends the first request of each type.
func (p *Proxy) Subscribe(types ...cache.Type) {
	for _, t := range types {
		p.Send(p.First(t))
	}
}

// Send sends a request and reports whether the stream took it. If not, Recv says why.
func (p *Proxy) Send(r *Request) bool { return p.stream.Send(r) == nil }

// Recv returns the next response without applying or acknowledging it.
func (p *Proxy) Recv() (*Response, error) {
	defer time.AfterFunc(Timeout, p.cancel).Stop()
	return p.stream.Recv()
}

// Next applies, acknowledges and returns the next response.
func (p *Proxy) Next() *Response {
	p.t.Helper()
	r, err := p.Recv()
	if err == nil {
		err = p.Apply(r)
	}
	if err != nil {
		p.t.Fatalf("the proxy of node %q: %v", p.Node, err)
	}
	if r.GetNonce() == "" {
		p.t.Fatalf("a response has no nonce: %v", r)
	}
	p.Send(&Request{TypeUrl: r.GetTypeUrl(), ResponseNonce: r.GetNonce()})
	return r
}

// Until takes responses up to the first of a type, which it returns.
func (p *Proxy) Until(t cache.Type) *Response {
	p.t.Helper()
	for {
		if r := p.Next(); r.GetTypeUrl() == t.URL() {
			return r
		}
	}
}

// Await takes responses until check passes, and returns them. It fails the test
// with check's last complaint if the stream ends or stays silent first.
func (p *Proxy) Await(check func() error) (responses []*Response) {
	p.t.Helper()
	complaint := check()
	defer func() {
		if complaint != nil {
			p.t.Errorf("the proxy of node %q was still waiting: %v", p.Node, complaint)
		}
	}()
	for ; complaint != nil; complaint = check() {
		responses = append(responses, p.Next())
	}
	return responses
}

// Eventually polls until check passes, and fails the test after Timeout.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(Timeout); ; time.Sleep(5 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}
