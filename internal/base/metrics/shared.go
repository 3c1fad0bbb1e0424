package metrics

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/ambit-mesh/ambit/internal/base/fair"
)

// shared returns a Gatherer that collects for a quarter of the time at most, and once for all the
// scrapes that are waiting. So a flood neither refuses a scrape nor takes the CPU.
func shared(from prometheus.Gatherer) prometheus.Gatherer {
	var (
		pacer    = fair.NewPacer(4)
		begun    time.Time
		families []*dto.MetricFamily
		failure  error
	)
	return prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		asked := time.Now()
		done, err := pacer.Begin(context.Background())
		if err != nil {
			return nil, err
		}
		defer done()
		if !begun.After(asked) {
			begun = time.Now()
			families, failure = from.Gather()
		}
		return families, failure
	})
}
