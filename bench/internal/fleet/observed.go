package fleet

import (
	"fmt"
	"time"

	"github.com/ambit-mesh/ambit/bench/internal/plan"
)

// Observe is Record for a server that follows no script. Lags ends it.
func (f *Fleet) Observe() { f.recording.Store(true) }

// Noted counts what the clients have noted since Observe.
func (f *Fleet) Noted() (n int) {
	for _, c := range f.clients {
		c.mu.Lock()
		n += len(c.log)
		c.mu.Unlock()
	}
	return n
}

// Lags visits how long after the first client each had each change.
func (f *Fleet) Lags(visit func(time.Duration)) {
	f.recording.Store(false)
	logs := make([][]receipt, len(f.clients))
	for i, c := range f.clients {
		c.mu.Lock()
		logs[i], c.log = c.log, nil
		c.mu.Unlock()
	}
	// A resource can return to an earlier content, and a client can be spared some of those
	// turns. So the n-th time that a client has a content counts from the latest first arrival of it.
	type change struct {
		id plan.ID
		to variantID
	}
	firsts := map[change][]time.Duration{}
	for _, log := range logs {
		seen := map[change]int{}
		for _, r := range log {
			key := change{r.id, r.next}
			if n := seen[key]; n == len(firsts[key]) {
				firsts[key] = append(firsts[key], r.at)
			} else {
				firsts[key][n] = min(firsts[key][n], r.at)
			}
			seen[key]++
		}
	}
	for _, log := range logs {
		for _, r := range log {
			times := firsts[change{r.id, r.next}]
			for len(times) > 1 && times[1] <= r.at {
				times = times[1:]
			}
			visit(r.at - times[0])
		}
	}
}

// Has checks that a client holds something under each ID.
func Has(ids []plan.ID) Check {
	return func(c *client, _ []variant) error {
		for _, id := range ids {
			if c.held.get(id) == 0 {
				return fmt.Errorf("lacks %s", c.fleet.catalog.title(id))
			}
		}
		return nil
	}
}
