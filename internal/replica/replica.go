// Package replica wires a watcher, pushgen, a cache and a server into one running
// replica, with its HTTP endpoints.
package replica

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/base/httpserver"
	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/replica/admin"
	"github.com/ambit-mesh/ambit/internal/replica/auth"
	"github.com/ambit-mesh/ambit/internal/replica/balance"
	"github.com/ambit-mesh/ambit/internal/replica/ca"
	"github.com/ambit-mesh/ambit/internal/replica/controllers"
	"github.com/ambit-mesh/ambit/internal/replica/telemetry"
	"github.com/ambit-mesh/ambit/internal/replica/webhook"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/server"
	"github.com/ambit-mesh/ambit/watcher"
)

// The addresses that a replica listens on unless told otherwise.
const (
	DefaultXDSAddr  = "127.0.0.1:15010"
	DefaultHTTPAddr = "127.0.0.1:15014"
)

// Config describes a replica. An empty address turns its listener off.
type Config struct {
	XDSAddr  string
	HTTPAddr string
	// RemotePlaintext lets XDSAddr be other than loopback.
	RemotePlaintext bool
	// Pprof serves Go's profiles on HTTPAddr, to loopback only.
	Pprof bool

	TLS     TLSConfig
	Webhook WebhookConfig
	// Balance is off without a Group, and is completed with Namespace, Owner, Unconfirmed and Log.
	Balance balance.Options
	// Controllers has the replica write to the cluster in istiod's place.
	Controllers       bool
	ControllerOptions controllers.Options
	// Owner, if set, names a ClusterRole with which the Leases and locks of those two are deleted.
	Owner string
	// Cluster is needed for TLS, Balance and Controllers.
	Cluster *rest.Config

	Pushgen pushgen.Options
	Cache   cache.Options
	// Server is completed with Ready, Log and OnDelivery, and with Confirm unless it has one.
	Server server.Options
	Log    *slog.Logger
}

// A Replica is one ambit server.
type Replica struct {
	Watcher   *watcher.Watcher
	Cache     *cache.Cache
	Telemetry *telemetry.Recorder
	Server    *server.Server
	Admin     *admin.Service

	// CA is nil unless the replica is a certificate authority.
	CA *ca.Authority
	// Controllers is nil unless they are on.
	Controllers *controllers.Controllers
	// Webhook is nil unless the replica answers admission reviews.
	Webhook *webhook.Webhook

	log            *slog.Logger
	xds, tls, http net.Listener // nil when off
	admissions     net.Listener // the same
	bundleWriter   *webhook.BundleWriter
	api            *kubeapi.Client // nil without TLS, balancing and controllers
	auth           *auth.Authenticator
	remotes        *remoteClusters // nil for a mesh of one cluster
	certificate    func() (*tls.Certificate, error)
	balance        balance.Options
	peers          peers
	pprof          bool
	synced         chan struct{}

	// mu is held from a batch's first fact until its commit, so whoever holds it
	// sees a generator and a cache that agree.
	mu      sync.Mutex
	gen     *pushgen.Generator
	history admin.History
}

// Listen binds a replica's addresses. The caller must then call Run.
func Listen(w *watcher.Watcher, config Config) (*Replica, error) {
	log := cmp.Or(config.Log, slog.Default())
	config.Pushgen.ListRebuilt = config.Controllers
	r := &Replica{
		Watcher: w, Cache: cache.New(config.Cache), Telemetry: telemetry.New(log),
		log: log, pprof: config.Pprof, synced: make(chan struct{}), gen: pushgen.New(config.Pushgen),
	}
	config.Server.Ready, config.Server.Log, config.Server.OnDelivery = r.ready, log, r.Telemetry.Delivered
	if config.Server.Confirm == nil {
		config.Server.Confirm = w.Confirm
	}
	if config.Pushgen.Multicluster {
		r.remotes = newRemoteClusters(r, config.Pushgen)
		config.Server.Remotes = r.remotes
	}
	r.Server = server.New(r.Cache, config.Server)
	r.Telemetry.Source = telemetry.Source{
		Ready: r.Server.Ready, Sent: r.Server.Stats, Streams: r.Server.Streams, Nodes: r.nodes,
		Admissions: func() webhook.Stats { return r.Webhook.Stats() },
		Watch:      w.Status, Remotes: w.Remotes, Cache: r.Cache.Stats, Findings: r.Findings,
		ServingExpiry: r.ServingExpiry, CA: func() ca.Stats { return r.CA.Stats() }, // r.CA is set below
		Controllers: func() []controllers.Stats { return r.Controllers.Stats() },
	}
	r.Admin = admin.New(admin.Parts{
		Watcher: w, Cache: r.Cache, Server: r.Server, Pushgen: config.Pushgen, History: &r.history, Findings: r.Findings,
		Pushes: r.Telemetry.Pushes, Alarms: r.Telemetry.Alarms, Peers: r.peers.describe, Log: log,
		View: func(read func(*pushgen.Generator)) {
			r.mu.Lock()
			defer r.mu.Unlock()
			read(r.gen)
		},
	})

	err := r.connect(config)
	if err != nil {
		return nil, err
	}
	if r.xds, err = listen("xDS", config.XDSAddr); err != nil {
		return nil, err
	}
	if r.xds != nil && !config.RemotePlaintext && !r.xds.Addr().(*net.TCPAddr).IP.IsLoopback() {
		err = fmt.Errorf("%w: %s", ErrRemotePlaintext, config.XDSAddr)
	} else if r.tls, err = listen("TLS", config.TLS.Addr); err == nil {
		r.http, err = listen("HTTP", config.HTTPAddr)
	}
	if err == nil {
		r.setUpWebhook(config)
		r.admissions, err = listen("the webhook", config.Webhook.Addr)
	}
	if err != nil {
		for _, l := range []net.Listener{r.xds, r.tls, r.http} {
			if l != nil {
				l.Close()
			}
		}
		return nil, err
	}
	return r, nil
}

func (r *Replica) ready() error {
	if err := r.Watcher.Status().Unready; err != nil || r.CA == nil {
		return err
	}
	return r.CA.Ready()
}

// ErrRemotePlaintext is the error for a plaintext xDS address that is not loopback.
var ErrRemotePlaintext = errors.New("plaintext xDS shows the whole mesh to anyone who can connect, and this address is not loopback")

func listen(what, addr string) (net.Listener, error) {
	if addr == "" {
		return nil, nil
	}
	// Each port has timeouts of its own, and TCP's would cost four system calls for each connection.
	l, err := (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), "tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("cannot serve %s: %w", what, err)
	}
	return l, nil
}

// XDSAddr returns the address of plaintext xDS, or "" if that is off.
func (r *Replica) XDSAddr() string { return addrOf(r.xds) }

// HTTPAddr returns the address of the HTTP endpoints, or "" if they are off.
func (r *Replica) HTTPAddr() string { return addrOf(r.http) }

func addrOf(l net.Listener) string {
	if l == nil {
		return ""
	}
	return l.Addr().String()
}

// Run serves until ctx ends, and then drains. It returns nil after a clean stop.
func (r *Replica) Run(ctx context.Context) error {
	if r.api != nil {
		defer r.api.Close()
	}
	// The watcher and the HTTP endpoints go on until the last stream is drained.
	drained, markDrained := context.WithCancel(context.WithoutCancel(ctx))
	group, ctx := errgroup.WithContext(ctx)
	var background sync.WaitGroup // what cannot fail
	defer background.Wait()
	group.Go(func() error { return r.runPipeline(drained) })
	background.Go(func() { r.Telemetry.Run(drained) })
	group.Go(func() error {
		defer markDrained()
		var listeners []server.Listener
		if r.xds != nil {
			listeners = append(listeners, server.Listener{Listener: r.xds})
		}
		if r.tls != nil {
			listeners = append(listeners, r.tlsListener())
		}
		return r.Server.Serve(ctx, listeners...)
	})
	background.Go(func() { r.logOtherFindings(ctx) })
	if r.remotes != nil {
		defer r.remotes.close()
		background.Go(func() { r.remotes.reviewSpared(drained) })
	}
	if r.CA != nil {
		group.Go(func() error { return r.CA.Run(ctx) })
	}
	if r.Controllers != nil {
		background.Go(func() { r.Controllers.Run(ctx) })
	}
	if r.balance.Group != "" {
		r.balance.OnPeers = r.peers.balancing.Store
		background.Go(func() { balance.Run(ctx, r.api, r.Server, r.balance) })
	}
	if r.http != nil {
		group.Go(func() error { return httpserver.Serve(drained, r.http, r.routes(), r.log) })
	}
	r.runWebhook(drained, group)
	r.log.Info("listening", "xds", r.XDSAddr(), "http", r.HTTPAddr(), "tls", r.TLSAddr(), "webhook", r.WebhookAddr())
	return group.Wait()
}
