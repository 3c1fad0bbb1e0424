// Package preauth bounds the connections that have not authenticated yet, in number, time,
// bytes and calls.
//
// At the limit, the oldest connection past its grace period is closed. If there is none, new
// ones wait in the kernel's backlog. So idle connections cannot lock others out, and busy ones
// do not evict each other.
package preauth

import (
	"container/list"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Limits are a Listener's bounds.
type Limits struct {
	Conns int
	// Lifetime, Bytes and Calls bound each connection. Past Bytes it is not read.
	Lifetime time.Duration
	Bytes    int
	Calls    int32
	// SilentGrace is the grace period of a connection that has sent nothing, and Grace that of
	// any other. One whose token is being checked is never evicted.
	SilentGrace, Grace time.Duration
}

// pollInterval is how often Accept tries to make room.
const pollInterval = 10 * time.Millisecond

// A Listener returns connections of type *Conn.
type Listener struct {
	net.Listener
	limits Limits

	mu     sync.Mutex
	conns  list.List // oldest first
	closed bool
}

// New applies limits to a listener.
func New(l net.Listener, limits Limits) *Listener { return &Listener{Listener: l, limits: limits} }

// Accept returns the next connection once there is room for it.
func (l *Listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for !l.closed && l.conns.Len() >= l.limits.Conns && !l.makeRoom() {
		l.mu.Unlock()
		time.Sleep(pollInterval)
		l.mu.Lock()
	}
	if l.closed {
		conn.Close()
		return nil, net.ErrClosed
	}
	c := &Conn{Conn: conn, listener: l, arrived: time.Now(), released: make(chan struct{})}
	c.element = l.conns.PushBack(c)
	c.timer = time.AfterFunc(l.limits.Lifetime, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		c.evict()
	})
	return c, nil
}

func (l *Listener) makeRoom() bool {
	now := time.Now()
	for e := l.conns.Front(); e != nil; e = e.Next() {
		c := e.Value.(*Conn)
		age := now.Sub(c.arrived)
		if age < l.limits.SilentGrace {
			break
		}
		if c.read.Load() == 0 || age >= l.limits.Grace && c.checks.Load() == 0 {
			c.evict()
			return true
		}
	}
	return false
}

// Close closes the listener and the connections that have not authenticated.
func (l *Listener) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	for l.conns.Len() > 0 {
		l.conns.Front().Value.(*Conn).evict()
	}
	return l.Listener.Close()
}

// A Conn is a connection that is bounded until it has authenticated.
type Conn struct {
	net.Conn
	listener *Listener
	arrived  time.Time
	// released is closed when the connection authenticates or is closed.
	released      chan struct{}
	authenticated atomic.Bool
	read          atomic.Int64
	calls, checks atomic.Int32

	// The listener's lock guards these. element is nil once released.
	element *list.Element
	timer   *time.Timer
}

func (c *Conn) Read(p []byte) (int, error) {
	if c.authenticated.Load() {
		return c.Conn.Read(p)
	}
	allowed := c.listener.limits.Bytes - int(c.read.Load())
	if allowed <= 0 {
		<-c.released
		return c.Conn.Read(p)
	}
	n, err := c.Conn.Read(p[:min(len(p), allowed)])
	c.read.Add(int64(n))
	return n, err
}

// Close closes the connection, which then stops counting towards the limit.
func (c *Conn) Close() error {
	err := c.Conn.Close()
	c.listener.mu.Lock()
	defer c.listener.mu.Unlock()
	c.release()
	return err
}

// Authenticated reports whether a Check has succeeded.
func (c *Conn) Authenticated() bool { return c.authenticated.Load() }

// MayCall counts a new call, and reports whether it is within the bound.
func (c *Conn) MayCall() bool {
	return c.authenticated.Load() || c.calls.Add(1) <= c.listener.limits.Calls
}

// Check runs a check of the client's credentials, and lifts the bounds if that succeeds.
func (c *Conn) Check(check func() error) error {
	c.checks.Add(1)
	defer c.checks.Add(-1)
	err := check()
	if err == nil && !c.authenticated.Swap(true) {
		c.listener.mu.Lock()
		defer c.listener.mu.Unlock()
		c.release()
	}
	return err
}

func (c *Conn) evict() {
	if c.element != nil {
		c.Conn.Close()
		c.release()
	}
}

func (c *Conn) release() {
	if c.element != nil {
		c.listener.conns.Remove(c.element)
		c.element = nil
		c.timer.Stop()
		close(c.released)
	}
}
