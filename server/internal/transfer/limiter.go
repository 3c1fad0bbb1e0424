// Package transfer lets a few large transfers run at a time, so that a crowd of new
// clients neither fills the memory nor starves the established ones.
package transfer

import (
	"context"
	"sync"
	"time"
)

const (
	// A holder keeps its place while it moves at least minProgress bytes in each of
	// its gate's periods, and for maxHold at most. So one that is stalled or slow
	// holds others up only briefly.
	minProgress = 16 << 10
	maxHold     = 5 * time.Second
)

// A Gate has a fixed number of places, given out in the order of asking.
type Gate struct {
	places chan struct{}
	period time.Duration
}

// NewGate returns a gate whose holders must make progress in every period.
func NewGate(places int, period time.Duration) *Gate {
	return &Gate{make(chan struct{}, places), period}
}

// A Pass is a place at a gate. A nil Pass holds none.
type Pass struct {
	gate *Gate
	conn *Conn

	mu    sync.Mutex
	timer *time.Timer // nil once the place is given up
	moved int64
	until time.Time
	// kept is until when it holds its place without progress.
	kept time.Time
}

// Enter waits for a place for a transfer on conn. It returns nil if ctx ends first.
func (g *Gate) Enter(ctx context.Context, conn *Conn) *Pass {
	select {
	case g.places <- struct{}{}:
	case <-ctx.Done():
		return nil
	}
	p := &Pass{gate: g, conn: conn, moved: conn.moved(), until: time.Now().Add(maxHold)}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer = time.AfterFunc(g.period, p.check)
	return p
}

func (p *Pass) check() {
	p.mu.Lock()
	defer p.mu.Unlock()
	moved := p.conn.moved()
	progressed := moved >= p.moved+minProgress
	if !progressed && p.conn.pass.Load() == p {
		p.conn.unclaimed.Store(0) // it may only be pings and the like that have added up
	}
	if now := time.Now(); p.timer != nil && (progressed && now.Before(p.until) || now.Before(p.kept)) {
		p.moved = moved
		p.timer.Reset(p.gate.period)
	} else {
		p.leave()
	}
}

func (p *Pass) held() bool {
	if p == nil {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.timer != nil
}

// Keep lets the pass hold its place for a time in which the wait is not its client's doing.
func (p *Pass) Keep(d time.Duration) {
	if p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.kept = time.Now().Add(d)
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
