// Package server streams a cache to clients over delta xDS.
//
// Each stream has a sender and a receiver of its own and shares nothing with the
// others but immutable bytes, so a slow or broken client delays nobody. What it
// can cost is bounded, and past those bounds it is closed with a reason.
//
// A stream is woken at once by a change on its own node, or to a policy of its node view that
// is not mesh-wide. Every other change waits for a shared tick, which fires at once after a
// quiet period and slows down as fan-out costs more.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/base/fair"
	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/server/internal/buffered"
	"github.com/ambit-mesh/ambit/server/internal/preauth"
	"github.com/ambit-mesh/ambit/server/internal/transfer"
	"github.com/ambit-mesh/ambit/server/internal/wire"
)

const (
	// maxRequest is enough for a reconnect that lists a million resources.
	maxRequest = 128 << 20
	// maxResponse is ztunnel's limit.
	maxResponse       = 200 << 20
	maxStreamsPerConn = 2048
	// maxHeaderBytes leaves room for a token.
	maxHeaderBytes = 24 << 10
	// maxBuffered bounds the unanswered requests and unread answers of all connections, beyond
	// freeBuffered for each, which is what one holds while it waits for a read permit.
	maxBuffered   = 192 << 20
	freeBuffered  = 2 * transfer.Large
	bufferedGrace = 5 * time.Second
	// transfers is how many large requests are read at once, and how many first
	// states are sent at once.
	transfers = 4
	// A transfer that makes no progress for this long loses its permit. A half-read request
	// keeps its memory, whereas a first state is shared and costs little.
	readProgressPeriod = time.Second
	sendProgressPeriod = 50 * time.Millisecond
	// trimInterval is how long, at least, the shared first state is kept for the next client.
	trimInterval = 3 * time.Second
)

// DefaultMaxStreams is the default of [Options.MaxStreams].
const DefaultMaxStreams = 12_000

// Options configure a Server. The zero value is usable.
type Options struct {
	// AllPolicies gives every proxy the full view, even if it names its node.
	AllPolicies bool
	// MaxDelay is the longest that a change waits for the shared tick. The default is 100 ms.
	MaxDelay time.Duration
	// StallTimeout is how long a client may neither read nor acknowledge before its
	// stream is closed, plus a second for each MiB on its way. The default is 30 s.
	StallTimeout time.Duration
	// MaxStreams bounds the xDS streams, and with them the connections and the calls of each
	// registered method.
	MaxStreams int
	// Drain is the longest time over which streams are closed on shutdown.
	Drain time.Duration
	// Ready, if set, is asked before each new stream, and must not block. An error refuses it.
	Ready func() error
	// Confirm, if set, returns nil once the cache is at least as new as its source was at
	// since. A client that holds a state is sent nothing before, and an error ends its stream.
	Confirm func(ctx context.Context, since time.Time) error
	// Remotes is nil for a mesh of one cluster.
	Remotes Remotes
	// OnDelivery, if set, is told of each push that a client answers. It is on the
	// path of every ACK, from many goroutines, and must not block.
	OnDelivery func(Delivery)
	// Log receives rejections and evictions. The default is slog.Default.
	Log *slog.Logger
}

// A Listener is an address to serve on.
type Listener struct {
	net.Listener
	// TLS, if set, secures its connections.
	TLS *tls.Config
	// Authenticate, if set, is asked who makes each call other than a health check,
	// and its error is the call's status. A connection is bounded in time and bytes
	// until it has succeeded once.
	Authenticate func(context.Context) (Caller, error)
}

// A Server serves one cache.
type Server struct {
	cache   *cache.Cache
	opts    Options
	pacer   pacer
	workers workers
	reading *transfer.Limiter
	sending *transfer.Limiter
	health  *health.Server

	buffered           *buffered.Budget
	sockets, idleConns *fair.Pool
	// methods has the limit of each method that is served, by its full name.
	methods map[string]method

	services   map[string]service
	refusalLog *rate.Limiter

	stopping atomic.Bool
	answers  answerLog
	counts   struct{ responses, resources, bytes, rejections, evictions, refusedResumes atomic.Uint64 }

	mu      sync.Mutex
	streams map[*stream]struct{}
}

// New returns a server that refuses streams until the cache's first commit.
func New(c *cache.Cache, opts Options) *Server {
	opts.MaxDelay = cmp.Or(opts.MaxDelay, 100*time.Millisecond)
	opts.StallTimeout = cmp.Or(opts.StallTimeout, 30*time.Second)
	opts.Log = cmp.Or(opts.Log, slog.Default())
	opts.MaxStreams = cmp.Or(opts.MaxStreams, DefaultMaxStreams)
	s := &Server{
		cache:   c,
		opts:    opts,
		workers: workers{next: make(chan *sender), stopped: make(chan struct{})},
		reading: transfer.NewLimiter(transfers, readProgressPeriod),
		sending: transfer.NewLimiter(transfers, sendProgressPeriod),
		health:  health.NewServer(),
		streams: map[*stream]struct{}{},

		buffered:  buffered.NewBudget(buffered.Limits{Bytes: maxBuffered, Free: freeBuffered, Grace: bufferedGrace, Stall: opts.StallTimeout}),
		sockets:   fair.NewPool(maxSockets(opts.MaxStreams)),
		idleConns: fair.NewPool(maxIdleConns),
		methods:   map[string]method{},

		services:   map[string]service{},
		refusalLog: rate.NewLimiter(2, 20),
	}
	s.limitOwnServices()
	return s
}

// Ready returns nil if the server takes new streams, and otherwise why not.
func (s *Server) Ready() error {
	if s.stopping.Load() {
		return errors.New("shutting down")
	}
	if s.opts.Ready != nil {
		if err := s.opts.Ready(); err != nil {
			return err
		}
	}
	if s.cache.Stats().Revision == 0 {
		return errors.New("the first state has not been computed yet")
	}
	return nil
}

// Serve serves until ctx ends or a listener fails, then drains the streams and
// closes the listeners. It may be called once.
func (s *Server) Serve(ctx context.Context, listeners ...Listener) error {
	// Streams are pushed to until the last one is drained.
	background, stopBackground := context.WithCancel(context.WithoutCancel(ctx))
	var tasks sync.WaitGroup
	tasks.Go(func() { s.pacer.run(background, s.cache, s.opts.MaxDelay) })
	tasks.Go(func() { s.publishHealth(background) })
	tasks.Go(func() { s.watchForStalls(background) })
	tasks.Go(func() {
		for pause.For(background, trimInterval) {
			s.cache.Trim()
		}
	})
	defer close(s.workers.stopped)
	defer tasks.Wait()
	defer stopBackground()

	group, ctx := errgroup.WithContext(ctx)
	servers := make([]*grpc.Server, len(listeners))
	for i, l := range listeners {
		servers[i] = s.newGRPC(l)
		group.Go(func() error {
			if err := servers[i].Serve(s.newSocketListener(l.Listener)); !errors.Is(err, grpc.ErrServerStopped) {
				return err
			}
			return nil
		})
	}
	<-ctx.Done()
	s.shutDown(servers)
	return group.Wait()
}

func (s *Server) newGRPC(l Listener) *grpc.Server {
	creds := connCreds{TransportCredentials: insecure.NewCredentials(), server: s}
	options := []grpc.ServerOption{grpc.ChainUnaryInterceptor(endMessage)}
	if l.TLS != nil {
		creds.TransportCredentials = credentials.NewTLS(l.TLS)
		// TLS writes each record of 16 KiB by itself, so a larger buffer saves no system call.
		options = append(options, grpc.WriteBufferSize(16<<10))
	}
	if l.Authenticate != nil {
		a := authenticator{s, l.Authenticate}
		creds.gate = preauth.New(preauthLimits)
		options = append(options, grpc.ChainUnaryInterceptor(a.unary), grpc.ChainStreamInterceptor(a.stream))
	}
	g := grpc.NewServer(append(options,
		grpc.Creds(creds),
		grpc.InTapHandle(s.openCall),
		grpc.ChainUnaryInterceptor(boundUnary),
		grpc.ChainStreamInterceptor(boundStream),
		grpc.ForceServerCodecV2(boundedCodec{wire.NewCodec()}),
		grpc.RPCDecompressor(noGzip{}), //nolint:staticcheck // nothing else overrides a decompressor that some library has registered
		grpc.MaxRecvMsgSize(maxRequest),
		grpc.MaxConcurrentStreams(maxStreamsPerConn),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		// A table would keep each client's token for the sake of a second call, which few make.
		grpc.HeaderTableSize(0),
		grpc.ConnectionTimeout(handshakeTimeout),
		// With static windows an ACK draws no ping, and a client whose requests are not
		// being read can send no more than the stream's window.
		grpc.StaticStreamWindowSize(64<<10),
		grpc.StaticConnWindowSize(1<<20),
		// Each connection keeps this for life, and nearly all that it reads is ACKs.
		grpc.ReadBufferSize(256),
		// ztunnel pings every 30 s, which grpc-go's default takes for abuse.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: idleTimeout, Time: 30 * time.Second, Timeout: 10 * time.Second}),
	)...)
	for _, svc := range s.services {
		g.RegisterService(svc.desc, svc.impl)
	}
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(g, ads{server: s})
	grpc_health_v1.RegisterHealthServer(g, healthService{s.health, s})
	reflection.Register(g)
	return g
}
