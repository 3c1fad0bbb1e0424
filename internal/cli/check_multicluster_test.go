package cli_test

import (
	"encoding/pem"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
)

// startFlakyProxy stands before an API server, and fails the first request of each sort. If
// login is not empty, it takes only that token.
func startFlakyProxy(t *testing.T, config *rest.Config, login string) *rest.Config {
	t.Helper()
	target, err := url.Parse(config.Host)
	if err != nil {
		t.Fatal(err)
	}
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.FlushInterval, forward.ErrorLog = -1, slog.NewLogLogger(slog.DiscardHandler, 0)
	if forward.Transport, err = rest.TransportFor(config); err != nil {
		t.Fatal(err)
	}
	var seen sync.Map
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		if login != "" && r.Header.Get("Authorization") != "Bearer "+login {
			w.WriteHeader(http.StatusUnauthorized)
		} else if _, again := seen.LoadOrStore(fmt.Sprint(r.Method, r.URL.Path, query["limit"], query["labelSelector"]), true); !again {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else {
			r.Header.Del("Authorization")
			forward.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{CAData: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})}}
}

func TestCheckOfSeveralClusters(t *testing.T) {
	t.Parallel()
	both := kubetest.StartSeveral(t, 2)
	east, west := both[0], both[1]
	// cluster has a server with an ID, and a ztunnel with some variables.
	cluster := func(id, mesh, env string) string {
		return manifest("Namespace", "istio-system", "labels: {topology.istio.io/network: main}", "") + rootsManifest(t, "istio-ca-root-cert", 1, 1) +
			manifest("ConfigMap", "istio-system/istio-blue", "", "data: {mesh: '"+mesh+"'}") +
			manifest("Pod", "istio-system/ambit", "labels: {app.kubernetes.io/name: ambit, app.kubernetes.io/component: server}",
				"spec: {containers: [{name: ambit, image: ambit, args: [serve, --multicluster, --revision=blue, --cluster-id="+id+"]}]}") +
			manifest("Pod", "istio-system/ztunnel", "labels: {app: ztunnel}", "spec: {containers: [{name: istio-proxy, image: ztunnel, env: ["+env+"]}]}")
	}
	const mesh = "trustDomain: corp.test"
	right := func(id string) string {
		return cluster(id, mesh, "{name: NETWORK, value: main}, {name: ISTIO_META_CLUSTER_ID, value: "+id+"}")
	}
	// One set of Secrets has gone to every cluster, and west has the default ID.
	local := func(toWest *rest.Config) string {
		return right("east") + kubetest.RemoteSecret(t, "own", "east", east.Config()) + kubetest.RemoteSecret(t, "other", "Kubernetes", toWest)
	}
	check := "check --multicluster --context east --kubeconfig " + kubetest.Contexts(t, map[string]*kubetest.Cluster{"east": east, "west": west})
	west.SyncYAML(right("Kubernetes"))

	east.SyncYAML(right("east"))
	says(t, check, 0, "none was compared")
	says(t, check+" --remote-context north=west", 1, `"north", which no remote Secret does`)
	says(t, "check --remote-context north=west", 2, "with --multicluster")

	east.SyncYAML(local(startFlakyProxy(t, west.Config(), "")))
	says(t, "check --multicluster --kubeconfig "+east.KubeconfigFor(startFlakyProxy(t, east.Config(), "")), 0, "Findings: 0.", "!none was compared")

	alone := strings.Replace(check, "--multicluster", "", 1)
	says(t, alone, 0, "so this does too", "Findings: 0.")
	says(t, alone+" --multicluster=false", 1, "ambit reads only this one")

	east.SyncYAML(local(&rest.Config{Host: "https://127.0.0.1:1"}))
	says(t, check+" --timeout 9s", 1, "could not be read from here", "connection refused", "--remote-context Kubernetes=CONTEXT")
	check += " --remote-context Kubernetes=west"
	says(t, check, 0, "Findings: 0.")

	west.Sync(nil)
	west.SyncYAML(cluster("east", "rootNamespace: other", ""))
	says(t, check, 1, "Findings: 5.", `Its own server has the ID "east"`, `has the cluster ID "Kubernetes", and its server has "east"`,
		`has the network "", and its system namespace has "main"`, `Its root namespace is "other"`, `this cluster's is "corp.test"`)

	west.Sync(nil)
	west.SyncYAML(strings.Replace(right("Kubernetes"), "value: main", "valueFrom: {fieldRef: {fieldPath: metadata.name}}", 1))
	says(t, check, 0, "Findings: 0.")
}
