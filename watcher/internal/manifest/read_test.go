package manifest

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

const (
	policyHead = "apiVersion: security.istio.io/v1\nkind: AuthorizationPolicy\nmetadata:\n  name: p\n"
	policy     = policyHead + "spec:\n  action: DENY\n"
	policyJSON = `{"apiVersion": "security.istio.io/v1", "kind": "AuthorizationPolicy",
	"metadata": {"name": "p", "annotations": {"a": "\ud83d\ude00\/"}}, "spec": {"action": "DENY"}}`
)

func read(text string) ([]fact.Change, error) { return readWith(fact.Reader{}, text) }

// readWith returns the facts and reports that a text puts in force, in key order.
func readWith(reader fact.Reader, text string) ([]fact.Change, error) {
	documents, items, err := Documents("f", strings.NewReader(text), reader)
	for _, d := range documents {
		if !d.Unread {
			items = append(items, d.Item)
		}
	}
	s := store.New(store.Options{Reader: reader})
	s.Put(items...)
	return slices.SortedFunc(slices.Values(s.Facts()), func(a, b fact.Change) int { return a.Key.Compare(b.Key) }), err
}

func mustRead(t *testing.T, text string) []fact.Change {
	t.Helper()
	changes, err := read(text)
	if err != nil {
		t.Fatal(err)
	}
	return changes
}

func core(kind, name, rest string) string {
	return fmt.Sprintf("---\napiVersion: v1\nkind: %s\nmetadata: {name: %s}\n%s\n", kind, name, rest)
}

func item(doc string) string { return "- " + strings.ReplaceAll(doc, "\n", "\n  ") + "\n" }

func forms() map[string]string {
	utf16 := func(order unicode.Endianness) string {
		text, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(policy, "\n", "\r\n"))
		return text
	}
	return map[string]string{
		"BOM and CRLF":          "\ufeff" + strings.ReplaceAll(policy, "\n", "\r\n"),
		"joined with cat":       "\ufeff# a\n\ufeff---\n" + policy,
		"UTF-16LE":              utf16(unicode.LittleEndian),
		"UTF-16BE":              utf16(unicode.BigEndian),
		"CR":                    strings.ReplaceAll("---\n{apiVersion: apps/v1, kind: Deployment}\n---\n"+policy, "\n", "\r"),
		"JSON that is not YAML": "\t" + strings.Replace(policyJSON, `\/`, "\x7f\u0085\u0090\u2028", 1),
		"new value in a status": policyHead + "spec: {action: DENY}\nstatus: {validationMessages: [{level: Novel}]}",
		"empty documents":       "---\n# none\n--- # x\n" + policy + "...\n---\nnull\n---",
		"JSON":                  policyJSON,
		"JSON stream":           `{"apiVersion":"apps/v1","kind":"Deployment"}` + policyJSON,
		"JSON array":            "[" + policyJSON + "]",
		"flow YAML":             "{apiVersion: security.istio.io/v1beta1, kind: AuthorizationPolicy, metadata: {name: p}, spec: {action: DENY}}",
		"List":                  "apiVersion: v1\nitems:\n" + item(policy) + "kind: List\n",
		"typed list":            "apiVersion: security.istio.io/v1\nkind: AuthorizationPolicyList\nitems: [{metadata: {name: p}, spec: {action: DENY}}]",
		"merge keys":            policyHead + "  annotations: &a {action: DENY}\nspec: {<<: [*a, {action: ALLOW}]}",
		"other projects": policy + "---\n{apiVersion: networking.istio.io/v1, kind: Gateway, metadata: {name: g}}\n" +
			"---\n{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: s}}\n" +
			"---\n{apiVersion: policy.linkerd.io/v1alpha1, kind: AuthorizationPolicy, metadata: {name: l}}\n" +
			"---\n{apiVersion: example.com/v1, kind: AllowList, metadata: {name: l}, items: {a: b}}\n" +
			"---\n{apiVersion: example.com/v1, kind: Stock, metadata: {name: s}, items: [{apiVersion: v1, kind: Pod}]}\n" +
			"---\n{apiVersion: v2, name: chart}\n" + core("ConfigMap", "other", "data: {a: b}"),
	}
}

func TestFormsOfOneObject(t *testing.T) {
	want := []fact.Change{{
		Key:  fact.Key{Kind: fact.KindAuthorizationPolicy, Namespace: "default", Name: "p"},
		Fact: &fact.AuthorizationPolicy{Action: fact.Deny},
	}}
	for name, text := range forms() {
		if got, err := read(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v, %v; want %v", name, got, err, want)
		}
	}
}

func faults() map[string]string {
	bomb := "a0: &a0 [x, x]\n"
	for i := range 60 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	return map[string]string{
		policyHead + "spec:\n  action: DENNY":                             `f:6: .*spec.action must be one of .*"DENNY"`,
		policyHead + "  labels: {v: 1}":                                   `f:5: .*metadata.labels.v must be a string`,
		policyHead + "  labels: {v: yes}":                                 `f:5: .*not a boolean`,
		policyHead + "spec:\n  rules:\n  -":                               `f:7: .*spec.rules\[0\] has no value`,
		policyHead + "spec:\n  action: 1":                                 `f:6: .*spec.action must be one of`,
		policy + "  rules: [{to: [{operation: {ports: [80]}}]}]":          `f:7: .*operation.ports\[0\] must be a string, not a number; write it in quotes`,
		policyHead + "  creationTimestamp: soon":                          `f:5: .*metadata.creationTimestamp is invalid`,
		policyHead + "  namespace: {{ .ns }}":                             `f:5: .*template`,
		policy + "  <<: {action: ALLOW}":                                  `f:6: .*spec.action is given again at line 7`,
		policy + "...\n" + policy:                                         `f:8: invalid YAML`,
		policy + "--- {}\n":                                               `f:7: .*only a comment`,
		policy + "\x00":                                                   `f:7: .*control character`,
		"\ufeff" + policy + "# \xff":                                      `f:7: .*UTF-8`,
		"{a: b} {a: b}":                                                   `f:1: invalid YAML`,
		"{\"a\": 1}\n{\"a\": 1,\n\"b\" \"c\"\n}":                          `f:3: invalid JSON`,
		"---\n---\n\n---\n# c\n---\n---\n" + policyHead + "spec: 1":       `f:12: .*spec must be a mapping`,
		core("Service", "s", "spec:\n  ports:\n  - port: 1\n  - port: x"): `f:8: .*spec.ports\[1\].port must be a number, not a string`,
		"# c\n---\n" + policy + " rules: []\n":                            `f:9: invalid YAML`,
		policyHead + "spec: *gone":                                        `f:5: .*unknown anchor`,
		policyHead + "# \xff":                                             `f:5: .*UTF-8`,
		"{\n\"a\": 1,\n\"b\" \"c\"\n}":                                    `f:3: invalid JSON`,
		strings.Replace(policy, "Policy", "Polcy", 1):                     `f:1: .*did you mean AuthorizationPolicy`,
		strings.Replace(policy, "security", "securixy", 1):                `f:1: .*use security.istio.io/v1`,
		strings.Replace(policy, "security", "networking", 1):              `f:1: .*use security.istio.io/v1`,
		strings.Replace(policy, "/v1", "/v2", 1):                          `f:1: .*use security.istio.io/v1`,
		strings.Replace(policy, "apiVersion", "apiversion", 1):            `f:1: .*no apiVersion`,
		strings.Replace(policy, "kind", "Kind", 1):                        `f:1: .*no kind`,
		strings.Replace(policy, "name", "nxme", 1):                        `f:1: .*no metadata.name`,
		"apiVersion: v1\nitems:\n" + item(policy):                         `f:1: .*no "kind: List"`,
		core("Service", "s", "spec: {clusterIP: x}"):                      `f:2: .*not an IP`,
		core("Service", "s", "spec: {ports: [{protocol: tcp}]}"):          `f:5: .*one of TCP`,
		core("Ｐｏｄ", "p", ""):                                              `f:2: .*has a character`,
		"replicas: 2":                                                     `f:1: .*not a Kubernetes object`,
		"a: &a [*a]":                                                      `f:1: .*nesting`,
		strings.Repeat("[", 300) + strings.Repeat("]", 300) + "\n":        `f:1: .*nesting`,
		strings.Repeat("[", 9) + policyJSON + strings.Repeat("]", 9):      `f:1: .*nested deeper than the limit of 8`,
		bomb: `f:\d+: aliases expand`,
	}
}

func TestErrorsNameLineAndCause(t *testing.T) {
	cases := faults()
	cases["a: "+strings.Repeat("x", maxObjectSize)] = `f:1: .*limit of 8 MiB`
	cases[policy+"  rules: [{from: [{source: {principal: [a]}}]}]"] = `f:7: .*spec.rules\[0\].from\[0\].source.principal is an unknown field.*"principals"`
	cases[policy+"  action: ALLOW"] = `f:6: .*again at line 7`
	cases[policy+"apiVersion: apps/v1\nkind: Deployment"] = `f:1: .*again at line 7.*"---"`
	cases[policy+"  rules:\n  - from:"] = `f:8: .*from has no value`
	for _, unset := range []string{"", " null", " ~"} {
		cases[policyHead+"spec:\n  action:"+unset] = `f:6: .*spec.action has no value`
		cases[policyHead+"  namespace:"+unset] = `f:5: .*metadata.namespace has no value`
	}
	cases[policyHead+`  namespace: ""`] = `f:5: .*metadata.namespace has no value`
	cases[strings.Replace(policyJSON, `"DENY"`, "null", 1)] = `f:2: .*spec.action has no value`
	cases[strings.Replace(policyJSON, `"DENY"`, `"DENY", "action": "ALLOW"`, 1)] = `f:2: .*spec.action is given again`
	const peer = "apiVersion: security.istio.io/v1\nkind: PeerAuthentication\nmetadata: {name: p}\nspec:\n  portLevelMtls:\n    "
	cases[peer+"http: {}"] = `f:6: .*spec.portLevelMtls.http is invalid`
	cases[peer+"70000: {}"] = `f:1: .*port 70000 is outside`
	cases[peer+"80: {mode: STRIKT}"] = `f:6: .*must be one of`
	const entry = "apiVersion: networking.istio.io/v1\nmetadata: {name: e}\nkind: "
	const badPort = `f:\d: .*port (70000|-1) is outside`
	cases[entry+"ServiceEntry"] = `f:1: .*at least one host`
	cases[entry+"ServiceEntry\nspec: {hosts: [a], ports: [{number: 70000}]}"] = badPort
	cases[entry+"ServiceEntry\nspec: {hosts: [a], endpoints: [{ports: {a: 70000}}]}"] = badPort
	cases[entry+"WorkloadEntry\nspec: {ports: {a: 70000}}"] = badPort
	cases[core("Pod", "p", "spec: {containers: [{ports: [{containerPort: -1}]}]}")] = badPort
	for _, level := range []string{"[", "- ", `{"a":`} {
		cases[strings.Repeat(level, 20_000)] = `f:1: .*max depth`
	}
	for text, want := range cases {
		if _, err := read(text); err == nil || !regexp.MustCompile("^"+want).MatchString(err.Error()) {
			t.Errorf("%.200q: got %v, want %s", text, err, want)
		}
	}
}

func TestSlipsAreNamedAtTheirLine(t *testing.T) {
	const (
		tab, fence, noBreak = "indented with a tab", "Markdown code fence", `no-break space \(U\+00A0\)`
		// These are all meant.
		script = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: c\ndata:\n  a: |\n    ```\n    \tb\u00a0c\n    ```\n"
	)
	for text, want := range map[string]string{
		policyHead + "spec:\n\taction: DENY\n":                          "6: .*" + tab,
		policy + "\n# c\n\trules: []\n":                                 "9: .*" + tab,
		policy + "  \trules: []\n":                                      "7: .*" + tab,
		policy + "  rules:\n  -\tto: []\n":                              "8: .*" + tab,
		strings.ReplaceAll(policy, "  ", "\t"):                          "4: .*" + tab,
		"```yaml\n" + policy + "```\n":                                  "1: .*" + fence,
		"~~~\n" + policy + "~~~\n":                                      "1: .*" + fence,
		"```\n---\n" + policy:                                           "1: .*" + fence,
		"```json\n" + policyJSON + "\n```":                              "1: .*" + fence,
		policy + "```":                                                  "7: .*" + fence,
		policyHead + "spec:\n  action:\u00a0DENY\n\n  rules: []\n":      "6: .*" + noBreak,
		policy + "  rules:\u00a0[]\n":                                   "7: .*" + noBreak,
		policyHead + "spec:\n  action:\u00a0DENY\n":                     "6: .*" + noBreak,
		policyHead + "spec:\n\u00a0\u00a0action: DENY\n":                "6: .*" + noBreak,
		policyHead + "spec:\n  action: DENY\u00a0\n":                    "6: .*" + noBreak,
		"# a\u00a0b\n" + strings.ReplaceAll(policy, " ", "\u00a0"):      "2: .*" + noBreak,
		strings.Replace(policyJSON, `"spec": `, "\"spec\":\u00a0", 1):   "2: invalid JSON: .*" + noBreak,
		policyHead + "spec:\n  action:\u3000DENY\n":                     `6: .*unusual space \(U\+3000\)`,
		policyHead + "spec:\n  \u200baction: DENY\n":                    `6: .*zero-width space`,
		script + "  d:\u00a0e\n  f: g\n":                                "10: .*" + noBreak,
		script + "---\n" + policyHead + "spec:\n\taction: DENY\n":       "16: .*" + tab,
		script + "  d: *gone\n":                                         "10: .*unknown anchor",
		policyHead + "  annotations: {a: b\u00a0c}\nspec: {action: NO}": "6: .*must be one of",
	} {
		if _, err := read(text); err == nil || !regexp.MustCompile("^f:"+want).MatchString(err.Error()) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
	mustRead(t, script)
}

func TestFindings(t *testing.T) {
	const vip = "spec: {clusterIP: 10.0.0.1}"
	twin := "---\n{apiVersion: v1, kind: Pod, metadata: {name: %s, uid: u}}\n"
	for text, want := range map[string]string{
		core("Pod", "p", "status: {podIp: 10.0.0.1}"):         `unknown-field .* f:5: .*"podIP"`,
		core("Service", "a", vip) + core("Service", "b", vip): `duplicate-object .*"10.0.0.1" .*default/a .*default/b`,
		policyHead: `unknown-field .* f:1: "spec" is missing`,
		core("Pod", "p", "spec: {novelty: 1, nodeNme: a}\nx: 1"):                                                                 `^\[[^\n]* f:5: "spec.nodeNme" is unknown.*"nodeName".* f:6: "x" is unknown`,
		"{apiVersion: networking.istio.io/v1, kind: WorkloadEntry, metadata: {name: e},\nspec: {novelty: 1, labels: {a: null}}}": `unknown-field .* f:2: "spec.novelty"`,
		policy + "---\n" + policy:        `duplicate-object .* f:1 and f:8`,
		fmt.Sprintf(twin+twin, "a", "b"): `duplicate-object .*default/a .*default/b`,
		core("ConfigMap", "istio, namespace: istio-system", "data: {mesh: '['}"):     `invalid-object ConfigMap`,
		core("Secret", `s, labels: {istio/multiCluster: "true"}`, "data: {a: hush}"): `remote-cluster Secret default/s`,
	} {
		got := ""
		for _, c := range mustRead(t, text) {
			if report, ok := c.Fact.(*fact.Report); ok {
				got += fmt.Sprint(report.Findings)
			}
		}
		if !regexp.MustCompile(want).MatchString(got) || strings.Contains(got, "hush") {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func TestDefaults(t *testing.T) {
	for spec, want := range map[string]string{
		"":                                  "[IPv4]",
		"clusterIP: 'fd00::1'":              "[IPv6]",
		"clusterIPs: ['fd00::1', 10.0.0.1]": "[IPv6 IPv4]",
		"clusterIP: None":                   "[IPv4 IPv6]",
		"clusterIP: None, selector: {a: b}": "[IPv4]",
		"clusterIP: None, ipFamilyPolicy: SingleStack": "[IPv4]",
	} {
		s := mustRead(t, core("Service", "s", "spec: {ports: [{port: 80}], "+spec+"}"))[0].Fact.(*fact.Service)
		if fmt.Sprint(s.Families) != want || s.Ports[0] != (fact.ServicePort{Number: 80, Target: 80, Transport: "TCP"}) {
			t.Errorf("%s: got %+v, want families %s and a TCP port to 80", spec, s, want)
		}
	}
	got := mustRead(t, core("Namespace", "a, namespace: b", "")+
		core("Pod", "p", "spec: {serviceAccount: sa, containers: [{ports: [{name: web, containerPort: 80}]}]}"))
	if got[0].Key.Namespace != "" || got[0].Fact.(*fact.Namespace).Labels.Get("kubernetes.io/metadata.name") != "a" {
		t.Errorf("namespace: got %v", got[0])
	}
	if pod := got[1].Fact.(*fact.Pod); pod.ServiceAccount != "sa" || len(pod.Ports) != 1 || len(pod.UID) != 36 {
		t.Errorf("pod: got %+v", pod)
	}
}

func TestEmptySelectorsStayDistinct(t *testing.T) {
	for text, want := range map[string]fact.Selector{
		"{}": {Present: true}, "{matchLabels: {}}": {Present: true, HasLabels: true},
	} {
		if got := mustRead(t, policy+"  selector: "+text)[0].Fact.(*fact.AuthorizationPolicy).Selector; got != want {
			t.Errorf("selector: %s: got %+v, want %+v", text, got, want)
		}
	}
}

func TestInspectingListsEveryRefusedKeyInOrder(t *testing.T) {
	text := policy + "  selector: {matchLabels: {a: null}}\n  rules:\n  - to: [{operation: {port: []}}]\n    form: []\n  action: ALLOW"
	c, err := (&parser{name: "f", inspect: true}).parse([]byte(text), true)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, f := range c.findings {
		got = append(got, fmt.Sprint(strings.Fields(f.Effect)[:2], f.Closed))
	}
	want := []string{
		`[f:6: "spec.action"] true`, `[f:7: "spec.selector.matchLabels.a"] true`,
		`[f:9: "spec.rules[0].to[0].operation.port"] true`, `[f:10: "spec.rules[0].form"] true`,
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestANullInAPolicyIsUnsetWhenMatchingIstiod(t *testing.T) {
	got, err := readWith(fact.Reader{MatchIstiod: true}, policy+"  selector: null")
	if err != nil || len(got) != 1 || got[0].Fact.(*fact.AuthorizationPolicy).Selector.Present {
		t.Errorf("got %v, %v; want a policy with no selector", got, err)
	}
}

func TestListsLargerThanAnObjectMayBe(t *testing.T) {
	const pods = 90
	var asYAML, asJSON []string
	for i := range pods {
		pod := fmt.Sprintf(`{"metadata": {"name": "p%d", "annotations": {"a": %q}}}`, i, strings.Repeat("x", 100_000))
		asYAML, asJSON = append(asYAML, "- "+pod+"\n"), append(asJSON, "\n"+pod)
	}
	for _, text := range []string{
		"items:\n" + strings.Join(asYAML, "") + "kind: PodList\napiVersion: v1\n",
		`{"apiVersion": "v1", "items": [` + strings.Join(asJSON, ",") + `], "kind": "PodList"}`,
	} {
		if got := mustRead(t, text); len(got) != pods {
			t.Errorf("got %d changes, want %d", len(got), pods)
		}
		if _, err := read(strings.Replace(text, `"p7"`, "7", 1)); err == nil || !strings.HasPrefix(err.Error(), "f:9: ") {
			t.Errorf("got %v, want an error at line 9", err)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, text := range forms() {
		f.Add(text)
	}
	for text, want := range faults() {
		if !strings.Contains(want, "aliases") { // too slow to mutate
			f.Add(text)
		}
	}
	located := regexp.MustCompile(`^f:[1-9]\d*: `)
	f.Fuzz(func(t *testing.T, text string) {
		first, err := read(text)
		if err != nil && !located.MatchString(err.Error()) {
			t.Fatalf("the error has no line: %v", err)
		}
		if second, _ := read(text); !reflect.DeepEqual(first, second) {
			t.Fatalf("two reads differ: %v and %v", first, second)
		}
	})
}
