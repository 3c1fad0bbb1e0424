package security_test

import (
	"context"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

// The system namespace is outside the discovery selectors, and no pod here is ready.
func streamsEnd(w world) {
	r := w.start(w.withFiles())
	podOf := func(name, account string, types ...client.Type) client.Config {
		return r.config(w.podToken(w.addPod(system, name, account, "node-3"), "istio-ca"), "node-3", types...)
	}
	_, proxyDrops := w.follow(r.config(w.ztunnel, "node-1"))
	_, readerDrops := w.follow(r.config(w.reader, ""))
	cases := []struct {
		name   string
		config client.Config
		revoke func()
	}{
		{"a deleted pod", podOf("deleted", "ztunnel"), func() { w.remove(system, "pods/deleted") }},
		{"an agent's pod", podOf("agent-3", "ambit-agent", client.Enrollment), func() { w.remove(system, "pods/agent-3") }},
		{"a pod made again", podOf("again", "ztunnel"), func() {
			w.remove(system, "pods/again")
			w.addPod(system, "again", "ztunnel", "node-3")
		}},
		{"a pod past its grace period", podOf("stuck", "ztunnel"), func() {
			w.check(kubeapi.Delete(w.t.Context(), w.admin, kubeapi.Core(system, "pods/stuck?gracePeriodSeconds=1")))
		}},
		{"a reader's pod", r.config(w.podToken(w.addPod("ops", "shell", "viewer", "node-3"), "istio-ca"), ""), func() { w.remove("ops", "pods/shell") }},
	}
	var ended sync.WaitGroup
	for _, c := range cases {
		ctx, stop := context.WithTimeout(w.t.Context(), 2*xdstest.Timeout)
		follower := must(client.New(c.config))
		ended.Go(func() {
			var end error
			_ = follower.Run(ctx, client.Handler{OnDisconnect: func(err error) { end = err; stop() }})
			if stop(); status.Code(end) != codes.Unauthenticated || !strings.Contains(end.Error(), "token") {
				w.t.Errorf("the stream of %s ended with %v, want UNAUTHENTICATED", c.name, end)
			} else if _, err := client.Fetch(w.t.Context(), c.config); err == nil && c.name == "a pod past its grace period" {
				w.t.Errorf("%s got in again", c.name)
			}
		})
		w.await("the client has synced", follower.Synced)
		c.revoke()
	}
	ended.Wait()
	if n := proxyDrops.Load() + readerDrops.Load(); n > 0 {
		w.t.Errorf("%d other streams were ended", n)
	}
}
