package pushgen_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/internal/testkit/clustergen"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

func TestExplanationsAgreeWithWhatIsServed(t *testing.T) {
	checked := 0
	for seed := range uint64(60) {
		cluster, gen := clustergen.New(seed), pushgen.New(pushgen.Options{MatchIstiod: seed%2 == 1})
		for range 30 {
			cluster.Step()
		}
		facts := slices.DeleteFunc(read(cluster.Objects()...), func(c fact.Change) bool { return c.Fact == nil })
		policies, pods := map[string]*security.Authorization{}, []*workload.Workload{}
		for _, c := range gen.Apply(facts).Changes {
			var address workload.Address
			var policy security.Authorization
			switch {
			case c.Resource == nil:
			case c.Type == cache.Authorization && proto.Unmarshal(c.Resource.Body(), &policy) == nil:
				policies[c.Name] = &policy
			case strings.HasPrefix(c.Name, fixture.UID("")) && proto.Unmarshal(c.Resource.Body(), &address) == nil:
				pods = append(pods, address.GetWorkload())
			}
		}

		nodes := map[string][]string{}
		for _, w := range pods {
			x := gen.ExplainPod(w.GetNamespace(), w.GetName())
			var got, want []string
			for _, p := range x.GetPolicies() {
				if name, ok := strings.CutPrefix(p.GetObject(), "AuthorizationPolicy "); ok && p.GetApplies() {
					got = append(got, name)
				}
			}
			for _, p := range access.Applying(maps.Values(policies), w) {
				if name := access.Name(p); !strings.Contains(name, "_") { // or it stands for a PeerAuthentication
					want, nodes[name] = append(want, name), append(nodes[name], w.GetNode())
				}
			}
			slices.Sort(got)
			closed := w.GetWaypoint().GetHostname().GetNamespace() == "ambit.invalid"
			if !slices.Equal(got, want) || x.GetWaypoint().GetUsed() != (w.GetWaypoint() != nil && !closed) ||
				x.GetWaypoint().GetClosed() != closed || len(x.GetServices()) != len(w.GetServices()) {
				t.Fatalf("seed %d: the explanation\n%v\ndisagrees with the workload\n%v\nand its policies %v", seed, x, w, want)
			}
			checked += len(want)
		}
		for _, c := range facts {
			if c.Key.Kind != fact.KindAuthorizationPolicy {
				continue
			}
			want := slices.Compact(slices.Sorted(slices.Values(nodes[c.Key.Namespace+"/"+c.Key.Name])))
			want = slices.DeleteFunc(want, func(node string) bool { return node == "" })
			if got := slices.Sorted(slices.Values(gen.NodesOf(c.Key))); !slices.Equal(got, want) {
				t.Fatalf("seed %d: %s is on the nodes %v, want %v", seed, c.Key, got, want)
			}
		}
	}
	if checked == 0 {
		t.Error("no policy applied to any pod")
	}
}
