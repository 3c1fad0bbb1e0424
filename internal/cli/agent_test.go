package cli

import (
	"bytes"
	"strings"
	"testing"
)

func TestAgentWrongCalls(t *testing.T) {
	t.Setenv("NODE_NAME", "")
	// Should a check let a call through, it ends at this file, which does not exist.
	absent := "--kubeconfig=" + t.TempDir() + "/absent"
	for args, want := range map[string]string{
		"":                                    "NODE_NAME",
		"cleanup --node a/b":                  "not the name of a node",
		"--node n --plugin-account a":         "needs --daemonset",
		"--node n --cni-network a":            "needs --cni-conf-dir",
		"--node a/b":                          "not the name of a node",
		"--node n extra":                      `unexpected argument "extra"`,
		"--node n --resync 0":                 "above zero",
		"--node n --repair evict":             "in-place, label, delete, off",
		"--node n --cni-conf-dir d":           "give both",
		"--node n --cni-own-file":             "needs --cni-conf-dir",
		"--node n --daemonset agent":          "NAMESPACE/NAME",
		"--node n --daemonset a/b/c":          "NAMESPACE/NAME",
		"--node n --health-addr 8000":         "HOST:PORT",
		"--node n --server nowhere":           "HOST:PORT",
		"--node n --token-file t":             "needs a CA file",
		"--node n --state-dir=":               "--state-dir is empty",
		"--node n --exclude-namespaces Not_1": "not a namespace name",
		"--node n --hand-back":                "unknown flag",
	} {
		var stdout, stderr bytes.Buffer
		status := Run(t.Context(), strings.Fields("agent "+args+" "+absent), &stdout, &stderr)
		if status != 2 || !strings.Contains(stderr.String(), want) {
			t.Errorf("agent %s: got status %d and %q, want 2 and %q", args, status, &stderr, want)
		}
	}
}
