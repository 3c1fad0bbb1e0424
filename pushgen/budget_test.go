package pushgen_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/internal/testkit/clustergen"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/internal/testkit/shapes"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// wireSize returns the bytes that changes take in a ztunnel's responses.
func wireSize(changes []cache.Change) int {
	var response xdstest.Response
	for _, c := range changes {
		if c.Resource != nil && c.Type != cache.Enrollment {
			response.Resources = append(response.Resources, &discoveryv3.Resource{
				Name: c.Name, Version: c.Resource.Version(), Resource: &anypb.Any{TypeUrl: c.Type.URL(), Value: c.Resource.Body()},
			})
		}
	}
	return proto.Size(&response)
}

func meshWith(t *testing.T, opts pushgen.Options, changes ...fact.Change) mesh {
	m := mesh{xdstest.NewState(), t, pushgen.New(opts)}
	m.apply(changes)
	return m
}

func (m mesh) set(objects ...metav1.Object) { m.apply(fixture.Set(m.t, objects...)) }

// refused returns the objects that have a finding about a budget.
func (m mesh) refused() (objects []string) {
	for _, f := range m.gen.Findings() {
		if isRefusal(f) {
			objects = append(objects, f.Object)
		}
	}
	return objects
}

func (m mesh) wantRefused(want ...string) {
	m.t.Helper()
	if got := m.refused(); !slices.Equal(got, want) {
		m.t.Fatalf("refused %q, want %q", got, want)
	}
}

func created[T metav1.Object](second int, o T) T {
	o.SetCreationTimestamp(metav1.Unix(int64(second), 0))
	return o
}

func TestUnderSmallBudgetsAnyHistoryLeavesWhatARebuildDoes(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(24) {
		rng := rand.New(rand.NewPCG(seed, 0))
		opts := pushgen.Options{MatchIstiod: seed%3 == 2, Budgets: []pushgen.Budgets{
			{Object: 300, Namespace: 4000}, {Object: 1500, Namespace: 500}, {Object: 4000, Namespace: 2500, Mesh: 30_000}, {Namespace: 150_000, Mesh: 12_000},
		}[seed%4]}
		cluster, facts := clustergen.New(seed), map[fact.Key]fact.Fact{}
		m := meshWith(t, opts)
		pending := read(cluster.Objects()...)
		for step := range 50 {
			for _, c := range cluster.Step() {
				changes := read(c.Object)
				if c.Deleted {
					changes = withoutFacts(changes)
				}
				pending = append(slices.DeleteFunc(pending, func(p fact.Change) bool { return p.Key == changes[0].Key }), changes...)
			}
			rng.Shuffle(len(pending), func(i, j int) { pending[i], pending[j] = pending[j], pending[i] })
			n := rng.IntN(len(pending) + 1)
			m.apply(pending[:n])
			for _, c := range pending[:n] {
				facts[c.Key] = c.Fact
			}
			pending = pending[n:]

			var all []fact.Change
			for key, f := range facts {
				if f != nil {
					all = append(all, fact.Change{Key: key, Fact: f})
				}
			}
			fresh := meshWith(t, opts, all...)
			if err := m.Differences(fresh.State); err != nil {
				t.Fatalf("seed %d, step %d: %v", seed, step, err)
			}
			if got, want := m.gen.Findings(), fresh.gen.Findings(); !slices.Equal(got, want) {
				t.Fatalf("seed %d, step %d: the findings are\n%v\nand afresh\n%v", seed, step, got, want)
			}
			if step%10 == 9 {
				if size := wireSize(pushgen.New(opts).Apply(all).Changes); opts.Budgets.Mesh > 0 && size > opts.Budgets.Mesh {
					t.Fatalf("seed %d, step %d: %d bytes are served", seed, step, size)
				}
				checkNoWider(t, m, meshWith(t, pushgen.Options{MatchIstiod: opts.MatchIstiod}, all...))
			}
			for _, object := range m.refused() {
				seen[strings.Fields(object)[0]]++
			}
		}
	}
	for _, kind := range []string{"Pods", "Service", "EndpointSlice", "ServiceEntry", "WorkloadEntry", "AuthorizationPolicy", "PeerAuthentication", "Namespace"} {
		if seen[kind] == 0 {
			t.Errorf("no history refused any %s: %v", kind, seen)
		}
	}
}

// checkNoWider fails if a workload admits a call that it refuses when nothing is over a budget.
func checkNoWider(t *testing.T, limited, whole mesh) {
	t.Helper()
	for name, w := range limited.Workloads {
		if strings.HasPrefix(w.GetName(), "refused:") || whole.Workloads[name] == nil {
			continue // a stand-in, or one of a host that a refused entry would win
		}
		got, want := access.Applying(maps.Values(limited.Policies), w), access.Applying(maps.Values(whole.Policies), whole.Workloads[name])
		for _, from := range []access.Identity{plaintext, friend, foreigner} {
			for _, port := range []uint32{80, 8080, 9090} {
				if c := call(from, port); access.Decide(got, c).Allowed && !access.Decide(want, c).Allowed {
					t.Fatalf("%s admits %+v only under the budgets", name, c)
				}
			}
		}
	}
}

func TestAnObjectOverItsBudgetIsRefusedAlone(t *testing.T) {
	m := meshWith(t, pushgen.Options{})
	m.set(shapes.Entry("shop/big", 256, 4096, 64, 0), shapes.Entry("shop/fine", 20, 500, 10, 0))
	findings := m.gen.Findings()
	const want = "It would add 688 MiB to what proxies are sent (256 hosts, 4096 endpoints, 64 ports), " +
		"above the budget of 16 MiB for one object. It is refused: it is not served."
	if len(findings) != 1 || findings[0].Object != "ServiceEntry shop/big" || findings[0].Effect != want || !findings[0].Closed {
		t.Errorf("got %+v", findings)
	}
	if len(m.Services) != 20 || len(m.Workloads) != 500 {
		t.Errorf("%d services and %d workloads are served", len(m.Services), len(m.Workloads))
	}
	m.set(shapes.Entry("shop/big", 2, 2, 2, 0))
	if m.wantRefused(); len(m.Services) != 22 {
		t.Errorf("%d services are served once it has shrunk", len(m.Services))
	}
}

// fullNamespace has room for three of its large entries.
var fullNamespace = pushgen.Options{Budgets: pushgen.Budgets{Namespace: 1 << 20}}

func largeEntry(path string, second int) metav1.Object {
	return created(second, shapes.Entry(path, 60, 0, 1, 100))
}

func TestANewcomerOrAGluttonDisplacesNothingEstablished(t *testing.T) {
	m := meshWith(t, fullNamespace)
	m.set(largeEntry("shop/c", 1), largeEntry("shop/d", 2), largeEntry("shop/e", 3), created(4, shapes.Entry("shop/grows", 1, 0, 1, 0)))
	m.set(largeEntry("shop/a", 10), largeEntry("other/a", 10))
	m.wantRefused("ServiceEntry shop/a")

	m.set(append(shapes.Pods("shop", 3, false), created(20, fixture.Service("shop/web", "10.96.0.1", "app=web")), created(20, fixture.Policy("shop/web", "app=web", "80")))...)
	m.set(largeEntry("shop/grows", 4))
	m.wantRefused("ServiceEntry shop/a", "ServiceEntry shop/grows")

	m.set(shapes.Times(3000, func(i int) metav1.Object { return created(30, shapes.Entry(fmt.Sprint("shop/tiny", i), 2, 0, 1, 0)) })...)
	refused := m.refused()
	if other := slices.DeleteFunc(slices.Clone(refused), func(o string) bool { return strings.Contains(o, "/tiny") }); len(other) != 2 || len(refused) < 1000 {
		t.Errorf("a flood of small entries has %d objects refused, with %q", len(refused), other)
	}
	m.apply(fixture.Delete(largeEntry("shop/d", 0)))
	if refused := m.refused(); slices.Contains(refused, "ServiceEntry shop/grows") || !slices.Contains(refused, "ServiceEntry shop/a") {
		t.Error("the room of a deleted entry did not go to the oldest that waits")
	}
}

func TestFullNamespacesShareTheMesh(t *testing.T) {
	const meshBudget = 8 << 20
	opts := pushgen.Options{Budgets: pushgen.Budgets{Namespace: 1 << 20, Mesh: meshBudget}}
	objects := append(shapes.Pods("honest", 2000, false), created(99, fixture.Service("honest/web", "10.96.0.1", "app=web")))
	for i := range 12 * 4 {
		objects = append(objects, largeEntry(fmt.Sprintf("glutton%d/e%d", i/4, i%4), 1))
	}
	result := pushgen.New(opts).Apply(fixture.Set(t, objects...))
	namespaces := 0
	for _, f := range result.Findings {
		if !strings.Contains(f.Object, "glutton") {
			t.Errorf("the honest namespace has %+v", f)
		} else if strings.HasPrefix(f.Object, "Namespace") {
			namespaces++
		}
	}
	if size := wireSize(result.Changes); size > meshBudget/2 || namespaces != 12 {
		t.Errorf("%d bytes are served, and %d namespaces told of the mesh's budget", size, namespaces)
	}
}

func TestAnEditInAFullNamespaceCostsWhatItTouches(t *testing.T) {
	for name, edit := range map[string]metav1.Object{
		"a pod":             fixture.Pod("shop/new", "node", fixture.IP(1), "app=web"),
		"a refused entry":   largeEntry("shop/new", 1<<30),
		"a refused policy":  created(1<<30, fixture.Policy("shop/new", "app=web", "80")),
		"a refused Service": created(1<<30, fixture.Service("shop/new", "10.96.0.1", "app=web")),
		"a small policy":    fixture.Policy("shop/new", "", "80"),
	} {
		cost := func(n int) (allocations float64) {
			m := meshWith(t, pushgen.Options{Budgets: pushgen.Budgets{Namespace: 40 << 10}})
			m.set(shapes.Pods("shop", 203, false)...)
			for i := range n {
				m.gen.Apply(fixture.Set(t, created(i+1, fixture.Policy(fmt.Sprint("shop/p", i), "app=web", "80")), largeEntry(fmt.Sprint("shop/e", i), i+1)))
			}
			add, remove := fixture.Set(t, edit), fixture.Delete(edit)
			if built := m.gen.Apply(add).Built; built.Workloads > 1 {
				t.Errorf("%s rebuilds %+v", name, built)
			}
			return testing.AllocsPerRun(5, func() {
				m.gen.Apply(remove)
				m.gen.Apply(add)
			})
		}
		if small, large := cost(50), cost(500); large > small*1.3 {
			t.Errorf("%s costs %v allocations beside 50 refused objects, and %v beside 500", name, small, large)
		}
	}
}

func TestARefusedPolicyCloses(t *testing.T) {
	allow := func(path, selector string) metav1.Object {
		p := shapes.Principals(path, "", 500)
		p.Spec.Action, p.Spec.Selector = fact.Allow, fixture.Policy(path, selector, "").Spec.GetSelector()
		p.Spec.GetRules()[0].GetFrom()[0].GetSource().Principals[0] = "cluster.local/ns/ns-a/sa/web"
		return p
	}
	deny := func(path, selector string) metav1.Object {
		p := shapes.Principals(path, "", 500)
		p.Spec.Selector = fixture.Policy(path, selector, "").Spec.GetSelector()
		return p
	}
	for name, c := range map[string]struct {
		policy metav1.Object
		caller access.Identity // it is admitted while the policy is served
		covers bool
	}{
		"DENY with a selector":     {deny("shop/p", "app=web"), friend, true},
		"DENY of a namespace":      {deny("shop/p", ""), friend, true},
		"DENY of the mesh":         {deny("istio-system/p", ""), friend, true},
		"root DENY with selector":  {deny("istio-system/p", "app=web"), friend, true},
		"ALLOW with a selector":    {allow("shop/p", "app=web"), friend, true},
		"ALLOW of a namespace":     {allow("shop/p", ""), friend, true},
		"PeerAuthentication":       {shapes.PeerAuthentication("shop/p", 1000), plaintext, true},
		"DENY of another app":      {deny("shop/p", "app=db"), friend, false},
		"DENY of other namespaces": {deny("other/p", ""), friend, false},
	} {
		for _, asIstiod := range []bool{false, true} {
			for _, budget := range []int{0, 4 << 10} {
				m := meshWith(t, pushgen.Options{MatchIstiod: asIstiod, Budgets: pushgen.Budgets{Object: budget}})
				m.set(fixture.Pod("shop/web", "node", fixture.IP(1), "app=web"), c.policy)
				if got, want := m.admits(call(c.caller, 80)), budget == 0 || !c.covers; got != want || len(m.refused()) != min(budget, 1) {
					t.Errorf("%s, as istiod %v, budget %d: admitted is %v, with %q refused", name, asIstiod, budget, got, m.refused())
				}
				if m.apply(fixture.Delete(c.policy)); len(m.Policies) > 0 || !m.admits(call(c.caller, 80)) {
					t.Errorf("%s leaves %v behind", name, m.Policies)
				}
			}
		}
	}
}

func TestAliasesTimesPrincipalsAreCountedFirst(t *testing.T) {
	config := fact.DefaultMesh()
	config.TrustDomainAliases = shapes.Times(1000, func(i int) string { return fmt.Sprint("alias", i, ".example") })
	m, policy := meshWith(t, pushgen.Options{}, fact.Change{Key: fact.Reader{}.MeshKey(), Fact: config}), shapes.Principals("shop/p", "", 5000)
	if bytes := allocated(func() { m.set(policy) }); bytes > 8<<20 {
		t.Errorf("%d bytes are allocated", bytes)
	}
	m.wantRefused("AuthorizationPolicy shop/p")
}

func TestNoNamespaceTakesARootPolicyOverItsBudget(t *testing.T) {
	m := meshWith(t, pushgen.Options{Budgets: pushgen.Budgets{Object: 4 << 10}})
	m.set(append(shapes.Pods("shop", 1000, false), fixture.Policy("istio-system/p", "app=web", "80"))...)
	m.wantRefused()
}

func TestRefusedAddressesStayBehindTheirWaypoint(t *testing.T) {
	m := meshWith(t, pushgen.Options{Budgets: pushgen.Budgets{Object: 8 << 10}}, fixture.YAML(t, `
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {namespace: shop, name: waypoint, labels: {istio.io/waypoint-for: all}}
spec: {gatewayClassName: istio-waypoint, listeners: [{name: mesh, port: 15008, protocol: HBONE}]}
status: {addresses: [{type: IPAddress, value: 10.96.0.9}]}
`)...)
	service, entry := shapes.Service("shop/web", 1000, map[string]string{"app": "web"}), shapes.Entry("shop/e", 1, 1, 1000, 0)
	service.Spec.ClusterIP, entry.Spec.Addresses = "10.96.0.1", []string{"10.96.0.2"}
	m.set(fixture.Pod("shop/web", "node", fixture.IP(1), "app=web"), service, entry)
	m.wantRefused("Service shop/web", "ServiceEntry shop/e")
	// ztunnel fails a call to a service with no endpoints. It would pass one to an unknown VIP on in plaintext.
	if s := m.Services[fixture.ServiceKey("shop/web")]; len(m.Services) != 1 || len(s.GetAddresses()) != 1 || len(s.GetPorts()) > 0 ||
		len(m.Workloads) != 1 || len(m.Workloads[fixture.UID("shop/web")].GetServices()) > 0 {
		t.Fatalf("with no waypoint: %v and %v", m.Services, m.Workloads)
	}

	m.set(fixture.Namespace("shop", fact.LabelUseWaypoint+"=waypoint"))
	for name, s := range m.Services {
		if len(m.Services) != 2 || s.GetWaypoint().GetAddress() == nil || len(s.GetAddresses()) != 1 || len(s.GetPorts()) > 0 {
			t.Errorf("%s, one of %d services, is %v", name, len(m.Services), s)
		}
	}
	w := m.Workloads["Kubernetes/ambit.invalid/RefusedServiceEntry/shop/e/"+entry.Spec.GetEndpoints()[0].GetAddress()]
	if w.GetWaypoint().GetHostname().GetNamespace() != "ambit.invalid" || len(w.GetAddresses()) != 1 {
		t.Errorf("the workloads are %v", m.Workloads)
	}
}

func TestARefusedPodStaysCapturedAndYieldsToThoseThatRun(t *testing.T) {
	m := meshWith(t, pushgen.Options{Budgets: pushgen.Budgets{Namespace: 1 << 10}})
	m.set(append(shapes.Pods("shop", 5, false), fixture.Namespace("shop", fact.LabelDataplaneMode+"=ambient"))...)
	m.set(shapes.Times(20, func(i int) metav1.Object {
		p := fixture.Pod(fmt.Sprint("shop/a", i), "node", "", "app=a")
		p.Status.Phase = corev1.PodPending
		return p
	})...)
	refused := m.refused()
	if len(refused) == 0 || len(m.Workloads) != 25-len(refused) || len(m.Enrollments) != 25 || strings.Contains(fmt.Sprint(refused), "web") {
		t.Fatalf("%d workloads and %d enrollments, with %q refused", len(m.Workloads), len(m.Enrollments), refused)
	}
	if x := m.gen.ExplainPod("shop", "a19"); !strings.Contains(x.GetWithheld(), "budget") || len(x.GetFindings()) != 1 {
		t.Errorf("the explanation is %v", x)
	}
}

func TestFindingsPastTheFirstFewAreCounted(t *testing.T) {
	m, p := meshWith(t, pushgen.Options{}), fixture.Policy("shop/p", "", "http")
	p.Spec.Rules = slices.Repeat(p.Spec.GetRules(), 100)
	m.set(p)
	if findings := m.gen.Findings(); len(findings) != 16 || strings.Count(fmt.Sprint(findings), " 84 more findings like this one") != 1 {
		t.Errorf("got %v", findings)
	}
}
