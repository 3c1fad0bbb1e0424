package cli

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var update = flag.Bool("update", false, "write docs/commands.md")

const referenceHead = `# Commands

<!-- Written from the commands' help by "make generate". -->

Results go to standard output and everything else to standard error. The exit status is 0 for success, 1 for a failure,
a finding or a difference, 2 for a wrong call, and 3 for an answer that an Envoy decides. Each command's ` + "`--help`" + ` says more, with examples.

| Command | Does |
|---|---|
`

// commands returns those that do something, parents first.
func commands(cmd *cobra.Command) (all []*cobra.Command) {
	if cmd.Runnable() {
		all = append(all, cmd)
	}
	for _, child := range cmd.Commands() {
		if child.IsAvailableCommand() {
			all = append(all, commands(child)...)
		}
	}
	return all
}

func reference() string {
	var index, sections strings.Builder
	cell := strings.NewReplacer("|", `\|`, "*", `\*`, "<", "&lt;", "\n", " ").Replace
	code := func(text string) string { return "`" + strings.ReplaceAll(text, "|", `\|`) + "`" }
	for _, cmd := range commands(NewCommand()) {
		path := cmd.CommandPath()
		fmt.Fprintf(&index, "| [%s](#%s) | %s |\n", code(path), strings.ReplaceAll(path, " ", "-"), cell(cmd.Short))
		fmt.Fprintf(&sections, "\n## %s\n\n```\n%s\n```\n", path, cmd.UseLine())
		if cmd.HasAvailableFlags() {
			sections.WriteString("\n| Flag | Default | Meaning |\n|---|---|---|\n")
		}
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			if f.Hidden {
				return
			}
			value, usage := pflag.UnquoteUsage(f)
			name, preset := strings.TrimSpace("--"+f.Name+" "+value), ""
			if f.Shorthand != "" {
				name = "-" + f.Shorthand + ", " + name
			}
			switch f.DefValue {
			case "", "false", "0", "0s", "[]":
			default:
				preset = code(strings.Trim(f.DefValue, "[]"))
			}
			fmt.Fprintf(&sections, "| %s | %s | %s |\n", code(name), preset, cell(usage))
		})
	}
	return referenceHead + index.String() + sections.String()
}

func TestTheCommandReferenceIsCurrent(t *testing.T) {
	const path = "../../docs/commands.md"
	if *update {
		if err := os.WriteFile(path, []byte(reference()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(text), reference()); diff != "" {
		t.Errorf("docs/commands.md is out of date; run make generate:\n%s", diff)
	}
}

var (
	// A call of ambit in a code block or a code span, up to a comment or the shell's next word.
	callPattern  = regexp.MustCompile("(?m)(?:^ *(?:\\$ )?|`)(?:bin/)?ambit ([a-z][^`#|&>\n]*)")
	fencePattern = regexp.MustCompile("(?s)```(?:sh|console)\n.*?```|`[^`\n]+`")
	linkPattern  = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	titlePattern = regexp.MustCompile(`(?m)^#+ (.*)`)
	notInAnchors = regexp.MustCompile(`[^\w -]`)
)

func manual(t *testing.T) map[string]string {
	paths, _ := filepath.Glob("../../docs/*.md")
	top, _ := filepath.Glob("../../*.md")
	pages := map[string]string{}
	for _, path := range append(paths, top...) {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		pages[path] = string(text)
	}
	return pages
}

func TestExamplesUseCommandsAndFlagsThatExist(t *testing.T) {
	root, examples, calls := NewCommand(), map[string]string{}, 0
	for path, text := range manual(t) {
		examples[path] = strings.Join(fencePattern.FindAllString(text, -1), "\n")
	}
	for _, cmd := range append(commands(root), root) {
		examples["the help of "+cmd.CommandPath()] = cmd.Example
	}
	for where, text := range examples {
		for _, match := range callPattern.FindAllStringSubmatch(text, -1) {
			calls++
			cmd, args, err := root.Find(strings.Fields(match[1]))
			if err != nil {
				t.Errorf("%s: ambit %s: %v", where, match[1], err)
				continue
			}
			for _, arg := range args {
				name, _, _ := strings.Cut(arg, "=")
				if long, ok := strings.CutPrefix(name, "--"); ok && long != "help" && cmd.Flag(long) == nil {
					t.Errorf("%s: %s has no flag %s", where, cmd.CommandPath(), name)
				}
			}
		}
	}
	if calls < 50 {
		t.Errorf("only %d calls were found", calls)
	}
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	pages := manual(t)
	for path, text := range pages {
		for _, link := range linkPattern.FindAllStringSubmatch(text, -1) {
			target := path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			_, err := os.Stat(target)
			found := link[2] == ""
			for _, title := range titlePattern.FindAllStringSubmatch(pages[target], -1) {
				found = found || link[2] == strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-")
			}
			if err != nil || !found {
				t.Errorf("%s: the link %s leads nowhere", path, link[0][1:])
			}
		}
	}
}
