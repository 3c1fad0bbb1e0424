package answer

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/ambit-mesh/ambit/internal/analysis/preview"
	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	"github.com/ambit-mesh/ambit/internal/cli/ask"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// maxMarkdown keeps a report within a comment on GitHub, which takes 65,536 characters.
const maxMarkdown = 60_000

// The author of a pull request chooses its names, so none may become markup, a link or a mention.
var (
	plainEscapes = strings.NewReplacer(`\`, `\\`, "`", "\\`", "*", `\*`, "_", `\_`, "[", `\[`, "]", `\]`, "|", `\|`, "~", `\~`, "$", `\$`,
		"<", "&lt;", ">", "&gt;", "&", "&amp;", "@", "@&#8203;", "#", "#&#8203;", "://", ":&#8203;//")
	codeEscapes = strings.NewReplacer("`", "'", "|", `\|`, `\`, "/")
)

func plain(text string) string { return plainEscapes.Replace(sanitize.Printable(text)) }
func code(text string) string  { return "`" + codeEscapes.Replace(sanitize.Printable(text)) + "`" }

// codes lists the first few names in a cell of a table.
func codes(names *ambitv1.Names, most int) string {
	cells := append([]string(nil), firstOf(names, most)...)
	for i := range min(len(names.GetNames()), most) {
		cells[i] = code(cells[i])
	}
	return strings.Join(cells, "<br>")
}

// markdown returns a preview as a comment for a pull request. What matters most comes first.
func markdown(v *ambitv1.PreviewResponse) string {
	const few = 8
	var b strings.Builder
	cut := false
	add := func(format string, args ...any) {
		line := fmt.Sprintf(format, args...) + "\n"
		if cut = cut || b.Len()+len(line) > maxMarkdown; !cut {
			b.WriteString(line)
		}
	}
	add("### ambit preview: %s", headline(v))
	if text := noChange(v); text != "" {
		add("\n%s", text)
	}
	if v.GetTruncated() {
		add("\n**%s**", truncatedText)
	}
	if len(v.GetAccess()) > 0 {
		add("\n| Access | To | On | By |\n|---|---|---|---|")
	}
	for _, verb := range []string{"**lost**", "**gained**"} {
		for _, change := range v.GetAccess() {
			list, to := change.GetLost(), codes(cmp.Or(change.GetServices(), change.GetWorkloads()), few)
			if verb == "**gained**" {
				list = change.GetGained()
			}
			if change.GetPath() != "" {
				to += "<br>" + plain(change.GetPath())
			}
			for _, a := range list {
				add("| %s | %s | %s | %s |", verb, to, plain(preview.Scope(a)), codes(a.GetCallers(), few))
			}
		}
	}
	section := func(heading string, items int) {
		if items > 0 {
			add("\n**%s**\n", heading)
		}
	}
	section("New findings", len(v.GetFindings()))
	for _, f := range v.GetFindings() {
		add("- %s (%s): %s Fix: %s", code(f.GetObject()), plain(f.GetCode()), plain(f.GetEffect()), plain(f.GetFix()))
	}
	section("Not judged", int(v.GetUnjudged().GetTotal()))
	for _, text := range firstOf(v.GetUnjudged(), 4*few) {
		add("- %s", plain(text))
	}
	section("Changes", 1)
	for _, line := range objectLines(v) {
		if line[0] != "" {
			line[1] = code(line[0]) + " " + line[1]
		}
		add("- %s", line[1])
	}
	for _, m := range v.GetModes() {
		add("- Capture of %s %s: %s", strings.ReplaceAll(codes(m.GetPods(), few), "<br>", ", "), modeText(m), plain(m.GetReason()))
	}
	if n := v.GetUncaptured(); n > 0 {
		add("- ztunnel does not capture %d of the %s that would change, so it enforces no policy for them", n, ask.Counted(v.GetWorkloads().GetTotal(), "workload"))
	}
	for _, text := range v.GetAssumed() {
		add("\n%s", plain(text))
	}
	if cut {
		b.WriteString("\nThe rest does not fit in a comment. `-o text` has it all.\n")
	}
	return b.String()
}

func headline(v *ambitv1.PreviewResponse) string {
	if v.GetTruncated() {
		return "incomplete"
	}
	var parts []string
	switch lost, gained := failures["loss"](v), failures["gain"](v); {
	case lost && gained:
		parts = append(parts, "access is lost and gained")
	case lost:
		parts = append(parts, "access is lost")
	case gained:
		parts = append(parts, "access is gained")
	}
	if n := len(v.GetFindings()); n > 0 {
		parts = append(parts, ask.Counted(n, "new finding"))
	}
	if failures["unjudged"](v) {
		parts = append(parts, "some changes are not judged")
	}
	return cmp.Or(strings.Join(parts, ", "), "no access changes")
}
