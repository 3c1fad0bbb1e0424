package cli_test

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var (
	webDeployment  = deploymentManifest("shop/web", "app: web", "web")
	cartDeployment = deploymentManifest("shop/cart", "app: cart", "cart")
	// smallShop lets only web call cart.
	smallShop = ambientShop + webDeployment + cartDeployment +
		manifest("Service", "shop/cart", "", "spec: {selector: {app: cart}, ports: [{port: 80, targetPort: 8080}]}") +
		authorizationManifest("shop/cart", "selector: {matchLabels: {app: cart}}, rules: [{from: [{source: {principals: [cluster.local/ns/shop/sa/web]}}]}]")
)

const failOnAll = " --fail-on loss,gain,unjudged,finding"

type fileTexts map[string]string

// savedTree writes some sets of files to a new folder. Later ones win.
func savedTree(t *testing.T, sets ...fileTexts) string {
	t.Helper()
	root, all := t.TempDir(), fileTexts{}
	for _, set := range sets {
		maps.Copy(all, set)
	}
	for name, text := range all {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func TestPreviewFailsOnFilesThatItDoesNotRender(t *testing.T) {
	patch := func(account string) string {
		return manifest("Deployment", "shop/web", "", "spec: {template: {spec: {serviceAccountName: "+account+"}}}")
	}
	base := fileTexts{
		"base/kustomization.yaml": "resources: [shop.yaml]", "base/shop.yaml": smallShop, "base/unlisted.yaml": authorizationManifest("shop/deny", ""),
		"prod/kustomization.yaml": "resources: [../base]\npatches: [{path: p.yaml}]\nconfigMapGenerator: [{name: istio, files: [mesh=mesh.conf]}]",
		"prod/p.yaml":             patch("web"), "prod/mesh.conf": "trustDomain: a",
		"chart/Chart.yaml": "name: c", "chart/values.yaml": "a: b", "chart/templates/_names.tpl": "a", "chart/README.md": "a",
		"chart/templates/d.yaml": deploymentManifest("shop/x", "app: x", "{{ .Values.a }}"),
		"envs/prod.yaml":         "a: b", "plain/x.yaml": deploymentManifest("shop/y", "app: y", "${ACCOUNT}"),
		"plain/release.yaml": manifest("HelmRelease", "shop/r", "", "spec: {values: {a: b}}"),
		"a/z.yaml":           deploymentManifest("shop/z", "app: z", "z"), "b/z.yaml": deploymentManifest("shop/z", "app: z", "z"),
	}
	compare := "preview --base " + savedTree(t, base) + " --head "
	for _, c := range []struct{ name, text, want string }{
		{"prod/kustomization.yaml", "resources: []", "kubectl kustomize"},
		{"base/kustomization.yaml", "resources: [shop.yaml, unlisted.yaml]", "AuthorizationPolicy shop/deny would be created"},
		{"base/unlisted.yaml", authorizationManifest("shop/other", ""), "no kustomization lists it"},
		{"base/shop.yaml", smallShop + "# more", "a kustomization changes Deployment shop/web"},
		{"prod/p.yaml", patch("other"), "it is a patch"},
		{"prod/mesh.conf", "trustDomain: b", "kubectl kustomize"},
		{"chart/templates/d.yaml", deploymentManifest("shop/x", "app: x", "{{ .Values.b }}"), "helm template"},
		{"chart/templates/_names.tpl", "b", "helm template"},
		{"chart/values.yaml", "a: c", "helm template"},
		{"chart/charts/dependency.tgz", "a", "is new"},
		{"envs/prod.yaml", "a: c", "values of a Helm chart"},
		{"plain/x.yaml", deploymentManifest("shop/y", "app: y", "${OTHER}"), "placeholder"},
		{"plain/release.yaml", manifest("HelmRelease", "shop/r", "", "spec: {values: {a: c}}"), "HelmRelease shop/r in"},
		{"plain/main.jsonnet", "{}", "another tool"},
		{"a/z.yaml", deploymentManifest("shop/z", "app: z", "other"), "counts only as"},
	} {
		out := says(t, compare+savedTree(t, base, fileTexts{c.name: c.text}), 1, c.want, "!No object", "!No identity").stdout.String()
		if _, unjudged, _ := strings.Cut(out, "Not judged:"); !strings.Contains(unjudged, filepath.FromSlash(c.name)) {
			t.Errorf("%s is not listed as not judged:\n%s", c.name, out)
		}
	}
	patched := compare + savedTree(t, base, fileTexts{"prod/p.yaml": patch("other")})
	says(t, patched+" -o markdown --fail-on loss", 1, "### ambit preview: some changes are not judged", "p.yaml differs")
	says(t, patched+" -o json --fail-on none", 0, `"unjudged"`, "p.yaml differs")
	says(t, patched+" --exclude prod", 0, "!Not judged")
	says(t, compare+savedTree(t, base, fileTexts{"chart/README.md": "b", "notes.txt": "a", "plain/release.yaml": base["plain/release.yaml"] + "# more"})+failOnAll, 0, "No identity would gain or lose access.")
	says(t, "preview --base "+savedTree(t, base, fileTexts{"chart/templates/_more.tpl": "a"})+" --head "+savedTree(t, base), 1, "_more.tpl is gone")

	root := savedTree(t, base)
	can := "can shop/web shop/cart:80 -f " + root
	says(t, can, 0, "no kustomization lists it", "judged without the patches")
	says(t, "can plaintext deployment/shop/web -f "+root, 0)
	says(t, "can plaintext deployment/shop/web -f "+root+" -f "+filepath.Join(root, "base/unlisted.yaml"), 1, "!no kustomization lists it")
	f := startFleet(t, 1, ambientShop)
	says(t, "preview --fail-on unjudged -f "+filepath.Join(root, "base")+" -f "+filepath.Join(root, "prod")+f.flag, 1, "Not judged:", "judged without the patches", "!shop/deny")
}

func TestPreviewCallsNoOutageHarmless(t *testing.T) {
	with := func(old, text string) string {
		if !strings.Contains(smallShop, old) {
			t.Fatalf("there is no %q to replace", old)
		}
		return saved(t, strings.Replace(smallShop, old, text, 1))
	}
	compare := "preview --base " + saved(t, smallShop) + " --head "

	idle := strings.Replace(cartDeployment, "spec: {", "spec: {replicas: 0, ", 1)
	stopped, scaled := with(cartDeployment, idle), with(cartDeployment, idle+manifest("ScaledObject", "shop/s", "", "spec: {scaleTargetRef: {name: cart}}"))
	says(t, compare+stopped+" --fail-on loss", 1, "Service shop/cart has no ready endpoint", "!New findings")
	says(t, "can shop/web shop/cart:80 -f "+stopped, 1, "no ready endpoint")
	says(t, "can shop/web deployment/shop/cart -f "+stopped, 1, "it has 0 replicas")
	says(t, "can shop/web shop/cart:80 -f "+scaled, 0, "scaled up by its ScaledObject")
	says(t, compare+scaled+" --fail-on unjudged", 1, "would have 0 replicas", "!lost")
	says(t, "check "+with(cartDeployment, strings.Replace(idle, "app: cart", "app: crat", 1)), 1, "unmatched-selector")

	says(t, compare+with(ambientShop, "")+" --fail-on unjudged", 1, "Namespace shop would no longer be defined", "!No identity")

	says(t, compare+with(webDeployment, deploymentManifest("shop/web-v2", "app: web", "web2"))+" --fail-on loss", 1, "sa/web (becomes cluster.local/ns/shop/sa/web2)")
	says(t, compare+with(webDeployment, deploymentManifest("shop/web-v2", "app: web", "web"))+failOnAll, 0)
	says(t, compare+with(webDeployment, deploymentManifest("shop/other", "app: other", "other"))+" --fail-on loss", 0)

	for source, status := range map[string]int{
		"principals: ['cluster.local/ns/shop/sa/Web App']": 0, "principals: ['cluster.local/ns/*/sa/job']": 0, "namespaces: [Shop_1]": 0,
		"principals: [cluster.local/ns/shop/sa/job]": 1, "principals: ['*-job']": 1, "namespaces: ['team-*']": 1,
	} {
		says(t, compare+saved(t, smallShop+authorizationManifest("shop/more", "selector: {matchLabels: {app: cart}}, rules: [{from: [{source: {"+source+"}}]}]"))+" --fail-on gain", status)
	}

	says(t, compare+with("targetPort: 8080", "targetPort: 9090")+" --fail-on unjudged", 1, "port 80 would lead to port 9090, which no container")
	says(t, compare+with(cartDeployment, strings.Replace(cartDeployment, "8080", "9090", 1))+" --fail-on unjudged", 1, "port 80 would lead to port 8080")
	says(t, compare+saved(t, strings.ReplaceAll(strings.ReplaceAll(smallShop, "name: http, ", ""), "8080", "9090"))+failOnAll, 0)

	gateway := func(meta string) string {
		return manifest("Gateway", "shop/waypoint", meta, "spec: {gatewayClassName: istio-waypoint, listeners: [{name: mesh, port: 15008, protocol: HBONE}]}")
	}
	const otherAccount = "annotations: {gateway.istio.io/service-account: other}"
	says(t, "preview --fail-on none --base "+saved(t, smallShop+gateway(""))+" --head "+saved(t, smallShop+gateway(otherAccount)), 0, "Gateway shop/waypoint would be changed", "!No object")

	f := startFleet(t, 1, busyShop)
	says(t, "preview --fail-on loss -f "+saved(t, idle)+f.flag, 1, "Service shop/cart has no ready endpoint")
	says(t, "preview --fail-on none -f "+saved(t, gateway(otherAccount))+f.flag, 0, "Gateway shop/waypoint would be changed", "Workloads (1): shop/waypoint")
}

func TestCanFollowsAliases(t *testing.T) {
	alias := func(name, host string) string {
		return manifest("Service", "shop/"+name, "", "spec: {type: ExternalName, externalName: "+host+"}")
	}
	file := saved(t, smallShop+alias("alias", "cart.shop.svc.cluster.local")+alias("far", "example.com")+alias("loop", "loop.shop.svc.cluster.local"))
	for _, name := range []string{"shop/alias", "svc/shop/alias", "alias", "alias.shop.svc"} {
		says(t, "can shop/web "+name+":80 -f "+file, 0, "is an alias of cart.shop.svc.cluster.local")
	}
	says(t, "can plaintext shop/alias:80 -f "+file, 1)
	says(t, "can shop/web shop/far:80 -f "+file, 2, "is an alias of example.com")
	says(t, "can shop/web shop/loop:80 -f "+file, 2, "in a loop")
	says(t, "preview --fail-on unjudged --base "+file+" --head "+saved(t, smallShop+alias("alias", "example.com")), 1, "shop/alias would no longer be an alias of cart.shop")
}

func TestABareNameIsFoundInItsOnlyNamespace(t *testing.T) {
	f := startFleet(t, 1, ambientShop+podManifest("shop/web", "worker", 1, "")+podManifest("shop/web-2", "worker", 2, "")+
		podManifest("shop/twin", "worker", 3, "")+podManifest("old/twin", "worker", 4, "")+authorizationManifest("empty/cart", ""))
	says(t, "explain pod web"+f.flag, 0, "shop/web")
	says(t, "wait ap cart"+f.flag, 0, "empty/cart")
	says(t, "explain pod twin"+f.flag, 2, "several namespaces", "old/twin")
	says(t, "wait pod we"+f.flag, 2, "no namespace has a Pod we")
}
