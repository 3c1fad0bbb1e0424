package cluster

import (
	"fmt"
	"testing"
)

// TestTheGuard has the API server reach the webhooks through their Service, and kubelet run the guard.
func TestTheGuard(t *testing.T) {
	l := start(t)
	l.follow(newCluster, 2)
	l.sh("kubectl create namespace vault\nkubectl label namespace vault istio.io/dataplane-mode=ambient ambit-mesh.io/guard=true")
	node := l.Nodes[1]
	run := func(name string) string {
		return fmt.Sprintf(`kubectl -n vault run %s --image %s --overrides '{"spec": {"nodeName": %q}}' -o jsonpath={.spec.initContainers[*].name}`, name, probeImage, node.Name)
	}
	awaitLog := func(pod, line string) {
		l.await("kubectl -n vault logs "+pod+" -c ambit-guard | tail -1 | cut -d';' -f1", line)
	}
	awaitStart := func(pod, why string) {
		l.sh("kubectl -n vault wait --for condition=Ready --timeout 5m pod/" + pod)
		awaitLog(pod, why)
	}
	l.await(run("first")+" --dry-run=server", "ambit-guard")
	l.await(`{ kubectl -n vault apply -f - 2>&1 <<<'{"apiVersion": "security.istio.io/v1", "kind": "AuthorizationPolicy",
  "metadata": {"name": "bad"}, "spec": {"action": "DENY"}}' --dry-run=server || true; } | grep -o 'denied the request'`, "denied the request")
	l.sh(run("first") + " -- serve")
	awaitStart("first", "the pod is captured")

	// The node loses its agent, and then the plugin.
	const agents = "kubectl -n istio-system patch daemonset ambit-agent --type json -p "
	deleteAgent := "kubectl -n istio-system delete pod -l app.kubernetes.io/component=agent --field-selector spec.nodeName=" + node.Name
	l.sh(agents + `'[{"op": "replace", "path": "/spec/updateStrategy", "value": {"type": "OnDelete"}},
  {"op": "add", "path": "/spec/template/spec/schedulingGates", "value": [{"name": "example.com/hold"}]}]'` + "\n" + deleteAgent)
	l.on(node, "rm /etc/cni/net.d/00-ambit.conflist")
	for _, pod := range []string{"held", "released"} {
		l.sh(run(pod) + " -- serve")
		awaitLog(pod, "waiting: ztunnel does not listen in the pod")
	}
	l.sh("kubectl -n vault label pod released istio.io/dataplane-mode=none")
	awaitStart("released", "the pod has the label istio.io/dataplane-mode=none, so it starts outside the mesh")
	l.await("kubectl -n vault get pod held -o jsonpath={.status.containerStatuses[0].state.waiting.reason}", "PodInitializing")

	l.sh(agents + `'[{"op": "remove", "path": "/spec/template/spec/schedulingGates"}]'
kubectl -n istio-system delete pod -l app.kubernetes.io/component=agent --field-selector spec.nodeName=`)
	awaitStart("held", "the pod is captured")
}
