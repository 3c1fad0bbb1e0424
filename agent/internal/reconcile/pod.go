package reconcile

import (
	"context"
	"errors"
	"fmt"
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
	// fallbackTimeout bounds a read from the API server when an earlier answer can stand in.
	fallbackTimeout = 2 * time.Second
	firstRetry      = 100 * time.Millisecond
)

type pod struct {
	r *Reconciler
	// uid is kubelet's.
	uid  string
	wake chan struct{}
	// busy is the pod's lock. It is a channel so that a wait for it can be cancelled.
	busy chan struct{}

	// r.mu guards these two. fromServer is nil if the server does not list the pod.
	fromServer *ambitv1.Enrollment
	summary    summary

	// busy guards the rest. desired comes from the server, the API server or a record.
	desired *ambitv1.Enrollment
	// handled is the last fromServer that was used, or overridden by the API server.
	handled *ambitv1.Enrollment
	// readAt is when desired was read from the API server, or zero if it was not.
	// changedAt is when desired last changed.
	readAt, changedAt time.Time
	// existedAt is when the API server last had a pod that the server does not list.
	existedAt time.Time
	// verified says that desired's mode was read from the API server or from a record,
	// verifyErr why the last read failed, and addDelayed that an ADD failed for that reason.
	verified, addDelayed bool
	verifyErr            error
	// recordErr is why the pod's record could not be read. It is then never written or removed.
	recordErr error
	// wasOutside says that running uncaptured was right, so joining is no repair.
	wasOutside bool
	// cleanedUp says that a pod outside the mesh has nothing of ours left.
	cleanedUp bool
	// forgotten says that the pod has been removed from r.pods.
	forgotten bool

	sandbox *podSandbox
	// endedAt is when the last sandbox was found gone, and missingSince since when none is known.
	endedAt, missingSince time.Time
	previous              previous
	// zdsUID is the UID under which ztunnel knows the pod, or "" if it should have no proxy.
	zdsUID   string
	written  written
	leaving  leaving
	saved    saved
	warned   map[eventKind]time.Time
	failures int
}

// A summary is what other goroutines may read of a pod, as of its last sync.
type summary struct {
	result
	desired    *ambitv1.Enrollment
	sandbox    state.Sandbox
	zdsUID     string
	unverified bool
	// examined says that a sync has begun since the server first listed the pods.
	examined bool
}

// A result is what a sync found.
type result struct {
	state  ambitv1.ObservedPod_State
	detail string
	ack    ack
	// An err is retried with backoff. Otherwise requeueAfter, if set, is when to sync again.
	err          error
	requeueAfter time.Duration
}

func (p *pod) lock(ctx context.Context) error {
	select {
	case p.busy <- struct{}{}:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("the agent is busy with the pod: %w", ctx.Err())
	}
}

func (p *pod) unlock() { <-p.busy }

func (p *pod) run(ctx context.Context) {
	for ctx.Err() == nil && p.lock(ctx) == nil {
		var retry <-chan time.Time
		if !p.forgotten {
			if wait := p.sync(ctx); wait > 0 {
				retry = time.After(wait)
			}
		}
		forgotten := p.forgotten
		p.unlock()
		p.r.completeIfKnown()
		if forgotten {
			return
		}
		select {
		case <-p.wake:
		case <-retry:
		case <-ctx.Done():
		}
	}
}

// sync reconciles the pod once. It returns when to retry, or 0 to wait for the period.
func (p *pod) sync(ctx context.Context) time.Duration {
	examined := p.r.serverHasListed()
	p.retryRecord()
	p.verifyAgain(ctx)
	if !p.updateDesired(ctx) && p.forget() {
		return 0
	}
	res := p.reconcile(ctx)
	if p.addDelayed = p.addDelayed && p.unverified(); p.addDelayed {
		res.state, res.detail = waiting, "it waits to start: "+p.whyDelayed().Error()
	}
	p.publish(res, examined)
	if res.err == nil || ctx.Err() != nil {
		p.failures = 0
		return res.requeueAfter
	}
	p.failures++
	p.r.Counters.Failures.Add(1)
	if p.failures&(p.failures-1) == 0 { // at powers of two
		p.r.Log.Warn("cannot reconcile a pod", "namespace", p.desired.GetNamespace(), "pod", p.desired.GetName(), "error", res.err)
	}
	return min(firstRetry<<min(p.failures-1, 10), p.r.Resync)
}

func (p *pod) reconcile(ctx context.Context) result {
	if res, kept := p.keepIfUnreadable(); kept || p.desired == nil {
		return res
	}
	defer p.save()
	if p.desired.GetMode() == ambient || p.desired.GetMode() == sidecar || p.sandbox.hasSidecar() {
		p.cleanedUp, p.leaving = false, leaving{}
		return p.join(ctx)
	}
	p.wasOutside = p.wasOutside || !p.unverified()
	return p.leave(ctx)
}

// onlyFromRecord reports that neither server has described the pod to this process.
func (p *pod) onlyFromRecord() bool { return p.handled == nil && p.readAt.IsZero() }

// updateDesired brings desired up to date, and reports whether the pod still exists.
func (p *pod) updateDesired(ctx context.Context) bool {
	p.r.mu.Lock()
	fromServer, connected := p.fromServer, p.r.connected
	p.r.mu.Unlock()
	switch {
	case fromServer == nil && p.desired == nil:
		return p.recordErr != nil && p.hasProcess()
	case fromServer == nil && connected:
		return p.stillExists(ctx)
	case !connected && (fromServer == nil || fromServer == p.handled):
		// Pods that come and go while the server is unreachable must not pile up.
		return fromServer != nil || p.sandbox != nil || p.onlyFromRecord() && p.endedAt.IsZero() || p.inAPI(ctx)
	case fromServer.GetMode() == none:
		p.verifyOutside(ctx, fromServer)
	default:
		p.useEnrollment(fromServer)
	}
	return true
}

// stillExists is for a pod that the server does not list. A lagging server may not
// know of it yet, and a static pod runs without its mirror.
func (p *pod) stillExists(ctx context.Context) bool {
	if p.sandbox == nil || !p.sandboxAlive() {
		return false
	}
	return p.desired.GetStaticUid() != "" || p.inAPI(ctx)
}

// inAPI reports whether the API server has the pod. It is true when in doubt.
func (p *pod) inAPI(ctx context.Context) bool {
	if time.Since(p.existedAt) < confirmPeriods*p.r.Resync {
		return true
	}
	_, err := p.r.decide(ctx, p.desired.GetNamespace(), p.desired.GetName(), p.uid, true)
	if err == nil {
		p.existedAt = time.Now()
	}
	return !errors.Is(err, kube.ErrGone)
}

// forget removes the pod, unless the server has just listed it. Its rules stay, so a
// pod that was deleted by force does not end its life in plaintext.
func (p *pod) forget() bool {
	r := p.r
	r.mu.Lock()
	listed := p.fromServer != nil
	r.mu.Unlock()
	if listed {
		return false
	}
	p.releaseSandbox()
	p.save()
	r.mu.Lock()
	defer r.mu.Unlock()
	if p.fromServer != nil {
		return false
	}
	delete(r.pods, p.uid)
	p.forgotten = true
	notify(r.outside.changed)
	return true
}

// publish makes the result the pod's summary.
func (p *pod) publish(res result, examined bool) {
	if res.err != nil && res.detail == "" {
		res.detail = res.err.Error()
	} else if res.err != nil {
		res.detail += ": " + res.err.Error()
	}
	res.detail = strings.ToValidUTF8(res.detail, "\uFFFD")
	v := summary{result: res, desired: p.desired, zdsUID: p.zdsUID, unverified: p.unverified()}
	if p.sandbox != nil {
		v.sandbox = p.sandbox.Sandbox
	}
	p.r.mu.Lock()
	old := p.summary
	v.examined = examined || old.examined
	p.summary = v
	p.r.mu.Unlock()
	if old.outside() != v.outside() {
		notify(p.r.outside.changed)
	}
	if res.ack != ackUnchecked && res.ack != p.r.ack(p.zdsUID) {
		notify(p.wake)
	}
	if old.state != res.state {
		p.r.Log.Info("a pod's capture changed", "namespace", p.desired.GetNamespace(), "pod", p.desired.GetName(), "state", res.state, "detail", res.detail)
	}
}
