package cli_test

import (
	"os"
	"strings"
	"testing"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

func TestPreview(t *testing.T) {
	peerAuth := func(path, meta, mode string) string {
		return manifest("PeerAuthentication", path, meta, "spec: {mtls: {mode: "+mode+"}}")
	}
	f := startFleet(t, 1, ambientShop+manifest("Namespace", "bank", "labels: {team: money}", "")+
		podManifest("shop/cart", "worker-1", 1, "labels: {app: cart}")+
		podManifest("shop/web", "worker-2", 2, "labels: {app: web}")+
		podManifest("bank/vault", "worker-3", 3, "labels: {app: vault}")+
		manifest("Service", "shop/web", "", "spec: {clusterIP: 10.96.0.1, selector: {app: web}, ports: [{port: 80}]}")+
		denyManifest("shop/no-admin", "cart", 9000)+
		peerAuth("bank/strict", "", "STRICT")+
		peerAuth("shop/mtls", `creationTimestamp: "2020-01-01T00:00:00Z"`, "PERMISSIVE")+
		peerAuth("shop/second", `creationTimestamp: "2021-01-01T00:00:00Z"`, "PERMISSIVE"))
	preview := func(text string) string { return "preview -f " + saved(t, text) + f.flag }
	const anyone, cart, web = "cluster.local/ns/*/sa/*", "cluster.local/ns/shop/sa/cart", "cluster.local/ns/shop/sa/web"

	allowWeb := manifest("AuthorizationPolicy", "shop/cart", "",
		`spec: {selector: {matchLabels: {app: cart}}, rules: [{from: [{source: {principals: [`+web+`, cluster.local/ns/ci/sa/probe]}}], to: [{operation: {ports: ["8080"]}}]}]}`)
	says(t, preview(allowWeb), 1, "(unknown-caller)", "AuthorizationPolicy shop/cart would be created", "Workloads (1): shop/cart Nodes (1): worker-1",
		"lost on every port but 9000, by: plaintext "+anyone+" "+cart,
		"lost on every port but 8080,9000, by: cluster.local/ns/ci/sa/probe "+web, "!gained")
	says(t, preview(denyManifest("shop/no-admin", "cart", 9001)), 0, "would be changed", "gained on port 9000", "lost on port 9001")
	says(t, preview(denyManifest("shop/no-admin", "cart", 9000)), 0, "would be unchanged", "Workloads (0)", "No identity would gain or lose")
	says(t, preview(denyManifest("bank/deny", "vault", 1)), 1, "(outside-mesh)", "Workloads (1)", "does not capture 1", "No identity")

	says(t, preview(denyManifest("shop/no-admin", "cart", 1))+" --delete", 0, "would be deleted", "Access to shop/cart: gained on port 9000", "!lost")
	says(t, preview(denyManifest("shop/absent", "cart", 1))+" --delete", 1, "there is no AuthorizationPolicy shop/absent")
	says(t, preview(ambientShop)+" --delete", 0, "Workloads (2)", "Services (1)")

	// Labels are merged, and the status stays.
	says(t, preview(manifest("Pod", "shop/web", "labels: {tier: front}", "")), 0, "Workloads (0)")
	says(t, preview(manifest("Pod", "shop/web", "labels: {app: cart}", "")), 0, "Nodes (1): worker-2", "Access to shop/web: lost on port 9000")
	says(t, preview(manifest("Namespace", "shop", "labels: {team: shop}", "")), 0, "would be changed", "Workloads (0)")
	says(t, preview(manifest("Service", "shop/web", "", "spec: {selector: {app: web}, ports: [{port: 80}]}")), 0, "would be unchanged")
	says(t, preview(manifest("Namespace", "bank", "labels: {istio.io/dataplane-mode: ambient}", "")), 0,
		"Capture of bank/vault would go from none to ambient", "Access to bank/vault: lost on every port, by: plaintext", "!sa/")
	says(t, preview(manifest("Namespace", "shop", "labels: {istio.io/dataplane-mode: null}", "")), 1, "(outside-mesh)", "!invalid-label",
		"Capture of shop/cart, shop/web would go from ambient to none", "Access to shop/cart: gained on port 9000")
	says(t, preview(manifest("Pod", "shop/cart", "labels: {app: null}", "")), 1, "(unlabelled-workload)")

	// An object keeps its age, and a new one is the newest whatever it claims.
	says(t, preview(peerAuth("shop/mtls", "", "STRICT")), 0, "Access to shop/cart: lost on every port but 9000, by: plaintext", "Access to shop/web: lost on every port, by: plaintext")
	says(t, preview(peerAuth("shop/a", `creationTimestamp: "2001-01-01T00:00:00Z"`, "STRICT")), 1, "No identity", "PeerAuthentication shop/a (conflict)")

	says(t, preview("kind: ["), 1, "objects.yaml:1", "invalid YAML")
	says(t, preview("{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}}"), 1, "no object of a kind that ambit reads")
	says(t, preview(strings.Repeat("#", 5<<20)), 1, "limit of 4 MiB")
	says(t, "preview -f "+t.TempDir()+"/absent"+f.flag, 1, "no such file")

	stdin, err := os.Open(saved(t, allowWeb))
	if err != nil {
		t.Fatal(err)
	}
	defer stdin.Close()
	defer func(old *os.File) { os.Stdin = old }(os.Stdin)
	os.Stdin = stdin
	if v := decoded(t, says(t, "preview -f - -o json"+f.flag, 1), &ambitv1.PreviewResponse{}); len(v.GetAccess()) != 1 {
		t.Errorf("got %v, want one change of access", v)
	}
	if got := f.replicas[0].Cache.Stats().Revision; got != 1 {
		t.Errorf("the replica is at revision %d, so a preview changed it", got)
	}
}

func TestPreviewOfLabels(t *testing.T) {
	const ambient, out = "labels: {istio.io/dataplane-mode: ambient}", "labels: {istio.io/dataplane-mode: null}"
	f := startFleet(t, 1, ambientShop+manifest("Namespace", "bank", ambient, "")+manifest("Namespace", "old", "", "")+
		podManifest("bank/vault", "worker-1", 1, "labels: {app: vault}")+
		podManifest("shop/web", "worker-2", 2, "labels: {app: web}")+
		strings.Replace(podManifest("shop/twin", "worker-2", 3, "labels: {app: web}"), "serviceAccountName: twin", "serviceAccountName: web", 1)+
		podManifest("old/job", "worker-2", 4, "labels: {app: job}")+
		manifest("PeerAuthentication", "bank/strict", "", "spec: {mtls: {mode: STRICT}}"))
	preview := func(text string) string { return "preview -f " + saved(t, text) + f.flag }
	const web = "cluster.local/ns/shop/sa/web"

	// Pods outside the mesh call in plaintext, which the vault refuses.
	for _, leave := range []string{
		manifest("Namespace", "shop", out, ""),
		manifest("Namespace", "shop", "namespace: ops, "+out, ""),
		manifest("Namespace", "shop", `resourceVersion: "7"`, ""), // as kubectl label --dry-run prints it
		`[{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "resourceVersion": "5", "labels": {"a": "b"}}}]`,
		`{"apiVersion": "v1", "kind": "NamespaceList", "items": [{"metadata": {"name": "shop", "resourceVersion": "5"}}]}`,
		"- {apiVersion: v1, kind: Namespace, metadata: {name: shop, " + out + "}}",
		"\xff\xfe" + strings.Join(strings.Split(manifest("Namespace", "shop", out, ""), ""), "\x00") + "\x00", // UTF-16
		`{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "old"}}
		 {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "resourceVersion": "7"}}`,
		"\ufeffapiVersion: v1\r\nkind: Namespace\r\nmetadata: {name: old}\r\n\ufeff---\r\napiVersion: v1\r\nkind: Namespace\r\nmetadata: {name: shop, resourceVersion: '7'}\r\n",
	} {
		says(t, preview(leave), 0, "would go from ambient to none", "Access to bank/vault: lost on every port, by: "+web, "!its pods", "!plaintext")
	}
	says(t, preview(manifest("Pod", "shop/twin", "labels: {istio.io/dataplane-mode: none}", "")), 0, "by: "+web+" (its pods that leave the mesh)")
	says(t, preview(manifest("Namespace", "old", ambient, "")), 0, "Workloads (1): old/job", "Access to bank/vault: gained on every port, by: cluster.local/ns/old/sa/job", "!lost")
	says(t, preview(manifest("Namespace", "shop", "", "")), 0, "would be unchanged", "set it to null")

	says(t, preview(manifest("Pod", "bank/vault", `annotations: {ambient.istio.io/bypass-inbound-capture: "true"}`, "")), 0,
		"Access to bank/vault: gained on every port, by: plaintext", "!sa/")
	says(t, preview(manifest("ConfigMap", "istio-system/istio", "", `data: {mesh: "discoverySelectors: [{matchLabels: {kubernetes.io/metadata.name: shop}}]"}`)), 0,
		"Access to bank/vault: gained on every port, by: plaintext")
	says(t, preview(manifest("AuthorizationPolicy", "bank/l7", "", "spec: {targetRefs: [{kind: Service, name: vault}], action: DENY, rules: [{}]}")+
		"---\n{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: bank, name: vault}}"), 1, "(missing-target)",
		"AuthorizationPolicy bank/l7 is not judged", "Deployment bank/vault is not judged", "through the objects that were judged")
}
