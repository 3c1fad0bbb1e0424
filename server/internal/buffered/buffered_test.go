package buffered

import (
	"bytes"
	"encoding/binary"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"
)

var limits = Limits{Bytes: 100_000, Grace: 5 * time.Second, Stall: 30 * time.Second}

// A client writes frames that the server's Conn then reads.
type client struct {
	net.Conn
	*http2.Framer
	wire    bytes.Buffer
	server  *Conn
	waiting atomic.Bool
	closed  bool
}

func (c *client) Read(p []byte) (int, error) { return c.wire.Read(p) }
func (*client) Write(p []byte) (int, error)  { return len(p), nil }

func connect(b *Budget) *client {
	c := &client{}
	c.Framer, c.server = http2.NewFramer(&c.wire, nil), b.Wrap(c, c.waiting.Load, func(string) { c.closed = true })
	c.wire.WriteString(http2.ClientPreface)
	for _, id := range []uint32{1, 3} {
		_ = c.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: []byte{0}, EndHeaders: true})
	}
	return c
}

// flush has the server read in pieces of a size.
func (c *client) flush(size int) {
	for p := make([]byte, size); c.wire.Len() > 0; {
		_, _ = c.server.Read(p)
	}
}

func part(announced, sent int) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(announced)), make([]byte, sent)...)
}

func begin(b *Budget, announced, sent int) *client {
	c := connect(b)
	_ = c.WriteData(1, false, part(announced, sent))
	c.flush(1 << 20)
	return c
}

func TestOnlyUnfinishedMessagesCountHoweverTheyAreCut(t *testing.T) {
	for size := 1; size < 40; size++ {
		b := NewBudget(limits)
		c := connect(b)
		expect := func(when string, announced int) {
			t.Helper()
			if c.flush(size); c.server.announced != announced || (b.total == 0) != (announced == 0) {
				t.Fatalf("reads of %d, %s: %d announced and %d charged, want %d announced", size, when, c.server.announced, b.total, announced)
			}
		}
		_ = c.WriteData(1, false, part(100, 30))
		_ = c.WriteDataPadded(3, false, append(append(part(0, 0), part(7, 7)...), part(50, 10)...), make([]byte, 20))
		_ = c.WritePing(false, [8]byte{})
		expect("two are begun", 105+55)
		_ = c.WriteDataPadded(1, false, make([]byte, 69), make([]byte, 9))
		expect("one lacks a byte", 105+55)
		_ = c.WriteData(1, false, []byte{0})
		expect("one is whole", 55)
		_ = c.WriteRSTStream(3, http2.ErrCodeCancel)
		expect("the client resets the other", 0)
		_ = c.WriteData(1, false, part(100, 30))
		expect("another is begun", 105)
		_ = http2.NewFramer(c.server, nil).WriteRSTStream(1, http2.ErrCodeNo)
		_ = c.WriteData(1, false, part(100, 30))
		expect("the server resets it", 0)
	}
}

func TestWhoIsClosedForTheSum(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(limits)
		first := begin(b, 90_000, 45_000)
		time.Sleep(time.Second)
		second, small := begin(b, 90_000, 45_000), begin(b, 30_000, 20_000)
		if first.closed || !second.closed || small.closed {
			t.Error("the newest of the largest must go")
		}
		time.Sleep(limits.Grace)
		if large := begin(b, 99_000, 50_000); !first.closed || large.closed || small.closed {
			t.Error("one that is past its grace must go first")
		}
	})
}

func TestStallsEndUnlessTheServerIsTheOneThatWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(limits)
		stalled, waiting, whole, read, unread := begin(b, 9, 1), begin(b, 9, 1), begin(b, 9, 9), connect(b), connect(b)
		waiting.waiting.Store(true)
		read.server.Answer(make([]byte, 5000)).Free()
		unread.server.Answer(make([]byte, 5000))
		time.Sleep(2 * limits.Stall)
		synctest.Wait()
		if !stalled.closed || !unread.closed || waiting.closed || whole.closed || read.closed {
			t.Errorf("closed: stalled %v, unread %v, waiting %v, whole %v, read %v", stalled.closed, unread.closed, waiting.closed, whole.closed, read.closed)
		}
	})
}

func TestAnACKAllocatesNothing(t *testing.T) {
	c, ack, p := connect(NewBudget(limits)), part(80, 80), make([]byte, 2048)
	if n := testing.AllocsPerRun(100, func() {
		_ = c.WriteData(1, false, ack)
		n, _ := c.server.Read(p)
		_, _ = c.server.Write(p[:n])
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
