package balance

import "slices"

const (
	// Replicas are even while they differ by at most minGap streams, or by a
	// gapShare-th of the mean.
	minGap   = 2
	gapShare = 5
	// perRound bounds the streams that a replica closes in one round.
	perRound = 25
	// resendPerRound bounds the bytes that the others must send those clients again.
	resendPerRound = 256 << 20
	// maxSkip bounds the rounds that are skipped after shedding had no effect.
	maxSkip = 120
)

// surplus returns how many streams a replica should close in this round.
//
// The gap is measured to the emptiest replica, because one that joins many others
// hardly moves the mean. Only half of the excess goes, because the others' counts
// are a round old.
func surplus(own int, others []int) int {
	if len(others) == 0 {
		return 0
	}
	n, total := len(others)+1, own
	for _, count := range others {
		total += count
	}
	excess := own*n - total // over the mean, times n
	if excess <= 0 || own-slices.Min(others) <= max(minGap, total/n/gapShare) {
		return 0
	}
	return min((excess+2*n-1)/(2*n), perRound)
}

// affordable returns how many streams may be closed in a round, if each costs a resend of this size.
func affordable(resendBytes int) int { return max(1, resendPerRound/max(1, resendBytes)) }

// A backoff slows shedding that achieves nothing, as when routing by zone or by
// session sends every client back to the replica that it came from.
type backoff struct {
	// before is the replica's count when it last shed, or 0 once that has been judged.
	before int
	// failures counts the rounds in a row whose shedding had no effect, and skip the rounds still to skip.
	failures, skip int
}

// allow returns how many of the wanted streams to close in this round.
func (d *backoff) allow(own, wanted int) int {
	if wanted == 0 || own < d.before {
		*d = backoff{}
	} else if d.before > 0 {
		// Now and then a client comes back by chance, so the first failure costs nothing.
		d.before, d.skip = 0, min(1<<min(d.failures, 8)-1, maxSkip)
		d.failures++
	}
	if d.skip > 0 {
		d.skip--
		return 0
	}
	if wanted > 0 {
		d.before = own
	}
	return wanted
}
