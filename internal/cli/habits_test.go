package cli_test

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/ambit-mesh/ambit/internal/cli"
	"github.com/ambit-mesh/ambit/internal/cli/ask"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// TestMain keeps the commands from the kubeconfig of whoever runs the tests.
func TestMain(m *testing.M) {
	os.Setenv("KUBECONFIG", os.DevNull)
	os.Exit(m.Run())
}

const captured = ", annotations: {ambient.istio.io/redirection: enabled}"

// smallMesh has two meshed pods on one node, a pod outside the mesh on another, and a default-deny.
var smallMesh = ambientShop +
	podManifest("shop/web", "worker", 1, "labels: {app: web}"+captured) + podManifest("shop/cart", "worker", 2, "labels: {app: cart}"+captured) +
	strings.Replace(podManifest("other/cart", "control-plane", 3, "labels: {app: cart}"), "uid: cart", "uid: other", 1) +
	manifest("Service", "shop/cart", "labels: {team: blue}", "spec: {clusterIP: 10.96.0.5, selector: {app: cart}, ports: [{port: 80}]}") +
	manifest("AuthorizationPolicy", "shop/default-deny", "labels: {team: blue}", "spec: {}") +
	manifest("AuthorizationPolicy", "shop/gets", "", "spec: {selector: {matchLabels: {app: web}}, rules: [{to: [{operation: {methods: [GET]}}]}]}") +
	manifest("AuthorizationPolicy", "istio-system/no-lab", "", "spec: {action: DENY, rules: [{from: [{source: {ipBlocks: [192.0.2.0/24]}}]}]}") +
	denyManifest("other/outside", "cart", 1)

func TestGetHasKubectlsHabits(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1, smallMesh)
	for line, want := range map[string]string{
		"pods -l app=cart -o name":           "pod/other/cart\npod/shop/cart\n",
		"po -n shop -l app!=web -oname":      "pod/cart\n",
		"pod/shop/web pod/shop/cart -o name": "pod/shop/cart\npod/shop/web\n",
		"workloads 10.128.0.2 -o name":       "workload/shop/cart\n",
		"enrollments 10.128.0.3 -oname":      "enrollment/other/cart\n",
		"svc 10.96.0.5 -o name":              "service/shop/cart\n",
		"svc -l team=blue -o name":           "service/shop/cart\n",
		"svc -l team=red -o name":            "",
		"se -o name":                         "",
		"ap -l team -o name":                 "authorizationpolicy/shop/default-deny\n",
	} {
		invoke(t, "get "+line+f.flag).expect(t, 0, want, "")
	}
	says(t, "get ap"+f.flag, 0, "default-deny ALLOW(nothing)", "gets ALLOW(nothing)", "no-lab DENY GLOBAL")
	says(t, "get workloads"+f.flag, 0, "shop/cart istio-system/no-lab,shop/default-deny", "other/outside (not enforced by ztunnel)")
	says(t, "get pods web -o wide --no-headers"+f.flag, 0, "cluster.local/ns/shop/sa/web", "!NAMESPACE")
	says(t, "get svc -o wide"+f.flag, 0, "ENDPOINTS", "1/1")
	says(t, "get pod web -o yaml"+f.flag, 0, "addresses: - 10.128.0.1")
	says(t, "get svc -o json"+f.flag, 0, `"address": "10.96.0.5"`)
	says(t, "get policy no-lab -o yaml"+f.flag, 0, "address: 192.0.2.0 length: 24")
	says(t, "get pods web nope"+f.flag, 1, "shop web", `pod "nope" not found`)
	says(t, "get policies --node wroker"+f.flag, 1, `there is no node "wroker"; did you mean worker?`, "!no-lab")
	says(t, "get pods -l a=b=c"+f.flag, 2, "--selector")

	watch := invoke(t, "get pods -n shop -l app=web --watch"+f.flag)
	watch.stdout.await(t, "ADDED")
	f.write(smallMesh + manifest("AuthorizationPolicy", "shop/wide", "", "spec: {rules: [{}]}") + podManifest("shop/web-2", "worker", 4, "labels: {app: web}"))
	watch.stdout.await(t, "web-2")
	watch.stdout.await(t, "shop/wide")
	if strings.Contains(watch.stdout.String(), "10.128.0.2") {
		t.Errorf("the watch shows a pod that is not selected:\n%s", &watch.stdout)
	}
}

func TestAContextGivesTheNamespaceAndThisMachineTheServer(t *testing.T) {
	f := startFleet(t, 1, smallMesh)
	liveProxy(t, f.replicas[0], "worker", "")
	t.Setenv("KUBECONFIG", saved(t, fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: dev,
  clusters: [{name: c, cluster: {server: "http://%s"}}], contexts: [{name: dev, context: {cluster: c, namespace: shop}}]}`, emptyCluster(t))))
	defer func(was string) { ask.Local = was }(ask.Local)
	ask.Local = f.replicas[0].XDSAddr()

	asked := "asking the server at " + ask.Local + ", since the kubeconfig's cluster has no ambit"
	invoke(t, "get pod cart -o name").expect(t, 0, "pod/shop/cart\n", asked)
	invoke(t, "get pod cart -A -o name").expect(t, 0, "pod/other/cart\npod/shop/cart\n", asked)
	invoke(t, "get pods -l app=cart -o name").expect(t, 0, "pod/other/cart\npod/shop/cart\n", asked)
	says(t, "wait ap default-deny", 0, "shop/default-deny is acknowledged", asked)
	says(t, "status --context dev", 1, "none is running", "!asking")

	for line, want := range map[string]string{
		"wait auth":           "authorizationpolicy",
		"wait ap d":           "default-deny",
		"wait ap ot":          "other/outside",
		"wait ap/shop/g":      "ap/shop/gets",
		"get pods -n other c": "cart",
		"get pods -n sh":      "shop",
		"get pods --node co":  "control-plane",
		"status w":            "worker",
		"status --context d":  "dev",
	} {
		invoke(t, "__complete "+line).expect(t, 0, want+"\n:4\n", "")
	}
}

func TestAsAKubectlPlugin(t *testing.T) {
	run := func(program string, args ...string) string {
		var out bytes.Buffer
		root := cli.NewCommand()
		cmdutil.Run(t.Context(), root, cli.AdaptToName(root, program, args), &out, &out)
		return out.String()
	}
	if got := run("/bin/kubectl-ambit", "wait", "--help"); !strings.Contains(got, "Usage:\n  kubectl ambit wait") || !strings.Contains(got, "&& kubectl ambit wait ns shop") {
		t.Errorf("the help is:\n%s", got)
	}
	if got := run("kubectl-ambit.exe", "get"); !strings.Contains(got, "Run 'kubectl ambit get --help'") {
		t.Errorf("the error is: %s", got)
	}
	if got := run("kubectl_complete-ambit", "get", "enr"); !strings.HasPrefix(got, "enrollments\n:4\n") {
		t.Errorf("the completion is: %s", got)
	}
}

func TestWaitNeedsOnlyNodesThatEnforceSomething(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1, smallMesh)
	says(t, "status"+f.flag, 1, "Nodes with meshed pods and no proxy: worker", "no proxy and no meshed pod: control-plane")
	failsSaying(t, "wait ap istio-system/no-lab"+f.flag, "1 of 1 affected node", "worker disconnected", "!control-plane")
	says(t, "wait ap other/outside"+f.flag, 0, "only pods outside the mesh (1), so nothing enforces it", "!acknowledged")
	liveProxy(t, f.replicas[0], "worker", "")
	says(t, "wait ap istio-system/no-lab"+f.flag, 0, "every affected node (1)", "also covers 1 pod outside the mesh")
	says(t, "wait svc shop/cart"+f.flag, 0, "every affected node (1)")

	// A proxy that is there must follow, since a meshed pod may come at any time.
	stuckProxy(t, f.replicas[0], "control-plane")
	f.write(strings.Replace(smallMesh, "192.0.2.0/24", "192.0.2.0/25", 1))
	failsSaying(t, "wait ap istio-system/no-lab"+f.flag, "1 of 2 affected nodes", "control-plane stuck")
}

func TestWaitForSeveral(t *testing.T) {
	t.Parallel()
	state := ambientShop + podManifest("shop/web", "worker-1", 1, "labels: {app: web}") + podManifest("shop/cart", "worker-2", 2, "labels: {app: cart}")
	names := ""
	for i := range 20 { // more than are followed at once, and the first hold their turns to the end
		state, names = state+denyManifest(fmt.Sprint("shop/p", i), map[bool]string{true: "cart", false: "web"}[i < 17], i+1), names+fmt.Sprint(" p", i)
	}
	f := startFleet(t, 1, state)
	liveProxy(t, f.replicas[0], "worker-1", "")
	failsSaying(t, "wait ap/p18 ap/p19 ns/shop -n shop"+f.flag, "shop/p18 is acknowledged", "shop/p19 is acknowledged", "Not acknowledged: 1 of 3 objects")
	says(t, "wait ap shop/p18 shop/typo"+f.flag, 1, "shop/p18 is acknowledged", "there is no AuthorizationPolicy shop/typo")

	files := " -f " + saved(t, denyManifest("p18", "web", 1)+"---\n{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}}\n"+manifest("ConfigMap", "settings", "", ""))
	says(t, "wait -n shop -f "+saved(t, denyManifest("shop/p19", "web", 1))+files+f.flag, 0, "shop/p18 is acknowledged", "shop/p19 is acknowledged", "skipped 2 objects")
	says(t, "wait -f "+saved(t, manifest("ConfigMap", "settings", "", ""))+f.flag, 1, "nothing to wait for")

	waiting := invoke(t, "wait -n shop -o json --timeout 5m ap"+names+f.flag)
	failsSaying(t, "wait -n shop ap"+names+f.flag, "shop/p19 is acknowledged", "shop/p16 is not acknowledged", "17 of 20")
	liveProxy(t, f.replicas[0], "worker-2", "")
	if code := waiting.wait(); code != 0 || len(decoded(t, waiting, &ambitv1.WaitResults{}).GetResults()) != 20 {
		t.Errorf("got status %d and\n%s", code, &waiting.stdout)
	}
}

// emptyCluster returns the address of an API server that has no pods.
func emptyCluster(t *testing.T) string {
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") }))
	t.Cleanup(s.Close)
	return s.Listener.Addr().String()
}
