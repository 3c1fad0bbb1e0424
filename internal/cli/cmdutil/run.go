// Package cmdutil has what the commands share: exit statuses, flags and output
// formats. It imports no watcher, pushgen, cache or server, so the node agent can use it.
//
// Results go to standard output and everything else to standard error. The exit
// status is 0 for success, 1 for a failure, a finding or a difference, and 2 for
// a wrong call. A command's RunE gives 1 by returning any error, [ErrReported] to
// do so without a message, and 2 by returning one from [Usagef].
package cmdutil

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/internal/base/version"
)

// ErrReported ends a command with status 1 when its output has said why.
var ErrReported = errors.New("reported")

// ErrUndecided ends a command with status 3 when its output has said that the answer is neither yes nor no.
var ErrUndecided = errors.New("undecided")

// A usageError is a wrong call.
type usageError struct{ error }

// Usagef returns an error that ends the command with status 2.
func Usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// NoArgs is cobra.NoArgs for a command that has no subcommands.
func NoArgs(_ *cobra.Command, args []string) error {
	if len(args) > 0 {
		return Usagef("unexpected argument %q", args[0])
	}
	return nil
}

// Main runs a program's root command, and exits.
func Main(root *cobra.Command) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(Run(ctx, root, os.Args[1:], os.Stdout, os.Stderr))
}

// Run runs the command line, without the program's name, and returns the exit
// status. Ending ctx stops the command as SIGTERM does.
func Run(ctx context.Context, root *cobra.Command, args []string, stdout, stderr io.Writer) int {
	root.SilenceErrors, root.SilenceUsage = true, true
	root.Version = fmt.Sprintf("%s (%s %s/%s)", version.String(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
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
	case errors.Is(err, ErrReported):
		return 1
	case errors.Is(err, ErrUndecided):
		return 3
	case wrongCall || !started: // cobra checks flags and arguments before it starts a command
		fmt.Fprintf(stderr, "%s: %s\nRun '%s --help' for usage.\n", root.Name(), PrintableLines(err.Error()), cmd.CommandPath())
		return 2
	default:
		fmt.Fprintf(stderr, "%s: %s\n", root.Name(), PrintableLines(err.Error()))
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
				return Usagef("unknown help topic %q", strings.Join(args, " "))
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
