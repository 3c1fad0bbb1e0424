package cache

import (
	"maps"
	"math/rand/v2"
	"strconv"
	"testing"
)

func TestANameMapHoldsWhatAMapDoesAtAnySize(t *testing.T) {
	for _, names := range []int{5, maxFewNames, 4 * maxFewNames} {
		random := rand.New(rand.NewPCG(1, 2))
		var got nameMap[int]
		want := map[string]int{}
		for range 10 * names {
			name, value := strconv.Itoa(random.IntN(names)), random.IntN(4)
			if got.get(name) != want[name] {
				t.Fatalf("%s is %d, want %d", name, got.get(name), want[name])
			}
			got.set(name, value)
			if want[name] = value; value == 0 {
				delete(want, name)
			}
		}
		if all := maps.Collect(got.all()); !maps.Equal(all, want) || got.len() != len(want) {
			t.Errorf("of %d names it holds %v, want %v", names, all, want)
		}
	}
}
