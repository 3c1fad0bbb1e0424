// Package preauth bounds the connections that have not yet shown who they are, in
// number, time, bytes and calls.
//
// A full lobby makes room by closing a connection that has had its chance. If none
// has, the newcomer waits, and those behind it wait in the kernel's backlog. So idle
// connections cannot hold the places, and busy ones do not throw each other out.
package preauth

import (
	"container/list"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Limits are a lobby's bounds.
type Limits struct {
	Conns int
	// Stay, Bytes and Calls bound each connection. Past Bytes it is not read.
	Stay  time.Duration
	Bytes int
	Calls int32
	// SilentGrace is how long a connection that has sent nothing is safe from making
	// room, and Grace how long any other is. One whose token is being checked always is.
	SilentGrace, Grace time.Duration
}

// recheck is how often a newcomer looks for room.
const recheck = 10 * time.Millisecond

// A Lobby is a listener whose connections are of type *Guest.
type Lobby struct {
	net.Listener
	limits Limits

	mu     sync.Mutex
	guests list.List // oldest first
	closed bool
}

// New puts a lobby in front of a listener.
func New(l net.Listener, limits Limits) *Lobby { return &Lobby{Listener: l, limits: limits} }

// Accept returns the next connection once there is room for it.
func (l *Lobby) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for !l.closed && l.guests.Len() >= l.limits.Conns && !l.makeRoom() {
		l.mu.Unlock()
		time.Sleep(recheck)
		l.mu.Lock()
	}
	if l.closed {
		conn.Close()
		return nil, net.ErrClosed
	}
	g := &Guest{Conn: conn, lobby: l, arrived: time.Now(), left: make(chan struct{})}
	g.place = l.guests.PushBack(g)
	g.timer = time.AfterFunc(l.limits.Stay, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		g.expel()
	})
	return g, nil
}

func (l *Lobby) makeRoom() bool {
	now := time.Now()
	for e := l.guests.Front(); e != nil; e = e.Next() {
		g := e.Value.(*Guest)
		age := now.Sub(g.arrived)
		if age < l.limits.SilentGrace {
			break
		}
		if g.read.Load() == 0 || age >= l.limits.Grace && g.checks.Load() == 0 {
			g.expel()
			return true
		}
	}
	return false
}

// Close closes the listener and the connections that have not been admitted.
func (l *Lobby) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	for l.guests.Len() > 0 {
		l.guests.Front().Value.(*Guest).expel()
	}
	return l.Listener.Close()
}

// A Guest is a connection that is bounded until it is admitted.
type Guest struct {
	net.Conn
	lobby   *Lobby
	arrived time.Time
	// left is closed when the guest is admitted or closed.
	left          chan struct{}
	admitted      atomic.Bool
	read          atomic.Int64
	calls, checks atomic.Int32

	// These need the lobby's lock. place is nil once the guest has left.
	place *list.Element
	timer *time.Timer
}

func (g *Guest) Read(p []byte) (int, error) {
	if g.admitted.Load() {
		return g.Conn.Read(p)
	}
	allowed := g.lobby.limits.Bytes - int(g.read.Load())
	if allowed <= 0 {
		<-g.left
		return g.Conn.Read(p)
	}
	n, err := g.Conn.Read(p[:min(len(p), allowed)])
	g.read.Add(int64(n))
	return n, err
}

// Close closes the connection and frees its place.
func (g *Guest) Close() error {
	err := g.Conn.Close()
	g.lobby.mu.Lock()
	defer g.lobby.mu.Unlock()
	g.leave()
	return err
}

// Stranger reports whether the guest has yet to be admitted.
func (g *Guest) Stranger() bool { return !g.admitted.Load() }

// MayCall counts a new call, and reports whether it is within the bound.
func (g *Guest) MayCall() bool { return g.admitted.Load() || g.calls.Add(1) <= g.lobby.limits.Calls }

// Check runs a check of the guest's credentials, and lifts its bounds if that succeeds.
func (g *Guest) Check(check func() error) error {
	g.checks.Add(1)
	defer g.checks.Add(-1)
	err := check()
	if err == nil && !g.admitted.Swap(true) {
		g.lobby.mu.Lock()
		defer g.lobby.mu.Unlock()
		g.leave()
	}
	return err
}

func (g *Guest) expel() {
	if g.place != nil {
		g.Conn.Close()
		g.leave()
	}
}

func (g *Guest) leave() {
	if g.place != nil {
		g.lobby.guests.Remove(g.place)
		g.place = nil
		g.timer.Stop()
		close(g.left)
	}
}
