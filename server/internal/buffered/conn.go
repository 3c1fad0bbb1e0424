package buffered

import (
	"fmt"
	"net"
	"sync"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc/mem"
)

const (
	// A request has stalled once stallChecks checks in a row find less than minProgress bytes more.
	stallChecks = 3
	minProgress = 1 << 10
)

// A Conn is the server's end of an HTTP/2 connection, above TLS.
type Conn struct {
	net.Conn
	budget  *Budget
	waiting func() bool
	evict   func(reason string)
	out     splitter

	mu      sync.Mutex
	in      splitter
	padding int // of the current DATA frame
	// streams has those on which the client may still send.
	streams map[uint32]*message
	// requests and announced are sums over streams. kept is the size of the whole requests that
	// wait, and of the unsent answers.
	requests, announced, kept int
	charged                   int
	closed                    bool
	// watch is set while a request may be unfinished. progress counts bytes since its last check.
	watch            *time.Timer
	progress, stalls int
}

// Wrap returns conn with its bytes counted. waiting reports whether the server itself is holding
// the connection back, and evict must close it.
func (b *Budget) Wrap(conn net.Conn, waiting func() bool, evict func(reason string)) *Conn {
	preface := splitter{frame: frame{kind: http2.FrameSettings, length: len(http2.ClientPreface)}, left: len(http2.ClientPreface)}
	return &Conn{Conn: conn, budget: b, waiting: waiting, evict: evict, in: preface, streams: map[uint32]*message{}}
}

func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.update(func() { c.in.split(p[:n], c.received) })
	return n, err
}

func (c *Conn) received(f *frame, offset int, piece []byte) {
	switch m := c.streams[f.stream]; {
	case f.kind == http2.FrameHeaders && m == nil && !f.flags.Has(http2.FlagHeadersEndStream):
		c.streams[f.stream] = &message{}
	case f.kind == http2.FrameRSTStream:
		c.forget(f.stream)
	case f.kind == http2.FrameData && m != nil:
		data, end := piece, offset+len(piece)
		if f.flags.Has(http2.FlagDataPadded) && len(data) > 0 {
			if offset == 0 {
				c.padding, data, offset = int(data[0]), data[1:], 1
			}
			data = data[:max(0, min(end, f.length-c.padding)-offset)]
		}
		before := *m
		m.add(data)
		c.requests, c.announced, c.progress = c.requests+m.held-before.held, c.announced+m.size()-before.size(), c.progress+len(data)
		if end == f.length && f.flags.Has(http2.FlagDataEndStream) {
			c.forget(f.stream)
		}
	}
}

func (c *Conn) Write(p []byte) (int, error) {
	c.out.split(p, func(f *frame, _ int, _ []byte) {
		if f.kind == http2.FrameRSTStream { // gRPC sends one whenever it ends a stream before the client has
			c.update(func() { c.forget(f.stream) })
		}
	})
	return c.Conn.Write(p)
}

func (c *Conn) forget(stream uint32) {
	if m := c.streams[stream]; m != nil {
		c.requests, c.announced = c.requests-m.held, c.announced-m.size()
		delete(c.streams, stream)
	}
}

// Close closes the connection, which then holds nothing.
func (c *Conn) Close() error {
	c.update(func() { c.closed = true })
	return c.Conn.Close()
}

// update makes a change, and charges the budget for it.
func (c *Conn) update(change func()) {
	c.mu.Lock()
	change()
	limits, bytes := &c.budget.limits, 0
	if !c.closed {
		bytes = max(0, c.requests+c.kept-limits.Free)
	}
	switch {
	case c.requests == 0 || c.closed:
		c.progress = minProgress
	case c.watch == nil:
		c.watch = time.AfterFunc(limits.Stall/stallChecks, c.checkProgress)
	}
	var victims []*Conn
	if bytes != c.charged {
		c.charged, victims = bytes, c.budget.charge(c, bytes, max(c.announced, c.requests)+c.kept)
	}
	c.mu.Unlock()
	for _, v := range victims {
		v.end(fmt.Sprintf("unanswered requests and unread answers have passed %d MiB in all", limits.Bytes>>20))
	}
}

func (c *Conn) checkProgress() {
	waiting, stalled := c.waiting(), false
	c.update(func() {
		if c.stalls++; waiting || c.progress >= minProgress {
			c.stalls = 0
		}
		c.watch, c.progress, stalled = nil, 0, c.stalls == stallChecks
	})
	if stalled {
		c.end(fmt.Sprintf("a request has made no progress for %v", c.budget.limits.Stall))
	}
}

func (c *Conn) end(reason string) {
	var wasClosed bool
	if c.update(func() { wasClosed, c.closed = c.closed, true }); !wasClosed {
		c.evict(reason)
	}
}

// Keep changes what is held for the client besides its unfinished requests.
func (c *Conn) Keep(bytes int) { c.update(func() { c.kept += bytes }) }

// Answer returns an encoded message as a buffer that counts until gRPC has written it.
func (c *Conn) Answer(encoded []byte) mem.Buffer {
	if mem.IsBelowBufferPoolingThreshold(cap(encoded)) { // gRPC would not say when it is written
		return mem.SliceBuffer(encoded)
	}
	a := &answer{conn: c, size: len(encoded)}
	a.timer = c.ExpectRead(a.size)
	c.Keep(a.size)
	return mem.NewBuffer(&encoded, a)
}

// ExpectRead closes the connection unless the timer is stopped within the time that a client has
// for reading so many bytes.
func (c *Conn) ExpectRead(bytes int) *time.Timer {
	limit := c.budget.limits.Stall + time.Duration(bytes>>20)*time.Second
	return time.AfterFunc(limit, func() { c.end(fmt.Sprintf("an answer was not read within %v", limit)) })
}

// An answer is the pool of one buffer, and so learns when gRPC is done with that.
type answer struct {
	mem.NopBufferPool
	conn  *Conn
	size  int
	timer *time.Timer
}

func (a *answer) Put(*[]byte) {
	a.timer.Stop()
	a.conn.Keep(-a.size)
}
