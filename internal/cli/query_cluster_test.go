package cli_test

import (
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/server"
	"github.com/ambit-mesh/ambit/watcher"
)

// startKubelet stands in for kubelet's port-forward endpoint, and returns its port.
// routes maps "pod:port" to a loopback address of the test's own.
func startKubelet(t *testing.T, routes map[string]string) int {
	s := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := httpstream.Handshake(r, w, []string{"portforward.k8s.io"}); err != nil {
			return
		}
		streams := make(chan httpstream.Stream, 2)
		tunnel := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(s httpstream.Stream, replied <-chan struct{}) error {
			go func() { <-replied; streams <- s }()
			return nil
		})
		if tunnel == nil {
			return
		}
		defer tunnel.Close()
		byType := map[string]httpstream.Stream{}
		for len(byType) < 2 {
			select {
			case s := <-streams:
				byType[s.Headers().Get(corev1.StreamType)] = s
			case <-tunnel.CloseChan():
				return
			}
		}
		data, complaints := byType[corev1.StreamTypeData], byType[corev1.StreamTypeError]
		if address := routes[path.Base(r.URL.Path)+":"+data.Headers().Get(corev1.PortHeader)]; address == "" {
			fmt.Fprint(complaints, "connection refused in the pod")
		} else if conn, err := net.Dial("tcp", address); err == nil {
			go func() { _, _ = io.Copy(conn, data); conn.Close() }()
			_, _ = io.Copy(data, conn)
		}
		data.Close()
		complaints.Close()
		<-tunnel.CloseChan()
	}))
	t.Cleanup(s.Close)
	return s.Listener.Addr().(*net.TCPAddr).Port
}

func TestQueriesOnACluster(t *testing.T) {
	t.Parallel()
	cluster := kubetest.Start(t)
	cluster.InstallCRDs()
	const ours = " --kubeconfig "
	admin := ours + cluster.Kubeconfig()
	says(t, "status"+admin, 1, "found no ambit server", "none is running in", "ambit serve")

	// The replicas may only list and watch, and not webhook configurations.
	limited := cluster.User("ambit", rbacv1.PolicyRule{
		Verbs: []string{"list", "watch"}, Resources: []string{"*"},
		APIGroups: []string{"", "discovery.k8s.io", "node.k8s.io", "security.istio.io", "networking.istio.io", "gateway.networking.k8s.io"},
	})
	chain, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	var replicas []servetest.Replica
	for i := range 2 {
		config := replica.Config{Server: server.Options{StallTimeout: time.Hour}}
		source := limited
		if i == 1 {
			source, config.Cluster = cluster.Config(), cluster.Config()
			config.TLS = replica.TLSConfig{Addr: "127.0.0.1:0", CertFile: saved(t, string(chain)), KeyFile: saved(t, string(key)), Audiences: []string{"istio-ca"},
				Accounts: map[string]server.Role{"default/oncall": server.Reader, "default/ztunnel": server.Proxy}}
		}
		w, err := watcher.NewKubernetes(source, watcher.Options{Log: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		replicas = append(replicas, servetest.Start(t, w, config))
	}
	observed := &ambitv1.ObservedPods{Node: "worker-1", Ztunnels: 1, ServerConnected: true}
	port := startKubelet(t, map[string]string{
		"ambit-a:15010": replicas[0].XDSAddr(), "ambit-b:15010": replicas[1].XDSAddr(), "agent-1:15016": fakeAgent(t, observed),
	})

	labelled := func(component string) string {
		return "labels: {app.kubernetes.io/name: ambit, app.kubernetes.io/component: " + component + "}"
	}
	state := ambientShop + manifest("Namespace", "mesh", "", "") +
		manifest("Node", "worker-1", "", fmt.Sprintf("status: {addresses: [{type: InternalIP, address: 127.0.0.1}], daemonEndpoints: {kubeletEndpoint: {Port: %d}}}", port)) +
		podManifest("mesh/ambit-a", "worker-1", 1, labelled("server")) + podManifest("mesh/ambit-b", "worker-1", 2, labelled("server")) +
		podManifest("mesh/ambit-c", "worker-1", 3, labelled("server")) + podManifest("mesh/agent-1", "worker-1", 4, labelled("agent")) +
		podManifest("shop/cart", "worker-1", 5, "labels: {app: cart}") + podManifest("shop/web", "worker-2", 6, "labels: {app: web}") +
		manifest("MutatingWebhookConfiguration", "tag", "labels: {istio.io/rev: canary, istio.io/tag: prod}", "") +
		manifest("Service", "mesh/istiod-canary", "labels: {istio.io/rev: canary}", "spec: {ports: [{port: 15012}]}")
	cluster.SyncYAML(state)
	liveProxy(t, replicas[1], "worker-1", "")
	stuckProxy(t, replicas[0], "worker-2")

	cluster.SyncYAML(state + denyManifest("shop/deny", "cart", 1))
	says(t, "wait ap shop/deny --timeout 1m"+admin, 0, "every affected node (1)", "could not ask replica ambit-c: connection refused in the pod")
	says(t, "get pods -n shop -l app=cart"+admin, 0, "10.128.0.5", "asking the replicas in the namespace mesh of https://")
	says(t, "status"+admin, 1, "Replicas that do not answer: ambit-c", "ztunnel-worker-1.istio-system ambit-b", "ztunnel-worker-2.istio-system ambit-a", "worker-1 1 connected")
	says(t, "explain pod shop/cart"+admin, 0, "says the agent", "shop/deny DENY yes")
	says(t, "preview -f "+saved(t, denyManifest("shop/deny", "cart", 2))+admin, 0, "gained on port 1", "ambit-c")
	cluster.SyncYAML(state + denyManifest("shop/deny", "web", 1))
	failsSaying(t, "wait ap shop/deny"+admin, "1 of 2", "worker-2 stuck")
	cluster.SyncYAML(state)
	failsSaying(t, "wait ap shop/deny"+admin, "The deletion of", "worker-2 stuck")
	failsSaying(t, "wait node worker-1 --deleted"+admin, "still exists")
	says(t, "revisions --server "+replicas[1].XDSAddr(), 0, "canary yes prod", "!missing")
	says(t, "revisions --server "+replicas[0].XDSAddr(), 0, "canary yes <none>", "may be missing", "mutatingwebhookconfigurations")

	// A rollout adds a pod that has yet to run.
	cluster.SyncYAML(state + manifest("Pod", "mesh/ambit-d", labelled("server"), "spec: {containers: [{name: ambit, image: ambit}]}"))
	says(t, "status"+admin, 1, "replica ambit-d is starting", "1 of 3 replicas", "do not answer: ambit-c", "!ambit-c, ambit-d")

	says(t, "status --ambit-namespace shop"+admin, 1, "none is running in the namespace shop")
	viewer := ours + cluster.KubeconfigFor(cluster.User("viewer", rbacv1.PolicyRule{Verbs: []string{"list"}, APIGroups: []string{""}, Resources: []string{"pods"}}))
	xdstest.Eventually(t, func() error {
		return invoke(t, "status"+viewer).said(1, "no ambit server answered", "pods/portforward")
	})
	cluster.SyncYAML(state + podManifest("shop/impostor", "worker-1", 7, labelled("server")))
	says(t, "status"+admin, 1, "--ambit-namespace must choose")

	_, root := pem.Decode(chain)
	secure := "status --server " + replicas[1].TLSAddr() + " --ca-file " + saved(t, string(root))
	token := func(account, pod string) string {
		spec := authenticationv1.TokenRequestSpec{Audiences: []string{"istio-ca"}}
		if pod != "" {
			spec.BoundObjectRef = &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod}
		}
		return " --token-file " + saved(t, cluster.Token("default", account, spec))
	}
	says(t, secure+token("oncall", ""), 1, "worker-1 proxy")
	says(t, secure, 1, "no ambit server answered", "!worker-1")
	cluster.SyncYAML(state + podManifest("default/ztunnel", "worker-1", 8, ""))
	proxy := secure + token("ztunnel", "ztunnel")
	xdstest.Eventually(t, func() error { return invoke(t, proxy).said(1, "has the role proxy, which may not call") })
	says(t, strings.Replace(secure, "status", "wait ns shop", 1), 1, "no ambit server answered")
}
