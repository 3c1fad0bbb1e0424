package webhook_test

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ambit-mesh/ambit/internal/lab/istiod"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// TestRefusalsAreIstiods sends both webhooks the samples, and seeded variations of the valid ones.
func TestRefusalsAreIstiods(t *testing.T) {
	if os.Getenv(istiod.Env) == "" {
		t.Skipf("%s does not name a pilot-discovery binary to compare with", istiod.Env)
	}
	cluster := kubetest.Start(t)
	cluster.InstallCRDs()
	upstream := must(istiod.Start(cluster.Kubeconfig()))
	defer upstream.Stop()
	if err := upstream.AwaitReady(t.Context()); err != nil {
		t.Fatal(err)
	}

	var objects, valid [][]byte
	for _, s := range samples() {
		if objects = append(objects, s.data); s.says == "ok" {
			valid = append(valid, s.data)
		}
	}
	random := rand.New(rand.NewPCG(1, 0))
	for range 5000 {
		objects = append(objects, vary(random, valid[random.IntN(len(valid))]))
	}
	r, refused := newRig(fact.Reader{MatchIstiod: true}), 0
	for _, data := range objects {
		resp := must(http.Post("http://"+upstream.HTTPAddr()+"/validate", "application/json", bytes.NewReader(reviewOf(data, nil)))) //nolint:bodyclose // it is closed below
		theirs, ours := responseIn(t, must(io.ReadAll(resp.Body))), r.ask(t, "/validate", data, nil)
		if resp.Body.Close(); theirs.Allowed != ours.Allowed {
			t.Errorf("%s\nistiod: %s\n ambit: %s", data, outcome(theirs), outcome(ours))
		} else if !ours.Allowed {
			refused++
		}
	}
	t.Logf("of %d objects, both refuse %d", len(objects), refused)
}

var oddTexts = slices.Concat([]string{"", " ", "a b", "a\n", strings.Repeat("a", 63), strings.Repeat("a", 64), strings.Repeat("a.", 128), strings.Repeat("a", 321)}, strings.Fields(`
	* ** *a a* *a* a*b *. *- *-a *--a *.a *.a. *.1 *a.b a.*.b . .. .a a. a.. a..b ~ - -a a- a--b a_b A.B 1 +1 01 a.1 1.a 1. a.-1 a.1. 65535 65536 -1
	/ a/ /a a/b a/b/c a.b/c A/b a_b/c // /a//b {*} {**} /{*}/ /{*}//a /{**}/a /{**}/{**} /{*}/a_b /{*}/a?b /{*}/é /a{*} {}
	10.0.0.1 010.0.0.1 10.0.0.1/8 10.0.0.0/08 10.0.0.0/ ::1 ::/0 ::ffff:10.0.0.1 fe80::1%a fe80::1%a/64 unix:// unix:/// unix://@ unix:///a unix:///a/ unix://a
	HTTP http2 HTTP_PROXY TLS TCP UDP Mongo HBONE DoubleHBONE NONE STATIC DNS DNS_ROUND_ROBIN DYNAMIC_DNS ALLOW DENY AUDIT CUSTOM
	Service ServiceEntry Gateway GatewayClass core networking.istio.io gateway.networking.k8s.io shop
	source.ip source.namespace source.principal source.serviceAccount source.trustDomain destination.ip destination.port destination.labels[a]
	request.headers request.headers[a request.headers[[] request.headersa[b] request.auth.claims[a][b] request.auth.presenter request.auth.a experimental.envoy.filters.[a]`))

// vary changes one part of an object's spec: a text, a number, a label's name, or a list, which it empties or repeats.
func vary(random *rand.Rand, data []byte) []byte {
	var root map[string]any
	_ = json.Unmarshal(data, &root) // it is a sample
	text := oddTexts[random.IntN(len(oddTexts))]
	var edits []func()
	var walk func(name string, value any, set func(any))
	walk = func(name string, value any, set func(any)) {
		switch v := value.(type) {
		case string:
			edits = append(edits, func() { set(text) }, func() { set(text) }, func() { set(text) })
		case float64:
			edits = append(edits, func() { set([]int{0, 2, 65535, 65536}[random.IntN(4)]) })
		case []any:
			edits = append(edits, func() { set([][]any{{}, slices.Concat(v, v)}[random.IntN(2)]) })
			for i := range v {
				walk("", v[i], func(next any) { v[i] = next })
			}
		case map[string]any:
			if strings.HasSuffix(name, "abels") {
				edits = append(edits, func() { v[text] = "a" })
			}
			for _, key := range slices.Sorted(maps.Keys(v)) {
				edits = append(edits, func() { delete(v, key) })
				walk(key, v[key], func(next any) { v[key] = next })
			}
		}
	}
	if walk("spec", root["spec"], nil); len(edits) > 0 {
		edits[random.IntN(len(edits))]()
	}
	return must(json.Marshal(root))
}
