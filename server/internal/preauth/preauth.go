// Package preauth bounds the connections that have not authenticated yet, in number, time,
// bytes and calls.
//
// A connection costs little more than its socket until it has sent a byte and has had its turn,
// which addresses take in rotation. A turn begins behind all other work that is ready to run, and lasts
// until the server has written its certificate, which is after the costly part. So pushes and the
// accepting of connections never queue for a core behind thousands of handshakes.
//
// At the limit, a connection is closed that was refused, or is past its grace period and comes from
// an address that has many. So idle connections cannot lock others out, and the nodes of a fleet do
// not evict each other, however slow they are.
package preauth

import (
	"context"
	"io"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ambit-mesh/ambit/internal/base/fair"
	"github.com/ambit-mesh/ambit/internal/base/pause"
)

// Limits are a Gate's bounds.
type Limits struct {
	Conns int
	// Wait bounds the wait for a turn, and Turn the turn.
	Wait, Turn time.Duration
	// Lifetime, Bytes and Calls bound each connection from its turn on. Past Bytes it is not read.
	Lifetime time.Duration
	Bytes    int
	Calls    int32
	// Grace is how long a connection is safe from eviction, as it is while its first token is checked.
	// It stays safe if its address then has no more than Few.
	Grace time.Duration
	Few   int
}

// pollInterval is how often the connection whose turn it is looks for room.
const pollInterval = 10 * time.Millisecond

// minCertificate tells the write that has the certificate from a HelloRetryRequest. ztunnel draws
// one, since it offers a post-quantum key exchange but sends no key for it.
const minCertificate = 256

// A Gate applies limits to the connections of one listener.
type Gate struct {
	limits Limits
	turns  *fair.Queue
	pool   *fair.Pool
}

// New returns a Gate.
func New(limits Limits) *Gate {
	cores := runtime.GOMAXPROCS(0)
	return &Gate{limits, fair.NewQueue(cores, cores), fair.NewPool(limits.Conns)}
}

// Enter waits for a connection's first byte, and then for its turn unless ctx ends.
func (g *Gate) Enter(ctx context.Context, raw net.Conn) (*Conn, error) {
	c := &Conn{Conn: raw, limits: &g.limits, first: make([]byte, 1), released: make(chan struct{})}
	if _, err := io.ReadFull(raw, c.first); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, g.limits.Wait)
	defer cancel()
	host := fair.Host(raw.RemoteAddr().String())
	leave, err := g.turns.Enter(ctx, host)
	if err != nil {
		return nil, err
	}
	runtime.Gosched() // a goroutine that another has woken would run next

	c.mu.Lock()
	defer c.mu.Unlock()
	for c.slot = g.pool.Take(host, c.evict); c.slot == nil; c.slot = g.pool.Take(host, c.evict) {
		if !pause.For(ctx, pollInterval) {
			leave()
			return nil, ctx.Err()
		}
	}
	c.leave, c.turn = leave, time.AfterFunc(g.limits.Turn, c.endTurn)
	c.lifetime = time.AfterFunc(g.limits.Lifetime, c.evict)
	c.grace = time.AfterFunc(g.limits.Grace, func() { c.update(func() { c.overdue = c.slot.OwnerSlots() > g.limits.Few }) })
	return c, nil
}

// A Conn is a connection that is bounded until it has authenticated.
type Conn struct {
	net.Conn
	limits *Limits
	// first is the byte that Enter read, until Read has returned it. read counts those after it.
	first []byte
	read  int
	// released is closed when the connection authenticates or is closed.
	released      chan struct{}
	authenticated atomic.Bool
	calls         atomic.Int32

	mu sync.Mutex
	// leave and turn are nil once its turn has ended, and slot and the other timers once released.
	leave                 func()
	slot                  *fair.Slot
	turn, lifetime, grace *time.Timer
	checks                int
	overdue, refused      bool
}

func (c *Conn) Read(p []byte) (int, error) {
	if c.authenticated.Load() {
		return c.Conn.Read(p)
	}
	if len(c.first) > 0 {
		n := copy(p, c.first)
		c.first = c.first[n:]
		return n, nil
	}
	allowed := c.limits.Bytes - 1 - c.read
	if allowed <= 0 {
		<-c.released
		return c.Conn.Read(p)
	}
	n, err := c.Conn.Read(p[:min(len(p), allowed)])
	c.read += n
	return n, err
}

func (c *Conn) Write(p []byte) (int, error) {
	if !c.authenticated.Load() && len(p) >= minCertificate {
		c.endTurn()
	}
	return c.Conn.Write(p)
}

func (c *Conn) endTurn() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.leave != nil {
		c.leave()
		c.turn.Stop()
		c.leave, c.turn = nil, nil
	}
}

// Close closes the connection, which then stops counting towards the limit.
func (c *Conn) Close() error {
	defer c.release()
	return c.Conn.Close()
}

// Authenticated reports whether a Check has succeeded.
func (c *Conn) Authenticated() bool { return c.authenticated.Load() }

// MayCall counts a new call, and reports whether it is within the bound.
func (c *Conn) MayCall() bool {
	return c.authenticated.Load() || c.calls.Add(1) <= c.limits.Calls
}

// Check runs a check of the client's credentials, and lifts the bounds if that succeeds.
func (c *Conn) Check(check func() error) error {
	if c.authenticated.Load() {
		return check()
	}
	c.update(func() { c.checks++ })
	err := check()
	if err == nil {
		c.authenticated.Store(true)
		c.release()
	}
	c.update(func() { c.checks, c.refused = c.checks-1, true })
	return err
}

// update makes a change that bears on whether the connection may be evicted.
func (c *Conn) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.slot.SetIdle(c.refused || c.overdue && c.checks == 0)
}

func (c *Conn) evict() {
	if !c.authenticated.Load() {
		c.Close()
	}
}

func (c *Conn) release() {
	c.endTurn()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.slot != nil {
		c.slot.Release()
		c.lifetime.Stop()
		c.grace.Stop()
		c.slot, c.lifetime, c.grace = nil, nil, nil
		close(c.released)
	}
}
