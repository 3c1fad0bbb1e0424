package cli_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

func TestJoinRefusesAWrongCall(t *testing.T) {
	for args, want := range map[string]string{
		"east":                                      "from 2 to",
		"east west --print north":                   "none of the contexts",
		"east west --print east -o json":            "takes no --output",
		"east west --id north=n":                    "none of the contexts",
		"east west --id east=":                      "is empty",
		"east west --api-server east=http://a":      "not a URL",
		"east west --api-server east=https://u:p@a": "no user or password",
		"east west --timeout 0s":                    "above zero",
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
	// The address was given once, so it is not asked for again.
	says(t, strings.Replace(join, "--api-server west="+west.Config().Host, "", 1), 0, "1 of 1 replicas")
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

// rootsManifest has a root whose key the seed decides.
func rootsManifest(t *testing.T, name string, seed byte, years int) string {
	key := ed25519.NewKeyFromSeed(append(make([]byte, ed25519.SeedSize-1), seed))
	root := &x509.Certificate{Subject: pkix.Name{CommonName: "root"}, NotAfter: time.Now().AddDate(years, 0, 0), IsCA: true, BasicConstraintsValid: true}
	der, err := x509.CreateCertificate(rand.Reader, root, root, key.Public(), key)
	if err != nil {
		t.Fatal(err)
	}
	return manifest("ConfigMap", "istio-system/"+name, "", fmt.Sprintf("data: {root-cert.pem: %q}", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
}

// openCRD defines a kind that has no namespace, and takes any field.
func openCRD(group, version, kind string) string {
	return fmt.Sprintf(`---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[4]s.%[1]s}, spec: {group: %[1]s, scope: Cluster, names: {kind: %[3]s, plural: %[4]s},
  versions: [{name: %[2]s, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}
`, group, version, kind, strings.ToLower(kind)+"s")
}

func TestJoinWithoutServers(t *testing.T) {
	t.Parallel()
	east, west := kubetest.Start(t), kubetest.Start(t)
	east.FillTokenSecrets("istio-system")
	west.FillTokenSecrets("istio-system")
	join := "cluster join east west --id east=east,west=west --kubeconfig " + kubetest.Contexts(t, map[string]*kubetest.Cluster{"east": east, "west": west})
	on := func(network string) string {
		return manifest("Namespace", "istio-system", "labels: {topology.istio.io/network: '"+network+"'}", "")
	}

	t.Run("pod addresses", func(t *testing.T) {
		node := func(ranges string) string { return manifest("Node", "one", "", "spec: {podCIDRs: ["+ranges+"]}") }
		pod := func(n int, edits ...string) string {
			return strings.NewReplacer(edits...).Replace(podManifest(fmt.Sprint("default/p", n), "one", n, ""))
		}
		plugin := func(apiVersion, kind, name, spec string) string {
			return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {name: %s}, spec: %s}\n", apiVersion, kind, name, spec)
		}
		pool := func(name, cidr string) string {
			return plugin("crd.projectcalico.org/v1", "IPPool", name, "{cidr: "+cidr+"}")
		}
		cilium := plugin("cilium.io/v2", "CiliumNode", "one", "{ipam: {podCIDRs: [10.128.0.0/24]}}")
		crds, err := kubetest.Parse([]byte(openCRD("crd.projectcalico.org", "v1", "IPPool") + openCRD("cilium.io", "v2", "CiliumNode")))
		if err != nil {
			t.Fatal(err)
		}
		east.InstallCRDs(crds...)
		west.InstallCRDs(crds...)
		ignored, elsewhere := on("a")+node("10.244.0.0/24"), pod(2, "10.128.0.", "10.129.0.")
		for _, c := range []struct{ name, east, west, want string }{
			{"ranges that the plugin ignores", ignored + pod(1), ignored + pod(2), ""},
			{"equal pools", ignored + pod(1) + pool("own", "10.128.0.0/16"), ignored + pod(2) + pool("own", "10.128.0.0/16"), "west has 10.128.0.0/16 of the IPPool own"},
			{"a pool for the other's pods", ignored + pod(1) + pool("own", "10.128.0.0/16") + pool("far", "10.129.0.0/16"), ignored + elsewhere + pool("own", "10.129.0.0/16"), ""},
			{"equal ranges of Cilium", ignored + pod(1) + cilium, ignored + pod(2) + cilium, "west has 10.128.0.0/24 of the CiliumNode one"},
			{"equal ranges in use", on("a") + node("10.128.0.0/24") + pod(1), on("a") + node("10.128.0.0/24") + pod(2), "west has 10.128.0.0/24 of the node one"},
			{"equal ranges", on("") + node("10.244.0.0/24"), on("") + node("10.244.0.0/24"), "east has 10.244.0.0/24 of the node one, and west has 10.244.0.0/24 of the node one"},
			{"a range in another", on("a") + node("10.1.0.0/24, 'fd00:0:0:1::/64'"), on("a") + node("10.2.0.0/24, 'fd00::/48'"), "west has fd00::/48"},
			{"equal IPs", on("a") + pod(1) + pod(3), on("a") + pod(2) + pod(3), "east has 10.128.0.3 of the pod default/p3"},
			{"an IP in a range", on("a") + pod(1), on("a") + node("10.128.0.0/24"), "west has 10.128.0.0/24"},
			{"two networks", on("a") + node("10.128.0.0/24") + pod(1), on("b") + node("10.128.0.0/24") + pod(1), ""},
			{"no overlap", on("a") + node("10.244.0.0/24") + pod(4) + pod(5),
				on("a") + node("10.244.1.0/24") + pod(4, "Running", "Succeeded") + pod(5, "spec: {", "spec: {hostNetwork: true, "), ""},
		} {
			t.Run(c.name, func(t *testing.T) {
				east.For(t).SyncYAML(c.east)
				west.For(t).SyncYAML(c.west)
				if c.want == "" {
					says(t, join+" --print east", 0, "kind: ClusterRole")
				} else {
					says(t, join, 1, "nothing was changed", c.want, "pod ranges that do not overlap, or different networks")
				}
			})
		}
	})

	// The user reaches west through a proxy that takes only its own logins, and fails every request once.
	t.Run("a proxy in the way", func(t *testing.T) {
		through := startFlakyProxy(t, west.Config(), "login")
		through.BearerToken = "login"
		join := "cluster join east west --id east=a,west=b --timeout 2s --kubeconfig " + kubetest.ContextsFor(t, map[string]*rest.Config{"east": east.Config(), "west": through})
		says(t, join, 1, "a proxy with logins of its own, give --api-server west=URL")
		says(t, join+" --api-server west="+west.Config().Host, 0)
		says(t, "check --multicluster --cluster-id a --fail-on never --kubeconfig "+east.Kubeconfig(), 0, "Cluster b", "!remote-cluster")

		// The two are now joined under other IDs than the rest of this test gives them.
		says(t, strings.Replace(join, "west=b", "west=west", 1), 1, "east already reads west under another ID", "peer=b")
		for _, c := range []*kubetest.Cluster{east, west} {
			secrets := c.Dynamic().Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace("istio-system")
			if err := secrets.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "ambit-mesh.io/peer"}); err != nil {
				t.Fatal(err)
			}
		}
	})

	t.Run("a user who lacks rights", func(t *testing.T) {
		all := []string{"*"}
		reads := rbacv1.PolicyRule{Verbs: []string{"get", "list"}, APIGroups: all, Resources: all}
		writes := rbacv1.PolicyRule{Verbs: []string{"create", "patch"}, APIGroups: all, Resources: all}
		join := "cluster join east west --id east=east,west=west --kubeconfig " +
			kubetest.ContextsFor(t, map[string]*rest.Config{"east": east.Config(), "west": west.User("operator", reads, writes)})
		expect := func(code int, texts ...string) {
			xdstest.Eventually(t, func() error { return invoke(t, join).said(code, texts...) })
		}
		expect(1, "nothing was changed", "In west:", "attempting to grant", `Verbs:["watch"]`)
		for _, c := range []*kubetest.Cluster{east, west} {
			accounts, err := c.Dynamic().Resource(corev1.SchemeGroupVersion.WithResource("serviceaccounts")).List(t.Context(), metav1.ListOptions{LabelSelector: "ambit-mesh.io/peer in (east,west)"})
			if err != nil || len(accounts.Items) > 0 {
				t.Errorf("a join that was refused left %v, %v", accounts, err)
			}
		}
		reads.Verbs = append(reads.Verbs, "watch")
		west.User("operator", reads, writes)
		expect(0)
	})

	t.Run("a second join", func(t *testing.T) {
		api, err := kubeapi.New(east.Config())
		if err != nil {
			t.Fatal(err)
		}
		defer api.Close()
		expect := func(address string, reviews bool) (version string) {
			t.Helper()
			secret, err := kubeapi.Get[corev1.Secret](t.Context(), api, kubeapi.Core("istio-system", "secrets/ambit-remote-west"))
			if err != nil {
				t.Fatal(err)
			} else if !strings.Contains(string(secret.Data["west"]), "server: "+address+"\n") {
				t.Errorf("the Secret does not have the address %s", address)
			}
			role, err := kubeapi.Get[rbacv1.ClusterRole](t.Context(), api, "/apis/rbac.authorization.k8s.io/v1/clusterroles/ambit-reader-west")
			if err != nil {
				t.Fatal(err)
			} else if strings.Contains(role.String(), "tokenreviews") != reviews {
				t.Errorf("the rules are %v, want tokenreviews: %v", role.Rules, reviews)
			}
			return secret.ResourceVersion + " " + role.ResourceVersion
		}
		const given = "https://127.0.0.1:1" // no server runs that would dial it
		says(t, join+" --remote-proxies --api-server west="+given, 0)
		before := expect(given, true)
		says(t, join, 0)
		if after := expect(given, true); after != before {
			t.Errorf("the versions went from %s to %s", before, after)
		}
		says(t, join+" --print east", 0, "tokenreviews")
		says(t, join+" --remote-proxies=false --api-server west="+west.Config().Host, 0)
		expect(west.Config().Host, false)
	})

	// The check reads west with the account that the last join made, which this one gives the names of west's install.
	t.Run("check and join agree", func(t *testing.T) {
		roots := func(name string, seed byte, years int) string { return rootsManifest(t, name, seed, years) }
		mesh := func(name string) string {
			return on("a") + manifest("ConfigMap", "istio-system/"+name, "", "data: {mesh: 'trustDomain: corp.test'}")
		}
		const (
			labels = "labels: {app.kubernetes.io/name: ambit, app.kubernetes.io/component: server}"
			spec   = "spec: {containers: [{name: ambit, image: ambit, args: [serve, --multicluster, --cluster-id=west, --revision=blue, --ca-root-configmap=roots]}]}"
		)
		install := mesh("istio-blue") + roots("istio-ca-root-cert", 2, 1) + manifest("Pod", "istio-system/ambit", labels, spec) + "---\n" +
			"{apiVersion: apps/v1, kind: Deployment, metadata: {name: ambit, namespace: istio-system, " + labels + "}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, " + spec + "}}}\n"
		check := "check --multicluster --cluster-id east -o json --kubeconfig " + east.Kubeconfig()
		expect := func(texts ...string) {
			t.Helper()
			in := invoke(t, check)
			if err := in.said(in.wait(), append(texts, "[", "!remote-cluster", "!cluster-uncompared", "!cluster-trust-domain")...); err != nil {
				t.Error(err)
			}
		}
		east.For(t).SyncYAML(mesh("istio") + roots("istio-ca-root-cert", 1, 1))
		west.For(t).SyncYAML(mesh("istio") + roots("istio-ca-root-cert", 1, 2))
		says(t, join+" --print east", 0)
		expect("!cluster-root")

		west.For(t).SyncYAML(install + roots("roots", 1, 2))
		says(t, join+" --timeout 3s", 1, "Correct the causes above") // the pod does not run
		expect("!cluster-root")

		west.For(t).SyncYAML(install + roots("roots", 3, 2))
		says(t, join, 1, "no root certificate in common")
		expect("cluster-root")
	})
}
