// Package check is "ambit check": it reads a cluster or manifests, and prints their findings.
package check

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/cache/ztunnel"
	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// maxTouched bounds the workloads that are listed for one finding.
const maxTouched = 100

// A finding comes with the workloads that it touches.
type finding struct {
	fact.Finding
	pushgen.Touched
}

func checkFacts(changes []fact.Change, opts pushgen.Options, proxies ztunnel.Release) []finding {
	opts.CheckTakeover = true
	gen := pushgen.New(opts)
	findings := gen.Apply(changes).Findings
	findings = slices.Concat(findings, gen.UnmatchedSelectors(), gen.FindingsFor(proxies))
	touched := gen.Touched(maxTouched)
	all := make([]finding, len(findings))
	for i, f := range findings {
		all[i] = finding{f, touched[f]}
	}
	return all
}

// NewCommand returns "ambit check".
func NewCommand() *cobra.Command {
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
			w, err := source.open(watcher.Options{Inspect: true, Log: slog.New(slog.DiscardHandler)})
			if err != nil {
				return err
			}
			changes, err := firstBatch(cmd.Context(), w, timeout)
			if err != nil {
				return err
			}
			findings := checkFacts(changes, source.Pushgen, proxies)
			if err := cmdutil.Print(cmd.OutOrStdout(), output, findings, func(p *cmdutil.Page) { printFindings(p, findings) }); err != nil {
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
	addInstall(cmd, &source, &output, &timeout)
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

// stopIfRefused gives up on a cluster that refuses ambit or cannot be reached, where a
// server would keep trying. It waits two seconds first, so that every forbidden kind is named.
func stopIfRefused(ctx context.Context, w *watcher.Watcher, stop func()) {
	for refused := 0; refused < 4; {
		if !pause.For(ctx, 500*time.Millisecond) {
			return
		}
		if w.Status().Cause != "" {
			refused++
		}
	}
	stop()
}

func printFindings(p *cmdutil.Page, findings []finding) {
	for _, f := range findings {
		p.Line("%s (%s)", f.Object, f.Code)
		p.Line("  %s", f.Effect)
		if f.Count > len(f.Workloads) {
			f.Workloads = append(slices.Clip(f.Workloads), fmt.Sprintf("and %d more", f.Count-len(f.Workloads)))
		}
		if f.Count > 0 {
			p.Line("  Workloads (%d): %s", f.Count, strings.Join(f.Workloads, ", "))
		}
		p.Line("  Fix: %s", f.Fix)
		p.Gap()
	}
}
