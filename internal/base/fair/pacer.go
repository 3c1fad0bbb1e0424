package fair

import (
	"context"
	"time"

	"github.com/ambit-mesh/ambit/internal/base/pause"
)

const (
	// burst is how much unused time a Pacer saves up, so that an occasional job never waits.
	burst = 4 * time.Second
	// maxRest keeps a job that was itself held up from delaying the next for long.
	maxRest = time.Second
)

// A Pacer runs jobs one at a time, and under a flood rests between them, so that they leave CPU
// and locks to other work. It is safe for concurrent use.
type Pacer struct {
	turn    chan struct{}
	divisor time.Duration
	next    time.Time // when the next job may start; turn guards it
}

// NewPacer returns a Pacer whose jobs take one part in divisor of the time.
func NewPacer(divisor int) *Pacer {
	return &Pacer{turn: make(chan struct{}, 1), divisor: time.Duration(divisor)}
}

// Begin waits for a job's turn, or until ctx ends. The job calls done when it has finished.
func (p *Pacer) Begin(ctx context.Context) (done func(), err error) {
	select {
	case p.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if rest := time.Until(p.next); rest > 0 {
		pause.For(ctx, rest)
	}
	if err := ctx.Err(); err != nil {
		<-p.turn
		return nil, err
	}
	start := time.Now()
	return func() {
		now := time.Now()
		saved := min(start.Sub(p.next), burst)
		p.next = now.Add(min((p.divisor-1)*now.Sub(start)-saved, maxRest))
		<-p.turn
	}, nil
}
