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
const minEcho = 5 * time.Second

// written is the agent's last write of the annotation, until the server reports it.
type written struct {
	value string
	at    time.Time
}

// compare goes back to the server's word once it agrees or has had time to. The
// server reports nothing at all if someone quickly undoes the write.
func (w *written) compare(reported string, period time.Duration) {
	if reported == w.value || time.Since(w.at) > max(period, minEcho) {
		*w = written{}
	}
}

// annotation is what peers are told of the pod, as far as the agent knows.
func (p *pod) annotation() string {
	if !p.written.at.IsZero() {
		return p.written.value
	}
	return p.want.GetRedirection()
}

func (p *pod) annotate(ctx context.Context, value string) error {
	if p.annotation() == value {
		return nil
	}
	return p.writeAnnotation(ctx, value)
}

func (p *pod) writeAnnotation(ctx context.Context, value string) error {
	// A pod that is gone is advertised by nobody.
	if err := p.r.API.Annotate(ctx, p.want, value); err != nil && !errors.Is(err, kube.ErrGone) {
		return err
	}
	p.written = written{value, time.Now()}
	return nil
}
