package reconcile_test

import (
	"errors"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/reconcile"
	"github.com/ambit-mesh/ambit/agent/internal/state"
)

func TestRestartChangesNothing(t *testing.T) {
	for name, records := range map[string]bool{"with records": true, "without records": false} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, n *node) {
				n.opts.Repair = reconcile.RepairDelete
				n.start()
				p, withSidecar, other := n.schedule("web", ambient).start(), n.schedule("sidecar", sidecar).start(), n.schedule("other", outside).start()
				n.setZtunnel(absent)
				if n.stop(); !records {
					set(n, &n.records, map[string]*state.Pod{})
				}
				n.start()
				n.wantSnapshot("web")
				if err := n.r.Ready(); err != nil {
					t.Errorf("without ztunnel, Ready = %v", err)
				}
				elapse(longTime)
				n.setZtunnel(acking)
				if records {
					p.wantEffects("ZDS add", "ztunnel ACKs")
					withSidecar.wantEffects()
				} else {
					p.wantEffects("ZDS add", "write rules", "ztunnel ACKs")
					withSidecar.wantEffects("write rules")
				}
				other.wantEffects()
				p.wantEvents()
				n.wantOutside("other")
			})
		})
	}
}

func TestRestartWithoutTheServerServesTheRecordsAndSendsNoSnapshot(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.start()
		p, other := n.schedule("web", ambient).start(), n.schedule("other", outside)
		n.setServer(&n.serverDown, true)
		set(n, &n.apiErr, errAPIDown)
		n.start()
		p.wantEffects() // it waits a little for the server
		elapse(longTime)
		p.wantEffects("ZDS add", "ztunnel ACKs")
		other.start()
		wantError(t, n.r.Ready(), "has not yet listed")
		if got := get(n, &n.snapshot); got != nil {
			t.Errorf("ztunnel was told that %q are all the pods", got)
		}
		n.setServer(&n.serverDown, false)
		n.wantSnapshot("web")
	})
}

func TestAgentThatKnowsNoPodSendsNoSnapshotWithoutTheServer(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.serverDown = true
		n.start()
		if elapse(longTime); get(n, &n.snapshot) != nil {
			t.Error("ztunnel was told that the node has no pods")
		}
		n.setServer(&n.serverDown, false)
		n.wantSnapshot()
	})
}

func TestPodThatLeftWhileTheAgentWasDownLeavesInOrder(t *testing.T) {
	run(t, func(_ *testing.T, n *node) {
		n.start()
		p := n.schedule("web", ambient).start()
		n.stop()
		p.edit(outside)
		n.start()
		n.wantSnapshot("web")
		p.wantEffects("ZDS add", "open inbound", "remove annotation", "ztunnel ACKs")
		elapse(longTime)
		p.wantEffects(leaving[2:]...)
	})
}

func TestRecordIsNotTakenForANewNamespaceWithTheSameInode(t *testing.T) {
	for name, change := range map[string]func(*node, *state.Pod){
		"after a reboot": func(n *node, _ *state.Pod) { n.bootID = "second" },
		"by its cookie":  func(_ *node, record *state.Pod) { record.Sandbox.Cookie = 99 },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, n *node) {
				n.start()
				p := n.schedule("web", ambient).start()
				n.stop()
				change(n, p.storedRecord())
				set(n, &p.rules, nil)
				n.start()
				p.wantEffects("ZDS add", "ztunnel ACKs", "write rules")
				wantCount(t, &n.r.Counters.RepairedUncaptured, 1)
			})
		})
	}
}

func TestUnreadableRecordsAreKeptAndTheirPodsStayCaptured(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.start()
		listed, unlisted := n.schedule("listed", ambient).start(), n.schedule("unlisted", ambient).start()
		withSidecar := n.schedule("sidecar", sidecar).start()
		n.stop()
		withSidecar.edit(refused) // only its record says that its rules are to stay
		unlisted.deleteObject()
		before := map[*pod]*state.Pod{listed: listed.storedRecord(), unlisted: unlisted.storedRecord(), withSidecar: withSidecar.storedRecord()}
		set(n, &n.recordErr, errors.New("input/output error"))
		n.start()
		elapse(longTime)
		n.wantSnapshot("listed", "unlisted")
		listed.wantEffects("ZDS add", "write rules", "ztunnel ACKs")
		unlisted.wantEffects("ZDS keep")
		withSidecar.wantEffects()
		withSidecar.wantEvents("RecordUnreadable")
		for p, record := range before {
			if p.storedRecord() != record {
				t.Errorf("the record of %s was written or removed", p.name)
			}
		}

		set(n, &n.recordErr, nil)
		set(n, &withSidecar.damaged, true)
		elapse(period)
		withSidecar.wantEffects("write rules")
		unlisted.wantEffects("ZDS delete")
	})
}

func TestUnreadableOutsideListIsKeptUntilTheServerListsThePods(t *testing.T) {
	run(t, func(_ *testing.T, n *node) {
		n.outside, n.recordErr, n.serverDown = []state.Name{{Name: "old"}}, errors.New("input/output error"), true
		n.start()
		n.schedule("new", outside).start()
		elapse(longTime)
		n.wantOutside("old")
		n.setServer(&n.serverDown, false)
		n.wantOutside("new")
	})
}

func TestCleanup(t *testing.T) {
	for _, c := range []struct {
		name     string
		handBack bool
		apiErr   error
		// failure is "" if the ambient pod without Istio's rules leaves the mesh.
		failure string
	}{
		{name: "uninstall"},
		{name: "no API server", apiErr: errAPIDown, failure: "shop/ours stays as it is: " + errAPIDown.Error()},
		{name: "hand-back", handBack: true, failure: "shop/ours stays as it is: istio-cni has not written"},
	} {
		t.Run(c.name, func(t *testing.T) {
			run(t, func(t *testing.T, n *node) {
				n.start()
				ours, theirs := n.schedule("ours", ambient).start(), n.schedule("theirs", ambient).start()
				withSidecar, host := n.schedule("sidecar", sidecar).start(), &pod{n: n, name: theHost}
				n.stop()
				theirs.istio, n.apiErr = istioNftables, c.apiErr
				r := reconcile.New(n.opts)
				defer r.Close()
				err := r.Cleanup(t.Context(), c.handBack)
				theirs.wantEffects("remove rules")
				withSidecar.wantEffects()
				if c.failure != "" {
					wantError(t, err, c.failure)
					ours.wantEffects()
					host.wantEffects()
					return
				}
				if err != nil || len(n.records) > 0 {
					t.Errorf("Cleanup = %v, and leaves the records %v", err, n.records)
				}
				wantGap(t, ours.wantEffects("open inbound", "remove annotation", "remove rules"), 1, 2*time.Second)
				host.wantEffects("remove probe table")
			})
		})
	}
}
