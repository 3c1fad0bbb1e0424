package locate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/ambit-mesh/ambit/client"
	verdict "github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/base/grpccreds"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// The bounds of an answer from a replica and from an agent.
const maxAnswer, maxObserved = 128 << 20, 8 << 20

// A Target is a replica or an agent.
type Target struct {
	// Name is its pod's, or its address.
	Name string
	// Node is its pod's, if it was found in a cluster.
	Node string

	transition verdict.Transition
	address    string
	security   client.Config
	// dial may call setCause later, with the reason why the connection ends.
	dial func(ctx context.Context, setCause func(error)) (net.Conn, error)
}

// Direct returns the target at an address.
func Direct(address string, security client.Config) Target {
	return Target{Name: address, address: address, security: security, dial: func(ctx context.Context, _ func(error)) (net.Conn, error) {
		conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", address)
		if op, ok := errors.AsType[*net.OpError](err); ok {
			err = fmt.Errorf("nothing is running there, or it cannot be reached: %w", op.Err)
		}
		return conn, err
	}}
}

func distinct(addresses []string, security client.Config) (targets []Target) {
	for i, address := range addresses {
		if !slices.Contains(addresses[:i], address) {
			targets = append(targets, Direct(address, security))
		}
	}
	return targets
}

// A dialer dials a target, and keeps the cause of a failure, which gRPC and HTTP would bury.
type dialer struct {
	target Target
	cause  atomic.Pointer[error]
}

func (d *dialer) setCause(err error) { d.cause.CompareAndSwap(nil, &err) }

func (d *dialer) dial(ctx context.Context, _ string) (net.Conn, error) {
	conn, err := d.target.dial(ctx, d.setCause)
	if err != nil {
		d.setCause(err)
	}
	return conn, err
}

func (d *dialer) causeOr(err error) error { return *cmp.Or(d.cause.Load(), &err) }

// Address returns the one that it was given by, or the one inside its pod.
func (t Target) Address() string { return t.address }

// Dial opens a connection to the target's port.
func (t Target) Dial(ctx context.Context) (net.Conn, error) { return t.dial(ctx, func(error) {}) }

// Through returns the target with another way to reach it.
func (t Target) Through(dial func(context.Context) (net.Conn, error)) Target {
	t.dial = func(ctx context.Context, _ func(error)) (net.Conn, error) { return dial(ctx) }
	return t
}

// A Conn is a connection to a replica's admin API. It is safe for concurrent use.
type Conn struct {
	conn   *grpc.ClientConn
	dialer *dialer
}

// Connect returns a connection, which is opened when it is first used.
func (t Target) Connect() (*Conn, error) {
	transport, err := grpccreds.Transport(t.security.CAFile, t.security.ServerName)
	if err != nil {
		return nil, status.Error(codes.Unauthenticated, err.Error())
	}
	d := &dialer{target: t}
	conn, err := grpc.NewClient("passthrough:///"+strings.ReplaceAll(t.address, "%", "%25"), grpc.WithContextDialer(d.dial),
		grpc.WithTransportCredentials(transport), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxAnswer)))
	if err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	return &Conn{conn, d}, nil
}

// Close ends the calls that are open.
func (c *Conn) Close() { _ = c.conn.Close() } // it fails only the second time

// Ask calls ask with a client. The error is a gRPC status.
func (c *Conn) Ask(ctx context.Context, ask func(context.Context, ambitv1.AdminServiceClient) error) (err error) {
	if s := c.dialer.target.security; s.CAFile != "" { // a token is never sent in plaintext
		if ctx, err = grpccreds.WithToken(ctx, s.TokenFile, cmp.Or(s.ClusterID, "Kubernetes")); err != nil {
			return status.Error(codes.Unauthenticated, err.Error())
		}
	}
	switch err = ask(ctx, ambitv1.NewAdminServiceClient(c.conn)); status.Code(err) {
	case codes.Unavailable:
		return status.Error(codes.Unavailable, c.dialer.causeOr(errors.New(status.Convert(err).Message())).Error())
	case codes.Unimplemented:
		return status.Error(codes.Unimplemented, "it has no such admin API: it is not ambit, or an older one")
	case codes.DeadlineExceeded:
		return status.Error(codes.DeadlineExceeded, "it did not answer in time")
	default:
		return err
	}
}

// Ask connects to a replica for the length of one call of ask. The error is a gRPC status.
func (t Target) Ask(ctx context.Context, ask func(context.Context, ambitv1.AdminServiceClient) error) error {
	conn, err := t.Connect()
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Ask(ctx, ask)
}

// A Method is a unary method of the admin API, such as ambitv1.AdminServiceClient.Status.
type Method[Req, Resp any] func(ambitv1.AdminServiceClient, context.Context, Req, ...grpc.CallOption) (Resp, error)

// Call connects to a replica for one call. The error is a gRPC status.
func Call[Req, Resp any](ctx context.Context, t Target, timeout time.Duration, method Method[Req, Resp], req Req) (resp Resp, err error) {
	ctx, cancel := WithTimeout(ctx, timeout)
	defer cancel()
	err = t.Ask(ctx, func(ctx context.Context, c ambitv1.AdminServiceClient) (err error) {
		resp, err = method(c, ctx, req)
		return err
	})
	return resp, err
}

// WithTimeout is context.WithTimeout, except that 0 means no timeout.
func WithTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, timeout)
}

// Observe asks an agent about its node.
func (t Target) Observe(ctx context.Context) (*ambitv1.ObservedPods, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, (&url.URL{Scheme: "http", Host: t.address, Path: "/pods"}).String(), nil)
	if err != nil {
		return nil, err
	}
	d := &dialer{target: t}
	// A transport follows no redirect, and this one uses no proxy.
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) { return d.dial(ctx, "") }}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return nil, d.causeOr(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxObserved))
	if err != nil {
		return nil, d.causeOr(err)
	} else if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("GET /pods answers %s: %.200s", resp.Status, strings.TrimSpace(string(body)))
	}
	observed := &ambitv1.ObservedPods{}
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(body, observed); err != nil {
		return nil, fmt.Errorf("its answer to GET /pods is not an agent's: %w", err)
	}
	return observed, nil
}
