package pushgen_test

import (
	"testing"

	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/pushgen"
)

func TestAPolicyForEnvoysFailsClosedOnlyOnceItCoversAnAmbientPod(t *testing.T) {
	for _, spec := range []string{"rules: [{to: [{operation: {methods: [GET]}}]}]", "action: CUSTOM, provider: {name: p}, rules: [{}]"} {
		g := pushgen.New(pushgen.Options{})
		g.Apply(fixture.YAML(t, "{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {name: p, namespace: shop}, spec: {"+spec+"}}"))
		g.Apply(fixture.Set(t, fixture.Pod("shop/db", "n", fixture.IP(1), "app=db")))
		for _, labels := range []string{"", "istio.io/dataplane-mode=ambient"} {
			g.Apply(fixture.Set(t, fixture.Namespace("shop", labels)))
			if got := g.FindingsInEffect(); len(got) != 1 || got[0].Closed != (labels != "") {
				t.Errorf("%s, in a namespace labelled %q: got %+v", spec, labels, got)
			}
		}
	}
}
