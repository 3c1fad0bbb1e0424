package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/kube"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// The server's watches can lag, each by itself, and the server may not know it. So
// an Enrollment that would let a mesh pod run uncaptured, were it out of date, is
// verified with the API server: when it arrives, and again at each ADD. Until it has
// been verified once, the pod does not start, does not leave the mesh, and is not
// recorded as outside it. After that, only an unreachable API server lets it start
// uncaptured without a new read, and the read is then repeated until it succeeds.

// mustVerify is true of a pod that is said to be outside the mesh, and of one whose
// RuntimeClass may be sandboxed, unless no label or other object could change that.
func (r *Reconciler) mustVerify(e *ambitv1.Enrollment) bool {
	return (e.GetMode() == none || e.GetRuntimeClass() != "" && e.GetMode() != refused) &&
		!e.GetHostNetwork() && !slices.Contains(r.ExcludeNamespaces, e.GetNamespace())
}

func (p *pod) unverified() bool { return !p.verified && p.r.mustVerify(p.desired) }

// useEnrollment makes the server's Enrollment the pod's.
func (p *pod) useEnrollment(fromServer *ambitv1.Enrollment) {
	if fromServer != p.desired {
		p.verified = p.verified && fromServer.GetMode() == p.desired.GetMode()
		p.desired, p.handled, p.readAt, p.existedAt = fromServer, fromServer, time.Time{}, time.Time{}
		p.changedAt = time.Now()
	}
	p.written.expire(fromServer.GetRedirection(), p.r.Resync)
}

// useDecision makes a decision from the API server the pod's, in place of the server's.
func (p *pod) useDecision(read, fromServer *ambitv1.Enrollment) {
	if fromServer != nil && fromServer.GetMode() == none && read.GetMode() != none && !p.serverIsStale() {
		p.r.Counters.StaleEnrollments.Add(1)
		p.r.Log.Warn("the server says that a pod is outside the mesh, but the API server shows that it asks for capture; "+
			"the server lags, or its flags are not the agent's", "namespace", read.GetNamespace(), "pod", read.GetName())
	}
	p.desired, p.handled, p.written = read, fromServer, written{}
	p.readAt, p.existedAt, p.changedAt = time.Now(), time.Now(), time.Now()
	p.verified, p.verifyErr = true, nil
}

// serverIsStale reports that the API server puts the pod in the mesh, and the server does not.
func (p *pod) serverIsStale() bool {
	return !p.readAt.IsZero() && p.desired.GetMode() != none && p.handled != nil && p.handled.GetMode() == none
}

func (p *pod) readFailed(err error) {
	p.verifyErr = err
	if p.desired.GetMode() == none && !errors.Is(err, kube.ErrUnreachable) && !errors.Is(err, kube.ErrGone) {
		p.verified = false
	}
}

// verifyAgain repeats a failed read for a pod that started on an earlier answer.
func (p *pod) verifyAgain(ctx context.Context) {
	if p.verifyErr == nil || !p.verified || p.desired.GetMode() != none {
		return
	}
	p.r.mu.Lock()
	fromServer := p.fromServer
	p.r.mu.Unlock()
	if read, err := p.r.decide(ctx, p.desired.GetNamespace(), p.desired.GetName(), p.uid, true); err == nil {
		p.useDecision(read, fromServer)
	}
}

// verifyOutside uses an Enrollment of mode NONE, unless the API server disagrees.
func (p *pod) verifyOutside(ctx context.Context, fromServer *ambitv1.Enrollment) {
	if p.serverIsStale() && fromServer == p.handled && time.Since(p.readAt) < confirmPeriods*p.r.Resync {
		return
	}
	if p.r.mustVerify(fromServer) && (!p.verified || p.desired.GetMode() != none) {
		read, err := p.r.decide(ctx, fromServer.GetNamespace(), fromServer.GetName(), p.uid, true)
		if err == nil {
			p.useDecision(read, fromServer)
			if read.GetMode() == none && read.GetRedirection() != "" {
				p.written = written{read.GetRedirection(), time.Now()} // a stale server may not report it
			}
		} else {
			p.readFailed(err)
		}
		if !p.readAt.IsZero() && p.desired.GetMode() != none && !errors.Is(err, kube.ErrGone) {
			return
		}
	}
	p.useEnrollment(fromServer)
}

// delayAdd reports a pod whose start waits for verification, and returns the reason.
func (p *pod) delayAdd() error {
	p.addDelayed = true
	p.warn("CaptureUnverified", fmt.Sprintf("The pod waits to start: %v", p.whyDelayed()))
	notify(p.wake)
	return p.whyDelayed()
}

func (p *pod) whyDelayed() error {
	return fmt.Errorf("the API server has not confirmed whether it is in the mesh: %w", cmp.Or(p.verifyErr, errors.New("it has not been asked yet")))
}
