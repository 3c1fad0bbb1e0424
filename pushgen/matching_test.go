package pushgen_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	securityapi "istio.io/api/security/v1beta1"
	securityv1 "istio.io/client-go/pkg/apis/security/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/internal/testkit/shapes"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// someBits returns labels for the bits of n that are set, beside one that all share.
func someBits(n int) string {
	labels := "app=web"
	for bit := 0; n>>bit > 0; bit++ {
		if n>>bit&1 == 1 {
			labels += fmt.Sprintf(",bit%d=v", bit)
		}
	}
	return labels
}

func peerAuthentication(path, selector string, mode securityapi.PeerAuthentication_MutualTLS_Mode) *securityv1.PeerAuthentication {
	policy := fixture.Policy(path, selector, "")
	p := &securityv1.PeerAuthentication{ObjectMeta: policy.ObjectMeta}
	p.Spec.Selector, p.Spec.Mtls = policy.Spec.GetSelector(), &securityapi.PeerAuthentication_MutualTLS{Mode: mode}
	return p
}

func isOverMatching(f fact.Finding) bool { return strings.Contains(f.Effect, "comparisons") }

// overMatched returns a mesh whose namespace shop has used up its comparisons, on Services.
func overMatched(t *testing.T) mesh {
	m := meshWith(t, pushgen.Options{Budgets: pushgen.Budgets{Namespace: 1 << 20}})
	objects := []metav1.Object{fixture.Pod("shop/web", "node", fixture.IP(1000), "app=web,rare=v")}
	for i := range 256 {
		objects = append(objects, fixture.Pod(fmt.Sprint("shop/pod", i), "node", fixture.IP(i), someBits(i)),
			created(i, fixture.Service(fmt.Sprint("shop/s", i), fixture.IP(2000+i), someBits(i+1))))
	}
	m.set(objects...)
	if refused := m.refused(); !slices.Contains(refused, "Service shop/s254") || slices.Contains(refused, "Service shop/s0") {
		t.Fatalf("the newest Services should be refused, not %q", refused)
	}
	return m
}

func TestAPolicyWhoseSelectorIsRefusedClosesItsNamespace(t *testing.T) {
	allow := fixture.Policy("shop/p", "bit0=v", "81")
	allow.Spec.Action = fact.Allow
	deny := fixture.Policy("shop/p", "bit0=v", "81")
	deny.Spec.Action = fact.Deny
	for name, c := range map[string]struct {
		policy metav1.Object
		admits bool
	}{
		"ALLOW":                   {allow, false},
		"DENY":                    {deny, false},
		"PeerAuthentication":      {peerAuthentication("shop/p", "bit0=v", securityapi.PeerAuthentication_MutualTLS_STRICT), false},
		"a rare label":            {peerAuthentication("shop/p", "app=web,rare=v", securityapi.PeerAuthentication_MutualTLS_PERMISSIVE), true},
		"a selector that is used": {peerAuthentication("shop/p", someBits(1), securityapi.PeerAuthentication_MutualTLS_STRICT), true},
		"another namespace":       {fixture.Policy("other/p", "bit0=v", "81"), true},
		"the root namespace":      {fixture.Policy("istio-system/p", "bit0=v", "81"), true},
	} {
		t.Run(name, func(t *testing.T) {
			m := overMatched(t)
			change := fixture.Set(t, created(1000, c.policy))
			if verdict := m.gen.Trial(change[0]).Run().OverBudget; (verdict == "") != c.admits {
				t.Errorf("the trial says %q", verdict)
			}
			m.apply(change)
			if got := m.admits(call(plaintext, 80)); got != c.admits || slices.Contains(m.refused(), change[0].Key.String()) == c.admits {
				t.Errorf("a pod that it does not select admits a call: %v", got)
			}
			if m.apply(fixture.Delete(c.policy)); !m.admits(call(plaintext, 80)) {
				t.Error("the namespace stays closed")
			}
		})
	}
}

func TestSelectorsAreRefusedAlikeAfterAnyHistory(t *testing.T) {
	refused := map[string]bool{}
	for seed := range uint64(6) {
		rng, facts := rand.New(rand.NewPCG(seed, 0)), map[fact.Key]fact.Change{}
		opts := pushgen.Options{MatchIstiod: seed%3 == 2, Budgets: pushgen.Budgets{Namespace: []int{1 << 15, 1 << 19}[seed%2]}}
		m, size := meshWith(t, opts), []int{80, 400}[seed%2]
		for step := range 16 {
			batch := map[fact.Key]fact.Change{}
			for range 1 + rng.IntN(size)*rng.IntN(3) {
				n, labels := rng.IntN(size), someBits(rng.IntN(256))
				path := fmt.Sprint("shop/o", n)
				pod, entry := fixture.Pod(path, "node", fixture.IP(n), labels), shapes.Entry(fmt.Sprint("shop/o", n%4), 1, 3, 1, 0)
				entry.Spec.GetEndpoints()[0].Labels = pod.Labels
				o := []metav1.Object{
					pod, pod, pod, entry, fixture.Service(path, fixture.IP(1000+n), labels), fixture.Policy(path, labels, "80"),
					peerAuthentication(path, labels, securityapi.PeerAuthentication_MutualTLS_Mode(1+n%3)),
				}[rng.IntN(7)]
				c := fixture.Set(t, created(rng.IntN(5), o))[0]
				if rng.IntN(16) < step-4 {
					c.Fact = nil
				}
				batch[c.Key] = c
			}
			m.apply(slices.Collect(maps.Values(batch)))
			maps.Copy(facts, batch)
			maps.DeleteFunc(facts, func(_ fact.Key, c fact.Change) bool { return c.Fact == nil })
			all := slices.Collect(maps.Values(facts))
			fresh := meshWith(t, opts, all...)
			if err := m.Differences(fresh.State); err != nil {
				t.Fatalf("seed %d, step %d: %v", seed, step, err)
			}
			if !slices.Equal(m.gen.Findings(), fresh.gen.Findings()) {
				t.Fatalf("seed %d, step %d: refused are %q, and afresh %q", seed, step, m.refused(), fresh.refused())
			}
			if step%8 == 6 {
				checkNoWider(t, m, meshWith(t, pushgen.Options{MatchIstiod: opts.MatchIstiod}, all...))
			}
			for _, f := range m.gen.Findings() {
				if isOverMatching(f) {
					refused[strings.Fields(f.Object)[0]] = true
				}
			}
		}
	}
	if len(refused) != 3 {
		t.Errorf("selectors were refused only of %v", refused)
	}
}
