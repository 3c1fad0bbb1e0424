package cli_test

import (
	"fmt"
	"io"
	"log/slog"
	"net"
	"regexp"
	"sync/atomic"
	"testing"

	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/browsertest"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher"
)

// Both commands find the replicas in the cluster, and reach them through its API server's port-forward.
func TestTheDashboardAndAWatchOutliveTheirReplicas(t *testing.T) {
	t.Parallel()
	open, cluster := browsertest.Launch(t), kubetest.Start(t)
	replicas, routes := map[string]servetest.Replica{}, map[string]string{"agent-1:15016": fakeAgent(t, &ambitv1.ObservedPods{
		Node: "worker-1", Ztunnels: 1, Pods: []*ambitv1.ObservedPod{{Namespace: "shop", Name: "cart", State: ambitv1.ObservedPod_BROKEN, Detail: "its rules are gone"}},
	})}
	for _, name := range []string{"ambit-a", "ambit-b", "ambit-c"} {
		w, err := watcher.NewKubernetes(cluster.Config(), watcher.Options{Log: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		replicas[name] = servetest.Start(t, w, replica.Config{})
		routes[name+":15010"] = replicas[name].XDSAddr()
	}
	ours := func(name, component string, n int) string {
		return podManifest("istio-system/"+name, "worker-1", n, "labels: {app.kubernetes.io/name: ambit, app.kubernetes.io/component: "+component+"}")
	}
	a, b, c := ours("ambit-a", "server", 1), ours("ambit-b", "server", 2), ours("ambit-c", "server", 3)
	state := ambientShop + ours("agent-1", "agent", 4) + ours("agent-2", "agent", 5) + podManifest("shop/cart", "worker-1", 6, "labels: {app: cart}") +
		manifest("Node", "worker-1", "", fmt.Sprintf("status: {addresses: [{type: InternalIP, address: 127.0.0.1}], daemonEndpoints: {kubeletEndpoint: {Port: %d}}}", startKubelet(t, routes)))
	cluster.SyncYAML(state + a + b)
	flag := " --kubeconfig " + cluster.Kubeconfig()
	liveProxy(t, replicas["ambit-a"], "worker-1", "")

	watch, dashboard := invoke(t, "get pods -n shop -l app --watch"+flag), invoke(t, "dashboard --open=false --http-addr 127.0.0.1:0"+flag)
	t.Cleanup(func() { t.Logf("the watch said:\n%s", &watch.stderr) })
	watch.stdout.await(t, "cart")
	dashboard.stdout.await(t, "The dashboard is at")
	p := open(t, regexp.MustCompile(`http://(\S+)/`).FindStringSubmatch(dashboard.stdout.String())[1])
	p.Sees("#about", "the replicas in the namespace istio-system")
	p.Sees("#replicas", "ambit-a ready2 streams", "ambit-b ready0 streams")
	p.Sees("#verdict .bad", "1 of 1 node needs attention")
	p.Sees("#map-key", "broken capture 1")
	p.Sees("#notice", "agent agent-2", "connection refused in the pod")
	p.Click("#verdict a")
	p.Sees("#details", "Node worker-1", "its rules are gone", "ambit-a")

	// The program ends, and its pod is still there to forward a port to.
	replicas["ambit-a"].Stop()
	p.Sees("#details", "None is connected to a replica that answers")
	p.Sees("#replicas", "ambit-a not answering")
	state += podManifest("shop/second", "worker-1", 7, "labels: {app: x}")
	cluster.SyncYAML(state + a + b)
	watch.stdout.await(t, "second")

	// No replica is left, and then comes one that neither command has seen.
	cluster.SyncYAML(state)
	replicas["ambit-b"].Stop()
	p.Sees("#verdict .bad", "No replica answers")
	p.Sees("#notice", "none is running")
	p.Sees("#rejections", "Not known")
	cluster.SyncYAML(state + c + podManifest("shop/third", "worker-1", 8, "labels: {app: x}"))
	liveProxy(t, replicas["ambit-c"], "worker-1", "")
	watch.stdout.await(t, "third")
	p.Sees("#replicas", "ambit-c ready2 streams", "!ambit-a", "!ambit-b")
	p.Sees("#details", "ambit-c", "shop/third", "!Not live")
	p.Sees("#notice", "!none is running")
}

// With a selector, a watch asks the replica about each change that it is sent.
func TestAWatchWaitsForAReplicaThatDoesNotSayWhatMatches(t *testing.T) {
	t.Parallel()
	state := ambientShop + podManifest("shop/cart", "worker-1", 1, "labels: {app: cart}")
	f := startFleet(t, 1, state)
	front, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer front.Close()
	var refusals atomic.Int32
	go func() {
		for conn, err := front.Accept(); err == nil; conn, err = front.Accept() {
			if refusals.Add(-1) >= 0 {
				conn.Close()
			} else if back, err := net.Dial("tcp", f.replicas[0].XDSAddr()); err == nil {
				go func() { _, _ = io.Copy(back, conn); back.Close() }()
				go func() { _, _ = io.Copy(conn, back); conn.Close() }()
			}
		}
	}()
	watch := invoke(t, "get pods -l app --watch --server "+front.Addr().String())
	watch.stdout.await(t, "cart")
	refusals.Store(1)
	f.write(state + podManifest("shop/web", "worker-1", 2, "labels: {app: web}"))
	watch.stdout.await(t, "web")
}
