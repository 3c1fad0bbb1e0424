// Package bench is "ambit bench" and its subcommands.
package bench

import (
	"net"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/bench"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
)

// NewCommand returns "ambit bench".
func NewCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Load-test ambit with simulated or recorded churn",
		Example: `  # A mid-sized run, which needs nothing installed
  ambit bench run

  # Record a cluster's churn, and play it back ten times as fast
  ambit bench record --output churn.jsonl.gz
  ambit bench run --replay churn.jsonl.gz --speed 10`,
	}
	cmd.AddCommand(newBenchRunCommand(), newBenchFleetCommand(), newBenchCompareCommand(), newBenchRecordCommand(), newBenchBaselineCommand())
	return cmd
}

// newBenchBaselineCommand is how `ambit bench run` gives the baseline a process of its own.
func newBenchBaselineCommand() *cobra.Command {
	var (
		cluster cmdutil.KubeFlags
		addr    string
	)
	cmd := &cobra.Command{
		Use:     "baseline",
		Short:   "Serve a cluster with go-control-plane's stock server, for comparison",
		Example: "  ambit bench baseline --kubeconfig FILE --xds-addr 127.0.0.1:25010",
		Hidden:  true,
		Args:    cmdutil.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			local, err := net.ResolveTCPAddr("tcp", addr)
			if err != nil || !local.IP.IsLoopback() {
				return cmdutil.Usagef("--xds-addr %q is not a loopback HOST:PORT", addr)
			}
			config, err := cluster.Config()
			if err != nil {
				return err
			}
			listener, err := net.ListenTCP("tcp", local)
			if err != nil {
				return err
			}
			defer listener.Close()
			return bench.ServeBaseline(cmd.Context(), config, listener)
		},
	}
	cluster.Add(cmd)
	cmd.Flags().StringVar(&addr, "xds-addr", "", "serve plaintext xDS on the loopback `HOST:PORT`")
	return cmd
}
