package chart_test

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestTemplateRequiresTheMeshConfigAndNeverClaimsIt(t *testing.T) {
	// Values that are carried over by --reuse-values may lack these two.
	for set, want := range map[string]int{"": 2, ",mesh.requireConfig=null,tls.rootConfigMap=null": 2, ",mesh.requireConfig=false": 0} {
		out, err := offlineHelm(t, "template", chart, "--set", "agent.enabled=true"+set)
		if got := strings.Count(out, "- --require-mesh-config\n"); err != nil || got != want {
			t.Errorf("--set %s: %d components require the ConfigMap (%v), want %d", set, got, err, want)
		}
		if strings.Contains(out, "--controllers") || strings.Contains(out, "serviceentries/status") {
			t.Errorf("--set %s takes a cluster that it cannot see for one with no istiod", set)
		}
		if strings.Contains(out, "kind: ConfigMap") || !strings.Contains(out, `configMap: {name: "istio-ca-root-cert", optional: true}`) {
			t.Errorf("--set %s renders a ConfigMap, or not the name of the roots", set)
		}
	}
}

func TestTheRootConfigMapIsRenamedEverywhere(t *testing.T) {
	out, err := offlineHelm(t, "template", chart, "--set", "agent.enabled=true,tls.rootConfigMap=roots")
	for _, want := range []string{"--ca-root-configmap=roots", `resourceNames: ["roots"]`, `configMap: {name: "roots", optional: true}`} {
		if err != nil || !strings.Contains(out, want) || strings.Contains(out, "istio-ca-root-cert") {
			t.Errorf("%s is missing, or the default name is left (%v)", want, err)
		}
	}
}

// istiodChart stands in for Istio's, which owns the ConfigMap.
func (w world) istiodChart() string {
	dir := w.t.TempDir()
	for name, text := range map[string]string{
		"Chart.yaml":          "{apiVersion: v2, name: istiod, version: 1.0.0}",
		"templates/mesh.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: istio}\ndata: {mesh: 'trustDomain: istiod.test'}",
		"templates/istiod.yaml": `apiVersion: apps/v1
kind: Deployment
metadata: {name: istiod, labels: {app: istiod}}
spec:
  selector: {matchLabels: {app: istiod}}
  template: {metadata: {labels: {app: istiod}}, spec: {containers: [{name: discovery, image: none}]}}`,
	} {
		if err := errors.Join(os.MkdirAll(dir+"/templates", 0o700), os.WriteFile(dir+"/"+name, []byte(text), 0o600)); err != nil {
			w.t.Fatal(err)
		}
	}
	return dir
}

func meshConfig(w world) {
	const ns, edited = "lone", "trustDomain: corp.test"
	deploy := func(args ...string) {
		w.helm(append([]string{"upgrade", "--install", "ambit", chart, "-n", ns, "--create-namespace", "--set", "mesh.systemNamespace=" + ns}, args...)...)
	}
	want := func(step, name, text string) {
		w.t.Helper()
		if got := w.kubectl("-n", ns, "get", "configmap", name, "--ignore-not-found", "-o", "jsonpath={.data.mesh}"); got != text {
			w.t.Fatalf("after %s, the ConfigMap %s has %q, want %q", step, name, got, text)
		}
	}
	deploy("--set", "mesh.requireConfig=false")
	want("an install that needs none", "istio", "")
	deploy()
	want("the first upgrade that needs one", "istio", "trustDomain: cluster.local\nrootNamespace: istio-system\n")
	if args := w.server(ns).Spec.Containers[0].Args; !slices.Contains(args, "--require-mesh-config") {
		w.t.Errorf("the server has the flags %v", args)
	}

	w.kubectl("-n", ns, "patch", "configmap", "istio", "-p", `{"data": {"mesh": "`+edited+`"}}`)
	deploy("--reuse-values", "--set", "mesh.revision=blue")
	want("an upgrade", "istio", edited)
	want("a change of revision", "istio-blue", edited)
	w.kubectl("-n", ns, "delete", "configmap", "istio-blue")
	deploy("--reuse-values")
	want("its deletion and an upgrade", "istio-blue", "")
	w.helm("rollback", "ambit", "2", "-n", ns)
	w.helm("uninstall", "ambit", "-n", ns)
	want("a rollback and an uninstall", "istio", edited)

	w.kubectl("-n", ns, "delete", "configmap", "istio")
	deploy()
	w.helm("install", "istiod", w.istiodChart(), "-n", ns)
	w.helm("uninstall", "ambit", "-n", ns)
	deploy("--set", "mesh.revision=misspelt")
	want("an install of istiod", "istio", "trustDomain: istiod.test")
	want("an install beside istiod", "istio-misspelt", "")
	if args := w.server(ns).Spec.Containers[0].Args; slices.Contains(args, "--controllers") {
		w.t.Errorf("beside istiod the server has the flags %v", args)
	}
}
