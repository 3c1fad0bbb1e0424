package fair

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestWhoIsEvicted(t *testing.T) {
	// A slot is named by its owner's letter and a number, and is idle if it ends in "i".
	for _, c := range []struct{ name, slots, newcomer, want string }{
		{"nobody while there is room", "a1i a2i a3i", "b", ""},
		{"a hog's idle slot before an older one", "b1i a1 a2i a3i", "c", "a2i"},
		{"a hog's own idle slot", "b1i a1 a2i a3i", "a", "a2i"},
		{"the longest idle without a hog", "a1 b1i c1i d1", "e", "b1i"},
		{"an idle slot before a busy one", "a1 a2 a3 b1i", "c", "b1i"},
		{"a hog's newest for another owner", "a1 a2 a3 b1", "c", "a3"},
		{"a hog is refused", "a1 a2 a3 b1", "a", "refused"},
		{"equals keep their slots", "a1 b1 c1 d1", "e", "refused"},
	} {
		pool, got := NewPool(4), ""
		for name := range strings.FieldsSeq(c.slots) {
			pool.Take(name[:1], func() { got += name }).SetIdle(strings.HasSuffix(name, "i"))
		}
		if pool.Take(c.newcomer, nil) == nil {
			got += "refused"
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestASlotIsGivenBackOnce(t *testing.T) {
	pool := NewPool(1)
	evicted := pool.Take("a", func() {})
	evicted.SetIdle(true)
	held := pool.Take("a", nil)
	evicted.Release()
	evicted.SetIdle(true)
	if pool.Take("a", nil) != nil {
		t.Error("an evicted slot made room again")
	}
	if held.Release(); len(pool.owners) != 0 || pool.Take("a", nil) == nil {
		t.Error("a released slot is still held")
	}
}

func TestOwnersTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := NewQueue(1, 1)
		var order []string
		for _, owner := range []string{"flood", "flood", "flood", "gives up", "other"} {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			go func() {
				if leave, err := q.Enter(ctx, owner); err == nil {
					order = append(order, owner)
					time.Sleep(time.Second)
					leave()
				}
			}()
			if synctest.Wait(); owner == "gives up" {
				cancel()
			}
		}
		if n := q.Callers("flood"); n != 3 {
			t.Errorf("the flood has %d callers", n)
		}
		time.Sleep(time.Minute)
		synctest.Wait()
		if want := []string{"flood", "other", "flood", "flood"}; !slices.Equal(order, want) || len(q.lines) != 0 {
			t.Errorf("got %q with %d lines left, want %q", order, len(q.lines), want)
		}
	})
}

func TestAFloodOfJobsGetsItsPartOfTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, start := NewPacer(4), time.Now()
		job := func(ctx context.Context) error {
			done, err := p.Begin(ctx)
			if err == nil {
				time.Sleep(100 * time.Millisecond)
				done()
			}
			return err
		}
		for range 10 {
			_ = job(t.Context())
		}
		if got := time.Since(start); got != time.Second {
			t.Errorf("a few jobs took %v", got)
		}
		for range 990 {
			_ = job(t.Context())
		}
		if got := time.Since(start); got < 395*time.Second || got > 400*time.Second {
			t.Errorf("100 s of jobs took %v", got)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if job(ctx) == nil || job(t.Context()) != nil {
			t.Error("a caller that gives up must lose its turn, and only its own")
		}
	})
}
