package telemetry

import (
	"time"

	"github.com/ambit-mesh/ambit/internal/analysis/status"
)

// These are the bounds of the chart's alerts. Spans are in minutes.
const (
	rateSpan                   = 5
	slowFor, refusingFor       = 10, 15
	maxEvictions, evictionSpan = 3, 15
	servingLeft, chainLeft     = 6 * time.Hour, 30 * 24 * time.Hour

	maxMinutes = refusingFor + rateSpan
)

// A minute has the totals that alarms are judged by, as they stood at one time.
type minute struct {
	evictions, refused uint64
	total, ack         Distribution
}

func (r *Recorder) minuteOf(s *Sample) minute {
	return minute{r.Source.Sent().Evictions, r.Source.CA().Refused, s.Latency[Total], s.Latency[Ack]}
}

// slowBetween reports whether the p99 between two totals is too long.
func slowBetween(was, is Distribution) bool {
	for i, n := range was {
		is[i] -= n
	}
	return is.Quantile(.99) > status.LaggingAfter
}

// Alarms returns the codes of the problems that only the replica's metrics show, by the rules of their alerts.
func (r *Recorder) Alarms() (codes []string) {
	r.mu.Lock()
	minutes := r.minutes.all()
	r.mu.Unlock()
	ago := func(n int) *minute { return &minutes[max(0, len(minutes)-1-n)] }
	// lasted reports whether something was true of the five minutes before each of the last n.
	lasted := func(n int, holds func(was, is *minute) bool) bool {
		for i := range n {
			if i >= len(minutes) || !holds(ago(i+rateSpan), ago(i)) {
				return false
			}
		}
		return true
	}
	add := func(code string, has bool) {
		if has {
			codes = append(codes, code)
		}
	}
	ends := func(at time.Time, within time.Duration) bool { return !at.IsZero() && time.Until(at) < within }
	add(status.CodeServingExpiring, ends(r.Source.ServingExpiry(), servingLeft))
	add(status.CodeCAExpiring, ends(r.Source.CA().ChainExpiry, chainLeft))
	add(status.CodeRefusingCertificates, lasted(refusingFor, func(was, is *minute) bool { return is.refused > was.refused }))
	add(status.CodeEvicting, len(minutes) > 0 && r.Source.Sent().Evictions-ago(evictionSpan).evictions > maxEvictions)
	if lasted(slowFor, func(was, is *minute) bool { return slowBetween(was.total, is.total) }) {
		// One slow node in a hundred is enough, and then the replica is not at fault.
		byNodes := slowBetween(ago(rateSpan).ack, ago(0).ack)
		add(status.CodeSlow, !byNodes)
		add(status.CodeSlowAnswers, byNodes)
	}
	return codes
}
