package query

import (
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/internal/cli/ask"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// NewRevisionsCommand returns "ambit revisions".
func NewRevisionsCommand() *cobra.Command {
	var q ask.Querier
	cmd := &cobra.Command{
		Use:   "revisions",
		Short: "List Istio's revisions and tags, with what each owns",
		Long: `List Istio's revisions and their tags, the namespaces whose labels choose each, the
pods that each injected, and the pods that a restart would move to another.

Revisions decide sidecar injection. They have no bearing on ambient capture.`,
		Example: "  ambit revisions",
		Args:    cmdutil.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r, err := ask.Any(cmd, &q, ambitv1.AdminServiceClient.Revisions, &ambitv1.RevisionsRequest{})
			if err != nil {
				return err
			}
			r.Unreachable = q.Unreachable
			for _, warning := range r.GetWarnings() {
				cmd.PrintErrln("ambit:", cmdutil.PrintableLines(warning))
			}
			return q.Print(cmd, r, func(p *cmdutil.Page) { printRevisions(p, r.GetRevisions()) })
		},
	}
	q.AddFlags(cmd)
	q.AddOutput(cmd)
	q.AddTimeout(cmd, ask.StepTimeout)
	return cmd
}

func printRevisions(p *cmdutil.Page, revisions []*ambitv1.Revision) {
	const few = 5
	if len(revisions) == 0 {
		p.Line("No Istio revision is installed or named.")
		return
	}
	rows := [][]string{{"REVISION", "INSTALLED", "TAGS", "PODS", "NAMESPACES"}}
	moves := [][]string{{"FROM", "TO", "PODS"}}
	for _, r := range revisions {
		installed := "no"
		if r.GetInstalled() {
			installed = "yes"
		}
		rows = append(rows, []string{r.GetName(), installed, strings.Join(r.GetTags(), ","), strconv.Itoa(int(r.GetPods().GetTotal())), ask.SomeOf(r.GetNamespaces(), few)})
		for _, stale := range r.GetStale() {
			moves = append(moves, []string{r.GetName(), stale.GetOwner(), ask.SomeOf(stale.GetPods(), few)})
		}
	}
	if p.Table("", rows); len(moves) > 1 {
		p.Gap()
		p.Line("Pods that a restart would move to another revision, or leave with no sidecar:")
		p.Table("  ", moves)
	}
}
