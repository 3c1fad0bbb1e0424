package reconcile

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/capture"
)

// leave reconciles a pod that should not be captured. Once its proxy is unused, its
// rules go, and its proxy last.
func (p *pod) leave(ctx context.Context) result {
	out := result{state: notCaptured, detail: p.desired.GetReason()}
	if p.cleanedUp || p.desired.GetHostNetwork() {
		p.sandbox.release()
		p.warnIfRefused()
		out.err = p.annotate(ctx, "")
		return out
	}
	still := result{state: captured, detail: "it is leaving the mesh"}
	confirmed := !p.onlyFromRecord() && !p.unverified()
	if confirmed && p.leaving.unannotated.IsZero() {
		p.resumeLeaving()
	}
	if p.annotation() != "" || p.sandbox != nil && p.sandbox.Captured {
		still.err = p.keepServing()
	}
	if !confirmed {
		if p.zdsUID != "" {
			return still
		}
		return out
	}
	if p.annotation() != "" {
		if still.err = p.unannotate(ctx); still.err != nil {
			return still
		}
		still.err = p.keepRules()
	}
	if still.requeueAfter = p.untilUnused(); still.requeueAfter > 0 {
		return still
	}
	legacy, err := p.clear()
	switch {
	case err != nil && p.zdsUID != "":
		return result{state: broken, detail: "it cannot leave the mesh", err: err}
	case err != nil:
		out.err = err
		return out
	case legacy:
		const why = "istio-cni's iptables-legacy rules still redirect its traffic, so it keeps its proxy: restart the pod to take it out of the mesh"
		p.warn("RestartNeeded", "The pod has left the mesh, but "+why+".")
		return result{state: captured, detail: why, err: errors.Join(p.setProxy(p.sandbox.netns), p.r.host.setIPs(p.uid, p.sandbox.addrs()))}
	}
	p.deleteProxy()
	p.sandbox.release()
	// A pod that is not running yet may still get istio-cni's rules.
	p.cleanedUp = p.sandbox != nil || len(p.desired.GetIps()) > 0
	p.warnIfRefused()
	return out
}

// warnIfRefused is for a running pod. A new one gets its reason from the plugin.
func (p *pod) warnIfRefused() {
	if p.desired.GetMode() == refused && len(p.desired.GetIps()) > 0 {
		p.warn("CaptureRefused", "The pod runs outside the mesh: "+p.desired.GetReason())
	}
}

// resumeLeaving picks up a pod that has lost either its annotation or its record, but not its rules.
func (p *pod) resumeLeaving() {
	switch captured := p.sandbox != nil && p.sandbox.Captured; {
	case captured && p.annotation() == "":
		p.leaving.unannotated = time.Now()
	case !captured && p.annotation() != "" && p.locate() == nil && p.sandbox != nil:
		p.sandbox.Captured, _ = p.sandbox.netns.Applied() // clear reports a failure
	}
}

// keepServing maintains the rules and the proxy while peers may still use HBONE.
func (p *pod) keepServing() error {
	if p.sandbox == nil || !p.sandbox.Captured || !p.sandboxAlive() || p.sandbox.netns == nil {
		return p.keepProxy()
	}
	return errors.Join(p.setProxy(p.sandbox.netns), p.r.host.setIPs(p.uid, p.sandbox.addrs()), p.keepRules())
}

// clear removes the rules that lead to ztunnel, and reports whether any must stay.
func (p *pod) clear() (legacy bool, err error) {
	if p.sandbox == nil && len(p.desired.GetIps()) == 0 {
		return false, nil
	}
	if p.sandbox != nil && p.sandbox.starting && !p.sandbox.Captured {
		return false, nil // it is new
	}
	if err := p.locate(); err != nil || p.sandbox == nil {
		return false, err
	}
	istio, err := p.sandbox.netns.FindIstio()
	if err != nil {
		return false, err
	}
	if !p.desired.GetIstioInit() && isAmbient(istio) {
		if istio, err = p.sandbox.netns.RemoveIstio(); err != nil {
			return false, err
		}
		legacy = isAmbient(istio)
	}
	if err := p.removeRules(); err != nil {
		return false, err
	}
	sb := p.sandbox
	sb.Captured, sb.Served, sb.Listened, sb.applied, sb.proxy = false, false, false, nil, proxyWatch{}
	return legacy, nil
}

// removeRules writes nothing in a pod that never had ours.
func (p *pod) removeRules() error {
	if applied, err := p.sandbox.netns.Applied(); err != nil || !applied && !p.sandbox.Captured {
		return err
	}
	return p.sandbox.netns.Remove()
}

// isAmbient tells Istio's rules for ztunnel from those for a sidecar.
func isAmbient(i capture.Istio) bool {
	return slices.ContainsFunc(slices.Concat(i.Nftables, i.IptablesNft, i.IptablesLegacy), func(name string) bool {
		return strings.Contains(name, "istio-ambient-") || strings.HasSuffix(name, " ISTIO_PRERT")
	})
}
