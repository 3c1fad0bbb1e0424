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
	latency            Distribution
}

func (r *Recorder) minuteOf(s *Sample) minute {
	return minute{r.Source.Sent().Evictions, r.Source.CA().Refused, s.Latency[Total]}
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
	add(status.CodeSlow, lasted(slowFor, func(was, is *minute) bool {
		between := is.latency
		for i, n := range was.latency {
			between[i] -= n
		}
		return between.Quantile(.99) > status.LaggingAfter
	}))
	return codes
}
