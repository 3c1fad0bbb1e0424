// Package serve is "ambit serve".
package serve

import (
	"errors"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/multicluster"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/server"
	"github.com/ambit-mesh/ambit/watcher"
)

// NewCommand returns "ambit serve".
func NewCommand() *cobra.Command {
	var (
		source  sourceFlags
		logs    cmdutil.LogFlags
		cluster clusterFlags
		writers controllerFlags
		remotes multicluster.Flag
		config  replica.Config
		watch   watcher.Options
		scope   = "node"
		history int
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
		Args: cmdutil.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := errors.Join(source.validate(cmd), cmdutil.ValidateAddrs(cmd, "xds-addr", "http-addr")); err != nil {
				return err
			}
			if watch.DebounceMax == 0 || config.Server.StallTimeout == 0 || history < 1 || history > 1<<20 || config.Server.MaxStreams < 1 {
				return cmdutil.Usagef("--debounce-max, --stall-timeout, --history-mib and --max-streams must be above zero")
			}
			if cmd.Flag("remote-timeout").Changed && (!remotes.On || watch.RemoteTimeout == 0) {
				return cmdutil.Usagef("--remote-timeout needs --multicluster, and must be above zero")
			}
			remotes.Apply(&source.Reader, &source.Pushgen, &watch)
			if err := cluster.apply(cmd, &source, &config); err != nil {
				return err
			}
			if err := writers.apply(cmd, &source, &config); err != nil {
				return err
			}
			if err := validateWebhookFlags(cmd, config); err != nil {
				return err
			}
			if !config.Pprof {
				runtime.MemProfileRate = 0
			}
			config.Log = logs.Logger(cmd)
			config.Pushgen, config.Cache.LogBytes = source.Pushgen, history<<20
			config.Server.AllPolicies, config.Server.MaxDelay = scope == "mesh", watch.DebounceMax
			watch.Log = config.Log
			w, err := source.open(watch)
			if err != nil {
				return err
			}
			r, err := replica.Listen(w, config)
			if errors.Is(err, replica.ErrRemotePlaintext) {
				return cmdutil.Usagef("%w; give --allow-remote-plaintext if that is meant", err)
			} else if err != nil {
				return err
			}
			go tuneGC(cmd.Context(), r.Synced())
			return r.Run(cmd.Context())
		},
	}
	source.add(cmd)
	addWebhookFlags(cmd, &config.Webhook)
	logs.Add(cmd)
	cluster.add(cmd)
	writers.add(cmd)
	remotes.Add(cmd)
	flags := cmd.Flags()
	flags.StringVar(&config.XDSAddr, "xds-addr", replica.DefaultXDSAddr, "serve plaintext xDS on `HOST:PORT`; empty turns it off")
	flags.StringVar(&config.HTTPAddr, "http-addr", replica.DefaultHTTPAddr, "serve the HTTP endpoints on `HOST:PORT`; empty turns them off")
	flags.BoolVar(&config.RemotePlaintext, "allow-remote-plaintext", false, "let --xds-addr be other than loopback, though it has no authentication")
	flags.StringVar(&config.Owner, "owner", "", "`NAME` of a ClusterRole with which the Leases and locks that the server creates are deleted")
	flags.BoolVar(&config.Pprof, "pprof", false, "serve Go's profiles at /debug/pprof/ of --http-addr, to loopback only")
	flags.Var(cmdutil.Choice(&scope, "node", "mesh"), "policy-scope",
		"`SCOPE` of the policies that a proxy is given: node for those it enforces, mesh for all")
	flags.IntVar(&history, "history-mib", 64, "`MIB` of changes to keep for slow clients, for each type; one further behind must reconnect")
	flags.IntVar(&config.Server.MaxStreams, "max-streams", server.DefaultMaxStreams, "serve at most `N` xDS streams")
	cmdutil.AddDurationFlag(cmd, &watch.DebounceMax, "debounce-max", 100*time.Millisecond, "longest wait for a batch, and for the tick that reaches other nodes")
	cmdutil.AddDurationFlag(cmd, &watch.StaleAfter, "stale-after", 2*time.Minute, "list a kind again when its watch has been silent this long")
	cmdutil.AddDurationFlag(cmd, &watch.RemoteTimeout, "remote-timeout", watcher.DefaultRemoteTimeout, "with --multicluster, longest that the first state waits for remote clusters")
	cmdutil.AddDurationFlag(cmd, &config.Server.StallTimeout, "stall-timeout", 30*time.Second, "close a stream that neither reads nor acknowledges for this long")
	cmdutil.AddDurationFlag(cmd, &config.Server.Drain, "drain", 5*time.Second, "on shutdown, close streams gradually over at most this long")
	return cmd
}
