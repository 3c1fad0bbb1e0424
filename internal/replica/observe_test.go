package replica

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/lab/sim"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/watcher"
)

// observed is a replica with one proxy.
type observed struct {
	*Replica
	t      *testing.T
	web    http.Handler
	proxy  *xdstest.Proxy
	addPod func()
}

func startObserved(t *testing.T, pprof bool) observed {
	f, pods := sim.NewFactory(1), 0
	node, template := f.Node(), f.Template("shop", "web", sim.ReplicaSet)
	w, memory := watcher.NewMemory(watcher.Options{})
	memory.Apply(f.Namespace("shop", true), node)
	r, err := Listen(w, Config{XDSAddr: "127.0.0.1:0", Pprof: pprof, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan error)
	go func() { done <- r.Run(t.Context()) }()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	xdstest.Eventually(t, r.Server.Ready)
	return observed{r, t, r.routes(), xdstest.Connect(t, r.XDSAddr(), node.Name), func() {
		pods++
		memory.Apply(f.RunningPod(template, node, sim.PodIP(pods)))
	}}
}

func (o observed) metric(series string) float64 {
	w := httptest.NewRecorder()
	o.web.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	_, rest, _ := strings.Cut(w.Body.String(), "\n"+series+" ")
	text, _, _ := strings.Cut(rest, "\n")
	v, err := strconv.ParseFloat(text, 64)
	if err != nil {
		o.t.Fatalf("no %s in:\n%s", series, w.Body)
	}
	return v
}

func (o observed) awaitCount(stage string, want float64) {
	o.t.Helper()
	xdstest.Eventually(o.t, func() error {
		if got := o.metric(`ambit_push_latency_seconds_count{stage="` + stage + `"}`); got != want {
			return fmt.Errorf("%s has %v observations, want %v", stage, got, want)
		}
		return nil
	})
}

// wantSlow checks that a stage has at least n observations above delay.
func (o observed) wantSlow(stage string, n float64) {
	o.t.Helper()
	all := o.metric(`ambit_push_latency_seconds_count{stage="` + stage + `"}`)
	if slow := all - o.metric(`ambit_push_latency_seconds_bucket{stage="`+stage+`",le="0.15"}`); slow < n {
		o.t.Errorf("%s has %v observations above %v, want at least %v", stage, slow, delay, n)
	}
}

// receive returns the ACK of the next Address response, without sending it.
func (o observed) receive() *xdstest.Request {
	for {
		r, err := o.proxy.Recv()
		if err != nil {
			o.t.Fatal(err)
		}
		if r.GetTypeUrl() == cache.Address.URL() {
			return &xdstest.Request{TypeUrl: r.GetTypeUrl(), ResponseNonce: r.GetNonce()}
		}
	}
}

const delay = 150 * time.Millisecond

func TestDelayInComputeAndDebounce(t *testing.T) {
	o := startObserved(t, false)
	o.mu.Lock()
	o.addPod()
	stacks := make([]byte, 1<<20)
	xdstest.Eventually(t, func() error {
		for stack := range strings.SplitSeq(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
			if strings.Contains(stack, "[sync.Mutex.Lock") && strings.Contains(stack, "(*Replica).runPipeline") {
				return nil
			}
		}
		return errors.New("the first batch has not reached the lock")
	})
	o.addPod() // it waits for its batch while the first is being computed
	time.Sleep(delay)
	o.mu.Unlock()
	o.awaitCount("compute", 2)
	o.wantSlow("compute", 1)
	o.wantSlow("debounce", 1)
}

func TestDelayInQueueAndAck(t *testing.T) {
	const window = 16
	o := startObserved(t, false)
	o.addPod()
	o.proxy.Send(o.receive())
	o.awaitCount("total", 1)

	var ack *xdstest.Request
	var first time.Time
	for i := range window {
		if o.addPod(); i == 0 {
			first = time.Now()
		}
		ack = o.receive()
	}
	o.addPod() // it is queued, because the proxy owes too many answers
	o.awaitCount("compute", window+2)
	time.Sleep(delay)
	if least, got := time.Since(first).Seconds(), o.metric("ambit_oldest_unacknowledged_seconds"); got < least {
		t.Errorf("the oldest unacknowledged change is %v s old, want at least %v", got, least)
	}
	o.proxy.Send(ack)
	o.proxy.Send(o.receive())
	o.awaitCount("ack", window+2)
	o.wantSlow("queue", 1)
	o.wantSlow("ack", window)
	o.wantSlow("total", window+1)
	if got := o.metric("ambit_oldest_unacknowledged_seconds"); got != 0 {
		t.Errorf("with everything answered, the oldest change is %v s old", got)
	}
}

// A client's own clock brackets each delivery from both sides, however slow the machine is.
func TestTotalAgreesWithAClientsClock(t *testing.T) {
	o := startObserved(t, false)
	const changes = 10
	var least, most time.Duration
	for i := range changes {
		before := time.Now()
		o.addPod()
		after := time.Now()
		ack := o.receive()
		time.Sleep(time.Duration(i) * 5 * time.Millisecond)
		least += time.Since(after)
		o.proxy.Send(ack)
		o.awaitCount("ack", float64(i+1))
		most += time.Since(before)
	}
	sum := func(stage string) time.Duration {
		return time.Duration(o.metric(`ambit_push_latency_seconds_sum{stage="`+stage+`"}`) * float64(time.Second))
	}
	const rounding = 5 * changes * time.Microsecond
	total, parts := sum("total"), sum("debounce")+sum("compute")+sum("queue")+sum("ack")
	if total < least-rounding || total > most+rounding || (total-parts).Abs() > rounding {
		t.Errorf("total is %v and its stages come to %v; the client saw %v to %v", total, parts, least, most)
	}
}

// The requests go straight to the handler, so their addresses are only text.
func TestWhoMaySeeWhat(t *testing.T) {
	const local, remote = "127.0.0.1", "192.0.2.1"
	status := func(o observed, own, peer, host, path string) int {
		ctx := context.WithValue(t.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.ParseIP(own)})
		req, w := httptest.NewRequestWithContext(ctx, http.MethodGet, path, nil), httptest.NewRecorder()
		req.RemoteAddr, req.Host = net.JoinHostPort(peer, "4000"), host
		o.web.ServeHTTP(w, req)
		return w.Code
	}
	if got := status(startObserved(t, false), local, local, "localhost", "/debug/pprof/"); got != http.StatusNotFound {
		t.Errorf("profiles without the flag: got %d", got)
	}
	o := startObserved(t, true)
	for _, c := range []struct {
		own, peer, host string
		want            int
	}{
		{local, local, "127.0.0.1:15014", http.StatusOK},
		{local, local, "LocalHost", http.StatusOK},
		{"::1", "::1", "[::1]:8080", http.StatusOK},
		{local, local, "rebound.example:15014", http.StatusForbidden},
		{local, local, "localhost.example", http.StatusForbidden},
		{local, local, "127.0.0.1.example", http.StatusForbidden},
		{local, local, "", http.StatusForbidden},
		{remote, remote, "localhost", http.StatusForbidden},
		{remote, "127.0.0.6", "localhost", http.StatusForbidden}, // relayed by a sidecar
	} {
		for _, path := range []string{"/", "/dashboard/app.js", "/dashboard/state", "/dashboard/details?kind=Node&name=node-0", "/debug/pprof/", "/debug/pprof/goroutine"} {
			if got := status(o, c.own, c.peer, c.host, path); got != c.want {
				t.Errorf("%+v, %s: got %d", c, path, got)
			}
		}
		for _, path := range []string{"/healthz", "/readyz", "/metrics"} {
			if got := status(o, c.own, c.peer, c.host, path); got != http.StatusOK {
				t.Errorf("%+v, %s: got %d, want 200", c, path, got)
			}
		}
	}
}
