package webhook_test

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/ambit-mesh/ambit/internal/replica/webhook"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

type sample struct {
	says string
	data []byte
}

func samples() (all []sample) {
	for line := range strings.Lines(string(must(os.ReadFile("testdata/objects.txt")))) {
		if columns := append(strings.Split(strings.TrimSpace(line), " | "), ""); line[0] != '#' {
			all = append(all, sample{columns[1], object(columns[0], columns[3], columns[2])})
		}
	}
	return all
}

func TestInvalidObjectsAreRefused(t *testing.T) {
	r := newRig(fact.Reader{})
	for _, r.ready = range []bool{true, false} {
		for _, s := range samples() {
			if a := r.ask(t, "/validate", s.data, nil); a.Allowed != (s.says == "ok") || !a.Allowed && !strings.Contains(a.Result.Message, s.says) {
				t.Errorf("%s\n got %s\nwant %s", s.data, outcome(a), s.says)
			}
		}
	}
}

func TestValidate(t *testing.T) {
	canary := fixture.Service("istio-system/istiod-canary", "10.96.0.9", "")
	canary.Labels = map[string]string{fact.LabelRevision: "canary"}
	pod := fixture.Pod("shop/web", "n1", "10.0.0.1", "app=web")
	strict, lax := newRig(fact.Reader{}, pod, canary), newRig(fact.Reader{MatchIstiod: true}, pod)
	unready := newRig(fact.Reader{})
	unready.ready = false

	policy := func(metadata, spec string) []byte { return object("AuthorizationPolicy", metadata, spec) }
	const methods, noRules, unknown = "{to: [{operation: {methods: [GET]}}]}, ", "{action: DENY}", "{rules: [{form: []}]}"
	large := "{hosts: ["
	for i := range 200 {
		large += fmt.Sprintf("h%d.example.com, ", i)
	}
	large += "]}"
	for _, c := range []struct {
		name      string
		rig       *rig
		data, old []byte
		want      string
	}{
		{"a good policy", strict, policy("", "{selector: {matchLabels: {app: web}}}"), nil, "^ok$"},
		{"no pod", strict, policy("", "{selector: {matchLabels: {app: wbe}}}"), nil, `^warned: AuthorizationPolicy shop/a \(unmatched-selector\): Its selector matches no pod.*app=wbe.* Fix: `},
		{"methods", strict, policy("", "{rules: ["+methods+"]}"), nil, "^warned: .*uses methods, which ztunnel cannot check"},
		{"many findings", strict, policy("", "{rules: ["+strings.Repeat(methods, 40)+"]}"), nil, `(?s)^warned: .{1000}.*\nAuthorizationPolicy shop/a has \d+ more findings[^\n]*$`},
		{"a control character", strict, policy("", `{selector: {matchLabels: {app: "a\nb"}}}`), nil, `^warned: [^\n]*\n[^\n]*$`},
		{"an unknown field", strict, policy("", unknown), nil, `^refused: .*ambit cannot read it: .*"form"`},
		{"an unknown field, as istiod reads it", lax, policy("", unknown), nil, `^warned: .*\(unknown-field\)`},
		{"a wrong type", lax, object("ServiceEntry", "", "{hosts: 3}"), nil, "^refused: .*ambit cannot read it"},
		{"too large", strict, object("ServiceEntry", "", large), nil, `^refused: ServiceEntry shop/a is too large\. .*\(200 hosts\).*--object-budget-mib\.$`},
		{"stored too large", strict, object("ServiceEntry", "labels: {a: b}", large), object("ServiceEntry", "", large), `^warned: .*\(over-budget\)`},
		{"an edit that breaks it", strict, policy("", noRules), policy("", "{}"), "^refused: "},
		{"an edit that leaves it broken", strict, policy("", "{action: DENY, selector: {}}"), policy("", noRules), "^refused: "},
		{"stored invalid", strict, policy("", noRules), policy("finalizers: [a]", noRules), "^ok$"},
		{"stored unreadable", strict, policy("", unknown), policy("finalizers: [a]", unknown), "^ok$"},
		{"only a bad annotation", strict, policy("annotations: {istio.io/dry-run: maybe}", noRules), policy("", noRules), "^refused: [^;]*dry-run[^;]*$"},
		{"another revision's", strict, policy("labels: {istio.io/rev: canary}", unknown), nil, "^ok$"},
		{"no revision's", strict, policy("labels: {istio.io/rev: canray}", "{}"), nil, `^warned: .*\(unknown-revision\)`},
		{"no revision's, and invalid", strict, policy("labels: {istio.io/rev: canray}", noRules), nil, "^refused: "},
		{"another kind", strict, object("Service", "", "{ports: 3}"), nil, "^ok$"},
		{"not ready", unready, policy("", "{selector: {matchLabels: {app: web}}}"), nil, "^ok$"},
	} {
		if got := outcome(c.rig.ask(t, "/validate", c.data, c.old)); !regexp.MustCompile(c.want).MatchString(got) || len(got) > 4096 {
			t.Errorf("%s:\n got %s\nwant %s", c.name, got, c.want)
		}
	}
	if got, want := lax.Stats(), (webhook.Stats{webhook.Warned: 1, webhook.Refused: 1}); got != want {
		t.Errorf("the counts are %v, want %v", got, want)
	}
}

func TestWhatIsNoReviewGetsAnError(t *testing.T) {
	r := newRig(fact.Reader{})
	for _, path := range []string{"/validate", "/pods"} {
		for _, body := range []string{"", "null", "[]", "{", `{"request": {}}`, `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}`} {
			if out := r.post(path, []byte(body)); out.Code != http.StatusBadRequest || !strings.Contains(out.Body.String(), "not an AdmissionReview") {
				t.Errorf("%s of %q: %d %s", path, body, out.Code, out.Body)
			}
		}
	}
}

func FuzzReview(f *testing.F) {
	for _, s := range samples() {
		f.Add(reviewOf(s.data, nil))
	}
	f.Add(reviewOf(object("Pod", "", "{hostNetwork: true}"), nil))
	f.Add(reviewOf(object("CronJob", "", "{jobTemplate: {spec: {template: {}}}}"), nil))
	r := newRig(fact.Reader{}, fixture.Namespace("shop", guarded), fixture.Pod("shop/web", "n1", "10.0.0.1", "app=web"))
	f.Fuzz(func(t *testing.T, body []byte) {
		if out := r.post("/validate", body); out.Code != http.StatusOK && out.Code != http.StatusBadRequest {
			t.Errorf("/validate: %d %s", out.Code, out.Body)
		}
		if out := r.post("/pods", body); out.Code == http.StatusOK && !strings.Contains(out.Body.String(), `"allowed":true`) {
			t.Errorf("/pods: %s", out.Body)
		}
	})
}
