package cli_test

import (
	"log/slog"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

func TestPreviewFollowsPaths(t *testing.T) {
	f := startFleet(t, 1, busyShop)
	preview := func(text string) string { return "preview -f " + saved(t, text) + f.flag }
	cart := func(labels, app string) string {
		return manifest("Service", "shop/cart", "labels: {"+labels+"}", "spec: {selector: {app: "+app+"}, ports: [{name: http, port: 80, targetPort: 8080}, {name: admin, port: 90, targetPort: 9090}]}")
	}
	const web = "cluster.local/ns/shop/sa/web"
	useWaypoint, domain := cart("istio.io/use-waypoint: waypoint", "cart"), manifest("ConfigMap", "istio-system/istio", "", `data: {mesh: "trustDomain: example.org"}`)

	says(t, preview(useWaypoint)+" --fail-on loss", 1, "Access to Service shop/cart:", "lost on port 80, by: "+web, "arrive as cluster.local/ns/shop/sa/waypoint", "own rules are not judged", "!No identity")
	says(t, preview(useWaypoint)+" --fail-on gain", 0)
	says(t, preview(useWaypoint)+" --fail-on none", 0)
	says(t, preview(cart("", "crat"))+" --fail-on loss", 1, "lost on port 80, by: "+web, "After the change, Service shop/cart has no endpoint.")
	says(t, preview(cart("", "cart"))+" --delete --fail-on loss", 1, "It would be gone.")
	says(t, preview(domain)+" --fail-on loss", 1, "lost on ports 90,8080, by: "+web+" (becomes example.org/ns/shop/sa/web)", "What Envoys make of that is not judged")
	says(t, preview(useWaypoint)+" -f "+saved(t, domain), 1, "Service shop/cart would be changed", "ConfigMap istio-system/istio would be created")
	says(t, preview(useWaypoint)+" -f "+saved(t, ""), 1, "empty")

	// Envoys call with their own identity, and their rules are named and not judged.
	says(t, preview(authorizationManifest("shop/default-deny", ""))+" --fail-on none", 0, "cluster.local/ns/shop/sa/waypoint", "cluster.local/ns/edge/sa/ingress", "cluster.local/ns/old/sa/orders")
	says(t, preview(authorizationManifest("shop/stock", `targetRefs: [{group: "", kind: Service, name: stock}, {group: "", kind: Service, name: lost}]`))+" --fail-on unjudged", 1,
		"Service shop/stock: an Envoy enforces AuthorizationPolicy shop/stock, which would change.")
	says(t, preview(authorizationManifest("old/closed", "rules: [{}]"))+" --fail-on unjudged", 1, "workload old/orders: an Envoy enforces", "Access may change through what is not judged.")

	// A Deployment is rolled out to its pods, and a folder is read whole.
	renamed := saved(t, deploymentManifest("web", "app: web", "front"))
	says(t, "preview -n shop --fail-on loss -f "+filepath.Dir(renamed)+f.flag, 1, "Deployment shop/web would be changed", "Workloads (1): shop/web-1", web+" (becomes cluster.local/ns/shop/sa/front)")
	says(t, preview(deploymentManifest("shop/new", "app: new", "new"))+" --fail-on loss,gain", 0, "Deployment shop/new would be created", "!unscheduled")
	says(t, preview(deploymentManifest("shop/cart", "app: cart", "cart"))+" --delete --fail-on loss", 1, "Deployment shop/cart would be deleted", "has no endpoint")
	says(t, preview(authorizationManifest("shop/slip", "selector: {matchLabels: {app: crat}}")), 1, "AuthorizationPolicy shop/slip (unmatched-selector)")
}

func TestPreviewOfTwoTrees(t *testing.T) {
	tree := func(principal, extra string) string {
		return saved(t, ambientShop+deploymentManifest("shop/web", "app: web", "web")+deploymentManifest("shop/cart", "app: cart", "cart")+extra+
			authorizationManifest("shop/cart", "selector: {matchLabels: {app: cart}}, rules: [{from: [{source: {principals: ['"+principal+"']}}]}]"))
	}
	const web = "cluster.local/ns/shop/sa/web"
	base := "preview --base " + tree(web, "") + " --head "
	says(t, base+tree(web, "")+" --fail-on loss,gain,unjudged,finding", 0, "No object that ambit reads would change", "No identity would gain or lose access.")
	says(t, base+tree("cluster.local/ns/shop/*", "")+" --fail-on gain", 1, "AuthorizationPolicy shop/cart would be changed", "gained on every port", "!lost", "!Deployment")
	says(t, base+tree(web, manifest("PeerAuthentication", "shop/strict", "", "spec: {mtls: {mode: STRICT}}"))+" --fail-on loss", 1, "Access to shop/web: lost on every port, by: plaintext")
	// With no mesh ConfigMap, a wrong trust domain in a policy does not become the mesh's.
	says(t, base+tree("example.org/ns/shop/sa/web", "")+" --fail-on loss", 1, "lost on every port, by: "+web, "!becomes")

	comment := says(t, base+tree("a|b`@team<img>/ns/a/sa/b", "")+" -o markdown --fail-on loss", 1, "### ambit preview: access is lost", "| **lost** | `shop/cart` | every port | `"+web+"` |").stdout.String()
	for line := range strings.Lines(comment) {
		cells := strings.Count(strings.ReplaceAll(line, `\|`, ""), "|")
		outside := strings.Split(strings.ReplaceAll(line, "\\`", ""), "`")
		for i := 0; i < len(outside); i += 2 {
			if strings.Contains(outside[i], "<img") || strings.Contains(outside[i], "@team") || cells != 0 && cells != 5 {
				t.Errorf("a name became markup in %q", line)
			}
		}
	}
	says(t, base+saved(t, ""), 1, "--head:", "empty")
	says(t, "preview --base a", 2, "go together")
	says(t, base+"b -f c", 2, "--base and --head")
	says(t, base+"b --fail-on lose", 2, "none of finding")
}

// What a preview says of a label that a file no longer has must be what kubectl then does.
func TestPreviewRemovesTheLabelsThatKubectlWould(t *testing.T) {
	cluster := kubetest.Start(t)
	w, err := watcher.NewKubernetes(cluster.Config(), watcher.Options{Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	server := " --server " + servetest.Start(t, w, replica.Config{}).XDSAddr()
	cacheDir := t.TempDir()
	kubectl := func(line string) string {
		out, err := exec.Command(kubetest.Binary(t, "kubectl"), append([]string{"--kubeconfig", cluster.Kubeconfig(), "--cache-dir", cacheDir}, strings.Fields(line)...)...).CombinedOutput()
		if err != nil {
			t.Fatalf("kubectl %s: %v\n%s", line, err, out)
		}
		return string(out)
	}
	for _, c := range []struct {
		name, apply string
		// byHand says that the label is set by "kubectl label", and not by the first file.
		byHand bool
	}{{"client", "apply", false}, {"server", "apply --server-side", false}, {"client-by-hand", "apply", true}, {"server-by-hand", "apply --server-side", true}} {
		first, second := saved(t, manifest("Namespace", c.name, "labels: {team: a, istio.io/dataplane-mode: ambient}", "")), saved(t, manifest("Namespace", c.name, "labels: {team: a}", ""))
		if c.byHand {
			kubectl(c.apply + " -f " + second)
			kubectl("label namespace " + c.name + " istio.io/dataplane-mode=ambient")
		} else {
			kubectl(c.apply + " -f " + first)
		}
		kubectl("create -f " + saved(t, manifest("Pod", c.name+"/app", "labels: {app: a}", "spec: {nodeName: worker, containers: [{name: c, image: i}]}")))
		for _, key := range []fact.Key{{Kind: fact.KindNamespace, Name: c.name}, {Kind: fact.KindPod, Namespace: c.name, Name: "app"}} {
			if _, err := w.Sync(t.Context(), key); err != nil {
				t.Fatal(err)
			}
		}
		said := says(t, "preview --fail-on none -f "+second+server, 0).stdout.String()
		kubectl(c.apply + " -f " + second)
		removed := !strings.Contains(kubectl("get namespace --show-labels "+c.name), "ambient")
		if strings.Contains(said, "would go from ambient to none") != removed || removed == c.byHand {
			t.Errorf("%s: whether kubectl removed the label is %v, and the preview said:\n%s", c.name, removed, said)
		}
	}
}
