package admin

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// policyEdits has some pods on 100 nodes under 50 policies. The function that it returns edits each
// policy in a batch of its own.
func policyEdits(t testing.TB, pods int, selector string) func() {
	var objects []metav1.Object
	for i := range pods {
		objects = append(objects, fixture.Pod(fmt.Sprint("a/p", i), fmt.Sprint("node", i%100), fixture.IP(i), "app=a"))
	}
	var versions [2][]fact.Change
	for i := range 50 {
		for v := range versions {
			versions[v] = append(versions[v], fixture.Set(t, fixture.Policy(fmt.Sprint("a/p", i), selector, strconv.Itoa(80+v)))...)
		}
	}
	p := newPipeline(append(fixture.Set(t, objects...), versions[0]...))
	edit := func() {
		versions[0], versions[1] = versions[1], versions[0]
		for change := range slices.Chunk(versions[0], 1) {
			if p.apply(change); len(p.affectedNodes(change[0].Key)) != 100 {
				t.Fatalf("%s affected %d nodes", change[0].Key, len(p.affectedNodes(change[0].Key)))
			}
		}
	}
	edit()
	return edit
}

func TestAPolicyEditCostsItsNodesAndNotItsPods(t *testing.T) {
	for _, selector := range []string{"", "app=a"} {
		allocated := func(pods int) uint64 {
			edit := policyEdits(t, pods, selector)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			edit()
			runtime.ReadMemStats(&after)
			return after.TotalAlloc - before.TotalAlloc
		}
		if small, large := allocated(300), allocated(3000); large > small*5/4 {
			t.Errorf("with the selector %q, edits allocate %d bytes, and %d among ten times the pods", selector, small, large)
		}
	}
}

func BenchmarkPolicyEdits(b *testing.B) {
	for _, selector := range []string{"", "app=a"} {
		for _, pods := range []int{2000, 20_000} {
			b.Run(fmt.Sprintf("selector=%q/%d", selector, pods), func(b *testing.B) {
				edit := policyEdits(b, pods, selector)
				b.ReportAllocs()
				for b.Loop() {
					edit()
				}
			})
		}
	}
}

// The generator keeps the nodes of a selector that matches many pods.
func TestAPolicysNodesFollowItsPods(t *testing.T) {
	random, policy := rand.New(rand.NewPCG(1, 1)), fixture.Set(t, fixture.Policy("a/p", "app=a0", "80"))
	p, selectedOn := newPipeline(policy), map[int]string{}
	for step := range 100 {
		var changes []fact.Change
		for _, i := range random.Perm(600)[:20] {
			node, app := fmt.Sprint("node", random.IntN(300)), random.IntN(4)/3
			pod := fixture.Pod(fmt.Sprint("a/p", i), node, fixture.IP(i), fmt.Sprint("app=a", app))
			if delete(selectedOn, i); random.IntN(5) == 0 {
				changes = append(changes, fixture.Delete(pod)...)
			} else if changes = append(changes, fixture.Set(t, pod)...); app == 0 {
				selectedOn[i] = node
			}
		}
		p.apply(changes)
		got, want := p.gen.NodesOf(policy[0].Key), slices.Compact(slices.Sorted(maps.Values(selectedOn)))
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Fatalf("step %d: got %v, want %v", step, got, want)
		}
	}
}
