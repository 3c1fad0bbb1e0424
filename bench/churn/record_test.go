package churn

import (
	"bytes"
	"compress/gzip"
	"context"
	"io"
	"log/slog"
	"maps"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

var quietLog = slog.New(slog.DiscardHandler)

// A recording is one that a test reads while it is made.
type recording struct {
	mu   sync.Mutex
	data []byte
	stop func() error
}

func (p *recording) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.data = append(p.data, b...)
	return len(b), nil
}

func (p *recording) bytes() []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.data)
}

// startRecording returns once the initial state is recorded, or the recording has failed.
func startRecording(t *testing.T, config *rest.Config, anonymize bool) *recording {
	ctx, cancel := context.WithCancel(t.Context())
	started, markStarted := context.WithCancel(ctx)
	p, done := &recording{}, make(chan error, 1)
	go func() {
		defer markStarted()
		_, err := Record(ctx, config, p, RecordOptions{Anonymize: anonymize, Log: quietLog, Progress: func(r Recorded) {
			if r.Started {
				markStarted()
			}
		}})
		done <- err
	}()
	p.stop = sync.OnceValue(func() error { cancel(); return <-done })
	t.Cleanup(func() { _ = p.stop() })
	<-started.Done()
	return p
}

// await waits until the flushed part of a recording passes a test, which returns what is wrong.
func (p *recording) await(t *testing.T, wrong func(*Script) string) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(100 * time.Millisecond) {
		if problem := wrong(mustRead(t, p.bytes())); problem == "" {
			return
		} else if time.Now().After(deadline) {
			t.Fatal(problem)
		}
	}
}

func mustRead(t *testing.T, data []byte) *Script {
	t.Helper()
	script, err := read(bytes.NewReader(data), 1, maxWeight)
	if err != nil {
		t.Fatal(err)
	}
	return script
}

func unzip(t testing.TB, data []byte) string {
	t.Helper()
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		data, err = io.ReadAll(r)
	}
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func firstFacts(t *testing.T, w *watcher.Watcher) map[fact.Key]fact.Fact {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	facts := map[fact.Key]fact.Fact{}
	err := w.Run(ctx, func(b watcher.Batch) {
		for _, c := range b.Changes {
			if c.Fact != nil {
				facts[c.Key] = c.Fact
			}
		}
		cancel()
	})
	if err != nil || len(facts) == 0 {
		t.Fatalf("got no facts: %v", err)
	}
	return facts
}

func played(script *Script) *watcher.Watcher {
	w, memory := watcher.NewMemory(watcher.Options{Log: quietLog})
	memory.Apply(script.Initial...)
	for _, e := range script.Phases[0].Events {
		if e.Deleted {
			memory.Delete(e.Object)
		} else {
			memory.Apply(e.Object)
		}
	}
	return w
}

func served(t *testing.T, w *watcher.Watcher) []client.Resource {
	replica := servetest.Start(t, w, replica.Config{})
	resources, err := client.Fetch(t.Context(), client.Config{
		Server: replica.XDSAddr(), Node: client.AllNodes, Types: []client.Type{client.Address, client.Authorization, client.Enrollment},
	})
	if err != nil {
		t.Fatal(err)
	}
	return resources
}

func TestRecord(t *testing.T) {
	cluster := kubetest.Start(t)
	watch := func() *watcher.Watcher {
		w, err := watcher.NewKubernetes(cluster.Config(), watcher.Options{Log: quietLog})
		if err != nil {
			t.Fatal(err)
		}
		return w
	}
	// sameFacts leaves out the policy whose values are redacted. What is served for it is compared below.
	sameFacts := func() func(*Script) string {
		want := firstFacts(t, watch())
		return func(script *Script) string {
			got := firstFacts(t, played(script))
			for _, key := range slices.Concat(slices.Collect(maps.Keys(want)), slices.Collect(maps.Keys(got))) {
				if !fact.Equal(want[key], got[key]) && (key.Name != "acme-http" || got[key] == nil) {
					return "the replay differs from the cluster in " + key.String()
				}
			}
			return ""
		}
	}

	t.Log("missing CRDs need no permission, but a kind that exists does")
	verbs := []string{"list", "watch"}
	builtIn := rbacv1.PolicyRule{APIGroups: []string{"", "discovery.k8s.io", "node.k8s.io"}, Resources: []string{"*"}, Verbs: verbs}
	user := cluster.User("recorder", builtIn)
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) { // RBAC takes a moment
		if err := startRecording(t, user, false).stop(); err == nil {
			break
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
	early := startRecording(t, cluster.Config(), false)
	cluster.InstallCRDs()
	if err := startRecording(t, user, false).stop(); err == nil || !regexp.MustCompile(`list and watch on \w+\.\w+\.`).MatchString(err.Error()) {
		t.Errorf("got %v, want an error that names the forbidden kind", err)
	}

	state, err := os.ReadFile("testdata/cluster.yaml")
	if err != nil {
		t.Fatal(err)
	}
	cluster.SyncYAML(string(state))
	plain, anonymous := startRecording(t, cluster.Config(), false), startRecording(t, cluster.Config(), true)
	noisy := strings.Replace(string(state), "hunter2-first", "hunter2-second", 1)
	cluster.SyncYAML(noisy)
	plain.await(t, func(s *Script) string {
		if !slices.ContainsFunc(s.Phases[0].Events, func(e Event) bool { return e.Object.GetName() == "wombat-7d4b9c-x2x4z" }) {
			return "an irrelevant update was not recorded"
		}
		return ""
	})
	changed := strings.NewReplacer("name: acme-mailer", "name: acme-sender", "10.244.0.2", "10.244.0.99").Replace(noisy)
	cluster.SyncYAML(changed)
	plain.await(t, sameFacts())
	anonymous.await(t, func(s *Script) string {
		if want := len(mustRead(t, plain.bytes()).Phases[0].Events); len(s.Phases[0].Events) < want {
			return "the anonymized recording has fewer changes"
		}
		return ""
	})
	for _, p := range []*recording{plain, anonymous} {
		if err := p.stop(); err != nil {
			t.Fatal(err)
		}
		if notes := mustRead(t, p.bytes()).Notes; len(notes) > 0 {
			t.Errorf("a whole recording has the notes %q", notes)
		}
	}
	if path := os.Getenv("CHURN_FIXTURE"); path != "" { // for a new version of the format
		if err := os.WriteFile(path, plain.bytes(), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for pattern, p := range map[string]*recording{`hunter2|managedFields`: plain, `hunter2|acme|wombat|mailer|7d4b9c|203\.0\.113\.`: anonymous} {
		if leak := regexp.MustCompile(`.*(` + pattern + `).*`).FindString(unzip(t, p.bytes())); leak != "" {
			t.Errorf("a recording has %s", leak)
		}
	}

	want := served(t, watch())
	versions := func(resources []client.Resource) map[string]string {
		m := map[string]string{}
		for _, r := range resources {
			m[string(r.Type())+r.Name] = r.Version
		}
		return m
	}
	if diff := cmp.Diff(versions(want), versions(served(t, played(mustRead(t, plain.bytes()))))); diff != "" {
		t.Errorf("served (-cluster +replay):\n%s", diff)
	}
	if diff := cmp.Diff(shapes(want), shapes(served(t, played(mustRead(t, anonymous.bytes()))))); diff != "" {
		t.Errorf("shapes (-cluster +anonymized):\n%s", diff)
	}

	t.Log("a recording takes in CRDs that come late, and outlasts the API server")
	cluster.Stop()
	cluster.Compact()
	cluster.Resume()
	cluster.SyncYAML(noisy)
	early.await(t, sameFacts())
}

// A shape is what anonymizing must leave of a resource.
type shape struct {
	NameLength, Groups, Services, Policies int
	Capture                                string
	HasWaypoint, WaypointFound             bool
	NamedAsCaller, AddressInSomeBlock      bool
}

func shapes(resources []client.Resource) map[shape]int {
	names, principals := map[string]bool{}, map[string]bool{}
	var blocks []netip.Prefix
	for _, r := range resources {
		names[r.Name] = true
		for _, group := range r.Authorization.GetGroups() {
			for _, rule := range group.GetRules() {
				for _, match := range rule.GetMatches() {
					for _, p := range match.GetPrincipals() {
						principals[p.GetExact()] = true
					}
					for _, block := range match.GetSourceIps() {
						ip, _ := netip.AddrFromSlice(block.GetAddress())
						blocks = append(blocks, netip.PrefixFrom(ip, int(block.GetLength())))
					}
				}
			}
		}
	}
	counts := map[shape]int{}
	for _, r := range resources {
		w := r.Workload
		waypoint := w.GetWaypoint().GetHostname()
		if r.Service != nil {
			waypoint = r.Service.GetWaypoint().GetHostname()
		}
		s := shape{
			Services: len(w.GetServices()), Policies: len(w.GetAuthorizationPolicies()),
			HasWaypoint: waypoint != nil, WaypointFound: names[waypoint.GetNamespace()+"/"+waypoint.GetHostname()],
			NamedAsCaller: principals[w.GetTrustDomain()+"/ns/"+w.GetNamespace()+"/sa/"+w.GetServiceAccount()],
			NameLength:    len(w.GetCanonicalName()), Groups: len(r.Authorization.GetGroups()), Capture: r.Enrollment.GetMode().String(),
		}
		for _, raw := range w.GetAddresses() {
			ip, _ := netip.AddrFromSlice(raw)
			s.AddressInSomeBlock = slices.ContainsFunc(blocks, func(p netip.Prefix) bool { return p.Contains(ip) })
		}
		counts[s]++
	}
	return counts
}
