package cache_test

import (
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
)

func connectAll(m *mesh, nodes int) (proxies []*proxy) {
	for i := range nodes {
		proxies = append(proxies, m.connect(fmt.Sprint("node-", i)))
	}
	return proxies
}

func wokenOf(proxies []*proxy) string {
	woken := []int{}
	for i, p := range proxies {
		if p.woken() {
			woken = append(woken, i)
		}
	}
	return fmt.Sprint(woken)
}

// buffers counts the distinct buffers among responses.
func buffers(responses []cache.Response) int {
	distinct := map[*byte]bool{}
	for _, r := range responses {
		for _, part := range r.Parts {
			distinct[&part[0]] = true
		}
	}
	return len(distinct)
}

func TestOnePodChangeIsEncodedOnceForAllClients(t *testing.T) {
	m := newMesh(t, cache.Options{}, spread(100, 20)...)
	proxies := connectAll(m, 20)
	pod := fixture.Unready(fixture.Pod("a/p3", "node-3", fixture.IP(3), "app=app3"))
	m.set(pod)
	var all []cache.Response
	for _, p := range proxies {
		responses := p.step()
		if got := p.apply(responses...); got != "Address +p3" {
			t.Errorf("got %q", got)
		}
		all = append(all, responses...)
	}
	if n := buffers(all); n != 1 {
		t.Errorf("20 clients were sent %d buffers, want 1", n)
	}

	wokenOf(proxies)
	pod.Labels["unselected"] = "label"
	if commit := m.set(pod); commit.Changed != 0 || m.sweep() != 0 || wokenOf(proxies) != "[]" {
		t.Errorf("an edit that alters no output made %+v", commit)
	}
}

func TestTheOwnNodeHearsFirstAndBacklogMerges(t *testing.T) {
	m := newMesh(t, cache.Options{}, spread(6, 3)...)
	proxies := connectAll(m, 3)
	for i := range 1000 {
		m.set(fixture.Pod("a/p0", "node-0", fixture.IP(1000+i), "app=app0"))
		m.set(fixture.Pod("a/brief", "node-0", fixture.IP(99), "app=brief"))
		m.apply(fixture.Delete(fixture.Pod("a/brief", "", "", "")))
	}
	m.set(fixture.Pod("a/new", "node-2", fixture.IP(50), "app=new"))
	if got := wokenOf(proxies); got != "[0 2]" {
		t.Errorf("before the tick, woke %s", got)
	}
	proxies[2].expect("Address +new +p0")
	if m.sweep(); wokenOf(proxies) != "[0 1]" {
		t.Error("the tick did not wake just those who are behind")
	}
	proxies[0].expect("Address +new +p0")
	proxies[1].expect("Address +new +p0")
	if m.sweep(); m.Stats().LogBytes != 0 {
		t.Errorf("with nobody behind, the log keeps %d bytes", m.Stats().LogBytes)
	}
}

func TestAPolicyEditWakesOnlyTheNodesThatHoldOrNeedIt(t *testing.T) {
	m := newMesh(t, cache.Options{}, append(spread(4, 4), fixture.Pod("b/other", "node-4", fixture.IP(9), "app=app1"))...)
	proxies := connectAll(m, 5)
	for _, step := range []struct {
		path, selector, port, woken string
		first                       string // what the first of them is sent
	}{
		{"a/p", "app=app1", "80", "[1]", "Authorization +a/p; Address +p1"},
		{"a/p", "app=app1", "81", "[1]", "Authorization +a/p"},
		{"a/p", "app=app2", "81", "[1 2]", "Address +p1"},
		{"a/p", "app=app2", "82", "[1 2]", "Authorization +a/p"}, // node 1 retains it
		{"a/unused", "app=none", "80", "[]", ""},
		{"b/wide", "", "80", "[4]", "Authorization +b/wide"},
		{"istio-system/global", "", "80", "[0 1 2 3 4]", "Authorization +istio-system/global"},
	} {
		m.set(fixture.Policy(step.path, step.selector, step.port))
		m.sweep()
		if got := wokenOf(proxies); got != step.woken {
			t.Errorf("%+v woke %s", step, got)
		}
		first := ""
		for _, p := range proxies {
			if sent := p.next(); first == "" {
				first = sent
			}
		}
		if first != step.first {
			t.Errorf("%+v sent %q", step, first)
		}
	}
	m.apply(fixture.Delete(fixture.Pod("a/p1", "", "", "")))
	proxies[1].expect("Address -p1; Authorization -a/p")
}

func TestPoliciesComeBeforeWorkloadsAndLeaveAfter(t *testing.T) {
	for _, node := range []string{"", "n"} {
		m := newMesh(t, cache.Options{})
		p := m.connect(node)
		m.set(fixture.Pod("a/web", "n", fixture.IP(1), "app=web"), fixture.Policy("a/old", "app=web", "80"))
		p.expect("Authorization +a/old; Address +web")

		m.apply(fixture.Delete(fixture.Policy("a/old", "", "")))
		m.set(fixture.Policy("a/new", "app=web", "80"), fixture.Policy("a/wide", "", "22"))
		p.expect("Authorization +a/new +a/wide; Address +web; Authorization -a/old")

		m.set(fixture.Policy("a/wide", "app=web", "22"))
		p.expect("Address +web; Authorization +a/wide")

		m.set(fixture.Policy("a/wide", "", "22"))
		p.expect("Authorization +a/wide; Address +web")

		// The same on a resume, where only the versions say what the client has.
		other := newMesh(t, cache.Options{}, fixture.Pod("a/web", "n", fixture.IP(1), "app=web"),
			fixture.Policy("a/newer", "app=web", "80"), fixture.Policy("a/wide", "app=web", "22"))
		p.attach(other, node)
		p.expect("Authorization +a/newer; Address +web; Authorization +a/wide -a/new", p.first(cache.Address), p.first(cache.Authorization))
	}
}

func TestNewClientsShareOneSnapshotEvenUnderChurn(t *testing.T) {
	const nodes, clients = 10, 50
	m := newMesh(t, cache.Options{}, spread(100, nodes)...)
	var all []cache.Response
	for i := range clients {
		m.set(fixture.Pod("a/p0", "node-0", fixture.IP(1000+i), "app=app0"))
		p := m.proxy("")
		responses := p.step(cache.Request{Type: cache.Address})
		if p.apply(responses...); len(p.Workloads) != 100 {
			t.Fatalf("a new client has %d workloads", len(p.Workloads))
		}
		all = append(all, responses...)
	}
	if n := buffers(all); n != nodes-1+clients {
		t.Errorf("%d buffers, want one for each quiet node and one for each change to the other", n)
	}
}

func TestAClientThatFallsOffTheLogMustStartOver(t *testing.T) {
	const limit = 8 << 10
	m := newMesh(t, cache.Options{LogBytes: limit}, spread(2, 2)...)
	stuck, healthy := m.connect("node-0"), m.connect("node-1")
	for i := range 100 {
		m.set(fixture.Pod("a/p0", "node-0", fixture.IP(1000+i), "app=app0"))
		healthy.expect("Address +p0")
		if n := m.Stats().LogBytes; n > 2*(limit+1<<10) { // addresses and enrollments, each with its largest revision
			t.Fatalf("the log has %d bytes", n)
		}
	}
	if _, err := stuck.sub.Next(); !errors.Is(err, cache.ErrTooFarBehind) {
		t.Errorf("got %v", err)
	}
}

func TestAVIPThatChangesHandsIsGivenUpFirst(t *testing.T) {
	x := func(vip string) *corev1.Service { return fixture.Service("a/x", vip, "") }
	y := func(vip string) *corev1.Service { return fixture.Service("a/y", vip, "") }
	m := newMesh(t, cache.Options{}, x("10.96.0.1"), y("10.96.0.2"))
	live, resumed, cutOff := m.connect(""), m.connect(""), m.connect("")

	m.set(x("10.96.0.2"), y("10.96.0.1"))
	const swap = "Address +svc:x +svc:y; Address +svc:x +svc:y"
	live.expect(swap)
	resumed.attach(m, "")
	resumed.expect(swap, resumed.first(cache.Address))
	cutOff.apply(cutOff.step()[0])
	if cutOff.CheckIndexes() == nil {
		t.Fatal("half of a swap was expected to lose a VIP")
	}
	cutOff.attach(m, "")
	cutOff.expect(swap, cutOff.first(cache.Address))

	m.apply(fixture.Delete(y("")))
	m.set(fixture.Service("a/z", "10.96.0.1", ""))
	live.expect("Address -svc:y; Address +svc:z")
	resumed.attach(m, "")
	resumed.expect("Address -svc:y; Address +svc:z", resumed.first(cache.Address))
}

func TestEndpointsAreSentAgainWhenZtunnelHasDiscardedThem(t *testing.T) {
	service := fixture.Service("a/web", "10.96.0.1", "app=web")
	m := newMesh(t, cache.Options{}, service,
		fixture.Pod("a/up", "n", fixture.IP(1), "app=web"), fixture.Unready(fixture.Pod("a/down", "n", fixture.IP(2), "app=web")))
	live, resumed := m.connect(""), m.connect("")
	service.Spec.PublishNotReadyAddresses = true
	m.set(service)
	live.expect("Address +down +svc:web")
	resumed.attach(m, "")
	resumed.expect("Address +down +svc:web", resumed.first(cache.Address))

	// A client that has seen the service go, and nothing since.
	if err := live.Apply(removal(fixture.ServiceKey("a/web"))); err != nil {
		t.Fatal(err)
	}
	live.attach(m, "")
	live.expect("Address +down +svc:web +up", live.first(cache.Address))
}

func TestAReusedIPLeadsToTheNewPod(t *testing.T) {
	old, reused := fixture.Pod("a/old", "n", fixture.IP(1), "app=web"), fixture.Pod("a/new", "n", fixture.IP(1), "app=web")
	finished := old.DeepCopy()
	finished.Status.Phase = corev1.PodSucceeded
	onHost := fixture.Pod("a/host", "n", fixture.IP(1), "app=web")
	onHost.Spec.HostNetwork = true
	for _, order := range []string{"fnd", "nfd", "fdn", "nd", "dn"} {
		m := newMesh(t, cache.Options{}, old, onHost, fixture.Service("a/web", "10.96.0.1", "app=web"))
		all := m.connect("")
		for _, event := range order {
			switch event {
			case 'f':
				m.set(finished)
			case 'n':
				m.set(reused)
			case 'd':
				m.apply(fixture.Delete(old))
			}
		}
		all.expect("Address +new -old")
		if got := all.Endpoints[fixture.ServiceKey("a/web")]; len(got) != 2 || !got[fixture.UID("a/host")] {
			t.Errorf("%s: the endpoints are %v", order, got)
		}
		m.proxy("").expect("Address +new -/"+fixture.IP(1), subscribe("/"+fixture.IP(1)))
	}
}

func TestAPodWithNoIPYetIsGivenToItsOwnNodeOnly(t *testing.T) {
	for _, allPolicies := range []bool{false, true} {
		m := newMesh(t, cache.Options{}, fixture.Namespace("a", "istio.io/dataplane-mode=ambient"), fixture.Policy("a/p", "app=web", "80"))
		home, other, full := m.proxy(""), m.connect("other"), m.connect("")
		home.sub = m.Subscribe(cache.View{Node: "n", AllPolicies: allPolicies})
		home.next(home.first(cache.Address), home.first(cache.Authorization))

		m.set(fixture.Pod("a/web", "n", "", "app=web"))
		home.next()
		if w := home.Workloads[fixture.UID("a/web")]; w == nil || len(w.GetAddresses()) > 0 || len(w.GetAuthorizationPolicies()) != 1 || home.Policies["a/p"] == nil {
			t.Errorf("its node has %v and %v", w, home.Policies)
		}
		other.expect("")
		full.expect("")

		m.set(fixture.Pod("a/web", "n", fixture.IP(1), "app=web"))
		for _, p := range []*proxy{home, other, full} {
			p.expect("Address +web")
		}
	}
}

func TestEnrollmentsGoOnlyToTheirNode(t *testing.T) {
	m := newMesh(t, cache.Options{}, spread(2, 2)...)
	request := cache.Request{Type: cache.Enrollment}
	agent := m.proxy("node-0")
	agent.expect("Enrollment +uid-a-p0", request)
	agent.expect("Enrollment -uid-a-p1", cache.Request{Type: cache.Enrollment, Subscribe: []string{"uid-a-p1"}})
	m.proxy("").expect("Enrollment", request)
	m.proxy(cache.AllNodes).expect("Enrollment +uid-a-p0 +uid-a-p1", request)

	m.set(fixture.Pod("a/far", "node-1", "", ""), fixture.Pod("a/unscheduled", "", "", ""))
	if agent.woken() {
		t.Error("another node's pod woke the agent")
	}
	m.apply(fixture.Set(t, fixture.Pod("a/near", "node-0", "", "")), fixture.Delete(fixture.Pod("a/p0", "", "", "")))
	agent.expect("Enrollment +uid-a-near -uid-a-p0")
}

func BenchmarkFanOut(b *testing.B) {
	m := newMesh(b, cache.Options{}, spread(20_000, 500)...)
	var proxies []*proxy
	for i := range 500 {
		proxies = append(proxies, m.proxy(fmt.Sprint("node-", i)))
		proxies[i].step(cache.Request{Type: cache.Address}, cache.Request{Type: cache.Authorization})
	}
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		m.set(fixture.Pod("a/p0", "node-0", fixture.IP(1<<20+i%2), "app=app0"))
		m.sweep()
		for _, p := range proxies {
			p.step()
		}
	}
}

func BenchmarkResume(b *testing.B) {
	m := newMesh(b, cache.Options{}, spread(20_000, 500)...)
	var held [][2][]byte
	for name, version := range m.connect("node-0").Versions[cache.Address] {
		held = append(held, [2][]byte{[]byte(name), []byte(version)})
	}
	b.ReportAllocs()
	for b.Loop() {
		sub := m.Subscribe(cache.View{Node: "node-0"})
		step, err := sub.Next(cache.Request{Type: cache.Address, Versions: func(yield func(name, version []byte) bool) {
			for _, entry := range held {
				yield(entry[0], entry[1])
			}
		}})
		if err != nil || step.Responses[0].Items != 0 {
			b.Fatal(step, err)
		}
		sub.Close()
	}
}
