package server_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/server"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig is a server on a real socket, whose cache the test fills through pushgen.
type rig struct {
	*server.Server
	t     testing.TB
	cache *cache.Cache
	gen   *pushgen.Generator
	addr  string
	stop  func()
}

// launch returns a rig that has had no commit yet.
func launch(t testing.TB, cacheOpts cache.Options, opts server.Options) *rig {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	r := &rig{t: t, cache: cache.New(cacheOpts), gen: pushgen.New(pushgen.Options{}), addr: l.Addr().String()}
	r.Server = server.New(r.cache, opts)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- r.Serve(ctx, server.Listener{Listener: l}) }()
	r.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(r.stop)
	return r
}

func start(t testing.TB, opts server.Options, objects ...metav1.Object) *rig {
	t.Helper()
	r := launch(t, cache.Options{}, opts)
	r.set(objects...)
	return r
}

func (r *rig) apply(changes ...[]fact.Change) {
	r.cache.Commit(r.gen.Apply(slices.Concat(changes...)).Changes)
}

func (r *rig) set(objects ...metav1.Object) { r.apply(fixture.Set(r.t, objects...)) }

func (r *rig) connect(node string) *xdstest.Proxy { return xdstest.Connect(r.t, r.addr, node) }

// pods returns pods in namespace "a", dealt over the nodes node-0 and up. They
// differ from those of another generation in their IPs.
func pods(n, nodes, generation int) (objects []metav1.Object) {
	for i := range n {
		objects = append(objects, fixture.Pod(fmt.Sprint("a/p", i), fmt.Sprint("node-", i%nodes), fixture.IP(generation*n+i), "app=web"))
	}
	return objects
}

// barrier adds a pod and returns what the proxy is sent before it, which shows
// that nothing else was on its way.
func (r *rig) barrier(p *xdstest.Proxy) (others []string) {
	r.t.Helper()
	path := fmt.Sprint("barrier/", r.cache.Stats().Revision)
	r.set(fixture.Pod(path, "barrier", fixture.IP(1<<21), "app=barrier"))
	for _, response := range p.Await(holds(p, path)) {
		others = slices.Concat(others, xdstest.Names(response), response.GetRemovedResources())
	}
	return slices.DeleteFunc(others, func(name string) bool { return strings.HasPrefix(name, fixture.UID("barrier/")) })
}

func holds(p *xdstest.Proxy, path string) func() error {
	return func() error {
		if p.Workloads[fixture.UID(path)] == nil {
			return fmt.Errorf("it lacks %s", path)
		}
		return nil
	}
}

// expectEnd reads a stream to its end, acknowledging nothing.
func expectEnd(t *testing.T, p *xdstest.Proxy, code codes.Code, words string) {
	t.Helper()
	var err error
	for err == nil {
		_, err = p.Recv()
	}
	if s := status.Convert(err); s.Code() != code || !strings.Contains(s.Message(), words) {
		t.Errorf("the stream ended with %q, want %v and %q", err, code, words)
	}
}

func (r *rig) awaitEvictions(n uint64) {
	r.t.Helper()
	xdstest.Eventually(r.t, func() error {
		if got := r.Stats().Evictions; got != n {
			return fmt.Errorf("%d evictions, want %d", got, n)
		}
		return nil
	})
}
