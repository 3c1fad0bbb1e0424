package reconcile_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/cni"
	"github.com/ambit-mesh/ambit/agent/internal/kube"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

func TestAPIServerOverridesAStaleServer(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.start()
		p := n.schedule("web", outside)
		sandboxed := n.schedule("sandboxed", ambient, func(e *ambitv1.Enrollment) { e.RuntimeClass = "gvisor" })
		n.setServer(&n.serverFrozen, true)
		sandboxed.edit(refused).wantAddToFail("sandboxed")
		p.edit(ambient).newSandbox().mustCall(cni.Add)
		p.wantEffects(adding...)
		elapse(longTime)
		p.wantEffects()
		wantCount(t, &n.r.Counters.StaleEnrollments, 1)
		n.wantOutside()

		// A new agent cannot ask the API server, and still does not believe the server.
		set(n, &n.apiErr, errAPIDown)
		n.start()
		elapse(longTime)
		p.wantEffects("ZDS add", "ztunnel ACKs")
		n.wantOutside()
		set(n, &n.apiErr, nil)
		elapse(period)
		p.wantState("AMBIENT CAPTURED")
	})
}

func TestUnverifiedPodDoesNotStart(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.start()
		set(n, &n.apiErr, errAPIDown)
		p := n.schedule("web", outside)
		p.wantAddToFail("has not confirmed")
		elapse(longTime)
		p.wantState("NONE PENDING")
		n.wantOutside()

		set(n, &n.apiErr, nil)
		elapse(period)
		p.wantState("NONE NOT_CAPTURED")
		n.wantOutside("web")

		// Once it is verified, a read that hangs leaves that answer in force.
		set(n, &n.apiHangs, true)
		start := time.Now()
		if p.newSandbox().mustCall(cni.Add); time.Since(start) != 2*time.Second {
			t.Errorf("ADD took %v, want 2s", time.Since(start))
		}
		p.wantEffects()
	})
}

func TestPodThatMayBelongInTheMeshNeitherStartsNorLeaves(t *testing.T) {
	run(t, func(_ *testing.T, n *node) {
		n.start()
		verified, running := n.schedule("verified", outside), n.schedule("running", ambient).start()
		set(n, &n.apiErr, fmt.Errorf("%w: its namespace is missing", kube.ErrUndecided))
		verified.wantAddToFail("namespace is missing")
		running.edit(outside)
		elapse(longTime)
		verified.wantEvents("CaptureUnverified")
		running.wantEffects()
		running.wantState("NONE CAPTURED")
		n.wantOutside()
	})
}

func TestWithoutTheServerNewPodsAreDecidedByTheAPIServer(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.start()
		running := n.schedule("running", ambient).start()
		n.setServer(&n.serverDown, true)
		running.edit(outside)
		p := n.schedule("web", ambient).newSandbox()
		p.mustCall(cni.Add)
		elapse(longTime)
		p.wantEffects(adding...)
		running.wantEffects()
		wantCount(t, &n.r.Counters.APIDecisions, 1)

		// It is forgotten once both its sandbox and its object are gone.
		p.mustCall(cni.Del)
		set(n, &p.gone, true)
		p.deleteObject()
		elapse(period)
		p.wantState("")

		set(n, &n.apiErr, errAPIDown)
		n.schedule("unknown", outside).wantAddToFail("has not said")
	})
}

func TestPodThatTheServerDoesNotListStaysWhileTheAPIServerHasIt(t *testing.T) {
	run(t, func(_ *testing.T, n *node) {
		n.start()
		n.setServer(&n.serverFrozen, true)
		p := n.schedule("web", ambient).start()
		elapse(longTime)
		set(n, &n.apiErr, errAPIDown)
		p.deleteObject()
		elapse(longTime)
		p.wantEffects()
		set(n, &n.apiErr, nil)
		elapse(period)
		p.wantEffects("ZDS delete", "remove probe rule")
	})
}

func TestPodThatIsGoneIsWrittenToOnce(t *testing.T) {
	run(t, func(_ *testing.T, n *node) {
		n.start()
		p := n.schedule("web", ambient).start()
		n.setServer(&n.serverDown, true)
		p.edit(func(e *ambitv1.Enrollment) { e.Uid = "a successor's" }).mustCall(cni.Del)
		set(n, &p.gone, true)
		elapse(longTime)
		p.wantEffects("ZDS delete", "remove probe rule", "remove annotation finds no pod")
	})
}
