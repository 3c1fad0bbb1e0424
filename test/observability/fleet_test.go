package observability_test

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/cli"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/browsertest"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/internal/testkit/proctest"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/server"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// runProxy answers every response. While rejected names a policy, it rejects that as ztunnel would.
func runProxy(t *testing.T, r servetest.Replica, node string, rejected *atomic.Value) {
	p := xdstest.Connect(t, r.XDSAddr(), node)
	go func() {
		for resp, err := p.Recv(); err == nil; resp, err = p.Recv() {
			answer := &xdstest.Request{TypeUrl: resp.GetTypeUrl(), ResponseNonce: resp.GetNonce()}
			for _, resource := range resp.GetResources() {
				if resp.GetTypeUrl() == cache.Authorization.URL() && rejected != nil && resource.GetName() == rejected.Load() {
					answer.ErrorDetail = status.New(codes.InvalidArgument, resource.GetName()+": no good"+strings.Repeat(".", 3000)).Proto()
				}
			}
			p.Send(answer)
		}
	}()
}

// runDashboard returns the address that "ambit dashboard" prints.
func runDashboard(t *testing.T, args ...string) string {
	var out proctest.Output
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan int)
	go func() {
		done <- cli.Run(ctx, append([]string{"dashboard", "--open=false", "--http-addr", "127.0.0.1:0"}, args...), &out, &out)
	}()
	t.Cleanup(func() {
		if stop(); <-done != 0 {
			t.Errorf("ambit dashboard failed:\n%s", &out)
		}
	})
	out.Await(t, "The dashboard is at")
	return regexp.MustCompile(`http://(\S+)/`).FindStringSubmatch(out.String())[1]
}

func showsAFleet(t *testing.T, open opener) {
	const longName = "ip-10-120-201-17.ap-southeast-2.compute.internal"
	meshedPod := func(path, node string, n int, labels string) metav1.Object {
		pod := fixture.Pod(path, node, fixture.IP(n), labels)
		pod.Annotations = map[string]string{fact.AnnotationRedirection: "enabled"}
		return pod
	}
	var memories [2]*watcher.Memory
	start := func(i int, addr string) servetest.Replica {
		var w *watcher.Watcher
		w, memories[i] = watcher.NewMemory(watcher.Options{})
		memories[i].Apply(fixture.Namespace("shop", fact.LabelDataplaneMode+"=ambient"), meshedPod("shop/web", "a", 1, "app=web"), meshedPod("shop/cart", longName, 2, "app=cart"))
		return servetest.Start(t, w, replica.Config{XDSAddr: addr, Server: server.Options{StallTimeout: time.Hour}})
	}
	apply := func(objects ...metav1.Object) {
		memories[0].Apply(objects...)
		memories[1].Apply(objects...)
	}
	a, b := start(0, ""), start(1, "")
	addr := runDashboard(t, "--server", a.XDSAddr()+","+b.XDSAddr())
	p := open(t, addr)
	var rejected atomic.Value
	runProxy(t, a, "a", nil)
	reader, err := client.New(client.Config{Server: a.XDSAddr(), Node: longName})
	check(t, err)
	go func() { _ = reader.Run(t.Context(), client.Handler{}) }()
	p.Sees("#tiles", "Proxies1", "1 reader")
	p.Sees("#verdict .bad", "1 of 2 nodes needs attention")
	p.Sees("#verdict", "meshed pods and no proxy: "+longName)
	runProxy(t, b, longName, &rejected)
	p.Sees("#verdict .good", "every node")

	// A rejection stands through an unrelated edit, and ends with the next version.
	rejected.Store("shop/deny")
	apply(fixture.Policy("shop/deny", "app=cart", "80"))
	p.Sees("#changes", "shop/deny created", "rejected by "+longName)
	apply(fixture.Policy("shop/other", "app=cart", "81"))
	p.Sees("#changes tbody tr", "shop/other created", "1 ACK", "!rejected")
	p.Sees("#verdict", "reject their config: "+longName)
	p.Click("#verdict a")
	p.Sees("#details", "Rejects Authorization shop/deny", "more bytes are in the client's log", "!Has answered", "!Authorization shop/other")
	p.Click("#details-body a[href*=deny]")
	p.Sees("#details", "AuthorizationPolicy shop/deny", "Rejected, and not in force there", longName, "Enforced by ztunnel.")
	rejected.Store("")
	apply(fixture.Policy("shop/deny", "app=cart", "82"))
	p.Sees("#details", "shop/deny changed", "!Rejected")
	p.Click("#details-body a[href*='at=']")
	p.Sees("#details", "A change to", "- rules[0].to[0].operation.ports: 80", "+ rules[0].to[0].operation.ports: 82", "Access to shop/cart", a.XDSAddr(), b.XDSAddr())
	p.Click("#close")
	p.Sees("#verdict .good", "every node")

	p.Type("#search", "car")
	p.Sees("#matches", "Pod shop/cart")
	p.Click("#matches a")
	p.Sees("#details", "Pod shop/cart", "Has answered every change")
	p.Type("#can [name=port]", "82")
	p.Type("#can [name=from]", "web\r")
	p.Sees("#answer", "shop/web -> ", "by mTLS as", "AuthorizationPolicy shop/deny", "rules[0]")
	for _, m := range memories {
		m.Delete(meshedPod("shop/cart", longName, 2, ""))
	}
	p.Sees("#details", "It is gone", "labels[app]: cart", "Pod shop/cart deleted")
	p.Click("#close")

	for i := range 60 {
		apply(meshedPod(fmt.Sprint("shop/p", i), "a", 10+i, ""))
	}
	p.Run(`document.activeElement.blur()`)
	p.Sees("#change-range", "61 routine changes of pods left out")
	p.Choose("#change-filter [name=kind]", "Pod")
	p.Sees("#change-range", "36 older")
	const rows = `[...document.querySelectorAll("#changes tbody tr")].map((row) => row.cells[1].textContent)`
	listed := browsertest.Evaluate[[]string](p, rows)
	for _, older := range []string{"11 older", "!older"} {
		p.Click("#changes-older")
		p.Sees("#change-range", older)
		listed = append(listed, browsertest.Evaluate[[]string](p, rows)...)
	}
	if slices.Sort(listed); len(listed) != 61 || len(slices.Compact(slices.Clone(listed))) != 61 {
		t.Errorf("the pages have %q, want 61 changes, each once", listed)
	}
	p.Type("#change-filter [name=since]", "soon")
	p.Sees("#changes", "it must be an age")

	b.Stop()
	p.Sees("#replicas", b.XDSAddr()+" not answering")
	p.Sees("#verdict", "Replicas that do not answer: "+b.XDSAddr())
	start(1, b.XDSAddr())
	p.Sees("#replicas", "!not answering")

	req, err := http.NewRequest(http.MethodGet, "http://"+addr+"/dashboard/state", nil)
	check(t, err)
	req.Host = "ambit.example"
	response, err := http.DefaultClient.Do(req)
	check(t, err)
	if response.Body.Close(); response.StatusCode != http.StatusForbidden {
		t.Errorf("a request for another host gets %s", response.Status)
	}
}
