package preauth

import (
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

var limits = Limits{Conns: 4, Lifetime: 15 * time.Second, Bytes: 10, Calls: 2, SilentGrace: time.Second, Grace: 3 * time.Second}

// pipes is a listener that always has another connection, whose client sends text.
type pipes struct {
	net.Listener
	text string
}

func (p *pipes) Accept() (net.Conn, error) {
	near, far := net.Pipe()
	go func(text string) { _, _ = far.Write([]byte(text)) }(p.text) // it ends when near is closed
	return near, nil
}

func (*pipes) Close() error { return nil }

func enter(t *testing.T, l *Listener, text string) *Conn {
	t.Helper()
	l.Listener.(*pipes).text = text
	conn, err := l.Accept()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	if text != "" {
		if _, err := conn.Read(make([]byte, 1)); err != nil {
			t.Fatal(err)
		}
	}
	return conn.(*Conn)
}

func closed(c *Conn) bool { return c.SetDeadline(time.Time{}) != nil }

func accept() error { return nil }

func TestRoomIsMadeByThoseWhoHadTheirChance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, start := New(&pipes{}, limits), time.Now()
		checked, talker, silent, authenticated := enter(t, l, "x"), enter(t, l, "x"), enter(t, l, ""), enter(t, l, "x")
		go func() { _ = checked.Check(func() error { <-t.Context().Done(); return io.EOF }) }()
		_ = authenticated.Check(accept)
		enter(t, l, "x")
		if time.Since(start) != 0 {
			t.Error("an authenticated connection kept its element")
		}
		enter(t, l, "x")
		if !closed(silent) || closed(talker) || time.Since(start) != limits.SilentGrace {
			t.Errorf("after %v the silent one is closed: %v, and the other: %v", time.Since(start), closed(silent), closed(talker))
		}
		enter(t, l, "x")
		if !closed(talker) || closed(checked) || time.Since(start) != limits.Grace {
			t.Errorf("after %v the idle one is closed: %v, and the one being checked: %v", time.Since(start), closed(talker), closed(checked))
		}
		time.Sleep(limits.Lifetime)
		if !closed(checked) || closed(authenticated) {
			t.Error("the time limit must hold for all but the authenticated")
		}
	})
}

func TestMoreClientsThanTheLimitAllAuthenticate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := New(&pipes{}, limits)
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

func TestBytesAndCallsAreBoundedUntilAdmission(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const text = "more than the ten bytes allowed"
		l := New(&pipes{}, limits)
		refused, late := enter(t, l, text), enter(t, l, text)
		_ = refused.Check(func() error { return errors.New("no") })
		for i := range limits.Calls + 1 {
			if got := refused.MayCall(); got != (i < limits.Calls) {
				t.Errorf("call %d is allowed: %v", i, got)
			}
		}
		time.AfterFunc(time.Second, func() { _ = late.Check(accept) })
		if _, err := io.ReadFull(late, make([]byte, len(text)-1)); err != nil {
			t.Errorf("after admission: %v", err)
		}
		if rest, _ := io.ReadAll(refused); 1+len(rest) != limits.Bytes {
			t.Errorf("read %d bytes of a refused connection", 1+len(rest))
		}
	})
}
