package transfer

import (
	"context"
	"net"
	"sync/atomic"
)

// Large is the size from which a transfer needs a permit. Each connection that
// waits for one has read this much, and keeps it in memory.
const Large = 32 << 10

// A Conn goes on reading a large message only while it has a permit. gRPC's flow control
// cannot do this, since it opens the window for the whole of a message once its first bytes
// are asked for.
type Conn struct {
	net.Conn
	// Exempt, if set before the first Read, reports that the connection reads without a
	// permit.
	Exempt func() bool

	limiter *Limiter
	host    string
	ctx     context.Context
	cancel  context.CancelFunc

	read, written atomic.Int64
	// partial is what has been read since the last whole message.
	partial atomic.Int64
	// waiting, while a permit is being waited for, ends the wait.
	waiting atomic.Pointer[context.CancelFunc]
	// permit is that of the message being read, and earlier that of the one before. While that
	// is held it serves for both, since one message may wait for the other.
	permit, earlier atomic.Pointer[Permit]
}

// Wrap returns conn, which comes from host, with its large messages limited.
func (l *Limiter) Wrap(conn net.Conn, host string) *Conn {
	c := &Conn{Conn: conn, limiter: l, host: host}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

func (c *Conn) Read(p []byte) (int, error) {
	if c.large() && !c.permitted() {
		c.awaitPermit()
	}
	n, err := c.Conn.Read(p)
	c.read.Add(int64(n))
	c.partial.Add(int64(n))
	return n, err
}

func (c *Conn) large() bool {
	return c.partial.Load() >= Large && (c.Exempt == nil || !c.Exempt())
}

func (c *Conn) permitted() bool { return c.permit.Load().held() || c.earlier.Load().held() }

// awaitPermit returns without one if the message turns out to be complete after all.
func (c *Conn) awaitPermit() {
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	c.waiting.Store(&cancel)
	defer c.waiting.Store(nil)
	if c.large() {
		c.permit.Store(c.limiter.Acquire(ctx, c))
	}
	if !c.large() {
		c.permit.Swap(nil).Release()
	}
}

func (c *Conn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.written.Add(int64(n))
	return n, err
}

// Written returns how many bytes the connection has taken.
func (c *Conn) Written() int64 { return c.written.Load() }

func (c *Conn) moved() int64 { return c.read.Load() + c.written.Load() }

// Close closes the connection and releases its permit.
func (c *Conn) Close() error {
	c.cancel()
	c.EndMessage().Release()
	return c.Conn.Close()
}

// EndMessage says that a whole message has been received. It returns the permit that the
// message took, if any, to be released once the message has been handled.
func (c *Conn) EndMessage() *Permit {
	c.partial.Store(0)
	if stop := c.waiting.Load(); stop != nil {
		(*stop)()
	}
	permit := c.permit.Swap(nil)
	if permit != nil {
		c.earlier.Store(permit)
	}
	return permit
}

// Transferring reports whether a large message is being read or waits for a permit.
func (c *Conn) Transferring() bool { return c.waiting.Load() != nil || c.large() && c.permitted() }
