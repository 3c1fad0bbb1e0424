package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/internal/cli/demo"
	"github.com/ambit-mesh/ambit/internal/replica"
)

func newDemoCommand() *cobra.Command {
	var (
		logs     logFlags
		config   replica.Config
		duration time.Duration
	)
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Serve a built-in cluster, with churn and simulated proxies",
		Long: `Run a real server on a simulated cluster in which pods and policies keep
changing, with a simulated proxy for each node. It needs no cluster and no files.`,
		Example: `  # Until Ctrl-C; look with 'ambit get workloads --watch'
  ambit demo

  # For ten seconds, on any free ports
  ambit demo --duration 10s --xds-addr 127.0.0.1:0 --http-addr 127.0.0.1:0`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := validateAddrs(cmd, "xds-addr", "http-addr"); err != nil {
				return err
			}
			if config.XDSAddr == "" {
				return usagef("--xds-addr is empty, and the demo's proxies need it")
			}
			ctx := cmd.Context()
			if duration > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithCancel(ctx)
				defer cancel()
				defer time.AfterFunc(duration, cancel).Stop() // a deadline would travel with the proxies' streams
			}
			config.Log = logs.logger(cmd)
			err := demo.Run(ctx, config, cmd.OutOrStdout())
			if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "listen" {
				return fmt.Errorf("%w; choose other addresses with --xds-addr and --http-addr", err)
			} else if errors.Is(err, replica.ErrRemotePlaintext) {
				return usageError{err}
			}
			return err
		},
	}
	addListenFlags(cmd, &config)
	cmd.Flag("xds-addr").Usage = "serve plaintext xDS on the loopback address `HOST:PORT`"
	logs.add(cmd)
	addDurationFlag(cmd, &duration, "duration", 0, "stop after this long; 0 goes on until interrupted")
	return cmd
}
