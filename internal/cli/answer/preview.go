package answer

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/internal/analysis/preview"
	"github.com/ambit-mesh/ambit/internal/cli/ask"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/meshflags"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher"
)

// failures has what --fail-on takes, each with whether an answer has it.
var failures = map[string]func(*ambitv1.PreviewResponse) bool{
	"finding": func(v *ambitv1.PreviewResponse) bool { return len(v.GetFindings()) > 0 },
	"loss": func(v *ambitv1.PreviewResponse) bool {
		return v.GetTruncated() || slices.ContainsFunc(v.GetAccess(), func(c *ambitv1.AccessChange) bool { return len(c.GetLost()) > 0 })
	},
	"gain": func(v *ambitv1.PreviewResponse) bool {
		return v.GetTruncated() || slices.ContainsFunc(v.GetAccess(), func(c *ambitv1.AccessChange) bool { return len(c.GetGained()) > 0 })
	},
	"unjudged": func(v *ambitv1.PreviewResponse) bool { return v.GetTruncated() || v.GetUnjudged().GetTotal() > 0 },
	"none":     func(*ambitv1.PreviewResponse) bool { return false },
}

// NewPreviewCommand returns "ambit preview".
func NewPreviewCommand() *cobra.Command {
	var (
		s                         source
		files, base, head, failOn []string
		deleting                  bool
	)
	cmd := &cobra.Command{
		Use:   "preview -f FILE",
		Short: "Show what a change would do: files applied to a cluster, or a pull request",
		Long: `Show the workloads and nodes that a change would touch, the findings that it would
raise, and which identities would gain or lose access on which ports. Each caller
is followed along its path, before and after. Nothing is applied.

-f lays files over the mesh of a running server, as kubectl apply would. A
Deployment's template is rolled out to its pods. --base and --head compare two
trees of manifests, and need no server.

The exit status is 1 if there would be a new finding, or whatever --fail-on names.
Unless that is none, it is also 1 if the trees differ in a file whose effect is not
judged, such as a kustomization, a patch or a Helm template: compare rendered ones.`,
		Example: `  ambit preview -f deny.yaml
  ambit preview --delete -f deny.yaml
  kubectl label ns shop istio.io/dataplane-mode=ambient --dry-run=client -o yaml | ambit preview -f -

  # A pull request
  ambit preview --base main/deploy --head deploy --fail-on loss,finding -o markdown`,
		Args: cmdutil.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			for _, word := range failOn {
				if failures[word] == nil {
					return cmdutil.Usagef("--fail-on %q is none of finding, loss, gain, unjudged and none", word)
				}
			}
			var v *ambitv1.PreviewResponse
			unrendered := false // which may hide any outcome
			switch trees := len(base)+len(head) > 0; {
			case len(failOn) == 0:
				return cmdutil.Usagef("--fail-on is empty: to fail on nothing, give none")
			case trees == (len(files) > 0):
				return cmdutil.Usagef("give the manifests with -f FILE, or -f - for standard input; or else two trees with --base and --head")
			case trees && (len(base) == 0 || len(head) == 0 || deleting):
				return cmdutil.Usagef("--base and --head go together, and without --delete")
			case slices.Contains(base, "-") && slices.Contains(head, "-"):
				return cmdutil.Usagef("--base and --head cannot both read standard input")
			case trees:
				v, unrendered, err = compareTrees(cmd, &s, base, head)
			default:
				v, err = previewFiles(cmd, &s, files, deleting)
			}
			if err != nil {
				return err
			}
			if s.Output == "markdown" {
				s.Warn(cmd)
				_, err = fmt.Fprint(cmd.OutOrStdout(), markdown(v))
			} else {
				err = s.Print(cmd, v, func(p *cmdutil.Page) { printPreview(p, v) })
			}
			if err == nil && slices.ContainsFunc(failOn, func(word string) bool { return failures[word](v) || unrendered && word != "none" }) {
				return cmdutil.ErrReported
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVarP(&files, "filename", "f", nil, "YAML or JSON `FILE` or folder to preview, or - for standard input; may be repeated")
	flags.BoolVar(&deleting, "delete", false, "preview deleting the objects instead")
	flags.StringArrayVar(&base, "base", nil, "`PATH` of the manifests before a change; may be repeated")
	flags.StringArrayVar(&head, "head", nil, "`PATH` of the manifests after it; may be repeated")
	flags.StringSliceVar(&failOn, "fail-on", []string{"finding"}, "exit with 1 on any of these `OUTCOMES`: finding, loss, gain, unjudged; or none")
	_ = cmd.RegisterFlagCompletionFunc("fail-on", cobra.FixedCompletions([]string{"finding", "loss", "gain", "unjudged", "none"}, cobra.ShellCompDirectiveNoFileComp))
	s.add(cmd, "`NAMESPACE` of the objects that state none")
	s.AddOutput(cmd, "markdown")
	s.AddTimeout(cmd, time.Minute)
	return cmd
}

// compareTrees also reports whether the trees differ in a file whose effect is not judged.
func compareTrees(cmd *cobra.Command, s *source, basePaths, headPaths []string) (_ *ambitv1.PreviewResponse, unrendered bool, _ error) {
	if err := s.validate(cmd, "base"); err != nil {
		return nil, false, err
	}
	base, baseFiles, err := s.manifests.LoadTree(cmd, basePaths, &s.mesh)
	if err != nil {
		return nil, false, fmt.Errorf("--base: %w", err)
	}
	head, headFiles, err := s.manifests.LoadTree(cmd, headPaths, &s.mesh)
	if err != nil {
		return nil, false, fmt.Errorf("--head: %w", err)
	}
	v, err := preview.Compare(cmd.Context(), base, head, s.mesh.Reader, s.mesh.Pushgen)
	if err != nil {
		return nil, false, err
	}
	files := baseFiles.Unfollowed(headFiles)
	preview.AddUnjudged(v, files)
	return v, len(files) > 0, nil
}

func previewFiles(cmd *cobra.Command, s *source, paths []string, deleting bool) (*ambitv1.PreviewResponse, error) {
	if err := s.validate(cmd, "base"); err != nil {
		return nil, err
	}
	files, err := s.manifests.List(cmd, paths)
	if err != nil {
		return nil, err
	}
	req, size := &ambitv1.PreviewRequest{Delete: deleting, Namespace: s.DefaultNamespace()}, 0
	for _, f := range files {
		if size += len(f.Name) + len(f.Text); f.Err == nil {
			req.Files = append(req.Files, &ambitv1.ManifestFile{Name: strings.ToValidUTF8(f.Name, "?"), Text: f.Text, Named: f.Named, Excluded: f.Excluded})
		}
	}
	if size > preview.MaxBytes || len(files) > preview.MaxFiles {
		return nil, fmt.Errorf("the manifests are larger than the limit of %d MiB and %d files: give only those that change, or compare trees with --base and --head",
			preview.MaxBytes>>20, preview.MaxFiles)
	}
	// The server reads them as its own revision does. What no server could read is known here.
	read := watcher.ReadApplied(files, s.mesh.Reader, req.Namespace)
	if err := read.Err(); err != nil {
		return nil, err
	}
	meshflags.WarnUnread(cmd, read.Unread)
	v, err := ask.Any(cmd, &s.Querier, ambitv1.AdminServiceClient.Preview, req)
	if err == nil {
		v.Unreachable = s.Unreachable
	}
	return v, err
}

// manyObjects is the number past which objects that do not matter are counted, and not listed.
const manyObjects = 10

// objectLines words the objects of a preview, each as its name and the rest of a sentence.
func objectLines(v *ambitv1.PreviewResponse) (lines [][2]string) {
	counts := map[string]int{}
	for _, o := range v.GetObjects() {
		counts[o.GetOutcome()]++
	}
	for _, o := range v.GetObjects() {
		switch outcome := o.GetOutcome(); {
		case outcome == "ignored" && strings.HasPrefix(o.GetObject(), "AuthorizationPolicy "):
			lines = append(lines, [2]string{o.GetObject(), "is not judged: ztunnel is not given it"})
			counts[outcome]--
		case (outcome == "ignored" || outcome == "unchanged") && counts[outcome] > manyObjects:
		case outcome == "ignored":
			lines = append(lines, [2]string{o.GetObject(), "is not judged: ambit does not use it"})
		default:
			lines = append(lines, [2]string{o.GetObject(), "would be " + outcome})
		}
	}
	if n := counts["unchanged"]; n > manyObjects {
		lines = append(lines, [2]string{"", fmt.Sprint(n, " objects would be unchanged")})
	}
	if n := counts["ignored"]; n > manyObjects {
		lines = append(lines, [2]string{"", fmt.Sprint(n, " objects are not judged: ambit does not use them")})
	}
	switch {
	case len(lines) > 0:
	case len(v.GetAccess()) > 0 || v.GetWorkloads().GetTotal()+v.GetServices().GetTotal() > 0:
		lines = append(lines, [2]string{"", "What is made from the objects would change"})
	case v.GetUnjudged().GetTotal() > 0:
		lines = append(lines, [2]string{"", "What would change is not judged"})
	default:
		lines = append(lines, [2]string{"", "No object that ambit reads would change"})
	}
	return lines
}

// noChange words an answer in which no access moves, and is "" for any other.
func noChange(v *ambitv1.PreviewResponse) string {
	switch {
	case len(v.GetAccess()) > 0 || v.GetTruncated():
		return ""
	case slices.ContainsFunc(v.GetObjects(), func(o *ambitv1.PreviewObject) bool { return o.GetOutcome() == "ignored" }):
		return "No identity would gain or lose access through the objects that were judged."
	case v.GetUnjudged().GetTotal() > 0:
		return "Access may change through what is not judged. The rest shows no gain or loss."
	default:
		return "No identity would gain or lose access."
	}
}

const truncatedText = "There is more than one answer can hold. Preview a smaller change to see the rest."

func modeText(m *ambitv1.ModeChange) string {
	return fmt.Sprintf("would go from %s to %s", ask.InWords(m.GetFrom(), ""), ask.InWords(m.GetTo(), ""))
}

func printPreview(p *cmdutil.Page, v *ambitv1.PreviewResponse) {
	const few = 8
	paragraph := func(lines ...string) {
		if len(lines) > 0 && lines[0] != "" {
			p.Gap()
			addLines(p, lines)
		}
	}
	for _, line := range objectLines(v) {
		p.Line("%s", strings.TrimSpace(line[0]+" "+line[1]))
	}
	if slices.ContainsFunc(v.GetObjects(), func(o *ambitv1.PreviewObject) bool {
		return len(v.GetObjects()) <= manyObjects && o.GetOutcome() == "unchanged" && (strings.HasPrefix(o.GetObject(), "Namespace ") || strings.HasPrefix(o.GetObject(), "Pod "))
	}) {
		p.Line("A label that the file leaves out stays, unless an earlier apply set it. To remove one, set it to null.")
	}
	p.Gap()
	touched := func(heading string, names *ambitv1.Names) []string {
		return []string{fmt.Sprintf("%s (%d):", heading, names.GetTotal()), ask.SomeOf(names, few)}
	}
	rows := [][]string{touched("Workloads", v.GetWorkloads())}
	if v.GetNodes().GetTotal() > 0 || v.GetWorkloads().GetTotal() == 0 {
		rows = append(rows, touched("Nodes", v.GetNodes()))
	}
	if v.GetServices().GetTotal() > 0 {
		rows = append(rows, touched("Services", v.GetServices()))
	}
	p.Table("", rows)

	for _, m := range v.GetModes() {
		paragraph(fmt.Sprintf("Capture of %s %s:", ask.SomeOf(m.GetPods(), few), modeText(m)), "  "+m.GetReason())
	}
	for _, change := range v.GetAccess() {
		paragraph(preview.Lines(change)...)
	}
	paragraph(noChange(v))
	if n := v.GetUncaptured(); n > 0 {
		paragraph(fmt.Sprintf("ztunnel does not capture %d of these workloads, so it enforces no policy for them.", n))
	}
	if unjudged := v.GetUnjudged(); unjudged.GetTotal() > 0 {
		paragraph("Not judged:")
		for _, text := range firstOf(unjudged, 4*few) {
			p.Line("  %s", text)
		}
	}
	ask.PrintFindings(p, "New findings:", v.GetFindings())
	paragraph(v.GetAssumed()...)
	if v.GetTruncated() {
		paragraph(truncatedText)
	}
}

// firstOf returns the first few names, and a line that counts the rest.
func firstOf(names *ambitv1.Names, most int) []string {
	shown := names.GetNames()[:min(len(names.GetNames()), most)]
	if rest := int(names.GetTotal()) - len(shown); rest > 0 {
		return append(slices.Clip(shown), fmt.Sprintf("and %d more", rest))
	}
	return shown
}
