// Package cli is the ambit command line.
//
// Results go to standard output and everything else to standard error. The exit
// status is 0 for success, 1 for a failure, a finding or a difference, and 2 for
// a wrong call. A command's RunE gives 1 by returning any error, errReported to
// do so without a message, and 2 by returning one from usagef.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/internal/base/version"
)

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "ambit",
		Short: "The config distribution server for an Istio ambient mesh",
		Example: `  # Try it on a built-in cluster, and from another terminal see what proxies are given
  ambit demo
  ambit get workloads --watch

  # Serve a real cluster, and compare the result with istiod's
  ambit serve --kubeconfig ~/.kube/config
  ambit diff --against 127.0.0.1:25010`,
		Version:       fmt.Sprintf("%s (%s %s/%s)", version.String(), runtime.Version(), runtime.GOOS, runtime.GOARCH),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("ambit {{.Version}}\n")
	root.AddCommand(
		newDemoCommand(),
		newServeCommand(),
		newAgentCommand(),
		newCheckCommand(),
		newGetCommand(),
		newStatusCommand(),
		newExplainCommand(),
		newWaitCommand(),
		newPreviewCommand(),
		newRevisionsCommand(),
		newDiffCommand(),
		newBenchCommand(),
		newVersionCommand(),
	)
	return root
}

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version of this program",
		Example: "  ambit version",
		Args:    noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "ambit", cmd.Root().Version)
			return err
		},
	}
}

// errReported ends a command with status 1 when its output has said why.
var errReported = errors.New("reported")

// A usageError is a wrong call.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// noArgs is cobra.NoArgs for a command that has no subcommands.
func noArgs(_ *cobra.Command, args []string) error {
	if len(args) > 0 {
		return usagef("unexpected argument %q", args[0])
	}
	return nil
}

// Run runs the command line, without the program's name, and returns the exit
// status. Ending ctx stops the command as SIGTERM does.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := newRoot()
	root.SetArgs(append([]string{}, args...)) // cobra takes nil to mean os.Args
	root.SetOut(stdout)
	root.SetErr(stderr)
	root.InitDefaultCompletionCmd()
	root.InitDefaultHelpCmd()
	started := false
	prepare(root, &started)

	cmd, err := root.ExecuteContextC(ctx)
	_, wrongCall := errors.AsType[usageError](err)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errReported):
		return 1
	case wrongCall || !started: // cobra checks flags and arguments before it starts a command
		fmt.Fprintf(stderr, "ambit: %s\nRun '%s --help' for usage.\n", printableLines(err.Error()), cmd.CommandPath())
		return 2
	default:
		fmt.Fprintf(stderr, "ambit: %s\n", printableLines(err.Error()))
		return 1
	}
}

// prepare makes each command set started when it runs, and closes the two ways
// in which cobra answers a wrong call with help and success.
func prepare(cmd *cobra.Command, started *bool) {
	switch run := cmd.RunE; {
	case run != nil:
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	case cmd.Name() == "help":
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			if _, rest, err := cmd.Root().Find(args); err != nil || len(rest) > 0 {
				return usagef("unknown help topic %q", strings.Join(args, " "))
			}
			return nil
		}
	case cmd.HasParent() && !cmd.Runnable():
		cmd.Args = cobra.NoArgs
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	for _, child := range cmd.Commands() {
		prepare(child, started)
	}
}
