package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// proxyWaitRunning is how long a running pod's rules wait for its proxy.
const proxyWaitRunning = time.Second

// join reconciles a pod that should be captured.
func (p *pod) join(ctx context.Context) result {
	if err := p.locate(); err != nil {
		return p.cannotExamine(err)
	}
	sb := p.sandbox
	if sb == nil {
		return p.withoutSandbox(ctx)
	}
	if !sb.hasSidecar() && p.desired.GetMode() != ambient && p.desired.GetMode() != sidecar {
		return p.leave(ctx) // the sandbox with the sidecar was replaced
	}
	var found existingRules
	if !sb.Captured {
		var err error
		if found, err = p.inspect(); err != nil {
			return p.cannotExamine(err)
		}
		if found.startedUncaptured && !p.repairsInPlace() {
			return p.repairOtherwise(ctx)
		}
		// A pod with both rules and the annotation keeps the annotation until ztunnel connects.
		sb.Served = sb.Served || found.rules && p.annotation() == enabled
	}
	if sb.hasSidecar() || p.desired.GetMode() == sidecar {
		return p.joinSidecar(ctx, found)
	}
	return p.joinAmbient(ctx, found)
}

// cannotExamine leaves the pod as it is, since the fault may be the agent's alone.
func (p *pod) cannotExamine(err error) result {
	if p.failures > 0 {
		p.warn("CaptureFailed", fmt.Sprintf("The agent cannot tell whether the pod's traffic is captured: %v", err))
	}
	return result{state: broken, detail: "its sandbox cannot be examined", err: errors.Join(err, p.keepProxy())}
}

func (p *pod) joinSidecar(ctx context.Context, found existingRules) result {
	options := p.sandbox.sidecar
	if options == nil {
		options = p.desired.GetSidecar()
	}
	if p.zdsUID != "" { // it was ambient until now
		if err := p.annotate(ctx, ""); err != nil {
			return result{state: captured, detail: "it is changing from ztunnel to its sidecar", err: err}
		}
		p.deleteProxy()
	}
	if err := p.ensureRules(&ambitv1.Enrollment{Redirect: &ambitv1.Enrollment_Sidecar{Sidecar: options}}, found); err != nil {
		return p.fail(ctx, err)
	}
	p.sandbox.sidecar = options
	return result{state: captured, detail: "its traffic goes to its sidecar", err: p.annotate(ctx, "")}
}

// joinAmbient starts the proxy, then sends traffic to it, and only then annotates the pod,
// which tells its peers to use HBONE.
func (p *pod) joinAmbient(ctx context.Context, found existingRules) result {
	sb := p.sandbox
	if err := p.setProxy(sb.netns); err != nil {
		return p.fail(ctx, err)
	}
	if !sb.Captured && !found.rules && !sb.starting {
		p.awaitProxy(ctx, proxyWaitRunning)
	}
	probesErr := p.r.host.setIPs(p.uid, sb.addrs())
	if err := p.ensureRules(p.desired, found); err != nil {
		return p.fail(ctx, err)
	}
	if sb.starting {
		p.awaitProxy(ctx, proxyWaitNew)
	}
	res := p.checkProxy()
	value := pending
	switch {
	case res.state == captured && (probesErr == nil || p.annotation() == enabled):
		value = enabled
	case res.state == captured:
		res.state, res.detail = waiting, "kubelet's probes cannot reach it"
	case res.state == waiting && sb.Served && p.annotation() == enabled:
		// Peers that fell back to plaintext would fare no better until ztunnel is back.
		value = enabled
	}
	res.err = errors.Join(probesErr, p.annotate(ctx, value))
	return res
}

// ensureRules writes the rules if they are not as they should be.
func (p *pod) ensureRules(options *ambitv1.Enrollment, found existingRules) error {
	sb := p.sandbox
	var drift string
	if sb.Captured {
		var err error
		if drift, err = sb.netns.Check(options); drift == "" && err == nil {
			sb.applied, sb.loosened = options.GetAmbient(), false
			return nil
		}
	}
	if err := sb.netns.Apply(options); err != nil {
		return err
	}
	if found.istio.Present() && !p.desired.GetIstioInit() {
		if err := p.takeOver(); err != nil {
			return err
		}
	}
	switch {
	case found.startedUncaptured:
		p.repaired(&p.r.Counters.RepairedUncaptured, "CaptureRepaired", "The pod started without capture. Its traffic is captured from now on.")
	case drift != "" && !sb.loosened && proto.Equal(sb.applied, options.GetAmbient()):
		p.repaired(&p.r.Counters.RepairedRules, "CaptureRepaired", "The pod's capture rules were damaged, and have been restored: "+drift)
	}
	sb.Captured, sb.applied, sb.loosened, p.wasOutside = true, options.GetAmbient(), false, false
	return nil
}

func (p *pod) takeOver() error {
	left, err := p.sandbox.netns.RemoveIstio()
	if err != nil {
		return err
	}
	p.r.host.takeOver()
	p.r.Counters.Takeovers.Add(1)
	p.r.Log.Info("took a pod over from istio-cni", "namespace", p.desired.GetNamespace(), "pod", p.desired.GetName(), "legacy_chains_left", left.IptablesLegacy)
	return nil
}

// fail removes the annotation of a pod whose rules cannot be written. One that was
// captured gets a retry first.
func (p *pod) fail(ctx context.Context, err error) result {
	if p.failures > 0 || !p.sandbox.Captured {
		p.warn("CaptureFailed", fmt.Sprintf("The pod's traffic cannot be captured: %v", err))
		err = errors.Join(err, p.annotate(ctx, ""))
	}
	return result{state: broken, err: err}
}

// withoutSandbox gives a sandbox one period to turn up before it removes the annotation.
func (p *pod) withoutSandbox(ctx context.Context) result {
	res := result{state: notCaptured, detail: "it has no sandbox on the node"}
	running := p.endedAt.IsZero() && len(p.desired.GetIps()) > 0
	// The status of a pod that has only just started has no IP yet.
	if running || p.endedAt.IsZero() && p.annotation() != "" {
		res.err = p.keepProxy()
	}
	if time.Since(p.missingSince) < p.r.Resync || p.onlyFromRecord() {
		return res
	}
	if running {
		res.state, res.detail = broken, "it has an IP, but no process on the node leads to its network namespace"
		p.warn("CaptureFailed", "The pod's traffic cannot be captured: "+res.detail+". Restart the pod.")
	}
	res.err = errors.Join(res.err, p.annotate(ctx, ""))
	return res
}
