package chart_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/base/pause"
)

// playKubelets stands in for the kubelets and the namespace controller. It gives each pod of
// "ambit uninstall" the status that answer returns. stop returns those pods, in their order.
func (w world) playKubelets(answer func(corev1.Pod) string) (stop func() []corev1.Pod) {
	ctx, cancel := context.WithCancel(w.t.Context())
	var seen []corev1.Pod
	var done sync.WaitGroup
	done.Go(func() {
		// A request that fails is made again in the next round.
		for pause.For(ctx, 50*time.Millisecond) {
			pods, err := kubeapi.Get[corev1.PodList](ctx, w.admin, "/api/v1/pods")
			namespaces, namespacesErr := kubeapi.Get[corev1.NamespaceList](ctx, w.admin, "/api/v1/namespaces?labelSelector=ambit-mesh.io/uninstall")
			if err != nil || namespacesErr != nil {
				continue
			}
			for _, pod := range pods.Items {
				path := kubeapi.Core(pod.Namespace, "pods/"+pod.Name)
				if pod.DeletionTimestamp != nil {
					_ = kubeapi.Delete(ctx, w.admin, path+"?gracePeriodSeconds=0")
				} else if strings.HasPrefix(pod.Namespace, "ambit-uninstall-") && pod.Status.StartTime == nil &&
					kubeapi.Patch(ctx, w.admin, path+"/status", fmt.Appendf(nil, `{"status": {"startTime": "2020-01-01T00:00:00Z", %s}}`, answer(pod))) == nil {
					seen = append(seen, pod)
				}
			}
			for _, ns := range namespaces.Items {
				if ns.Spec.Finalizers = nil; ns.DeletionTimestamp != nil {
					_, _ = kubeapi.Update(ctx, w.admin, "/api/v1/namespaces/"+ns.Name+"/finalize", &ns)
				}
			}
		}
	})
	stop = func() []corev1.Pod {
		cancel()
		done.Wait()
		return seen
	}
	w.t.Cleanup(func() { stop() })
	return stop
}

func ended(status int, message string) string {
	return fmt.Sprintf(`"containerStatuses": [{"name": "cleanup", "state": {"terminated": {"exitCode": %d, "message": %q}}}]`, status, message)
}

func (w world) ambitUninstall(wantStatus int, want string, args ...string) string {
	w.t.Helper()
	cmd := exec.Command(w.ambit, append([]string{"uninstall", "--kubeconfig", w.Kubeconfig()}, args...)...)
	out, err := output(cmd)
	if text := fmt.Sprint(out, err); cmd.ProcessState.ExitCode() != wantStatus || !strings.Contains(text, want) {
		w.t.Fatalf("uninstall %v gave %s; want status %d and %q", args, text, wantStatus, want)
	}
	return out
}

// litter asks for every kind that the cluster has, so that it finds one that the command does not know.
func (w world) litter() string {
	kinds := strings.Fields(w.kubectl("api-resources", "--verbs=list,delete", "-o", "name"))
	all := w.kubectl("get", strings.Join(kinds, ","), "-A", "-l", "app.kubernetes.io/name=ambit", "-o", "name")
	return all + w.kubectl("get", "secrets", "-A", "-l", "owner=helm,name=ambit", "-o", "name") +
		w.kubectl("get", "leases", "-n", system, "-l", balancing, "-o", "name") +
		w.kubectl("get", "namespaces,clusterroles,clusterrolebindings", "-l", "ambit-mesh.io/uninstall", "-o", "name")
}

func oneCommand(w world) {
	setReady := func(node, status string) {
		w.kubectl("patch", "node", node, "--subresource=status", "-p",
			`{"status": {"conditions": [{"type": "Ready", "status": "`+status+`"}], "images": [{"names": ["registry.test/pause:3"]}]}}`)
	}
	setReady("node-1", "True")
	setReady("node-2", "Unknown")
	w.kubectl("delete", "pods", "-A", "--all", "--force")
	w.helm("install", "ambit", chart, "-n", system, "-f", "testdata/everything.yaml", "--set", "platform=gke,agent.chained=false")
	w.schedule(system, "node-1", w.agent())
	w.kubectl("create", "-f", w.file(`---
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: left, namespace: istio-system, labels: {ambit-mesh.io/balance-group: ambit}}}`))
	kept := func() string {
		return w.kubectl("-n", system, "get", "secret/istio-ca-secret", "secret/ambit-tls", "configmap/istio-ca-root-cert", "-o", "yaml")
	}
	stored := kept()

	w.helm("install", "second", chart, "-n", "ops", "--set", "mesh.requireConfig=false")
	w.ambitUninstall(2, "-n istio-system --release ambit, or -n ops --release second")
	w.ambitUninstall(2, "not with that", "-n", "shop")
	before := w.litter()
	if w.ambitUninstall(0, "daemonsets istio-system/ambit-agent", "-n", system, "--dry-run"); w.litter() != before {
		w.t.Error("a dry run changed the cluster")
	}
	if out := w.ambitUninstall(0, "secrets ops/sh.helm.release.v1.second.v1", "-n", "ops"); strings.Contains(out, "node-1") {
		w.t.Errorf("it visited the nodes of the other install: %s", out)
	}
	w.agent()

	// node-1 lacks the program, and has to use the image.
	stop := w.playKubelets(func(pod corev1.Pod) string {
		switch program := pod.Spec.Containers[0].Command[0]; program {
		case "/host/var/lib/ambit/ambit-agent":
			return ended(128, "exec: stat "+program+": no such file or directory")
		case "/usr/local/bin/ambit":
			return ended(0, "")
		}
		return `"podIP": "10.1.0.9"`
	})
	var report struct {
		Nodes []struct {
			Name, Detail string
			Clean        bool
		}
	}
	must(0, json.Unmarshal([]byte(w.ambitUninstall(1, "it is down", "-o", "json")), &report))
	if n := report.Nodes; len(n) != 2 || !n[0].Clean || n[1].Clean {
		w.t.Errorf("the nodes are %+v", n)
	}
	var visits []string
	for _, pod := range stop() {
		c := pod.Spec.Containers[0]
		visits = append(visits, fmt.Sprintln(c.Name, c.Image, pod.Spec.HostNetwork, slices.Contains(c.Args, "--cni-bin-dir=/host/home/kubernetes/bin")))
	}
	if want := "cleanup registry.test/pause:3 true true\ncleanup ambit:test true true\ncheck registry.test/pause:3 false false\n"; strings.Join(visits, "") != want {
		w.t.Errorf("the pods were\n%swant\n%s", strings.Join(visits, ""), want)
	}
	if left := w.litter(); left != "" || kept() != stored {
		w.t.Errorf("it left %q, or changed what the mesh stores", left)
	}

	// With nothing of the install left, it goes on until every node is clean.
	setReady("node-2", "True")
	w.kubectl("create", "-f", w.file(`
apiVersion: v1
kind: Pod
metadata: {name: annotated, namespace: shop, annotations: {ambient.istio.io/redirection: enabled}}
spec: {nodeName: node-2, serviceAccountName: web, containers: [{name: a, image: a}]}`))
	w.kubectl("-n", "shop", "patch", "pod", "annotated", "--subresource=status", "-p", `{"status": {"phase": "Running"}}`)
	for want, status := range map[string]map[string]string{
		"the cleanup failed: pod shop/web stays": {"cleanup": ended(1, "pod shop/web stays")},
		"a new pod does not start: it is full":   {"cleanup": ended(0, ""), "check": `"phase": "Failed", "message": "it is full"`},
		"shop/annotated: restart them":           {"cleanup": ended(0, ""), "check": `"podIP": "10.1.0.9"`},
	} {
		stop := w.playKubelets(func(pod corev1.Pod) string { return status[pod.Spec.Containers[0].Name] })
		w.ambitUninstall(1, want)
		stop()
	}
	w.kubectl("-n", "shop", "delete", "pod", "annotated", "--force")
	w.playKubelets(func(corev1.Pod) string { return ended(0, "") + `, "podIP": "10.1.0.9"` })
	w.ambitUninstall(0, "ambit is gone")

	// Helm's record of a chart that has ambit's within it covers other things too.
	umbrella := w.t.TempDir()
	must(0, os.CopyFS(umbrella+"/charts/ambit", os.DirFS(chart)))
	must(0, os.WriteFile(umbrella+"/Chart.yaml", []byte("{apiVersion: v2, name: platform, version: 1.0.0}"), 0o600))
	w.helm("install", "ambit", umbrella, "-n", system)
	w.ambitUninstall(0, "deployments istio-system/ambit")
	w.helm("uninstall", "ambit", "-n", system)
}
