package bench_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/bench/internal/report"
	"github.com/ambit-mesh/ambit/internal/cli"
	"github.com/ambit-mesh/ambit/internal/lab/sim"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/watcher"
)

// ambitBench runs a subcommand, and returns its standard output and error.
func ambitBench(t *testing.T, want int, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, errs bytes.Buffer
	if got := cli.Run(t.Context(), append([]string{"bench"}, args...), &out, &errs); got != want {
		t.Fatalf("%q gives the status %d, want %d:\n%s%s", args, got, want, &out, &errs)
	}
	return out.String(), errs.String()
}

func open(t *testing.T, path string) *report.Report {
	t.Helper()
	r, err := report.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestARecordingIsScaledAndHeldToABaseline(t *testing.T) {
	dir := t.TempDir()
	small, large, again := filepath.Join(dir, "small.json"), filepath.Join(dir, "large.json"), filepath.Join(dir, "again.json")
	replay := func(want int, args ...string) string {
		t.Helper()
		_, stderr := ambitBench(t, want, append([]string{"run", "--replay=churn/testdata/version-1.jsonl.gz", "--speed=100", "--phases=connect,replay"}, args...)...)
		return stderr
	}
	replay(0, "--json", small)
	replay(0, "--json", large, "--scale=3")
	was, is := open(t, small).Workload, open(t, large).Workload
	if is.Pods != 3*was.Pods || is.Nodes != 3*was.Nodes {
		t.Errorf("three times %+v is %+v", was, is)
	}
	pods := fmt.Sprint("--pods=", is.Pods)
	if got := replay(1, "--json", again, pods, "--baseline", large, "--max=connect.sent=0.5x", "--max=connect.sent=1.1x"); strings.Count(got, "times the baseline's") != 1 {
		t.Errorf("want one of the two ratios to fail:\n%s", got)
	}
	if got := replay(2, pods, "--baseline", small, "--max=connect.sent=100x"); !strings.Contains(got, "the same workload") {
		t.Errorf("a baseline of another size gives:\n%s", got)
	}

	if table, _ := ambitBench(t, 0, "compare", small, large); !strings.Contains(table, "connect.sent, MiB") || !strings.Contains(table, "The workloads differ") {
		t.Errorf("the comparison is:\n%s", table)
	}
	ambitBench(t, 0, "compare", large, again, "--max=connect.sent=1.1x")
	text, _ := ambitBench(t, 1, "compare", large, again, "--max=connect.sent=0.9x", "-o", "json")
	var diff report.Diff
	if err := json.Unmarshal([]byte(text), &diff); err != nil || len(diff.Changes) == 0 || len(diff.Failures) != 1 {
		t.Errorf("the comparison is %s (%v)", text, err)
	}
	ambitBench(t, 2, "compare", large)
}

func TestAFleetAimedAtARunningServer(t *testing.T) {
	w, cluster := watcher.NewMemory(watcher.Options{})
	pod := func(n int) {
		cluster.Apply(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("web-", n)},
			Spec:       corev1.PodSpec{NodeName: fmt.Sprint("node-", n%2)},
			Status:     corev1.PodStatus{Phase: corev1.PodRunning, PodIP: sim.PodIP(n)},
		})
	}
	cluster.Apply(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "default"}})
	for n := range 4 {
		pod(n)
	}
	server := servetest.Start(t, w, replica.Config{})
	stop, counted := make(chan struct{}), make(chan []string)
	go func() {
		var names []string
		for n := 4; ; n++ {
			select {
			case <-stop:
				counted <- names
				return
			case <-time.After(50 * time.Millisecond):
			}
			pod(min(n, 5000))
			for _, s := range server.Server.Streams() {
				if s.Node != "" && !s.ReadOnly {
					names = append(names, s.Node)
				}
			}
		}
	}()
	results := filepath.Join(t.TempDir(), "results.json")
	fleet := []string{"fleet", "--server", server.XDSAddr(), "--json", results}
	func() {
		defer close(stop)
		// A busy machine may need longer to deliver a change.
		for _, watch := range []string{"1s", "20s"} {
			ambitBench(t, 0, append(fleet, "--proxies=6", "--duration", watch, "--metrics=http://"+server.HTTPAddr()+"/metrics", "--max=any.retries=0")...)
			if open(t, results).Servers[0].Phases[1].Latency != nil {
				break
			}
		}
	}()
	if names := <-counted; len(names) > 0 {
		t.Errorf("the server took the fleet for the proxies of %v", names)
	}
	r := open(t, results)
	if p := r.Servers[0].Phases; r.Workload.Nodes != 2 || len(p) != 4 || p[0].Pushes < 12 || p[0].ResidentMiB == 0 || p[1].Latency == nil || p[1].Latency.Count < 6 ||
		p[3].Bytes < p[0].Bytes || p[2].Bytes > p[3].Bytes {
		t.Errorf("got %+v and %+v", r.Workload, p)
	}
	if _, got := ambitBench(t, 1, append(fleet, "--duration=0s", "--max=connect.cpu=1h")...); !strings.Contains(got, "was not measured") {
		t.Errorf("with no metrics, a threshold on CPU gives:\n%s", got)
	}
	if _, got := ambitBench(t, 1, append(fleet, "--metrics=http://"+server.HTTPAddr()+"/healthz")...); !strings.Contains(got, "process_cpu_seconds_total") {
		t.Errorf("another page than the metrics gives:\n%s", got)
	}
	ambitBench(t, 2, "fleet")
}
