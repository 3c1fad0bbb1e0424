package chart_test

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// TestImageProgramsAreStatic runs the Dockerfile's build command, since the
// image has no C library.
func TestImageProgramsAreStatic(t *testing.T) {
	if os.Getenv("CI") != "true" {
		t.Skip("it compiles every package again, so it runs only with CI=true")
	}
	build := regexp.MustCompile(`(?m)^.* go build .*$`).Find(must(os.ReadFile("../../Dockerfile")))
	out := t.TempDir()
	cmd := exec.CommandContext(t.Context(), "sh", "-c", strings.Replace(string(build), "/out/", `"$OUT/"`, 1))
	cmd.Dir, cmd.Env = "../..", append(os.Environ(), "OUT="+out)
	if _, err := output(cmd); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"ambit", "ambit-agent", "ambit-cni", "ambit-guard"} {
		program, err := elf.Open(filepath.Join(out, name))
		if err != nil {
			t.Fatal(err)
		}
		if slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
			t.Errorf("%s needs a dynamic linker", name)
		}
		program.Close()
	}
}
