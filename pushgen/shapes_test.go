package pushgen_test

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/internal/testkit/shapes"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// allocated returns the bytes that f allocates.
func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func isRefusal(f fact.Finding) bool { return f.Code == fact.CodeOverBudget }

func TestHonestShapesCostTheirSize(t *testing.T) {
	for _, shape := range shapes.All() {
		if shape.Refused {
			continue
		}
		t.Run(shape.Name, func(t *testing.T) {
			cost := func(n int) uint64 {
				objects := shape.Make("shop", n)
				var result pushgen.Result
				bytes := allocated(func() { result = pushgen.New(pushgen.Options{}).Apply(fixture.Set(t, objects...)) })
				perObject := map[string]int{}
				for _, f := range result.Findings {
					if perObject[f.Object]++; isRefusal(f) || perObject[f.Object] > 32 || len(f.Effect) > 2000 {
						t.Fatalf("at size %d, finding %d of its object: %+v", n, perObject[f.Object], f)
					}
				}
				return bytes
			}
			if small, large := cost(shape.Size/2), cost(5*shape.Size); large > 20*small {
				t.Errorf("%d bytes are allocated, and %d for ten times the input", small, large)
			}
		})
	}
}

func TestShapesThatMultiplyAreRefusedBeforeTheyAreBuilt(t *testing.T) {
	budgets := pushgen.Budgets{Object: 1 << 20, Namespace: 2 << 20}
	for _, shape := range shapes.All() {
		if !shape.Refused {
			continue
		}
		for _, asIstiod := range []bool{false, true} {
			if asIstiod && shape.Name == "port ranges" {
				continue // istiod does not read them
			}
			t.Run(fmt.Sprint(shape.Name, ", as istiod: ", asIstiod), func(t *testing.T) {
				objects := shape.Make("shop", 5*shape.Size)
				var result pushgen.Result
				bytes := allocated(func() {
					result = pushgen.New(pushgen.Options{Budgets: budgets, MatchIstiod: asIstiod}).Apply(fixture.Set(t, objects...))
				})
				if i := slices.IndexFunc(result.Findings, isRefusal); i < 0 || !result.Findings[i].Closed {
					t.Errorf("nothing is refused: %.3v", result.Findings)
				}
				if size := wireSize(result.Changes); size > 7<<20 || bytes > 256<<20 {
					t.Errorf("%d bytes are served, and %d allocated", size, bytes)
				}
			})
		}
	}
}

// BenchmarkShapes reads and builds each shape at one and ten times its size, under the default budgets.
func BenchmarkShapes(b *testing.B) {
	for _, shape := range shapes.All() {
		for _, n := range []int{shape.Size, 10 * shape.Size} {
			b.Run(fmt.Sprint(shape.Name, "/", n), func(b *testing.B) {
				objects := shape.Make("shop", n)
				var result pushgen.Result
				b.ReportAllocs()
				for b.Loop() {
					result = pushgen.New(pushgen.Options{}).Apply(fixture.Set(b, objects...))
				}
				b.ReportMetric(float64(wireSize(result.Changes))/(1<<20), "served-MiB")
				b.ReportMetric(float64(len(slices.DeleteFunc(result.Findings, func(f fact.Finding) bool { return !isRefusal(f) }))), "refused")
			})
		}
	}
}
