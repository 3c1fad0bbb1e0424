package e2e

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/analysis/diff"
	"github.com/ambit-mesh/ambit/internal/testkit/clustergen"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/proto/istio/security"
)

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
	// A running replica keeps the mesh's settings if their ConfigMap is deleted or
	// emptied, which a new one cannot know. So the defaults are always written out.
	config := &corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Namespace: "istio-system", Name: "istio"},
		Data:       map[string]string{"mesh": "{}"},
	}
	objects := []metav1.Object{config}
	for _, obj := range m.history.Objects() {
		if cm, ok := obj.(*corev1.ConfigMap); !ok || cm.Name != config.Name {
			objects = append(objects, obj)
		} else if strings.TrimSpace(cm.Data["mesh"]) != "" {
			config.Data = cm.Data
		}
	}
	var state []*unstructured.Unstructured
	for _, obj := range objects {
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
	between := kubetest.NewRelay(t, cluster.Config())
	m := &mesh{cluster: cluster, history: clustergen.New(1), clients: map[string]*client.Client{}}
	m.churn(t, 1)
	m.server = serve(t, binary, "--kubeconfig", cluster.KubeconfigFor(between.Config()), "--stale-after", "6s", "--stall-timeout", "2s")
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
		between.Cut()
		m.churn(st, 20)
		cluster.For(st).Stop()
		m.server.await(st, "/readyz", http.StatusOK, "stale by")
		xdstest.Connect(st, m.server.xds, "node-1") // the last state is still served
		cluster.For(st).Compact()
		cluster.For(st).Resume()
		between.Reset()
		m.churn(st, 5)
		m.converge(st)
	})
	t.Run("a watch goes silent", func(st *testing.T) {
		between.Freeze("pods")
		m.churn(st, 20)
		m.server.await(st, "/readyz", http.StatusServiceUnavailable, "pods")
		between.Reset()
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
