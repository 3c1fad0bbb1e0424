package cache_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/cache/ztunnel"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// release is connect for one release of ztunnel.
func (m *mesh) release(release ztunnel.Release, node string) *proxy {
	p := &proxy{Model: xdstest.NewModel(), t: m.t}
	p.Release = release
	p.attach(m, node)
	p.next(p.first(cache.Address), p.first(cache.Authorization))
	return p
}

func (p *proxy) expectOnResume(m *mesh, node, want string) {
	p.t.Helper()
	p.attach(m, node)
	p.expect(want, p.first(cache.Address), p.first(cache.Authorization))
}

func entry(t *testing.T, namespace, spec string) []fact.Change {
	return fixture.YAML(t, fmt.Sprintf(`{apiVersion: networking.istio.io/v1, kind: ServiceEntry, metadata: {name: e, namespace: %s},
  spec: {hosts: [e.example], ports: [{name: tcp, number: 80}], %s}}`, namespace, spec))
}

func TestPassthroughIsLeftOutForReleasesThatRejectIt(t *testing.T) {
	m := newMesh(t, cache.Options{})
	old, current := m.release(27, "n"), m.release(28, "n")
	m.apply(entry(t, "a", "addresses: [192.0.2.1]"))
	old.expect("Address +a/e.example")
	current.expect("Address +a/e.example")
	for _, p := range []*proxy{old, m.release(26, "n")} {
		if s := p.Services["a/e.example"]; s == nil || s.GetLoadBalancing() != nil {
			t.Errorf("%s has %v", p.Release, s)
		}
	}
	for _, p := range []*proxy{current, m.connect("n")} {
		if s := p.Services["a/e.example"]; s.GetLoadBalancing().GetMode() != workload.LoadBalancing_PASSTHROUGH {
			t.Errorf("%s has %v", p.Release, s)
		}
	}
}

func TestARangeIsWithheldFromReleasesThatMisreadIt(t *testing.T) {
	const (
		rest     = ", resolution: STATIC, endpoints: [{address: 10.9.0.1}]"
		endpoint = "Kubernetes/networking.istio.io/ServiceEntry/a/e/10.9.0.1"
	)
	m := newMesh(t, cache.Options{})
	m.apply(entry(t, "a", "addresses: [192.0.2.1]"+rest))
	old, current := m.release(29, "n"), m.release(30, "n")

	m.apply(entry(t, "a", "addresses: [192.0.2.0/24]"+rest))
	old.expect("Address +" + endpoint + " -a/e.example")
	current.expect("Address +" + endpoint + " +a/e.example")
	if s := m.release(29, "n").Services; len(s) != 0 {
		t.Errorf("a new proxy has %v", s)
	}

	// The proxy dropped the endpoint along with the service.
	m.apply(entry(t, "a", "addresses: [192.0.2.1]"+rest))
	old.expect("Address +" + endpoint + " +a/e.example")
}

func TestAVIPPassesBetweenNamespaces(t *testing.T) {
	x, y := fixture.Service("a/x", "10.96.0.1", ""), fixture.Service("b/y", "10.96.0.1", "")
	m := newMesh(t, cache.Options{}, x)
	live, away := m.release(29, ""), m.release(29, "")
	m.apply(fixture.Delete(x), fixture.Set(t, y))
	const handover = "Address -svc:x; Address +b/y.b.svc.cluster.local"
	live.expect(handover)
	away.expectOnResume(m, "", "Authorization; "+handover)
}

func TestAVIPThatTwoNamespacesShareOutlastsOne(t *testing.T) {
	m := newMesh(t, cache.Options{})
	gone := entry(t, "a", "addresses: [192.0.2.1]")
	m.apply(gone, entry(t, "b", "addresses: [192.0.2.1]"))
	p := m.release(29, "")
	gone[0].Fact = nil
	m.apply(gone)
	p.expect("Address -a/e.example; Address +b/e.example")
}

func TestAResumeWithoutVersionsSendsEachResourceOnce(t *testing.T) {
	m := newMesh(t, cache.Options{}, append(spread(2, 2), fixture.Service("a/x", "10.96.0.1", "app=app0"), fixture.Service("a/y", "10.96.0.2", ""),
		fixture.Policy("a/narrow", "app=app0", "80"), fixture.Policy("a/wide", "", "22"))...)
	m.release(30, "node-0").expectOnResume(m, "node-0", "Authorization +a/wide; Address +p0 +p1 +svc:x +svc:y; Authorization +a/narrow")
}

func TestAResumeWithoutVersionsKeepsPoliciesInForce(t *testing.T) {
	for _, node := range []string{"", "n"} {
		web := fixture.Pod("a/web", "n", fixture.IP(1), "app=web")
		p := newMesh(t, cache.Options{}, web, fixture.Policy("a/narrowed", "", "22"), fixture.Policy("a/edited", "app=db", "1"),
			fixture.Pod("a/db", "n", fixture.IP(2), "app=db")).release(30, node)
		other := newMesh(t, cache.Options{}, web, fixture.Policy("a/narrowed", "app=web", "22"), fixture.Policy("a/edited", "app=db", "2"),
			fixture.Pod("a/db2", "n", fixture.IP(3), "app=db"), fixture.Policy("a/added", "app=web", "3"))
		p.expectOnResume(other, node, "Authorization +a/added; Address +web -db; Authorization +a/edited +a/narrowed; Address +db2")
	}
}

func TestAResumeWithoutVersionsFollowsASwapOfVIPs(t *testing.T) {
	x := func(vip string) *corev1.Service { return fixture.Service("a/x", vip, "app=app0") }
	y := func(vip string) *corev1.Service { return fixture.Service("a/y", vip, "app=app1") }
	m := newMesh(t, cache.Options{}, x("10.96.0.1"), y("10.96.0.2"))
	p := m.release(29, "")
	m.apply(fixture.Delete(x(""), y("")))
	m.set(x("10.96.0.2"), y("10.96.0.1"))
	p.expectOnResume(m, "", "Authorization; Address +svc:x +svc:y; Address +svc:x +svc:y")

	// A replica that never saw the swap relies on the endpoints.
	other := newMesh(t, cache.Options{}, append(spread(2, 2), x("10.96.0.1"), y("10.96.0.2"))...)
	p.expectOnResume(other, "", "Authorization; Address +p0 +p1 +svc:x +svc:y")
}

func TestAResumeWithoutVersionsFollowsAVIPToANewService(t *testing.T) {
	p := newMesh(t, cache.Options{}, fixture.Service("a/y", "10.96.0.1", "")).release(29, "")
	other := newMesh(t, cache.Options{}, fixture.Service("a/x", "10.96.0.1", ""), fixture.Service("a/y", "10.96.0.2", ""))
	p.expectOnResume(other, "", "Authorization; Address +svc:x +svc:y")
}

func TestAResumeWithoutVersionsGetsAnEditedSelectorPolicyFirst(t *testing.T) {
	for _, node := range []string{"", "n"} {
		m := newMesh(t, cache.Options{}, fixture.Pod("a/db", "n", fixture.IP(1), "app=db"), fixture.Policy("a/merged", "app=db", "1"),
			fixture.Policy("a/gone", "app=db", "2"), fixture.Policy("a/narrowed", "", "3"), fixture.Policy("a/wide", "", "4"))
		p := m.release(29, node)
		m.apply(fixture.Delete(fixture.Policy("a/gone", "", "")))
		m.set(fixture.Policy("a/merged", "app=db", "2"), fixture.Policy("a/narrowed", "app=db", "3"), fixture.Policy("a/wide", "", "5"))
		m.set(fixture.Policy("a/narrowed", "app=db", "6"))
		p.expectOnResume(m, node, "Authorization +a/merged +a/wide; Address +db; Authorization +a/narrowed -a/gone")
	}
}
