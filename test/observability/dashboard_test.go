package observability_test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/lab/sim"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/server"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

type opener = func(t *testing.T, addr string) page

func TestDashboard(t *testing.T) {
	open := launch(t)
	t.Run("the demo", func(t *testing.T) { showsTheDemo(t, open) })
	t.Run("markup stays text", func(t *testing.T) { keepsMarkupAsText(t, open) })
	t.Run("an empty server that goes and returns", func(t *testing.T) { losesTheServer(t, open) })
	t.Run("5000 nodes", func(t *testing.T) { showsManyNodes(t, open) })
}

func showsTheDemo(t *testing.T, open opener) {
	p := open(t, startDemo(t))
	p.sees("#verdict", "attention", "node-7", "Sent a NACK: node-13")
	p.sees("#slowest tbody tr", "node-7")
	p.sees("#rejections", "node-13 rejected Authorization", "on purpose")
	p.sees("#findings", "waypoint-bypassed", "invalid-value")
	p.sees("#stages", "debounce", "compute", "queue", "ack", "total", " ms")
	p.sees("#latency", "p50", "p99", " ms")
	p.sees("#churn", "changes", "pushes")
	p.sees("#changes", "Pod ", "ACKs", "behind")

	p.clickAt("#map", 10, 10)
	p.sees("#details", "Node node-0", "ztunnel-node-0", "Pods (")
	p.click("#close")
	p.search("storage/db-0\r")
	p.sees("#details", "Pod storage/db-0", "Ambient", "AuthorizationPolicy storage/allow-db")
	p.click("#close")
	p.search("storage/bd-0\r")
	p.sees("#details", "there is no unfinished pod", "db-0")
	p.click("#close")

	const background = `getComputedStyle(document.body).backgroundColor`
	before := evaluate[string](p, background)
	if p.click("#theme"); evaluate[string](p, background) == before {
		t.Errorf("both themes have the background %s", before)
	}
	p.do(chromedp.EmulateViewport(375, 800))
	if extra := evaluate[int](p, `document.documentElement.scrollWidth - document.documentElement.clientWidth`); extra > 0 {
		t.Errorf("on a phone the page is %d pixels too wide", extra)
	}
}

func keepsMarkupAsText(t *testing.T, open opener) {
	markup := func(where string) string { return "<i id=parsed>" + where + "</i>&amp;#" }
	f := sim.NewFactory(1)
	node := f.Node()
	node.Name = markup("node")
	w, memory := watcher.NewMemory(watcher.Options{})
	memory.Apply(f.Namespace("shop", true), node)
	r := servetest.Start(t, w, replica.Config{})
	proxy := xdstest.Connect(t, r.XDSAddr(), node.Name)

	pod := f.RunningPod(f.Template("shop", "web", sim.ReplicaSet), node, sim.PodIP(0))
	pod = sim.Annotated(sim.Annotated(pod, fact.AnnotationSidecarStatus, "{}"), fact.AnnotationInterceptionMode, markup("annotation"))
	pod.Name, pod.Spec.Containers = markup("pod"), []corev1.Container{{Name: "web"}, {Name: "istio-proxy"}}
	memory.Apply(pod)
	proxy.Send(&xdstest.Request{
		TypeUrl: cache.Address.URL(), ResponseNonce: proxy.Until(cache.Address).GetNonce(),
		ErrorDetail: status.New(codes.InvalidArgument, markup("nack")).Proto(),
	})

	p := open(t, r.HTTPAddr())
	literal := func(selector string, texts ...string) {
		t.Helper()
		if p.sees(selector, texts...); evaluate[bool](p, `document.getElementById("parsed") !== null`) {
			t.Fatalf("markup became an element by the time of %s", selector)
		}
	}
	literal("#verdict", node.Name)
	literal("#slowest", node.Name)
	literal("#rejections", node.Name, markup("nack"))
	literal("#changes", pod.Name)
	p.click("#rejections a")
	literal("#details", "Node "+node.Name, markup("nack"), pod.Name, markup("annotation"))
	p.click("#details-body a")
	literal("#details", "Pod shop/"+pod.Name, "Refused", markup("annotation"))
}

func losesTheServer(t *testing.T, open opener) {
	w, _ := watcher.NewMemory(watcher.Options{})
	r := servetest.Start(t, w, replica.Config{})
	p := open(t, r.HTTPAddr())
	p.sees("main", "waiting for a proxy", "No node is known", "Nothing has been timed", "Nothing has changed", "No connected client has rejected")
	r.Stop()
	p.sees("#lost", "Lost the connection", "how things stood at")

	w, memory := watcher.NewMemory(watcher.Options{})
	memory.Apply(sim.NewFactory(1).Node())
	servetest.Start(t, w, replica.Config{HTTPAddr: r.HTTPAddr()})
	p.sees("#verdict", "No proxy on this replica: node-0")
	if evaluate[bool](p, `document.getElementById("lost").checkVisibility()`) {
		t.Error("the banner outlasted the outage")
	}
}

func showsManyNodes(t *testing.T, open opener) {
	const nodes, perConnection, stuck = 5000, 1000, "node-4321"
	f := sim.NewFactory(1)
	w, memory := watcher.NewMemory(watcher.Options{})
	memory.Apply(f.Namespace("shop", true))
	r := servetest.Start(t, w, replica.Config{Server: server.Options{StallTimeout: time.Hour}})
	var conn *grpc.ClientConn
	var node *corev1.Node
	for i := range nodes {
		if i%perConnection == 0 {
			c, err := grpc.NewClient("passthrough:///"+r.XDSAddr(), grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()))
			check(t, err)
			t.Cleanup(func() { c.Close() })
			conn = c
		}
		node = f.Node()
		stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).DeltaAggregatedResources(t.Context())
		check(t, err)
		proxy := xdstest.Proxy{Model: xdstest.NewModel(), Node: node.Name}
		check(t, stream.Send(proxy.First(cache.Address)))
		check(t, stream.Send(proxy.First(cache.Authorization)))
		go func() {
			for r, err := stream.Recv(); err == nil && proxy.Node != stuck; r, err = stream.Recv() {
				_ = stream.Send(&xdstest.Request{TypeUrl: r.GetTypeUrl(), ResponseNonce: r.GetNonce()}) // Recv shows a failure
			}
		}()
	}

	xdstest.Eventually(t, func() error {
		if synced := slices.DeleteFunc(r.Server.Streams(), func(s server.Stream) bool { return !s.Synced }); len(synced) != nodes-1 {
			time.Sleep(250 * time.Millisecond) // looking often would slow them down
			return fmt.Errorf("%d proxies have synced", len(synced))
		}
		return nil
	})

	p := open(t, r.HTTPAddr())
	p.sees("#verdict", "1 of 5,000 nodes needs attention", stuck)
	memory.Apply(f.RunningPod(f.Template("shop", "web", sim.ReplicaSet), node, sim.PodIP(0)))
	p.sees("#changes", "4,999 ACKs, 1 behind")
	if elements := evaluate[int](p, `document.querySelectorAll("*").length`); elements > 1000 {
		t.Errorf("the page has %d elements, so it grows with the fleet", elements)
	}
	if height := evaluate[int](p, `document.getElementById("map").clientHeight`); height < 100 || height > 500 {
		t.Errorf("the map is %d pixels high", height)
	}
	p.search("node-432")
	p.sees("#node-count", "11 of 5,000 nodes")
	p.search(stuck)
	p.sees("#node-count", "1 of 5,000 nodes")
	p.clickAt("#map", 10, 10)
	p.sees("#details", "Node "+stuck, "Has not answered its first state")
}

// A Host header other than loopback's makes a request count as remote.
func TestReadersAndCertificates(t *testing.T) {
	cluster := kubetest.Start(t)
	cluster.SyncYAML("{apiVersion: v1, kind: Namespace, metadata: {name: istio-system}}")
	w, _ := watcher.NewMemory(watcher.Options{})
	r := servetest.Start(t, w, replica.Config{Cluster: cluster.Config(), TLS: replica.TLSConfig{
		Addr: "127.0.0.1:0", CA: true, Hosts: []string{"localhost"}, Audiences: []string{"ambit"},
		Accounts: map[string]server.Role{"istio-system/viewer": server.Reader},
	}})
	token := func(account string) string {
		return cluster.Token("istio-system", account, authenticationv1.TokenRequestSpec{Audiences: []string{"ambit"}})
	}
	for _, c := range []struct {
		who, token string
		want       int
	}{{"nobody", "", http.StatusUnauthorized}, {"another account", token("other"), http.StatusForbidden}, {"a reader", token("viewer"), http.StatusOK}} {
		for _, path := range []string{"/", "/dashboard/state"} {
			req, err := http.NewRequest(http.MethodGet, "http://"+r.HTTPAddr()+path, nil)
			check(t, err)
			if req.Host = "ambit.example"; c.token != "" {
				req.Header.Set("Authorization", "Bearer "+c.token)
			}
			response, err := http.DefaultClient.Do(req)
			check(t, err)
			body, _ := io.ReadAll(response.Body)
			if response.Body.Close(); response.StatusCode != c.want {
				t.Errorf("%s, %s: got %s, want %d: %s", c.who, path, response.Status, c.want, body)
			}
			if policy := response.Header.Get("Content-Security-Policy"); c.want == http.StatusOK && !strings.HasPrefix(policy, "default-src 'none'") {
				t.Errorf("%s has the policy %q", path, policy)
			}
		}
	}

	scrape, err := fetch("http://" + r.HTTPAddr() + "/metrics")
	check(t, err)
	if want := fmt.Sprintf(`{certificate="root"} %g`, float64(r.CA.Stats().RootExpiry.Unix())); !strings.Contains(scrape, want) || strings.Contains(scrape, `{certificate="serving"} 0`) {
		t.Errorf("want %s and a serving certificate in:\n%s", want, scrape)
	}
}
