package metrics

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

func TestWaitingScrapesShareOneFreshCollection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		collections := 0
		g := shared(prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
			collections++
			time.Sleep(time.Second)
			return make([]*dto.MetricFamily, collections), nil
		}))
		var scrapes sync.WaitGroup
		for i := range 100 {
			scrapes.Go(func() {
				time.Sleep(time.Duration(i) * time.Millisecond)
				if got, err := g.Gather(); len(got) != min(i+1, 2) || err != nil {
					t.Errorf("scrape %d got collection %d: %v", i, len(got), err)
				}
			})
		}
		scrapes.Wait()
	})
}
