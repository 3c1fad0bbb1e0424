package server

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ambit-mesh/ambit/cache"
)

func TestTheTickFiresAtOnceWhenQuietAndStretchesWithCostToACeiling(t *testing.T) {
	const ceiling = 100 * time.Millisecond
	for cost, wantGap := range map[time.Duration]time.Duration{
		2 * time.Millisecond:  2 * time.Millisecond * intervalFactor,
		60 * time.Millisecond: ceiling,
	} {
		synctest.Test(t, func(t *testing.T) {
			c, changes := cache.New(cache.Options{}), 0
			change := func() {
				changes++
				c.Commit([]cache.Change{cache.Encode(cache.Address, "a", cache.Content{Body: fmt.Append(nil, changes)}, cache.Traits{})})
			}
			woken := make(chan time.Time, 1)
			sub := c.Subscribe(cache.View{Wake: func(tick time.Time) { woken <- tick }})
			defer sub.Close()
			catchUp := func(requests ...cache.Request) {
				if _, err := sub.Next(requests...); err != nil {
					t.Fatal(err)
				}
			}
			catchUp(cache.Request{Type: cache.Address})
			var p pacer
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			go p.run(ctx, c, ceiling)

			for range 2 {
				time.Sleep(time.Second)
				start := time.Now()
				change()
				tick := <-woken
				if !tick.Equal(start) {
					t.Errorf("a lone change waited %v", tick.Sub(start))
				}
				for range 3 {
					time.Sleep(cost)
					p.note(tick)
					catchUp()
					change()
					next := <-woken
					if gap := next.Sub(tick); gap != wantGap {
						t.Errorf("with fan-out taking %v, ticks are %v apart, want %v", cost, gap, wantGap)
					}
					tick = next
				}
				catchUp()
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
