package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/clustergen"
	"github.com/ambit-mesh/ambit/internal/diff"
	"github.com/ambit-mesh/ambit/internal/kubetest"
	"github.com/ambit-mesh/ambit/internal/xdstest"
	"github.com/ambit-mesh/ambit/proto/istio/security"
)

// A relay stands between a replica and the API server.
type relay struct {
	// frozen withholds everything about pods. A watch that has been frozen stays so.
	frozen atomic.Bool
	// severed fails every request, and ends those under way.
	severed atomic.Bool
	server  *httptest.Server
}

func newRelay(t *testing.T, config *rest.Config) *relay {
	target, err := url.Parse(config.Host)
	if err != nil {
		t.Fatal(err)
	}
	r, forward := &relay{}, httputil.NewSingleHostReverseProxy(target)
	forward.FlushInterval, forward.ErrorLog = -1, slog.NewLogLogger(slog.DiscardHandler, 0)
	if forward.Transport, err = rest.TransportFor(config); err != nil {
		t.Fatal(err)
	}
	forward.ModifyResponse = func(response *http.Response) error {
		if r.severed.Load() {
			return errors.New("severed")
		}
		if strings.HasSuffix(response.Request.URL.Path, "/pods") {
			response.Body = freezable{response.Body, response.Request.Context(), &r.frozen}
		}
		return nil
	}
	r.server = httptest.NewServer(forward)
	t.Cleanup(r.server.Close)
	return r
}

type freezable struct {
	io.ReadCloser
	ctx    context.Context
	frozen *atomic.Bool
}

func (f freezable) Read(p []byte) (int, error) {
	n, err := f.ReadCloser.Read(p)
	if f.frozen.Load() {
		<-f.ctx.Done()
		return 0, f.ctx.Err()
	}
	return n, err
}

// A mesh is a churning cluster with one replica and its clients.
type mesh struct {
	cluster *kubetest.Cluster
	history *clustergen.Cluster
	server  *replica
	clients map[string]*client.Client // by node
}

func (m *mesh) churn(t *testing.T, steps int) {
	t.Helper()
	for range steps {
		m.history.Step()
	}
	var state []*unstructured.Unstructured
	for _, obj := range m.history.Objects() {
		u, err := clustergen.Unstructured(obj)
		if err != nil {
			t.Fatal(err)
		}
		u.SetCreationTimestamp(metav1.Time{}) // any order will do
		state = append(state, u)
	}
	m.cluster.For(t).Sync(state)
}

// converge waits until each client holds what a new client of a new replica is given.
func (m *mesh) converge(t *testing.T) {
	t.Helper()
	fresh := serve(t, m.server.binary, "--kubeconfig", m.cluster.Kubeconfig())
	defer fresh.Signal(os.Kill)
	for node, c := range m.clients {
		xdstest.Eventually(t, func() error {
			want, err := client.Fetch(t.Context(), client.Config{Server: fresh.xds, Node: node})
			if err != nil {
				return err
			}
			held := slices.DeleteFunc(slices.Concat(c.Resources(client.Address), c.Resources(client.Authorization)), func(r client.Resource) bool {
				retained := node != "" && r.Authorization.GetScope() == security.Scope_WORKLOAD_SELECTOR
				return retained && !slices.ContainsFunc(want, func(w client.Resource) bool { return w.Name == r.Name })
			})
			if differences := diff.Compare(held, want); len(differences) > 0 {
				return fmt.Errorf("the client of node %q differs from a new one: %+v", node, differences)
			}
			return nil
		})
	}
}

func testFaults(t *testing.T, binary string, cluster *kubetest.Cluster) {
	cluster.InstallCRDs()
	between := newRelay(t, cluster.Config())
	m := &mesh{cluster: cluster, history: clustergen.New(1), clients: map[string]*client.Client{}}
	m.churn(t, 1)
	m.server = serve(t, binary, "--kubeconfig", cluster.KubeconfigFor(&rest.Config{Host: between.server.URL}), "--stale-after", "6s", "--stall-timeout", "2s")
	var following sync.WaitGroup
	t.Cleanup(following.Wait)
	for _, node := range []string{"", "node-1", "node-2"} {
		c, err := client.New(client.Config{Server: m.server.xds, Node: node})
		if err != nil {
			t.Fatal(err)
		}
		m.clients[node] = c
		following.Go(func() { _ = c.Run(t.Context(), client.Handler{}) }) // it ends with the test
	}
	m.converge(t)

	t.Run("the API server restarts and etcd is compacted past our watches", func(st *testing.T) {
		between.severed.Store(true)
		between.server.CloseClientConnections()
		m.churn(st, 20)
		cluster.For(st).Stop()
		m.server.await(st, "/readyz", http.StatusOK, "stale by")
		xdstest.Connect(st, m.server.xds, "node-1") // the last state is still served
		cluster.For(st).Compact()
		cluster.For(st).Resume()
		between.severed.Store(false)
		m.churn(st, 5)
		m.converge(st)
	})
	t.Run("W7 a watch goes silent", func(st *testing.T) {
		between.frozen.Store(true)
		m.churn(st, 20)
		m.server.await(st, "/readyz", http.StatusServiceUnavailable, "pods")
		between.frozen.Store(false)
		m.server.await(st, "/readyz", http.StatusOK, "ok")
		m.converge(st)
	})
	t.Run("a client stops reading, and another floods", func(st *testing.T) {
		stuck, flooder := xdstest.Connect(st, m.server.xds, "node-1"), xdstest.Connect(st, m.server.xds, "node-2")
		for i := 0; i < 100_000 && !strings.Contains(m.server.Stderr.String(), "node=node-2"); i++ {
			flooder.Send(&xdstest.Request{TypeUrl: cache.Address.URL(), ResourceNamesSubscribe: []string{"*", strings.Repeat("x", 2000)}})
		}
		for i := 0; i < 300 && !strings.Contains(m.server.Stderr.String(), "node=node-1"); i++ {
			m.churn(st, 2)
		}
		m.server.Stderr.Await(st, "node=node-2")
		m.server.Stderr.Await(st, "node=node-1")
		stuck.Close()
		m.converge(st)
	})
	t.Run("the replica is killed under churn", func(st *testing.T) {
		m.churn(st, 10)
		m.server.Signal(os.Kill)
		m.churn(st, 20)
		m.server.start(st)
		m.churn(st, 10)
		m.converge(st)
	})
}
