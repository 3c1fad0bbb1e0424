package cli

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ambit-mesh/ambit/bench/churn"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
)

func TestBenchRecord(t *testing.T) {
	cluster, path := kubetest.Start(t), filepath.Join(t.TempDir(), "churn.jsonl.gz")
	record := func(ctx context.Context, kubeconfig string, args ...string) (string, error) {
		var out strings.Builder
		cmd := NewCommand()
		cmd.SilenceUsage = true
		cmd.SetArgs(append([]string{"bench", "record", "--duration=100ms", "--kubeconfig", kubeconfig}, args...))
		cmd.SetOut(&out)
		cmd.SetErr(io.Discard)
		err := cmd.ExecuteContext(ctx)
		return out.String(), err
	}
	fails := func(want, kubeconfig string, args ...string) {
		t.Helper()
		if _, err := record(t.Context(), kubeconfig, args...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}

	fails("give --output FILE", cluster.Kubeconfig())
	fails("needs the permissions list and watch", cluster.KubeconfigFor(cluster.User("nobody")), "-o", path)
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a recording that never started left a file: %v", err)
	}
	if out, err := record(t.Context(), cluster.Kubeconfig(), "-o", path); err != nil || !strings.HasPrefix(out, "Recorded ") {
		t.Fatalf("got %q, %v", out, err)
	}
	fails("exists already", cluster.Kubeconfig(), "-o", path)
	if script, err := churn.Open(path, 1); err != nil || len(script.Initial) == 0 || len(script.Notes) > 0 {
		t.Errorf("got %+v, %v; want a whole recording", script, err)
	}
}
