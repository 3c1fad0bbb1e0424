package reconcile_test

import (
	"errors"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/cni"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

var (
	joining = []string{"ZDS add", "ztunnel ACKs", "add probe rule", "write rules", "annotate enabled"}
	leaving = []string{"open inbound", "remove annotation", "drain", "remove rules", "ZDS delete", "remove probe rule"}
)

func TestRunningPodJoinsProxyFirstAndLeavesProxyLast(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.start()
		p := n.schedule("web", outside).start()
		n.wantOutside("web")
		p.edit(ambient).wantEffects(joining...)
		p.wantState("AMBIENT CAPTURED")
		n.wantOutside()
		elapse(longTime)
		p.wantEffects()

		p.edit(func(e *ambitv1.Enrollment) { e.GetAmbient().DnsCapture = true }).wantEffects("write rules")

		p.edit(outside).wantState("NONE CAPTURED")
		elapse(longTime)
		effects := p.wantEffects(leaving...)
		wantGap(t, effects, 1, latency+10*time.Second)
		wantGap(t, effects, 2, 2*time.Second)
		p.wantState("NONE NOT_CAPTURED")
		p.wantEvents()
		n.wantOutside("web")
		if handles := get(n, &p.handles); handles != 0 {
			t.Errorf("%d handles are held for a pod outside the mesh", handles)
		}
	})
}

func TestRulesWaitOneSecondForASilentZtunnel(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.ztunnel = silent
		n.start()
		p := n.schedule("web", outside).start().edit(ambient)
		elapse(longTime)
		wantGap(t, p.wantEffects("ZDS add", "add probe rule", "write rules", "annotate pending"), 0, time.Second)
		p.wantState("AMBIENT PENDING")
		n.setZtunnel(acking)
		p.wantEffects("ztunnel ACKs", "annotate enabled")
	})
}

func TestPodIsNotEnabledUntilProbesCanReachIt(t *testing.T) {
	run(t, func(_ *testing.T, n *node) {
		n.start()
		set(n, &n.probesErr, errors.New("no nftables"))
		p := n.schedule("web", outside).start().edit(ambient)
		elapse(longTime)
		p.wantEffects("ZDS add", "ztunnel ACKs", "write rules", "annotate pending")
		wantError(n.t, n.r.Ready(), "no nftables")
		set(n, &n.probesErr, nil)
		elapse(period)
		p.wantEffects("add probe rule", "annotate enabled")
	})
}

func TestLeavingWaitsFiveSecondsMoreForAServerThatDoesNotReportIt(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.opts.Resync = noPeriod
		n.start()
		p := n.schedule("web", ambient).start()
		set(n, &n.apiErr, errAPIDown)
		p.edit(outside)
		n.setServer(&n.serverFrozen, true)
		set(n, &n.apiErr, nil)
		n.setServer(&n.serverDown, true)
		n.setServer(&n.serverDown, false) // a reconnection syncs every pod
		elapse(longTime)
		wantGap(t, p.wantEffects(leaving...), 1, 15*time.Second)
	})
}

func TestPodStaysCapturedWhileItsAnnotationCannotBeRemoved(t *testing.T) {
	run(t, func(_ *testing.T, n *node) {
		n.start()
		p := n.schedule("web", ambient).start()
		set(n, &n.apiErr, errAPIDown)
		for _, mode := range []func(*ambitv1.Enrollment){refused, outside} {
			p.edit(mode)
			elapse(longTime)
			p.wantEffects()
			set(n, &p.damaged, true)
			elapse(period)
			p.wantEffects("write rules")
		}
		p.wantState("NONE CAPTURED")
		n.wantOutside()
		set(n, &n.apiErr, nil)
		elapse(longTime)
		p.wantEffects(leaving...)
	})
}

func TestRejoiningWhileLeavingKeepsTheProxy(t *testing.T) {
	run(t, func(_ *testing.T, n *node) {
		n.start()
		p := n.schedule("web", ambient).start().edit(outside).edit(ambient)
		elapse(longTime)
		p.wantEffects("open inbound", "remove annotation", "write rules", "annotate enabled")
		p.wantEvents()
	})
}

func TestAnnotationIsNotProof(t *testing.T) {
	run(t, func(_ *testing.T, n *node) {
		n.ztunnel = absent
		n.start()
		forged := n.schedule("forged", outside, annotated("enabled"))
		elapse(longTime)
		forged.wantEffects("ZDS keep", "remove annotation", "ZDS delete")

		noProcess := n.schedule("no-process", ambient, annotated("enabled"), func(e *ambitv1.Enrollment) { e.Ips = []string{"10.9.9.9"} })
		noProcess.wantEffects("ZDS keep")
		elapse(2 * period)
		noProcess.wantEffects("remove annotation")
		noProcess.wantState("AMBIENT BROKEN")

		n.stop()
		noRules := n.schedule("no-rules", ambient, annotated("enabled")).startWithoutPlugin()
		n.start()
		noRules.wantEffects("ZDS add", "add probe rule", "write rules", "annotate pending")
	})
}

func TestRemovedAnnotationIsWrittenAgain(t *testing.T) {
	run(t, func(_ *testing.T, n *node) {
		n.start()
		n.schedule("web", ambient).start().edit(annotated("")).wantEffects("annotate enabled")
	})
}

func TestSidecarKeepsItsOptionsUntilItsSandboxEnds(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.start()
		p := n.schedule("web", sidecar).newSandbox()
		p.mustCall(cni.Add)
		p.reportIP().wantEffects("write rules")
		p.edit(refused).wantState("REFUSED CAPTURED")
		p.edit(sidecar, func(e *ambitv1.Enrollment) { e.GetSidecar().DnsCapture = true })
		set(n, &p.damaged, true)
		n.start()
		elapse(longTime)
		p.wantEffects("write rules")
		if get(n, &p.rules).GetSidecar().GetDnsCapture() {
			t.Error("a running sidecar got new options")
		}
		p.mustCall(cni.Del)
		if p.start(); !get(n, &p.rules).GetSidecar().GetDnsCapture() {
			t.Error("a new sandbox got the old options")
		}
	})
}

func TestFailuresAreRetriedWithBackoffAndDelayNoOtherPod(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.opts.Resync = noPeriod
		n.start()
		p := n.schedule("web", outside).start()
		set(n, &p.applyErr, errors.New("no memory"))
		p.edit(sidecar)
		n.schedule("other", outside).start().edit(ambient).wantEffects(joining...)
		elapse(3 * time.Second)
		set(n, &p.applyErr, nil)
		p.wantState("SIDECAR BROKEN")
		elapse(longTime)
		const fails = "write rules fails"
		effects := p.wantEffects(fails, fails, fails, fails, fails, fails, "write rules")
		for i := range 6 {
			wantGap(t, effects, i, 100*time.Millisecond<<i)
		}
		wantCount(t, &n.r.Counters.Failures, 6)
		p.wantEvents("CaptureFailed")
	})
}
