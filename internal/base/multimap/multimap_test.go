package multimap

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestMapAgreesWithAMapOfSets(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	var m Map[int, int]
	want := map[int]map[int]bool{0: {}, 1: {}}
	// The sets grow past fewLimit and empty again, twice.
	for _, adding := range []float64{0.8, 0, 0.8, 0} {
		for range 3000 {
			k, v := rng.IntN(2), rng.IntN(3*fewLimit)
			if rng.Float64() < adding {
				m.Add(k, v)
				want[k][v] = true
			} else {
				m.Remove(k, v)
				delete(want[k], v)
			}
			if got := slices.Sorted(m.All(k)); !slices.Equal(got, slices.Sorted(maps.Keys(want[k]))) || m.Len(k) != len(got) {
				t.Fatalf("key %d has %v, want %v", k, got, want[k])
			}
		}
	}
	if m.Keys() != 0 {
		t.Errorf("%d keys are left with empty sets", m.Keys())
	}
}
