package departures

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// selected returns n pods, and a ServiceEntry that selects them and has some ports and names.
func selected(t testing.TB, n, ports, names int) []fact.Change {
	objects := []metav1.Object{fixture.Namespace("a", "istio.io/dataplane-mode=ambient")}
	for i := range n {
		objects = append(objects, fixture.Pod(fmt.Sprint("a/p", i), fmt.Sprint("node", i%100), fixture.IP(i), "app=web"))
	}
	var portList, nameList strings.Builder
	for i := range ports {
		fmt.Fprintf(&portList, "{number: %d, targetPort: %d, name: p%d, protocol: TCP},", 1000+i, 2000+i, i)
	}
	for i := range names {
		fmt.Fprintf(&nameList, "name%d,", i)
	}
	return append(fixture.Set(t, objects...), fixture.YAML(t, fmt.Sprintf(`---
{apiVersion: networking.istio.io/v1, kind: ServiceEntry, metadata: {namespace: a, name: e}, spec: {hosts: [e.example.com], addresses: [192.0.2.1],
  resolution: STATIC, location: MESH_INTERNAL, workloadSelector: {labels: {app: web}}, ports: [%s], subjectAltNames: [%s]}}`, &portList, &nameList))...)
}

func TestAServiceIsNotReadAgainForEachPod(t *testing.T) {
	allocs := func(n int) float64 {
		live := selected(t, n, 1, 10*n)
		return testing.AllocsPerRun(1, func() {
			if out, err := Find(t.Context(), 27, slices.Clone(live), fact.Reader{}, pushgen.Options{}); err != nil || len(out.GetDepartures()) == 0 {
				t.Fatal(out, err)
			}
		})
	}
	if small, large := allocs(20), allocs(200); large > 11*small {
		t.Errorf("ten times the pods and names took %.0f times the allocations", large/small)
	}
}

func BenchmarkManyPorts(b *testing.B) {
	for _, ports := range []int{25, 250} {
		b.Run(fmt.Sprint(ports), func(b *testing.B) {
			live := selected(b, 1000, ports, 0)
			for b.Loop() {
				if _, err := Find(b.Context(), 27, slices.Clone(live), fact.Reader{}, pushgen.Options{}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// A probe is a context that calls a function whenever it is asked whether to go on.
type probe struct {
	context.Context
	asked func()
}

func (p probe) Err() error {
	p.asked()
	return nil
}

func TestFindHoldsLessThanTheReplica(t *testing.T) {
	const pods = 2000
	empty := liveHeap()
	source, gen, served := watcher.NewDraft(selected(t, pods, 1, 0), fact.Reader{}), pushgen.New(pushgen.Options{}), cache.New(cache.Options{})
	served.Commit(gen.Apply(source.Facts()).Changes)
	replica, peak, asked := liveHeap(), 0.0, 0
	ctx := probe{t.Context(), func() {
		if asked++; asked < 20 { // all batches of both meshes, and the first comparisons
			peak = max(peak, liveHeap())
		}
	}}
	if _, err := Find(ctx, 30, source.Facts(), fact.Reader{}, pushgen.Options{}); err != nil {
		t.Fatal(err)
	}
	t.Logf("a pod costs the replica %.0f bytes, and Find %.0f", (replica-empty)/pods, (peak-replica)/pods)
	if peak-replica > (replica-empty)*3/4 {
		t.Error("Find holds more than three quarters as much as the replica's mesh")
	}
	runtime.KeepAlive([]any{source, gen, served})
}
