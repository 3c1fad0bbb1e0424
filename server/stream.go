package server

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/cache/ztunnel"
	"github.com/ambit-mesh/ambit/server/internal/wire"
)

// ads is the Aggregated Discovery Service.
type ads struct {
	server *Server
}

func (ads) StreamAggregatedResources(discoveryv3.AggregatedDiscoveryService_StreamAggregatedResourcesServer) error {
	return status.Error(codes.Unimplemented, "ambit serves only delta xDS, to ztunnel and node agents; Envoy proxies stay with istiod")
}

// DeltaAggregatedResources leaves sending and receiving to other goroutines, since
// either can block until the handler has returned.
func (a ads) DeltaAggregatedResources(rpc discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResourcesServer) error {
	st := &stream{server: a.server, rpc: rpc}
	if err := onOwnStack(st.open); err != nil {
		return err
	}
	defer st.server.unregister(st)
	<-st.ctx.Done()
	if err := context.Cause(st.ctx); err != st.ctx.Err() { //nolint:errorlint // the two are the same value unless end gave a cause
		return err
	}
	return status.FromContextError(st.ctx.Err()).Err()
}

func (st *stream) open() error {
	ctx := st.rpc.Context()
	st.conn, st.caller, st.opened = connOf(ctx), CallerOf(ctx), time.Now()
	st.ctx, st.end = context.WithCancelCause(ctx) // the end of the call releases it
	if err := st.server.register(st); err != nil {
		return err
	}
	// ztunnel makes no on-demand lookup until it has the headers.
	if err := st.rpc.SendHeader(nil); err != nil {
		st.end(err)
		return nil
	}
	go st.receive()
	return nil
}

// onOwnStack calls f on another goroutine. A stack that has grown seldom shrinks, and a stream's
// goroutines keep theirs for as long as it is open.
func onOwnStack(f func() error) error {
	done := make(chan error)
	go func() { done <- f() }()
	return <-done
}

func (s *Server) register(st *stream) error {
	err := s.Ready()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopping.Load() { // read under the lock, so that shutDown misses no stream
		return routineClose("this replica is shutting down")
	}
	if st.conn.closing.Load() {
		return routineClose("this connection has been shed")
	}
	if err != nil {
		return status.Errorf(codes.Unavailable, "ambit is not ready: %v", err)
	}
	s.streams[st] = struct{}{}
	st.conn.streams.Add(1)
	return nil
}

func (s *Server) unregister(st *stream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.streams, st)
	st.conn.streamEnded(s.opts.StallTimeout)
}

// A stream is one client's delta xDS stream.
type stream struct {
	server *Server
	rpc    grpc.ServerStream
	conn   *conn
	caller *Caller // nil unless the listener authenticates
	opened time.Time
	ctx    context.Context
	// end closes the stream with a status. The first call decides which.
	end context.CancelCauseFunc
	// sub is set when the sender starts.
	sub atomic.Pointer[cache.Subscription]

	mu sync.Mutex
	// who is set from the first request, before the sender starts.
	who       identity
	inbox     inbox
	kept      int // see keep
	window    window
	stall     watchdog
	rejection *Rejection
	latency   time.Duration
	// started has the types whose first request has been answered. Only the sender changes it.
	started typeSet
	// stepping says that a step is under way, so revisions may have left the subscription and
	// not yet be in the window. stepped is the revision that the last step reached.
	stepping bool
	stepped  uint64
}

// An identity is what a client says of itself.
type identity struct {
	id   string
	node string
	// namespace and account are empty if it claims none.
	namespace, account string
	// version is its ISTIO_VERSION, if it gives one.
	version string
	release ztunnel.Release
	// readOnly says that it is not its node's proxy or agent.
	readOnly bool
}

func (who identity) isZtunnel() bool { return strings.HasPrefix(who.id, "ztunnel~") }

func readIdentity(encoded []byte) (identity, error) {
	const maxNode = 1 << 20
	if encoded == nil {
		return identity{}, errors.New("the first request of a stream must have a node")
	}
	if len(encoded) > maxNode {
		return identity{}, fmt.Errorf("its node is %d bytes; the limit is %d", len(encoded), maxNode)
	}
	var node corev3.Node
	if err := proto.Unmarshal(encoded, &node); err != nil {
		return identity{}, fmt.Errorf("its node does not decode: %w", err)
	}
	name := node.GetMetadata().GetFields()["NODE_NAME"]
	if _, isText := name.GetKind().(*structpb.Value_StringValue); name != nil && !isText {
		return identity{}, errors.New("its NODE_NAME is not a string")
	}
	who := identity{id: node.GetId(), node: name.GetStringValue()}
	if max(len(who.id), len(who.node)) > wire.MaxNameLen {
		return identity{}, fmt.Errorf("its node id or NODE_NAME is longer than %d bytes", wire.MaxNameLen)
	}
	fields := node.GetMetadata().GetFields()
	who.namespace, who.account = fields["NAMESPACE"].GetStringValue(), fields["SERVICE_ACCOUNT"].GetStringValue()
	if max(len(who.namespace), len(who.account)) > wire.MaxNameLen {
		return identity{}, fmt.Errorf("its NAMESPACE or SERVICE_ACCOUNT is longer than %d bytes", wire.MaxNameLen)
	}
	who.version = fmt.Sprintf("%.64s", fields["ISTIO_VERSION"].GetStringValue())
	who.release, who.readOnly = ztunnel.ReleaseOf(who.version), fields["AMBIT_READ_ONLY"].GetStringValue() == "true"
	if parts := strings.Split(who.id, "~"); who.namespace == "" && len(parts) == 4 {
		who.namespace, _, _ = strings.Cut(parts[3], ".")
	}
	return who, nil
}

// evict closes the stream of a client that has gone past a bound.
func (st *stream) evict(code codes.Code, format string, args ...any) {
	if st.ctx.Err() != nil {
		return
	}
	reason := fmt.Sprintf(format, args...)
	st.mu.Lock()
	who := st.who
	st.mu.Unlock()
	st.server.counts.evictions.Add(1)
	st.server.opts.Log.Warn("closing a stream", "client", who.id, "node", who.node, "peer", st.conn.raw.RemoteAddr().String(), "reason", reason)
	st.conn.unread.Store(true)
	st.end(status.Error(code, reason))
}
