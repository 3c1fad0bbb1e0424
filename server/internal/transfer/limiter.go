// Package transfer lets only a few large messages be read or written at a time, so that many
// new clients neither fill the memory nor starve the established ones.
package transfer

import (
	"context"
	"sync"
	"time"

	"github.com/ambit-mesh/ambit/internal/base/fair"
)

const (
	// A permit is kept while its connection moves at least minProgress bytes in each of the
	// limiter's periods, and for maxHold at most. So a stalled or slow client delays others
	// only briefly.
	minProgress = 16 << 10
	maxHold     = 5 * time.Second
)

// A Limiter has a fixed number of permits, for which addresses take turns.
type Limiter struct {
	permits *fair.Queue
	period  time.Duration
}

// NewLimiter returns a limiter whose holders must make progress in every period.
func NewLimiter(permits int, period time.Duration) *Limiter {
	return &Limiter{fair.NewQueue(permits, permits), period}
}

// A Permit allows one large transfer. The methods of a nil Permit do nothing.
type Permit struct {
	limiter *Limiter
	conn    *Conn
	leave   func()

	mu    sync.Mutex
	timer *time.Timer // nil once released
	moved int64
	until time.Time
	// extended is until when it is kept without progress.
	extended time.Time
}

// Acquire waits for a permit for a transfer on conn. It returns nil if ctx ends first.
func (l *Limiter) Acquire(ctx context.Context, conn *Conn) *Permit {
	leave, err := l.permits.Enter(ctx, conn.host)
	if err != nil {
		return nil
	}
	p := &Permit{limiter: l, conn: conn, leave: leave, moved: conn.moved(), until: time.Now().Add(maxHold)}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer = time.AfterFunc(l.period, p.check)
	return p
}

func (p *Permit) check() {
	p.mu.Lock()
	defer p.mu.Unlock()
	moved := p.conn.moved()
	progressed := moved >= p.moved+minProgress
	if !progressed && p.conn.permit.Load() == p {
		p.conn.partial.Store(0) // it may only be pings and the like that have added up
	}
	if now := time.Now(); p.timer != nil && (progressed && now.Before(p.until) || now.Before(p.extended)) {
		p.moved = moved
		p.timer.Reset(p.limiter.period)
	} else {
		p.release()
	}
}

func (p *Permit) held() bool {
	if p == nil {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.timer != nil
}

// Extend keeps the permit without progress for a time in which the server is the one that
// waits.
func (p *Permit) Extend(d time.Duration) {
	if p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.extended = time.Now().Add(d)
	}
}

// Release returns the permit, unless it has expired or been released.
func (p *Permit) Release() {
	if p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.release()
	}
}

func (p *Permit) release() {
	if p.timer != nil {
		p.timer.Stop()
		p.timer = nil
		p.leave()
	}
}
