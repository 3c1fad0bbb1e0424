package input

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ambit-mesh/ambit/internal/lab/apiserver"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const blockAllow = `apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  name: p
  namespace: shop
spec:
  rules:
  - from:
    - source:
        namespaces:
        - shop
`

func write(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
}

func TestATypoInAFileLetsNobodyIn(t *testing.T) {
	edit := func(from, to string) string { return "---\n" + strings.Replace(blockAllow, from, to, 1) }
	good, kept := want{"shop/db": "shop"}, want{"shop/db": "shop", "findings": "unreadable-file!"}
	s := files(t)
	s.set(t, edit("", ""))
	r := s.launch(t, fact.Reader{})
	for text, cause := range map[string]string{
		edit("from", "form"):                                                  `"from"`,
		edit("  rules:", "  Action: DENY\n  rules:"):                          `"action"`,
		edit("namespace:", "namepsace:"):                                      `"namespace"`,
		edit("  namespace: shop\nspec:", "spec:\n  namespace: shop"):          "spec.namespace is an unknown field",
		edit("namespace: shop", "namespace:"):                                 "has no value",
		edit("  rules:", "  action: null\n  rules:"):                          "has no value",
		edit("spec:", "spec: {}\nspec:"):                                      "given again",
		edit("        - shop\n", ""):                                          "has no value",
		edit("", "") + "apiVersion: apps/v1\nkind: Deployment\n":              `put "---"`,
		peer("namespace: shop, name: p", "mTLS: {mode: STRICT}"):              `"mtls"`,
		object("v1", "Namespace", "name: a, lables: {a: b}", ""):              `"labels"`,
		object("v1", "Service", "name: a, istio.io/use-waypoint: w", ""):      "unknown field",
		object("v1", "ConfigMap", "name: istio, namepsace: istio-system", ""): `"namespace"`,
	} {
		t.Log(text)
		s.set(t, edit("", ""))
		r.expect(good)
		s.set(t, text)
		r.expect(kept)
		if _, err := s.open(fact.Reader{}); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("a replica that starts got %v, want %s", err, cause)
		}
	}
}

func TestPoliciesReadAsToolsPrintThem(t *testing.T) {
	s := files(t)
	s.set(t, "---\n# Source: chart/templates/p.yaml\n"+strings.Replace(blockAllow, "spec:\n", `  annotations:
  creationTimestamp: null
  generation: 2
  labels: {app: a, app: a}
  managedFields:
  - {apiVersion: security.istio.io/v1, fieldsType: FieldsV1, fieldsV1: {"f:spec": {.: {}}}, manager: helm, operation: Update, time: "2026-01-02T03:04:05Z"}
  resourceVersion: "7"
status:
  conditions: [{type: ZtunnelAccepted, status: "True", observedGeneration: "2", lastTransitionTime: "2026-01-02T03:04:05.5Z", novel: 1}]
spec:
`, 1))
	s.launch(t, fact.Reader{}).expect(want{"shop/db": "shop", "findings": "unknown-field"}) // the repeated label
}

func TestACutOrAbsentFileKeepsItsPolicies(t *testing.T) {
	s := source{path: t.TempDir()}
	folder, away := filepath.Join(s.path, "policies"), filepath.Join(t.TempDir(), "away")
	file := filepath.Join(folder, "p.yaml")
	spare := object("v1", "Pod", "namespace: bank, name: spare", "status: {phase: Running, podIP: 10.244.0.9}")
	write(t, filepath.Join(s.path, "base.yaml"), base)
	write(t, file, blockAllow)
	write(t, filepath.Join(folder, "spare.yaml"), spare)
	r := s.launch(t, fact.Reader{})
	good := want{"shop/db": "shop", "bank/spare": everyone}
	r.expect(good)

	upTo := func(end string) string { return blockAllow[:strings.Index(blockAllow, end)+len(end)] }
	for _, text := range []string{"", "# generated\n", upTo("name: p\n"), upTo("- from:")} {
		t.Logf("%q", text)
		write(t, file, text)
		r.expect(want{"shop/db": "shop", "findings": "unreadable-file!"})
		write(t, file, blockAllow)
		r.expect(good)
	}

	// The pod's removal shows that the folder's absence has been seen.
	must(t, os.Rename(folder, away))
	r.expect(want{"shop/db": "shop", "bank/spare": "no workload"})
	must(t, os.Rename(away, folder))
	r.expect(good)
	must(t, os.Remove(file))
	r.expect(want{"shop/db": everyone})

	write(t, file, "")
	s.launch(t, fact.Reader{}).expect(want{"findings": "unreadable-file"})
}

// laxCluster takes any spec, as one with a newer CRD takes some that ambit does not know.
func laxCluster(t *testing.T) source {
	crds, err := apiserver.CRDs()
	must(t, err)
	for _, crd := range crds {
		versions, _, _ := unstructured.NestedSlice(crd.Object, "spec", "versions")
		for _, v := range versions {
			v.(map[string]any)["schema"] = map[string]any{"openAPIV3Schema": map[string]any{"type": "object", "x-kubernetes-preserve-unknown-fields": true}}
		}
		must(t, unstructured.SetNestedSlice(crd.Object, versions, "spec", "versions"))
	}
	c := kubetest.Start(t)
	c.InstallCRDs(crds...)
	return source{cluster: c, config: c.Config()}
}

func TestAnUnreadablePolicyInAClusterClosesItsOwnScope(t *testing.T) {
	const meta, novelRule = "namespace: shop, name: p", `{from: [{source: {novel: [a]}}]}`
	s := laxCluster(t)
	for _, c := range []struct{ state, db, web string }{
		{authorization(meta, onDB+"action: REJECT"), "nobody", everyone},
		{authorization(meta, onDB+"action: 9"), "nobody", everyone},
		{authorization(meta, onDB+"Action: DENY, "+allowGuest), "nobody", everyone},
		{authorization(meta, onDB+"action: DENY, rules: ["+novelRule+"]"), "nobody", everyone},
		{authorization(meta, onDB+"action: DENY, rules: [{from: [{source: {namespaces: [guest], novel: [a]}}]}]"), "shop plaintext", everyone},
		{authorization(meta, onDB+"novel: 1, "+denyGuest), "shop plaintext", everyone},
		{authorization(meta, onDB+"action: DENY, rulez: [{}]"), "nobody", everyone},
		{authorization(meta, onDB+"rules: ["+novelRule+", {from: [{source: {namespaces: [shop]}}]}]"), "shop", everyone},
		{authorization(meta, "selector: {matchLabels: [db]}, "+denyGuest), "shop plaintext", "shop plaintext"},
		{authorization(meta, "selector: {matchLabels: {app: db}, novel: 1}, rules: [{}]"), "nobody", everyone},
		{authorization(meta, "targetRefs: [{kind: Service, name: db}], action: REJECT"), everyone, everyone},
		{peer(meta, onDB+"mtls: {mode: STRICTER}"), "shop guest", everyone},
		{peer(meta, "mTLS: {mode: STRICT}"), "shop guest", "shop guest"},
		{peer(meta, onDB+`mtls: {mode: STRICT}, portLevelMtls: {"70000": {mode: DISABLE}}`), "shop guest", everyone},
	} {
		t.Log(c.state)
		s.set(t, c.state)
		r := s.launch(t, fact.Reader{})
		r.expect(want{"shop/db": c.db, "shop/web": c.web, "bank/vault": everyone, "findings": "invalid-object!"})
		s.set(t, "")
		r.expect(want{"shop/db": everyone})
		r.Stop()
	}

	s.set(t, authorization(meta, allowShop))
	r := s.launch(t, fact.Reader{})
	r.expect(want{"shop/db": "shop"})
	s.set(t, authorization(meta, "rules: ["+novelRule+"]"))
	r.expect(want{"shop/db": "shop", "findings": "invalid-object!"})
	s.set(t, authorization(meta, "novel: 1, "+allowGuest))
	s.launch(t, fact.Reader{MatchIstiod: true}).expect(want{"shop/db": "guest", "findings": "unknown-field"})

	s.set(t, object("networking.istio.io/v1", "ServiceEntry", "namespace: shop, name: e, labels: {istio.io/use-waypoint: w}",
		"spec: {hosts: [a.example], addresses: [192.0.2.1], ports: [{number: 80, name: a}], resolution: NOVEL, endpoints: [{address: 192.0.2.2}]}"))
	r = s.launch(t, fact.Reader{})
	r.expect(want{"findings": "invalid-object!"})
	if p := xdstest.Connect(t, r.XDSAddr(), ""); len(p.Services["shop/a.example"].GetAddresses()) != 1 || len(p.Workloads) != 3 {
		t.Errorf("got %v and %d workloads; want the entry's address, with no endpoint", p.Services["shop/a.example"], len(p.Workloads))
	}
}
