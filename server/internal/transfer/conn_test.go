package transfer

import (
	"net"
	"testing"
	"testing/synctest"
	"time"
)

// endless is a connection that always has more to read.
type endless struct{ net.Conn }

func (endless) Read(p []byte) (int, error) { return len(p), nil }

// wait reads n bytes, and returns how long that took.
func wait(c *Conn, n int) time.Duration {
	start := time.Now()
	_, _ = c.Read(make([]byte, n))
	return time.Since(start)
}

func TestTheSecondOfTwoLargeRequestsUsesThePermitOfTheFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := NewLimiter(1, time.Second).Wrap(endless{}, "")
		wait(c, Large)
		wait(c, Large)
		defer c.EndMessage().Release()
		if d := wait(c, Large) + wait(c, Large); d > 0 || !c.Transferring() {
			t.Errorf("it waited %v for a permit that it holds, and transferring is %v", d, c.Transferring())
		}
	})
}

func TestAConnectionStopsWaitingOnceItsMessageTurnsOutComplete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := NewLimiter(1, time.Second)
		defer l.Acquire(t.Context(), l.Wrap(endless{}, "")).Release()
		c := l.Wrap(endless{}, "")
		wait(c, Large)
		time.AfterFunc(time.Millisecond, func() { c.EndMessage() })
		if d := wait(c, 1); d > time.Millisecond {
			t.Errorf("what followed the message waited %v", d)
		}
	})
}

func TestYearsOfPingsDoNotMakeALargeMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := NewLimiter(1, time.Second).Wrap(endless{}, "")
		wait(c, Large)
		permits := 0
		for range 10 {
			if wait(c, 17); c.Transferring() {
				permits++
			}
			time.Sleep(30 * time.Second)
		}
		if permits > 1 {
			t.Errorf("%d of 10 pings took a permit", permits)
		}
	})
}

func TestAnExemptConnectionTakesNoPermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, exempt := NewLimiter(1, time.Second).Wrap(endless{}, ""), true
		c.Exempt = func() bool { return exempt }
		defer func() { c.EndMessage().Release() }()
		wait(c, Large)
		if wait(c, Large); c.permitted() {
			t.Error("it took a permit while exempt")
		}
		exempt = false
		if wait(c, 1); !c.permitted() {
			t.Error("it read on without a permit")
		}
	})
}
