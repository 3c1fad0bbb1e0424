package transfer

import (
	"context"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const period = time.Second

func TestAPlaceIsFreedByLeavingOrByStandingStill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, start := NewGate(2, period), time.Now()
		idle := g.Meter(nil)
		first := g.Enter(t.Context(), idle)
		g.Enter(t.Context(), idle)
		first.Leave()
		first.Leave() // which must not free the other's place
		if g.Enter(t.Context(), idle); time.Since(start) != 0 {
			t.Errorf("waited %v for a free place", time.Since(start))
		}
		ctx, cancel := context.WithTimeout(t.Context(), period/2)
		defer cancel()
		if g.Enter(ctx, idle) != nil {
			t.Error("a third place was given out")
		}
		if g.Enter(t.Context(), idle).Leave(); time.Since(start) != period {
			t.Errorf("idle holders kept their places for %v, want %v", time.Since(start), period)
		}
	})
}

func TestOnlyAsManyLargeMessagesAreReadAsThereArePlaces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGate(2, period)
		var complete atomic.Int32
		release := make(chan struct{})
		transfer := func(size int) {
			near, far := net.Pipe()
			conn := g.Meter(near)
			go func() { _, _ = far.Write(make([]byte, size)) }() // the reader notices a failure
			go func() {
				defer conn.Close()
				if _, err := io.CopyN(io.Discard, conn, int64(size)); err != nil {
					t.Error(err)
				}
				pass := conn.Claim()
				complete.Add(1)
				<-release
				pass.Leave()
			}()
		}
		for range 10 {
			transfer(4 * Large)
		}
		transfer(Large / 2)
		if synctest.Wait(); complete.Load() != 3 {
			t.Errorf("%d messages were read, want two large ones and the small one", complete.Load())
		}
		close(release)
		if synctest.Wait(); complete.Load() != 11 {
			t.Errorf("in the end %d of 11 were read", complete.Load())
		}
	})
}

func TestAKeptPlaceOutlastsStandingStill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, start := NewGate(1, period), time.Now()
		idle := g.Meter(nil)
		g.Enter(t.Context(), idle).Keep(10 * period)
		if g.Enter(t.Context(), idle).Leave(); time.Since(start) != 10*period {
			t.Errorf("the place was kept for %v, want %v", time.Since(start), 10*period)
		}
	})
}
