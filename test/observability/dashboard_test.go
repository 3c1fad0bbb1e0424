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
	"github.com/chromedp/chromedp/kb"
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
	"github.com/ambit-mesh/ambit/internal/testkit/browsertest"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/server"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

type (
	page   = browsertest.Page
	opener = func(t *testing.T, addr string) page
)

func TestDashboard(t *testing.T) {
	open := browsertest.Launch(t)
	demo := startDemo(t)
	t.Run("the demo", func(t *testing.T) { showsTheDemo(t, open(t, demo)) })
	t.Run("it holds still", func(t *testing.T) { holdsStill(open(t, demo)) })
	t.Run("every link leads somewhere", func(t *testing.T) {
		everyLinkLeadsSomewhere(t, demo, "Node", "Pod", "Service", "Workload", "Gateway", "AuthorizationPolicy", "change")
	})
	t.Run("accessibility", func(t *testing.T) { isAccessible(t, open, demo) })
}

func TestDashboardOfRealReplicas(t *testing.T) {
	open := browsertest.Launch(t)
	t.Run("a fleet", func(t *testing.T) { showsAFleet(t, open) })
	t.Run("several clusters", func(t *testing.T) { showsClusters(t, open) })
	t.Run("markup stays text", func(t *testing.T) { keepsMarkupAsText(t, open) })
	t.Run("an empty server that goes and returns", func(t *testing.T) { losesTheServer(t, open) })
	t.Run("5000 nodes", func(t *testing.T) { showsManyNodes(t, open) })
}

func showsTheDemo(t *testing.T, p page) {
	p.Sees("#verdict", "attention", "1s behind", "reject their config: node-13", "!no proxy")
	p.Sees("#replicas", "ready", "18 streams")
	p.Sees("#tiles", "Proxies36")
	p.Sees("#nodes", "node-13rejecting", "node-7behind")
	p.Sees("#rejections", "node-13 rejects Authorization", "on purpose")
	p.Sees("#findings", "waypoint-bypassed", "invalid-value")
	p.Sees("#stages", "debounce", "compute", "queue", "ack", "total", " ms")
	p.Sees("#latency", "p50", "p99", " ms")
	p.Sees("#churn", "changes", "pushes")
	p.Choose("#change-filter [name=routine]", "true")
	p.Sees("#changes", "Pod ", "ACKs", "behind node-7")

	p.ClickAt("#map", 10, 10)
	p.Sees("#details", "Node node-0", "ztunnel-node-0", "Pods (")
	p.Click("#close")
	p.Type("#search", "mailre")
	p.Sees("#suggestions", "Did you mean", "Pod legacy/mailer")
	p.Type("#search", "allow-db\r")
	p.Sees("#details", "AuthorizationPolicy storage/allow-db", "storage/db", "invalid-value")
	p.Click("#details-body a[href*=Workload]")
	p.Click("#details-body a[href^='#pod']")
	p.Type("#can [name=from]", "shop/cart\r")
	p.Sees("#answer a", "AuthorizationPolicy storage/allow-db")
	p.Click("#close")

	const background = `getComputedStyle(document.body).backgroundColor`
	before := browsertest.Evaluate[string](p, background)
	p.Click("#theme")
	p.Do(chromedp.Reload())
	if p.Sees("#verdict", "attention"); browsertest.Evaluate[string](p, background) == before {
		t.Errorf("after a change of theme and a reload, the background is still %s", before)
	}
	p.Do(chromedp.EmulateViewport(375, 800))
	p.Sees("#changes tbody", "ACK")
	p.Holds("no sideways scroll on a phone", `document.documentElement.scrollWidth <= document.documentElement.clientWidth`)
	p.Holds("a change and its time in view", `[...document.querySelector("#changes tbody tr").cells].every((c) => c.offsetWidth > 0 && c.getBoundingClientRect().right <= 375)`)
}

func holdsStill(p page) {
	p.Choose("#change-filter [name=routine]", "true")
	p.Sees("#changes", "Pod ")
	p.Sees("#verdict", "node-13", "!no proxy")
	p.Run(`document.querySelector("[data-column='3']").click()`) // by lag, so that the rows change places
	for _, selector := range []string{"#changes tbody tr:nth-child(20) a", "#nodes tbody tr:last-child a", "#findings a", "#verdict [data-key=rejected] a"} {
		p.Focus(selector)
		p.Run(`window.was = held.textContent`)
		p.Refreshes()
		p.Holds(selector+" to keep the focus", `document.activeElement === held && held.textContent === was`)
		// Not to the pixel: the browser makes up for rows above that grow or shrink.
		p.Holds("the changes to stay scrolled", `document.getElementById("changes").scrollTop > 0`)
	}
	// The row that opened the drawer is still there when that closes, however many changes have come.
	p.Run(`document.getElementById("changes").scrollTop = 0`)
	p.Focus("#changes a")
	p.Press("\r")
	p.Sees("#details", "A change to")
	p.Refreshes()
	p.Press(kb.Escape)
	p.Until(`!document.getElementById("details").open`)
	p.Holds("the focus to return to its row", `document.activeElement === held`)

	p.Run(`getSelection().selectAllChildren(document.querySelector("#tiles > :last-child .figure")); window.was = String(getSelection())`)
	p.Refreshes()
	p.Holds("the selection to stay", `was !== "" && String(getSelection()) === was`)
	p.Run(`getSelection().empty()`)

	p.Click("#pause")
	p.Sees("#lost", "Paused", "how things stood at")
	p.Sees("#verdict", "Not live")
	p.Run(`window.was = document.getElementById("changes").textContent`)
	p.Choose("#stage", "queue")
	p.Holds("the same changes for another stage", `document.getElementById("changes").textContent === was`)
	p.Holds("nothing that looks live", `!/ ago|now|last minute/.test(document.querySelector("main").innerText.replace(/know|Now/g, "")) && !document.querySelector("main .good")`)
	p.Click("#pause")
	p.Sees("#verdict", "attention", "!Not live")
}

func isAccessible(t *testing.T, open opener, addr string) {
	p := open(t, addr)
	for _, width := range []int64{1400, 375} {
		p.Do(chromedp.EmulateViewport(width, 1400))
		for range 2 {
			p.Click("#theme")
			where := fmt.Sprintf("%s at %d pixels", browsertest.Evaluate[string](p, `document.documentElement.dataset.theme`), width)
			p.Sees("#changes tbody", "ACK")
			p.Type("#search", "cart")
			p.Sees("#matches", "Service shop/cart")
			p.CheckAccessibility(where)
			for hash, text := range map[string]string{"node=node-13": "Rejected", "kind=Service&name=shop/cart": "Workloads"} {
				p.Run(`location.hash = "` + hash + `"`)
				p.Sees("#details", text)
				p.CheckAccessibility(where + ", " + hash)
			}
			p.Click("#close")
			p.Click("#pause")
			p.CheckAccessibility(where + ", paused")
			p.Click("#pause")
		}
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
		ErrorDetail: status.New(codes.InvalidArgument, markup("nack")+"\u202e\x1b"+strings.Repeat("\n", 500)+"end").Proto(),
	})

	p := open(t, r.HTTPAddr())
	literal := func(selector string, texts ...string) {
		t.Helper()
		if p.Sees(selector, texts...); browsertest.Evaluate[bool](p, `document.getElementById("parsed") !== null`) {
			t.Fatalf("markup became an element by the time of %s", selector)
		}
	}
	literal("#verdict", node.Name)
	literal("#nodes", node.Name)
	literal("#rejections", node.Name, markup("nack"))
	literal("#changes", pod.Name)
	p.Click("#rejections a")
	literal("#details", "Node "+node.Name, markup("nack")+`\u202e\u001b`+"\nend", pod.Name, markup("annotation"))
	p.Click("#details-body a[href^='#pod']")
	literal("#details", "Pod shop/"+pod.Name, "Refused", markup("annotation"))
}

func losesTheServer(t *testing.T, open opener) {
	w, _ := watcher.NewMemory(watcher.Options{})
	r := servetest.Start(t, w, replica.Config{})
	p := open(t, r.HTTPAddr())
	p.Sees("main", "No proxy is connected", "No node is known", "Nothing has been timed", "No change was found", "No rejection stands")
	p.Holds("no green headline", `!document.querySelector("#verdict .good")`)
	r.Stop()
	p.Sees("#lost", "Lost the connection", "how things stood at")
	p.Sees("#verdict", "Not live")

	w, memory := watcher.NewMemory(watcher.Options{})
	memory.Apply(sim.NewFactory(1).Node())
	servetest.Start(t, w, replica.Config{HTTPAddr: r.HTTPAddr()})
	p.Sees("#nodes", "node-0needs no proxy")
	if browsertest.Evaluate[bool](p, `document.getElementById("lost").checkVisibility()`) {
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
	p.Sees("#verdict", "1 of 5000 nodes needs attention", stuck)
	memory.Apply(f.RunningPod(f.Template("shop", "web", sim.ReplicaSet), node, sim.PodIP(0)))
	p.Sees("#changes", "4,999 ACKs", "behind "+stuck, "not done")
	if elements := browsertest.Evaluate[int](p, `document.querySelectorAll("*").length`); elements > 1000 {
		t.Errorf("the page has %d elements, so it grows with the fleet", elements)
	}
	if height := browsertest.Evaluate[int](p, `document.getElementById("map").clientHeight`); height < 100 || height > 500 {
		t.Errorf("the map is %d pixels high", height)
	}
	p.Choose("#node-state", "attention")
	p.Sees("#node-count", "1 of 5,000 nodes")
	p.Choose("#node-state", "")
	p.Click("[data-column='0']")
	p.Click("[data-column='0']")
	p.Click("#nodes-next")
	p.Sees("#nodes tbody tr", "node-4994")
	p.Type("#node-filter", "node-432")
	p.Sees("#node-count", "11 of 5,000 nodes")
	p.Type("#node-filter", stuck)
	p.Sees("#node-count", "1 of 5,000 nodes")
	p.ClickAt("#map", 10, 10)
	p.Sees("#details", "Node "+stuck, "Has not answered its first state")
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
