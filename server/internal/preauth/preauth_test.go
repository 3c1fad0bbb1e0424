package preauth

import (
	"errors"
	"io"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var limits = Limits{Conns: 3, Wait: 30 * time.Second, Lifetime: 15 * time.Second, Bytes: 10, Calls: 2, Grace: 3 * time.Second}

type pipe struct {
	net.Conn
	host byte
}

func (p pipe) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, p.host)} }

// dial returns the server's end of a connection whose client sends text.
func dial(t *testing.T, host byte, text string) net.Conn {
	near, far := net.Pipe()
	t.Cleanup(func() { near.Close() })
	// Both end when near is closed.
	go func() { _, _ = far.Write([]byte(text)) }()
	go func() { _, _ = io.Copy(io.Discard, far) }()
	return pipe{near, host}
}

func enter(t *testing.T, g *Gate, text string) *Conn {
	t.Helper()
	c, err := g.Enter(t.Context(), dial(t, 1, text))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

func closed(c *Conn) bool { return c.SetDeadline(time.Time{}) != nil }

func accept() error { return nil }

func TestRoomIsMadeByThoseWhoHadTheirChance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, start := New(limits), time.Now()
		for range 10 {
			silent := dial(t, 1, "")
			go func() { _, _ = g.Enter(t.Context(), silent) }()
		}
		synctest.Wait()
		checked, talker, authenticated := enter(t, g, "x"), enter(t, g, "x"), enter(t, g, "x")
		go func() { _ = checked.Check(func() error { <-t.Context().Done(); return io.EOF }) }()
		_ = authenticated.Check(accept)
		refused := enter(t, g, "x")
		_ = refused.Check(func() error { return io.EOF })
		time.Sleep(time.Second)
		enter(t, g, "x")
		if !closed(refused) || time.Since(start) != time.Second {
			t.Error("a silent, an authenticated or a refused connection kept a slot")
		}
		enter(t, g, "x")
		if !closed(talker) || closed(checked) || time.Since(start) < limits.Grace {
			t.Errorf("after %v the idle one is closed: %v, and the one being checked: %v", time.Since(start), closed(talker), closed(checked))
		}
		time.Sleep(limits.Lifetime)
		if !closed(checked) || closed(authenticated) {
			t.Error("the time limit must hold for all but the authenticated")
		}
	})
}

func TestAFloodWaitsBehindItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits := limits
		limits.Conns = runtime.GOMAXPROCS(0) + 1 // as many as it takes for each who has a turn
		g := New(limits)
		for range 1000 {
			conn := dial(t, 2, "x")
			go func() { _, _ = g.Enter(t.Context(), conn) }()
		}
		synctest.Wait()
		start := time.Now()
		if enter(t, g, "x"); time.Since(start) > limits.Grace+pollInterval {
			t.Errorf("another address waited for %v", time.Since(start))
		}
	})
}

func TestOneHandshakeForEachCoreIsUnderWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits, cores := limits, runtime.GOMAXPROCS(0)
		limits.Conns, limits.Turn = 10*cores, time.Second
		g, entered := New(limits), make(chan *Conn, limits.Conns)
		var count atomic.Int32
		for i := range limits.Conns {
			conn := dial(t, byte(i), "x")
			go func() {
				if c, err := g.Enter(t.Context(), conn); err == nil {
					count.Add(1)
					entered <- c
				}
			}()
		}
		expect := func(when string, want int) {
			if synctest.Wait(); int(count.Load()) != want {
				t.Errorf("%s, %d have had a turn, want %d", when, count.Load(), want)
			}
		}
		expect("at first", cores)
		first := <-entered
		_, _ = first.Write(make([]byte, 93))
		expect("after a HelloRetryRequest", cores)
		_, _ = first.Write(make([]byte, 700))
		expect("after a certificate", cores+1)
		time.Sleep(limits.Turn)
		expect("when the turns of silent ones have ended", 2*cores+1)
	})
}

func TestMoreClientsThanTheLimitAllAuthenticate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := New(limits)
		var conns []*Conn
		for range 1000 {
			c := enter(t, l, "x")
			conns = append(conns, c)
			time.AfterFunc(2*time.Second, func() { _ = c.Check(func() error { time.Sleep(5 * time.Second); return nil }) })
		}
		time.Sleep(time.Minute)
		for i, c := range conns {
			if closed(c) {
				t.Fatalf("connection %d was thrown out", i)
			}
		}
	})
}

func TestSlowNodesDoNotEvictEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits := limits
		limits.Few = 1
		g := New(limits)
		var nodes sync.WaitGroup
		for host := range byte(3 * limits.Conns) {
			nodes.Go(func() {
				c, err := g.Enter(t.Context(), dial(t, host, "x"))
				if err != nil {
					t.Error(err)
					return
				}
				time.Sleep(3 * limits.Grace)
				if _ = c.Check(accept); closed(c) {
					t.Errorf("node %d was thrown out", host)
				}
			})
		}
		nodes.Wait()
	})
}

func TestBytesAndCallsAreBoundedUntilAdmission(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const text = "more than the ten bytes allowed"
		l := New(limits)
		refused, late := enter(t, l, text), enter(t, l, text)
		_ = refused.Check(func() error { return errors.New("no") })
		for i := range limits.Calls + 1 {
			if got := refused.MayCall(); got != (i < limits.Calls) {
				t.Errorf("call %d is allowed: %v", i, got)
			}
		}
		time.AfterFunc(time.Second, func() { _ = late.Check(accept) })
		if _, err := io.ReadFull(late, make([]byte, len(text))); err != nil {
			t.Errorf("after admission: %v", err)
		}
		if rest, _ := io.ReadAll(refused); len(rest) != limits.Bytes {
			t.Errorf("read %d bytes of a refused connection", len(rest))
		}
	})
}
