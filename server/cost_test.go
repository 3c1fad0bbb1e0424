package server_test

import (
	"context"
	"fmt"
	"net"
	"regexp"
	"runtime"
	"slices"
	"testing"

	"google.golang.org/grpc/metadata"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/server"
)

// serving matches the functions that run for the server, and not for the test's clients.
var serving = regexp.MustCompile(`/ambit/server[./]|grpc\.\(\*Server\)|http2Server|NewServerTransport`)

// serverHeap returns how many objects the server has allocated, and the bytes of those that it holds.
func serverHeap() (allocations, bytes int64) {
	runtime.GC()
	runtime.GC() // which empties pools, and publishes the profile
	n, _ := runtime.MemProfile(nil, true)
	records := make([]runtime.MemProfileRecord, 2*n+1000)
	n, _ = runtime.MemProfile(records, true)
	for _, r := range records[:n] {
		if slices.ContainsFunc(r.Stack(), func(pc uintptr) bool { return serving.MatchString(runtime.FuncForPC(pc).Name()) }) {
			allocations, bytes = allocations+r.AllocObjects, bytes+r.InUseBytes()
		}
	}
	return allocations, bytes
}

func TestBytesForEachStreamAndAllocationsForEachPush(t *testing.T) {
	const streams, changes = 50, 10
	const maxBytes, maxAllocations = 22_000, 14 // the race detector, which CI has on, adds some four allocations
	r := start(t, server.Options{}, pods(streams, streams, 0)...)
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	runtime.MemProfileRate = 1

	_, idle := serverHeap()
	proxies := make([]*xdstest.Proxy, streams)
	for i := range proxies {
		proxies[i] = r.connect(fmt.Sprint("node-", i))
	}
	push := func(i int) {
		path := fmt.Sprint("a/new", i)
		r.set(fixture.Pod(path, "elsewhere", fixture.IP(1<<20+i), "app=web"))
		for _, p := range proxies {
			p.Await(holds(p, path))
		}
	}
	push(changes)
	before, connected := serverHeap()
	if each := (connected - idle) / streams; each > maxBytes || each <= 0 {
		t.Errorf("a stream holds %d bytes of the heap, want at most %d", each, maxBytes)
	}
	for i := range changes {
		push(i)
	}
	after, _ := serverHeap()
	if each := float64(after-before) / (streams * changes); each > maxAllocations || each <= 0 {
		t.Errorf("a push and its ACK make %.1f allocations, want at most %d", each, maxAllocations)
	}
}

func TestAnOpenStreamKeepsNoHeaders(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{t: t, cache: cache.New(cache.Options{}), gen: pushgen.New(pushgen.Options{}), addr: l.Addr().String()}
	r.set(pods(1, 1, 0)...)
	calls, done := make(chan context.Context, 1), make(chan error, 1)
	go func() {
		done <- server.New(r.cache, server.Options{}).Serve(t.Context(), server.Listener{Listener: l, Authenticate: func(ctx context.Context) (server.Caller, error) {
			if headers, _ := metadata.FromIncomingContext(ctx); len(headers) == 0 {
				t.Error("the call has no headers to authenticate it by")
			}
			calls <- ctx
			return server.Caller{Role: server.Reader, Namespace: "istio-system", ServiceAccount: "ztunnel"}, nil
		}})
	}()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	r.connect("node-0")
	if headers, _ := metadata.FromIncomingContext(<-calls); len(headers) > 0 {
		t.Errorf("it keeps %v", headers)
	}
}
