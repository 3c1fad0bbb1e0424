// Package observability_test tests what operators see, with a real Prometheus,
// an OTLP collector and a browser.
package observability_test

import (
	"io"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"testing"

	"github.com/ambit-mesh/ambit/internal/cli/demo"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/proctest"
)

// program finds one on PATH. Without it the test is skipped, or fails in CI.
func program(t *testing.T, names ...string) string {
	t.Helper()
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s is not on PATH", names[0])
	}
	t.Skipf("%s is not on PATH", names[0])
	return ""
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// read returns a file, by its path from the root of the repository.
func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile("../../" + path)
	check(t, err)
	return string(text)
}

func fetch(url string) (string, error) {
	response, err := http.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// startDemo returns the HTTP address that the demo prints.
func startDemo(t *testing.T) string {
	var out proctest.Output
	done := make(chan error)
	config := replica.Config{XDSAddr: "127.0.0.1:0", HTTPAddr: "127.0.0.1:0", Log: slog.New(slog.DiscardHandler)}
	go func() { done <- demo.Run(t.Context(), config, &out) }()
	t.Cleanup(func() { check(t, <-done) })
	out.Await(t, "Dashboard")
	return regexp.MustCompile(`Dashboard +http://(\S+)/`).FindStringSubmatch(out.String())[1]
}
