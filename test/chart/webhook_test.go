package chart_test

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/proctest"
)

const (
	validating = "validatingwebhookconfiguration/ambit." + system
	mutating   = "mutatingwebhookconfiguration/ambit." + system

	guardedNamespace = `{apiVersion: v1, kind: Namespace, metadata: {name: vault, labels: {
		istio.io/dataplane-mode: ambient, ambit-mesh.io/guard: "true", pod-security.kubernetes.io/enforce: restricted}}}`
	restrictedSpec = `{securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}, containers: [{name: app, image: none,
		resources: {limits: {cpu: 1, memory: 1Gi}}, securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}]}`
)

func manifest(kind, path, spec string) string {
	namespace, name, _ := strings.Cut(path, "/")
	version := map[string]string{"Pod": "v1", "Deployment": "apps/v1", "AuthorizationPolicy": "security.istio.io/v1", "ServiceEntry": "networking.istio.io/v1"}[kind]
	return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {namespace: %s, name: %s, labels: {app: web}}, spec: %s}\n", version, kind, namespace, name, spec)
}

// apply runs kubectl apply, and checks all that it prints.
func (w world) apply(text, pattern string, args ...string) error {
	out, _ := tool(w.t, w.Kubeconfig(), "kubectl", append([]string{"apply", "-f", w.file(text)}, args...)...).CombinedOutput() // the pattern tells a failure
	if !regexp.MustCompile(pattern).Match(out) {
		return fmt.Errorf("kubectl apply printed %q, want %s", out, pattern)
	}
	return nil
}

func (w world) expectApply(text, pattern string, args ...string) {
	w.t.Helper()
	if err := w.apply(text, pattern, args...); err != nil {
		w.t.Error(err)
	}
}

func TestWebhooks(t *testing.T) {
	kubetest.Binary(t, "helm")
	w := world{Cluster: kubetest.Start(t), t: t, ambit: proctest.Build(t, "ambit")}
	w.InstallCRDs()
	w.admin = must(kubeapi.New(w.Config()))
	w.kubectl("apply", "-f", "testdata/cluster.yaml")
	policy := func(name, spec string) string { return manifest("AuthorizationPolicy", "shop/"+name, spec) }
	const noRules = "{action: DENY}"
	w.expectApply(strings.Replace(policy("old", noRules), "labels:", "finalizers: [example.com/a], labels:", 1), "created")

	// Before any replica runs, the cluster goes on.
	w.helm("install", "ambit", chart, "-n", system, "--set", "controllers.enabled=true,tls.extraHosts={127.0.0.1},server.extraArgs={--object-budget-mib=1}")
	w.expectApply(manifest("Pod", "shop/web", restrictedSpec)+policy("unchecked", noRules), "^pod/web created\n.*/unchecked created\n$")
	w.expectRights(system, "ambit", false, "update admissionregistration.k8s.io/validatingwebhookconfigurations", "create admissionregistration.k8s.io/mutatingwebhookconfigurations")

	// There is no kube-proxy, so the API server is given the replica's address in place of the Service.
	r := w.startServer(system)
	for _, config := range []string{validating, mutating} {
		w.eventually(func() error {
			path, uid, _ := strings.Cut(w.kubectl("get", config, "-o", "jsonpath={.webhooks[0].clientConfig.service.path} {.metadata.uid}"), " ")
			if !strings.HasSuffix(path, "/"+uid) {
				return fmt.Errorf("%s has the path %q", config, path)
			}
			return nil
		})
		w.kubectl("patch", config, "--type=json", "-p",
			`[{"op": "replace", "path": "/webhooks/0/clientConfig", "value": {"url": "https://`+r.addrs["--webhook-addr"]+`"}}]`)
	}
	stranger := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	for _, path := range []string{"/validate", "/pods", "/validate/", "/pods/0"} {
		resp, err := stranger.Post("https://"+r.addrs["--webhook-addr"]+path, "application/json", strings.NewReader("{}"))
		if err != nil {
			t.Fatal(err)
		}
		if _ = resp.Body.Close(); resp.StatusCode != http.StatusForbidden {
			t.Errorf("any caller gets %s for %s", resp.Status, path)
		}
	}
	hostNetwork := manifest("Deployment", "shop/probe", "{selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {hostNetwork: true, containers: [{name: a, image: none}]}}}")
	w.eventually(func() error { // both have their caBundle again
		return w.apply(policy("bad", noRules)+hostNetwork, `(?s)Warning: Deployment shop/probe \(capture-refused\): .*hostNetwork.*denied the request`, "--dry-run=server")
	})
	versions := func() string {
		return w.kubectl("get", validating, mutating, "-o", "jsonpath={.items[*].metadata.resourceVersion}")
	}
	settled := versions()

	w.expectApply(policy("bad", `{rules: [{to: [{operation: {ports: ["80-90"]}}]}]}`),
		`denied the request: AuthorizationPolicy shop/bad is invalid: spec.rules\[0\].to\[0\].operation.ports: "80-90" is not a number`)
	w.expectApply(policy("good", "{selector: {matchLabels: {app: web}}}"), "^authorizationpolicy.*/good created\n$")
	w.expectApply(policy("good", "{selector: {matchLabels: {app: wbe}}, rules: [{to: [{operation: {methods: [GET]}}]}]}"),
		"^Warning: .*uses methods, which ztunnel cannot check.*\nWarning: .*selector matches no pod.*\n.*/good configured\n$")
	var hosts, endpoints []string
	for i := range 200 {
		hosts, endpoints = append(hosts, fmt.Sprintf("h%d.example.com", i)), append(endpoints, fmt.Sprintf("{address: 10.0.0.%d}", i))
	}
	w.expectApply(manifest("ServiceEntry", "shop/large", fmt.Sprintf("{resolution: STATIC, hosts: [%s], endpoints: [%s]}", strings.Join(hosts, ", "), strings.Join(endpoints, ", "))),
		"denied the request: ServiceEntry shop/large is too large")
	w.kubectl("-n", "shop", "patch", "authorizationpolicy", "old", "--type=merge", "-p", `{"metadata": {"finalizers": null}}`)

	// A dry run leaves no trace: a later review does not meet its object.
	entry := func(name string) string { return manifest("ServiceEntry", "shop/"+name, "{hosts: [a.example.com]}") }
	w.expectApply(entry("first"), `^serviceentry.*/first created \(server dry run\)\n$`, "--dry-run=server")
	w.expectApply(entry("second"), "^serviceentry.*/second created\n$")
	w.eventually(func() error {
		return w.apply(entry("third"), "^Warning: .*ServiceEntry shop/second wins the host", "--dry-run=server")
	})

	// The namespace enforces the restricted profile, and comes with its pod.
	w.expectApply("---\n"+guardedNamespace+"\n"+manifest("Pod", "vault/web", restrictedSpec), "^namespace/vault created\npod/web created\n$")
	var pod corev1.Pod
	if err := json.Unmarshal([]byte(w.kubectl("-n", "vault", "get", "pod", "web", "-o", "json")), &pod); err != nil {
		t.Fatal(err)
	}
	if init := pod.Spec.InitContainers; len(init) != 1 || init[0].Image != w.server(system).Spec.Containers[0].Image || pod.Status.QOSClass != corev1.PodQOSGuaranteed {
		t.Errorf("the pod is %s, with the init containers %v", pod.Status.QOSClass, init)
	}
	w.kubectl("label", "namespace", system, "istio.io/dataplane-mode=ambient")
	w.expectApply(strings.Replace(hostNetwork, "shop", system, 1), "^deployment.apps/probe created\n$") // ambit is not asked

	if got := versions(); got != settled {
		t.Errorf("the configurations went from the versions %s to %s with nothing to change", settled, got)
	}
	w.kubectl("patch", validating, "--type=json", "-p", `[{"op": "replace", "path": "/webhooks/0/failurePolicy", "value": "Fail"}]`)
	r.process.Signal(syscall.SIGTERM)
	if line := regexp.MustCompile(`(?im)^.*(forbid|level=error).*$`).FindString(r.process.Stderr.String()); line != "" {
		t.Errorf("ambit logged %s", line)
	}
	w.eventually(func() error { return w.apply(policy("late", "{}"), "failed calling webhook", "--dry-run=server") })
	w.expectApply(manifest("Pod", "vault/late", restrictedSpec), "^pod/late created\n$")

	w.helm("uninstall", "ambit", "-n", system)
	if left := w.kubectl("get", "validatingwebhookconfigurations,mutatingwebhookconfigurations,clusterroles", "-l", "app.kubernetes.io/name=ambit", "-o", "name"); left != "" {
		t.Errorf("these are left: %s", left)
	}
}

func TestTheWebhooksAreOnOnlyWhereTheyCanBeTrusted(t *testing.T) {
	const roots = "webhook.caBundle=-----BEGIN CERTIFICATE-----"
	for values, want := range map[string]string{
		"controllers.enabled=false":                                     "off",
		"controllers.enabled=true":                                      "kept",
		"controllers.enabled=true,webhook=null":                         "kept",
		"controllers.enabled=true,webhook.enabled=false":                "off",
		"controllers.enabled=true,tls.secretName=a":                     "off",
		"controllers.enabled=true," + roots:                             "remove webhook.caBundle",
		"controllers.enabled=false,webhook.enabled=true":                "could not trust",
		"tls.secretName=a,webhook.enabled=true," + roots:                "given",
		"tls.secretName=a,webhook.enabled=true,webhook.annotations.a=b": "given",
	} {
		out, err := output(tool(t, "", "helm", "template", chart, "--kube-version", "1.34.0", "--set", values))
		got := "off"
		switch on := strings.Contains(out, "kind: MutatingWebhookConfiguration"); {
		case err != nil:
			got = err.Error()
		case on != strings.Contains(out, "--webhook-addr"), strings.Contains(out, "--webhook-config") != strings.Contains(out, "validatingwebhookconfigurations"):
			got = "half on"
		case strings.Contains(out, "--webhook-config"):
			got = "kept"
		case on:
			got = "given"
		}
		if !strings.Contains(got, want) {
			t.Errorf("with %s the webhooks are %s, want %s", values, got, want)
		}
	}
}
