package reconcile

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/capture"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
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
		p.warnIfRefused()
		out.err = p.annotate(ctx, "")
		return out
	}
	still := outcome{state: captured, detail: "it is leaving the mesh"}
	hadRules := p.box != nil && p.box.Captured
	if p.annotation() != "" || hadRules {
		still.err = p.keepServing()
	}
	if p.recalled() || p.unverified() {
		if p.declared != "" {
			return still
		}
		return out
	}
	if p.annotation() != "" {
		if err := p.annotate(ctx, ""); err != nil {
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
	p.warnIfRefused()
	return out
}

// warnIfRefused is for a running pod. A new one gets its reason from the plugin.
func (p *pod) warnIfRefused() {
	if p.want.GetMode() == refused && len(p.want.GetIps()) > 0 {
		p.warn("CaptureRefused", "The pod runs outside the mesh: "+p.want.GetReason())
	}
}

// keepServing holds the capture together for as long as peers may count on it.
func (p *pod) keepServing() error {
	if p.box == nil || !p.box.Captured || !p.open() || p.box.netns == nil {
		return p.spare()
	}
	err := errors.Join(p.declare(p.box.netns), p.r.host.claim(p.uid, p.box.addrs()))
	if options := p.box.applied; options != nil {
		err = errors.Join(err, p.mendRules(&ambitv1.Enrollment{Redirect: &ambitv1.Enrollment_Ambient{Ambient: options}}, prior{}))
	}
	return err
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
	istio, err := p.box.netns.FindIstio()
	if err != nil {
		return false, err
	}
	if !p.want.GetIstioInit() && isAmbient(istio) {
		if istio, err = p.box.netns.RemoveIstio(); err != nil {
			return false, err
		}
		legacy = isAmbient(istio)
	}
	if err := p.removeRules(); err != nil {
		return false, err
	}
	b := p.box
	b.Captured, b.Served, b.Listened, b.applied, b.proxy = false, false, false, nil, proxyWatch{}
	return legacy, nil
}

// removeRules writes nothing in a pod that never had ours.
func (p *pod) removeRules() error {
	if applied, err := p.box.netns.Applied(); err != nil || !applied && !p.box.Captured {
		return err
	}
	return p.box.netns.Remove()
}

// isAmbient tells Istio's rules for ztunnel from those for a sidecar.
func isAmbient(i capture.Istio) bool {
	return slices.ContainsFunc(slices.Concat(i.Nftables, i.IptablesNft, i.IptablesLegacy), func(name string) bool {
		return strings.Contains(name, "istio-ambient-") || strings.HasSuffix(name, " ISTIO_PRERT")
	})
}
