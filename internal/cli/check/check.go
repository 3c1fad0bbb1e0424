// Package check is "ambit check": it reads a cluster or manifests, and prints their findings.
package check

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/cache/ztunnel"
	"github.com/ambit-mesh/ambit/internal/analysis/findings"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
)

// never is the level at which no finding fails.
const never = "never"

type command struct {
	source                sourceFlags
	output, proxyVersion  string
	failOn, minSeverity   string
	accepted, acceptFiles []string
}

// NewCommand returns "ambit check".
func NewCommand() *cobra.Command {
	c := command{failOn: findings.Warning.String(), minSeverity: findings.Warning.String()}
	cmd := &cobra.Command{
		Use:   "check [PATH...]",
		Short: "List hazards and unsupported configuration in a cluster or in manifests",
		Long: `List configuration that does not do what it seems to, that is invalid or in
conflict, or that ambit cannot serve. That includes each place where ambit would
refuse what istiod admits, with the workloads that it touches.

A PATH is a file, a folder, or - for standard input. Manifests are judged as the
mesh that they would become: a Deployment as its pods, and a waypoint as deployed.
With no PATH it reads the cluster, and compares it with the remote clusters that its
server reads. The exit status is 1 if a finding reaches --fail-on, or if input could
not be read.`,
		Example: `  # Before a migration
  ambit check --kubeconfig ~/.kube/config

  # In CI
  ambit check examples/shop --exclude testdata -o github
  helm template shop chart | ambit check -n shop -

  # What these files would add to the cluster's findings
  ambit check --live policies`,
		RunE: c.run,
	}
	c.source.add(cmd)
	flags := cmd.Flags()
	flags.StringVar(&c.proxyVersion, "ztunnel-version", "", "also list what ztunnel of this `VERSION`, such as 1.29, is not given or does not enforce")
	flags.Var(cmdutil.Choice(&c.failOn, append(slices.Clone(findings.Severities), never)...), "fail-on", "exit 1 for a finding of this `SEVERITY` or above: info, warning, error, never")
	flags.Var(cmdutil.Choice(&c.minSeverity, findings.Severities...), "min-severity", "list findings of this `SEVERITY` and above; info also lists those that are accepted")
	flags.StringArrayVar(&c.accepted, "accept", nil, "accept the findings that match `CODE[=OBJECT]`, such as no-waypoint=shop/*; may be repeated")
	flags.StringArrayVar(&c.acceptFiles, "accept-file", nil, "read a value of --accept from each line of `FILE`; # starts a comment")
	cmdutil.AddOutputFlag(cmd, &c.output, "text", "json", "yaml", "sarif", "github", "gitlab")
	cmdutil.AddDurationFlag(cmd, &c.source.timeout, "timeout", time.Minute, "give up if the cluster has not been read after this long; 0 never does")
	addInstall(cmd, &c.source, &c.output, &c.source.timeout)
	return cmd
}

func (c *command) run(cmd *cobra.Command, args []string) error {
	c.source.paths = slices.Concat(c.source.paths, c.source.filenames, args)
	if err := c.source.validate(cmd); err != nil {
		return err
	}
	opts := findings.Options{Pushgen: c.source.Pushgen}
	if opts.Pushgen.CheckTakeover = true; cmd.Flag("ztunnel-version").Changed {
		if opts.Proxies = new(ztunnel.ReleaseOf(c.proxyVersion)); *opts.Proxies == ztunnel.Newest {
			return cmdutil.Usagef("--ztunnel-version %q is not a version of Istio, such as 1.29 or 1.29.6", c.proxyVersion)
		}
	}
	acceptances, err := c.acceptances()
	if err != nil {
		return err
	}
	r, err := c.source.judge(cmd, opts)
	if err != nil {
		return err
	}
	for _, a := range findings.Accept(r.findings, acceptances) {
		cmdutil.Warnf(cmd, "%s is accepted, but there is no such finding", a)
	}
	return c.report(cmd, r)
}

func (c *command) acceptances() (all []findings.Acceptance, err error) {
	add := func(where, text string) {
		a, bad := findings.ParseAcceptance(text)
		if all = append(all, a); bad != nil && err == nil {
			err = cmdutil.Usagef("%s: %w", where, bad)
		}
	}
	for _, text := range c.accepted {
		add("--accept", text)
	}
	for _, name := range c.acceptFiles {
		text, unread := os.ReadFile(name)
		if unread != nil {
			return nil, unread
		}
		for i, line := range strings.Split(strings.TrimPrefix(string(text), "\ufeff"), "\n") {
			if line, _, _ = strings.Cut(line, "#"); strings.TrimSpace(line) != "" {
				add(fmt.Sprintf("%s:%d", name, i+1), line)
			}
		}
	}
	return all, err
}

// level returns one above all severities for never.
func level(name string) findings.Severity {
	s := findings.Error + 1
	_ = s.UnmarshalText([]byte(name))
	return s
}

// report prints a result, and returns an error if it fails the check.
func (c *command) report(cmd *cobra.Command, r *result) error {
	failOn := level(c.failOn)
	least := min(level(c.minSeverity), failOn)
	shown, failed := []findings.Finding{}, false
	var listed, accepted, hidden int
	for _, f := range r.findings {
		failed = failed || f.Severity >= failOn && !f.Accepted || f.Unreadable && f.Severity == findings.Error
		switch {
		case f.Unreadable:
		case f.Accepted:
			accepted++
		case f.Severity >= least:
			listed++
		default:
			hidden++
		}
		if f.Unreadable || f.Severity >= least && (!f.Accepted || level(c.minSeverity) == findings.Info) {
			shown = append(shown, f)
		}
	}
	if err := write(cmd.OutOrStdout(), c.output, shown); err != nil {
		return err
	}
	r.warn(cmd)
	summary := fmt.Sprintf("Findings: %d. Objects read: %d.", listed, r.objects)
	if accepted > 0 {
		summary += fmt.Sprintf(" Accepted: %d.", accepted)
	}
	if len(r.unread) > 0 {
		summary += fmt.Sprintf(" Not read: %d.", len(r.unread))
	}
	if hidden > 0 {
		summary += fmt.Sprintf(" Below %s: %d, which --min-severity info lists.", least, hidden)
	}
	if cmd.PrintErrln(summary); failed {
		return cmdutil.ErrReported
	}
	return nil
}
