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
// recorded as outside it.

// mustVerify is true of a pod that is said to be outside the mesh, and of one whose
// RuntimeClass may be sandboxed, unless no label or other object could change that.
func (r *Reconciler) mustVerify(e *ambitv1.Enrollment) bool {
	return (e.GetMode() == none || e.GetRuntimeClass() != "" && e.GetMode() != refused) &&
		!e.GetHostNetwork() && !slices.Contains(r.ExcludeNamespaces, e.GetNamespace())
}

func (p *pod) unverified() bool { return !p.verified && p.r.mustVerify(p.want) }

// takeOffer makes the server's Enrollment the pod's.
func (p *pod) takeOffer(offer *ambitv1.Enrollment) {
	if offer != p.want {
		p.verified = p.verified && offer.GetMode() == p.want.GetMode()
		p.want, p.adopted, p.decided, p.confirmed = offer, offer, time.Time{}, time.Time{}
		p.news = time.Now()
	}
	p.written.compare(offer.GetRedirection(), p.r.Resync)
}

// takeRead makes a decision from the API server the pod's, in place of the offer.
func (p *pod) takeRead(read, offer *ambitv1.Enrollment) {
	if offer != nil && offer.GetMode() == none && read.GetMode() != none && !p.overruled() {
		p.r.Counters.Overruled.Add(1)
		p.r.Log.Warn("the server says that a pod is outside the mesh, but the API server shows that it asks for capture; "+
			"the server lags, or its flags are not the agent's", "namespace", read.GetNamespace(), "pod", read.GetName())
	}
	p.want, p.adopted, p.written = read, offer, written{}
	p.decided, p.confirmed, p.news = time.Now(), time.Now(), time.Now()
	p.verified, p.verifyErr = true, nil
}

// overruled reports whether the API server has put the pod in the mesh against the last offer.
func (p *pod) overruled() bool {
	return !p.decided.IsZero() && p.want.GetMode() != none && p.adopted != nil && p.adopted.GetMode() == none
}

func (p *pod) readFailed(err error) {
	p.verifyErr = err
	if errors.Is(err, kube.ErrUndecided) && p.want.GetMode() == none {
		p.verified = false
	}
}

// takeOutside takes an offer that says "outside the mesh", unless the API server disagrees.
func (p *pod) takeOutside(ctx context.Context, offer *ambitv1.Enrollment) {
	if p.overruled() && offer == p.adopted && time.Since(p.decided) < confirmPeriods*p.r.Resync {
		return
	}
	if p.r.mustVerify(offer) && (!p.verified || p.want.GetMode() != none) {
		read, err := p.r.decide(ctx, offer.GetNamespace(), offer.GetName(), p.uid, true)
		if err == nil {
			p.takeRead(read, offer)
		} else {
			p.readFailed(err)
		}
		if !p.decided.IsZero() && p.want.GetMode() != none && !errors.Is(err, kube.ErrGone) {
			return
		}
	}
	p.takeOffer(offer)
}

// holdBack reports a pod whose start waits for verification, and returns the reason.
func (p *pod) holdBack() error {
	p.held = true
	p.warn("CaptureUnverified", fmt.Sprintf("The pod waits to start: %v", p.whyHeld()))
	signal(p.wake)
	return p.whyHeld()
}

func (p *pod) whyHeld() error {
	return fmt.Errorf("the API server has not confirmed whether it is in the mesh: %w", cmp.Or(p.verifyErr, errors.New("it has not been asked yet")))
}
