package chart_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/proctest"
)

// A replica is ambit, running as a pod of the chart's Deployment would.
type replica struct {
	world
	namespace string
	addrs     map[string]string // by flag
	process   *proctest.Process
}

func (w world) startServer(namespace string) replica {
	w.t.Helper()
	pod := w.schedule(namespace, "node-1", w.server(namespace))
	container := pod.Spec.Containers[0]
	r := replica{world: w, namespace: namespace, addrs: map[string]string{}}
	args := slices.Clone(container.Args)
	for i, arg := range args {
		switch flag, value, _ := strings.Cut(arg, "="); {
		case strings.HasSuffix(flag, "-addr"):
			r.addrs[flag] = proctest.FreeAddr(w.t)
			args[i] = flag + "=" + r.addrs[flag]
		case strings.HasSuffix(flag, "-file"):
			args[i] = flag + "=" + w.file(w.mounted(pod, value))
		}
	}
	cmd := exec.Command(w.ambit, args...)
	cmd.Env = []string{"KUBECONFIG=" + w.KubeconfigFor(w.as(w.token(pod)))}
	for _, env := range container.Env {
		cmd.Env = append(cmd.Env, env.Name+"="+env.Value)
	}
	w.expectRights(namespace, "ambit", true, "list /pods", "create coordination.k8s.io/leases "+system)
	r.process = proctest.Start(w.t, cmd)
	for _, probe := range []*corev1.Probe{container.StartupProbe, container.LivenessProbe, container.ReadinessProbe} {
		w.eventually(func() error {
			response, err := http.Get("http://" + r.addrs["--http-addr"] + probe.HTTPGet.Path)
			if err == nil && response.Body.Close() == nil && response.StatusCode != http.StatusOK {
				return fmt.Errorf("%s: %s", probe.HTTPGet.Path, response.Status)
			}
			return err
		})
	}
	return r
}

// mounted returns what a pod would read from a file in a Secret's volume.
func (w world) mounted(pod *corev1.Pod, path string) string {
	for _, mount := range pod.Spec.Containers[0].VolumeMounts {
		for _, volume := range pod.Spec.Volumes {
			if key, ok := strings.CutPrefix(path, mount.MountPath+"/"); ok && volume.Name == mount.Name && volume.Secret != nil {
				secret := kubeapi.Core(pod.Namespace, "secrets/"+volume.Secret.SecretName)
				return string(must(kubeapi.Get[corev1.Secret](w.t.Context(), w.admin, secret)).Data[key])
			}
		}
	}
	w.t.Fatalf("nothing is mounted at %s", path)
	return ""
}

// fetch connects as a pod would: to the Service's name, with the roots published in its namespace.
func (r replica) fetch(pod *corev1.Pod, types ...client.Type) ([]client.Resource, error) {
	var roots *corev1.ConfigMap
	r.eventually(func() (err error) {
		roots, err = kubeapi.Get[corev1.ConfigMap](r.t.Context(), r.admin, kubeapi.Core(pod.Namespace, "configmaps/istio-ca-root-cert"))
		return err
	})
	ctx, cancel := context.WithTimeout(r.t.Context(), 2*time.Minute)
	defer cancel()
	return client.Fetch(ctx, client.Config{
		Server: r.addrs["--tls-addr"], ServerName: "ambit." + r.namespace + ".svc", Node: pod.Spec.NodeName, Types: types,
		CAFile: r.file(roots.Data["root-cert.pem"]), TokenFile: r.file(r.token(pod, "istio-ca")),
	})
}

func (r replica) expectServed(pod *corev1.Pod, types ...client.Type) {
	r.t.Helper()
	web := r.schedule("shop", pod.Spec.NodeName, plainPod("web"))
	r.kubectl("-n", "shop", "patch", "pod", web.Name, "--subresource=status", "-p",
		`{"status":{"phase":"Running","podIP":"10.1.0.1","podIPs":[{"ip":"10.1.0.1"}]}}`)
	r.eventually(func() error {
		resources, err := r.fetch(pod, types...)
		if !slices.ContainsFunc(resources, func(r client.Resource) bool { return strings.Contains(fmt.Sprint(r.Message()), web.Name) }) {
			return errors.Join(err, fmt.Errorf("%s was not given the pod %s", pod.Spec.ServiceAccountName, web.Name))
		}
		return nil
	})
	r.kubectl("-n", "shop", "delete", "pod", web.Name, "--force")
}

// balancing is the label of a replica's own Lease.
const balancing = "ambit-mesh.io/balance-group"

// expectWritten checks that the controllers are on, since there is no istiod, and that their locks go with the install.
func (r replica) expectWritten() {
	r.t.Helper()
	entry := r.file(`---
{apiVersion: networking.istio.io/v1, kind: ServiceEntry, metadata: {name: api, namespace: shop, labels: {istio.io/use-waypoint: gone}},
  spec: {hosts: [api.test], resolution: DNS}}`)
	r.kubectl("apply", "-f", entry)
	r.kubectl("wait", "-f", entry, "--timeout=2m", "--for=jsonpath={.status.addresses[0].value}=240.240.0.1")
	r.kubectl("wait", "-f", entry, "--timeout=2m", "--for=condition=istio.io/WaypointBound=false")
	r.kubectl("delete", "-f", entry)
	for _, lock := range []string{"configmap/istio-ip-autoallocate", "lease/istio-status-leader"} {
		if owner := r.kubectl("-n", system, "get", lock, "-o", "jsonpath={..ownerReferences[*].name}"); owner != "ambit."+r.namespace {
			r.t.Errorf("%s is owned by %q", lock, owner)
		}
	}
}

// stop ends the replica, which must have had every permission that it used.
func (r replica) stop() {
	r.t.Helper()
	leases := func(want bool) {
		r.eventually(func() error {
			if got := r.kubectl("-n", system, "get", "leases", "-l", balancing, "-o", "name"); (got != "") != want {
				return fmt.Errorf("the Leases are %q", got)
			}
			return nil
		})
	}
	leases(true)
	role := r.kubectl("get", "clusterrole", "ambit."+r.namespace, "-o", "jsonpath={.metadata.uid}")
	if owner := r.kubectl("-n", system, "get", "leases", "-l", balancing, "-o", "jsonpath={..ownerReferences[*].uid}"); owner != role {
		r.t.Errorf("the Lease is owned by %q, and not by the ClusterRole %s", owner, role)
	}
	if code := r.process.Signal(syscall.SIGTERM); code != 0 {
		r.t.Errorf("exit status %d", code)
	}
	leases(false)
	if line := regexp.MustCompile(`(?im)^.*(forbid|level"?[=:]"?error).*$`).FindString(r.process.Stderr.String()); line != "" {
		r.t.Errorf("ambit logged %s", line)
	}
}

// neverAllowed is refused to the server and the agent, whatever the values.
var neverAllowed = []string{
	"get /secrets shop password", "get /secrets istio-system password", "list /secrets istio-system", "watch /secrets istio-system",
	"update /secrets istio-system cacerts", "delete /secrets istio-system istio-ca-secret", "create /secrets shop",
	"create /pods shop", "update /pods shop web", "patch /pods shop web", "create /pods/exec shop web", "create /pods/eviction shop web",
	"update /configmaps istio-system istio", "list /configmaps istio-system", "create /configmaps shop",
	"create /serviceaccounts/token istio-system ztunnel", "delete /nodes", "update coordination.k8s.io/leases kube-system",
}

// defaultsElsewhere starts on a cluster that has no istio-system.
func defaultsElsewhere(w world) {
	w.helm("install", "ambit", chart, "-n", "restricted")
	pod := w.server("restricted")
	if !slices.Contains(pod.Spec.Containers[0].Args, "--exclude-namespaces=kube-system,restricted") {
		w.t.Errorf("the chart's namespace is not excluded: %v", pod.Spec.Containers[0].Args)
	}
	r := w.startServer("restricted") // which admits only pods that meet the restricted standard
	r.expectServed(w.schedule(system, "node-1", plainPod("ztunnel")))
	r.expectWritten()
	r.stop()
	w.helm("uninstall", "ambit", "-n", "restricted")
	if got := w.kubectl("get", "namespace", system, "-o", "jsonpath={.status.phase}"); got != "Active" {
		w.t.Errorf("after an uninstall %s is %s", system, got)
	}
}

func defaults(w world) {
	root := func() string { return w.kubectl("-n", system, "get", "secret", "istio-ca-secret", "-o", "yaml") }
	before := root()
	w.helm("install", "ambit", chart, "-n", system)
	r := w.startServer(system)
	r.expectServed(w.schedule(system, "node-1", plainPod("ztunnel")))
	if _, err := r.fetch(w.schedule(system, "node-1", plainPod("ambit-agent")), client.Enrollment); status.Code(err) != codes.PermissionDenied {
		w.t.Errorf("with the agent off, its account got %v", err)
	}
	w.kubectl("-n", system, "delete", "serviceaccount", "ambit-agent") // made for that token
	r.stop()
	if root() != before {
		w.t.Error("the mesh's CA was changed")
	}
	w.expectRights(system, "ambit", true, "list admissionregistration.k8s.io/mutatingwebhookconfigurations")
	w.expectRights(system, "ambit", false, neverAllowed...)
	w.expectRights(system, "ambit", false, "patch /pods/status shop web", "delete /pods shop web", "patch /nodes")
	if got := w.kubectl("-n", system, "get", "daemonsets,hpa,pdb", "-o", "jsonpath={.items[*].kind} {..minReplicas}"); got != "HorizontalPodAutoscaler PodDisruptionBudget 2" {
		w.t.Errorf("the defaults made %q", got)
	}
}

func certificateFromSecret(w world) {
	kubetest.Binary(w.t, "openssl")
	w.followManual("(?m)^ca=[^`]*")
	w.helm("upgrade", "ambit", chart, "-n", system, "--set", "tls.secretName=ambit-tls,controllers.enabled=false")
	w.expectRights(system, "ambit", false, "patch networking.istio.io/serviceentries/status shop", "patch /services/status shop",
		"update /secrets istio-system istio-ca-secret", "update /configmaps istio-system istio-ip-autoallocate")
	w.expectRights(system, "ambit", false, "get /secrets istio-system istio-ca-secret", "create /secrets istio-system", "create /configmaps istio-system")
	r := w.startServer(system)
	r.expectServed(w.schedule(system, "node-1", plainPod("ztunnel")))
	r.stop()
}

func everythingOn(w world) {
	w.helm("upgrade", "ambit", chart, "-n", system, "-f", "testdata/everything.yaml")
	w.expectRights(system, "ambit", true, "get /secrets istio-system cacerts", "create /configmaps ops", "create /configmaps proxies")
	w.expectRights(system, "ambit", false, append(neverAllowed, "create /secrets istio-system")...)
	r := w.startServer(system)
	w.eventually(func() error {
		_, err := kubeapi.Get[struct{}](w.t.Context(), w.admin, "/apis/certificates.k8s.io/v1beta1/clustertrustbundles/istio.io:istiod-ca:root-cert")
		return err
	})
	w.expectRights(system, "ambit", true, "update /secrets istio-system istio-ca-secret", "update /configmaps proxies istio-ca-crl")
	r.expectServed(w.schedule("proxies", "node-1", plainPod("ztunnel")))
	r.expectServed(w.schedule("ops", "node-1", plainPod("viewer")))
	r.expectServed(w.schedule(system, "node-2", w.agent()), client.Enrollment)
	r.stop()

	dashboard := w.kubectl("-n", system, "get", "configmap", "-l", "grafana_dashboard=1", "-o", `jsonpath={.items[0].data.ambit\.json}`)
	if strings.TrimSpace(dashboard) != strings.TrimSpace(string(must(os.ReadFile(chart+"/files/grafana-dashboard.json")))) {
		w.t.Error("the ConfigMap's dashboard differs from the file")
	}
	alerts := strings.Fields(w.kubectl("-n", system, "get", "prometheusrule", "ambit", "-o", "jsonpath={.spec.groups[*].rules[*].alert}"))
	if want := strings.Count(string(must(os.ReadFile(chart+"/files/alerts.yaml"))), "- alert:"); len(alerts) != want || want == 0 {
		w.t.Errorf("the PrometheusRule has the alerts %v, want %d", alerts, want)
	}
	for _, name := range []string{"ambit", "ambit-agent"} {
		selector := w.kubectl("-n", system, "get", "podmonitor", name, "-o", `go-template={{range $k, $v := .spec.selector.matchLabels}}{{$k}}={{$v}} {{end}}`)
		port := w.kubectl("-n", system, "get", "podmonitor", name, "-o", "jsonpath={.spec.podMetricsEndpoints[0].port}")
		ports := w.kubectl("-n", system, "get", "pods", "-l", strings.Join(strings.Fields(selector), ","), "-o", "jsonpath={..ports[*].name}")
		if !slices.Contains(strings.Fields(ports), port) {
			w.t.Errorf("the PodMonitor %s wants the port %q, and its pods have %q", name, port, ports)
		}
	}
}
