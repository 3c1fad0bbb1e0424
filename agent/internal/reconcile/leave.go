package reconcile

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/capture"
	"github.com/ambit-mesh/ambit/agent/internal/kube"
)

// linger lets the news that a pod has left travel from the server to its peers.
const linger = time.Second

// leaving has the moments at which the annotation was taken off, and the server said so.
type leaving struct{ unannotated, reported time.Time }

// leave reconciles a pod that should not be captured. Peers stop tunnelling to
// it first, then its rules go, and its proxy last.
func (p *pod) leave(ctx context.Context) outcome {
	out := outcome{state: notCaptured, detail: p.want.GetReason()}
	if p.cleared || p.want.GetHostNetwork() {
		p.box.release()
		out.err = p.annotate(ctx, "")
		return out
	}
	still := outcome{state: captured, detail: "it is leaving the mesh"}
	hadRules := p.box != nil && p.box.Captured
	if p.annotation() != "" || hadRules {
		still.err = p.keepServing()
	}
	if p.recalled() {
		if p.declared != "" {
			return still
		}
		return out
	}
	if p.annotation() != "" {
		if err := p.annotate(ctx, ""); err != nil && !errors.Is(err, kube.ErrGone) {
			still.err = err
			return still
		}
		if p.leaving.unannotated.IsZero() {
			p.leaving.unannotated = time.Now()
		}
	}
	if still.again = p.untilPeersKnow(); still.again > 0 {
		return still
	}
	legacy, err := p.clear()
	switch {
	case err != nil && p.declared != "":
		return outcome{state: broken, detail: "it cannot leave the mesh", err: err}
	case err != nil:
		out.err = err
		return out
	case legacy:
		const why = "istio-cni's iptables-legacy rules still redirect its traffic, so it keeps its proxy: restart the pod to take it out of the mesh"
		p.warn("RestartNeeded", "The pod has left the mesh, but "+why+".")
		return outcome{state: captured, detail: why, err: errors.Join(p.declare(p.box.netns), p.r.host.claim(p.uid, p.box.addrs()))}
	}
	p.withdraw()
	p.box.release()
	// A pod that is not running yet may still get istio-cni's rules.
	p.cleared = p.box != nil || len(p.want.GetIps()) > 0
	if p.want.GetMode() == refused && p.box != nil {
		p.warn("CaptureRefused", "The pod runs outside the mesh: "+p.want.GetReason())
	}
	return out
}

// keepServing is for an agent that starts while the pod is on its way out.
func (p *pod) keepServing() error {
	if p.box == nil || !p.box.Captured || !p.open() || p.box.netns == nil {
		return p.spare()
	}
	return errors.Join(p.declare(p.box.netns), p.r.host.claim(p.uid, p.box.addrs()))
}

func (p *pod) untilPeersKnow() time.Duration {
	l := &p.leaving
	switch {
	case l.unannotated.IsZero():
		return 0
	case l.reported.IsZero() && p.want.GetRedirection() == "":
		l.reported = time.Now()
	case l.reported.IsZero():
		return time.Until(l.unannotated.Add(minEcho))
	}
	return time.Until(l.reported.Add(linger))
}

// clear removes the rules that lead to ztunnel, and reports whether any must stay.
func (p *pod) clear() (legacy bool, err error) {
	if p.box == nil && len(p.want.GetIps()) == 0 {
		return false, nil
	}
	if p.box != nil && p.box.starting && !p.box.Captured {
		return false, nil // it is new
	}
	if err := p.locate(); err != nil || p.box == nil {
		return false, err
	}
	istio, err := inKernel(p.r, p.box.netns, capture.FindIstio)
	if err != nil {
		return false, err
	}
	if !p.want.GetIstioInit() && isAmbient(istio) {
		if istio, err = inKernel(p.r, p.box.netns, capture.RemoveIstio); err != nil {
			return false, err
		}
		legacy = isAmbient(istio)
	}
	if err := p.change(capture.Remove); err != nil {
		return false, err
	}
	b := p.box
	b.Captured, b.Served, b.Listened, b.applied, b.proxy = false, false, false, nil, proxyWatch{}
	return legacy, nil
}

// isAmbient tells Istio's rules for ztunnel from those for a sidecar.
func isAmbient(i capture.Istio) bool {
	return slices.ContainsFunc(slices.Concat(i.Nftables, i.IptablesNft, i.IptablesLegacy), func(name string) bool {
		return strings.Contains(name, "istio-ambient-") || strings.HasSuffix(name, " ISTIO_PRERT")
	})
}
