// Package differential_test plays the same clusters to ambit and to istiod, and
// compares what they serve. It needs ISTIOD, and is run by `make differential`.
package differential_test

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/ambit-mesh/ambit/internal/cli"
	"github.com/ambit-mesh/ambit/internal/lab/istiod"
	"github.com/ambit-mesh/ambit/internal/lab/netns"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/clustergen"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
)

func TestMain(m *testing.M) {
	if os.Getenv(istiod.Env) != "" {
		if err := netns.Enter(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	os.Exit(m.Run())
}

func startCluster(t *testing.T) *kubetest.Cluster {
	t.Helper()
	if os.Getenv(istiod.Env) == "" {
		t.Skipf("%s does not name a pilot-discovery binary to compare with", istiod.Env)
	}
	cluster := kubetest.Start(t)
	cluster.InstallCRDs()
	return cluster
}

func number(t *testing.T, variable, text string) uint64 {
	t.Helper()
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		t.Fatalf("%s has %q, which is not a whole number", variable, text)
	}
	return n
}

// TestHistories plays STEPS steps of each of the seeds in SEED.
func TestHistories(t *testing.T) {
	cluster := startCluster(t)
	steps := number(t, "STEPS", cmp.Or(os.Getenv("STEPS"), "500"))
	for text := range strings.SplitSeq(cmp.Or(os.Getenv("SEED"), "1,2,3,4"), ",") {
		seed := number(t, "SEED", text)
		t.Run("seed="+text, func(t *testing.T) {
			r, history := newRig(t, cluster), clustergen.New(seed)
			for step := range steps {
				if err := r.compare(fmt.Sprintf("step %d", step), r.play(history.Step())); err != nil {
					t.Fatal(err)
				}
			}
			t.Logf("%d steps agree; istiod was stale after %d of them, and crashed after %d", steps, r.stale, r.crashes)
		})
	}
}

// TestScenarios holds the recorded differences to istiod. The conformance test
// holds ambit to their goldens.
func TestScenarios(t *testing.T) {
	cluster := startCluster(t)
	files, err := filepath.Glob("../../testdata/differential/*/*.yaml")
	if err != nil || len(files) == 0 {
		t.Fatalf("found no scenario: %v", err)
	}
	r := newRig(t, cluster)
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		objects, err := kubetest.Parse(text)
		if err != nil {
			t.Fatalf("%s: %v", file, err)
		}
		if err := r.compare(file, r.replace(objects)); err != nil {
			t.Error(err)
		} else if *record {
			r.record(strings.TrimSuffix(file, ".yaml") + ".json")
		}
	}
}

// TestDiffCommand runs `ambit diff` against istiod.
func TestDiffCommand(t *testing.T) {
	r, history := newRig(t, startCluster(t)), clustergen.New(1)
	step := func() {
		if err := r.compare("a step", r.play(history.Step())); err != nil {
			t.Fatal(err)
		}
	}
	step()
	run := func(ctx context.Context, ambit string, flags ...string) (status int, output string) {
		var stdout, stderr strings.Builder
		status = cli.Run(ctx, append([]string{"diff", "--server", ambit, "--against", r.istiod.XDSAddr()}, flags...), &stdout, &stderr)
		t.Logf("ambit diff %v:\n%s%s", flags, stdout.String()[max(0, stdout.Len()-600):], &stderr)
		return status, stdout.String()
	}
	if status, output := run(t.Context(), r.ambit.XDSAddr()); status != 0 {
		t.Errorf("got status %d, want 0, with:\n%s", status, output)
	}

	// --strict-policy serves other policies for this cluster's quirks.
	strict := r.startAmbit(replica.Config{})
	if status, output := run(t.Context(), strict.XDSAddr(), "--grace=5s"); status != 0 || !strings.Contains(output, "Intended, by --strict-policy: Authorization") {
		t.Errorf("got status %d, want 0 and a policy that differs as intended, with:\n%s", status, output)
	}

	ctx, interrupt := context.WithCancel(t.Context())
	var watching sync.WaitGroup
	defer watching.Wait()
	defer interrupt()
	watching.Go(func() {
		if status, output := run(ctx, r.ambit.XDSAddr(), "--watch"); status != 0 || !strings.Contains(output, "Pod/marker/marker") {
			t.Errorf("got status %d, want 0 and the marker's changes, with:\n%s", status, output)
		}
	})
	for range 100 {
		step()
	}
}
