package server

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ambit-mesh/ambit/cache"
)

func TestTheTickFiresAtOnceWhenQuietAndStretchesWithCostToACeiling(t *testing.T) {
	const streams, ceiling, apart = 64, 100 * time.Millisecond, 300 * time.Microsecond
	for _, c := range []struct {
		cost, gap time.Duration // for each stream
		atOnce    int
	}{
		{5 * time.Microsecond, streams * 5 * time.Microsecond * intervalFactor, streams},
		{20 * time.Microsecond, streams * 20 * time.Microsecond * partFactor, streams / tickParts},
		{500 * time.Microsecond, ceiling, streams / tickParts},
	} {
		synctest.Test(t, func(t *testing.T) {
			store, changes := cache.New(cache.Options{}), 0
			change := func() {
				changes++
				store.Commit([]cache.Change{cache.Encode(cache.Address, "a", cache.Content{Body: fmt.Append(nil, changes)}, cache.Traits{})})
			}
			var (
				mu        sync.Mutex
				ticks     [streams][]time.Time
				revisions [streams]uint64
			)
			change()
			for i := range streams {
				var sub *cache.Subscription
				sub = store.Subscribe(cache.View{Wake: func(tick time.Time) {
					if time.Sleep(c.cost); i == 0 && len(ticks[0]) == 3 {
						time.Sleep(c.gap / 12) // it is preempted, once
					}
					step, _ := sub.Next()
					mu.Lock()
					defer mu.Unlock()
					ticks[i], revisions[i] = append(ticks[i], tick), step.Revision
				}})
				defer sub.Close()
				if _, err := sub.Next(cache.Request{Type: cache.Address}); err != nil {
					t.Fatal(err)
				}
			}
			go new(pacer).run(t.Context(), store, ceiling)

			for range 2 {
				time.Sleep(time.Second)
				mu.Lock()
				ticks = [streams][]time.Time{}
				mu.Unlock()
				start := time.Now()
				for time.Since(start) < time.Second {
					change()
					time.Sleep(apart)
				}
				time.Sleep(2 * ceiling)

				mu.Lock()
				together := map[time.Time]int{}
				for i, at := range ticks {
					if !at[0].Equal(start) || revisions[i] != uint64(changes) {
						t.Fatalf("stream %d waited %v for a lone change, and holds revision %d of %d", i, at[0].Sub(start), revisions[i], changes)
					}
					for j := 2; j < len(at)-1; j++ {
						if gap := at[j].Sub(at[j-1]); gap > c.gap*51/50 || j > 5 && gap < c.gap*49/50 {
							t.Fatalf("at %v for each stream, ticks are %v apart, want %v", c.cost, gap, c.gap)
						}
						together[at[j]]++
					}
				}
				if most := slices.Max(slices.Collect(maps.Values(together))); most != c.atOnce {
					t.Errorf("at %v for each stream, %d are woken at once, want %d", c.cost, most, c.atOnce)
				}
				mu.Unlock()
			}
		})
	}
}

func TestAChangeReachesItsOwnNodeBeforeTheTickBegins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, woken := cache.New(cache.Options{}), make(chan time.Time, 1)
		for node, wake := range map[string]func(time.Time){"home": nil, "other": func(tick time.Time) { woken <- tick }} {
			sub := c.Subscribe(cache.View{Node: node, Wake: wake})
			defer sub.Close()
			if _, err := sub.Next(cache.Request{Type: cache.Address}); err != nil {
				t.Fatal(err)
			}
		}
		go new(pacer).run(t.Context(), c, time.Second)
		start := time.Now()
		commit := c.Commit([]cache.Change{cache.Encode(cache.Address, "a", cache.Content{Body: []byte{1}}, cache.Traits{Node: "home"})})
		if waited := (<-woken).Sub(start); commit.Woken != 1 || waited != headStart {
			t.Errorf("the commit woke %d, and the tick came %v later", commit.Woken, waited)
		}
	})
}
