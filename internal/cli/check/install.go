package check

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/istioinstall"
)

// installFlags are the flags that go with --install. The rest are what it finds out.
var installFlags = []string{"install", "kubeconfig", "context", "system-namespace", "revision", "output", "timeout"}

// addInstall gives "ambit check" the flag --install.
func addInstall(cmd *cobra.Command, source *sourceFlags, output *string, timeout *time.Duration) {
	install := cmd.Flags().Bool("install", false, "print the chart's values that match the cluster's Istio, and what ambit cannot carry over")
	cmd.Long += `

With --install it reads how Istio is installed instead, and prints a values file
for ambit's chart. Its comments name what ambit cannot carry over and what could
not be read, and the exit status is 1 if there is any. Of several revisions it
takes --revision, or the one that ztunnel uses. It writes nothing, and reads no
Secret's content. JSON has the fields "istio", "values" and "findings".`
	cmd.Example += `

  # Install beside a running Istio
  ambit check --install > values.yaml`
	check := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if !*install {
			return check(cmd, args)
		} else if len(args) > 0 || !slices.Contains([]string{"text", "json", "yaml"}, *output) {
			return cmdutil.Usagef("--install takes no PATH, and prints only text, json or yaml")
		}
		cmd.Flags().Visit(func(f *pflag.Flag) {
			if !slices.Contains(installFlags, f.Name) {
				err = cmdutil.Usagef("--%s cannot be used with --install, which reads the settings of a running Istio", f.Name)
			}
		})
		if err != nil {
			return err
		}
		return checkInstall(cmd, source, *output, *timeout)
	}
}

func checkInstall(cmd *cobra.Command, source *sourceFlags, output string, timeout time.Duration) error {
	if err := source.validate(cmd); err != nil {
		return err
	}
	config, err := source.Config()
	if err != nil {
		return err
	}
	ctx := cmd.Context()
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	report, err := istioinstall.Read(ctx, config, istioinstall.Options{
		SystemNamespace: source.Reader.SystemNamespace, Search: !cmd.Flag("system-namespace").Changed, Revision: source.Reader.Revision,
	})
	if err != nil {
		return err
	}
	if output == "json" {
		err = cmdutil.WriteDocument(cmd.OutOrStdout(), output, report, false)
	} else {
		err = report.WriteValues(cmd.OutOrStdout())
	}
	if err != nil {
		return err
	}
	if report.Istio == nil {
		cmdutil.Warnf(cmd, "found no Istio in this cluster")
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "Findings: %d.\n", len(report.Findings))
	if len(report.Findings) > 0 {
		return cmdutil.ErrReported
	}
	return nil
}
