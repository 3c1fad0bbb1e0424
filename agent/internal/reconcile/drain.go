package reconcile

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// A pod's callers change from HBONE to plaintext when they hear that its annotation is gone.
// They hear it from other replicas or from istiod, each at its own time, and the agent cannot
// ask them. So a pod that leaves takes both, from before the first can hear until its proxy
// has fallen out of use:
//
//  1. Plaintext goes straight to the application. ztunnel would refuse it under STRICT,
//     or under any policy that names its callers.
//  2. The annotation goes.
//  3. The pod's own calls stay captured for peerLag, as their targets may be leaving too.
//  4. It drains: nothing new is redirected, and the proxy serves what still comes to it.

const (
	// peerLag is the longest that istiod holds an update back.
	peerLag = 10 * time.Second
	// peerDelay stands in for it where no proxy is known to serve the pod.
	peerDelay = time.Second
	// A drain ends when the proxy has been unused for drainQuiet, or after maxDrain.
	drainQuiet = 2 * time.Second
	maxDrain   = 5 * time.Minute
)

// leaving is how far a pod has got in leaving the mesh.
type leaving struct {
	// openedEarly says that step 1 has been taken ahead of step 2, which happens only once.
	openedEarly bool
	// These are when the annotation was removed, the server reported that, the drain
	// began, and the proxy was last in use.
	unannotated, reported, draining, used time.Time
	// made is the proxy's count of connections at that time.
	made uint64
}

func ambientRules(options *ambitv1.AmbientRedirect) *ambitv1.Enrollment {
	return &ambitv1.Enrollment{Redirect: &ambitv1.Enrollment_Ambient{Ambient: options}}
}

// hasOurRules reports whether the pod's sandbox is open, and was captured.
func (p *pod) hasOurRules() bool {
	return p.sandbox != nil && p.sandbox.Captured && p.sandbox.netns != nil
}

// unannotate takes steps 1 and 2. A pod whose annotation cannot be removed must stay captured,
// so the write is rehearsed first, and step 1 is undone if it fails all the same.
func (p *pod) unannotate(ctx context.Context) error {
	l := &p.leaving
	early := p.hasOurRules() && p.sandbox.applied != nil && !l.openedEarly && l.unannotated.IsZero() &&
		p.r.API.MayUnannotate(ctx, p.desired) == nil
	if early {
		l.openedEarly = true
		_ = p.openInbound() // it is tried again after the write
	}
	if err := p.writeAnnotation(ctx, ""); err != nil {
		if early {
			err = errors.Join(err, p.keepRules())
		}
		return err
	}
	if l.unannotated.IsZero() {
		l.unannotated = time.Now()
	}
	return nil
}

// keepRules maintains the rules that a leaving pod should have until it drains.
func (p *pod) keepRules() error {
	switch {
	case !p.hasOurRules() || !p.leaving.draining.IsZero():
		return nil
	case !p.leaving.unannotated.IsZero():
		return p.openInbound()
	case p.sandbox.applied != nil:
		return p.ensureRules(ambientRules(p.sandbox.applied), existingRules{})
	}
	return nil
}

// openInbound ends outbound capture too if the pod's options were lost with its record.
func (p *pod) openInbound() error {
	sb := p.sandbox
	sb.loosened = true
	if sb.applied == nil {
		_, err := sb.netns.Drain()
		return err
	}
	options := proto.CloneOf(sb.applied)
	options.BypassInboundCapture = true
	if drift, err := sb.netns.Check(ambientRules(options)); drift == "" && err == nil {
		return nil
	}
	return sb.netns.Apply(ambientRules(options))
}

// untilUnused takes steps 3 and 4. It returns when to look again, or 0 once the rules and the proxy may go.
func (p *pod) untilUnused() time.Duration {
	l := &p.leaving
	if l.unannotated.IsZero() {
		return 0
	}
	if l.reported.IsZero() && (p.desired.GetRedirection() == "" || time.Since(l.unannotated) >= minReportDelay) {
		l.reported = time.Now()
	}
	if l.reported.IsZero() {
		return time.Until(l.unannotated.Add(minReportDelay))
	}
	if !p.mayHaveProxy() {
		return max(0, time.Until(l.reported.Add(peerDelay)))
	}
	if wait := time.Until(l.reported.Add(peerLag)); wait > 0 {
		return wait
	}
	return p.drain()
}

func (p *pod) mayHaveProxy() bool {
	if !p.hasOurRules() {
		return false
	}
	listening, err := p.sandbox.netns.Listening(proxyPorts...)
	return listening || err != nil
}

func (p *pod) drain() time.Duration {
	l, now := &p.leaving, time.Now()
	use, err := p.sandbox.netns.Drain()
	if err != nil {
		p.r.Log.Warn("cannot drain a pod that leaves the mesh", "namespace", p.desired.GetNamespace(), "pod", p.desired.GetName(), "error", err)
		return 0
	}
	if l.draining.IsZero() {
		l.draining, l.used = now, now
	}
	if use.Open || use.Made != l.made {
		l.used, l.made = now, use.Made
	}
	wait := l.draining.Add(maxDrain).Sub(now)
	if !use.Open { // otherwise the period looks again
		wait = min(wait, l.used.Add(drainQuiet).Sub(now))
	}
	return max(0, wait)
}
