package cluster

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ambit-mesh/ambit/internal/lab/cluster"
)

const agentPods = "pods -n istio-system -l app.kubernetes.io/name=ambit,app.kubernetes.io/component=agent"

// disrupted is for a mesh that is being torn down: only what is outside it must go on.
var disrupted = expect(proxied, direct, failed)

// TestFailureAndRemoval breaks an install in one way after another. Each step starts where the last ended.
func TestFailureAndRemoval(t *testing.T) {
	l := start(t)
	l.startTraffic()
	prometheus := l.startPrometheus()

	l.during("a wrong folder of CNI programs", expect(direct), func() { l.installWithWrongFolder(prometheus) })
	l.sh(strings.Replace(l.commands(newCluster, 2), "helm install ambit", "helm upgrade ambit", 1))
	l.join()
	l.during("a dead server", expect(proxied), l.loseTheServer)
	l.during("an upgrade that cannot be pulled", expect(proxied), func() { l.upgradeBadlyAndRollBack(prometheus) })
	l.during("a cleanup on the node", expect(proxied), l.cleanUpByHand)
	l.during("helm uninstall after a bad upgrade", disrupted, l.uninstallAfterBadUpgrade)

	l.forgetConnections()
	l.sh("kubectl label namespace " + meshed + " istio.io/dataplane-mode-; helm uninstall istio-base -n istio-system")
	l.follow(newCluster, 2)
	l.join()
	l.deleteNamespaceWithNodeOff()
}

// The release's plugin cannot remove itself, and its nodes have neither a record nor ambit-agent.
func TestUninstallingWhatTheReleaseLeaves(t *testing.T) {
	l := startRelease(t)
	l.sh("kubectl delete namespace istio-system")
	var held []string
	for _, node := range l.Nodes {
		held = append(held, l.createPod(plain, node))
		l.awaitHeld(held[len(held)-1], "does not answer")
	}
	l.wantFailure("ambit uninstall", "give an --image")
	l.sh("ambit uninstall --image " + registry + "/ambit:$(helm show chart deploy/chart | sed -n 's/^appVersion: //p')")
	l.awaitStarted(held...)
	l.wantNoLitter()
	l.settle(expect(direct))
}

// GKE's folder is wrong here, as the usual one is there.
func (l *lab) installWithWrongFolder(p prometheus) {
	l.sh("helm install ambit deploy/chart -n istio-system --create-namespace --set image.repository=" + registry + "/ambit --set agent.enabled=true --set platform=gke")
	for _, node := range l.Nodes {
		l.eventually(func() error {
			if why, err := get("http://" + node.IP + ":15017/readyz"); !strings.Contains(why, "agent.cniBinDir") {
				return fmt.Errorf("the agent of %s does not name the value: %q, %w", node.Name, why, err)
			}
			return nil
		})
	}
	l.wantNewPodsToStart(plain)
	p.awaitAlert("AmbitAgentDown", l.Nodes...)
}

// The agents restart too, on nodes that are tainted as new ones are.
func (l *lab) loseTheServer() {
	l.sh("kubectl -n istio-system scale deployment/ambit --replicas=0")
	l.await("kubectl -n istio-system get pods -l app.kubernetes.io/component=server -o name", "")
	l.wantNewPodsToStart(plain)
	l.sh("kubectl taint nodes --all cni.istio.io/not-ready:NoSchedule; kubectl delete " + agentPods)
	l.await("kubectl get nodes -o jsonpath={..taints}", "")
	l.wantNewPodsToStart(plain)
	l.sh("kubectl -n istio-system scale deployment/ambit --replicas=2")
	l.awaitRollouts("istio-system")
}

// upgradeBadly returns the node that has lost its agent, and the other.
func (l *lab) upgradeBadly() (stuck, other *cluster.Node) {
	l.sh("helm upgrade ambit deploy/chart -n istio-system --reuse-values --set image.tag=missing")
	l.eventually(func() error {
		states, err := l.try("kubectl get " + agentPods + ` -o jsonpath='{range .items[*]}{.spec.nodeName} {..waiting.reason}{"\n"}{end}'`)
		for i, node := range l.Nodes {
			if strings.Contains(states, node.Name+" ErrImagePull") || strings.Contains(states, node.Name+" ImagePullBackOff") {
				stuck, other = node, l.Nodes[1-i]
				return nil
			}
		}
		return fmt.Errorf("no agent has failed to be pulled: %q, %w", states, err)
	})
	return stuck, other
}

func (l *lab) rollBack() {
	l.sh("helm rollback ambit -n istio-system")
	l.awaitRollouts("istio-system")
}

// The mesh's new pods are clients, so one that ran uncaptured for a moment would show as a direct call.
func (l *lab) upgradeBadlyAndRollBack(p prometheus) {
	p.awaitAlert("AmbitAgentDown")
	stuck, other := l.upgradeBadly()
	waiting, started := l.createPod(meshed, stuck), l.createPod(meshed, other)
	l.wantNewPodsToStart(plain)
	l.awaitStarted(started)
	l.awaitHeld(waiting, "asks for the mesh")
	p.awaitAlert("AmbitAgentDown", stuck)
	if got := l.sh("kubectl -n istio-system get daemonset/ambit-agent -o jsonpath='{.status.updatedNumberScheduled} new, {.status.numberReady} ready'"); got != "1 new, 1 ready" {
		l.t.Errorf("the rollout has not stopped at one node: its agents are %s", got)
	}
	l.rollBack()
	l.awaitStarted(waiting)
	p.awaitAlert("AmbitAgentDown")
	l.sh("kubectl delete " + started + "; kubectl delete " + waiting)
}

func (l *lab) cleanUpByHand() {
	stuck, other := l.upgradeBadly()
	// Neither is a whole cleanup, so neither may report one.
	for node, want := range map[*cluster.Node]string{other: "an agent is running", stuck: "give --kubeconfig"} {
		out, err := node.Command(l.t.Context(), "/var/lib/ambit/ambit-agent", "cleanup").CombinedOutput()
		if err == nil || !strings.Contains(string(out), want) {
			l.t.Errorf("a cleanup on %s gave %v and %q, want a failure with %q", node.Name, err, out, want)
		}
	}
	l.wantPlugin(stuck, false)
	l.wantPlugin(other, true)
	l.rollBack()
	l.wantPlugin(stuck, true)
}

func (l *lab) uninstallAfterBadUpgrade() {
	l.upgradeBadly()
	l.sh("helm uninstall ztunnel ambit -n istio-system")
	l.await("kubectl -n istio-system get pods,leases -o name", "")
	l.wantNewPodsToStart(meshed)
	for _, node := range l.Nodes {
		l.wantPlugin(node, false)
	}
	l.sh("ambit uninstall")
	l.wantNoLitter()
	l.settle(expect(direct))
}

func (l *lab) deleteNamespaceWithNodeOff() {
	on, off := l.Nodes[0], l.Nodes[1]
	l.check(off.PowerOff())
	l.sh("kubectl delete namespace istio-system --wait=false")
	l.await("kubectl -n istio-system get pods -o name --field-selector spec.nodeName="+on.Name, "")
	l.wantPlugin(on, false)
	l.awaitStarted(l.createPod(meshed, on), l.createPod(plain, on))

	l.sh("kubectl -n istio-system delete pods --all --force; kubectl wait --for=delete namespace/istio-system --timeout=5m")
	l.await("kubectl get node "+off.Name+` -o jsonpath='{.status.conditions[?(@.type=="Ready")].status}'`, "Unknown")
	l.wantFailure("ambit uninstall", "it is down")

	// The node comes back to a cluster that has nothing of ambit.
	l.wantPlugin(off, true)
	l.reboot(off)
	l.wantNewPodsToStart(meshed)
	l.wantPlugin(off, false)
	l.sh("ambit uninstall")
	l.wantNoLitter()
	l.settle(expect(direct))
}

// createPod returns kubectl's arguments for a new pod, which is one more client.
func (l *lab) createPod(namespace string, node *cluster.Node) string {
	l.t.Helper()
	spec, err := l.try("kubectl -n " + namespace + " get daemonset/client -o jsonpath={.spec.template.spec}")
	l.check(err)
	l.write(l.dir+"/pod.json", `{"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "new-"}, "spec": {"nodeName": "`+node.Name+`", `+spec[1:]+`}`)
	return "-n " + namespace + " " + l.sh("kubectl -n "+namespace+" create -f pod.json -o name")
}

func (l *lab) awaitStarted(pods ...string) {
	l.t.Helper()
	for _, pod := range pods {
		l.sh("kubectl wait --for=condition=Ready --timeout=5m " + pod)
	}
}

// awaitHeld waits until kubelet reports why the plugin holds a pod back.
func (l *lab) awaitHeld(pod, why string) {
	l.t.Helper()
	l.await("kubectl events --types=Warning "+strings.Replace(pod, "pod/", "--for pod/", 1)+" | grep -o '"+why+"' | sort -u", why)
	if ip := l.sh("kubectl get -o jsonpath={.status.podIP} " + pod); ip != "" {
		l.t.Errorf("%s has started, with the address %s", pod, ip)
	}
}

func (l *lab) wantNewPodsToStart(namespace string) {
	l.t.Helper()
	pods := []string{l.createPod(namespace, l.Nodes[0]), l.createPod(namespace, l.Nodes[1])}
	l.awaitStarted(pods...)
	l.sh("kubectl delete " + pods[0] + "; kubectl delete " + pods[1])
}

func (l *lab) wantFailure(script, text string) {
	l.t.Helper()
	l.logf("$ %s", script)
	if out, err := l.try(script); err == nil || !strings.Contains(out, text) {
		l.t.Fatalf("%s gave %q and %v, want a failure with %q", script, out, err, text)
	}
}

func (l *lab) wantPlugin(node *cluster.Node, want bool) {
	l.t.Helper()
	if files := l.sh("grep -rl ambit-cni " + node.Path("/etc/cni/net.d") + " || test $? = 1"); (files != "") != want {
		l.t.Fatalf("the plugin is in the chain of %s: %v, want %v", node.Name, !want, want)
	}
}

// wantNoLitter looks for ambit's name in the cluster, on the nodes' disks and in their rules, and in those of their pods.
func (l *lab) wantNoLitter() {
	l.t.Helper()
	// Events expire, and the garbage collector takes a moment.
	l.await(`kinds=$(kubectl api-resources --verbs=list,delete -o name | grep -v '^events' | paste -sd,)
kubectl get "$kinds" -A -o name | { grep ambit || test $? = 1; }
kubectl -n istio-system get leases -o name
kubectl get pods -A -o 'jsonpath={..annotations.ambient\.istio\.io/redirection}'`, "")
	for _, node := range l.Nodes {
		found := l.on(node, `set -e; shopt -s nullglob
printf '%s\n' /{etc/cni/net.d,opt/cni/bin,home/kubernetes/bin,var/lib,run}/*; cat /etc/cni/net.d/*; nft list tables
for netns in /run/netns/*; do nsenter --net="$netns" nft list tables || test ! -e "$netns"; done`)
		if left := slices.DeleteFunc(strings.Split(found, "\n"), func(line string) bool { return !strings.Contains(line, "ambit") }); len(left) > 0 {
			l.t.Errorf("%s still has %q", node.Name, left)
		}
	}
}
