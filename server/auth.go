package server

import (
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/server/internal/preauth"
)

// recheckInterval is how often the caller of an open stream is checked again.
const recheckInterval = 5 * time.Second

// strangers bounds the connections on which no call has been authenticated yet.
var strangers = preauth.Limits{
	Conns: 2048,
	Stay:  15 * time.Second,
	// A handshake, a token, and one stream's window of a reconnect request.
	Bytes: 96 << 10,
	// ztunnel asks for eight certificates at once.
	Calls:       16,
	SilentGrace: 500 * time.Millisecond,
	Grace:       3 * time.Second,
}

// A service is one that was added through Register.
type service struct {
	desc  *grpc.ServiceDesc
	impl  any
	roles []Role
}

// Register adds a gRPC service to every listener, and must come before Serve. A
// listener that authenticates lets only the given roles call it. Any other lets
// everyone, as it does for xDS; see [CallerOf].
func (s *Server) Register(desc *grpc.ServiceDesc, impl any, roles ...Role) {
	s.services[desc.ServiceName] = service{desc, impl, roles}
}

// A guard authenticates the calls of one listener.
type guard struct {
	server       *Server
	authenticate func(context.Context) (Caller, error)
}

func (g guard) options() []grpc.ServerOption {
	return []grpc.ServerOption{grpc.InTapHandle(g.tap), grpc.ChainUnaryInterceptor(g.unary), grpc.ChainStreamInterceptor(g.stream)}
}

// tap runs before a call has a goroutine.
func (guard) tap(ctx context.Context, _ *tap.Info) (context.Context, error) {
	if !connOf(ctx).guest.MayCall() {
		return ctx, status.Errorf(codes.Unavailable, "a connection may make %d calls before one is authenticated", strangers.Calls)
	}
	return ctx, nil
}

func (g guard) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	ctx, err := g.admit(ctx, info.FullMethod)
	if err != nil {
		return nil, err
	}
	return handle(ctx, req)
}

func (g guard) stream(impl any, rpc grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	ctx, err := g.admit(rpc.Context(), info.FullMethod)
	if err != nil {
		return err
	}
	if caller := CallerOf(ctx); caller != nil && caller.Recheck != nil {
		var end context.CancelCauseFunc
		ctx, end = context.WithCancelCause(ctx)
		defer end(nil)
		go g.recheck(ctx, caller, end)
	}
	return handle(impl, admitted{rpc, ctx})
}

// recheck ends a stream once its caller has lost the right to it.
func (g guard) recheck(ctx context.Context, caller *Caller, end context.CancelCauseFunc) {
	for pause.For(ctx, recheckInterval) {
		if err := caller.Recheck(ctx); err != nil {
			g.server.opts.Log.Info("ending a stream whose caller may read no more",
				"account", caller.Account(), "node", caller.Node, "reason", status.Convert(err).Message())
			end(err)
		}
	}
}

type admitted struct {
	grpc.ServerStream
	ctx context.Context
}

func (a admitted) Context() context.Context { return a.ctx }

// admit returns the context of a call that may go on.
func (g guard) admit(ctx context.Context, method string) (context.Context, error) {
	name, _, _ := strings.Cut(strings.TrimPrefix(method, "/"), "/")
	if name == grpc_health_v1.Health_ServiceDesc.ServiceName {
		return ctx, nil
	}
	conn := connOf(ctx)
	var caller Caller
	err := conn.guest.Check(func() (err error) {
		caller, err = g.authenticate(ctx)
		return err
	})
	if svc, registered := g.server.services[name]; err == nil && registered && !slices.Contains(svc.roles, caller.Role) {
		err = deniedf("%s has the role %s, which may not call %s", caller.Account(), caller.Role, name)
	}
	if err != nil {
		return nil, g.server.refuse(conn, err)
	}
	return context.WithValue(ctx, callerKey{}, &caller), nil
}

// refuse logs why a call is turned away, a few times a second at most, and returns err.
func (s *Server) refuse(c *conn, err error) error {
	if s.refusalLog.Allow() {
		why := status.Convert(err)
		s.opts.Log.Warn("refusing a call", "peer", c.raw.RemoteAddr().String(), "code", why.Code().String(), "reason", why.Message())
	}
	return err
}
