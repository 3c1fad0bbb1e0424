package reconcile_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/cni"
	"github.com/ambit-mesh/ambit/agent/internal/kube"
	"github.com/ambit-mesh/ambit/agent/internal/reconcile"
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

		// The server has never reported the annotation, which must still go first.
		p.edit(outside)
		elapse(longTime)
		p.wantEffects(leaving...)
	})
}

func TestUnverifiedPodDoesNotStart(t *testing.T) {
	run(t, func(_ *testing.T, n *node) {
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
	})
}

// labelledLate returns a pod that was verified to be outside the mesh, and has
// become ambient without the server's knowledge.
func labelledLate(n *node) *pod {
	n.start()
	p := n.schedule("web", outside)
	n.wantOutside("web")
	n.setServer(&n.serverFrozen, true)
	return p.edit(ambient)
}

func TestAddWaitsForASlowAPIServer(t *testing.T) {
	run(t, func(_ *testing.T, n *node) {
		p := labelledLate(n)
		set(n, &n.readDelay, 4*time.Second)
		p.newSandbox().mustCall(cni.Add)
		p.wantEffects(adding...)
	})
}

func TestVerifiedPodDoesNotStartUnlessAReachableAPIServerAnswers(t *testing.T) {
	for _, err := range []error{errors.New("read the pod: too many requests"), errors.New("read the namespace: EOF"), context.DeadlineExceeded} {
		run(t, func(_ *testing.T, n *node) {
			p := labelledLate(n)
			set(n, &n.apiErr, err)
			p.wantAddToFail(err.Error())
			elapse(moment)
			n.wantOutside()
			set(n, &n.apiErr, nil)
			elapse(period)
			p.wantState("AMBIENT NOT_CAPTURED")
		})
	}
}

func TestPodThatStartedWithoutTheAPIServerIsVerifiedAgain(t *testing.T) {
	for name, serverDown := range map[string]bool{"the server lags": false, "the server is down": true} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, n *node) {
				n.opts.Repair = reconcile.RepairDelete
				p := labelledLate(n)
				n.setServer(&n.serverDown, serverDown)
				set(n, &n.apiErr, errAPIDown)
				p.start()
				elapse(longTime)
				p.wantEffects()
				n.wantOutside("web")
				set(n, &n.apiErr, nil)
				elapse(period + moment)
				p.wantEffects(joining...)
				n.wantOutside()
				wantCount(t, &n.r.Counters.RepairedUncaptured, 0)
			})
		})
	}
}

func TestMeshPodWaitsTwoSecondsForTheAPIServerWhileTheServerIsDown(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.start()
		p := n.schedule("web", sidecar)
		n.setServer(&n.serverDown, true)
		set(n, &n.readDelay, time.Hour)
		start := time.Now()
		if p.newSandbox().mustCall(cni.Add); time.Since(start) != 2*time.Second {
			t.Errorf("ADD took %v, want 2s", time.Since(start))
		}
		p.wantEffects("write rules")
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
		elapse(7 * period) // it is read every sixth period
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
