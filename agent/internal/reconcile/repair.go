package reconcile

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/ambit-mesh/ambit/agent/internal/capture"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// A Repair is what is done about a pod that started without capture.
type Repair string

// The repairs.
const (
	RepairInPlace Repair = "in-place"
	RepairLabel   Repair = "label"
	RepairDelete  Repair = "delete"
	RepairOff     Repair = "off"
)

// Counters only grow.
type Counters struct {
	RepairedUncaptured, RepairedRules, RepairedProxy, RepairedHost atomic.Int64
	// These three count the answers to ADD.
	Started, Delayed, Refused atomic.Int64
	// APIDecisions counts the pods that were decided from the API server.
	Failures, APIDecisions, Takeovers, DroppedEvents atomic.Int64
	// StaleEnrollments counts the mesh pods that the server said were outside the mesh.
	StaleEnrollments atomic.Int64
}

// existingRules is what a sandbox held before the agent first captured it.
type existingRules struct {
	// rules says that it had ours or Istio's.
	rules bool
	istio capture.Istio
	// startedUncaptured says that a mesh pod started without our plugin.
	startedUncaptured bool
}

func (p *pod) inspect() (found existingRules, err error) {
	sb := p.sandbox
	if found.istio, err = sb.netns.FindIstio(); err != nil || sb.starting {
		return found, err
	}
	ours, err := sb.netns.Applied()
	found.rules = ours || found.istio.Present()
	found.startedUncaptured = !found.rules && !p.wasOutside && sb.ContainerID == ""
	return found, err
}

// repairsInPlace is true of a static pod in place of deletion, which would not restart it.
func (p *pod) repairsInPlace() bool {
	return p.r.Repair == RepairInPlace || p.r.Repair == RepairDelete && p.desired.GetStaticUid() != ""
}

// repairOtherwise labels, deletes or only reports a pod that started uncaptured.
func (p *pod) repairOtherwise(ctx context.Context) result {
	const fault = "The pod started without capture"
	p.deleteProxy()
	res := result{state: broken, detail: "it started without capture, and must be restarted"}
	if p.onlyFromRecord() {
		return res
	}
	if res.err = p.annotate(ctx, ""); p.sandbox.repaired {
		return res
	}
	if wait := p.r.Resync - time.Since(p.sandbox.firstSeen); wait > 0 && !overlap(statusIPs(p.desired), p.sandbox.addrs()) {
		res.state, res.detail, res.requeueAfter = notCaptured, "its sandbox is new, and may yet come through the plugin", wait
		return res
	}
	var err error
	switch p.r.Repair {
	case RepairLabel:
		if err = p.r.API.LabelUninitialized(ctx, p.desired); err == nil {
			p.repaired(&p.r.Counters.RepairedUncaptured, "LabelBrokenPod", fault+", and has been labelled cni.istio.io/uninitialized=true. Restart it.")
		}
	case RepairDelete:
		if err = p.r.API.Delete(ctx, p.desired); err == nil {
			p.repaired(&p.r.Counters.RepairedUncaptured, "DeleteBrokenPod", fault+", and has been deleted.")
		}
	default:
		p.warn("CaptureFailed", fault+", and repair is off. Restart it.")
	}
	p.sandbox.repaired, res.err = err == nil, errors.Join(res.err, err)
	return res
}

// repaired counts and reports a repair.
func (p *pod) repaired(counter *atomic.Int64, reason, message string) {
	counter.Add(1)
	p.report(eventKind{reason, counter}, time.Minute, message)
}

// warn reports a condition that lasts.
func (p *pod) warn(reason, message string) {
	p.report(eventKind{reason: reason}, 30*time.Minute, message)
}

const (
	maxEvents       = 512
	eventsPerSecond = 10
	eventAttempts   = 3
)

type event struct {
	pod             *ambitv1.Enrollment
	reason, message string
}

// An eventKind is the unit by which a pod's Events are limited. Repairs differ by their counter.
type eventKind struct {
	reason  string
	counter *atomic.Int64
}

// report logs and queues an Event, unless the pod has had one of its kind within the pause.
func (p *pod) report(kind eventKind, pause time.Duration, message string) {
	if time.Since(p.warned[kind]) < pause {
		return
	}
	e := event{p.desired, kind.reason, message}
	p.warned[kind] = time.Now()
	p.r.Log.Warn("recording an Event", "namespace", e.pod.GetNamespace(), "pod", e.pod.GetName(), "reason", e.reason, "message", e.message)
	select {
	case p.r.events <- e:
	default:
		p.r.Counters.DroppedEvents.Add(1)
	}
}

func (r *Reconciler) sendEvents(ctx context.Context) {
	limiter := rate.NewLimiter(eventsPerSecond, 2*eventsPerSecond)
	for {
		select {
		case <-ctx.Done():
			return
		case e := <-r.events:
			var err error
			for range eventAttempts {
				if err = limiter.Wait(ctx); err == nil {
					err = r.API.Warn(ctx, e.pod, e.reason, e.message)
				}
				if err == nil {
					break
				}
			}
			if err != nil {
				r.Counters.DroppedEvents.Add(1)
				r.Log.Warn("cannot record an Event", "namespace", e.pod.GetNamespace(), "pod", e.pod.GetName(), "error", err)
			}
		}
	}
}
