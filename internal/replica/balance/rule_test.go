package balance

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestSurplus(t *testing.T) {
	for _, c := range []struct {
		name   string
		own    int
		others []int
		want   int
	}{
		{"alone", 500, nil, 0},
		{"even", 100, []int{100, 100}, 0},
		{"nearly even", 108, []int{100, 92}, 0},
		{"too few to matter", 2, []int{0, 0}, 0},
		{"below the mean", 40, []int{200, 0}, 0},
		{"half of the excess", 30, []int{0, 0}, 10},
		{"at a limited rate", 5000, []int{0, 0}, perRound},
		{"one joins many", 10, append(slices.Repeat([]int{10}, 19), 0), 1},
	} {
		if got := surplus(c.own, c.others); got != c.want {
			t.Errorf("%s: got %d, want %d", c.name, got, c.want)
		}
	}
}

// Clients land at random, and each replica sees the others as they were a round ago.
func TestRandomFleetsSettle(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		counts, total := make([]int, 2+random.IntN(8)), random.IntN(2000)
		counts[0] = total
		dampers, published := make([]backoff, len(counts)), slices.Clone(counts)
		shed, last := 0, 0
		for round := range 400 {
			before := slices.Clone(counts)
			for i, own := range before {
				for range dampers[i].allow(own, surplus(own, slices.Delete(slices.Clone(published), i, i+1))) {
					counts[i]--
					counts[random.IntN(len(counts))]++
					shed, last = shed+1, round
				}
			}
			published = before
		}
		if gap := slices.Max(counts) - slices.Min(counts); gap > max(minGap, total/len(counts)/gapShare) || last > 300 || shed > 2*total+20 {
			t.Errorf("seed %d: ended as %v after shedding %d, last in round %d", seed, counts, shed, last)
		}
	}
}

func TestSheddingWithNoEffectBacksOff(t *testing.T) {
	var d backoff
	rounds := 0
	for range 1000 {
		if d.allow(100, 25) > 0 {
			rounds++
		}
	}
	if rounds < 8 || rounds > 20 {
		t.Errorf("shed in %d of 1000 rounds", rounds)
	}
}

func TestLargeResendsSlowShedding(t *testing.T) {
	for bytes, want := range map[int]int{0: perRound, 1 << 20: perRound, 32 << 20: 8, 1 << 30: 1} {
		if got := min(perRound, affordable(bytes)); got != want {
			t.Errorf("with resends of %d bytes: got %d, want %d", bytes, got, want)
		}
	}
}
