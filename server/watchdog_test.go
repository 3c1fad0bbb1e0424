package server

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyAClientThatStandsStillIsGivenUpOn(t *testing.T) {
	const stallTimeout, wait = 32 * time.Second, 320 * time.Second
	for name, c := range map[string]struct {
		at   func(seconds int) progress
		want time.Duration
	}{
		"stuck":           {func(int) progress { return progress{} }, stallTimeout},
		"only pings":      {func(s int) progress { return progress{written: int64(s)} }, stallTimeout},
		"reads slowly":    {func(s int) progress { return progress{written: int64(s) << 10} }, wait},
		"answers slowly":  {func(s int) progress { return progress{unanswered: 64 - s/20} }, wait},
		"stops after 1 m": {func(s int) progress { return progress{written: int64(min(s, 60)) << 20} }, time.Minute + stallTimeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, giveUp := context.WithCancel(t.Context())
			defer giveUp()
			start := time.Now()
			w := newWatchdog(ctx, func() progress {
				p := c.at(int(time.Since(start).Seconds()))
				p.stallTimeout = stallTimeout
				return p
			}, giveUp)
			w.start(stallTimeout)
			select {
			case <-ctx.Done():
			case <-time.After(wait):
			}
			if got := time.Since(start); got != c.want {
				t.Errorf("%s: it lasted %v, want %v", name, got, c.want)
			}
			w.stop()
			if time.Sleep(time.Hour); c.want == wait && ctx.Err() != nil {
				t.Errorf("%s: it was given up on after the wait had ended", name)
			}
		})
	}
}
