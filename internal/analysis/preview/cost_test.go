package preview

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// manyPolicies has n mesh-wide policies, each for a caller and a port of its own, and 20n pods in
// apps of ten. The function that it returns previews a policy for one app.
func manyPolicies(t testing.TB, n int) func(context.Context) (*ambitv1.PreviewResponse, error) {
	var policies strings.Builder
	for i := range n {
		policies.WriteString(policyText("istio-system", fmt.Sprint("p", i), fmt.Sprintf(
			`rules: [{from: [{source: {serviceAccounts: [ns0/a%d]}}], to: [{operation: {ports: ["%d"]}}]}]`, i, 1000+i)))
	}
	live := append(cluster(t, 1, 2*n, 10), fixture.YAML(t, policies.String())...)
	req := &ambitv1.PreviewRequest{Manifests: []byte(policyText("ns0", "one", `selector: {matchLabels: {app: a0}}, rules: [{to: [{operation: {ports: ["80"]}}]}]`))}
	return func(ctx context.Context) (*ambitv1.PreviewResponse, error) {
		return Answer(ctx, req, watcher.NewDraft(live, fact.Reader{}), pushgen.Options{})
	}
}

func TestManyPoliciesCostTheirNumber(t *testing.T) {
	allocs := func(n int) float64 {
		preview := manyPolicies(t, n)
		return testing.AllocsPerRun(1, func() {
			out, err := preview(t.Context())
			if err != nil || out.GetTruncated() || out.GetWorkloads().GetTotal() != 10 || len(out.GetAccess()) != 1 ||
				fmt.Sprint(out.GetAccess()[0].GetGained()[0].GetPorts()) != "[80]" {
				t.Fatalf("%d policies: %v, %v", n, out, err)
			}
		})
	}
	if small, large := allocs(20), allocs(200); large > 11*small {
		t.Errorf("ten times the mesh took %.0f times the allocations", large/small)
	}
}

func BenchmarkManyPolicies(b *testing.B) {
	for _, n := range []int{50, 500} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			preview := manyPolicies(b, n)
			b.ReportAllocs()
			for b.Loop() {
				if out, err := preview(b.Context()); err != nil || out.GetTruncated() {
					b.Fatal(err, out.GetTruncated())
				}
			}
		})
	}
}

func TestManySourcesShareTheirCallers(t *testing.T) {
	allocated := func(n int) float64 {
		var blocks []string
		for i := range n {
			blocks = append(blocks, fmt.Sprintf("172.16.%d.%d", i/128, 2*(i%128)))
		}
		live := cluster(t, 1, n, 1)
		req := &ambitv1.PreviewRequest{Manifests: []byte(policyText("ns0", "blocks",
			"selector: {matchLabels: {app: a0}}, action: DENY, rules: [{from: [{source: {ipBlocks: ["+strings.Join(blocks, ",")+"]}}]}]"))}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		out, err := Answer(t.Context(), req, watcher.NewDraft(live, fact.Reader{}), pushgen.Options{})
		runtime.ReadMemStats(&after)
		if err != nil || len(out.GetAccess()) != 1 || len(out.GetAccess()[0].GetLost()) != n || int(out.GetAccess()[0].GetLost()[0].GetCallers().GetTotal()) < n {
			t.Fatalf("%d blocks: %v, %v", n, out, err)
		}
		return float64(after.TotalAlloc - before.TotalAlloc)
	}
	if small, large := allocated(100), allocated(1000); large > 12*small {
		t.Errorf("ten times the sources and callers took %.0f times the bytes", large/small)
	}
}

// A probe is a context that calls a function whenever the preview asks whether to go on.
type probe struct {
	context.Context
	err func() error
}

func (p probe) Err() error { return p.err() }

func TestACallerThatGivesUpStopsTheWork(t *testing.T) {
	preview := manyPolicies(t, 200)
	whole := testing.AllocsPerRun(1, func() { _, _ = preview(t.Context()) })
	stopped := testing.AllocsPerRun(1, func() {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		if _, err := preview(probe{ctx, func() error { defer cancel(); return ctx.Err() }}); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	})
	if stopped > whole/4 {
		t.Errorf("it made %.0f of %.0f allocations", stopped, whole)
	}
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// held returns the bytes that a replica's mesh holds, and the most that a preview adds. The
// change is one that rebuilds every pod.
func held(t *testing.T, mesh func() []fact.Change, exact bool) (replica, preview, estimate float64) {
	empty := liveHeap()
	source, gen, served := watcher.NewDraft(mesh(), fact.Reader{}), pushgen.New(pushgen.Options{}), cache.New(cache.Options{})
	served.Commit(gen.Apply(source.Facts()).Changes)
	before, peak, asked := liveHeap(), 0.0, 0
	ctx := probe{t.Context(), func() error {
		if asked++; asked < 30 || asked%1000 == 0 && asked < 12_000 {
			peak = max(peak, liveHeap())
		}
		return nil
	}}
	req := &ambitv1.PreviewRequest{Manifests: []byte(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: istio-system, name: istio}, data: {mesh: "trustDomain: example.org"}}`)}
	job, err := NewJob(req, watcher.NewDraft(source.Facts(), fact.Reader{}), pushgen.Options{}, exact)
	if err != nil {
		t.Fatal(err)
	}
	estimate = float64(job.Memory())
	if out, err := job.Run(ctx); err != nil || out.GetWorkloads().GetTotal() != 5000 {
		t.Fatal(out.GetWorkloads().GetTotal(), err)
	}
	runtime.KeepAlive([]any{source, gen, served})
	t.Logf("a pod costs the replica %.0f bytes, and a preview %.0f", (before-empty)/5000, (peak-before)/5000)
	return before - empty, peak - before, estimate
}

func TestAPreviewHoldsFarLessThanTheReplica(t *testing.T) {
	replica, preview, estimate := held(t, func() []fact.Change { return cluster(t, 5, 100, 10) }, false)
	if preview > replica*2/3 || preview > estimate {
		t.Errorf("the preview holds more than two thirds as much as the replica's mesh, or than its estimate of %.0f bytes a pod", estimate/5000)
	}
}

// The worst case is a mesh in which no two pods are alike.
func TestMemoryIsAsEstimated(t *testing.T) {
	if _, preview, estimate := held(t, func() []fact.Change { return cluster(t, 5, 1000, 1) }, true); preview > estimate {
		t.Errorf("the preview holds more than its estimate of %.0f bytes a pod", estimate/5000)
	}
}

// Classes come from a shared partition if a list matches many callers, and from that list if few.
func TestCallersAreCountedHoweverManyAListMatches(t *testing.T) {
	req := &ambitv1.PreviewRequest{Manifests: []byte(policyText("ns0", "one", `selector: {matchLabels: {app: a0}}, rules: [
		{from: [{source: {namespaces: [ns1], notServiceAccounts: [ns1/a0, ns1/a7]}}]}, {from: [{source: {principals: ["*/sa/a7"]}}], to: [{operation: {ports: ["80"]}}]}]`))}
	out, err := Answer(t.Context(), req, watcher.NewDraft(cluster(t, 2, 2*fewHits, 1), fact.Reader{}), pushgen.Options{})
	if err != nil || len(out.GetAccess()) != 1 {
		t.Fatal(out, err)
	}
	var got []string
	for _, a := range out.GetAccess()[0].GetLost() {
		got = append(got, fmt.Sprint(Scope(a), ": ", a.GetCallers().GetTotal(), " from ", a.GetCallers().GetNames()[0]))
	}
	// On every port: plaintext, anyone, ns1/a0, and all of ns0 but a7. On the others: the a7 of ns0, of ns1 and of any namespace.
	if want := fmt.Sprintf("[every port: %d from plaintext every port but 80: 3 from cluster.local/ns/*/sa/a7]", 2*fewHits+2); fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}
