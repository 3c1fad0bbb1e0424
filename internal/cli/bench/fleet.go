package bench

import (
	"net/url"
	"time"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/bench"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
)

func newBenchFleetCommand() *cobra.Command {
	var (
		target  bench.Target
		results resultFlags
	)
	cmd := &cobra.Command{
		Use:   "fleet --server HOST:PORT",
		Short: "Aim a simulated fleet at a server that is already running",
		Long: `Aim a simulated fleet at a server that is already running. The proxies connect at
once, follow the cluster's own changes, and then return twice, with versions and
without. They change nothing, and the server takes none for a node's ztunnel. But
they are real load, which the server's other clients will feel.`,
		Example: `  # 500 more proxies for the demo, with its CPU and memory
  ambit bench fleet --server 127.0.0.1:15010 --proxies 500 --metrics http://127.0.0.1:15014/metrics

  # From a pod whose account is a reader
  ambit bench fleet --server ambit.istio-system.svc:15012 --ca-file root-cert.pem --token-file token`,
		Args: cmdutil.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch metrics, err := url.Parse(target.Metrics); {
			case target.Server.Server == "":
				return cmdutil.Usagef("give --server HOST:PORT, the server to load")
			case cmd.Flags().Changed("metrics") && (err != nil || metrics.Host == "" || metrics.Scheme != "http" && metrics.Scheme != "https"):
				return cmdutil.Usagef("--metrics %q is not a URL such as http://127.0.0.1:15014/metrics", target.Metrics)
			case target.Proxies < 0 || target.Runs == 0 || target.Timeout == 0:
				return cmdutil.Usagef("--proxies, --runs and --timeout must be above zero")
			case !cmd.Flags().Changed("proxies"):
				target.Proxies = -1
			}
			if _, err := cmdutil.NewClient(target.Server, "--server"); err != nil {
				return err
			} else if err := results.complete(cmd, &target.Config); err != nil {
				return err
			}
			report, err := bench.RunAgainst(cmd.Context(), target)
			if err != nil {
				return asUsage(err)
			}
			return results.finish(cmd, report)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&target.Server.Server, "server", "", "xDS address of the server to load, as `HOST:PORT` (required)")
	cmdutil.AddTLSFlags(cmd, &target.Server, "", "the server")
	flags.StringVar(&target.Metrics, "metrics", "", "take the server's CPU and memory from the Prometheus metrics at `URL`")
	flags.IntVar(&target.Proxies, "proxies", 0, "`NUMBER` of proxies (default one for each node that has pods)")
	cmdutil.AddDurationFlag(cmd, &target.Watch, "duration", 30*time.Second, "follow the cluster's changes for this long")
	flags.IntVar(&target.Runs, "runs", 1, "measure this `NUMBER` of times, and report medians with their spread")
	cmdutil.AddDurationFlag(cmd, &target.Timeout, "timeout", 5*time.Minute, "fail a server that leaves a client waiting this long")
	results.add(cmd, &target.Config)
	return cmd
}
