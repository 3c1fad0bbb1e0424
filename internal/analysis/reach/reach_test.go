package reach

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/ambit-mesh/ambit/internal/testkit/clustergen"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

func build(t *testing.T, facts []fact.Change, opts pushgen.Options) *Mesh {
	t.Helper()
	m, err := Build(t.Context(), facts, opts)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestOtherClustersDecideForThemselves(t *testing.T) {
	for _, c := range [][3]string{
		{"multi-one-network/03-only-remote", "shop/stock", "the policies of cluster east decide"},
		{"multi-two-networks/02-gateway", "shop/cart", "the Envoy gateway of network net-b picks the endpoint"},
		{"multi-two-networks/02-gateway", "shop/stock", "has no address on this network"},
	} {
		step, to, want := c[0], c[1], c[2]
		facts := []fact.Change{{Key: fact.ClusterKey("east"), Fact: &fact.Cluster{Whole: true}}}
		for cluster, suffix := range map[string]string{"": ".yaml", "east": ".east.yaml"} {
			text, err := os.ReadFile(filepath.Join("../../../testdata/conformance", step+suffix))
			if err != nil {
				t.Fatal(err)
			}
			reader := fact.Reader{Multicluster: true}
			for _, c := range watcher.FactsOf(watcher.ReadManifests([]watcher.File{{Name: "all.yaml", Text: text}}, reader, ""), reader) {
				c.Key.Cluster = cluster
				facts = append(facts, c)
			}
		}
		m := build(t, facts, pushgen.Options{Multicluster: true})
		answer := m.Answer(t.Context(), &ambitv1.CanQuestion{From: "cluster.local/ns/shop/sa/web", To: to}, "")
		if answer.GetVerdict() == allowed || !strings.Contains(answer.String(), want) {
			t.Errorf("%s: got %v, want %q", step, answer, want)
		}
	}
}

// A mesh that is kept up to date through Stream must answer as a new one does, whatever its objects are.
func TestRandomClusters(t *testing.T) {
	table := &ambitv1.CanQuestion{Form: ambitv1.CanQuestion_FORM_FULL_TABLE}
	verdicts := map[ambitv1.Verdict]int{}
	for seed := range uint64(8) {
		cluster, gen, b := clustergen.New(seed), pushgen.New(pushgen.Options{}), NewBuilder(pushgen.Options{})
		state := map[fact.Key]fact.Change{}
		for range 15 {
			batch := map[fact.Key]fact.Change{}
			for _, c := range cluster.Step() {
				change := fact.Change{Key: kinds.KeyOf(c.Object)}
				if !c.Deleted {
					change.Fact, _ = kinds.Read(fact.Reader{}, c.Object) // one that cannot be read has no fact
				}
				batch[change.Key], state[change.Key] = change, change
			}
			gen.Stream(slices.Collect(maps.Values(batch)), b.Update)
		}
		facts := slices.Collect(maps.Values(state))
		m := b.Mesh(facts, Intended)
		got := m.Answer(t.Context(), table, "")
		if want := build(t, facts, pushgen.Options{}).Answer(t.Context(), table, ""); !proto.Equal(got, want) || got.GetTruncated() {
			t.Fatalf("seed %d (-new +updated):\n%s", seed, cmp.Diff(want, got, protocmp.Transform()))
		}
		for _, path := range got.GetPaths() {
			verdicts[path.GetVerdict()]++
		}
		// Whatever there is can be explained, and asked about with reasons.
		for key := range state {
			name := strings.ToLower(string(key.Kind)) + "/" + pathOf(key)
			if x, err := m.Explain(name, ""); err == nil && x.GetSummary() == "" {
				t.Errorf("seed %d: %s has no summary", seed, name)
			}
			answer := m.Answer(t.Context(), &ambitv1.CanQuestion{From: "pod/" + m.Groups[0].Namespace + "/" + m.Groups[0].Pods[0].Name, To: name}, "")
			if _, err := proto.Marshal(answer); err != nil || answer.GetError() == "" && answer.GetVerdict() == 0 {
				t.Errorf("seed %d: %s: got %v and %v", seed, name, answer, err)
			}
		}
	}
	if len(verdicts) < 4 {
		t.Errorf("the verdicts were %v, so the cases test too little", verdicts)
	}
}

func TestAnAnswerIsBounded(t *testing.T) {
	var text strings.Builder
	for i := range 120 {
		fmt.Fprintf(&text, "---\n{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: p%d}, spec: {nodeName: n1}, status: {podIP: %s}}\n", i, fixture.IP(i))
	}
	m := build(t, fixture.YAML(t, text.String()), pushgen.Options{})
	table := m.Answer(t.Context(), &ambitv1.CanQuestion{Form: ambitv1.CanQuestion_FORM_TABLE}, "")
	if len(table.GetPaths()) != maxTable || !table.GetTruncated() {
		t.Errorf("the table has %d rows, and truncated is %v", len(table.GetPaths()), table.GetTruncated())
	}
	q := &ambitv1.CanQuestion{From: "ns/shop", To: "ns/shop", Port: "80"}
	if answer := m.Answer(t.Context(), q, ""); len(answer.GetPaths()) != maxPaths || !answer.GetTruncated() || answer.GetVerdict() != allowed {
		t.Errorf("there are %d paths, and the verdict is %v", len(answer.GetPaths()), answer.GetVerdict())
	}
	// Work that runs out gives no verdict, and never that of the part which was judged.
	work, room := NewWork(t.Context()), maxBytes
	work.Add(MaxWork - 5000)
	in := inquiry{Mesh: m, work: work, room: &room, out: &ambitv1.CanAnswer{}, rows: map[string]*ambitv1.CanPath{}}
	if err := in.answer(q, ""); err != nil || in.out.GetVerdict() != 0 || !in.out.GetTruncated() || len(in.out.GetPaths()) == 0 {
		t.Errorf("got %v and %v", in.out, err)
	}
}
