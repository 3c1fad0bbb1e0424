package admit

import (
	"context"
	"net"
	"sync/atomic"
)

// Large is the size from which a transfer needs a place.
const Large = 128 << 10

// A Conn is a connection that goes on reading a large message only while it has
// a place at a gate. gRPC's flow control cannot do this, since it opens the window
// for the whole of a message once its first bytes are asked for.
type Conn struct {
	net.Conn
	gate   *Gate
	ctx    context.Context
	cancel context.CancelFunc

	moved atomic.Int64 // both ways
	// unclaimed is what has been read since the last whole message.
	unclaimed atomic.Int64
	waiting   atomic.Bool
	pass      atomic.Pointer[Pass]
}

// Meter returns conn with its large messages held to the gate.
func (g *Gate) Meter(conn net.Conn) *Conn {
	c := &Conn{Conn: conn, gate: g}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

func (c *Conn) Read(p []byte) (int, error) {
	if c.unclaimed.Load() >= Large && !c.pass.Load().held() {
		c.waiting.Store(true)
		c.pass.Store(c.gate.Enter(c.ctx, c))
		c.waiting.Store(false)
		if c.unclaimed.Load() < Large { // the message was complete after all
			c.pass.Swap(nil).Leave()
		}
	}
	n, err := c.Conn.Read(p)
	c.moved.Add(int64(n))
	c.unclaimed.Add(int64(n))
	return n, err
}

func (c *Conn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.moved.Add(int64(n))
	return n, err
}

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
	return c.pass.Swap(nil)
}

// Transferring reports whether a large message is being read or waits its turn.
func (c *Conn) Transferring() bool { return c.waiting.Load() || c.pass.Load().held() }
