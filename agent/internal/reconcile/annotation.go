package reconcile

import (
	"context"
	"errors"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/kube"
)

// The values of the redirection annotation.
const (
	enabled = "enabled"
	pending = "pending"
)

// minEcho is the least time that the server is given to report a write.
const minReportDelay = 5 * time.Second

// written is the agent's last write of the annotation, until the server reports it.
type written struct {
	value string
	at    time.Time
}

// expire forgets the write once the server reports it, or has had time to. The
// server reports nothing at all if someone quickly undoes the write.
func (w *written) expire(reported string, period time.Duration) {
	if reported == w.value || time.Since(w.at) > max(period, minReportDelay) {
		*w = written{}
	}
}

// annotation is the pod's redirection annotation, as far as the agent knows.
func (p *pod) annotation() string {
	if !p.written.at.IsZero() {
		return p.written.value
	}
	return p.desired.GetRedirection()
}

func (p *pod) annotate(ctx context.Context, value string) error {
	if p.annotation() == value {
		return nil
	}
	return p.writeAnnotation(ctx, value)
}

func (p *pod) writeAnnotation(ctx context.Context, value string) error {
	if err := p.r.API.Annotate(ctx, p.desired, value); err != nil && !errors.Is(err, kube.ErrGone) {
		return err
	}
	p.written = written{value, time.Now()}
	return nil
}
