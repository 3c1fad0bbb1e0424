package cli_test

import (
	"fmt"
	"log/slog"
	"testing"

	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

func TestExplainSaysWhereEndpointsAre(t *testing.T) {
	t.Parallel()
	both := kubetest.StartSeveral(t, 2)
	east, west := both[0], both[1]
	on := func(network string) string {
		return manifest("Namespace", "istio-system", "labels: {topology.istio.io/network: "+network+"}", "") + ambientShop
	}
	service := func(name string, n int, global bool, spec string) string {
		return manifest("Service", "shop/"+name, fmt.Sprintf("labels: {istio.io/global: '%t'}", global), fmt.Sprintf("spec: {clusterIP: 10.96.1.%d, selector: {app: %s}, %s}", n, name, spec))
	}
	pod := func(app string, n int) string {
		return podManifest(fmt.Sprintf("shop/%s-%d", app, n), "node", n, "labels: {app: "+app+"}, annotations: {ambient.istio.io/redirection: enabled}")
	}
	const port = "ports: [{port: 80}]"
	east.SyncYAML(on("main") + manifest("ConfigMap", "istio-system/istio", "", `data: {mesh: 'serviceScopeConfigs: [{scope: GLOBAL, servicesSelector: {matchLabels: {istio.io/global: "true"}}}]'}`) +
		service("web", 1, true, port) + pod("web", 1) + service("twin", 2, true, port) + service("node", 3, true, port+", internalTrafficPolicy: Local") +
		kubetest.RemoteSecret(t, "west", "west", west.Config()) + kubetest.SecretOf("north", "north", []byte("?")))
	remote := service("web", 11, true, "ports: [{port: 81}]") + pod("web", 2) + pod("web", 3) + service("twin", 12, true, port) + pod("twin", 1) +
		service("node", 13, true, port) + service("hidden", 14, false, port)
	west.SyncYAML(on("main") + remote)
	w, err := watcher.NewKubernetes(east.Config(), watcher.Options{Reader: fact.Reader{Multicluster: true}, ClusterID: "east", Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	server := servetest.Start(t, w, replica.Config{Pushgen: pushgen.Options{Multicluster: true, ClusterID: "east"}}).XDSAddr()
	expect := func(subject string, code int, texts ...string) {
		t.Helper()
		xdstest.Eventually(t, func() error { return invoke(t, "explain "+subject+" --server "+server).said(code, texts...) })
	}

	expect("service shop/web", 0, "has 3 endpoints", "west main 2 0", "the cluster has not been read: it does not parse", "Its ports are [81]")
	expect("service shop/twin", 0, "has no endpoint", "west main 0 0 <none> the IPs of its pods are in use in another cluster")
	expect("service shop/node", 0, "of this cluster has internalTrafficPolicy Local")
	for _, subject := range []string{"service shop/hidden", "svc hidden -n shop", "shop/hidden", "hidden -n shop", "hidden.shop", "hidden.shop.svc.cluster.local"} {
		expect(subject, 0, "Service shop/hidden is not served in this cluster", "its Service is not global")
	}
	expect("deployment shop/hidden", 1, "!not being read")
	expect("service shop/other", 1, "it may be in a cluster that is not being read: north (refused)")

	west.SyncYAML(on("far") + remote + manifest("Gateway", "istio-system/edge", "labels: {topology.istio.io/network: far}",
		"spec: {gatewayClassName: istio-east-west, listeners: [{name: mesh, port: 15008, protocol: HBONE, tls: {options: {a: b}}}]}, status: {addresses: [{value: 198.51.100.1}]}"))
	expect("service shop/web", 0, "has 1 endpoint on this network, of which 1 ready, and more behind the gateway of network far", "west far 2 0 198.51.100.1:15008")
	expect("service shop/twin", 0, "has endpoints only behind the gateway of network far")
}
