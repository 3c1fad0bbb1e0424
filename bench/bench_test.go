package bench_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/ambit-mesh/ambit/bench"
	"github.com/ambit-mesh/ambit/bench/churn"
	"github.com/ambit-mesh/ambit/bench/internal/report"
	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/cli"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/pushgen/enroll"
	"github.com/ambit-mesh/ambit/server"
	"github.com/ambit-mesh/ambit/watcher"
)

// TestMain lets the test program stand in for ambit, or with --fault for a broken one.
func TestMain(m *testing.M) {
	kubeapi.RedirectKlog()
	if len(os.Args) < 2 || os.Args[1] != "serve" && os.Args[1] != "bench" {
		os.Exit(m.Run())
	}
	if slices.Contains(os.Args, "--fault") {
		fmt.Println(serveFaulty())
		os.Exit(1)
	}
	os.Exit(cli.Run(context.Background(), os.Args[1:], os.Stdout, os.Stderr))
}

const victim = "victim"

// serveFaulty is ambit, except for what it does with the pod victim.
func serveFaulty() error {
	arg := func(name string) string { return os.Args[slices.Index(os.Args, name)+1] }
	fmt.Println("pid", os.Getpid())
	cluster, err := clientcmd.BuildConfigFromFlags("", arg("--kubeconfig"))
	if err != nil {
		return err
	}
	w, err := watcher.NewKubernetes(cluster, watcher.Options{})
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", arg("--xds-addr"))
	if err != nil {
		return err
	}
	resources, gen := cache.New(cache.Options{}), pushgen.New(pushgen.Options{Enrollment: enroll.DefaultConfig()})
	go func() {
		_ = w.Run(context.Background(), func(batch watcher.Batch) {
			var changes []cache.Change
			for _, c := range gen.Apply(batch.Changes).Changes {
				switch fault := arg("--fault"); {
				case c.Type != cache.Address || !strings.HasSuffix(c.Name, "/"+victim):
				case fault == "exit":
					fmt.Println("out of luck")
					os.Exit(3)
				case fault == "drop" && c.Resource != nil, fault == "keep" && c.Resource == nil:
					continue
				case fault == "corrupt" && c.Resource != nil:
					c = cache.Encode(c.Type, c.Name, cache.Content{Body: bytes.ReplaceAll(c.Resource.Body(), []byte(victim), []byte("mangle"))}, cache.Traits{})
				case fault == "invent" && c.Resource != nil:
					changes = append(changes, cache.Encode(c.Type, "invented", cache.Content{Body: c.Resource.Body()}, cache.Traits{}))
				}
				changes = append(changes, c)
			}
			resources.Commit(changes)
		})
	}()
	return server.New(resources, server.Options{Ready: func() error { return w.Status().Unready }}).Serve(context.Background(), server.Listener{Listener: listener})
}

// smallScript is a scenario that takes no time to play.
func smallScript(t *testing.T, name string) *churn.Script {
	t.Helper()
	script, err := churn.New(name, churn.Size{Pods: 120, Nodes: 6, Namespaces: 3, Rate: 200, Duration: 300 * time.Millisecond})
	if err != nil {
		t.Fatal(err)
	}
	for i := range script.Phases {
		p := &script.Phases[i]
		p.Settle = min(p.Settle, time.Millisecond)
		if n := len(p.Events); n > 0 && p.Events[n-1].At > time.Second {
			for j, speed := 0, p.Events[n-1].At/time.Second; j < n; j++ {
				p.Events[j].At /= speed
			}
		}
	}
	return script
}

func run(ctx context.Context, t *testing.T, script *churn.Script, config bench.Config) (r report.Report) {
	t.Helper()
	var err error
	if config.Executable, err = os.Executable(); err != nil {
		t.Fatal(err)
	}
	if config.Proxies = -1; config.Servers == nil {
		config.Servers = []string{bench.Ambit}
	}
	b, err := bench.Prepare(ctx, script, config)
	if err != nil {
		t.Fatal(err)
	}
	var out bytes.Buffer
	if err := b.Run(ctx).WriteJSON(&out); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(out.Bytes(), &r); err != nil {
		t.Fatal(err)
	}
	return r
}

func TestReferenceReachesEveryProxy(t *testing.T) {
	for name, config := range map[string]bench.Config{
		"from memory":     {Servers: []string{bench.Ambit, bench.Baseline}},
		"mesh scope":      {ServeArgs: []string{"--policy-scope", "mesh"}},
		"over TLS":        {TLS: true},
		"real API server": {APIServer: true, TLS: true, Runs: 2},
	} {
		t.Run(name, func(t *testing.T) {
			if config.APIServer {
				kubetest.Binary(t, "etcd")
				kubetest.Binary(t, "kube-apiserver")
			}
			r := run(t.Context(), t, smallScript(t, "reference"), config)
			servers := r.Servers
			for _, run := range r.Runs {
				servers = append(servers, run.Servers...)
			}
			if len(r.Runs) != config.Runs {
				t.Errorf("there are %d runs, want %d", len(r.Runs), config.Runs)
			}
			for _, s := range servers {
				phases := map[string]report.Phase{}
				for _, p := range s.Phases {
					phases[p.Name] = p
				}
				if issuing, ok := phases["certificates"]; ok != config.TLS {
					t.Fatalf("%s has a phase of certificates: %v; its failure is %q", s.Name, ok, s.Failure)
				} else if ok && (issuing.Certificates < 6*10 || issuing.Retries > 0 || issuing.CPUSeconds == 0 || issuing.Latency.Count != int64(6*issuing.Events)) {
					t.Errorf("%s: certificates = %+v, want ten or more for each of 6 nodes, and each event at each", s.Name, issuing)
				}
				if delete(phases, "certificates"); s.Failure != "" || len(phases) != 8 {
					t.Fatalf("%s finished %d of 8 phases: %s", s.Name, len(phases), s.Failure)
				}
				if quiet := phases["quiet"]; quiet.Latency.Count != int64(6*quiet.Events) || quiet.Home.Count != int64(quiet.Events) || quiet.Pushes < quiet.Latency.Count {
					t.Errorf("%s: %d quiet events gave %d latencies, %d at home, in %d pushes; want each to reach 6 proxies and one home",
						s.Name, quiet.Events, quiet.Latency.Count, quiet.Home.Count, quiet.Pushes)
				}
				if noise := phases["noise"]; noise.Pushes != 0 || noise.Latency != nil || noise.CPUSeconds == 0 || noise.PeakMiB == 0 {
					t.Errorf("%s: noise = %+v, want usage and no output", s.Name, noise)
				}
				if phases["policy"].Home == nil {
					t.Errorf("%s: no policy edit reached a home proxy", s.Name)
				}
				if cold, warm := phases["connect"].Bytes, phases["reconnect"].Bytes; warm == 0 || warm > cold/10 {
					t.Errorf("%s sent %d bytes on reconnect and %d on connect, want a resume", s.Name, warm, cold)
				}
				if cold, again := phases["connect"].Bytes, phases["resend"].Bytes; again < cold/2 {
					t.Errorf("%s sent %d bytes on resend and %d on connect, want the whole state", s.Name, again, cold)
				}
			}
		})
	}
}

func TestEveryScenarioWithEveryRole(t *testing.T) {
	for _, name := range churn.Names() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := run(t.Context(), t, smallScript(t, name), bench.Config{OnDemand: 6, Agents: 6}).Servers[0]
			if s.Failure != "" || !slices.ContainsFunc(s.Phases, func(p report.Phase) bool { return p.Latency != nil }) {
				t.Errorf("got the failure %q and the phases %+v, want deliveries", s.Failure, s.Phases)
			}
		})
	}
}

func TestSkippedPhasesStillHappen(t *testing.T) {
	r := run(t.Context(), t, smallScript(t, "reference"), bench.Config{Phases: []string{"storm", "policy"}})
	if s := r.Servers[0]; s.Failure != "" || len(s.Phases) != 2 || s.Phases[0].Name != "storm" || s.Phases[1].Name != "policy" {
		t.Errorf("got %+v, %q; want storm and policy", s.Phases, s.Failure)
	}
}

// victimScript adds a pod in the phase "add" and removes it in "remove".
func victimScript(t *testing.T) *churn.Script {
	script := smallScript(t, "reference")
	pod := script.Phases[0].Events[0].Object.(*corev1.Pod).DeepCopy()
	pod.Name = victim
	script.Phases = []churn.Phase{
		{Name: "add", Events: []churn.Event{{Object: pod}}},
		{Name: "remove", Events: []churn.Event{{Object: pod, Deleted: true}}},
	}
	return script
}

func TestFaultyServerFails(t *testing.T) {
	for fault, want := range map[string][]string{
		"none":    nil,
		"drop":    {"phase add", "lacks", victim},
		"corrupt": {"phase add", "wrong content", victim},
		"keep":    {"phase remove", "should not have", victim},
		"invent":  {"phase add", "should not have", "invented"},
		"exit":    {"phase add", "exited", "out of luck"},
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			// A short timeout makes the test quick, and a busy machine gets longer ones.
			for _, timeout := range []time.Duration{2 * time.Second, 15 * time.Second, time.Minute} {
				got := run(t.Context(), t, victimScript(t), bench.Config{ServeArgs: []string{"--fault", fault}, Timeout: timeout}).Servers[0].Failure
				if (got == "") == (want == nil) && !slices.ContainsFunc(want, func(s string) bool { return !strings.Contains(got, s) }) {
					return
				}
				t.Logf("with a timeout of %v the failure is %q", timeout, got)
			}
			t.Errorf("want a failure with %q", want)
		})
	}
}

func TestCorruptionFailsThoughLaterUndone(t *testing.T) {
	script := victimScript(t)
	add, remove := script.Phases[0].Events[0], script.Phases[1].Events[0]
	script.Phases = []churn.Phase{{Name: "both", Events: []churn.Event{add, remove}}}
	// A busy machine may merge the two events, and then gets a longer gap.
	for _, gap := range []time.Duration{time.Second, 30 * time.Second} {
		script.Phases[0].Events[1].At = gap
		got := run(t.Context(), t, script, bench.Config{ServeArgs: []string{"--fault", "corrupt"}}).Servers[0].Failure
		if strings.Contains(got, "was sent") && strings.Contains(got, victim) {
			return
		}
		t.Logf("with a gap of %v the failure is %q", gap, got)
	}
	t.Error("want a failure that names the victim")
}

type cancelOn struct {
	text   string
	cancel context.CancelFunc
}

func (c cancelOn) Write(line []byte) (int, error) {
	if strings.Contains(string(line), c.text) {
		c.cancel()
	}
	return len(line), nil
}

func TestInterruptStopsTheServer(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	logs := t.TempDir()
	s := run(ctx, t, victimScript(t), bench.Config{ServeArgs: []string{"--fault", "none"}, LogDir: logs, Progress: cancelOn{"ambit: remove", cancel}}).Servers[0]
	if !strings.Contains(s.Failure, "interrupted") || len(s.Phases) != 3 {
		t.Errorf("got %d phases and the failure %q, want 3 and an interruption", len(s.Phases), s.Failure)
	}
	log, err := os.ReadFile(filepath.Join(logs, "ambit.log"))
	if err != nil {
		t.Fatal(err)
	}
	pid, err := strconv.Atoi(strings.Fields(string(log))[1])
	if err != nil {
		t.Fatal(err)
	}
	if p, err := os.FindProcess(pid); err == nil && p.Signal(syscall.Signal(0)) == nil {
		t.Errorf("the server, process %d, outlived the run", pid)
	}
}

func TestCommand(t *testing.T) {
	dir := t.TempDir()
	jsonFile, htmlFile := filepath.Join(dir, "r.json"), filepath.Join(dir, "r.html")
	for limit, want := range map[string]int{"1000000": 0, "0": 1} {
		var stdout, stderr bytes.Buffer
		got := cli.Run(t.Context(), []string{
			"bench", "run", "--pods=80", "--duration=200ms", "--phases=connect,storm", "--slow=0.5", "--max=storm.pushes=" + limit,
			"-o", "json", "--json", jsonFile, "--html", htmlFile,
		}, &stdout, &stderr)
		if got != want || strings.Contains(stderr.String(), "above its threshold") != (want == 1) {
			t.Fatalf("with a limit of %s the status is %d, want %d:\n%s", limit, got, want, &stderr)
		}
		var r report.Report
		if err := json.Unmarshal(stdout.Bytes(), &r); err != nil || len(r.Thresholds) != 1 || r.Workload.Proxies != 2 || r.Workload.Reference {
			t.Errorf("standard output is %s (%v)", &stdout, err)
		}
		if saved, _ := os.ReadFile(jsonFile); !bytes.Equal(saved, stdout.Bytes()) {
			t.Error("the JSON file differs from standard output")
		}
		if page, _ := os.ReadFile(htmlFile); !bytes.Contains(page, []byte("<polyline")) {
			t.Error("the page has no plot")
		}
	}
}

func TestAFleetTooLargeToHoldIsRefusedUnlessItNeverConnects(t *testing.T) {
	script, err := churn.New("reference", churn.Size{Pods: 20_000})
	if err != nil {
		t.Fatal(err)
	}
	config := bench.Config{Servers: []string{bench.Ambit}, Proxies: 25_000, Phases: []string{"connect"}}
	if _, err := bench.Prepare(t.Context(), script, config); err == nil || !strings.Contains(err.Error(), "use at most") {
		t.Errorf("got %v, want a refusal that gives the limit", err)
	}

	var progress strings.Builder
	r := run(t.Context(), t, smallScript(t, "reference"), bench.Config{Phases: []string{"start"}, Progress: &progress})
	if s := r.Servers[0]; s.Failure != "" || len(s.Phases) != 1 || strings.Contains(progress.String(), "connect") {
		t.Errorf("got the failure %q, %d phases and the progress:\n%s", s.Failure, len(s.Phases), &progress)
	}
}
