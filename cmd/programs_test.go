// Package cmd_test checks what each program links.
package cmd_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/ambit-mesh/ambit/"

func dependencies(t *testing.T, pkg string) []string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", module+pkg).Output()
	if err != nil {
		t.Fatalf("go list %s: %v", pkg, err)
	}
	return strings.Fields(string(out))
}

func TestTheNodesProgramsLinkNoServerBenchDemoOrDashboard(t *testing.T) {
	allowed := []string{
		"agent/", "client/", "cmd/", "proto/", "internal/base/", "pushgen/enroll/", "watcher/fact/",
		"internal/cli/agent/", "internal/cli/cmdutil/", "internal/cli/enrollflags/",
	}
	for _, program := range []string{"cmd/ambit-agent", "cmd/ambit-cni", "cmd/ambit-guard"} {
		for _, dep := range dependencies(t, program) {
			name, ours := strings.CutPrefix(dep+"/", module)
			if ours && !slices.ContainsFunc(allowed, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
				t.Errorf("%s links %s", program, dep)
			}
		}
	}
}

func TestProgramsThatReadAKubeconfigRegisterItsAuthProviders(t *testing.T) {
	for _, program := range []string{"cmd/ambit", "cmd/ambit-agent"} {
		if !slices.Contains(dependencies(t, program), "k8s.io/client-go/plugin/pkg/client/auth/oidc") {
			t.Errorf("%s cannot log in with oidc", program)
		}
	}
}
