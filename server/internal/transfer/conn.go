package transfer

import (
	"context"
	"net"
	"sync/atomic"
)

// Large is the size from which a transfer needs a place. Each connection that
// waits for one has read this much, and keeps it in memory.
const Large = 32 << 10

// A Conn is a connection that goes on reading a large message only while it has
// a place at a gate. gRPC's flow control cannot do this, since it opens the window
// for the whole of a message once its first bytes are asked for.
type Conn struct {
	net.Conn
	// Exempt, if set before the first Read, says while the connection may take no place.
	Exempt func() bool

	gate   *Gate
	ctx    context.Context
	cancel context.CancelFunc

	read, written atomic.Int64
	// unclaimed is what has been read since the last whole message.
	unclaimed atomic.Int64
	// waiting, while a place is being waited for, ends the wait.
	waiting atomic.Pointer[context.CancelFunc]
	// pass is the place of the message being read, and claimed that of an earlier
	// one. While that is held it serves for both, since one may wait for the other.
	pass, claimed atomic.Pointer[Pass]
}

// Meter returns conn with its large messages held to the gate.
func (g *Gate) Meter(conn net.Conn) *Conn {
	c := &Conn{Conn: conn, gate: g}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

func (c *Conn) Read(p []byte) (int, error) {
	if c.large() && !c.placed() {
		c.awaitPlace()
	}
	n, err := c.Conn.Read(p)
	c.read.Add(int64(n))
	c.unclaimed.Add(int64(n))
	return n, err
}

func (c *Conn) large() bool {
	return c.unclaimed.Load() >= Large && (c.Exempt == nil || !c.Exempt())
}

func (c *Conn) placed() bool { return c.pass.Load().held() || c.claimed.Load().held() }

// awaitPlace returns without one if the message turns out to be complete after all.
func (c *Conn) awaitPlace() {
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	c.waiting.Store(&cancel)
	defer c.waiting.Store(nil)
	if c.large() {
		c.pass.Store(c.gate.Enter(ctx, c))
	}
	if !c.large() {
		c.pass.Swap(nil).Leave()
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

// Close closes the connection and gives up its place.
func (c *Conn) Close() error {
	c.cancel()
	c.Claim().Leave()
	return c.Conn.Close()
}

// Claim says that a whole message has been received. It returns the place that
// the message took, if any, to be left once the message has been dealt with.
func (c *Conn) Claim() *Pass {
	c.unclaimed.Store(0)
	if stop := c.waiting.Load(); stop != nil {
		(*stop)()
	}
	pass := c.pass.Swap(nil)
	if pass != nil {
		c.claimed.Store(pass)
	}
	return pass
}

// Transferring reports whether a large message is being read or waits its turn.
func (c *Conn) Transferring() bool { return c.waiting.Load() != nil || c.large() && c.placed() }
