package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/internal/base/grpccreds"
)

const (
	maxResponseBytes = 256 << 20
	// A fixed window keeps gRPC from probing the bandwidth with a ping after each response.
	windowBytes = 4 << 20
	dialTimeout = 5 * time.Second
	// These are ztunnel's, so every server that takes ztunnel allows them.
	pingInterval = 30 * time.Second
	pingTimeout  = 10 * time.Second
)

// open connects and starts a stream, which lives as long as ctx.
func (c Config) open(ctx context.Context) (*grpc.ClientConn, discovery.AggregatedDiscoveryService_DeltaAggregatedResourcesClient, error) {
	transport, err := grpccreds.Transport(c.CAFile, c.ServerName)
	if err != nil {
		return nil, nil, err
	}
	if ctx, err = grpccreds.WithToken(ctx, c.TokenFile, c.ClusterID); err != nil {
		return nil, nil, err
	}
	// gRPC flattens a dial error into text, so keep the original. A dialer of
	// our own also bypasses proxies.
	var dialErr atomic.Pointer[net.OpError]
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		if c.Dial != nil {
			return c.Dial(ctx)
		}
		conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", c.Server)
		if op, ok := errors.AsType[*net.OpError](err); ok {
			dialErr.Store(op)
		}
		return conn, err
	}
	conn, err := grpc.NewClient("passthrough:///"+strings.ReplaceAll(c.Server, "%", "%25"),
		grpc.WithContextDialer(dial),
		grpc.WithTransportCredentials(transport),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingInterval, Timeout: pingTimeout}),
		grpc.WithStaticStreamWindowSize(windowBytes),
		grpc.WithStaticConnWindowSize(windowBytes),
		grpc.WithDisableRetry(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxResponseBytes)))
	if err != nil {
		return nil, nil, fmt.Errorf("server address %q: %w", c.Server, err)
	}
	ads, err := discovery.NewAggregatedDiscoveryServiceClient(conn).DeltaAggregatedResources(ctx)
	if err == nil {
		return conn, ads, nil
	}
	_ = conn.Close()
	if op := dialErr.Load(); op != nil {
		return nil, nil, fmt.Errorf("%w at %s: %w", ErrUnreachable, c.Server, op.Err)
	}
	protocol := "plaintext gRPC (a TLS port needs a CA file)"
	if c.CAFile != "" {
		protocol = "gRPC over TLS"
	}
	return nil, nil, fmt.Errorf("cannot talk to %s in %s: %s", c.Server, protocol, status.Convert(err).Message())
}
