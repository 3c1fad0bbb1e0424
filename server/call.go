package server

import (
	"context"
	"sync"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1alpha"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/ambit-mesh/ambit/internal/base/fair"
)

// maxUtilityCalls bounds the calls of each method of health checking and of reflection.
const maxUtilityCalls = 1024

const deltaMethod = discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResources_FullMethodName

// A method holds the open calls of one gRPC method, from all listeners. When it is full, a new call
// replaces one whose request has not come, or one of an address that has far more.
type method struct {
	calls *fair.Pool
	limit int
	// expendable says that a new call may replace any other.
	expendable bool
}

// LimitCalls bounds the open calls of a registered method, given by its full name. It must come
// after Register and before Serve.
func (s *Server) LimitCalls(name string, limit int) {
	s.methods[name] = method{calls: fair.NewPool(limit), limit: limit}
}

func (s *Server) limitService(desc *grpc.ServiceDesc, limit int) {
	for _, m := range desc.Methods {
		s.LimitCalls("/"+desc.ServiceName+"/"+m.MethodName, limit)
	}
	for _, m := range desc.Streams {
		s.LimitCalls("/"+desc.ServiceName+"/"+m.StreamName, limit)
	}
}

// limitOwnServices must come before any other limit.
func (s *Server) limitOwnServices() {
	s.limitService(&grpc_health_v1.Health_ServiceDesc, maxUtilityCalls)
	s.limitService(&grpc_reflection_v1.ServerReflection_ServiceDesc, maxUtilityCalls)
	s.limitService(&grpc_reflection_v1alpha.ServerReflection_ServiceDesc, maxUtilityCalls)
	for name, m := range s.methods {
		m.expendable = true
		s.methods[name] = m
	}
	s.LimitCalls(deltaMethod, s.opts.MaxStreams)
}

// A call is an open call of a method that has a limit.
type call struct {
	server *Server
	conn   *conn
	name   string
	method method
	end    context.CancelCauseFunc
	// headers is the map that gRPC keeps in the call's context.
	headers metadata.MD
	// deadline ends the call unless its request comes. An xDS stream has none, and times itself.
	deadline *time.Timer

	mu    sync.Mutex
	slot  *fair.Slot
	ended bool
}

type callKey struct{}

// callOf returns nil for a method that has no limit, since it fails at once.
func callOf(ctx context.Context) *call {
	c, _ := ctx.Value(callKey{}).(*call)
	return c
}

// openCall runs before a call has a goroutine.
func (s *Server) openCall(ctx context.Context, info *tap.Info) (context.Context, error) {
	conn := connOf(ctx)
	if conn.preauth != nil && !conn.preauth.MayCall() {
		return ctx, status.Errorf(codes.Unavailable, "a connection may make %d calls before one is authenticated", preauthLimits.Calls)
	}
	m, limited := s.methods[info.FullMethodName]
	if !limited {
		return ctx, nil
	}
	c := &call{server: s, conn: conn, name: info.FullMethodName, method: m, headers: info.Header}
	ctx, c.end = context.WithCancelCause(context.WithValue(ctx, callKey{}, c))
	if err := c.takeSlot(); err != nil {
		c.end(err)
		return ctx, err
	}
	if c.name != deltaMethod {
		c.deadline = time.AfterFunc(s.opts.StallTimeout, func() { c.end(nil) })
	}
	context.AfterFunc(ctx, c.release)
	return ctx, nil
}

// takeSlot counts the call, unless it has been counted. Until a connection has authenticated, its
// calls are bounded by preauthLimits alone, so that they can evict nobody.
func (c *call) takeSlot() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.slot != nil || c.ended || !c.conn.authenticated() {
		return nil
	}
	if c.slot = c.method.calls.Take(c.conn.socket.host, c.evict); c.slot == nil {
		return c.server.refuse(c.conn, c.full())
	}
	c.slot.SetIdle(true)
	c.conn.socket.addCalls(1)
	return nil
}

func (c *call) full() error {
	if c.name == deltaMethod {
		return status.Errorf(codes.ResourceExhausted, "the server is busy with its limit of %d streams; raise --max-streams, or add replicas", c.method.limit)
	}
	return status.Errorf(codes.ResourceExhausted, "the server is busy with its limit of %d calls of %s", c.method.limit, c.name)
}

func (c *call) evict() {
	c.conn.unread.Store(true)
	c.end(c.full())
}

// requested notes that the call's first request has come.
func (c *call) requested() {
	if c.deadline != nil {
		c.deadline.Stop()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.slot.SetIdle(c.method.expendable)
}

func (c *call) release() {
	c.requested()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended = true; c.slot != nil {
		c.slot.Release()
		c.conn.socket.addCalls(-1)
	}
}

// admit is called once a call's caller is known.
func (c *call) admit(ctx context.Context) error {
	_ = grpc.SetSendCompressor(ctx, encoding.Identity) // it fails only once headers are sent
	return c.takeSlot()
}

// endMessage keeps the requests of many unary calls from counting as one large message.
func endMessage(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	connOf(ctx).raw.EndMessage().Release()
	return handle(ctx, req)
}

func boundUnary(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	c := callOf(ctx)
	if err := c.admit(ctx); err != nil {
		return nil, err
	}
	c.requested()
	out, err := handle(ctx, req)
	return answer{out, c.conn}, err
}

func boundStream(impl any, rpc grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	c := callOf(rpc.Context())
	if c == nil {
		return handle(impl, rpc)
	}
	if err := c.admit(rpc.Context()); err != nil {
		return err
	}
	if c.name == deltaMethod {
		clear(c.headers) // the token is most of them, and the stream may last for months
	}
	return handle(impl, &boundedStream{ServerStream: rpc, call: c})
}

// A boundedStream tells its call of the first request. Unless it is an xDS stream, which has bounds
// of its own, it also bounds the answers that are not read.
type boundedStream struct {
	grpc.ServerStream
	call      *call
	requested bool
}

func (s *boundedStream) RecvMsg(m any) error {
	err := s.ServerStream.RecvMsg(m)
	if !s.requested && err == nil {
		s.requested = true
		s.call.requested()
	}
	return err
}

func (s *boundedStream) SendMsg(m any) error {
	if s.call.name == deltaMethod {
		return s.ServerStream.SendMsg(m)
	}
	defer s.call.conn.buffered.ExpectRead(0).Stop()
	return s.ServerStream.SendMsg(answer{m, s.call.conn})
}
