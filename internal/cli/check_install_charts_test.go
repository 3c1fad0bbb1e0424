package cli_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
)

// istiosCharts returns ISTIO_CHARTS, the folder manifests/charts of Istio's source.
func istiosCharts(t *testing.T) string {
	charts := os.Getenv("ISTIO_CHARTS")
	if charts == "" {
		t.Skip("ISTIO_CHARTS does not name a folder of Istio's charts")
	}
	return charts
}

func TestCheckInstallOnIstiosCharts(t *testing.T) {
	charts := istiosCharts(t)
	helm, cluster := kubetest.Binary(t, "helm"), kubetest.Start(t)
	for name, c := range map[string]struct {
		namespace string
		// values are given to every chart. needs is one of them that older charts lack.
		values, needs string
		code          int
		texts         []string
	}{
		"the defaults": {"istio-system", "{}", "", 0, []string{
			"istiod Deployment istio-system/istiod, version 1.99.0", "ztunnel DaemonSet istio-system/ztunnel, version 1.99.0", "istio-cni-node, version 1.99.0",
			"trust domain cluster.local, root namespace istio-system",
			strings.Join(strings.Fields(plainValues[strings.Index(plainValues, "accounts:"):]), " "),
		}},
		"a revision in another namespace": {"mesh", `{revision: blue, meshConfig: {trustDomain: shop.example}, multiCluster: {clusterName: east},
			global: {istioNamespace: mesh, multiCluster: {clusterName: east}, proxy: {clusterDomain: corp.example}}}`, "", 0, []string{
			"ConfigMap mesh/istio-blue, trust domain shop.example", "revision: blue", "systemNamespace: mesh", "clusterID: east", "clusterDomain: corp.example", "- mesh/ztunnel",
		}},
		"capture's options": {"istio-system", `{ambient: {dnsCapture: false, ipv6: false}, excludeNamespaces: [a, b], repair: {repairPods: false, deletePods: true},
			cniBinDir: /srv/bin, cniConfDir: /srv/net.d}`, "", 0, []string{
			"dnsCapture: false excludeNamespaces: - a - b ipv6: false", "repair: delete", "cniBinDir: /srv/bin cniConfDir: /srv/net.d",
		}},
		"k3s":                        {"istio-system", "global: {platform: k3s}", "", 0, []string{"platform: k3s", "cniConfDir: /var/lib/rancher/k3s/agent/etc/cni/net.d"}},
		"OpenShift":                  {"istio-system", "global: {platform: openshift}", "", 1, []string{"platform: openshift", "chained: false", "type: spc_t", "It is a Multus network"}},
		"another name for the roots": {"istio-system", "global: {trustBundleName: roots}", "trustBundleName", 0, []string{"rootConfigMap: roots"}},
		"selectors": {"istio-system", "ambient: {enablementSelectors: [{podSelector: {matchLabels: {mesh: 'on'}}}]}", "enablementSelectors", 1,
			[]string{"enablementSelectors of its own", "Findings: 1."}},
		"revocation": {"istio-system", "peerCaCrl: {enabled: true}", "peerCaCrl", 1, []string{"revocation list", "Findings: 1."}},
	} {
		t.Run(name, func(t *testing.T) {
			state, known := "{apiVersion: v1, kind: Secret, metadata: {name: istio-ca-secret, namespace: "+c.namespace+"}}\n", false
			for release, dir := range map[string]string{"istiod": "istio-control/istio-discovery", "ztunnel": "ztunnel", "istio-cni": "istio-cni"} {
				dir = filepath.Join(charts, dir)
				out, err := exec.Command(helm, "template", release, dir, "-n", c.namespace, "-f", saved(t, c.values), "--set", "profile=ambient,tag=1.99.0").CombinedOutput()
				if err != nil {
					t.Fatalf("helm: %v\n%s", err, out)
				}
				state, known = state+"---\n"+string(out), known || exec.Command("grep", "-rqF", c.needs, dir).Run() == nil
			}
			if !known {
				t.Skipf("these charts have no %s", c.needs)
			}
			objects, err := kubetest.Parse([]byte(state))
			if err != nil {
				t.Fatal(err)
			}
			cluster.For(t).Sync(slices.DeleteFunc(objects, func(o *unstructured.Unstructured) bool {
				return !slices.Contains([]string{"Deployment", "DaemonSet", "ConfigMap", "Secret"}, o.GetKind())
			}))
			values := says(t, "check --install --kubeconfig "+cluster.Kubeconfig(), c.code, c.texts...).stdout.String()
			if out, err := exec.Command(helm, "template", "../../deploy/chart", "-n", c.namespace, "-f", saved(t, values), "--set", "agent.enabled=true").CombinedOutput(); err != nil {
				t.Errorf("ambit's chart refuses the values: %v\n%s", err, out)
			}
		})
	}
}

// Unless istio-cni rewrites running pods when it returns, they leave the mesh with the agent.
func TestTheWayBackOnIstiosCharts(t *testing.T) {
	chart := filepath.Join(istiosCharts(t), "istio-cni")
	manual, err := os.ReadFile("../../docs/install.md")
	if err != nil {
		t.Fatal(err)
	}
	setting := regexp.MustCompile(`--set \S*reconcileIptablesOnStartup\S*`).Find(manual)
	for _, old := range []string{"{}", `{compatibilityVersion: "1.25"}`, "{cni: {ambient: {reconcileIptablesOnStartup: false}}}"} {
		args := append([]string{"template", chart, "--set", "profile=ambient", "-f", saved(t, old)}, strings.Fields(string(setting))...)
		out, err := exec.Command(kubetest.Binary(t, "helm"), args...).CombinedOutput()
		if err != nil {
			t.Fatalf("helm: %v\n%s", err, out)
		}
		if !strings.Contains(string(out), `AMBIENT_RECONCILE_POD_RULES_ON_STARTUP: "true"`) {
			t.Errorf("the manual's %q has no effect beside the values %s", setting, old)
		}
	}
}
