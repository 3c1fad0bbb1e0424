package watcher

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

func TestBatchesLeaveAtOnceAndGrowWithLoad(t *testing.T) {
	const ceiling, events = 100 * time.Millisecond, 1000
	const ms = time.Millisecond
	for _, c := range []struct {
		name              string
		every, cost, wait time.Duration
		smallest, largest int // bounds of the largest batch
	}{
		{"lone events leave at once", time.Second, 10 * ms, 0, 1, 1},
		{"a stream just slower than the gap is not delayed", 21 * ms, 10 * ms, 0, 1, 1},
		{"a burst is batched", ms, 10 * ms, 20 * ms, 19, 21},
		{"batches grow with their cost", ms, 30 * ms, 60 * ms, 59, 61},
		{"the ceiling holds", ms, 80 * ms, ceiling, 99, 101},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := store.New(store.Options{})
				s.MarkSynced()
				ctx, cancel := context.WithCancel(t.Context())
				var total, largest int
				var wait time.Duration
				go func() {
					defer cancel()
					time.Sleep(time.Second)
					for i := range events {
						s.Put(store.Item{Key: fact.Key{Kind: fact.KindNode, Name: strconv.Itoa(i)}, Fact: &fact.Node{}})
						time.Sleep(c.every)
					}
					time.Sleep(time.Second)
				}()
				debounce(ctx, s, ceiling, func(b Batch) {
					total, largest, wait = total+len(b.Changes), max(largest, len(b.Changes)), max(wait, time.Since(b.Observed))
					time.Sleep(c.cost)
				})
				if total != events || wait > c.wait || largest < c.smallest || largest > c.largest {
					t.Errorf("got %d changes, a wait of %v and a batch of %d; want %+v", total, wait, largest, c)
				}
			})
		})
	}
}
