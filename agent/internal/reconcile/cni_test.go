package reconcile_test

import (
	"errors"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/cni"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

var adding = []string{"ZDS add", "add probe rule", "write rules", "ztunnel ACKs", "annotate enabled"}

func TestAddReturnsOnceCapturedAndDelReleases(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.start()
		p := n.schedule("web", ambient).newSandbox()
		p.mustCall(cni.Add)
		p.wantEffects(adding...)
		p.mustCall(cni.Add)
		p.mustCall(cni.Check)
		p.reportIP()
		elapse(longTime)
		p.wantEffects()
		p.wantEvents()
		wantCount(t, &n.r.Counters.APIDecisions, 0)

		// The rules stay, and the sandbox's lingering process does not bring it back.
		p.mustCall(cni.Del)
		p.mustCall(cni.Del)
		elapse(moment)
		p.wantEffects("ZDS delete", "remove probe rule")
		if p.storedRecord() != nil || get(n, &p.handles) != 0 {
			t.Error("a record or a handle is left")
		}
		elapse(2 * period)
		p.wantEffects("remove annotation")
		p.deleteObject()
		p.wantState("")
	})
}

func TestAddFailsUnlessThePodIsCaptured(t *testing.T) {
	for _, c := range []struct {
		name, text string
		breakNode  func(*node)
		takes      time.Duration
	}{
		{"no ztunnel", "no ztunnel", func(n *node) { n.setZtunnel(absent) }, 0},
		{"ztunnel is silent", "not yet acknowledged", func(n *node) { n.setZtunnel(silent) }, 5 * time.Second},
		{"ztunnel refuses", "refused the pod", func(n *node) { n.setZtunnel(refusing) }, 0},
		{"no API server", errAPIDown.Error(), func(n *node) { set(n, &n.apiErr, errAPIDown) }, latency},
		{"no probe rule", "no nftables", func(n *node) { set(n, &n.probesErr, errors.New("no nftables")) }, latency},
	} {
		t.Run(c.name, func(t *testing.T) {
			run(t, func(t *testing.T, n *node) {
				n.start()
				p, other := n.schedule("web", ambient), n.schedule("other", outside)
				c.breakNode(n)
				start := time.Now()
				if refusal := p.wantAddToFail(c.text); refusal || time.Since(start) != c.takes {
					t.Errorf("after %v, refusal = %v; want false after %v", time.Since(start), refusal, c.takes)
				}
				wantCount(t, &n.r.Counters.Delayed, 1)
				other.start()
			})
		})
	}
}

func TestRefusedPod(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.start()
		p := n.schedule("new", refused)
		if !p.wantAddToFail("sandboxed") {
			t.Error("the error is not a refusal")
		}
		running := n.schedule("running", outside).start().edit(refused)
		elapse(longTime)
		p.wantEffects()
		p.wantEvents()
		running.wantEffects()
		running.wantEvents("CaptureRefused")
	})
}

func TestExcludedNamespaceNeedsNothing(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.serverDown, n.apiErr = true, errAPIDown
		n.start()
		if err := n.r.Handle(t.Context(), cni.Request{Command: cni.Add, Namespace: "kube-system", Name: "dns"}); err != nil {
			t.Error(err)
		}
	})
}

func TestEarlierSandboxDoesNotDisplaceItsSuccessor(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.start()
		p := n.schedule("web", ambient).start()
		earlier := *p
		p.newSandbox().mustCall(cni.Add)
		p.wantEffects("ZDS delete", "remove probe rule", "ZDS add", "add probe rule", "write rules", "ztunnel ACKs")
		// The status still has the earlier one's IP, and that one still runs.
		elapse(longTime)
		wantError(t, earlier.call(cni.Check), "another sandbox")
		earlier.mustCall(cni.Del)
		p.reportIP()
		elapse(longTime)
		p.wantEffects()
		p.wantState("AMBIENT CAPTURED")
	})
}

func TestGCReleasesOnlyWhatItsNetworkDoesNotList(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.start()
		valid, stale := n.schedule("valid", ambient).start(), n.schedule("stale", ambient).start()
		for _, req := range []cni.Request{{Network: "another"}, {Network: "pods", Valid: []cni.Attachment{valid.attachment()}}} {
			stale.wantEffects()
			req.Command = cni.GC
			if err := n.r.Handle(t.Context(), req); err != nil {
				t.Fatal(err)
			}
		}
		valid.wantEffects()
		stale.wantEffects("ZDS delete", "remove probe rule")
	})
}

func TestPodDeletedByForceKeepsItsRules(t *testing.T) {
	run(t, func(_ *testing.T, n *node) {
		n.start()
		p := n.schedule("web", ambient).start()
		p.deleteObject()
		elapse(longTime)
		p.wantEffects("ZDS delete", "remove probe rule")
		p.wantState("")
	})
}

func TestStaticPodOutlivesItsMirrorPod(t *testing.T) {
	run(t, func(_ *testing.T, n *node) {
		mirror := func(uid string) func(*ambitv1.Enrollment) {
			return func(e *ambitv1.Enrollment) { e.Uid, e.StaticUid = uid, "static" }
		}
		n.start()
		p := n.schedule("static", ambient, mirror("first")).start()
		first, second := &pod{n: n, name: "first"}, &pod{n: n, name: "second"} // ztunnel knows the mirror pod's UID
		first.wantEffects("ZDS add", "ztunnel ACKs")
		p.deleteObject()
		elapse(longTime)
		first.wantEffects()

		n.schedule("static", ambient, mirror("second"))
		first.wantEffects("ZDS delete")
		second.wantEffects("ZDS add", "ztunnel ACKs")
		p.takeEffects()

		// Anyone can claim to be its mirror pod.
		n.schedule("impostor", outside, mirror("third")).wantState("NONE NOT_CAPTURED")
		elapse(longTime)
		p.wantEffects()
		second.wantEffects()
		p.wantState("AMBIENT CAPTURED")
	})
}
