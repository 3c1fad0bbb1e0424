package demo

import (
	"context"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/base/pause"
)

// The two nodes whose proxies misbehave.
const (
	slowNode      = "node-7"
	rejectingNode = "node-13"
)

// runProxy plays a node's proxy until ctx ends.
func runProxy(ctx context.Context, server, node string) error {
	if node == rejectingNode {
		return runRejectingProxy(ctx, server, node)
	}
	c, err := client.New(client.Config{Server: server, Node: node, ServesNode: true, Name: "ztunnel-" + node})
	if err != nil {
		return err
	}
	_ = c.Run(ctx, client.Handler{OnUpdate: func(client.Update) { // it ends only with ctx
		if node == slowNode {
			pause.For(ctx, 300*time.Millisecond) // with a full window of responses, it is five seconds behind
		}
	}})
	return nil
}

// runRejectingProxy plays a proxy that NACKs every policy, which package client never would.
func runRejectingProxy(ctx context.Context, server, node string) error {
	conn, err := grpc.NewClient("passthrough:///"+server, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer conn.Close()
	id := &corev3.Node{
		Id:       "ztunnel~127.0.0.1~ztunnel-" + node + ".istio-system~istio-system.svc.cluster.local",
		Metadata: &structpb.Struct{Fields: map[string]*structpb.Value{"NODE_NAME": structpb.NewStringValue(node)}},
	}
	for ok := true; ok; ok = pause.For(ctx, 200*time.Millisecond) {
		stream, err := discovery.NewAggregatedDiscoveryServiceClient(conn).DeltaAggregatedResources(ctx)
		if err != nil {
			continue
		}
		// A failed Send ends the stream, and so shows in Recv.
		for _, t := range []client.Type{client.Address, client.Authorization} {
			_ = stream.Send(&discovery.DeltaDiscoveryRequest{Node: id, TypeUrl: string(t)})
		}
		for response, err := stream.Recv(); err == nil; response, err = stream.Recv() {
			answer := &discovery.DeltaDiscoveryRequest{TypeUrl: response.GetTypeUrl(), ResponseNonce: response.GetNonce()}
			if response.GetTypeUrl() == string(client.Authorization) {
				answer.ErrorDetail = status.New(codes.InvalidArgument, "this demo proxy rejects every policy, on purpose").Proto()
			}
			_ = stream.Send(answer)
		}
	}
	return nil
}
