package pushgen_test

import (
	"strings"
	"testing"

	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/pushgen/enroll"
)

func TestACapturedPodThatAmbitWouldReleaseIsReported(t *testing.T) {
	const captured = "annotations: {ambient.istio.io/redirection: enabled}"
	mode := func(value string) string { return "labels: {istio.io/dataplane-mode: " + value + "}" }
	shop := func(metadata string) string { return doc("Namespace shop", metadata, "") }
	for name, c := range map[string]struct {
		pod, namespace string
		excluded       []string
		wantFix        string // empty for no finding
	}{
		"chosen by another label":  {captured, shop("labels: {mesh: here}"), nil, "label the pod or its namespace"},
		"in a bare namespace":      {captured, shop(""), nil, "label the pod or its namespace"},
		"in an excluded namespace": {captured, shop(mode("ambient")), []string{"shop"}, "excluded"},
		"enrolled":                 {captured, shop(mode("ambient")), nil, ""},
		"never captured":           {"", shop(""), nil, ""},
		"the pod opts out":         {captured + ", " + mode("none"), shop(mode("ambient")), nil, ""},
		"the namespace opts out":   {captured, shop(mode("none")), nil, ""},
		"in an unknown namespace":  {captured, "", nil, ""},
	} {
		g := pushgen.New(pushgen.Options{CheckTakeover: true, Enrollment: enroll.Config{ExcludeNamespaces: c.excluded}})
		g.Apply(fixture.YAML(t, podDoc(c.pod)))
		if c.namespace != "" {
			g.Apply(fixture.YAML(t, c.namespace))
		}
		got := g.Findings()
		if c.wantFix == "" && len(got) > 0 ||
			c.wantFix != "" && (len(got) != 1 || got[0].Code != "captured-not-enrolled" || !strings.Contains(got[0].Fix, c.wantFix)) {
			t.Errorf("%s: got %+v, want a fix that says %q", name, got, c.wantFix)
		}
	}
}
