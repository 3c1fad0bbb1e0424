package cli_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const checkedPolicy = `apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: p, namespace: shop}
spec: `

func checkedFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "mesh.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// expectFinding runs a check that must find exactly one thing.
func expectFinding(t *testing.T, line, code, object string) fact.Finding {
	t.Helper()
	in := invoke(t, line+" -o json")
	status := in.wait()
	var found []fact.Finding
	err := json.Unmarshal([]byte(in.stdout.String()), &found)
	if status != 1 || err != nil || len(found) != 1 || found[0].Code != code || !strings.Contains(found[0].Object, object) {
		t.Fatalf("got status %d, output %s and errors %s; want 1, with %s about %s", status, &in.stdout, &in.stderr, code, object)
	}
	return found[0]
}

func TestCheckGivesUpOnAClusterThatRefuses(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "Unauthorized", http.StatusUnauthorized)
	}))
	defer api.Close()
	check := "check --timeout 0 --kubeconfig " + checkedFile(t,
		"---\n{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: '"+api.URL+"'}}], kind: Config, apiVersion: v1}\n")
	invoke(t, check).expect(t, 1, "", "could not read the cluster")
	api.Close()
	invoke(t, check).expect(t, 1, "", "connection refused")
}

func TestCheckManifests(t *testing.T) {
	check := func(text string) string { return "check --manifests " + checkedFile(t, text) }
	path := checkedFile(t, checkedPolicy+"{selector: {}}")
	clean, quirky := check(checkedPolicy+"{}"), "check --strict-policy=false --manifests "+path
	invoke(t, clean).expect(t, 0, "", "Findings: 0. Objects read: 1.")
	invoke(t, clean+" -o json").expect(t, 0, "[]\n", "Findings: 0.")

	f := expectFinding(t, quirky, "empty-selector", "AuthorizationPolicy shop/p")
	invoke(t, quirky).expect(t, 1, path+":1: warning: AuthorizationPolicy shop/p (empty-selector)\n  "+f.Effect+"\n  Fix: "+f.Fix+"\n\n", "Findings: 1.")

	expectFinding(t, check(checkedPolicy+"{rulez: []}"), "unknown-field", "")
	expectFinding(t, check("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: istio, namespace: istio-system}\ndata: {mesh: '['}"), "invalid-object", "")
	invoke(t, check(checkedPolicy+"{action: DENNY}")).expect(t, 1, "", "mesh.yaml:4")
	invoke(t, clean+".missing").expect(t, 1, "", "mesh.yaml.missing")
	invoke(t, clean+" -o xml").expect(t, 2, "", "text, json, yaml")
	invoke(t, clean+" --kubeconfig x").expect(t, 2, "", "kubeconfig")
}

func TestCheckListsTheWorkloadsThatADepartureTouches(t *testing.T) {
	state := ambientShop + podManifest("shop/z", "n1", 1, "labels: {app: z}") +
		podManifest("shop/outside", "n1", 2, "labels: {istio.io/dataplane-mode: none}") +
		podManifest("other/web", "n1", 3, "labels: {istio.io/dataplane-mode: ambient}") + emptySelectorDeny
	says(t, "check --manifests "+saved(t, state), 1, "AuthorizationPolicy shop/no-guest (empty-selector)", "Workloads (1): Pod shop/z Fix:")

	for n := range 120 {
		state += podManifest(fmt.Sprint("shop/db-", n), "n1", 10+n, "labels: {service.istio.io/workload-name: db}")
	}
	check := "check --manifests " + saved(t, state)
	says(t, check, 1, "Workloads (121): Pod shop/db-0,", "Pod shop/z, and 21 more")
	var found []struct {
		fact.Finding
		Workloads     []string
		WorkloadCount int
	}
	if err := json.Unmarshal([]byte(says(t, check+" -o json", 1).stdout.String()), &found); err != nil {
		t.Fatal(err)
	}
	if len(found) != 1 || !found[0].Departs || found[0].Closed || found[0].WorkloadCount != 121 || len(found[0].Workloads) != 100 {
		t.Errorf("got %+v, want one departure that is not closed, with 100 of 121 workloads", found)
	}
}

func TestCheckListsTheWorkloadsOfAPolicyLabelledForNoRevision(t *testing.T) {
	state := ambientShop + podManifest("shop/db", "n1", 1, "labels: {app: db}") + podManifest("shop/web", "n1", 2, "labels: {app: web}") +
		manifest("PeerAuthentication", "shop/strict", "labels: {istio.io/rev: 1-29}", "spec: {selector: {matchLabels: {app: db}}, mtls: {mode: STRICT}}")
	says(t, "check --manifests "+saved(t, state), 1, "PeerAuthentication shop/strict (unknown-revision)", "Workloads (1): Pod shop/db Fix:")

	ours, _ := serveState(t, false, state)
	theirs, _ := serveState(t, true, state)
	says(t, "diff --grace 10ms --server "+ours+" --against "+theirs, 0, "Expected differences: 2.")
}

func TestCheckForAnOlderZtunnel(t *testing.T) {
	check := "check --manifests " + saved(t, entryManifest("range", "", "hosts: [a.example], addresses: [192.0.2.0/24]"))
	says(t, check+" --ztunnel-version 1.30.3", 0, "Findings: 0.")
	says(t, check+" --ztunnel-version 1.29", 1, "ServiceEntry shop/range (needs-newer-proxy)")
	says(t, check+" --ztunnel-version latest", 2, "--ztunnel-version")
}

func TestCheckCluster(t *testing.T) {
	cluster := kubetest.Start(t)
	cluster.InstallCRDs()
	check := "check --kubeconfig " + cluster.Kubeconfig()
	invoke(t, check).expect(t, 0, "", "Findings: 0.")
	cluster.SyncYAML(checkedPolicy + "{selector: {}}")
	expectFinding(t, check+" --strict-policy=false", "empty-selector", "AuthorizationPolicy shop/p")

	user := cluster.User("no-policies", rbacv1.PolicyRule{
		Verbs: []string{"get", "list", "watch"}, Resources: []string{"*"},
		APIGroups: []string{"", "discovery.k8s.io", "node.k8s.io", "networking.istio.io", "gateway.networking.k8s.io", "apiextensions.k8s.io"},
	})
	// With no timeout, only the refusal can end it before the test's own deadline.
	in := invoke(t, "check --timeout 0 --kubeconfig "+cluster.KubeconfigFor(user))
	overdue := time.AfterFunc(time.Minute, in.interrupt)
	in.expect(t, 1, "", `authorizationpolicies in API group "security.istio.io"`)
	if !overdue.Stop() {
		t.Error("check went on waiting for a forbidden kind")
	}
}
