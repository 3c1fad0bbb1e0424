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
	// Reads counts the pods that were decided from the API server.
	Failures, Reads, Takeovers, DroppedEvents atomic.Int64
	// Overruled counts the mesh pods that the server said were outside the mesh.
	Overruled atomic.Int64
}

// prior is what a sandbox held before the agent first captured it.
type prior struct {
	// rules says that it had ours or Istio's.
	rules   bool
	istio   capture.Istio
	slipped bool
}

func (p *pod) inspect() (found prior, err error) {
	b := p.box
	if found.istio, err = b.netns.FindIstio(); err != nil || b.starting {
		return found, err
	}
	ours, err := b.netns.Applied()
	found.rules = ours || found.istio.Present()
	found.slipped = !found.rules && !p.wasOutside && b.ContainerID == ""
	return found, err
}

// repairsInPlace is true of a static pod in place of deletion, which would not restart it.
func (p *pod) repairsInPlace() bool {
	return p.r.Repair == RepairInPlace || p.r.Repair == RepairDelete && p.want.GetStaticUid() != ""
}

func (p *pod) repairOtherwise(ctx context.Context) outcome {
	const slipped = "The pod started without capture"
	p.withdraw()
	o := outcome{state: broken, detail: "it started without capture, and must be restarted"}
	if p.recalled() {
		return o
	}
	if o.err = p.annotate(ctx, ""); p.box.repaired {
		return o
	}
	if wait := p.r.Resync - time.Since(p.box.seen); wait > 0 && !overlap(statusIPs(p.want), p.box.addrs()) {
		o.state, o.detail, o.again = notCaptured, "its sandbox is new, and may yet come through the plugin", wait
		return o
	}
	var err error
	switch p.r.Repair {
	case RepairLabel:
		if err = p.r.API.LabelUninitialized(ctx, p.want); err == nil {
			p.repaired(&p.r.Counters.RepairedUncaptured, "LabelBrokenPod", slipped+", and has been labelled cni.istio.io/uninitialized=true. Restart it.")
		}
	case RepairDelete:
		if err = p.r.API.Delete(ctx, p.want); err == nil {
			p.repaired(&p.r.Counters.RepairedUncaptured, "DeleteBrokenPod", slipped+", and has been deleted.")
		}
	default:
		p.warn("CaptureFailed", slipped+", and repair is off. Restart it.")
	}
	p.box.repaired, o.err = err == nil, errors.Join(o.err, err)
	return o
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
	e := event{p.want, kind.reason, message}
	p.warned[kind] = time.Now()
	p.r.Log.Warn("reporting on a pod", "namespace", e.pod.GetNamespace(), "pod", e.pod.GetName(), "reason", e.reason, "message", e.message)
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
