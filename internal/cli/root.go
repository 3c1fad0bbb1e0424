// Package cli is the ambit command line. Each family of commands has a package
// beneath it, and the tests here run them as a user would.
package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/internal/cli/agent"
	"github.com/ambit-mesh/ambit/internal/cli/answer"
	"github.com/ambit-mesh/ambit/internal/cli/bench"
	"github.com/ambit-mesh/ambit/internal/cli/check"
	"github.com/ambit-mesh/ambit/internal/cli/cluster"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/demo"
	"github.com/ambit-mesh/ambit/internal/cli/query"
	"github.com/ambit-mesh/ambit/internal/cli/serve"
	"github.com/ambit-mesh/ambit/internal/cli/shadow"
	"github.com/ambit-mesh/ambit/internal/cli/uninstall"
)

// Run runs the command line, without the program's name, and returns the exit status.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	return cmdutil.Run(ctx, NewCommand(), args, stdout, stderr)
}

// NewCommand returns "ambit".
func NewCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "ambit",
		Short: "The config distribution server for an Istio ambient mesh",
		Example: `  # Try it on a built-in cluster, and from another terminal see what proxies are given
  ambit demo
  ambit get workloads --watch

  # Serve a real cluster, and compare the result with istiod's
  ambit serve --kubeconfig ~/.kube/config
  ambit diff --against 127.0.0.1:25010`,
	}
	// Not in cmdutil: with a template, the linker would keep every method in ambit-agent.
	root.SetVersionTemplate("{{.Name}} {{.Version}}\n")
	root.AddCommand(
		demo.NewCommand(),
		serve.NewCommand(),
		agent.NewCommand("ambit agent"),
		check.NewCommand(),
		query.NewGetCommand(),
		query.NewStatusCommand(),
		answer.NewCanCommand(),
		answer.NewExplainCommand(),
		query.NewWaitCommand(),
		answer.NewPreviewCommand(),
		query.NewChangesCommand(),
		query.NewDashboardCommand(),
		query.NewRevisionsCommand(),
		shadow.NewCommand(),
		cluster.NewCommand(),
		uninstall.NewCommand(),
		bench.NewCommand(),
		newVersionCommand(),
	)
	return root
}

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version of this program",
		Example: "  ambit version",
		Args:    cmdutil.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "ambit", cmd.Root().Version)
			return err
		},
	}
}
