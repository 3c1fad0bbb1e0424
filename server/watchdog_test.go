package server

import (
	"testing"
	"time"
)

func TestOnlyAClientThatStandsStillIsGivenUpOn(t *testing.T) {
	const stallTimeout, wait = 32 * time.Second, 320 * time.Second
	start := time.Now()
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
		var w watchdog
		var lasted time.Duration
		for ; lasted < wait; lasted += stallTimeout / checksPerTimeout {
			p := c.at(int(lasted.Seconds()))
			if p.stallTimeout = stallTimeout; w.stalled(start.Add(lasted), p) {
				break
			}
		}
		if lasted != c.want {
			t.Errorf("%s: it lasted %v, want %v", name, lasted, c.want)
		}
		if w.stop(); w.stalled(start.Add(time.Hour), progress{stallTimeout: stallTimeout}) {
			t.Errorf("%s: an earlier wait counts towards the next", name)
		}
	}
}
