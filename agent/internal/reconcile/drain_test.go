package reconcile_test

import (
	"errors"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/capture"
	"github.com/ambit-mesh/ambit/agent/internal/state"
)

func TestProxyStaysWhileItIsInUse(t *testing.T) {
	for name, use := range map[string]func(i int) capture.Use{
		"an open connection":          func(int) capture.Use { return capture.Use{Open: true} },
		"a caller that has not heard": func(i int) capture.Use { return capture.Use{Made: uint64(i + 1)} },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, n *node) {
				n.start()
				brief, endless := n.schedule("brief", ambient).start().edit(outside), n.schedule("endless", ambient).start().edit(outside)
				for i := range 360 {
					if set(n, &endless.use, use(i)); i < 60 {
						set(n, &brief.use, use(i))
					} else if i == 60 {
						brief.wantEffects(leaving[:3]...)
						set(n, &brief.use, capture.Use{Made: use(i).Made})
					} else if i == 70 {
						brief.wantEffects(leaving[3:]...)
					}
					elapse(time.Second)
				}
				wantGap(t, endless.wantEffects(leaving...), 2, 5*time.Minute)
			})
		})
	}
}

func TestInboundClosesAgainIfTheAnnotationStays(t *testing.T) {
	run(t, func(_ *testing.T, n *node) {
		n.start()
		p := n.schedule("web", ambient).start()
		set(n, &n.writeErr, errors.New("etcd is full"))
		p.edit(outside)
		elapse(longTime)
		p.wantEffects("open inbound", "write rules")
		p.wantEvents()
		set(n, &n.writeErr, nil)
		elapse(longTime)
		p.wantEffects(append([]string{"remove annotation", "open inbound"}, leaving[2:]...)...)
	})
}

func TestNothingOpensUntilLeavingIsVerified(t *testing.T) {
	run(t, func(_ *testing.T, n *node) {
		n.start()
		p := n.schedule("web", ambient).start()
		set(n, &n.apiErr, errors.New("forbidden"))
		p.edit(outside, annotated(""))
		elapse(longTime)
		p.wantEffects()

		// The next agent knows the options, though the pod's Enrollment has none.
		n.stop()
		set(n, &p.damaged, true)
		n.start()
		p.wantEffects("ZDS add", "write rules", "ztunnel ACKs")
	})
}

func TestLeavingGoesOnAfterARestart(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.start()
		p := n.schedule("web", ambient).start().edit(outside)
		p.wantEffects(leaving[:2]...)
		n.start()
		elapse(longTime)
		wantGap(t, p.wantEffects(append([]string{"ZDS add", "ztunnel ACKs"}, leaving[2:]...)...), 1, 10*time.Second-latency)
	})
}

func TestPodWithNoRecordDrainsAtOnceAndKeepsItsProxy(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.start()
		p := n.schedule("web", ambient).start()
		n.stop()
		p.edit(outside)
		set(n, &n.records, map[string]*state.Pod{})
		n.start()
		elapse(longTime)
		effects := p.wantEffects("ZDS add", "remove annotation", "drain", "ztunnel ACKs", "remove rules", "ZDS delete", "remove probe rule")
		wantGap(t, effects, 3, 12*time.Second)
	})
}

func TestPodWithNoProxyLeavesInASecond(t *testing.T) {
	run(t, func(t *testing.T, n *node) {
		n.start()
		p := n.schedule("web", ambient).start()
		n.setZtunnel(absent)
		set(n, &p.listening, false)
		p.edit(outside)
		elapse(longTime)
		wantGap(t, p.wantEffects(append([]string{"open inbound", "remove annotation"}, leaving[3:]...)...), 1, latency+time.Second)
	})
}
