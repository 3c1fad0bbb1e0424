package report

import (
	"math"
	"slices"
)

// A Verdict says whether a figure has moved by more than it does from run to run.
type Verdict string

// The verdicts on a figure, of which less is better.
const (
	Better Verdict = "better"
	Worse  Verdict = "worse"
	Noise  Verdict = "noise"
	// Unknown is for runs so few that no difference could be told from noise.
	Unknown Verdict = "unknown"
)

const (
	significance = 0.05
	// enoughRuns on each side is the least with which a difference can be significant.
	enoughRuns = 4
)

// judgeNoise applies the two-sided Mann-Whitney U test, which assumes nothing of the
// distribution. It uses the normal approximation, corrected for ties and continuity.
func judgeNoise(before, after []float64) (verdict Verdict, p *float64) {
	n, m := float64(len(before)), float64(len(after))
	// Even runs that do not overlap at all come in that order by chance, twice in so many orders.
	orders := math.Round(math.Gamma(n+m+1) / math.Gamma(n+1) / math.Gamma(m+1))
	if min(n, m) < 2 || 2/orders >= significance {
		return Unknown, nil
	}
	var u, ties float64 // u is above zero if the later runs are the higher
	for _, a := range after {
		for _, b := range before {
			if a != b {
				u += math.Copysign(0.5, a-b)
			}
		}
	}
	counts := map[float64]float64{}
	for _, v := range slices.Concat(before, after) {
		counts[v]++
	}
	for _, t := range counts {
		ties += t*t*t - t
	}
	if math.Abs(u) <= 0.5 {
		return Noise, new(1.0)
	}
	variance := n * m / 12 * (n + m + 1 - ties/((n+m)*(n+m-1)))
	switch p = new(math.Erfc((math.Abs(u) - 0.5) / math.Sqrt(2*variance))); {
	case *p >= significance:
		return Noise, p
	case u > 0:
		return Worse, p
	default:
		return Better, p
	}
}
