package pushgen_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/ambit-mesh/ambit/internal/testkit/clustergen"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/pushgen/enroll"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// A trial sees an excerpt of the mesh, and must find what applying the object to the whole does.
func TestATrialFindsWhatApplyingDoes(t *testing.T) {
	codes := map[string]bool{}
	for seed := range uint64(20) {
		cluster := clustergen.New(seed)
		g := pushgen.New(pushgen.Options{MatchIstiod: seed%4 == 0, Enrollment: enroll.DefaultConfig()})
		g.Apply(nil)
		for step := range 200 {
			for _, c := range cluster.Step() {
				change := fixture.Delete(c.Object)[0]
				if !c.Deleted {
					change.Fact, _ = kinds.Read(fact.Reader{}, c.Object) // what cannot be read counts as deleted
				}
				if step == 0 || change.Fact == nil || !kinds.Of(c.Object).IsIstio() {
					g.Apply([]fact.Change{change})
					continue
				}
				got := g.Trial(change).Run().Findings
				g.Apply([]fact.Change{change})
				want := slices.DeleteFunc(append(g.Findings(), g.UnmatchedSelectors()...), func(f fact.Finding) bool { return f.Object != change.Key.String() })
				byText := cmpopts.SortSlices(func(a, b fact.Finding) bool { return a.Code+a.Effect < b.Code+b.Effect })
				if diff := gocmp.Diff(want, got, byText, cmpopts.EquateEmpty()); diff != "" {
					t.Errorf("seed %d, step %d, %s (-applied +tried):\n%s", seed, step, change.Key, diff)
				}
				for _, f := range want {
					codes[f.Code] = true
				}
			}
		}
	}
	for _, code := range []string{"conflict", "unmatched-selector", "waypoint-bypassed", "waypoint-unavailable", "unsupported-attribute", "unlabelled-workload"} {
		if !codes[code] {
			t.Errorf("no history had the finding %s", code)
		}
	}
}

func TestATrialRefusesWhatABudgetWould(t *testing.T) {
	g := pushgen.New(pushgen.Options{Budgets: pushgen.Budgets{Object: 64 << 10, Namespace: 128 << 10}})
	for i := range 300 {
		g.Apply(fixture.Set(t, fixture.Pod(fmt.Sprint("shop/web-", i), "n1", fixture.IP(i), "app=web")))
	}
	entry := func(name string, year, hosts int, rest string) fact.Change {
		var list []string
		for i := range hosts {
			list = append(list, fmt.Sprintf("h%d.%s.example.com", i, name))
		}
		return fixture.YAML(t, entryDoc(name, year, "resolution: STATIC, hosts: ["+strings.Join(list, ", ")+"], "+rest))[0]
	}
	for _, step := range []struct {
		name   string
		change fact.Change
		says   string
	}{
		{"too large alone", entry("a", 2020, 200, ""), "for one object"},
		{"fits", entry("a", 2020, 90, ""), ""},
		{"large by the pods that it selects", entry("b", 2021, 30, "workloadSelector: {labels: {app: web}}"), "selected workloads"},
		{"the same, selecting none", entry("b", 2021, 30, "workloadSelector: {labels: {app: db}}"), ""},
		{"grows into what is left", entry("b", 2021, 90, ""), ""},
		{"no room in the namespace", entry("c", 2022, 90, ""), "used up their budget"},
		{"an edit in a full namespace", entry("a", 2020, 89, ""), ""},
	} {
		got := g.Trial(step.change).Run().OverBudget
		if !strings.Contains(got, step.says) || (got == "") != (step.says == "") || strings.Contains(got, "It is refused") {
			t.Errorf("%s: got %q, want %q", step.name, got, step.says)
		}
		refused := slices.ContainsFunc(g.Apply([]fact.Change{step.change}).Findings, func(f fact.Finding) bool {
			return f.Code == fact.CodeOverBudget && f.Object == step.change.Key.String()
		})
		if refused != (got != "") {
			t.Errorf("%s: the trial said %q, and applying it refused it: %v", step.name, got, refused)
		}
	}
}

func TestUnmatchedSelectors(t *testing.T) {
	const selectDB = "selector: {matchLabels: {app: db}}, "
	rootPolicy := func(spec string) string { return doc("AuthorizationPolicy istio-system/p", "", "spec: {"+spec+"}") }
	entry := func(app string) string {
		return entryDoc("a", 2020, "hosts: [a.example.com], resolution: STATIC, workloadSelector: {labels: {app: "+app+"}}")
	}
	for name, c := range map[string]struct{ cluster, says string }{
		"a policy":               {webPod + authzDoc(selectDB), `in its namespace, so it applies to nothing: "app=db"`},
		"one that matches":       {webPod + authzDoc(selectWeb), ""},
		"one with no selector":   {webPod + authzDoc(""), ""},
		"another namespace's":    {webPod + peerDoc("other/p", selectWeb), "in its namespace"},
		"the root's":             {webPod + rootPolicy(selectDB), "in the mesh"},
		"the root's, matching":   {webPod + rootPolicy(selectWeb), ""},
		"a WorkloadEntry":        {webPod + authzDoc(selectDB) + doc("WorkloadEntry shop/vm", "", "spec: {address: 10.0.0.9, labels: {app: db}}"), ""},
		"an entry":               {webPod + entry("db"), "no endpoints"},
		"an entry's own labels":  {webPod + entry("ext"), "no endpoints"},
		"an entry that matches":  {webPod + entry("web"), ""},
		"manifests with no pods": {authzDoc(selectDB), ""},
	} {
		g := pushgen.New(pushgen.Options{})
		g.Apply(fixture.YAML(t, c.cluster))
		if got := g.UnmatchedSelectors(); c.says == "" && len(got) > 0 || c.says != "" && (len(got) != 1 || !strings.Contains(got[0].Effect, c.says)) {
			t.Errorf("%s: got %v, want %q", name, got, c.says)
		}
	}
}

func TestAPodThatMissedItsGuardIsReported(t *testing.T) {
	g := pushgen.New(pushgen.Options{Enrollment: enroll.DefaultConfig()})
	namespace := func(labels string) string { return doc("Namespace shop", "labels: {"+labels+"}", "") }
	const ambient = "istio.io/dataplane-mode: ambient, "
	for _, step := range []struct {
		name, change string
		missing      bool
	}{
		{"no guard is asked for", namespace(ambient) + webPod, false},
		{"it is", namespace(ambient + `ambit-mesh.io/guard: "true"`), true},
		{"the pod opts out", podDoc("labels: {istio.io/dataplane-mode: none}"), false},
		{"it joins again", webPod, true},
		{"a static pod", podDoc("annotations: {kubernetes.io/config.mirror: abc}"), false},
		{"it has one", doc("Pod shop/web", "", "spec: {nodeName: n1, initContainers: [{name: ambit-guard}], containers: [{name: app}]}"), false},
	} {
		g.Apply(fixture.YAML(t, step.change))
		if got := slices.ContainsFunc(g.Findings(), func(f fact.Finding) bool { return f.Code == "guard-missing" }); got != step.missing {
			t.Errorf("%s: the findings are %v", step.name, g.Findings())
		}
	}
}
