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

func TestAPermitIsReleasedOrExpiresWithoutProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, start := NewLimiter(2, period), time.Now()
		idle := l.Wrap(nil, "")
		first := l.Acquire(t.Context(), idle)
		l.Acquire(t.Context(), idle)
		first.Release()
		first.Release() // which must not free the other's permit
		if l.Acquire(t.Context(), idle); time.Since(start) != 0 {
			t.Errorf("waited %v for a free permit", time.Since(start))
		}
		ctx, cancel := context.WithTimeout(t.Context(), period/2)
		defer cancel()
		if l.Acquire(ctx, idle) != nil {
			t.Error("a third permit was given out")
		}
		if l.Acquire(t.Context(), idle).Release(); time.Since(start) != period {
			t.Errorf("idle holders extended their permits for %v, want %v", time.Since(start), period)
		}
	})
}

func TestOnlyAsManyLargeMessagesAreReadAsThereArePermits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := NewLimiter(2, period)
		var complete atomic.Int32
		release := make(chan struct{})
		transfer := func(size int) {
			near, far := net.Pipe()
			conn := l.Wrap(near, "")
			go func() { _, _ = far.Write(make([]byte, size)) }() // the reader notices a failure
			go func() {
				defer conn.Close()
				if _, err := io.CopyN(io.Discard, conn, int64(size)); err != nil {
					t.Error(err)
				}
				permit := conn.EndMessage()
				complete.Add(1)
				<-release
				permit.Release()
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

func TestAnExtendedPermitNeedsNoProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, start := NewLimiter(1, period), time.Now()
		idle := l.Wrap(nil, "")
		l.Acquire(t.Context(), idle).Extend(10 * period)
		if l.Acquire(t.Context(), idle).Release(); time.Since(start) != 10*period {
			t.Errorf("the permit was extended for %v, want %v", time.Since(start), 10*period)
		}
	})
}

func TestAnAddressWithManyStalledTransfersWaitsBehindItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, start := NewLimiter(2, period), time.Now()
		for range 1000 {
			go l.Acquire(t.Context(), l.Wrap(nil, "flood"))
		}
		synctest.Wait()
		if l.Acquire(t.Context(), l.Wrap(nil, "other")).Release(); time.Since(start) != period {
			t.Errorf("another address waited for %v", time.Since(start))
		}
	})
}
