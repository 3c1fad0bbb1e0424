package pushgen_test

import (
	"cmp"
	"encoding/base64"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/testkit/clustergen"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

var meshSeeds = flag.Uint64("mesh-seeds", 6, "random histories of several clusters to play")

var several = fact.Reader{Multicluster: true}

// A federation is a generator of several clusters, with all that it has served.
type federation struct {
	*pushgen.Generator
	xdstest.State
	t        testing.TB
	versions map[string]string
}

func newFederation(t testing.TB, opts pushgen.Options) *federation {
	opts.Multicluster = true
	return &federation{pushgen.New(opts), xdstest.NewState(), t, map[string]string{}}
}

func (m *federation) apply(changes ...[]fact.Change) pushgen.Result {
	m.t.Helper()
	result := m.Apply(slices.Concat(changes...))
	for _, c := range result.Changes {
		if key := c.Type.String() + " " + c.Name; c.Resource != nil {
			m.versions[key] = c.Resource.Version()
			if err := m.Set(c.Type, c.Name, c.Resource.Body()); err != nil {
				m.t.Fatal(err)
			}
		} else if delete(m.versions, key); c.Type == cache.Address {
			delete(m.Workloads, c.Name)
			delete(m.Services, c.Name)
		} else {
			delete(m.Policies, c.Name)
			delete(m.Enrollments, c.Name)
		}
	}
	return result
}

// from moves changes into a cluster, and has it join if it is remote.
func from(id string, changes []fact.Change) []fact.Change {
	for i := range changes {
		changes[i].Key.Cluster = id
	}
	if id != "" {
		changes = append(changes, fact.Change{Key: fact.ClusterKey(id), Fact: &fact.Cluster{Whole: true}})
	}
	return changes
}

func objectsOf(t testing.TB, id string, objects ...metav1.Object) []fact.Change {
	t.Helper()
	changes := fixture.Delete(objects...)
	for i, o := range objects {
		var err error
		if changes[i].Fact, err = kinds.Read(several, o); err != nil {
			t.Fatal(err)
		}
	}
	return from(id, changes)
}

func manifestOf(t testing.TB, id, text string) []fact.Change {
	t.Helper()
	documents, _, err := watcher.NewDraft(nil, several).Read("test.yaml", strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	var changes []fact.Change
	for _, d := range documents {
		if d.Err != nil {
			t.Fatal(d.Err)
		}
		changes = append(changes, fact.Change{Key: d.Key, Fact: d.Fact})
	}
	return from(id, changes)
}

func (m *federation) has(code, object string) bool {
	return slices.ContainsFunc(m.Findings(), func(f fact.Finding) bool { return f.Code == code && f.Object == object })
}

// horizon returns the split-horizon workload of a Service "namespace/name", or nil.
func (m *federation) horizon(service string) *workload.Workload {
	for name, w := range m.Workloads {
		if strings.Contains(name, pushgen.SplitHorizonInfix) && pushgen.ServiceOfHorizon(name) == fixture.ServiceKey(service) {
			return w
		}
	}
	return nil
}

// unusable says what ztunnel could not use, or would use wrongly.
func (m *federation) unusable(strict bool) error {
	gateways, places := map[string]bool{}, map[string]string{}
	for name, w := range m.Workloads {
		if strings.HasPrefix(name, pushgen.GatewayPrefix) {
			gateways[w.GetNetwork()+w.GetHostname()+string(slices.Concat(w.GetAddresses()...))] = true
		}
	}
	for name, w := range m.Workloads {
		if gw := w.GetNetworkGateway(); gw != nil && !gateways[w.GetNetwork()+gw.GetHostname().GetHostname()+string(gw.GetAddress().GetAddress())] {
			return fmt.Errorf("the gateway of %s has no workload", name)
		}
		for service := range w.GetServices() {
			if m.Services[service] == nil || strings.Contains(name, pushgen.SplitHorizonInfix) && len(m.Services[service].GetSubjectAltNames()) == 0 {
				return fmt.Errorf("%s lists %s, which is %v", name, service, m.Services[service])
			}
		}
		place := fmt.Sprint(w.GetNamespace(), "/", w.GetName(), "/", cmp.Or(w.GetServiceAccount(), "default"), "/", w.GetNode())
		if other := places[place]; strict && w.GetNode() != "" && other != "" {
			return fmt.Errorf("ztunnel cannot tell %s from %s", name, other)
		}
		places[place] = name
	}
	return nil
}

func TestAnyHistoryOfSeveralClustersEndsAsAFreshStartDoes(t *testing.T) {
	tight := pushgen.Budgets{Object: 4 << 10, Namespace: 8 << 10, Mesh: 96 << 10}
	horizons := 0
	defer func() {
		if t.Logf("%d steps had a split-horizon workload", horizons); horizons < 20 {
			t.Error("that is too few to show anything")
		}
	}()
	for seed := range *meshSeeds {
		opts := pushgen.Options{MatchIstiod: seed%2 == 1}
		if seed%3 == 2 {
			opts.Budgets = tight
		}
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			history, m, random := clustergen.NewMesh(seed, true), newFederation(t, opts), rand.New(rand.NewPCG(seed, 0))
			stored, inForce := map[fact.Key]fact.Fact{}, map[fact.Key]fact.Fact{}
			for step := range 60 {
				for id, changes := range history.Step() {
					for _, c := range changes {
						change := objectsOf(t, id, c.Object)
						if stored[change[0].Key] = change[0].Fact; c.Deleted || change[0].Fact == nil {
							delete(stored, change[0].Key)
						}
					}
				}
				want := maps.Clone(stored)
				maps.DeleteFunc(want, func(key fact.Key, _ fact.Fact) bool { return key.Cluster != "" && !history.Members[key.Cluster] })
				for id, member := range history.Members {
					if key := fact.ClusterKey(id); member {
						want[key] = &fact.Cluster{Whole: true}
					}
				}
				var batch, all []fact.Change
				for key := range inForce {
					if want[key] == nil {
						batch = append(batch, fact.Change{Key: key})
					}
				}
				for key, f := range want {
					if all = append(all, fact.Change{Key: key, Fact: f}); !fact.Equal(f, inForce[key]) {
						batch = append(batch, all[len(all)-1])
					}
				}
				slices.SortFunc(batch, func(a, b fact.Change) int { return a.Key.Compare(b.Key) })
				random.Shuffle(len(batch), func(i, j int) { batch[i], batch[j] = batch[j], batch[i] })
				for part := range slices.Chunk(batch, 1+random.IntN(20)) {
					m.apply(part)
				}
				inForce = want
				if err := m.unusable(!opts.MatchIstiod); err != nil {
					t.Fatalf("step %d: %v", step, err)
				}
				if slices.ContainsFunc(slices.Collect(maps.Keys(m.Workloads)), func(name string) bool { return strings.Contains(name, pushgen.SplitHorizonInfix) }) {
					horizons++
				}
				fresh := newFederation(t, opts)
				fresh.apply(all)
				if diff := gocmp.Diff(fresh.versions, m.versions) + gocmp.Diff(fresh.Findings(), m.Findings()); diff != "" {
					t.Fatalf("step %d, of %v (-fresh +incremental):\n%s\n%v", step, batch, diff, m.Differences(fresh.State))
				}
			}
			var everything []fact.Change
			for key := range inForce {
				everything = append(everything, fact.Change{Key: key})
			}
			if m.apply(everything); len(m.versions)+len(m.Findings()) > 0 {
				t.Errorf("with no object left, it serves %v and finds %v", m.versions, m.Findings())
			}
		})
	}
}

// hazards returns a step of the conformance scenario in which istiod goes wrong, as it is served by default.
func hazards(t *testing.T, step string) *federation {
	read := func(suffix string) string {
		text, err := os.ReadFile("../testdata/conformance/multi-hazards/" + step + suffix)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	m := newFederation(t, pushgen.Options{})
	m.apply(manifestOf(t, "", read(".yaml")), manifestOf(t, "east", read(".east.yaml")))
	return m
}

func meshed(p *corev1.Pod, account string) *corev1.Pod {
	p.Annotations, p.Spec.ServiceAccountName = map[string]string{fact.AnnotationRedirection: "enabled"}, account
	return p
}

func globalService(path, vip, selector string) *corev1.Service {
	s := fixture.Service(path, vip, selector)
	s.Labels = map[string]string{"istio.io/global": "true"}
	return s
}

func TestAnotherNetworkCountsOnlyWhatCanTakeACall(t *testing.T) {
	m := hazards(t, "02-other-network")
	cart := func() *workload.Service { return m.Services[fixture.ServiceKey("shop/cart")] }
	if w := m.horizon("shop/cart"); w != nil {
		t.Errorf("an unready pod, one outside the mesh, a slice and a local entry give %v", w)
	}
	if got, want := cart().GetSubjectAltNames(), []string{"spiffe://cluster.local/ns/shop/sa/cart"}; !slices.Equal(got, want) {
		t.Errorf("got the identities %v, want %v", got, want)
	}
	if queue := m.Services[fixture.ServiceKey("shop/queue")]; len(queue.GetAddresses()) > 0 || !m.has("global-service-mismatch", "Service shop/queue in cluster east") {
		t.Errorf("the headless Service is %v, with the findings %v", queue, m.Findings())
	}
	parts := m.ServiceClusters("shop", "cart")
	if len(parts) != 2 || parts[0].GetEndpoints() != 2 || parts[1].GetMissing() != "none of its endpoints is ready" || !strings.HasPrefix(parts[1].GetNote(), "2 more") {
		t.Errorf("it is explained as %v", parts)
	}

	m.apply(objectsOf(t, "east", meshed(fixture.Pod("shop/cart-3", "node-1", "10.245.1.3", "app=cart"), "cart")))
	if w := m.horizon("shop/cart"); w.GetCapacity().GetValue() != 1 || w.GetNetworkGateway().GetHboneMtlsPort() != 15443 {
		t.Errorf("got %v, want the capacity 1 and the listener's port", w)
	}
	if east := m.ServiceClusters("shop", "cart")[1]; east.GetEndpoints() != 1 || east.GetUnready() != 1 || east.GetGateway() != "198.51.100.1:15443" {
		t.Errorf("it is explained as %v", east)
	}
}

func TestALocalServiceStaysLocal(t *testing.T) {
	m := hazards(t, "03-same-network")
	if w := m.Workloads["east//Pod/shop/vault-1"]; w == nil || len(w.GetServices()) > 0 || !m.has("global-service-mismatch", "Service shop/vault in cluster east") {
		t.Errorf("got %v and %v, want a pod in no service, and a finding", w, m.Findings())
	}
	if why := m.ServiceClusters("shop", "vault")[1].GetMissing(); !strings.Contains(why, "of this cluster is not global") {
		t.Errorf("it is explained by %q", why)
	}
	if w := m.Workloads["east/networking.istio.io/WorkloadEntry/shop/cart-vm"]; w != nil {
		t.Errorf("a local entry is served as a remote one too: %v", w)
	}
	m.apply(objectsOf(t, "", globalService("shop/vault", "10.96.2.1", "app=vault")))
	if w := m.Workloads["east//Pod/shop/vault-1"]; len(w.GetServices()) != 1 || m.has("global-service-mismatch", "Service shop/vault in cluster east") {
		t.Errorf("once it is global here, got %v and %v", w, m.Findings())
	}
}

func TestAnUnlabelledClusterAddsNothing(t *testing.T) {
	m := hazards(t, "01-unlabelled")
	cart := m.Services[fixture.ServiceKey("shop/cart")]
	if len(cart.GetAddresses()) != 1 || len(cart.GetSubjectAltNames()) > 0 || !m.has("cluster-network", "Cluster east") {
		t.Errorf("got %v and %v", cart, m.Findings())
	}
}

const scoped = `{apiVersion: v1, kind: ConfigMap, metadata: {name: istio, namespace: istio-system},
 data: {mesh: 'serviceScopeConfigs: [{scope: GLOBAL, servicesSelector: {matchLabels: {istio.io/global: "true"}}}]'}}`

func gatewayInto(path, class, network, address string) string {
	namespace, name, _ := strings.Cut(path, "/")
	return fmt.Sprintf(`{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: %s, namespace: %s, labels: {topology.istio.io/network: %s}},
 spec: {gatewayClassName: %s, listeners: [{name: mesh, port: 15008, protocol: HBONE, tls: {mode: Terminate, options: {a: b}}}]}, status: {addresses: [{value: %s}]}}`,
		name, namespace, network, class, address)
}

// twoClusters has the Service shop/web in each, and east on a network. The local one is on "here".
func twoClusters(t testing.TB, opts pushgen.Options, network string) *federation {
	m := newFederation(t, opts)
	for id, network := range map[string]string{"": "here", "east": network} {
		m.apply(objectsOf(t, id, fixture.Namespace("istio-system", fact.LabelNetwork+"="+network), fixture.Namespace("shop", fact.LabelDataplaneMode+"=ambient"),
			globalService("shop/web", fixture.IP(len(id)), "app=web")))
	}
	m.apply(manifestOf(t, "", scoped), manifestOf(t, "east", gatewayInto("istio-system/edge", fact.ClassEastWest, network, "198.51.100.1")))
	return m
}

func TestARemoteChangeCostsWhatItTouches(t *testing.T) {
	web := func(name, account, labels string) *corev1.Pod {
		return meshed(fixture.Pod("shop/"+name, "node-1", "10.1.0.1", labels), account)
	}
	for name, tc := range map[string]struct {
		change metav1.Object
		want   pushgen.Counts
	}{
		"a pod gets another label":       {web("a", "web", "app=web,version=2"), pushgen.Counts{}},
		"a pod of no global Service":     {web("c", "web", "app=other"), pushgen.Counts{}},
		"an unready pod of that account": {fixture.Unready(web("c", "web", "app=web")), pushgen.Counts{}},
		"a Service that is not global":   {fixture.Service("shop/other", "10.96.0.9", "app=web"), pushgen.Counts{}},
		"a pod turns unready":            {fixture.Unready(web("a", "web", "app=web")), pushgen.Counts{Workloads: 1}},
		"a pod of another account":       {web("c", "new", "app=web"), pushgen.Counts{Workloads: 1, Services: 1}},
	} {
		m := twoClusters(t, pushgen.Options{}, "there")
		m.apply(objectsOf(t, "east", web("a", "web", "app=web"), web("b", "web", "app=web")))
		if got := m.apply(objectsOf(t, "east", tc.change)); got.Built != tc.want || len(got.Changes) != tc.want.Workloads+tc.want.Services {
			t.Errorf("%s: built %+v and changed %v, want %+v", name, got.Built, got.Changes, tc.want)
		}
		if got := m.apply(objectsOf(t, "", fixture.Policy("shop/p", "app=web", "80"))).Built; got != (pushgen.Counts{Policies: 1}) {
			t.Errorf("%s: a policy then builds %+v", name, got)
		}
	}
}

func TestZtunnelCannotTakeARemotePodForItsOwn(t *testing.T) {
	m := twoClusters(t, pushgen.Options{}, "here")
	own, twin := fixture.Pod("shop/db-0", "node-1", "10.0.0.1", "app=db"), fixture.Pod("shop/db-0", "node-1", "10.1.0.1", "app=open")
	m.apply(objectsOf(t, "east", twin), objectsOf(t, "", fixture.Policy("shop/db", "app=db", "80")))
	name := func() string { return m.Workloads["east//Pod/shop/db-0"].GetName() }
	if name() != "db-0" || m.WhyNotProxy("east", "node-1") != nil {
		t.Errorf("with no twin it is named %q, and its proxy gets %v", name(), m.WhyNotProxy("east", "node-1"))
	}
	if result := m.apply(objectsOf(t, "", own)); name() != "east:db-0" || !result.MembersChanged || m.WhyNotProxy("east", "node-1") == nil || m.WhyNotProxy("east", "node-2") != nil {
		t.Errorf("with a twin it is named %q, and its proxy gets %v", name(), m.WhyNotProxy("east", "node-1"))
	}
	if len(m.Enrollments) != 2 {
		t.Errorf("two pods with one UID have the Enrollments %v", m.Enrollments)
	}
	if m.apply(fixture.Delete(own)); name() != "db-0" {
		t.Errorf("once the twin is gone it is named %q", name())
	}
}

func TestANodeLocalServiceHasNoRemoteEndpoints(t *testing.T) {
	m, s := twoClusters(t, pushgen.Options{}, "here"), globalService("shop/web", "10.96.0.1", "app=web")
	m.apply(objectsOf(t, "east", fixture.Pod("shop/web-1", "node-1", "10.1.0.1", "app=web")))
	listed := func() int { return len(m.Workloads["east//Pod/shop/web-1"].GetServices()) }
	before := listed()
	s.Spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyLocal)
	if m.apply(objectsOf(t, "", s)); before != 1 || listed() != 0 {
		t.Errorf("a pod on east's node-1 lists %d services, and then %d", before, listed())
	}
}

func TestARemoteServiceCannotTakeALocalAddress(t *testing.T) {
	m := twoClusters(t, pushgen.Options{}, "here")
	addresses := func() int { return len(m.Services[fixture.ServiceKey("shop/web")].GetAddresses()) }
	vip := fixture.IP(len("east"))
	for _, vault := range []metav1.Object{fixture.Service("bank/vault", vip, ""), fixture.Pod("bank/vault", "node-1", vip, "app=vault")} {
		if m.apply(objectsOf(t, "", vault)); addresses() != 1 || !m.has("cluster-addresses", "Service shop/web in cluster east") {
			t.Errorf("beside a %T, got %d addresses and %v", vault, addresses(), m.Findings())
		}
		if m.apply(fixture.Delete(vault)); addresses() != 2 || len(m.Findings()) > 0 {
			t.Errorf("once the %T is gone, got %d addresses and %v", vault, addresses(), m.Findings())
		}
	}
}

func TestATenantsGatewayDisplacesNone(t *testing.T) {
	m := twoClusters(t, pushgen.Options{}, "there")
	m.apply(objectsOf(t, "east", meshed(fixture.Pod("shop/a", "node-1", "10.1.0.1", "app=web"), "web")))
	var many []string
	for i := range 1100 {
		many = append(many, gatewayInto(fmt.Sprint("aaa/g", i), fact.ClassRemote, "there", fixture.IP(i)))
	}
	m.apply(manifestOf(t, "", strings.Join(many, "\n---\n")))
	if w := m.horizon("shop/web"); !strings.Contains(w.GetUid(), "/istio-system/edge/") || len(m.Workloads) != 1024+1 {
		t.Errorf("got %v among %d workloads", w, len(m.Workloads))
	}
	if !slices.ContainsFunc(m.Findings(), func(f fact.Finding) bool { return f.Code == fact.CodeOverBudget }) {
		t.Errorf("found only %v", m.Findings())
	}
}

func TestRemoteObjectsGiveWayToLocalOnes(t *testing.T) {
	const budget = 256 << 10
	for _, network := range []string{"here", "there"} {
		m := twoClusters(t, pushgen.Options{Budgets: pushgen.Budgets{Mesh: budget}}, network)
		var local, remote []metav1.Object
		for i := range 300 {
			local = append(local, fixture.Pod(fmt.Sprint("shop/local-", i), "node-1", fixture.IP(100+i), "app=web"))
		}
		for i := range 2000 {
			remote = append(remote, globalService(fmt.Sprint("shop/s", i), fixture.IP(10000+i), fmt.Sprint("app=s", i)),
				meshed(fixture.Pod(fmt.Sprint("shop/p", i), "node-2", fixture.IP(20000+i), fmt.Sprint("app=s", i)), base64.URLEncoding.EncodeToString(make([]byte, 180))))
		}
		size := 0
		for _, c := range m.apply(objectsOf(t, "east", remote...), objectsOf(t, "", local...)).Changes {
			if c.Resource != nil && c.Type == cache.Address {
				size += len(c.Name) + len(c.Resource.Body())
			}
		}
		refused := 0
		for _, f := range m.Findings() {
			if refused++; f.Code != fact.CodeOverBudget || !strings.HasSuffix(f.Object, " in cluster east") {
				t.Errorf("on the network %q, found %v", network, f)
			}
		}
		if refused == 0 || size > budget || size < budget/4 || m.Workloads[fixture.UID("shop/local-299")] == nil {
			t.Errorf("on the network %q, %d objects are refused and %d bytes served", network, refused, size)
		}
	}
}

func TestRemotePodsAreRefusedRatherThanLocalSelectors(t *testing.T) {
	m := twoClusters(t, pushgen.Options{Budgets: pushgen.Budgets{Namespace: 1 << 20}}, "here")
	var policies, pods []metav1.Object
	labels := "all=same"
	for i := range 100 {
		labels += fmt.Sprintf(",l%d=x", i)
		policies = append(policies, fixture.Policy(fmt.Sprint("shop/p", i), fmt.Sprintf("l%d=x", i), "80"))
	}
	for i := range 300 {
		pods = append(pods, fixture.Pod(fmt.Sprint("shop/p", i), "node-1", fixture.IP(100+i), labels))
	}
	m.apply(objectsOf(t, "", policies...), objectsOf(t, "east", pods...))
	if len(m.Policies) != 100 || m.Workloads["east//Pod/shop/p0"] != nil || !m.has(fact.CodeOverBudget, "Pod shop/p0 in cluster east") {
		t.Errorf("%d policies are served, and %d workloads", len(m.Policies), len(m.Workloads))
	}
	if m.apply(fixture.Delete(policies[10:]...)); len(m.Workloads["east//Pod/shop/p0"].GetAuthorizationPolicies()) != 10 {
		t.Errorf("with few selectors, got %v", m.Workloads["east//Pod/shop/p0"])
	}
}

func TestTwinsOfTwoRemoteClustersHaveNoProxy(t *testing.T) {
	m := twoClusters(t, pushgen.Options{}, "here")
	twin := fixture.Pod("shop/db-0", "node-1", "10.2.0.1", "app=db")
	m.apply(objectsOf(t, "east", fixture.Pod("shop/db-0", "node-1", "10.1.0.1", "app=db")), objectsOf(t, "west", fixture.Namespace("istio-system", fact.LabelNetwork+"=here")))
	// The last of a cluster's changes has it join, which would count as a change of members.
	if result := m.apply(objectsOf(t, "west", twin)[:1]); !result.MembersChanged || m.WhyNotProxy("east", "node-1") == nil || m.WhyNotProxy("west", "node-1") == nil {
		t.Errorf("members changed: %t; the proxies get %v and %v", result.MembersChanged, m.WhyNotProxy("east", "node-1"), m.WhyNotProxy("west", "node-1"))
	}
	if m.apply(from("west", fixture.Delete(twin))); m.WhyNotProxy("east", "node-1") != nil {
		t.Errorf("once the twin is gone, the proxy gets %v", m.WhyNotProxy("east", "node-1"))
	}
}

func TestARemotePodCannotTakeAnotherClustersIP(t *testing.T) {
	holder, claimant := fixture.Pod("bank/vault", "node-1", "10.0.0.1", "app=vault"), fixture.Pod("shop/web-1", "east-1", "10.0.0.1", "app=web")
	network := func(name string) *corev1.Namespace {
		return fixture.Namespace("istio-system", fact.LabelNetwork+"="+name)
	}
	for _, id := range []string{"", "central"} {
		for _, holderFirst := range []bool{true, false} {
			m := twoClusters(t, pushgen.Options{}, "here")
			expect := func(when string, served int) {
				t.Helper()
				w := m.Workloads["east//Pod/shop/web-1"]
				if len(w.GetAddresses()) != served || len(w.GetServices()) != served || m.has("cluster-addresses", "Pod shop/web-1 in cluster east") == (served == 1) {
					t.Errorf("%s in cluster %q (first: %t), got %v and %v", when, id, holderFirst, w, m.Findings())
				}
			}
			steps := [][]fact.Change{objectsOf(t, "east", claimant), objectsOf(t, id, network("here"), holder)}
			if holderFirst {
				slices.Reverse(steps)
			}
			m.apply(steps[0])
			m.apply(steps[1])
			if expect("with a holder", 0); len(m.Workloads[cmp.Or(id, "Kubernetes")+"//Pod/bank/vault"].GetAddresses()) != 1 {
				t.Errorf("the holder in cluster %q has lost its IP", id)
			}
			if id != "" {
				m.apply(objectsOf(t, id, network("there")))
				expect("with a holder on another network", 1)
				m.apply(objectsOf(t, id, network("here")))
				expect("with the holder back", 0)
			}
			m.apply(from(id, fixture.Delete(holder)))
			expect("with the holder gone", 1)
		}
	}
}

func TestARemotePodCannotTakeALocalVIP(t *testing.T) {
	for _, vault := range []*corev1.Service{fixture.Service("bank/vault", "10.1.0.1", ""), globalService("bank/vault", "10.1.0.1", "")} {
		m := twoClusters(t, pushgen.Options{}, "here")
		m.apply(objectsOf(t, "east", fixture.Pod("shop/web-1", "east-1", "10.1.0.1", "app=web")))
		addresses := func() int { return len(m.Workloads["east//Pod/shop/web-1"].GetAddresses()) }
		if m.apply(objectsOf(t, "", vault)); addresses() != 0 || !m.has("cluster-addresses", "Pod shop/web-1 in cluster east") {
			t.Errorf("got %d addresses and %v", addresses(), m.Findings())
		}
		if m.apply(fixture.Delete(vault)); addresses() != 1 || len(m.Findings()) > 0 {
			t.Errorf("once the VIP is free, got %d addresses and %v", addresses(), m.Findings())
		}
	}
}

func TestOnlyTheSystemNamespaceLeadsIntoTheLocalNetwork(t *testing.T) {
	m := twoClusters(t, pushgen.Options{}, "there")
	m.apply(objectsOf(t, "", fixture.Pod("shop/a", "node-1", "10.0.0.1", "app=web")))
	result := m.apply(manifestOf(t, "", gatewayInto("tenant/g", fact.ClassRemote, "here", "10.0.0.1")),
		manifestOf(t, "east", gatewayInto("tenant/g", fact.ClassEastWest, "here", "10.0.0.2")))
	if result.Built.Workloads > 0 || !m.has("network-gateway", "Gateway tenant/g") {
		t.Errorf("tenants' Gateways change %v, with the findings %v", result.Changes, m.Findings())
	}
	m.apply(manifestOf(t, "", gatewayInto("istio-system/g", fact.ClassRemote, "here", "192.0.2.1")))
	if w := m.Workloads[fixture.UID("shop/a")]; w.GetNetworkGateway() == nil {
		t.Errorf("with a Gateway in the system namespace, got %v", w)
	}
}

func TestATenantsGatewayCannotTakeAnothersAddress(t *testing.T) {
	m := twoClusters(t, pushgen.Options{}, "there")
	m.apply(manifestOf(t, "", gatewayInto("tenant/g", fact.ClassRemote, "there", "198.51.100.1")))
	if len(m.Workloads) != 1 || m.Workloads["NetworkGateway/there/198.51.100.1/0"] == nil || !m.has("network-gateway", "Gateway tenant/g") {
		t.Errorf("got %v and %v", m.Workloads, m.Findings())
	}
}
