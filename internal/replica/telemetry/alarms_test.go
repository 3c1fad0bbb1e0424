package telemetry

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ambit-mesh/ambit/internal/replica/ca"
	"github.com/ambit-mesh/ambit/server"
	"github.com/ambit-mesh/ambit/watcher"
)

func TestAlarmsComeAndGoWithTheirAlerts(t *testing.T) {
	t.Run("a slow replica", func(t *testing.T) { testAlarms(t, 2*time.Second, "slow-pushes") })
	t.Run("a slow node", func(t *testing.T) { testAlarms(t, 0, "slow-answers") })
}

// testAlarms has slow deliveries, which spend some of their two seconds in the replica's queue.
func testAlarms(t *testing.T, queued time.Duration, slowCode string) {
	r := newRecorder(t)
	synctest.Test(t, func(t *testing.T) {
		var evictions, refused atomic.Uint64
		start := time.Now()
		r.Source = Source{
			Watch: func() watcher.Status { return watcher.Status{} },
			Sent:  func() server.Stats { return server.Stats{Evictions: evictions.Load()} },
			CA: func() ca.Stats {
				return ca.Stats{Refused: refused.Load(), ChainExpiry: start.Add(chainLeft + 50*time.Minute)}
			},
			ServingExpiry: func() time.Time { return start.Add(servingLeft + 60*time.Minute) },
		}
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go r.Run(ctx)
		slow := delivery(1)
		slow.Sent, slow.Answered = slow.Sent.Add(queued), slow.Answered.Add(2*time.Second)
		// Trouble lasts from minute 0 to minute 20, with one eviction in each of the first four.
		want := map[int]string{
			2: "", 3: "evicting", 9: "evicting", 10: "evicting SLOW", 15: "refusing-certificates evicting SLOW", 16: "refusing-certificates SLOW",
			24: "refusing-certificates SLOW", 25: "", 49: "", 50: "ca-expiring", 60: "serving-certificate-expiring ca-expiring",
		}
		time.Sleep(30 * time.Second)
		for minute := range 61 {
			if r.Delivered(delivery(1)); minute < 20 {
				r.Delivered(slow)
				refused.Add(1)
			}
			if minute < 4 {
				evictions.Add(1)
			}
			if codes, listed := want[minute]; listed && strings.Join(r.Alarms(), " ") != strings.Replace(codes, "SLOW", slowCode, 1) {
				t.Errorf("in minute %d: got %q, want %q", minute, r.Alarms(), codes)
			}
			time.Sleep(time.Minute)
		}
	})
}
