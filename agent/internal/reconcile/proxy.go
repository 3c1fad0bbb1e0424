package reconcile

import (
	"context"
	"errors"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/zds"
)

const (
	// proxyAtStart is how long a new pod waits for a ztunnel that is connected.
	proxyAtStart = 5 * time.Second
	// answerLimit is how long a connected ztunnel may leave a served pod unanswered.
	answerLimit = 30 * time.Second
)

// proxyPorts are ztunnel's outbound, plaintext and tunnel listeners.
var proxyPorts = []uint16{15001, 15006, 15008}

// A standing is what the connected ztunnels say of a pod.
type standing int

const (
	unasked standing = iota
	unanswered
	accepted
	rejected
)

func standingOf(s zds.Status) standing {
	switch {
	case s.Acked > 0:
		return accepted
	case s.Refused > 0:
		return rejected
	}
	return unanswered
}

func (r *Reconciler) standing(uid string) standing { return standingOf(r.ZDS.Status(uid)) }

// A proxyWatch follows a proxy that is in doubt.
type proxyWatch struct {
	// losses counts the periods in a row in which its listeners were missing.
	losses     int
	lastLoss   time.Time
	unanswered time.Time
}

// declare tells ztunnel of the pod. Without a namespace, a proxy is only spared.
func (p *pod) declare(ns Netns) error {
	e := p.want
	if p.declared != "" && p.declared != e.GetUid() {
		p.r.ZDS.Delete(p.declared) // a static pod has a new mirror
	}
	p.declared = e.GetUid()
	return p.r.ZDS.Set(zds.Pod{UID: e.GetUid(), Name: e.GetName(), Namespace: e.GetNamespace(), ServiceAccount: e.GetServiceAccount()}, ns)
}

// spare keeps the proxy and the probes of a pod that may have them.
func (p *pod) spare() error {
	if p.declared != "" || p.want.GetMode() == sidecar {
		return nil
	}
	p.r.host.spare(p.uid, statusIPs(p.want))
	return p.declare(nil)
}

// withdraw stops the pod's proxy and gives up its addresses on the host.
func (p *pod) withdraw() {
	if p.declared == "" {
		return
	}
	p.r.ZDS.Delete(p.declared)
	p.declared = ""
	if err := p.r.host.release(p.uid); err != nil {
		p.r.Log.Warn("cannot drop a pod's addresses from the probe rules until the next period", "error", err)
	}
}

// awaitProxy does not wait for a ztunnel to connect. checkProxy gives the result.
func (p *pod) awaitProxy(ctx context.Context, limit time.Duration) {
	if p.r.ZDS.Ztunnels() > 0 {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		p.r.ZDS.Wait(ctx, p.declared)
	}
}

// checkProxy judges a pod whose rules are in place, and mends a lost proxy.
func (p *pod) checkProxy() outcome {
	b, status := p.box, p.r.ZDS.Status(p.declared)
	o := outcome{state: waiting, standing: standingOf(status)}
	if !errors.Is(status.Err, zds.ErrNoAnswer) || o.standing != unanswered {
		b.proxy.unanswered = time.Time{}
	} else if b.proxy.unanswered.IsZero() {
		b.proxy.unanswered = time.Now()
	} else if time.Since(b.proxy.unanswered) > answerLimit {
		b.Served = false
	}
	switch o.standing {
	case accepted:
		b.Served = true
		o.state, o.detail = captured, "its traffic goes to ztunnel"
		if p.proxyLost() {
			o.state, o.detail = waiting, "its proxy has stopped listening, and ztunnel has been asked for another"
			if b.proxy.losses > 2 {
				o.state, o.detail = broken, "ztunnel accepts the pod, but does not listen in it"
				p.warn("CaptureFailed", "The pod's traffic cannot be served: "+o.detail+".")
			}
		}
	case rejected:
		b.Served, o.detail = false, status.Err.Error()
		p.warn("CaptureFailed", "The pod's traffic cannot be served: "+o.detail)
	default:
		o.detail = status.Err.Error()
	}
	return o
}

// proxyLost looks for the listeners of a proxy that ztunnel has acknowledged. It
// first asks again, which is harmless, and a period later has the proxy restarted.
func (p *pod) proxyLost() bool {
	b := p.box
	listening, err := b.netns.Listening(proxyPorts...)
	if err != nil {
		p.r.blind.Do(func() { p.r.Log.Warn("cannot look for pods' proxies, so a lost one goes unnoticed", "error", err) })
		return false
	}
	if listening {
		if b.proxy.losses > 0 {
			p.repaired(&p.r.Counters.RepairedProxy, "CaptureRepaired", "The pod's proxy had stopped listening, and ztunnel has started another.")
		}
		b.Listened, b.proxy = true, proxyWatch{}
		return false
	}
	if b.Listened && time.Since(b.proxy.lastLoss) >= p.r.Resync/2 {
		b.proxy.lastLoss = time.Now()
		switch b.proxy.losses++; {
		case b.proxy.losses == 1:
			p.r.ZDS.Resend(p.declared)
		case b.proxy.losses&(b.proxy.losses-1) == 0 || b.proxy.losses%16 == 0:
			p.r.ZDS.Restart(p.declared)
		}
		time.AfterFunc(firstRetry, func() { signal(p.wake) })
	}
	return b.Listened
}
