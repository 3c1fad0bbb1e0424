package preview

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// cluster gives each app of each namespace some pods and a service account.
func cluster(t testing.TB, namespaces, apps, pods int) []fact.Change {
	var objects []metav1.Object
	for n := range namespaces {
		objects = append(objects, fixture.Namespace(fmt.Sprint("ns", n), "istio.io/dataplane-mode=ambient"))
		for i := range apps * pods {
			pod := fixture.Pod(fmt.Sprintf("ns%d/p%d", n, i), fmt.Sprint("node", len(objects)%500), fixture.IP(len(objects)), fmt.Sprint("app=a", i%apps))
			pod.Spec.ServiceAccountName = fmt.Sprint("a", i%apps)
			pod.GenerateName, pod.OwnerReferences = "p", []metav1.OwnerReference{{Kind: "DaemonSet", Name: fmt.Sprint("a", i%apps), Controller: new(true)}}
			objects = append(objects, pod)
		}
	}
	return fixture.Set(t, objects...)
}

func policyText(namespace, name, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {namespace: %s, name: %s}, spec: {%s}}\n", namespace, name, spec)
}

func randomPolicy(r *rand.Rand, name string) string {
	pick := func(choices ...string) string { return choices[r.IntN(len(choices))] }
	var rules []string
	for range r.IntN(3) {
		rules = append(rules, "{"+pick("", "from: [{source: {"+pick(
			"principals: [cluster.local/ns/ns0/sa/a1]", `notPrincipals: ["*"]`, `principals: ["*/sa/a0"]`, `principals: ["cluster.local/ns/ns1/*"]`,
			"namespaces: [ns1]", "notNamespaces: [ns0, far]", "serviceAccounts: [ns1/a0]",
			"ipBlocks: [10.0.0.0/8], notIpBlocks: [10.1.0.0/16]", "ipBlocks: [10.1.0.0/16], namespaces: [ns0]")+"}}], ")+
			pick("", `to: [{operation: {ports: ["1", "80"]}}], `, `to: [{operation: {notPorts: ["443"]}}], `)+
			pick("", "", "when: [{key: destination.ip, values: [10.128.0.2/31]}]")+"}")
	}
	return policyText(pick("ns0", "ns1", "istio-system"), name,
		pick("", "selector: {matchLabels: {app: a0}}, ")+"action: "+pick("ALLOW", "DENY")+", rules: ["+strings.Join(rules, ", ")+"]")
}

// reported returns +1 if the answer has a gain for a connection, -1 for a loss, and 0 for neither.
func reported(out *ambitv1.PreviewResponse, path string, c access.Connection, ranges []netip.Prefix) (sum int) {
	source, caller := "other addresses", "plaintext"
	if i := slices.IndexFunc(ranges, func(r netip.Prefix) bool { return r.Contains(c.SourceIP) }); i >= 0 {
		source = ranges[i].String()
	}
	if c.From != (access.Identity{}) {
		caller = c.From.Principal()
	}
	for _, change := range out.GetAccess() {
		for sign, list := range map[int][]*ambitv1.Access{1: change.GetGained(), -1: change.GetLost()} {
			for _, a := range list {
				if slices.Contains(change.GetWorkloads().GetNames(), path) && slices.Contains(a.GetCallers().GetNames(), caller) &&
					slices.Contains(a.GetPorts(), c.Port) != a.GetAllPorts() && (a.GetSource() == "" || a.GetSource() == source) {
					sum += sign
				}
			}
		}
	}
	return sum
}

// The answer, with all its grouping, must agree with judging every connection alone.
func TestAccessAgreesWithEveryVerdict(t *testing.T) {
	ids := []access.Identity{{}}
	for i := range 4 {
		ids = append(ids, access.Identity{TrustDomain: "cluster.local", Namespace: fmt.Sprint("ns", i/2), ServiceAccount: fmt.Sprint("a", i%2)})
	}
	seen := map[int]int{}
	for seed := range uint64(100) {
		r := rand.New(rand.NewPCG(seed, 0))
		live := append(cluster(t, 2, 2, 2), fixture.YAML(t, randomPolicy(r, "a")+randomPolicy(r, "b"))...)
		text := randomPolicy(r, "a") + randomPolicy(r, "c")
		out, err := Answer(t.Context(), &ambitv1.PreviewRequest{Manifests: []byte(text)}, watcher.NewDraft(live, fact.Reader{}), pushgen.Options{})
		if err != nil {
			t.Fatal(err)
		}
		gen := pushgen.New(pushgen.Options{})
		before := decode(gen.Apply(live), resources{})
		after := decode(gen.Apply(fixture.YAML(t, text)), before)
		for name, w := range after.workloads {
			old, next := access.Applying(maps.Values(before.policies), before.workloads[name]), access.Applying(maps.Values(after.policies), w)
			ip, _ := netip.AddrFromSlice(w.GetAddresses()[0])
			for i := range len(ids) * 12 {
				from := netip.MustParseAddr([]string{"10.1.2.3", "10.2.0.0", "192.0.2.1"}[i%3])
				c := access.Connection{From: ids[i/12], SourceIP: from, IP: ip, Port: []uint32{1, 80, 443, 5000}[i%4]}
				want := score(access.Decide(next, c)) - score(access.Decide(old, c))
				if got := reported(out, w.GetNamespace()+"/"+w.GetName(), c, narrowestFirst(old, next)); got != want {
					t.Fatalf("seed %d: %s, %+v: got %+d, want %+d in %v", seed, name, c, got, want, out)
				}
				seen[want]++
			}
		}
	}
	if seen[1] == 0 || seen[-1] == 0 {
		t.Errorf("the cases came out as %v, so they test too little", seen)
	}
}

type resources struct {
	workloads map[string]*workload.Workload
	policies  map[string]*security.Authorization
}

// decode returns a copy of some resources with a result that removes none.
func decode(result pushgen.Result, old resources) resources {
	r := resources{maps.Collect(maps.All(old.workloads)), maps.Collect(maps.All(old.policies))}
	for _, c := range result.Changes {
		if address, policy := (&workload.Address{}), (&security.Authorization{}); c.Type == cache.Address {
			_ = proto.Unmarshal(c.Resource.Body(), address)
			r.workloads[c.Name] = address.GetWorkload()
		} else if c.Type == cache.Authorization {
			_ = proto.Unmarshal(c.Resource.Body(), policy)
			r.policies[c.Name] = policy
		}
	}
	return r
}

func score(v access.Verdict) int {
	if v.Allowed {
		return 1
	}
	return 0
}

func narrowestFirst(policies ...[]*security.Authorization) (ranges []netip.Prefix) {
	for m := range reach.MatchesOf(slices.Concat(policies...)...) {
		for _, a := range slices.Concat(m.GetSourceIps(), m.GetNotSourceIps()) {
			ranges = append(ranges, access.Range(a))
		}
	}
	slices.SortFunc(ranges, func(a, b netip.Prefix) int { return b.Bits() - a.Bits() })
	return ranges
}

// A mesh-wide policy meets 20,000 pods of 2,000 apps, each with a policy of its own.
func BenchmarkMeshWide(b *testing.B) {
	var policies strings.Builder
	for i := range 2000 {
		policies.WriteString(policyText(fmt.Sprint("ns", i/20), fmt.Sprint("a", i%20), fmt.Sprintf(
			`selector: {matchLabels: {app: a%d}}, rules: [{from: [{source: {principals: [cluster.local/ns/ns%d/sa/a0]}}], to: [{operation: {ports: ["80"]}}]}]`, i%20, i/20)))
	}
	live := append(cluster(b, 100, 20, 10), fixture.YAML(b, policies.String())...)
	req := &ambitv1.PreviewRequest{Manifests: []byte(policyText("istio-system", "scrape", "rules: [{from: [{source: {namespaces: [ns1]}}]}]"))}
	b.ReportAllocs()
	for b.Loop() {
		if out, err := Answer(b.Context(), req, watcher.NewDraft(live, fact.Reader{}), pushgen.Options{}); err != nil || out.GetTruncated() || out.GetWorkloads().GetTotal() != 20000 {
			b.Fatal(err, out.GetTruncated(), out.GetWorkloads().GetTotal())
		}
	}
}
