package pushgen_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/internal/testkit/shapes"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// An edit is a change that must cost the same in a mesh of any size n.
type edit struct {
	name     string
	mesh     func(t testing.TB, n int) []fact.Change
	versions [2]metav1.Object
}

func edits() []edit {
	pods := func(t testing.TB, n int) []fact.Change { return fixture.Set(t, shapes.Pods("shop", n, true)...) }
	waypoints := func(t testing.TB, n int) (all []fact.Change) {
		for i := range n {
			name := fmt.Sprint("team", i)
			gateway := &gatewayv1.Gateway{ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: "w"}}
			gateway.Status.Addresses = []gatewayv1.GatewayStatusAddress{{Value: fixture.IP(i)}}
			all = append(all, fixture.Set(t, fixture.Namespace(name, fact.LabelUseWaypoint+"=w"), gateway, fixture.Service(name+"/web", "", ""))...)
		}
		return all
	}
	lostRoot := func(t testing.TB, n int) []fact.Change {
		config := fact.DefaultMesh()
		config.RootNamespace = "shpo"
		return append(waypoints(t, n), fact.Change{Key: fact.Reader{}.MeshKey(), Fact: config})
	}
	pod := fixture.Pod("shop/new", "node", fixture.IP(1), "app=web")
	return []edit{
		{"a policy of a namespace", pods, [2]metav1.Object{fixture.Policy("shop/p", "", "80"), fixture.Policy("shop/p", "", "81")}},
		{"a policy that selects every pod", pods, [2]metav1.Object{fixture.Policy("shop/p", "app=web", "80"), fixture.Policy("shop/p", "app=web", "81")}},
		{"a root policy that selects every pod", pods, [2]metav1.Object{fixture.Policy("istio-system/p", "app=web", "80"), fixture.Policy("istio-system/p", "app=web", "81")}},
		{"a namespace among waypoints", waypoints, [2]metav1.Object{
			fixture.Namespace("team0", fact.LabelUseWaypoint+"=w,a=1"), fixture.Namespace("team0", fact.LabelUseWaypoint+"=w,a=2"),
		}},
		{"a pod under a misspelt root", lostRoot, [2]metav1.Object{pod, fixture.Unready(pod)}},
	}
}

// start returns a function that makes the edit and undoes it. It asks for a policy's nodes, as a replica does.
func (e edit) start(t testing.TB, n int) func() {
	g, versions := pushgen.New(pushgen.Options{}), fixture.Set(t, e.versions[:]...)
	g.Apply(e.mesh(t, n))
	do := func() {
		for i, c := range versions {
			if g.Apply(versions[i : i+1]); c.Key.Kind == fact.KindAuthorizationPolicy && len(g.NodesOf(c.Key)) != 100 {
				t.Fatalf("%s is on %d nodes, want 100", c.Key, len(g.NodesOf(c.Key)))
			}
		}
	}
	do()
	return do
}

func TestAnEditDoesNotCostTheMesh(t *testing.T) {
	for _, e := range edits() {
		cost := func(n int) uint64 {
			do := e.start(t, n)
			// The runtime's cleanups allocate too, and under the race detector pools drop items at random.
			return slices.Min(shapes.Times(40, func(int) uint64 { return allocated(do) }))
		}
		if small, large := cost(200), cost(2000); large > 2*small {
			t.Errorf("%s allocates %d bytes, and %d in ten times the mesh", e.name, small, large)
		}
	}
}

// BenchmarkEdits should be flat across sizes.
func BenchmarkEdits(b *testing.B) {
	for _, e := range edits() {
		for _, n := range []int{2000, 20_000} {
			b.Run(fmt.Sprint(e.name, "/", n), func(b *testing.B) {
				do := e.start(b, n)
				b.ReportAllocs()
				for b.Loop() {
					do()
				}
			})
		}
	}
}

func TestTheNodesOfABroadPolicyFollowItsPods(t *testing.T) {
	rng, m := rand.New(rand.NewPCG(1, 0)), meshWith(t, pushgen.Options{})
	policies := fixture.Set(t, fixture.Policy("shop/all", "", "80"), fixture.Policy("shop/a", "app=a", "80"), fixture.Policy("istio-system/b", "app=b", "80"))
	m.apply(policies)
	for step := range 40 {
		var changes []fact.Change
		for _, i := range rng.Perm(500)[:100] {
			pod := fixture.Pod(fmt.Sprint("shop/p", i), fmt.Sprint("node-", rng.IntN(300)), fixture.IP(i), fmt.Sprintf("app=%c", 'a'+rng.IntN(2)))
			switch rng.IntN(10) {
			case 0:
				changes = append(changes, fixture.Delete(pod)...)
				continue
			case 1:
				pod.Status.PodIP = ""
			}
			changes = append(changes, fixture.Set(t, pod)...)
		}
		m.apply(changes)
		for _, p := range policies {
			want := map[string]bool{}
			for _, w := range m.Workloads {
				if p.Key.Name == "all" || strings.HasSuffix(fmt.Sprint(w.GetAuthorizationPolicies()), "/"+p.Key.Name+"]") {
					want[w.GetNode()] = true
				}
			}
			if got := slices.Sorted(slices.Values(m.gen.NodesOf(p.Key))); len(got) == 0 || !slices.Equal(got, slices.Sorted(maps.Keys(want))) {
				t.Fatalf("step %d: %s is on %d nodes, want %d", step, p.Key, len(got), len(want))
			}
		}
	}
}
