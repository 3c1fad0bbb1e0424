package server

import (
	"context"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/server/internal/preauth"
)

// recheckInterval is how often the caller of an open stream is checked again.
const recheckInterval = 5 * time.Second

// preauthLimits bounds the connections on which no call has been authenticated yet.
var preauthLimits = preauth.Limits{
	Conns:    2048,
	Wait:     30 * time.Second,
	Turn:     2 * time.Millisecond,
	Lifetime: 15 * time.Second,
	// A handshake, a token, and one stream's window of a reconnect request.
	Bytes: 96 << 10,
	// ztunnel asks for eight certificates at once.
	Calls: 16,
	Grace: 3 * time.Second,
	// A node has two of ztunnel's and one of the agent's, and perhaps those of their successors.
	Few: 8,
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
	s.limitService(desc, s.opts.MaxStreams)
}

// An authenticator has the interceptors that authenticate the calls of one listener.
type authenticator struct {
	server       *Server
	authenticate func(context.Context) (Caller, error)
}

func (a authenticator) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	ctx, err := a.authorize(ctx, info.FullMethod)
	if err != nil {
		return nil, err
	}
	return handle(ctx, req)
}

func (a authenticator) stream(impl any, rpc grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	authorized := &streamWithContext{ServerStream: rpc}
	err := onOwnStack(func() (err error) {
		if authorized.ctx, err = a.authorize(rpc.Context(), info.FullMethod); err != nil {
			return err
		}
		if caller := CallerOf(authorized.ctx); caller != nil && caller.Recheck != nil {
			var end context.CancelCauseFunc // the end of the call releases it
			authorized.ctx, end = context.WithCancelCause(authorized.ctx)
			a.recheck(authorized.ctx, caller, end)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return handle(impl, authorized)
}

// recheck ends a stream once its caller has lost the right to it. It holds no goroutine
// between two checks.
func (a authenticator) recheck(ctx context.Context, caller *Caller, end context.CancelCauseFunc) {
	time.AfterFunc(recheckInterval, func() {
		if ctx.Err() != nil {
			return
		}
		err := caller.Recheck(ctx)
		if err == nil {
			a.recheck(ctx, caller, end)
			return
		}
		a.server.opts.Log.Info("ending a stream whose caller has lost its access",
			"account", caller.Account(), "node", caller.Node, "reason", status.Convert(err).Message())
		end(err)
	})
}

type streamWithContext struct {
	grpc.ServerStream
	ctx context.Context
}

func (s streamWithContext) Context() context.Context { return s.ctx }

// authorize returns the context of a call that may go on.
func (a authenticator) authorize(ctx context.Context, method string) (context.Context, error) {
	name, _, _ := strings.Cut(strings.TrimPrefix(method, "/"), "/")
	if name == grpc_health_v1.Health_ServiceDesc.ServiceName {
		return ctx, nil
	}
	conn := connOf(ctx)
	var caller Caller
	err := conn.preauth.Check(func() (err error) {
		caller, err = a.authenticate(ctx)
		return err
	})
	if svc, registered := a.server.services[name]; err == nil && registered && !slices.Contains(svc.roles, caller.Role) {
		err = deniedf("%s has the role %s, which may not call %s", caller.Account(), caller.Role, name)
	}
	if err != nil {
		return nil, a.server.refuse(conn, err)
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
