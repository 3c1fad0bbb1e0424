package pushgen_test

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// crowdedPod is the ith pod of an app, in a namespace in which every object shares one label.
func crowdedPod(app, i int) *corev1.Pod {
	return fixture.Pod(fmt.Sprintf("shop/app%d-%d", app, i), fmt.Sprint("node-", i), fixture.IP(app*10+i), crowdedLabels(app))
}

func crowdedLabels(app int) string { return fmt.Sprint("all=same,app=app", app) }

// crowded returns a generator of one namespace with three pods, a Service and a policy for each app.
func crowded(t testing.TB, apps int) *pushgen.Generator {
	objects := []metav1.Object{fixture.Namespace("shop", "")}
	for app := range apps {
		name := fmt.Sprint("shop/app", app)
		objects = append(objects, crowdedPod(app, 0), crowdedPod(app, 1), crowdedPod(app, 2),
			fixture.Service(name, fixture.IP(1<<20+app), crowdedLabels(app)), fixture.Policy(name, crowdedLabels(app), "80"))
	}
	g := pushgen.New(pushgen.Options{})
	g.Apply(fixture.Set(t, objects...))
	return g
}

func podSlice(service string, pods ...*corev1.Pod) *discoveryv1.EndpointSlice {
	s := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop", Name: service + "-slice", Labels: map[string]string{discoveryv1.LabelServiceName: service},
	}}
	for _, p := range pods {
		s.Endpoints = append(s.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{p.Status.PodIP},
			TargetRef: &corev1.ObjectReference{Kind: "Pod", Namespace: p.Namespace, Name: p.Name, UID: p.UID},
		})
	}
	return s
}

func TestAChangeRebuildsOnlyWhatItTouches(t *testing.T) {
	zoned := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-1", Labels: map[string]string{corev1.LabelTopologyZone: "a"}}}
	for name, tc := range map[string]struct {
		change metav1.Object
		want   pushgen.Counts
	}{
		"a pod turns unready":          {fixture.Unready(crowdedPod(7, 0)), pushgen.Counts{Workloads: 1, Enrollments: 1}},
		"a pod is added":               {crowdedPod(7, 3), pushgen.Counts{Workloads: 1, Enrollments: 1}},
		"a policy's rules change":      {fixture.Policy("shop/app7", crowdedLabels(7), "81"), pushgen.Counts{Policies: 1}},
		"a policy selects another app": {fixture.Policy("shop/app7", crowdedLabels(8), "80"), pushgen.Counts{Policies: 1, Workloads: 6}},
		"a policy selects nothing":     {fixture.Policy("shop/new", "all=same,app=none", "80"), pushgen.Counts{Policies: 1}},
		"a namespace-wide policy":      {fixture.Policy("shop/wide", "", "80"), pushgen.Counts{Policies: 1}},
		"a root policy selects an app": {fixture.Policy("istio-system/p", "app=app7", "80"), pushgen.Counts{Policies: 1, Workloads: 3}},
		"a policy elsewhere":           {fixture.Policy("other/p", "app=app7", "80"), pushgen.Counts{Policies: 1}},
		"a service gets another VIP":   {fixture.Service("shop/app7", "10.96.0.1", crowdedLabels(7)), pushgen.Counts{Services: 1}},
		"a service selects another":    {fixture.Service("shop/app7", fixture.IP(1<<20+7), "app=app8"), pushgen.Counts{Services: 1, Workloads: 6}},
		"a slice lists selected pods":  {podSlice("app7", crowdedPod(7, 0), crowdedPod(7, 1)), pushgen.Counts{}},
		"a slice lists another pod":    {podSlice("app7", crowdedPod(8, 0)), pushgen.Counts{Workloads: 1}},
		"a node gets a zone":           {zoned, pushgen.Counts{Workloads: 20}},
		"a node appears with no zone":  {&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-1"}}, pushgen.Counts{}},
		"an unrelated namespace label": {fixture.Namespace("shop", "team=blue"), pushgen.Counts{}},
		"a namespace joins the mesh":   {fixture.Namespace("shop", fact.LabelDataplaneMode+"=ambient"), pushgen.Counts{Enrollments: 60}},
	} {
		t.Run(name, func(t *testing.T) {
			if got := crowded(t, 20).Apply(fixture.Set(t, tc.change)).Built; got != tc.want {
				t.Errorf("built %+v, want %+v", got, tc.want)
			}
		})
	}
}

// applyTo plays changes to a generator and keeps the resulting state.
func applyTo(t *testing.T, g *pushgen.Generator, state xdstest.State, changes []fact.Change) {
	t.Helper()
	for _, c := range g.Apply(changes).Changes {
		if c.Resource == nil {
			delete(state.Workloads, c.Name)
		} else if err := state.Set(c.Type, c.Name, c.Resource.Body()); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAPolicyMatchesOnlyInItsReach(t *testing.T) {
	g, state := pushgen.New(pushgen.Options{}), xdstest.NewState()
	applyTo(t, g, state, fixture.Set(t,
		fixture.Pod("a/web", "n", fixture.IP(1), "app=web"), fixture.Pod("a/db", "n", fixture.IP(2), "app=db"),
		fixture.Pod("b/web", "n", fixture.IP(3), "app=web")))
	for _, step := range []struct {
		changes []fact.Change
		want    string // the policies of a/web, a/db and b/web
	}{
		{fixture.Set(t, fixture.Policy("a/p", "app=web", "80")), "[a/p] [] []"},
		{fixture.Set(t, fixture.Policy("istio-system/r", "app=web", "80")), "[a/p istio-system/r] [] [istio-system/r]"},
		{fixture.Set(t, fixture.Policy("a/p", "app=db", "80")), "[istio-system/r] [a/p] [istio-system/r]"},
		{fixture.Set(t, fixture.Policy("istio-system/r", "app=db", "80")), "[] [a/p istio-system/r] []"},
		{fixture.Delete(fixture.Policy("a/p", "", ""), fixture.Policy("istio-system/r", "", "")), "[] [] []"},
	} {
		applyTo(t, g, state, step.changes)
		listed := func(pod string) []string { return state.Workloads[fixture.UID(pod)].GetAuthorizationPolicies() }
		if got := fmt.Sprint(listed("a/web"), listed("a/db"), listed("b/web")); got != step.want {
			t.Errorf("after %v: %s, want %s", step.changes[0].Key, got, step.want)
		}
	}
}

func TestOptionsNameWorkloadsAndServices(t *testing.T) {
	g, state := pushgen.New(pushgen.Options{ClusterID: "east", ClusterDomain: "corp.example", SystemNamespace: "mesh"}), xdstest.NewState()
	applyTo(t, g, state, fixture.Set(t, fixture.Pod("a/web", "n", fixture.IP(1), "app=web"), fixture.Service("a/web", "10.96.0.1", "app=web"),
		fixture.Namespace("mesh", fact.LabelNetwork+"=blue"), fixture.Namespace("istio-system", fact.LabelNetwork+"=red")))
	w := state.Workloads["east//Pod/a/web"]
	const key = "a/web.a.svc.corp.example"
	if w.GetClusterId() != "east" || w.GetNetwork() != "blue" || w.GetServices()[key] == nil || state.Services[key] == nil {
		t.Errorf("got the workloads %v and the services %v", state.Workloads, state.Services)
	}
}

// Every way of getting the work done for an event allocates, so allocations
// stand in for its cost.
func TestTheCostOfAPodDoesNotGrowWithItsNamespace(t *testing.T) {
	cost := func(apps int) float64 {
		g := crowded(t, apps)
		states := [][]fact.Change{fixture.Set(t, crowdedPod(1, 9)), fixture.Delete(crowdedPod(1, 9))}
		return testing.AllocsPerRun(20, func() {
			g.Apply(states[0])
			g.Apply(states[1])
		})
	}
	if small, large := cost(10), cost(1000); large > small*1.2 {
		t.Errorf("a pod costs %v allocations among 10 services and %v among 1000", small, large)
	}
}

// churn replaces one pod by another with a name, an IP, a UID and labels of its own.
func churn(t testing.TB, g *pushgen.Generator, c *cache.Cache, i int) {
	pod := func(i int) *corev1.Pod {
		return fixture.Pod(fmt.Sprintf("job%d/pod-%d", i/7, i), fmt.Sprint("node-", i/3), fixture.IP(1<<21+i), fmt.Sprint("run=", i))
	}
	c.Commit(g.Apply(slices.Concat(fixture.Delete(pod(i)), fixture.Set(t, pod(i+100)))).Changes)
}

func liveObjects() uint64 {
	for range 3 { // interned labels are dropped a cycle after their last use
		runtime.GC()
		runtime.Gosched()
	}
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.HeapObjects
}

func TestReplacedPodsLeaveNothingBehind(t *testing.T) {
	const replacements = 10_000
	for i := range 150_000 { // fill the fixed tables through which pods share memory
		fact.NewPod(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: fmt.Sprint("ns", i), Name: "pod"}})
	}
	g, c := crowded(t, 10), cache.New(cache.Options{})
	for i := range 200 {
		churn(t, g, c, i)
	}
	before := liveObjects()
	for i := range replacements {
		churn(t, g, c, 200+i)
	}
	xdstest.Eventually(t, func() error {
		if after := liveObjects(); after > before+replacements/10 {
			return fmt.Errorf("%d live objects before %d replacements, and %d after", before, replacements, after)
		}
		return nil
	})
	runtime.KeepAlive(g)
	runtime.KeepAlive(c)
}

// BenchmarkPodChange should be flat across sizes.
func BenchmarkPodChange(b *testing.B) {
	for _, apps := range []int{50, 5_000, 66_000} {
		b.Run(fmt.Sprint(3*apps, " pods"), func(b *testing.B) {
			g, c := crowded(b, apps), cache.New(cache.Options{})
			states := [][]fact.Change{fixture.Set(b, fixture.Unready(crowdedPod(1, 0))), fixture.Set(b, crowdedPod(1, 0))}
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				c.Commit(g.Apply(states[i%2]).Changes)
			}
		})
	}
}

// BenchmarkPolicyChange should be flat across sizes.
func BenchmarkPolicyChange(b *testing.B) {
	for _, apps := range []int{50, 5_000, 66_000} {
		b.Run(fmt.Sprint(3*apps, " pods"), func(b *testing.B) {
			g, c := crowded(b, apps), cache.New(cache.Options{})
			var states [][]fact.Change
			for app := range 2 {
				states = append(states, fixture.Set(b, fixture.Policy("shop/moving", crowdedLabels(app), "80")))
			}
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				c.Commit(g.Apply(states[i%2]).Changes)
			}
		})
	}
}

// BenchmarkReplacement reports how much the heap has grown. Run it with -benchtime 1000000x.
func BenchmarkReplacement(b *testing.B) {
	g, c := crowded(b, 5_000), cache.New(cache.Options{})
	for i := range 200 {
		churn(b, g, c, i)
	}
	before := liveBytes()
	for i := 200; b.Loop(); i++ {
		churn(b, g, c, i)
	}
	b.ReportMetric(liveBytes()/before, "heap/baseline")
	runtime.KeepAlive(g)
	runtime.KeepAlive(c)
}
