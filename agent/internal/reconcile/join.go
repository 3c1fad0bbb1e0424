package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// proxyFirst is how long a running pod's rules wait for its proxy.
const proxyFirst = time.Second

// join reconciles a pod that should be captured.
func (p *pod) join(ctx context.Context) outcome {
	if err := p.locate(); err != nil {
		return p.unexamined(err)
	}
	b := p.box
	if b == nil {
		return p.withoutSandbox(ctx)
	}
	if !b.hasSidecar() && p.want.GetMode() != ambient && p.want.GetMode() != sidecar {
		return p.leave(ctx) // the sandbox with the sidecar was replaced
	}
	var found prior
	if !b.Captured {
		var err error
		if found, err = p.inspect(); err != nil {
			return p.unexamined(err)
		}
		if found.slipped && !p.repairsInPlace() {
			return p.repairOtherwise(ctx)
		}
		// Rules that were there, not the annotation alone, let it stand until ztunnel connects.
		b.Served = b.Served || found.rules && p.annotation() == enabled
	}
	if b.hasSidecar() || p.want.GetMode() == sidecar {
		return p.joinSidecar(ctx, found)
	}
	return p.joinAmbient(ctx, found)
}

// unexamined leaves the pod as it is, since the fault may be the agent's alone.
func (p *pod) unexamined(err error) outcome {
	if p.failures > 0 {
		p.warn("CaptureFailed", fmt.Sprintf("The agent cannot tell whether the pod's traffic is captured: %v", err))
	}
	return outcome{state: broken, detail: "its sandbox cannot be examined", err: errors.Join(err, p.spare())}
}

func (p *pod) joinSidecar(ctx context.Context, found prior) outcome {
	options := p.box.sidecar
	if options == nil {
		options = p.want.GetSidecar()
	}
	if p.declared != "" { // it was ambient until now
		if err := p.annotate(ctx, ""); err != nil {
			return outcome{state: captured, detail: "it is changing from ztunnel to its sidecar", err: err}
		}
		p.withdraw()
	}
	if err := p.mendRules(&ambitv1.Enrollment{Redirect: &ambitv1.Enrollment_Sidecar{Sidecar: options}}, found); err != nil {
		return p.fail(ctx, err)
	}
	p.box.sidecar = options
	return outcome{state: captured, detail: "its traffic goes to its sidecar", err: p.annotate(ctx, "")}
}

// joinAmbient starts the proxy, then sends traffic to it, and only then tells peers.
func (p *pod) joinAmbient(ctx context.Context, found prior) outcome {
	b := p.box
	if err := p.declare(b.netns); err != nil {
		return p.fail(ctx, err)
	}
	if !b.Captured && !found.rules && !b.starting {
		p.awaitProxy(ctx, proxyFirst)
	}
	probesErr := p.r.host.claim(p.uid, b.addrs())
	if err := p.mendRules(p.want, found); err != nil {
		return p.fail(ctx, err)
	}
	if b.starting {
		p.awaitProxy(ctx, proxyAtStart)
	}
	o := p.checkProxy()
	value := pending
	switch {
	case o.state == captured && (probesErr == nil || p.annotation() == enabled):
		value = enabled
	case o.state == captured:
		o.state, o.detail = waiting, "kubelet's probes cannot reach it"
	case o.state == waiting && b.Served && p.annotation() == enabled:
		// Peers that fell back to plaintext would fare no better until ztunnel is back.
		value = enabled
	}
	o.err = errors.Join(probesErr, p.annotate(ctx, value))
	return o
}

// mendRules writes the rules if they are not as they should be.
func (p *pod) mendRules(options *ambitv1.Enrollment, found prior) error {
	b := p.box
	var drift string
	if b.Captured {
		var err error
		if drift, err = b.netns.Check(options); drift == "" && err == nil {
			b.applied = options.GetAmbient()
			return nil
		}
	}
	if err := b.netns.Apply(options); err != nil {
		return err
	}
	if found.istio.Present() && !p.want.GetIstioInit() {
		if err := p.takeOver(); err != nil {
			return err
		}
	}
	switch {
	case found.slipped:
		p.repaired(&p.r.Counters.RepairedUncaptured, "CaptureRepaired", "The pod started without capture. Its traffic is captured from now on.")
	case drift != "" && proto.Equal(b.applied, options.GetAmbient()):
		p.repaired(&p.r.Counters.RepairedRules, "CaptureRepaired", "The pod's capture rules were damaged, and have been restored: "+drift)
	}
	b.Captured, b.applied, p.wasOutside = true, options.GetAmbient(), false
	return nil
}

func (p *pod) takeOver() error {
	left, err := p.box.netns.RemoveIstio()
	if err != nil {
		return err
	}
	p.r.host.takeOver()
	p.r.Counters.Takeovers.Add(1)
	p.r.Log.Info("took a pod over from istio-cni", "namespace", p.want.GetNamespace(), "pod", p.want.GetName(), "legacy_chains_left", left.IptablesLegacy)
	return nil
}

// fail stops advertising a pod whose capture cannot be mended. One that was
// captured gets a second try first.
func (p *pod) fail(ctx context.Context, err error) outcome {
	if p.failures > 0 || !p.box.Captured {
		p.warn("CaptureFailed", fmt.Sprintf("The pod's traffic cannot be captured: %v", err))
		err = errors.Join(err, p.annotate(ctx, ""))
	}
	return outcome{state: broken, err: err}
}

// withoutSandbox gives a sandbox one period to turn up before it stops advertising the pod.
func (p *pod) withoutSandbox(ctx context.Context) outcome {
	o := outcome{state: notCaptured, detail: "it has no sandbox on the node"}
	running := p.ended.IsZero() && len(p.want.GetIps()) > 0
	// The status of a pod that has only just started has no IP yet.
	if running || p.ended.IsZero() && p.annotation() != "" {
		o.err = p.spare()
	}
	if time.Since(p.missing) < p.r.Resync || p.recalled() {
		return o
	}
	if running {
		o.state, o.detail = broken, "it has an IP, but no process on the node leads to its network namespace"
		p.warn("CaptureFailed", "The pod's traffic cannot be captured: "+o.detail+". Restart the pod.")
	}
	o.err = errors.Join(o.err, p.annotate(ctx, ""))
	return o
}
