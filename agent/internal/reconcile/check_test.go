package reconcile_test

import (
	"errors"
	"testing"

	"github.com/ambit-mesh/ambit/agent/internal/cni"
)

func TestCheckPassesForACapturedPodWhateverIsDown(t *testing.T) {
	for name, fault := range map[string]func(*node, *pod){
		"ztunnel":                 func(n *node, _ *pod) { n.setZtunnel(absent) },
		"ztunnel refuses the pod": func(n *node, _ *pod) { n.setZtunnel(refusing) },
		"the annotation": func(n *node, p *pod) {
			set(n, &n.apiErr, errAPIDown)
			p.edit(annotated(""))
		},
		"all that could name the pod": func(n *node, _ *pod) {
			n.stop()
			clear(n.records)
			n.serverDown, n.apiErr = true, errAPIDown
			n.start()
		},
		"the records and /proc": func(n *node, _ *pod) {
			n.stop()
			clear(n.records)
			n.procErr = errors.New("no /proc")
			n.start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(_ *testing.T, n *node) {
				n.start()
				p := n.schedule("web", ambient).start()
				fault(n, p)
				p.mustCall(cni.Check)
			})
		})
	}
}

func TestCheckFailsForAPodThatIsKnownToBeUncaptured(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.start()
		p := n.schedule("web", ambient).start()
		set(n, &p.rules, nil)
		set(n, &p.applyErr, errors.New("no memory"))
		wantError(t, p.call(cni.Check), "no memory")
		wantError(t, n.schedule("sandboxed", outside).start().edit(refused).call(cni.Check), "sandboxed")
	})
}
