package query

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os/exec"
	"runtime"
	"sync"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/internal/base/httpserver"
	"github.com/ambit-mesh/ambit/internal/base/loopback"
	"github.com/ambit-mesh/ambit/internal/cli/ask"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/replica/dashboard"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// defaultDashboardAddr is fixed, since a browser keeps the theme for each port.
const defaultDashboardAddr = "127.0.0.1:15019"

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
	f := &followedFleet{finder: q.Finder}
	source := q.Where()
	f.findReplicas(ctx)
	background.Go(func() { f.follow(ctx) })

	page := dashboard.New(dashboard.Options{Replicas: f.current, Survey: f.surveyed, Source: source})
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
		f.views.Add(1)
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
