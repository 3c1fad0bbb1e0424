package reconcile

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/kube"
	"github.com/ambit-mesh/ambit/agent/internal/state"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

const (
	none    = ambitv1.Enrollment_NONE
	ambient = ambitv1.Enrollment_AMBIENT
	sidecar = ambitv1.Enrollment_SIDECAR
	refused = ambitv1.Enrollment_REFUSED

	notCaptured = ambitv1.ObservedPod_NOT_CAPTURED
	waiting     = ambitv1.ObservedPod_PENDING
	captured    = ambitv1.ObservedPod_CAPTURED
	broken      = ambitv1.ObservedPod_BROKEN

	// A pod that the server does not list, or wrongly lists as outside the mesh, is
	// read again after confirmPeriods.
	confirmPeriods = 6
	// secondOpinion bounds a read whose failure leaves an answer to fall back on.
	secondOpinion = 2 * time.Second
	firstRetry    = 100 * time.Millisecond
)

type pod struct {
	r *Reconciler
	// uid is kubelet's.
	uid  string
	wake chan struct{}
	// turn is a lock that can be waited for with a deadline.
	turn chan struct{}

	// r.mu guards these two. offer is nil if the server does not list the pod.
	offer *ambitv1.Enrollment
	view  view

	// The turn guards the rest.
	want *ambitv1.Enrollment
	// adopted is the last offer that became want, and decided is when want was
	// read from the API server instead. With neither, it comes from a record.
	adopted *ambitv1.Enrollment
	decided time.Time
	// news is when an offer was last adopted.
	news time.Time
	// confirmed is when the API server last had a pod that the server does not list.
	confirmed time.Time
	// verified says that want's mode was read from the API server or from a record,
	// verifyErr why the last read failed, and held that an ADD was put off for that.
	verified, held bool
	verifyErr      error
	// recordErr is why the pod's record could not be read. It is then never written or removed.
	recordErr error
	// wasOutside says that running uncaptured was right, so joining is no repair.
	wasOutside bool
	// cleared says that a pod outside the mesh has nothing of ours left.
	cleared bool
	dropped bool

	box *box
	// ended is when the last sandbox was found gone, and missing since when none is known.
	ended, missing time.Time
	retired        retired
	// declared is the UID under which ztunnel is told of the pod, if it is.
	declared string
	written  written
	leaving  leaving
	saved    saved
	warned   map[eventKind]time.Time
	failures int
}

// A view is what others may read of a pod.
type view struct {
	outcome
	want       *ambitv1.Enrollment
	sandbox    state.Sandbox
	declared   string
	unverified bool
	// informed says that a pass has begun since the server first spoke.
	informed bool
}

// An outcome is the result of a pass.
type outcome struct {
	state    ambitv1.ObservedPod_State
	detail   string
	standing standing
	// err calls for another pass soon, and again for one after that long.
	err   error
	again time.Duration
}

func (p *pod) lock(ctx context.Context) error {
	select {
	case p.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("the agent is busy with the pod: %w", ctx.Err())
	}
}

func (p *pod) unlock() { <-p.turn }

func (p *pod) run(ctx context.Context) {
	// Each pod has its own phase, so that no burst of checks delays a new pod.
	period := time.NewTimer(rand.N(p.r.Resync))
	defer period.Stop()
	for ctx.Err() == nil && p.lock(ctx) == nil {
		var again <-chan time.Time
		if !p.dropped {
			if wait := p.pass(ctx); wait > 0 {
				again = time.After(wait)
			}
		}
		dropped := p.dropped
		p.unlock()
		p.r.completeIfKnown()
		if dropped {
			return
		}
		select {
		case <-p.wake:
		case <-again:
		case <-period.C:
			period.Reset(p.r.Resync)
		case <-ctx.Done():
		}
	}
}

// pass returns how soon the next is due, or 0 to leave that to the period.
func (p *pod) pass(ctx context.Context) time.Duration {
	informed := p.r.hasHeard()
	p.recallAgain()
	if !p.adopt(ctx) && p.drop() {
		return 0
	}
	o := p.reconcile(ctx)
	if p.held = p.held && p.unverified(); p.held {
		o.state, o.detail = waiting, "it waits to start: "+p.whyHeld().Error()
	}
	p.publish(o, informed)
	if o.err == nil || ctx.Err() != nil {
		p.failures = 0
		return o.again
	}
	p.failures++
	p.r.Counters.Failures.Add(1)
	if p.failures&(p.failures-1) == 0 { // ever more rarely
		p.r.Log.Warn("cannot reconcile a pod", "namespace", p.want.GetNamespace(), "pod", p.want.GetName(), "error", o.err)
	}
	return min(firstRetry<<min(p.failures-1, 10), p.r.Resync)
}

func (p *pod) reconcile(ctx context.Context) outcome {
	if o, kept := p.keepUnread(); kept || p.want == nil {
		return o
	}
	defer p.save()
	if p.want.GetMode() == ambient || p.want.GetMode() == sidecar || p.box.hasSidecar() {
		p.cleared, p.leaving = false, leaving{}
		return p.join(ctx)
	}
	p.wasOutside = p.wasOutside || !p.unverified()
	return p.leave(ctx)
}

func (p *pod) recalled() bool { return p.adopted == nil && p.decided.IsZero() }

// adopt brings want up to date, and reports whether the pod still exists.
func (p *pod) adopt(ctx context.Context) bool {
	p.r.mu.Lock()
	offer, connected := p.offer, p.r.connected
	p.r.mu.Unlock()
	switch {
	case offer == nil && p.want == nil:
		return p.recordErr != nil && p.hasProcess()
	case offer == nil && connected:
		return p.stillExists(ctx)
	case !connected && (offer == nil || offer == p.adopted):
		// Pods that come and go while the server is away must not pile up.
		return offer != nil || p.box != nil || p.recalled() && p.ended.IsZero() || p.inAPI(ctx)
	case offer.GetMode() == none:
		p.takeOutside(ctx, offer)
	default:
		p.takeOffer(offer)
	}
	return true
}

// stillExists is for a pod that the server does not list. A lagging server may not
// know of it yet, and a static pod runs without its mirror.
func (p *pod) stillExists(ctx context.Context) bool {
	if p.box == nil || !p.open() {
		return false
	}
	return p.want.GetStaticUid() != "" || p.inAPI(ctx)
}

// inAPI is true when in doubt.
func (p *pod) inAPI(ctx context.Context) bool {
	if time.Since(p.confirmed) < confirmPeriods*p.r.Resync {
		return true
	}
	_, err := p.r.decide(ctx, p.want.GetNamespace(), p.want.GetName(), p.uid, true)
	if err == nil {
		p.confirmed = time.Now()
	}
	return !errors.Is(err, kube.ErrGone)
}

// drop forgets the pod, unless the server has just listed it. Its rules stay, so a
// pod that was deleted by force does not end its life in plaintext.
func (p *pod) drop() bool {
	r := p.r
	r.mu.Lock()
	listed := p.offer != nil
	r.mu.Unlock()
	if listed {
		return false
	}
	p.end()
	p.save()
	r.mu.Lock()
	defer r.mu.Unlock()
	if p.offer != nil {
		return false
	}
	delete(r.pods, p.uid)
	p.dropped = true
	signal(r.outside.changed)
	return true
}

func (p *pod) publish(o outcome, informed bool) {
	if o.err != nil && o.detail == "" {
		o.detail = o.err.Error()
	} else if o.err != nil {
		o.detail += ": " + o.err.Error()
	}
	o.detail = strings.ToValidUTF8(o.detail, "\uFFFD")
	v := view{outcome: o, want: p.want, declared: p.declared, unverified: p.unverified()}
	if p.box != nil {
		v.sandbox = p.box.Sandbox
	}
	p.r.mu.Lock()
	old := p.view
	v.informed = informed || old.informed
	p.view = v
	p.r.mu.Unlock()
	if old.outside() != v.outside() {
		signal(p.r.outside.changed)
	}
	if o.standing != unasked && o.standing != p.r.standing(p.declared) {
		signal(p.wake)
	}
	if old.state != o.state {
		p.r.Log.Info("a pod's capture changed", "namespace", p.want.GetNamespace(), "pod", p.want.GetName(), "state", o.state, "detail", o.detail)
	}
}
