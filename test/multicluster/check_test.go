package multicluster_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/util/cert"

	"github.com/ambit-mesh/ambit/internal/cli"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

func newRoot(name string) string {
	chain, _, err := cert.GenerateSelfSignedCertKey(name, nil, nil)
	return string(must(chain, err))
}

func rootsOf(pem string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: istio-ca-root-cert, namespace: istio-system}, data: {root-cert.pem: %q}}`, pem)
}

func disagreement(w world) {
	settings := func(domain, id string) string {
		return strings.Replace(meshConfig, "mesh: 'serviceScopeConfigs:", "mesh: '{trustDomain: "+domain+", defaultConfig: {meshId: "+id+"}, serviceScopeConfigs:", 1)
	}
	cluster := func(domain, id string, more ...string) string {
		return documents(append(more, strings.Replace(settings(domain, id), "]'", "]}'", 1), onNetwork("here"))...)
	}
	node := func(name string) string { return `{apiVersion: v1, kind: Node, metadata: {name: ` + name + `}}` }
	check := func(want ...string) {
		w.t.Helper()
		var stdout, stderr strings.Builder
		cli.Run(w.t.Context(), []string{"check", "--multicluster", "--kubeconfig", w.local.Kubeconfig(), "-o", "json"}, &stdout, &stderr)
		var findings []fact.Finding
		if err := json.Unmarshal([]byte(stdout.String()), &findings); err != nil {
			w.t.Fatalf("%v:\n%s%s", err, &stdout, &stderr)
		}
		var got []string
		for _, f := range findings {
			got = append(got, f.Code+": "+f.Object)
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			w.t.Errorf("(-want +got):\n%s\n%s", cmp.Diff(want, got), &stdout)
		}
	}
	root := newRoot("one")
	roots := rootsOf(root)
	local := cluster("corp.test", "one", roots, node("node-1"), service("shop/web", "10.96.1.1", true), pod("shop/web-1", "web", "node-1", "10.0.0.1"), policy("shop/closed"))
	w.local.SyncYAML(local + w.secret("a", w.east.Config()))
	east := cluster("corp.test", "one", node("east-1"), service("shop/web", "10.96.2.1", true), pod("shop/web-1", "web", "east-1", "10.1.0.1"), policy("shop/closed")) + "\n"
	w.east.SyncYAML(east + documents(roots))
	check()
	w.east.SyncYAML(east + documents(rootsOf(root+newRoot("own"))))
	check("cluster-own-root: Cluster east")

	w.east.SyncYAML(cluster("other.test", "two", rootsOf(newRoot("two")), node("node-1"), eastWest, pod("shop/web-2", "web", "node-1", "10.0.0.1"), policy("shop/extra"),
		strings.Replace(service("shop/web", "10.96.2.1", true), "port: 80", "port: 81", 1)))
	check("cluster-addresses: Cluster east", "cluster-addresses: Pod shop/web-2 in cluster east", "cluster-mesh-id: Cluster east",
		"cluster-network: Gateway istio-system/edge in cluster east",
		"cluster-node-names: Cluster east", "cluster-policy: AuthorizationPolicy shop/closed", "cluster-policy: AuthorizationPolicy shop/extra",
		"cluster-root: Cluster east", "cluster-trust-domain: Cluster east", "global-service-mismatch: Service shop/web in cluster east")

	w.east.Sync(nil)
	w.local.SyncYAML(local + w.secret("a", w.reader("plain")) + kubetest.SecretOf("b", "west", []byte("?")))
	check("cluster-network: Cluster east", "cluster-uncompared: Cluster east", "cluster-uncompared: Cluster east", "cluster-uncompared: Cluster east", "remote-cluster: Cluster west")
}
