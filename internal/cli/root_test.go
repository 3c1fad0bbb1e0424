package cli_test

import (
	"strings"
	"testing"
)

func TestWrongCallsExitWithTwo(t *testing.T) {
	const server = " --server 127.0.0.1:0" // no valid address, so nothing is ever dialed
	for line, want := range map[string]string{
		"gett":                                   "Did you mean",
		"--nope":                                 "unknown flag",
		"help nope":                              "unknown help topic",
		"completion nope":                        "unknown command",
		"version extra":                          "unexpected argument",
		"get" + server:                           "say what to get",
		"get cats" + server:                      "choose from workloads",
		"get pod/a svc/b" + server:               "not of the same kind",
		"get workloads -o xml" + server:          "table, json, yaml",
		"get workloads --timeout -1s" + server:   "not negative",
		"get workloads --server nohost":          "HOST:PORT",
		"get workloads --server=":                "is empty",
		"diff" + server:                          `"against" not set`,
		"diff --against x --grace soon" + server: "must be a duration",
	} {
		t.Run(line, func(t *testing.T) { invoke(t, line).expect(t, 2, "", want) })
	}
}

func TestHelpAndVersion(t *testing.T) {
	for line, want := range map[string]string{
		"":            "Examples:",
		"help get":    "ambit get workloads",
		"diff --help": "ambit diff --against 1",
		"version":     "ambit devel (go",
		"--version":   "ambit devel (go",
	} {
		in := invoke(t, line)
		if code := in.wait(); code != 0 || !strings.Contains(in.stdout.String(), want) || in.stderr.String() != "" {
			t.Errorf("%q: got status %d, output %q and errors %q", line, code, &in.stdout, &in.stderr)
		}
	}
}
