package cli_test

import (
	"testing"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/xdstest"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

func TestStatusMergesReplicasAndAgents(t *testing.T) {
	state := ambientShop + manifest("Node", "worker-5", "", "") + podManifest("shop/cart", "worker-4", 1, "labels: {app: cart}")
	f := startFleet(t, 2, state)
	a, b := f.replicas[0], f.replicas[1]
	liveProxy(t, a, "worker-1", "")
	stuckProxy(t, b, "worker-2")
	liveProxy(t, b, "worker-3", "bad \x1b[31maddress")
	agent := xdstest.Dial(t, a.XDSAddr(), "worker-1")
	agent.Subscribe(cache.Enrollment)
	agent.Until(cache.Enrollment)
	invoke(t, "get workloads --watch --node worker-4 --server "+a.XDSAddr()).stdout.await(t, "cart")
	f.write(state + podManifest("shop/web", "worker-1", 2, "labels: {app: web}"))

	down := hangsUp(t)
	flags := f.flag + "," + down + " --agent " + fakeAgent(t, &ambitv1.ObservedPods{Node: "worker-4", Pods: []*ambitv1.ObservedPod{
		{Namespace: "shop", Name: "cart", State: ambitv1.ObservedPod_PENDING}, {Namespace: "shop", Name: "fine", State: ambitv1.ObservedPod_CAPTURED},
	}})
	want := []string{
		"worker-1 proxy ztunnel-worker-1.istio-system " + a.XDSAddr() + " acknowledged 0s <none>",
		"worker-1 agent",
		"worker-2 proxy ztunnel-worker-2.istio-system " + b.XDSAddr() + " behind",
		b.XDSAddr() + " rejected", `ago: bad \x1b[31maddress`, "!\x1b",
		"worker-4 other ambit-cli",
		"worker-4 0 disconnected shop/cart (pending)", "!shop/fine",
		"Nodes more than 1s behind: worker-1, worker-2", "Nodes that have sent a NACK: worker-3",
		"Nodes with no proxy: worker-4 (1 ambient pod), worker-5 (0 ambient pods)",
		"Nodes with no agent: worker-2, worker-3, worker-4, worker-5",
		"could not ask replica " + down,
	}
	xdstest.Eventually(t, func() error { return invoke(t, "status"+flags).said(0, want...) })
	says(t, "status"+flags, 0)

	// Only one replica knows this node, through its proxy.
	s := decoded(t, says(t, "status worker-2 -o json"+flags, 0), &ambitv1.StatusResponse{})
	if len(s.GetClients()) != 1 || s.GetClients()[0].GetLag().AsDuration() <= 0 || len(s.GetNodes()) != 1 || len(s.GetUnreachable()) != 1 {
		t.Errorf("got %v, want one lagging client, its node and the replica that is down", s)
	}
	says(t, "status wroker-5"+f.flag, 1, `there is no node "wroker-5"; did you mean worker-5`)
	says(t, "status zzz"+f.flag, 1, "!did you mean")
}
