package query

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/internal/base/httpserver"
	"github.com/ambit-mesh/ambit/internal/base/loopback"
	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/internal/cli/ask"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/locate"
	"github.com/ambit-mesh/ambit/internal/replica/dashboard"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

const (
	// defaultDashboardAddr is fixed, since a browser keeps the theme for each port.
	defaultDashboardAddr = "127.0.0.1:15019"
	// observeEvery paces the port-forwards to the agents.
	observeEvery = 30 * time.Second
)

// NewDashboardCommand returns "ambit dashboard".
func NewDashboardCommand() *cobra.Command {
	var (
		q    ask.Querier
		addr string
		open bool
	)
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Open a live page about every replica and node",
		Long: `Find every replica as "ambit status" does, serve one page about them all on this
machine, and open it in a browser. It runs until it is interrupted, and follows the
replicas as they come and go.

Like a port-forward, it lets every user of this machine see the mesh.`,
		Example: `  ambit dashboard
  ambit dashboard --context prod --open=false`,
		Args: cmdutil.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := cmdutil.ValidateAddrs(cmd, "http-addr"); err != nil {
				return err
			} else if !loopback.Host(addr) {
				return cmdutil.Usagef("--http-addr %q is not on loopback, and the page would show the mesh to anyone", addr)
			}
			// A page of nothing but errors would hide a mistake in the flags.
			if _, err := ask.All(cmd, &q, ambitv1.AdminServiceClient.Status, &ambitv1.StatusRequest{Brief: true}); err != nil {
				return err
			}
			q.Warn(cmd)
			l, err := net.Listen("tcp", addr)
			if err != nil && !cmd.Flags().Changed("http-addr") {
				l, err = net.Listen("tcp", "127.0.0.1:0")
			}
			if err != nil {
				return fmt.Errorf("cannot serve the page: %w", err)
			}
			return serveDashboard(cmd, &q, l, open)
		},
	}
	cmd.Flags().StringVar(&addr, "http-addr", defaultDashboardAddr, "serve the page on the loopback address `HOST:PORT`; if the default is taken, on any free port")
	cmd.Flags().BoolVar(&open, "open", true, "open the page in a browser")
	q.AddFlags(cmd)
	q.AddAgents(cmd)
	q.Timeout = ask.StepTimeout
	return cmd
}

func serveDashboard(cmd *cobra.Command, q *ask.Querier, l net.Listener, open bool) error {
	var background sync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancel(cmd.Context())
	defer cancel()
	f := &followedFleet{q: q}
	source := q.Where()
	f.findReplicas(ctx)
	background.Go(func() { f.follow(ctx) })

	page := dashboard.New(dashboard.Options{Replicas: f.current, Observed: f.observations, Source: source})
	url := "http://" + l.Addr().String() + "/"
	fmt.Fprintln(cmd.OutOrStdout(), "The dashboard is at", url)
	if open {
		if err := openBrowser(url); err != nil {
			cmdutil.Warnf(cmd, "cannot open a browser: %v", err)
		}
	}
	return httpserver.Serve(ctx, l, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !loopback.Request(req) {
			http.Error(w, "the dashboard reveals the cluster, so open it as localhost", http.StatusForbidden)
			return
		}
		f.viewed.Store(true)
		page.ServeHTTP(w, req)
	}), slog.New(slog.DiscardHandler))
}

func openBrowser(url string) error {
	opener := exec.Command("xdg-open", url)
	switch runtime.GOOS {
	case "darwin":
		opener = exec.Command("open", url)
	case "windows":
		opener = exec.Command("rundll32", "url.dll,FileProtocolHandler", url)
	}
	if err := opener.Start(); err != nil {
		return err
	}
	go func() { _ = opener.Wait() }() // it may last as long as the browser
	return nil
}

// A followedFleet keeps up with a cluster's replicas and agents while somebody looks at the page.
type followedFleet struct {
	// Only one goroutine uses q and links.
	q     *ask.Querier
	links map[string]*link

	viewed   atomic.Bool
	replicas atomic.Pointer[[]dashboard.Replica]
	observed atomic.Pointer[observations]
}

type observations struct {
	answers []*ambitv1.ObservedPods
	silent  []*ambitv1.Unreachable
}

func (f *followedFleet) current() []dashboard.Replica { return *f.replicas.Load() }

func (f *followedFleet) observations() ([]*ambitv1.ObservedPods, []*ambitv1.Unreachable) {
	if o := f.observed.Load(); o != nil {
		return o.answers, o.silent
	}
	return nil, nil
}

func (f *followedFleet) follow(ctx context.Context) {
	var found, observed time.Time
	for pause.For(ctx, time.Second) {
		if !f.viewed.Swap(false) {
			continue
		}
		if time.Since(found) > rediscoverEvery {
			f.findReplicas(ctx)
			found = time.Now()
		}
		if time.Since(observed) > observeEvery {
			f.q.Unreachable = nil
			agents := f.q.Agents(ctx, "")
			answers := f.q.Observe(ctx, agents[:min(len(agents), maxAgentsAsked)])
			f.observed.Store(&observations{answers, f.q.Unreachable})
			observed = time.Now()
		}
	}
	for _, l := range f.links {
		l.drop(nil)
	}
}

// findReplicas keeps the last ones if it finds none, which then show as not answering.
func (f *followedFleet) findReplicas(ctx context.Context) {
	targets, err := f.q.Finder.Replicas(ctx)
	if err != nil {
		f.replicas.CompareAndSwap(nil, new([]dashboard.Replica))
		return
	}
	var replicas []dashboard.Replica
	links := map[string]*link{}
	for _, t := range targets {
		l := f.links[t.Name]
		if delete(f.links, t.Name); l == nil {
			l = &link{}
		}
		l.target.Store(&t) // a pod that was pending may run now
		links[t.Name], replicas = l, append(replicas, dashboard.Replica{Name: t.Name, Ask: l.ask})
	}
	f.replicas.Store(&replicas)
	for _, gone := range f.links {
		gone.drop(nil)
	}
	f.links = links
}

// A link keeps a connection to a replica, and makes another after a failure, without gRPC's backoff.
type link struct {
	target atomic.Pointer[locate.Target]

	mu   sync.Mutex
	conn *locate.Conn
}

func (l *link) ask(ctx context.Context, ask func(context.Context, ambitv1.AdminServiceClient) error) (err error) {
	l.mu.Lock()
	if l.conn == nil {
		l.conn, err = l.target.Load().Connect()
	}
	conn := l.conn
	l.mu.Unlock()
	if err != nil {
		return err
	}
	if err = conn.Ask(ctx, ask); grpcstatus.Code(err) == codes.Unavailable || errors.Is(ctx.Err(), context.DeadlineExceeded) {
		l.drop(conn)
	}
	return err
}

// drop closes a connection if it is still the current one. nil stands for that.
func (l *link) drop(conn *locate.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn != nil && (conn == nil || conn == l.conn) {
		l.conn.Close()
		l.conn = nil
	}
}
