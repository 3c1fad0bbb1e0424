package cli

import (
	"context"
	"errors"
	"net"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/watcher"
)

func newServeCommand() *cobra.Command {
	var (
		source     sourceFlags
		logs       logFlags
		production productionFlags
		config     replica.Config
		watch      watcher.Options
		scope      = "node"
		history    int
	)
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve a cluster, or manifests, to proxies and node agents",
		Example: `  # The cluster of the current kubeconfig context
  ambit serve

  # A folder of manifests, reloaded as it changes
  ambit serve --manifests examples/shop

  # Give every proxy every policy, as istiod does
  ambit serve --kubeconfig ~/.kube/config --policy-scope mesh`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := errors.Join(source.validate(cmd), validateAddrs(cmd, "xds-addr", "http-addr")); err != nil {
				return err
			}
			if watch.DebounceMax == 0 || config.Server.StallTimeout == 0 || history < 1 || history > 1<<20 {
				return usagef("--debounce-max, --stall-timeout and --history-mib must be above zero")
			}
			if err := production.apply(cmd, &source, &config); err != nil {
				return err
			}
			if !config.Pprof {
				runtime.MemProfileRate = 0
			}
			config.Log = logs.logger(cmd)
			config.Pushgen, config.Cache.LogBytes = source.pushgen, history<<20
			config.Server.AllPolicies, config.Server.MaxDelay = scope == "mesh", watch.DebounceMax
			watch.Log = config.Log
			w, err := source.open(watch)
			if err != nil {
				return err
			}
			server, err := replica.Listen(w, config)
			if errors.Is(err, replica.ErrRemotePlaintext) {
				return usagef("%w; give --allow-remote-plaintext if that is meant", err)
			} else if err != nil {
				return err
			}
			go tuneGC(cmd.Context(), server.Synced())
			return server.Run(cmd.Context())
		},
	}
	source.add(cmd)
	logs.add(cmd)
	production.add(cmd)
	addListenFlags(cmd, &config)
	flags := cmd.Flags()
	flags.BoolVar(&config.RemotePlaintext, "allow-remote-plaintext", false, "let --xds-addr be other than loopback, though it has no authentication")
	flags.BoolVar(&config.Pprof, "pprof", false, "serve Go's profiles at /debug/pprof/ of --http-addr, to loopback only")
	flags.Var(choiceFlag{&scope, []string{"node", "mesh"}}, "policy-scope",
		"`SCOPE` of the policies that a proxy is given: node for those it enforces, mesh for all")
	flags.IntVar(&history, "history-mib", 64, "`MIB` of changes to keep for slow clients, for each type; one further behind must reconnect")
	addDurationFlag(cmd, &watch.DebounceMax, "debounce-max", 100*time.Millisecond, "longest wait for a batch, and for the tick that reaches other nodes")
	addDurationFlag(cmd, &watch.StaleAfter, "stale-after", 2*time.Minute, "list a kind again when its watch has been silent this long")
	addDurationFlag(cmd, &config.Server.StallTimeout, "stall-timeout", 30*time.Second, "close a stream that neither reads nor acknowledges for this long")
	addDurationFlag(cmd, &config.Server.Drain, "drain", 5*time.Second, "on shutdown, close streams gradually over at most this long")
	return cmd
}

// tuneGC waits for the first state, and returns the garbage of listing to the
// system. From then on nearly all of the heap is long-lived and a push makes little
// garbage, so unless GOGC is set it collects well before the heap has doubled.
func tuneGC(ctx context.Context, synced <-chan struct{}) {
	select {
	case <-synced:
	case <-ctx.Done():
		return
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(25)
	}
	debug.FreeOSMemory()
}

func addListenFlags(cmd *cobra.Command, config *replica.Config) {
	cmd.Flags().StringVar(&config.XDSAddr, "xds-addr", replica.DefaultXDSAddr, "serve plaintext xDS on `HOST:PORT`; empty turns it off")
	cmd.Flags().StringVar(&config.HTTPAddr, "http-addr", replica.DefaultHTTPAddr, "serve the HTTP endpoints on `HOST:PORT`; empty turns them off")
}

// validateAddrs checks flags that hold an address to listen on, or nothing.
func validateAddrs(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		addr := cmd.Flag(name).Value.String()
		if addr == "" {
			continue
		}
		_, port, err := net.SplitHostPort(addr)
		if err == nil {
			_, err = net.LookupPort("tcp", port)
		}
		if err != nil {
			return usagef("--%s %q is not HOST:PORT", name, addr)
		}
	}
	return nil
}
