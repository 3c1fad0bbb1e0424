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

func TestTheSecondOfTwoLargeRequestsUsesThePlaceOfTheFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := NewGate(1, time.Second).Meter(endless{})
		wait(c, Large)
		wait(c, Large)
		defer c.Claim().Leave()
		if d := wait(c, Large) + wait(c, Large); d > 0 || !c.Transferring() {
			t.Errorf("it waited %v for a place that it holds, and transferring is %v", d, c.Transferring())
		}
	})
}

func TestAConnectionStopsWaitingOnceItsMessageTurnsOutComplete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGate(1, time.Second)
		defer g.Enter(t.Context(), g.Meter(endless{})).Leave()
		c := g.Meter(endless{})
		wait(c, Large)
		time.AfterFunc(time.Millisecond, func() { c.Claim() })
		if d := wait(c, 1); d > time.Millisecond {
			t.Errorf("what followed the message waited %v", d)
		}
	})
}

func TestYearsOfPingsDoNotMakeALargeMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := NewGate(1, time.Second).Meter(endless{})
		wait(c, Large)
		places := 0
		for range 10 {
			if wait(c, 17); c.Transferring() {
				places++
			}
			time.Sleep(30 * time.Second)
		}
		if places > 1 {
			t.Errorf("%d of 10 pings took a place", places)
		}
	})
}

func TestAnExemptConnectionTakesNoPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, exempt := NewGate(1, time.Second).Meter(endless{}), true
		c.Exempt = func() bool { return exempt }
		defer func() { c.Claim().Leave() }()
		wait(c, Large)
		if wait(c, Large); c.placed() {
			t.Error("it took a place while exempt")
		}
		exempt = false
		if wait(c, 1); !c.placed() {
			t.Error("it read on without a place")
		}
	})
}
