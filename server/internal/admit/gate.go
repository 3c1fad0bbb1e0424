// Package admit lets a few large transfers run at a time, so that a crowd of new
// clients neither fills the memory nor starves the established ones.
package admit

import (
	"context"
	"net"
	"sync"
	"time"
)

const (
	// A holder keeps its place while it moves at least minProgress bytes in every
	// checkEvery, and for maxHold at most. So one that is silent, stalled or slow
	// holds others up only briefly.
	checkEvery  = 50 * time.Millisecond
	minProgress = 16 << 10
	maxHold     = 5 * time.Second
)

// A Gate has a fixed number of places, given out in the order of asking.
type Gate struct{ places chan struct{} }

// NewGate returns a gate with n places.
func NewGate(n int) *Gate { return &Gate{make(chan struct{}, n)} }

// A Pass is a place at a gate. A nil Pass holds none.
type Pass struct {
	gate *Gate
	conn net.Conn

	mu    sync.Mutex
	timer *time.Timer // nil once the place is given up
	moved uint64
	until time.Time
}

// Enter waits for a place for a transfer on conn. It returns nil if ctx ends first.
func (g *Gate) Enter(ctx context.Context, conn net.Conn) *Pass {
	select {
	case g.places <- struct{}{}:
	case <-ctx.Done():
		return nil
	}
	p := &Pass{gate: g, conn: conn, moved: bytesMoved(conn), until: time.Now().Add(maxHold)}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer = time.AfterFunc(checkEvery, p.check)
	return p
}

func (p *Pass) check() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if moved := bytesMoved(p.conn); p.timer != nil && moved >= p.moved+minProgress && time.Now().Before(p.until) {
		p.moved = moved
		p.timer.Reset(checkEvery)
	} else {
		p.leave()
	}
}

// Leave gives up the place, if the pass still holds it.
func (p *Pass) Leave() {
	if p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.leave()
	}
}

func (p *Pass) leave() {
	if p.timer != nil {
		p.timer.Stop()
		p.timer = nil
		<-p.gate.places
	}
}
