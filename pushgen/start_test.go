package pushgen_test

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/internal/testkit/shapes"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// stored returns a store that holds a mesh.
func stored(t testing.TB, m shapes.Mesh) *watcher.Draft {
	var changes []fact.Change
	for o := range m.Objects() {
		changes = append(changes, fixture.Set(t, o)...)
	}
	return watcher.NewDraft(changes, fact.Reader{})
}

func TestKubernetesLargestClusterFitsTheDefaults(t *testing.T) {
	// A fiftieth of 150,000 pods, under a fiftieth of the budgets.
	const part, pods = 50, 3000
	d := pushgen.DefaultBudgets()
	opts := pushgen.Options{Budgets: pushgen.Budgets{Object: d.Object / part, Namespace: d.Namespace / part, Mesh: d.Mesh / part}}
	for _, m := range []shapes.Mesh{
		{Pods: pods, Namespaces: 1, PodsPerApp: pods, ServicesPerApp: 3},
		{Pods: pods, Namespaces: 1, PodsPerApp: 500, ServicesPerApp: 2},
		{Pods: pods, Namespaces: 1, PodsPerApp: 5, ServicesPerApp: 1},
		{Pods: pods, Namespaces: 100, PodsPerApp: 10, ServicesPerApp: 2},
	} {
		result := pushgen.New(opts).Apply(stored(t, m).Facts())
		if len(result.Findings) > 0 || result.Built.Workloads != pods {
			t.Errorf("%+v: %d workloads in %d bytes, and the findings %.1v", m, result.Built.Workloads, wireSize(result.Changes), result.Findings[:min(len(result.Findings), 1)])
		}
	}
}

func TestTheGarbageOfTheFirstBatchIsBounded(t *testing.T) {
	const pods = 2000
	changes := stored(t, shapes.Mesh{Pods: pods, Namespaces: 10, PodsPerApp: 10, ServicesPerApp: 1}).Facts()
	pushgen.New(pushgen.Options{}).Apply(changes) // protobuf sets itself up on first use
	// It is 6,600 with the race detector, as in CI, and about half that without.
	if each := allocated(func() { pushgen.New(pushgen.Options{}).Apply(changes) }) / pods; each > 7300 {
		t.Errorf("%d bytes are allocated for each pod", each)
	}
}

func liveBytes() float64 {
	liveObjects()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// BenchmarkFirstBatch should cost the same for each pod at every size, and refuse nothing.
func BenchmarkFirstBatch(b *testing.B) {
	for _, m := range []shapes.Mesh{
		{Pods: 20_000, Namespaces: 100, PodsPerApp: 10, ServicesPerApp: 1},
		{Pods: 200_000, Namespaces: 1000, PodsPerApp: 10, ServicesPerApp: 1},
		{Pods: 150_000, Namespaces: 1, PodsPerApp: 150_000, ServicesPerApp: 3},
	} {
		b.Run(fmt.Sprint(m.Pods, " pods in ", m.Namespaces), func(b *testing.B) {
			empty := liveBytes()
			store := stored(b, m)
			facts := liveBytes()
			var g *pushgen.Generator
			var result pushgen.Result
			b.ReportAllocs()
			for b.Loop() {
				g = pushgen.New(pushgen.Options{})
				result = g.Apply(store.Facts())
			}
			if i := slices.IndexFunc(result.Findings, isRefusal); i >= 0 {
				b.Error(result.Findings[i])
			}
			pods := float64(m.Pods)
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/pods, "ns/pod")
			b.ReportMetric((facts-empty)/pods, "facts-B/pod")
			b.ReportMetric((liveBytes()-facts)/pods, "result+index-B/pod")
			b.ReportMetric(float64(wireSize(result.Changes))/pods, "sent-B/pod")
			b.ReportMetric((liveBytes()-facts)/pods, "index-B/pod")
			runtime.KeepAlive(g)
			runtime.KeepAlive(store)
		})
	}
}
