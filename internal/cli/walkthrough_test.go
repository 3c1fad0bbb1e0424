package cli_test

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// TestTheWalkthroughShowsRealOutput runs each console block of the page. With -update it writes the page.
func TestTheWalkthroughShowsRealOutput(t *testing.T) {
	t.Chdir("../..")
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	const path = "docs/walkthrough.md"
	page, commands := read(path), 0
	f := startFleet(t, 1, read(regexp.MustCompile(`ambit serve --manifests (\S+)`).FindStringSubmatch(page)[1]))
	got := regexp.MustCompile("(?s)```console\n.*?\n```\n").ReplaceAllStringFunc(page, func(block string) string {
		out, status := "```console\n", 0
		for line := range strings.Lines(block) {
			if line == "$ echo $?\n" {
				out += fmt.Sprintln(line + fmt.Sprint(status))
			} else if args, ok := strings.CutPrefix(line, "$ ambit "); ok {
				if commands++; !strings.Contains(args, "--manifests") && !strings.Contains(args, "--base") {
					args += f.flag
				}
				in := invoke(t, args)
				status = in.wait()
				out += line + in.stderr.String() + in.stdout.String()
			}
		}
		return out + "```\n"
	})
	if flag.Lookup("update").Value.String() == "true" {
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(page, got); diff != "" || commands < 5 {
		t.Errorf("%s has %d commands; if it is out of date, run this test with -update:\n%s", path, commands, diff)
	}
}
