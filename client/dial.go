package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"time"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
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
	transport, err := c.transport()
	if err != nil {
		return nil, nil, err
	}
	if ctx, err = c.withToken(ctx); err != nil {
		return nil, nil, err
	}
	// gRPC flattens a dial error into text, so keep the original. A dialer of
	// our own also bypasses proxies.
	var dialErr atomic.Pointer[net.OpError]
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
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

func (c Config) transport() (credentials.TransportCredentials, error) {
	if c.CAFile == "" {
		return insecure.NewCredentials(), nil
	}
	pem, err := os.ReadFile(c.CAFile)
	if err != nil {
		return nil, fmt.Errorf("reading the CA file: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("CA file %s holds no PEM certificate", c.CAFile)
	}
	return credentials.NewTLS(&tls.Config{RootCAs: roots, ServerName: c.ServerName, MinVersion: tls.VersionTLS12}), nil
}

func (c Config) withToken(ctx context.Context) (context.Context, error) {
	if c.TokenFile == "" {
		return ctx, nil
	}
	content, err := os.ReadFile(c.TokenFile)
	if err != nil {
		return nil, fmt.Errorf("reading the token file: %w", err)
	}
	token := strings.TrimSpace(string(content))
	if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, fmt.Errorf("token file %s does not hold one token", c.TokenFile)
	}
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token, "clusterid", c.ClusterID), nil
}
