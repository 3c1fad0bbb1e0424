package serve

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/cache/ztunnel"
	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// maxTouched bounds the workloads that are listed for one finding.
const maxTouched = 100

// A checked is a finding with the workloads that it touches.
type checked struct {
	fact.Finding
	pushgen.Touched
}

func checkFacts(changes []fact.Change, opts pushgen.Options, proxies ztunnel.Release) []checked {
	gen := pushgen.New(opts)
	findings := gen.Apply(changes).Findings
	findings = append(findings, gen.FindingsFor(proxies)...)
	touched := gen.Touched(maxTouched)
	all := make([]checked, len(findings))
	for i, f := range findings {
		all[i] = checked{f, touched[f]}
	}
	return all
}

// NewCheckCommand returns "ambit check".
func NewCheckCommand() *cobra.Command {
	var (
		source               sourceFlags
		output, proxyVersion string
		timeout              time.Duration
	)
	cmd := &cobra.Command{
		Use:   "check",
		Short: "List hazards and unsupported configuration in a cluster or in manifests",
		Long: `List configuration that does not do what it seems to, that is invalid or in
conflict, or that ambit cannot serve. That includes each place where ambit would
refuse what istiod admits, with the workloads that it touches. The exit status
is 1 if there is any.`,
		Example: `  # Before a migration
  ambit check --kubeconfig ~/.kube/config

  # In CI
  ambit check --manifests examples/shop -o json`,
		Args: cmdutil.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := source.validate(cmd); err != nil {
				return err
			}
			proxies := ztunnel.ReleaseOf(proxyVersion)
			if proxies == ztunnel.Newest && cmd.Flag("ztunnel-version").Changed {
				return cmdutil.Usagef("--ztunnel-version %q is not a version of Istio, such as 1.29 or 1.29.6", proxyVersion)
			}
			w, err := source.open(watcher.Options{Log: slog.New(slog.DiscardHandler)})
			if err != nil {
				return err
			}
			changes, err := firstBatch(cmd.Context(), w, timeout)
			if err != nil {
				return err
			}
			findings := checkFacts(changes, source.pushgen, proxies)
			if err := writeFindings(cmd.OutOrStdout(), output, findings); err != nil {
				return err
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "Findings: %d. Objects read: %d.\n", len(findings), w.Status().Events)
			if len(findings) > 0 {
				return cmdutil.ErrReported
			}
			return nil
		},
	}
	source.add(cmd)
	cmd.Flags().StringVar(&proxyVersion, "ztunnel-version", "", "also list what ztunnel of this `VERSION`, such as 1.29, is not given or does not enforce")
	cmdutil.AddOutputFlag(cmd, &output, "text", "json", "yaml")
	cmdutil.AddDurationFlag(cmd, &timeout, "timeout", time.Minute, "give up if the cluster has not been read after this long; 0 never does")
	return cmd
}

// firstBatch returns the whole state of a source.
func firstBatch(ctx context.Context, w *watcher.Watcher, timeout time.Duration) ([]fact.Change, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if timeout > 0 {
		defer time.AfterFunc(timeout, stop).Stop()
	}
	go stopIfRefused(ctx, w, stop)
	var first *watcher.Batch
	err := w.Run(ctx, func(b watcher.Batch) {
		first = cmp.Or(first, &b)
		stop()
	})
	if first == nil {
		status := w.Status()
		return nil, fmt.Errorf("could not read the cluster: %w", cmp.Or(err, status.Unready, status.Degraded, ctx.Err()))
	}
	return first.Changes, nil
}

// refusals are the causes of unreadiness that waiting is unlikely to end.
var refusals = []string{"needs permission", "Unauthorized", "provide credentials", "connection refused", "no such host", "x509: ", "getting credentials"}

// stopIfRefused ends the wait for a cluster that turns ambit away, which a server
// would sit out. It lingers for a moment, so that every forbidden kind is named.
func stopIfRefused(ctx context.Context, w *watcher.Watcher, stop func()) {
	for refused := 0; refused < 4; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(500 * time.Millisecond):
		}
		err := w.Status().Unready
		if err != nil && slices.ContainsFunc(refusals, func(cause string) bool { return strings.Contains(err.Error(), cause) }) {
			refused++
		}
	}
	stop()
}

func writeFindings(w io.Writer, format string, findings []checked) error {
	if format != "text" {
		return cmdutil.WriteDocument(w, format, findings, false)
	}
	var b strings.Builder
	for _, f := range findings {
		fmt.Fprintf(&b, "%s (%s)\n  %s\n", sanitize.Printable(f.Object), f.Code, sanitize.Printable(f.Effect))
		if f.Count > len(f.Workloads) {
			f.Workloads = append(slices.Clip(f.Workloads), fmt.Sprintf("and %d more", f.Count-len(f.Workloads)))
		}
		if f.Count > 0 {
			fmt.Fprintf(&b, "  Workloads (%d): %s\n", f.Count, sanitize.Printable(strings.Join(f.Workloads, ", ")))
		}
		fmt.Fprintf(&b, "  Fix: %s\n\n", sanitize.Printable(f.Fix))
	}
	_, err := io.WriteString(w, b.String())
	return err
}
