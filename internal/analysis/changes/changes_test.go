package changes

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

func factOf(t *testing.T, kind fact.Kind, text string) fact.Fact {
	if text == "" {
		return nil
	}
	k := kinds.Named(kind)
	obj := k.New()
	if err := yaml.Unmarshal([]byte("{"+text+"}"), obj); err != nil {
		t.Fatal(err)
	}
	k.Default(obj)
	f, err := k.Fact(fact.Reader{}, obj)
	if err != nil || f == nil {
		t.Fatalf("%s gives %v and %v", text, f, err)
	}
	return f
}

func TestDifferences(t *testing.T) {
	const a, b = "{from: [{source: {namespaces: [a]}}]}", "{to: [{operation: {notPorts: ['1', '2']}}]}"
	const mesh = "metadata: {namespace: istio-system, name: istio}, data: {mesh: '%s'}"
	for _, c := range []struct {
		kind                fact.Kind
		before, after, want string
	}{
		{fact.KindAuthorizationPolicy, "", "spec: {}", "action [] [ALLOW]; rules [] [none, so it allows nothing]"},
		{fact.KindAuthorizationPolicy, "spec: {rules: [" + a + "]}", "spec: {rules: [" + b + ", " + a + "]}", "rules[0].to[0].operation.notPorts [] [1 2]"},
		{fact.KindAuthorizationPolicy, "spec: {rules: [" + a + ", " + b + "]}", "spec: {rules: [" + b + ", " + a + "]}", ""},
		{fact.KindAuthorizationPolicy, "spec: {rules: [" + a + "]}", "spec: {rules: [" + a + ", {}]}", "rules[1] [] [{}, which matches everything]"},
		{fact.KindAuthorizationPolicy, "spec: {rules: [{when: [{key: source.ip, values: [x]}]}]}", "spec: {rules: [{when: [{key: source.ip, notValues: [x]}]}]}",
			"rules[0].when[0].values [x] []; rules[0].when[0].notValues [] [x]"},
		{fact.KindAuthorizationPolicy, "metadata: {annotations: {istio.io/dry-run: 'true'}}", "spec: {selector: {matchLabels: {app: a}}}",
			"selector.matchLabels[app] [] [a]; dryRun [true] [false]"},
		{fact.KindPeerAuthentication, "spec: {mtls: {mode: STRICT}}", "spec: {portLevelMtls: {80: {mode: DISABLE}}}", "mtls.mode [STRICT] [UNSET]; portLevelMtls [] [80=DISABLE]"},
		{fact.KindNamespace, "metadata: {labels: {a: b, c: d}}", "metadata: {labels: {c: d}}", "labels[a] [b] []"},
		{fact.KindService, "spec: {ports: [{port: 80, targetPort: 1}]}", "spec: {ports: [{port: 80, targetPort: 2}]}", "ports[0].targetPort [1] [2]"},
		{fact.KindPod, "status: {podIP: 10.0.0.1}", "status: {podIP: 10.0.0.2}", "ips [10.0.0.1] [10.0.0.2]"},
		{fact.KindMesh, fmt.Sprintf(mesh, "{}"), fmt.Sprintf(mesh, "{trustDomain: example.org, discoverySelectors: [{matchLabels: {a: b}}]}"),
			"trustDomain [cluster.local] [example.org]; discoverySelectors [] [a=b]"},
	} {
		var change ambitv1.Change
		Describe(&change, factOf(t, c.kind, c.before), factOf(t, c.kind, c.after))
		var got []string
		for _, f := range change.GetFields() {
			got = append(got, fmt.Sprint(f.GetPath(), " ", f.GetRemoved(), " ", f.GetAdded()))
		}
		if strings.Join(got, "; ") != c.want {
			t.Errorf("from {%s} to {%s}:\ngot  %s\nwant %s", c.before, c.after, strings.Join(got, "; "), c.want)
		}
	}
}

func TestADifferenceIsBounded(t *testing.T) {
	var rules []fact.Rule
	for i := range 1000 {
		values := slices.Repeat([]string{fmt.Sprint(i, strings.Repeat("x", 1000))}, 10)
		rules = append(rules, fact.Rule{{{{Attribute: fact.SourcePrincipal, Values: values}}}})
	}
	var change ambitv1.Change
	policy := &fact.AuthorizationPolicy{Rules: rules}
	if Describe(&change, nil, policy); !change.GetFieldsCut() || proto.Size(&change) > 2*maxText || Size(policy) < 10<<20*9/10 {
		t.Errorf("a fact of %d bytes gives a change of %d, cut: %t", Size(policy), proto.Size(&change), change.GetFieldsCut())
	}
}

func TestParseTime(t *testing.T) {
	now := time.Date(2026, 3, 1, 0, 30, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"10m": "03-01 00:20", "00:10": "03-01 00:10", "00:35:00": "03-01 00:35", "23:50": "02-28 23:50", "2026-02-01": "02-01 00:00",
		"2026-02-01 14:05": "02-01 14:05", "2026-02-01T14:05:00.5Z": "02-01 15:05", "2026-02-01T14:05Z": "02-01 15:05", "-1m": "", "25:00": "",
	} {
		if got, _, err := ParseTime(text, now); (err != nil) != (want == "") || err == nil && got.In(now.Location()).Format("01-02 15:04") != want {
			t.Errorf("%s: got %v and %v, want %q", text, got, err, want)
		}
	}
}
