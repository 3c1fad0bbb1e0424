package reconcile_test

import (
	"errors"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/capture"
	"github.com/ambit-mesh/ambit/agent/internal/cni"
	"github.com/ambit-mesh/ambit/agent/internal/reconcile"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

func TestDamagedRulesAreRestoredWithinAPeriod(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.start()
		p := n.schedule("web", ambient).start()
		for range 3 {
			set(n, &p.damaged, true)
			elapse(period)
			p.wantEffects("write rules")
		}
		wantCount(t, &n.r.Counters.RepairedRules, 3)
		p.wantEvents("CaptureRepaired") // one a minute

		wantCount(t, &n.r.Counters.RepairedHost, 0)
		set(n, &n.probes, map[string][]netip.Addr{})
		elapse(period)
		wantCount(t, &n.r.Counters.RepairedHost, 1)
		if got := get(n, &n.probes)["web"]; !slices.Equal(got, []netip.Addr{p.ip}) {
			t.Errorf("the probe rule has %v, want %v", got, p.ip)
		}
	})
}

func TestRulesThatCannotBeRestoredCostTheAnnotationAtTheSecondTry(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.start()
		p := n.schedule("web", ambient).start()
		set(n, &p.applyErr, errors.New("no memory"))
		set(n, &p.damaged, true)
		elapse(longTime)
		if e := p.takeEffects(); e[1].what != "write rules fails" || e[2].what != "remove annotation" {
			t.Errorf("the first effects are %v", e[:3])
		}
		p.wantState("AMBIENT BROKEN")
		p.wantEvents("CaptureFailed")
		// The backoff is never longer than a period.
		set(n, &p.applyErr, nil)
		elapse(period)
		p.wantEffects("write rules", "annotate enabled")
	})
}

func TestPodThatStartedUncaptured(t *testing.T) {
	for _, c := range []struct {
		repair       reconcile.Repair
		effects      []string
		event, state string
		repairs      int64
	}{
		{reconcile.RepairInPlace, joining[:4], "CaptureRepaired", "AMBIENT CAPTURED", 1},
		{reconcile.RepairLabel, []string{"remove annotation", "label"}, "LabelBrokenPod", "AMBIENT BROKEN", 1},
		{reconcile.RepairDelete, []string{"remove annotation", "delete pod"}, "DeleteBrokenPod", "AMBIENT BROKEN", 1},
		{reconcile.RepairOff, []string{"remove annotation"}, "CaptureFailed", "AMBIENT BROKEN", 0},
	} {
		t.Run(string(c.repair), func(t *testing.T) {
			run(t, func(t *testing.T, n *node) {
				n.opts.Repair = c.repair
				p := n.schedule("web", ambient, annotated("enabled")).startWithoutPlugin()
				wasOutside := n.schedule("was-outside", outside).startWithoutPlugin()
				n.start()
				wasOutside.edit(ambient)
				elapse(longTime)
				p.wantEffects(c.effects...)
				p.wantEvents(c.event)
				p.wantState(c.state)
				wasOutside.wantEffects(joining...)
				wasOutside.wantEvents()
				wantCount(t, &n.r.Counters.RepairedUncaptured, c.repairs)
			})
		})
	}
}

func TestSandboxThatMayBeInTheCNIChainIsNotDeletedForAPeriod(t *testing.T) {
	run(t, func(_ *testing.T, n *node) {
		n.opts.Repair = reconcile.RepairDelete
		oldIP := func(e *ambitv1.Enrollment) { e.Ips = []string{"10.9.9.9"} }
		arrives, never := n.schedule("arrives", ambient, oldIP).newSandbox(), n.schedule("never", ambient, oldIP).newSandbox()
		n.start()
		elapse(period - 2*moment)
		never.wantEffects()
		arrives.mustCall(cni.Add)
		elapse(longTime)
		arrives.wantEffects(adding...)
		never.wantEffects("delete pod")
	})
}

func TestSandboxThatCannotBeExaminedIsLeftAsItIs(t *testing.T) {
	run(t, func(_ *testing.T, n *node) {
		n.opts.Repair, n.procErr = reconcile.RepairDelete, errors.New("no /proc")
		p := n.schedule("web", ambient, annotated("enabled")).startWithoutPlugin()
		n.start()
		elapse(longTime)
		p.wantEffects("ZDS keep")
		p.wantState("AMBIENT BROKEN")
		p.wantEvents("CaptureFailed")
	})
}

func TestLostProxyIsSentAgainAndThenRestarted(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.start()
		p := n.schedule("web", ambient).start()
		set(n, &p.listening, false)
		elapse(longTime)
		effects := p.wantEffects("ZDS resend", "ZDS restart")
		wantGap(t, effects, 0, period)
		wantCount(t, &n.r.Counters.RepairedProxy, 1)
		p.wantEvents("CaptureRepaired")
		p.wantState("AMBIENT CAPTURED")
	})
}

func TestProxyThatCannotComeBackIsRestartedEverMoreRarely(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.start()
		p := n.schedule("web", ambient).start()
		set(n, &p.portTaken, true)
		set(n, &p.listening, false)
		elapse(9 * period)
		effects := p.wantEffects("ZDS resend", "ZDS restart", "annotate pending", "ZDS restart", "ZDS restart")
		wantGap(t, effects, 3, 4*period)
		p.wantState("AMBIENT BROKEN")
		p.wantEvents("CaptureFailed")
	})
}

func TestAnnotationOutlastsAnAbsentZtunnelButNotOneThatFails(t *testing.T) {
	run(t, func(_ *testing.T, n *node) {
		n.start()
		p := n.schedule("web", ambient).start()
		n.setZtunnel(absent)
		p.wantState("AMBIENT PENDING")
		elapse(longTime)
		p.wantEffects()

		n.setZtunnel(silent)
		elapse(29 * time.Second)
		p.wantEffects()
		elapse(3 * period)
		p.wantEffects("annotate pending")
		n.setZtunnel(acking)
		p.wantEffects("ztunnel ACKs", "annotate enabled")

		n.setZtunnel(refusing)
		p.wantEffects("annotate pending")
		p.wantEvents("CaptureFailed")
	})
}

var (
	istioNftables = capture.Istio{Nftables: []string{"inet istio-ambient-nat"}}
	istioLegacy   = capture.Istio{IptablesLegacy: []string{"ip nat ISTIO_PRERT"}}
)

func TestTakeoverWritesOurRulesBeforeItRemovesIstios(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.opts.Repair, n.ztunnel = reconcile.RepairDelete, absent
		p := n.schedule("web", ambient, annotated("enabled")).startWithoutPlugin()
		left := n.schedule("left", outside, annotated("enabled")).startWithoutPlugin()
		withInit := n.schedule("with-init", sidecar, func(e *ambitv1.Enrollment) { e.IstioInit = true }).startWithoutPlugin()
		p.istio, left.istio, withInit.istio, n.host.istio = istioNftables, istioNftables, istioNftables, istioNftables
		n.start()
		n.wantSnapshot("left", "web")
		elapse(longTime)
		p.wantEffects("ZDS add", "add probe rule", "write rules", "remove Istio's rules")
		left.wantEffects("ZDS keep", "remove annotation", "remove Istio's rules", "ZDS delete")
		withInit.wantEffects("write rules")
		(&pod{n: n, name: theHost}).wantEffects("remove Istio's rules")

		// istio-cni is back, to take the node over in its turn.
		set(n, &p.istio, istioNftables)
		elapse(longTime)
		p.wantEffects()
		wantCount(t, &n.r.Counters.Takeovers, 1)
	})
}

func TestPodWithLegacyRulesKeepsItsProxyAfterLeaving(t *testing.T) {
	run(t, func(_ *testing.T, n *node) {
		p := n.schedule("web", ambient, annotated("enabled")).startWithoutPlugin()
		p.istio = istioLegacy
		n.start()
		p.takeEffects()
		p.edit(outside)
		elapse(longTime)
		p.wantEffects(leaving[:4]...)
		p.wantEvents("RestartNeeded")
		n.start()
		elapse(longTime)
		n.wantSnapshot("web")
		p.wantEffects("ZDS add", "ztunnel ACKs")
	})
}
