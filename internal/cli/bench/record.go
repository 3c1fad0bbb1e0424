package bench

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/bench/churn"
	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
)

func newBenchRecordCommand() *cobra.Command {
	var (
		kube cmdutil.KubeFlags
		logs cmdutil.LogFlags
		opts churn.RecordOptions
		path string
	)
	cmd := &cobra.Command{
		Use:   "record --output FILE",
		Short: "Save a cluster's churn to a file, for 'ambit bench run --replay'",
		Long: `Save a cluster's state and its changes to a compressed file. It only lists and
watches, and keeps only the fields that ambit reads. An interrupt ends the
recording early, and leaves it complete.`,
		Example: `  # Ten minutes of the current context, with names replaced
  ambit bench record --output prod.jsonl.gz --anonymize

  # Play it back five times as fast
  ambit bench run --replay prod.jsonl.gz --speed 5`,
		Args: cmdutil.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if path == "" || path == "-" {
				return cmdutil.Usagef("give --output FILE, the file to record to")
			}
			if err := cmdutil.NotEmpty(cmd, "kubeconfig"); err != nil {
				return err
			}
			config, err := kube.Config()
			if err != nil {
				return err
			}
			file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
			if errors.Is(err, fs.ErrExist) {
				return fmt.Errorf("%s exists already: remove it, or choose another --output", path)
			} else if err != nil {
				return fmt.Errorf("cannot create the recording: %w", err)
			}
			opts.Log = logs.Logger(cmd)
			var shown time.Time
			started := false
			opts.Progress = func(r churn.Recorded) {
				if r.Started == started && time.Since(shown) < 5*time.Second {
					return
				}
				if shown, started = time.Now(), r.Started; started {
					opts.Log.Info("recording", "objects", r.Objects, "changes", r.Changes, "elapsed", r.Elapsed.Round(time.Second), "bytes", r.Bytes)
				} else {
					opts.Log.Info("reading the cluster", "objects", r.Objects)
				}
			}
			r, err := churn.Record(cmd.Context(), config, file, opts)
			switch err = cmp.Or(err, file.Sync(), file.Close()); {
			case err != nil && !r.Started:
				return errors.Join(err, os.Remove(path))
			case err != nil:
				return fmt.Errorf("%w; %s has what came before", err, path)
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Recorded %d objects and %d changes over %v to %s (%d bytes).\n",
				r.Objects, r.Changes, r.Elapsed.Round(100*time.Millisecond), sanitize.Printable(path), r.Bytes)
			return err
		},
	}
	kube.Add(cmd)
	logs.Add(cmd)
	cmd.Flags().StringVarP(&path, "output", "o", "", "record to `FILE`, which must not exist (required)")
	cmd.Flags().BoolVar(&opts.Anonymize, "anonymize", false, "replace names, labels and public IPs, keeping how they relate")
	cmdutil.AddDurationFlag(cmd, &opts.Duration, "duration", 10*time.Minute, "record changes for this long; 0 goes on until interrupted")
	return cmd
}
