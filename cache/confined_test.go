package cache_test

import (
	"testing"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

func TestAConfinedClientReachesOnlyThePoliciesOfItsView(t *testing.T) {
	m := newMesh(t, cache.Options{}, append(spread(2, 2),
		fixture.Policy("a/mine", "app=app0", "1"), fixture.Policy("a/theirs", "app=app1", "2"), fixture.Policy("b/wide", "", "3"),
		fixture.Policy("b/theirs", "app=app0", "4"))...)
	attach := func(p *proxy) *proxy {
		p.sub = m.Subscribe(cache.View{Node: "node-0", Confined: true})
		t.Cleanup(p.sub.Close)
		return p
	}
	fresh := func() *proxy { return attach(&proxy{Model: xdstest.NewModel(), t: t}) }
	ask := func(names ...string) cache.Request { return cache.Request{Type: cache.Authorization, Subscribe: names} }

	named := fresh()
	named.expect("Authorization +a/mine -a/theirs -b/wide", ask("a/mine", "a/theirs", "b/wide"))

	p := fresh()
	p.expect("Authorization +a/mine -a/theirs", ask("*", "a/theirs"))
	p.expect("", cache.Request{Type: cache.Authorization, Unsubscribe: []string{"*"}})
	p.expect("Authorization -a/theirs", ask("a/theirs"))

	// The pods swap nodes. A policy that was given stays, and stays current.
	m.set(fixture.Pod("a/p0", "node-1", fixture.IP(0), "app=app0"), fixture.Pod("a/p1", "node-0", fixture.IP(1), "app=app1"))
	named.expect("Authorization +a/theirs")
	m.set(fixture.Policy("a/mine", "app=app0", "4"))
	named.expect("Authorization +a/mine")
}

func (p *proxy) resumeConfined(m *mesh) *proxy {
	p.sub = m.Subscribe(cache.View{Node: "node-0", Confined: true})
	p.t.Cleanup(p.sub.Close)
	return p
}

func TestClaimingToHoldAPolicyDoesNotRevealIt(t *testing.T) {
	for _, version := range []string{"", "old", "0123456789abcdef", "w123456789abcdef"} {
		m := newMesh(t, cache.Options{}, append(spread(2, 2), fixture.Policy("a/theirs", "app=app1", "2"),
			fixture.Policy("istio-system/theirs", "app=app1", "3"), fixture.Policy("b/wide", "", "4"))...)
		p := m.proxy("").resumeConfined(m)
		p.Versions[cache.Authorization] = map[string]string{"a/theirs": version, "istio-system/theirs": version, "b/wide": version, "a/none": version}
		p.expect("Authorization -a/none -a/theirs -b/wide -istio-system/theirs", p.first(cache.Authorization))
		m.set(fixture.Policy("a/theirs", "app=app1", "5"))
		p.expect("")
	}
}

func TestKnowingOneVersionOfAPolicyDoesNotRevealTheNext(t *testing.T) {
	m := newMesh(t, cache.Options{}, append(spread(2, 2), fixture.Policy("a/theirs", "app=app1", "2"))...)
	p := m.connect("node-1").resumeConfined(m)
	p.expect("Authorization", p.first(cache.Authorization))
	m.set(fixture.Policy("a/theirs", "app=app1", "5"))
	p.expect("Authorization -a/theirs")
}

func TestAPolicyThatAPodHasStoppedNamingOutlastsAReconnect(t *testing.T) {
	m := newMesh(t, cache.Options{}, append(spread(4, 2), fixture.Policy("a/mine", "app=app0", "1"))...)
	p := m.release(29, "node-0")
	m.set(fixture.Pod("a/p0", "node-0", fixture.IP(0), "app=other"))
	m.set(fixture.Policy("a/mine", "app=app0", "2"))
	p.resumeConfined(m).expect("Authorization +a/mine", p.first(cache.Authorization))

	// Its connections end with the pod, and so does the need.
	m.apply(fixture.Delete(fixture.Pod("a/p0", "", "", "")))
	p.resumeConfined(m).expect("Authorization -a/mine", p.first(cache.Authorization))
}
