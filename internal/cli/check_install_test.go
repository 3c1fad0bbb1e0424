package cli_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/ambit-mesh/ambit/internal/cli/istioinstall"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/proctest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

// istioWith returns testdata/istio.yaml, with each text of a pair replaced by the next.
func istioWith(t *testing.T, pairs ...string) string {
	t.Helper()
	file, err := os.ReadFile("testdata/istio.yaml")
	if err != nil {
		t.Fatal(err)
	}
	text := string(file)
	for i := 0; i < len(pairs); i += 2 {
		if !strings.Contains(text, pairs[i]) {
			t.Fatalf("the installation has no %q", pairs[i])
		}
		text = strings.ReplaceAll(text, pairs[i], pairs[i+1])
	}
	return text
}

// istioPart returns one object of istioWith's, to be added to a state.
func istioPart(t *testing.T, index int, pairs ...string) string {
	return "\n---\n" + strings.Split(istioWith(t, pairs...), "\n---\n")[index]
}

// readOnly returns a kubeconfig that reaches the cluster through a relay, which fails
// the test on a write, or on a request for a Secret's content.
func readOnly(t *testing.T, cluster *kubetest.Cluster) string {
	target, _ := url.Parse(cluster.Config().Host)
	relay := httputil.NewSingleHostReverseProxy(target)
	var err error
	if relay.Transport, err = rest.TransportFor(cluster.Config()); err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet || strings.Contains(r.URL.Path, "/secrets") && !strings.Contains(r.Header.Get("Accept"), "as=PartialObjectMetadata") {
			t.Errorf("it sent %s %s, accepting %s", r.Method, r.URL, r.Header.Get("Accept"))
		}
		relay.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return cluster.KubeconfigFor(&rest.Config{Host: server.URL})
}

const plainValues = `# Values for ambit's chart that match this Istio:
#   istiod     Deployment istio-system/istiod, version 1.29.6
#   revision   default
#   ztunnel    DaemonSet istio-system/ztunnel, version 1.28.3
#   istio-cni  DaemonSet istio-system/istio-cni-node, version 1.29.6
#   mesh       ConfigMap istio-system/istio, trust domain shop.example, root namespace istio-system
#   CA         Secret istio-system/istio-ca-secret
# To check its policies and services: ambit check --ztunnel-version 1.28
accounts:
  audiences:
  - istio-ca
  ztunnel:
  - istio-system/ztunnel
agent:
  chained: true
  cniBinDir: /opt/cni/bin
  cniConfDir: /etc/cni/net.d
  cniNetnsDir: /var/run/netns
  repair: in-place
mesh:
  clusterDomain: cluster.local
  clusterID: Kubernetes
  dnsCapture: true
  excludeNamespaces:
  - kube-system
  ipv6: true
  systemNamespace: istio-system
tls:
  createRoot: false
  rootConfigMap: istio-ca-root-cert
`

func TestCheckInstall(t *testing.T) {
	helm, shared := kubetest.Binary(t, "helm"), kubetest.Start(t)
	check := "check --install --kubeconfig " + readOnly(t, shared)
	// expect checks the texts as says does, and that the chart takes the output. It returns what the chart renders.
	expect := func(t *testing.T, state, flags string, code int, texts ...string) string {
		t.Helper()
		shared.For(t).SyncYAML(state)
		values := says(t, check+flags, code, append(texts, "!hush")...).stdout.String()
		out, err := exec.Command(helm, "template", "../../deploy/chart", "-n", "istio-system", "-f", saved(t, values), "--set", "agent.enabled=true").CombinedOutput()
		if err != nil {
			t.Fatalf("helm: %v\n%s", err, out)
		}
		return string(out)
	}

	t.Run("no Istio", func(t *testing.T) {
		expect(t, "", "", 0, "found no Istio in this cluster", "for a new mesh", "!createRoot")
		says(t, check+" -o json", 0, `"istio": null`, `"findings": []`)
		says(t, check+" --revision blue", 1, `no istiod has the revision "blue"; installed: none`)
	})
	t.Run("the defaults", func(t *testing.T) {
		expect(t, istioWith(t), "", 0)
		invoke(t, check).expect(t, 0, plainValues, "Findings: 0.")
		invoke(t, check+" -o yaml").expect(t, 0, plainValues, "Findings: 0.")
		var (
			report istioinstall.Report
			want   istioinstall.Values
		)
		if err := json.Unmarshal([]byte(says(t, check+" -o json", 0, "!hush").stdout.String()), &report); err != nil {
			t.Fatal(err)
		} else if err := yaml.UnmarshalStrict([]byte(plainValues), &want); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, report.Values); diff != "" || report.Istio.Istiod.Version != "1.29.6" || report.Istio.Mesh.TrustDomain != "shop.example" {
			t.Errorf("got %+v, and the values differ by:\n%s", report.Istio, diff)
		}
	})
	t.Run("every setting reaches the chart's pods", func(t *testing.T) {
		rendered := expect(t, istioWith(t,
			"istio-system", "mesh", "value: default", "value: 1-29", "{name: istio,", "{name: istio-1-29,", "Kubernetes", `"123"`, "cluster.local", "corp.example",
			"istio-ca-root-cert", "roots", "audience: istio-ca", "audience: corp", "value: mesh/ztunnel", `value: "mesh/ztunnel,kube-system/other"`,
			"path: /etc/cni/net.d", "path: /srv/net.d/", "path: /opt/cni/bin", "path: /srv/bin", "path: /var/run/netns", "path: /srv/netns",
			`CAPTURE: "true"`, `CAPTURE: "false"`, `IPV6: "true"`, `IPV6: "false"`, "NAMESPACES: kube-system", "NAMESPACES: a,b", "REPAIR_REPAIR", "REPAIR_DELETE",
			"os: linux", "os: linux, pool: meshed", "{effect: NoSchedule, operator: Exists}", "{key: gpu, operator: Exists}", "istio-ca-secret", "cacerts",
			"# @istiod", "- {name: PLATFORM, value: k3s}",
		), "", 0, "platform: k3s", "CA Secret mesh/cacerts", "ambit check --system-namespace mesh --revision 1-29 --exclude-namespaces=a,b --ztunnel-version 1.28")
		for _, want := range []string{
			"--system-namespace=mesh", "--revision=1-29", "--cluster-id=123", "--cluster-domain=corp.example", "--ca-root-configmap=roots", "istio-ca,corp",
			"mesh/ztunnel,kube-system/other", `path: "/srv/net.d"`, `path: "/srv/bin"`, `path: "/srv/netns"`, "--dns-capture=false", "--ipv6=false",
			"--exclude-namespaces=a,b,istio-system", "--repair=delete", "pool: meshed", "key: gpu",
		} {
			if !strings.Contains(rendered, want) {
				t.Errorf("the chart renders no %s", want)
			}
		}
	})

	env := func(name, value string) string { return fmt.Sprintf("- {name: %s, value: %q}", name, value) }
	for name, c := range map[string]struct{ edits, texts []string }{
		"a feature flag":          {[]string{"# @istiod", env("PILOT_AUTO_ALLOW_WAYPOINT_POLICY", "True")}, []string{"istiod (not-carried-over) # It sets PILOT_AUTO_ALLOW_WAYPOINT_POLICY"}},
		"a flag that is off":      {[]string{"# @istiod", env("PILOT_ENABLE_SERVICEENTRY_SELECT_PODS", "0")}, []string{"always selects pods"}},
		"a shared mesh ConfigMap": {[]string{"# @istiod", env("SHARED_MESH_CONFIG", "hush")}, []string{"It sets SHARED_MESH_CONFIG"}},
		"a variable in a Secret": {[]string{"# @istiod", "- {name: EXTERNAL_CA, valueFrom: {secretKeyRef: {name: istio-ca-secret, key: ca-key.pem}}}"},
			[]string{"(not-read) # Its variable EXTERNAL_CA comes from a Secret"}},
		"sidecars alone":         {[]string{`AMBIENT, value: "true"`, `AMBIENT, value: "false"`}, []string{"(incomplete-istio) # It does not serve ambient mode"}},
		"an old release":         {[]string{"1.28.3", "1.25.5"}, []string{"ztunnel (unsupported-version) # It is of Istio 1.25"}},
		"istiod's CA is off":     {[]string{"# @istiod", env("ENABLE_CA_SERVER", "false")}, []string{"(external-ca) # istiod's CA is off", "secretName: ambit-tls"}},
		"a key in another place": {[]string{"secretName: cacerts", "secretName: vault"}, []string{"does not come from the Secret cacerts", "secretName: ambit-tls"}},
		"ztunnel has another CA": {[]string{`CA_ADDRESS, value: "istiod.istio-system.svc:15012`, `CA_ADDRESS, value: "csr.istio-system.svc:443`}, []string{"asks another CA", "CA external"}},
		"no key":                 {[]string{"name: istio-ca-secret", "name: other"}, []string{"has neither the Secret cacerts nor istio-ca-secret"}},
		"a trust bundle":         {[]string{"configMap: {name: istio-ca-root-cert}", "secret: {secretName: roots}"}, []string{"another source than a ConfigMap"}},
		"revocation":             {[]string{"# @ztunnel", env("CRL_PATH", "/crl")}, []string{"revocation list"}},
		"two cluster IDs":        {[]string{"# @ztunnel", env("CLUSTER_ID", "east")}, []string{`Its cluster ID is "east"`, "clusterID: Kubernetes"}},
		"another socket":         {[]string{"path: /var/run/ztunnel", "path: /run/z"}, []string{"looks for the node agent in /run/z"}},
		"enablement selectors":   {[]string{"- podSelector: {matchLabels: {istio.io/dataplane-mode: ambient}}", "- podSelector: {matchLabels: {mesh: 'on'}}"}, []string{"enablementSelectors of its own"}},
		"a probe address":        {[]string{"# @cni", "HOST_PROBE_SNAT_IP: 169.254.1.1"}, []string{"It sets HOST_PROBE_SNAT_IP."}},
		"a named CNI file":       {[]string{"# @cni", "CNI_CONF_NAME: 20-other.conflist"}, []string{"It sets CNI_CONF_NAME"}},
		"iptables-legacy":        {[]string{"# @cni", "FORCE_IPTABLES_BINARY: legacy"}, []string{"iptables-legacy rules"}},
		"no istio-cni":           {[]string{"k8s-app: istio-cni-node", "k8s-app: other"}, []string{"istio-cni (incomplete-istio)", "!cniBinDir:"}},
		"no ztunnel":             {[]string{"app.kubernetes.io/name: ztunnel", "a: b"}, []string{"ztunnel (incomplete-istio)"}},
		"no istiod":              {[]string{"system, labels: {app: istiod}", "system"}, []string{"istiod (incomplete-istio)", "ztunnel: - istio-system/ztunnel", "cniBinDir: /opt/cni/bin"}},
		"no mesh ConfigMap":      {[]string{"{name: istio,", "{name: other,"}, []string{"ConfigMap istio-system/istio (missing-mesh-config)"}},
		"a misspelt mesh field":  {[]string{"# @mesh", "rootNamespce: policies"}, []string{"(invalid-object) # ambit would not start on it"}},
		"config sources":         {[]string{"# @mesh", `configSources: [{address: "k8s://"}, {address: "xds://hush"}]`}, []string{"It has configSources"}},
		"several networks":       {[]string{"networks: {}", "networks: {east: {}}"}, []string{"It has meshNetworks"}},
		"another cluster":        {[]string{"annotations: {copy: hush}", `labels: {istio/multiCluster: "true"}`}, []string{"(remote-cluster)"}},
	} {
		t.Run(name, func(t *testing.T) { expect(t, istioWith(t, c.edits...), "", 1, append(c.texts, "Findings: 1.")...) })
	}

	t.Run("several clusters", func(t *testing.T) {
		istio := istioWith(t, "# @istiod", env("AMBIENT_ENABLE_MULTI_NETWORK", "true"), "annotations: {copy: hush}", `labels: {istio/multiCluster: "true"}`)
		if rendered := expect(t, istio, "", 0, "multicluster: enabled: true"); !strings.Contains(rendered, "--multicluster") {
			t.Errorf("the chart renders:\n%s", rendered)
		}
	})
	t.Run("text from the cluster stays a comment", func(t *testing.T) {
		rendered := expect(t, istioWith(t, "registry.example/install-cni:1.29.6", `"cni:1.29.6\nname: taken\u2028name: taken"`), "", 0, "taken")
		if strings.Contains(rendered, "taken") {
			t.Errorf("the chart renders:\n%s", rendered)
		}
	})
	t.Run("a tenant's look-alikes gain nothing", func(t *testing.T) {
		tenant := []string{"istio-system", "tenant"}
		expect(t, istioWith(t)+istioPart(t, 0, tenant...)+istioPart(t, 1, tenant...)+istioPart(t, 2, tenant...), "", 1,
			"istiod Deployment istio-system/istiod", "ztunnel: - istio-system/ztunnel mesh:", "DaemonSet tenant/ztunnel (not-carried-over)", "one of several istio-cni")
	})
	t.Run("several revisions", func(t *testing.T) {
		blue := istioPart(t, 0, "{name: istiod,", "{name: istiod-blue,", "value: default", "value: blue") + istioPart(t, 4, "{name: istio,", "{name: istio-blue,")
		expect(t, istioWith(t)+blue, "", 1, "revision default", "!revision:", "istiod-blue (other-revision)", "Findings: 1.")
		expect(t, istioWith(t)+blue, " --revision blue", 1, "revision: blue", "istio-system/istiod (other-revision)")
		expect(t, istioWith(t, `"istiod.`, `"istiod-blue.`)+blue, "", 1, "revision: blue", "mesh ConfigMap istio-system/istio-blue")
		shared.For(t).SyncYAML(istioWith(t, `"istiod.`, `"ambit.`) + blue)
		invoke(t, check).expect(t, 1, "", "several revisions of istiod are installed (default, blue), and ztunnel does not use exactly one: choose with --revision")
		invoke(t, check+" --revision green").expect(t, 1, "", "installed: default, blue")
	})
	t.Run("several namespaces", func(t *testing.T) {
		shared.For(t).SyncYAML(istioWith(t, "istio-system", "east") + istioPart(t, 0, "istio-system", "west"))
		invoke(t, check).expect(t, 1, "", "several namespaces (east, west): choose one with --system-namespace")
		says(t, check+" --system-namespace east", 0, "systemNamespace: east")
	})
	t.Run("platforms", func(t *testing.T) {
		node := func(name, labels, rest string) string {
			return fmt.Sprintf("\n---\n{apiVersion: v1, kind: Node, metadata: {name: %s, labels: {%s}}, %s}", name, labels, rest)
		}
		kubelet := func(version string) string { return "status: {nodeInfo: {kubeletVersion: " + version + "}}" }
		for platform, state := range map[string]string{
			"gke": node("gke", "", kubelet("v1.34.1-gke.100")), "eks": node("eks", "", kubelet("v1.34.1-eks-abc")),
			"k3s": node("k3s", "", kubelet("v1.34.1+k3s1")), "k3d": node("k3d-a", "", kubelet("v1.34.1+k3s1")),
			"aks": node("aks", "kubernetes.azure.com/cluster: a", ""), "microk8s": node("micro", `microk8s.io/cluster: "true"`, ""),
			"minikube": node("mini", "minikube.k8s.io/name: a", `status: {nodeInfo: {containerRuntimeVersion: "docker://28"}}`), "kind": node("kind", "", `spec: {providerID: "kind://docker/a"}`),
			"talos": node("talos", "", "status: {nodeInfo: {osImage: Talos (v1.11)}}"),
		} {
			expect(t, state, "", 0, "platform: "+platform)
		}
		expect(t, istioWith(t, "# @istiod", env("PLATFORM", "openshift"), "# @cni", "CHAINED_CNI_PLUGIN: 'false'\n  CNI_CONF_NAME: istio-cni.conf"), "", 1,
			"platform: openshift", "chained: false", "It is a Multus network", "Findings: 1.")
		expect(t, istioWith(t)+node("eks", "", kubelet("v1.34.1-eks-abc"))+
			istioPart(t, 1, "{name: ztunnel, namespace: istio-system", "{name: aws-node, namespace: kube-system", "app.kubernetes.io/name", "a", "# @ztunnel", env("ENABLE_POD_ENI", "true")),
			"", 1, "DaemonSet kube-system/aws-node (not-carried-over)")
	})
	t.Run("what it may not read", func(t *testing.T) {
		cluster := shared.For(t)
		cluster.SyncYAML(istioWith(t))
		for name, c := range map[string]struct{ may, texts []string }{
			"nothing":        {[]string{"pods"}, []string{"cannot look for istiod", "is forbidden", "!mesh:"}},
			"no-secrets":     {[]string{"deployments", "daemonsets", "configmaps", "nodes"}, []string{"CA unknown", "Secret istio-system/cacerts (not-read)", "!secretName", "Findings: 2."}},
			"no-config-maps": {[]string{"deployments", "daemonsets", "secrets", "nodes"}, []string{"istio-cni-config (not-read)", "istio (not-read)", "!dnsCapture", "cniBinDir:", "Findings: 2."}},
			"no-daemon-sets": {[]string{"deployments", "configmaps", "secrets"}, []string{"istio-cni-node (not-read) # They were not read", "Nodes (not-read)", "!incomplete-istio", "Findings: 3."}},
		} {
			user := cluster.KubeconfigFor(cluster.User(name, rbacv1.PolicyRule{Verbs: []string{"get", "list"}, APIGroups: []string{"", "apps"}, Resources: c.may}))
			xdstest.Eventually(t, func() error { return invoke(t, "check --install --kubeconfig "+user).said(1, c.texts...) })
		}
	})
	t.Run("wrong calls, and no cluster", func(t *testing.T) {
		invoke(t, "check --install --manifests .").expect(t, 2, "", "--manifests cannot be used with --install")
		invoke(t, check+" --cluster-id east").expect(t, 2, "", "--cluster-id cannot be used with --install")
		invoke(t, check+" --system-namespace a/b").expect(t, 2, "", "is not the name of a namespace")
		invoke(t, "check --install --kubeconfig "+shared.KubeconfigFor(&rest.Config{Host: "http://" + proctest.FreeAddr(t)})).expect(t, 1, "", "could not read the cluster")
	})
}
