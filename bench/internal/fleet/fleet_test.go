package fleet

import (
	"encoding/binary"
	"net"
	"slices"
	"testing"
	"time"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/ambit-mesh/ambit/bench/churn"
	"github.com/ambit-mesh/ambit/bench/internal/plan"
	"github.com/ambit-mesh/ambit/cache"
)

func TestAlign(t *testing.T) {
	const a, b, c plan.Content = 1, 3, 5
	type wanted struct {
		due     time.Duration
		content plan.Content
	}
	for name, test := range map[string]struct {
		steps    []wanted
		arrivals []arrival // after holding a
		want     []time.Duration
	}{
		"each step":                {[]wanted{{10, b}, {20, c}}, []arrival{{12, b}, {25, c}}, []time.Duration{12, 25}},
		"merged":                   {[]wanted{{10, b}, {20, c}}, []arrival{{25, c}}, []time.Duration{25, 25}},
		"merged away":              {[]wanted{{10, b}, {20, a}}, nil, []time.Duration{20, never}},
		"merged away, then again":  {[]wanted{{10, b}, {20, a}, {900, b}}, []arrival{{905, b}}, []time.Duration{20, never, 905}},
		"sent, then merged away":   {[]wanted{{10, b}, {900, a}, {910, b}}, []arrival{{15, b}}, []time.Duration{15, 910, never}},
		"every step, but late":     {[]wanted{{10, b}, {20, a}, {30, b}}, []arrival{{100, b}, {200, a}, {300, b}}, []time.Duration{100, 200, 300}},
		"other content on the way": {[]wanted{{10, b}}, []arrival{{11, c}, {50, b}}, []time.Duration{50}},
	} {
		var steps []step
		for _, s := range test.steps {
			steps = append(steps, step{want: plan.Want{Content: s.content}, due: s.due, at: never})
		}
		align(steps, append([]arrival{{never, a}}, test.arrivals...))
		var got []time.Duration
		for _, s := range steps {
			got = append(got, s.at)
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("%s: the steps were met at %d, want %d", name, got, test.want)
		}
	}
}

func newPlan(t testing.TB, pods int) *plan.Plan {
	script, err := churn.New("reference", churn.Size{Pods: pods})
	if err != nil {
		t.Fatal(err)
	}
	script.Phases = nil
	p, err := plan.New(t.Context(), script)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// snapshot has every address of a plan, with a body of the usual size.
func snapshot(p *plan.Plan) *discovery.DeltaDiscoveryResponse {
	response := &discovery.DeltaDiscoveryResponse{TypeUrl: cache.Address.URL(), Nonce: "n"}
	for _, r := range p.Resources {
		if r.Type == cache.Address {
			response.Resources = append(response.Resources, &discovery.Resource{
				Name: r.Name, Version: "v-" + r.Name, Resource: &anypb.Any{TypeUrl: cache.Address.URL(), Value: make([]byte, 200)},
			})
		}
	}
	return response
}

func framed(t testing.TB, m proto.Message) []byte {
	data, err := proto.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(data))), data...)
}

func TestParserTakesAnySplit(t *testing.T) {
	p := newPlan(t, 10)
	first := snapshot(p)
	removal := &discovery.DeltaDiscoveryResponse{TypeUrl: first.GetTypeUrl(), Nonce: "m", RemovedResources: []string{first.GetResources()[1].GetName(), "unknown"}}
	data := append(framed(t, first), framed(t, removal)...)
	for size := 1; size < 700; size++ {
		var got []response
		parser := parser{catalog: newCatalog(p), handle: func(r *response) {
			got = append(got, response{r.typ, slices.Clone(r.nonce), r.size, slices.Clone(r.items)})
		}}
		for chunk := range slices.Chunk(data, size) {
			if err := parser.write(chunk); err != nil {
				t.Fatalf("in pieces of %d: %v", size, err)
			}
		}
		if len(got) != 2 || len(got[0].items) != len(first.GetResources()) || string(got[0].nonce)+string(got[1].nonce) != "nm" ||
			!slices.Equal(got[1].items, []item{{id: got[0].items[1].id}, {id: plan.ID(len(p.Resources))}}) {
			t.Fatalf("in pieces of %d: got %+v", size, got)
		}
	}
}

func TestParserRefusesWhatZtunnelCouldNotUse(t *testing.T) {
	p := newPlan(t, 10)
	mixed := snapshot(p)
	mixed.TypeUrl = cache.Authorization.URL()
	for name, data := range map[string][]byte{
		"compressed":  {1, 0, 0, 0, 0},
		"too large":   {0, 0x7f, 0, 0, 0},
		"no type":     {0, 0, 0, 0, 0},
		"cut field":   {0, 0, 0, 0, 3, 0x12, 9, 0},
		"mixed types": framed(t, mixed),
	} {
		if err := (&parser{catalog: newCatalog(p), handle: func(*response) {}}).write(data); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}

// refuser answers a first stream and then ends it, refuses the second, and reports the third's request.
type refuser struct {
	discovery.UnimplementedAggregatedDiscoveryServiceServer
	response *discovery.DeltaDiscoveryResponse
	attempts chan int
	resumed  chan *discovery.DeltaDiscoveryRequest
}

func (r *refuser) DeltaAggregatedResources(stream discovery.AggregatedDiscoveryService_DeltaAggregatedResourcesServer) error {
	switch <-r.attempts {
	case 1:
		if err := stream.Send(r.response); err != nil {
			return err
		}
		for {
			if request, err := stream.Recv(); err != nil || request.GetResponseNonce() == r.response.GetNonce() {
				return status.Error(codes.Unavailable, "acknowledged")
			}
		}
	case 3:
		request, err := stream.Recv()
		r.resumed <- request
		return err
	default:
		return status.Error(codes.ResourceExhausted, "not now")
	}
}

func TestClientResumesAfterRefusal(t *testing.T) {
	for _, release := range []Release{WithVersions, NamesOnly} {
		t.Run(string(release), func(t *testing.T) { testResume(t, release) })
	}
}

func testResume(t *testing.T, release Release) {
	p := newPlan(t, 2000) // the request is several times the server's window
	r := &refuser{response: snapshot(p), attempts: make(chan int, 3), resumed: make(chan *discovery.DeltaDiscoveryRequest, 1)}
	for i := range 3 {
		r.attempts <- i + 1
	}
	close(r.attempts)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	discovery.RegisterAggregatedDiscoveryServiceServer(server, r)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	f := New(p, Config{Addr: listener.Addr().String(), Proxies: 1, Barrier: NoBarrier, Fail: func(err error) { t.Error(err) }})
	f.Connect(t.Context(), release)
	defer f.Disconnect()
	var request *discovery.DeltaDiscoveryRequest
	select {
	case request = <-r.resumed:
	case <-time.After(2 * time.Minute):
		t.Fatal("the client did not come back")
	}
	if got := request.GetNode().GetMetadata().GetFields()["NODE_NAME"].GetStringValue(); got != p.Nodes[0] {
		t.Errorf("NODE_NAME is %q, want %q", got, p.Nodes[0])
	}
	if got := request.GetNode().GetMetadata().GetFields()["ISTIO_VERSION"].GetStringValue(); got != string(release) {
		t.Errorf("ISTIO_VERSION is %q, want %q", got, release)
	}
	for _, sent := range r.response.GetResources() {
		want := map[Release]string{WithVersions: sent.GetVersion()}[release]
		if got, ok := request.GetInitialResourceVersions()[sent.GetName()]; !ok || got != want {
			t.Fatalf("%s is resumed at %q (named: %v), want %q", sent.GetName(), got, ok, want)
		}
	}
	if got := f.TakeTraffic(); got.Retries < 2 || got.Pushes != 1 {
		t.Errorf("traffic is %+v, want one push and two retries or more", got)
	}
}

func BenchmarkSnapshot(b *testing.B) {
	p := newPlan(b, 20_000)
	data := framed(b, snapshot(p))
	c := New(p, Config{Proxies: 1}).clients[0]
	parser := parser{catalog: c.fleet.catalog, handle: c.apply}
	b.SetBytes(int64(len(data)))
	b.ReportAllocs()
	for b.Loop() {
		for chunk := range slices.Chunk(data, frameSize) {
			if err := parser.write(chunk); err != nil {
				b.Fatal(err)
			}
		}
	}
}
