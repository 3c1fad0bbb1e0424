package query

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/internal/analysis/preview"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// NewPreviewCommand returns "ambit preview".
func NewPreviewCommand() *cobra.Command {
	var q querier
	var file string
	var deleting bool
	cmd := &cobra.Command{
		Use:   "preview -f FILE",
		Short: "Show what applying a policy or a label would do",
		Long: `Show the workloads and nodes that applying some manifests would touch, the findings
that it would raise, and which identities would gain or lose access on which ports.
Nothing is applied.

An existing object keeps its status, its age and the labels that the file does not
mention. To remove a label, set it to null, or give the whole object as the cluster
prints it, with its resourceVersion.

The exit status is 1 if there would be a new finding.`,
		Example: `  ambit preview -f deny.yaml
  ambit preview --delete -f deny.yaml
  kubectl label ns shop istio.io/dataplane-mode=ambient --dry-run=client -o yaml | ambit preview -f -`,
		Args: cmdutil.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			req, err := readPreview(file, cmd.InOrStdin())
			if err != nil {
				return err
			}
			req.Delete = deleting
			v, err := askAny(cmd, &q, ambitv1.AdminServiceClient.Preview, req)
			if err != nil {
				return err
			}
			v.Unreachable = q.unreachable
			if err := q.print(cmd, v, func(p *cmdutil.Page) { printPreview(p, v) }); err != nil || len(v.GetFindings()) == 0 {
				return err
			}
			return cmdutil.ErrReported
		},
	}
	cmd.Flags().StringVarP(&file, "filename", "f", "", "YAML or JSON `FILE` to preview, or - for standard input")
	cmd.Flags().BoolVar(&deleting, "delete", false, "preview deleting the objects instead")
	q.add(cmd)
	q.addTimeout(cmd, time.Minute)
	return cmd
}

func readPreview(name string, in io.Reader) (*ambitv1.PreviewRequest, error) {
	switch name {
	case "":
		return nil, cmdutil.Usagef("give the manifests with -f FILE, or -f - for standard input")
	case "-":
		name = "stdin"
	default:
		f, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		in = f
	}
	data, err := io.ReadAll(io.LimitReader(in, preview.MaxBytes+1))
	if len(data) > preview.MaxBytes {
		err = fmt.Errorf("%s is larger than the limit of %d MiB", name, preview.MaxBytes>>20)
	}
	return &ambitv1.PreviewRequest{Name: strings.ToValidUTF8(name, "?"), Manifests: data}, err
}

func printPreview(p *cmdutil.Page, v *ambitv1.PreviewResponse) {
	const few = 8
	qualifier, merged := "", false
	for _, o := range v.GetObjects() {
		kind, _, _ := strings.Cut(o.GetObject(), " ")
		if o.GetOutcome() == "ignored" {
			p.Line("%s is not judged: ambit does not use it", o.GetObject())
			qualifier = " through the objects that were judged"
			continue
		}
		p.Line("%s would be %s", o.GetObject(), o.GetOutcome())
		merged = merged || o.GetOutcome() == "unchanged" && (kind == "Namespace" || kind == "Pod")
	}
	if merged {
		p.Line("A label that the file leaves out is taken to stay. To remove one, set it to null.")
	}
	p.Gap()
	touched := func(heading string, names *ambitv1.Names) []string {
		return []string{fmt.Sprintf("%s (%d):", heading, names.GetTotal()), someOf(names, few)}
	}
	rows := [][]string{touched("Workloads", v.GetWorkloads()), touched("Nodes", v.GetNodes())}
	if v.GetServices().GetTotal() > 0 {
		rows = append(rows, touched("Services", v.GetServices()))
	}
	p.Table("", rows)

	for _, m := range v.GetModes() {
		p.Gap()
		p.Line("Capture of %s would go from %s to %s:", someOf(m.GetPods(), few), inWords(m.GetFrom(), ""), inWords(m.GetTo(), ""))
		p.Line("  %s", m.GetReason())
	}
	for _, change := range v.GetAccess() {
		p.Gap()
		p.Line("Access to %s:", someOf(change.GetWorkloads(), few))
		for i, access := range append(change.GetGained(), change.GetLost()...) {
			verb := "lost"
			if i < len(change.GetGained()) {
				verb = "gained"
			}
			p.Line("  %s on %s, by:", verb, accessScope(access))
			for _, caller := range access.GetCallers().GetNames() {
				p.Line("    %s", caller)
			}
			if rest := int(access.GetCallers().GetTotal()) - len(access.GetCallers().GetNames()); rest > 0 {
				p.Line("    and %d more", rest)
			}
		}
	}
	// Every call to a service fails while its waypoint is unavailable, and the finding says so.
	cutOff := slices.ContainsFunc(v.GetFindings(), func(f *ambitv1.Finding) bool { return f.GetCode() == "waypoint-unavailable" })
	if len(v.GetAccess()) == 0 && !v.GetTruncated() && !cutOff {
		p.Gap()
		p.Line("No identity would gain or lose access%s.", qualifier)
	}
	if n := v.GetUncaptured(); n > 0 {
		p.Gap()
		p.Line("ztunnel does not capture %d of these workloads, so it enforces no policy for them.", n)
	}
	printFindings(p, "New findings:", v.GetFindings())
	if v.GetTruncated() {
		p.Gap()
		p.Line("There is more than one answer can hold. Preview a smaller change to see the rest.")
	}
}

func accessScope(a *ambitv1.Access) string {
	ports := join(a.GetPorts(), func(port uint32) string { return strconv.Itoa(int(port)) })
	switch {
	case a.GetAllPorts() && ports == "":
		ports = "every port"
	case a.GetAllPorts():
		ports = "every port but " + ports
	case len(a.GetPorts()) == 1:
		ports = "port " + ports
	default:
		ports = "ports " + ports
	}
	if a.GetSource() != "" {
		ports += " from " + a.GetSource()
	}
	return ports
}
