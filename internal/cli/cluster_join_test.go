package cli_test

import (
	"fmt"
	"log/slog"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

func TestJoinRefusesAWrongCall(t *testing.T) {
	for args, want := range map[string]string{
		"east":                                 "from 2 to",
		"east west --print north":              "none of the contexts",
		"east west --print east -o json":       "takes no --output",
		"east west --id north=n":               "none of the contexts",
		"east west --id east=":                 "is empty",
		"east west --api-server east=http://a": "not a URL",
		"east west --timeout 0s":               "above zero",
	} {
		says(t, "cluster join "+args, 2, want)
	}
}

// test/chart follows the guide. This has what that cannot: replicas behind a port-forward.
func TestJoinAsksEveryReplica(t *testing.T) {
	t.Parallel()
	east, west := kubetest.Start(t), kubetest.Start(t)
	east.FillTokenSecrets("istio-system")
	west.FillTokenSecrets("istio-system")
	routes := map[string]string{}
	for pod, on := range map[string]bool{"new": true, "old": false} {
		w, err := watcher.NewKubernetes(east.Config(), watcher.Options{Reader: fact.Reader{Multicluster: on}, ClusterID: "Kubernetes", Log: slog.New(slog.DiscardHandler)})
		if err != nil {
			t.Fatal(err)
		}
		routes[pod+":15010"] = servetest.Start(t, w, replica.Config{Pushgen: pushgen.Options{Multicluster: on}}).XDSAddr()
	}
	const labels = "labels: {app.kubernetes.io/name: ambit, app.kubernetes.io/component: server}"
	install := manifest("Node", "worker-1", "", fmt.Sprintf("status: {addresses: [{type: InternalIP, address: 127.0.0.1}], daemonEndpoints: {kubeletEndpoint: {Port: %d}}}", startKubelet(t, routes))) +
		podManifest("istio-system/new", "worker-1", 1, labels) + `
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: ambit, namespace: istio-system, ` + labels + `}, spec: {selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: ambit, image: ambit, args: [serve, --multicluster]}]}}}}
`
	// The ID of east is not a valid name, and west has no install.
	join := fmt.Sprintf("cluster join east west --id west=west --api-server west=%s --kubeconfig %s",
		west.Config().Host, kubetest.Contexts(t, map[string]*kubetest.Cluster{"east": east, "west": west}))
	east.SyncYAML(install)
	says(t, join, 0, "1 of 1 replicas", "unchecked", "ambit-remote-kubernetes-", "root was not compared", "no serviceScopeConfigs")
	says(t, join+" --id east=east", 1, "its install has Kubernetes")
	east.SyncYAML(install + podManifest("istio-system/old", "worker-1", 2, labels))
	says(t, join+" --timeout 3s", 1, "failed", "old: it knows no remote west")

	_, err := east.Dynamic().Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace("istio-system").Patch(t.Context(), "ambit-remote-west",
		types.MergePatchType, []byte(`{"metadata": {"annotations": {"ambit-mesh.io/cluster-uid": "of another cluster"}}}`), metav1.PatchOptions{})
	if err != nil {
		t.Fatal(err)
	}
	says(t, join, 1, "east already reads another cluster with the ID west", "nothing was changed")
}
