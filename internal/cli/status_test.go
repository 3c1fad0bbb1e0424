package cli_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/cache/ztunnel"
	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/server"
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
		"worker-3 Address Kubernetes//Pod/shop/web",
		"1 of 3 replicas and 4 of 5 nodes need attention",
		"Nodes more than 1s behind: worker-1, worker-2", "Nodes that reject their config: worker-3",
		"Nodes with meshed pods and no proxy: worker-4", "Nodes with no proxy and no meshed pod: worker-5",
		"Nodes with meshed pods and no agent: worker-4",
		"could not ask replica " + down,
	}
	xdstest.Eventually(t, func() error { return invoke(t, "status"+flags).said(1, want...) })

	// Only one replica knows this node, through its proxy.
	s := decoded(t, says(t, "status worker-2 -o json"+flags, 1), &ambitv1.StatusResponse{})
	if len(s.GetClients()) != 1 || s.GetClients()[0].GetLag().AsDuration() <= 0 || len(s.GetNodes()) != 1 || len(s.GetUnreachable()) != 1 {
		t.Errorf("got %v, want one lagging client, its node and the replica that is down", s)
	}
	says(t, "status wroker-5"+f.flag, 1, `there is no node "wroker-5"; did you mean worker-5`)
	says(t, "status zzz"+f.flag, 1, "!did you mean")
}

func TestAReaderThatFallsBehindTurnsNeitherTheVerdictNorTheAlert(t *testing.T) {
	f := startFleet(t, 1, ambientShop)
	reader := xdstest.Dial(t, f.replicas[0].XDSAddr(), "")
	reader.Subscribe(cache.Address) // and it never answers
	comesToSay(t, "status"+f.flag, "other", "syncing", "No proxy is connected")
	wantMetrics(t, f.replicas[0], "ambit_oldest_unacknowledged_seconds 0")
}

func TestStatusShowsVersionsAndWhatOlderProxiesLack(t *testing.T) {
	f := startFleet(t, 2, `
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: range, namespace: shop}
spec: {hosts: [range.example], addresses: [192.0.2.0/24], ports: [{name: tcp, number: 80}]}
---
apiVersion: networking.istio.io/v1
kind: ServiceEntry
metadata: {name: single, namespace: shop}
spec: {hosts: [single.example], addresses: [198.51.100.1], ports: [{name: tcp, number: 80}]}
`)
	a, b := f.replicas[0], f.replicas[1]
	connect := func(r servetest.Replica, node string, release ztunnel.Release) *xdstest.Proxy {
		p := xdstest.Dial(t, r.XDSAddr(), node)
		p.Release = release
		p.Subscribe(cache.Address, cache.Authorization)
		p.Until(cache.Address)
		return p
	}
	if p := connect(a, "worker-1", 30); len(p.Services) != 2 {
		t.Errorf("1.30 has %v", p.Services)
	}
	awaitSynced(t, a, "worker-1", cache.Address)
	says(t, "status"+f.flag, 0, "worker-1 proxy ztunnel-worker-1.istio-system 1.30.0", "!needs-newer-proxy")
	wantMetrics(t, a, `ambit_proxies{version="1.30"} 1`, "ambit_closed_findings 0")

	if p := connect(b, "worker-2", 25); len(p.Services) != 1 || p.Services["shop/single.example"] == nil {
		t.Errorf("1.25 has %v", p.Services)
	}
	says(t, "status"+f.flag, 0, "ztunnel 1.25 (unsupported-proxy), on "+b.XDSAddr(),
		"!Failing closed", "ServiceEntry shop/range (needs-newer-proxy), on "+b.XDSAddr(), "!shop/single")
	wantMetrics(t, b, `ambit_proxies{version="1.25"} 1`, `ambit_findings{code="needs-newer-proxy"} 1`)
}

func TestStatusAndMetricsShowWhatFailsClosed(t *testing.T) {
	f := startFleet(t, 1, ambientShop+podManifest("shop/db", "worker-1", 1, "labels: {app: db}")+`
---
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: ext, namespace: shop}
spec: {action: CUSTOM, provider: {name: p}, rules: [{}]}
`)
	says(t, "status"+f.flag, 1, "Failing closed: AuthorizationPolicy shop/ext (custom-action)")
	wantMetrics(t, f.replicas[0], "ambit_closed_findings 1")
}

func wantMetrics(t *testing.T, r servetest.Replica, lines ...string) {
	t.Helper()
	response, err := http.Get("http://" + r.HTTPAddr() + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	for _, line := range lines {
		if !strings.Contains(string(body), "\n"+line+"\n") {
			t.Errorf("no %s (%v) in:\n%s", line, err, body)
		}
	}
}

func TestAProgramThatReadsANodesViewIsNotItsProxyOrAgent(t *testing.T) {
	f := startFleet(t, 1, ambientShop+podManifest("shop/cart", "worker-1", 1, "labels: {app: cart}"))
	for _, config := range []client.Config{{}, {Ztunnel: true}, {Types: []client.Type{client.Enrollment}}} {
		config.Server, config.Node, config.Name = f.replicas[0].XDSAddr(), "worker-1", "inventory"
		c, err := client.New(config)
		if err != nil {
			t.Fatal(err)
		}
		go func() { _ = c.Run(t.Context(), client.Handler{}) }()
	}
	xdstest.Eventually(t, func() error {
		streams := slices.DeleteFunc(f.replicas[0].Server.Streams(), func(s server.Stream) bool { return !s.Synced })
		if len(streams) < 3 {
			return fmt.Errorf("only %d have synced", len(streams))
		}
		return nil
	})
	says(t, "status"+f.flag, 1, "worker-1 other inventory", "meshed pods and no proxy: worker-1", "No agent is connected")
	failsSaying(t, "wait pod shop/cart"+f.flag, "worker-1 disconnected")
}

// oneOfThree stands for a replica that knows of two more by their Leases.
type oneOfThree struct {
	ambitv1.UnimplementedAdminServiceServer
}

func (oneOfThree) Status(context.Context, *ambitv1.StatusRequest) (*ambitv1.StatusResponse, error) {
	return &ambitv1.StatusResponse{Replicas: []*ambitv1.Replica{{Peers: 2}}, Nodes: []*ambitv1.Node{{Name: "elsewhere", AmbientPods: 1}}}, nil
}

func TestStatusSaysThatItAsksOnlySomeReplicas(t *testing.T) {
	var addrs []string
	for range 3 {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		s := grpc.NewServer()
		ambitv1.RegisterAdminServiceServer(s, oneOfThree{})
		go func() { _ = s.Serve(l) }()
		t.Cleanup(s.Stop)
		addrs = append(addrs, l.Addr().String())
	}
	says(t, "status --server "+addrs[0], 1, "no proxy: elsewhere", "not asking 2 other replicas")
	says(t, "status --server "+strings.Join(addrs, ","), 1, "no proxy: elsewhere", "!not asking")
}
