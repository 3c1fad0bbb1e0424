package server_test

import (
	"fmt"
	"testing"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/server"
)

func TestAHalfClosedStreamOwesNoACKs(t *testing.T) {
	r := start(t, server.Options{StallTimeout: 5 * time.Second})
	conn, err := grpc.NewClient(r.addr, grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).DeltaAggregatedResources(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	_ = stream.Send(r.connect("node-0").First(cache.Workload)) // Recv reports any failure
	for generation := range 40 {
		response, err := stream.Recv()
		if err != nil {
			t.Fatalf("response %d: %v", generation, err)
		}
		if generation == 0 {
			_ = stream.Send(&xdstest.Request{TypeUrl: response.GetTypeUrl(), ResponseNonce: response.GetNonce()})
			_ = stream.CloseSend()
		}
		r.set(pods(1, 1, generation)...)
	}
}

func TestAQueueOfWildcardRequestsIsNotEncodedAllAtOnce(t *testing.T) {
	const requests = 200
	r := start(t, server.Options{StallTimeout: time.Hour}, pods(3, 3, 0)...)
	p := r.connect("node-0")
	before := r.Stats().Responses
	for range requests {
		p.Send(&xdstest.Request{TypeUrl: cache.Address.URL(), ResourceNamesSubscribe: []string{"*"}, ResourceNamesUnsubscribe: []string{"x"}})
	}
	p.Send(&xdstest.Request{TypeUrl: cache.Workload.URL()})
	xdstest.Eventually(t, func() error { return subscribedTo(r, 3) })
	for i := range requests + 1 {
		if ahead := int(r.Stats().Responses-before) - i; ahead > 32 {
			t.Fatalf("the server is %d responses ahead of the client", ahead)
		}
		p.Next()
	}
}

func subscribedTo(r *rig, types int) error {
	if got := r.Streams()[0].Types; len(got) != types {
		return fmt.Errorf("it has subscribed to %v", got)
	}
	return nil
}
