package reconcile

import (
	"context"
	"errors"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/zds"
)

const (
	// proxyWaitNew is how long a new pod waits for a ztunnel that is connected.
	proxyWaitNew = 5 * time.Second
	// ackTimeout is how long a connected ztunnel may leave a served pod unanswered.
	ackTimeout = 30 * time.Second
)

// proxyPorts are ztunnel's outbound, plaintext and tunnel listeners.
var proxyPorts = []uint16{15001, 15006, 15008}

// An ack is the connected ztunnels' answer for a pod.
type ack int

const (
	ackUnchecked ack = iota
	ackPending
	acked
	nacked
)

func ackOf(s zds.Status) ack {
	switch {
	case s.Acked > 0:
		return acked
	case s.Refused > 0:
		return nacked
	}
	return ackPending
}

func (r *Reconciler) ack(uid string) ack { return ackOf(r.ZDS.Status(uid)) }

// A proxyWatch tracks a proxy that is unacknowledged or has stopped listening.
type proxyWatch struct {
	// misses counts the periods in a row in which its listeners were missing.
	misses       int
	lastMissing  time.Time
	pendingSince time.Time
}

// setProxy asks ztunnel for a proxy in ns. With a nil ns, it only keeps one that exists.
func (p *pod) setProxy(ns Netns) error {
	e := p.desired
	if p.zdsUID != "" && p.zdsUID != e.GetUid() {
		p.r.ZDS.Delete(p.zdsUID) // a static pod has a new mirror
	}
	p.zdsUID = e.GetUid()
	return p.r.ZDS.Set(zds.Pod{UID: e.GetUid(), Name: e.GetName(), Namespace: e.GetNamespace(), ServiceAccount: e.GetServiceAccount()}, ns)
}

// keepProxy preserves any proxy and probe rule of a pod whose sandbox is not open.
func (p *pod) keepProxy() error {
	if p.zdsUID != "" || p.desired.GetMode() == sidecar {
		return nil
	}
	p.r.host.keepIPs(p.uid, statusIPs(p.desired))
	return p.setProxy(nil)
}

// deleteProxy stops the pod's proxy and gives up its addresses on the host.
func (p *pod) deleteProxy() {
	if p.zdsUID == "" {
		return
	}
	p.r.ZDS.Delete(p.zdsUID)
	p.zdsUID = ""
	if err := p.r.host.release(p.uid); err != nil {
		p.r.Log.Warn("cannot drop a pod's addresses from the probe rules until the next period", "error", err)
	}
}

// awaitProxy does not wait for a ztunnel to connect. checkProxy gives the result.
func (p *pod) awaitProxy(ctx context.Context, limit time.Duration) {
	if p.r.ZDS.Ztunnels() > 0 {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		p.r.ZDS.Wait(ctx, p.zdsUID)
	}
}

// checkProxy judges a pod whose rules are in place, and restores a lost proxy.
func (p *pod) checkProxy() result {
	sb, status := p.sandbox, p.r.ZDS.Status(p.zdsUID)
	res := result{state: waiting, ack: ackOf(status)}
	if !errors.Is(status.Err, zds.ErrNoAnswer) || res.ack != ackPending {
		sb.proxy.pendingSince = time.Time{}
	} else if sb.proxy.pendingSince.IsZero() {
		sb.proxy.pendingSince = time.Now()
	} else if time.Since(sb.proxy.pendingSince) > ackTimeout {
		sb.Served = false
	}
	switch res.ack {
	case acked:
		sb.Served = true
		res.state, res.detail = captured, "its traffic goes to ztunnel"
		if p.proxyLost() {
			res.state, res.detail = waiting, "its proxy has stopped listening, and ztunnel has been asked for another"
			if sb.proxy.misses > 2 {
				res.state, res.detail = broken, "ztunnel accepts the pod, but does not listen in it"
				p.warn("CaptureFailed", "The pod's traffic cannot be served: "+res.detail+".")
			}
		}
	case nacked:
		sb.Served, res.detail = false, status.Err.Error()
		p.warn("CaptureFailed", "The pod's traffic cannot be served: "+res.detail)
	default:
		res.detail = status.Err.Error()
	}
	return res
}

// proxyLost looks for the listeners of a proxy that ztunnel has acknowledged. It
// first asks again, which is harmless, and a period later has the proxy restarted.
func (p *pod) proxyLost() bool {
	sb := p.sandbox
	listening, err := sb.netns.Listening(proxyPorts...)
	if err != nil {
		p.r.warnNoListeners.Do(func() { p.r.Log.Warn("cannot look for pods' proxies, so a lost one goes unnoticed", "error", err) })
		return false
	}
	if listening {
		if sb.proxy.misses > 0 {
			p.repaired(&p.r.Counters.RepairedProxy, "CaptureRepaired", "The pod's proxy had stopped listening, and ztunnel has started another.")
		}
		sb.Listened, sb.proxy = true, proxyWatch{}
		return false
	}
	if sb.Listened && time.Since(sb.proxy.lastMissing) >= p.r.Resync/2 {
		sb.proxy.lastMissing = time.Now()
		switch sb.proxy.misses++; {
		case sb.proxy.misses == 1:
			p.r.ZDS.Resend(p.zdsUID)
		case sb.proxy.misses&(sb.proxy.misses-1) == 0 || sb.proxy.misses%16 == 0:
			p.r.ZDS.Restart(p.zdsUID)
		}
		time.AfterFunc(firstRetry, func() { notify(p.wake) })
	}
	return sb.Listened
}
