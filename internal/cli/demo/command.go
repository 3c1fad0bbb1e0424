package demo

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/replica"
)

// NewCommand returns "ambit demo".
func NewCommand() *cobra.Command {
	var (
		logs     cmdutil.LogFlags
		config   replica.Config
		duration time.Duration
	)
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Serve a built-in cluster, with churn and simulated proxies",
		Long: `Run two real replicas on a simulated cluster in which pods and policies keep
changing, with a simulated proxy for each node. It needs no cluster and no files.`,
		Example: `  # Until Ctrl-C; look with 'ambit get workloads --watch'
  ambit demo

  # For ten seconds, on any free ports
  ambit demo --duration 10s --xds-addr 127.0.0.1:0 --http-addr 127.0.0.1:0`,
		Args: cmdutil.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := cmdutil.ValidateAddrs(cmd, "xds-addr", "http-addr"); err != nil {
				return err
			}
			if config.XDSAddr == "" {
				return cmdutil.Usagef("--xds-addr is empty, and the demo's proxies need it")
			}
			ctx := cmd.Context()
			if duration > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithCancel(ctx)
				defer cancel()
				defer time.AfterFunc(duration, cancel).Stop() // a deadline would travel with the proxies' streams
			}
			config.Log = logs.Logger(cmd)
			err := Run(ctx, config, cmd.OutOrStdout())
			if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "listen" {
				return fmt.Errorf("%w; choose other addresses with --xds-addr and --http-addr", err)
			} else if errors.Is(err, replica.ErrRemotePlaintext) {
				return cmdutil.Usagef("%w", err)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&config.XDSAddr, "xds-addr", replica.DefaultXDSAddr, "serve plaintext xDS on the loopback address `HOST:PORT`")
	cmd.Flags().StringVar(&config.HTTPAddr, "http-addr", replica.DefaultHTTPAddr, "serve the HTTP endpoints on `HOST:PORT`; empty turns them off")
	logs.Add(cmd)
	cmdutil.AddDurationFlag(cmd, &duration, "duration", 0, "stop after this long; 0 goes on until interrupted")
	return cmd
}
