package bench

import (
	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/bench"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
)

func newBenchCompareCommand() *cobra.Command {
	var (
		limits []string
		output string
	)
	cmd := &cobra.Command{
		Use:   "compare OLD.json NEW.json",
		Short: "Compare two results, and say which differences are more than noise",
		Long: `Compare two results figure by figure, and say which differences are more than noise.
That takes four runs or more on each side. The exit status is 1 if a threshold does
not hold, or a server failed in the new results.`,
		Example: `  ambit bench run --runs 5 --json old.json
  ambit bench run --runs 5 --json new.json --serve-arg=--debounce-max=20ms
  ambit bench compare old.json new.json

  # Fail if the storm takes a fifth more CPU than it did
  ambit bench compare old.json new.json --max storm.cpu=1.2x`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 2 {
				return cmdutil.Usagef("give two files of results, the old and then the new")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			diff, err := bench.Compare(args[0], args[1], limits)
			if err != nil {
				return asUsage(err)
			}
			write := diff.WriteTable
			if output == "json" {
				write = diff.WriteJSON
			}
			return withFailures(write(cmd.OutOrStdout()), diff.Failures)
		},
	}
	addMaxFlag(cmd, &limits)
	cmdutil.AddOutputFlag(cmd, &output, "table", "json")
	return cmd
}
