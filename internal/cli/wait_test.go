package cli_test

import (
	"fmt"
	"strings"
	"testing"

	rpcstatus "google.golang.org/genproto/googleapis/rpc/status"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// failsSaying repeats a short wait, since a busy machine may not get far in one.
// No attempt may succeed.
func failsSaying(t *testing.T, line string, texts ...string) *invocation {
	t.Helper()
	var in *invocation
	for seconds := 1; ; seconds *= 2 { // a busy machine needs longer
		if in = invoke(t, fmt.Sprintf("%s --timeout %ds", line, seconds)); in.wait() == 0 {
			t.Fatalf("ambit %s succeeded: %s", line, &in.stdout)
		}
		if err := in.said(1, texts...); err == nil {
			break
		} else if seconds == 32 {
			t.Fatalf("ambit %s: %v", line, err)
		}
	}
	t.Logf("$ ambit %s\n%s%s", line, &in.stdout, &in.stderr)
	return in
}

func TestWaitNamesTheNodesThatHoldItUp(t *testing.T) {
	t.Parallel()
	state := ambientShop
	for i, app := range []string{"cart", "cart", "cart", "cart", "web", "db"} {
		state += podManifest(fmt.Sprintf("shop/p%d", i+1), fmt.Sprintf("worker-%d", i+1), i+1, "labels: {app: "+app+"}")
	}
	f := startFleet(t, 2, state)
	a, b := f.replicas[0], f.replicas[1]
	liveProxy(t, a, "worker-1", "")
	liveProxy(t, b, "worker-2", "")
	stuck := stuckProxy(t, b, "worker-3") // and worker-4 has no proxy
	liveProxy(t, b, "worker-5", "")
	stuckProxy(t, a, "worker-6")
	invoke(t, "get policies --watch --node worker-4 --server "+a.XDSAddr())
	wait := "wait authorizationpolicy shop/deny" + f.flag
	both := []string{"worker-3 stuck", "worker-4 disconnected", "!worker-1", "!worker-2", "!worker-5", "!worker-6"}

	// The stuck nodes owe an answer for this pod, but the policy is not theirs.
	state += podManifest("shop/p7", "worker-5", 7, "labels: {app: web}")
	f.write(state + denyManifest("shop/web", "web", 1))
	says(t, "wait ap shop/web --timeout 1m"+f.flag, 0, "acknowledged by every affected node (1)")
	failsSaying(t, "wait pod shop/p7"+f.flag, "3 of 6", "worker-3 stuck", "worker-4 disconnected", "worker-6 stuck")
	f.write(state)
	says(t, "wait ap shop/web --timeout 1m"+f.flag, 0, "The deletion of AuthorizationPolicy shop/web is acknowledged by every affected node (1)")

	f.write(state + denyManifest("shop/deny", "cart", 1))
	failsSaying(t, wait, append(both, "2 of 4 affected nodes")...)
	f.write(state + denyManifest("shop/deny", "web", 1))
	failsSaying(t, wait, append(both, "2 of 5 affected nodes")...)
	f.write(state)
	failsSaying(t, wait, append(both, "The deletion of")...)
	result := decoded(t, failsSaying(t, wait+" -o json", `"affectedNodes": 5`, "DELIVERY_BEHIND", "!worker-5"), &ambitv1.WaitResult{})
	if result.GetDone() || !result.GetDeleted() || len(result.GetPending()) != 2 {
		t.Errorf("got %v, want a deletion that two nodes hold up", result)
	}

	// A replica that never saw the policy can still vouch for the nodes that come to it.
	f.grow()
	waiting := invoke(t, "wait AuthorizationPolicy.security.istio.io/deny -n shop --timeout 1m"+f.flag)
	stuck.Close()
	liveProxy(t, f.replicas[2], "worker-3", "")
	liveProxy(t, a, "worker-4", "")
	if err := waiting.said(0, "every affected node (5)"); err != nil {
		t.Error(err)
	}
}

func TestWaitIsForTheObjectAsItsSourceHasIt(t *testing.T) {
	t.Parallel()
	state := ambientShop + podManifest("shop/cart", "worker-1", 1, "labels: {app: cart}")
	f := startFleet(t, 1, state+denyManifest("shop/deny", "cart", 1))
	stuckProxy(t, f.replicas[0], "worker-1")
	says(t, "wait ap shop/deny --timeout 1m"+f.flag, 0)
	says(t, "wait ns shop --timeout 1m --server "+hangsUp(t)+f.flag, 0, "could not ask replica")
	failsSaying(t, "wait ap shop/deny --deleted"+f.flag, "still exists")

	says(t, "wait ap shop/dney --timeout 1m"+f.flag, 1, "there is no AuthorizationPolicy shop/dney", "did you mean shop/deny?")
	says(t, "wait cm shop/settings --timeout 1m"+f.flag, 1, "only ConfigMap istio-system/istio")
	says(t, "wait ap shop/dney --deleted --timeout 1m"+f.flag, 0, "The deletion of")

	f.write(state + denyManifest("shop/deny", "cart", 2))
	failsSaying(t, "wait ap shop/deny"+f.flag, "worker-1 stuck")
	f.write(state + strings.Replace(denyManifest("shop/deny", "cart", 2), "rules", "rulez", 1))
	failsSaying(t, "wait ap shop/deny"+f.flag, "has not caught up", "unknown field")
	f.write(state + "---\nkind: [")
	failsSaying(t, "wait ap shop/deny"+f.flag, "has not caught up", "invalid YAML")
}

func TestWaitNamesARejection(t *testing.T) {
	t.Parallel()
	state := ambientShop + podManifest("shop/cart", "worker-1", 1, "labels: {app: cart}")
	f := startFleet(t, 1, state)
	liveProxy(t, f.replicas[0], "worker-1", "unknown field")
	f.write(state + manifest("PeerAuthentication", "istio-system/default", "", "spec: {mtls: {mode: STRICT}}") + denyManifest("shop/idle", "nobody", 1))
	failsSaying(t, "wait pa istio-system/default"+f.flag, "worker-1 rejected", "unknown field")
	says(t, "wait ap shop/idle --timeout 1m"+f.flag, 0, "affects no node", "It covers no pod")
	says(t, "explain pod shop/cart"+f.flag, 0, "worker-1 rejected a push", "unknown field")
}

func TestARejectionCountsWhenThePolicyWasSentForANewPod(t *testing.T) {
	t.Parallel()
	state := ambientShop + denyManifest("shop/deny", "cart", 1) + denyManifest("shop/web", "web", 1) + podManifest("shop/web", "worker-1", 1, "labels: {app: web}")
	f := startFleet(t, 1, state)
	p := stuckProxy(t, f.replicas[0], "worker-1")
	go func() {
		for resp, err := p.Recv(); err == nil; resp, err = p.Recv() {
			answer := &xdstest.Request{TypeUrl: resp.GetTypeUrl(), ResponseNonce: resp.GetNonce()}
			if resp.GetTypeUrl() == cache.Authorization.URL() {
				answer.ErrorDetail = &rpcstatus.Status{Message: "no policies, please"}
			}
			p.Send(answer)
		}
	}()
	f.write(state + podManifest("shop/cart", "worker-1", 2, "labels: {app: cart}"))
	failsSaying(t, "wait pod shop/cart"+f.flag, "worker-1 rejected")
	f.write(state + podManifest("shop/cart", "worker-1", 3, "labels: {app: cart}"))
	says(t, "wait pod shop/cart --timeout 1m"+f.flag, 0)

	failsSaying(t, "wait ap shop/deny"+f.flag, "worker-1 rejected", "no policies, please")
	says(t, "explain pod shop/cart"+f.flag, 0, "worker-1 rejected a push")
	says(t, "wait ap shop/web --timeout 1m"+f.flag, 0)
	says(t, "explain pod shop/web"+f.flag, 0, "worker-1 holds the latest")
}

func TestAClientWithNoPoliciesCannotVouchForOne(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1, ambientShop+denyManifest("shop/deny", "cart", 1)+podManifest("shop/cart", "worker-1", 1, "labels: {app: cart}"))
	p := xdstest.Dial(t, f.replicas[0].XDSAddr(), "worker-1")
	p.Subscribe(cache.Address)
	p.Until(cache.Address)
	awaitSynced(t, f.replicas[0], "worker-1", cache.Address)
	failsSaying(t, "wait ap shop/deny"+f.flag, "worker-1 disconnected")
}
