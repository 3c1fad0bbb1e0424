package cache_test

import (
	"testing"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/fixture"
	"github.com/ambit-mesh/ambit/internal/xdstest"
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

	claimant := fresh()
	claimant.Versions[cache.Authorization] = map[string]string{"a/mine": "old", "b/theirs": "old", "b/wide": ""}
	claimant.expect("Authorization +a/mine -b/theirs -b/wide", claimant.first(cache.Authorization))

	// The pods swap nodes. A policy that was given stays, across a reconnect too.
	m.set(fixture.Pod("a/p0", "node-1", fixture.IP(0), "app=app0"), fixture.Pod("a/p1", "node-0", fixture.IP(1), "app=app1"))
	named.expect("Authorization +a/theirs")
	claimant.expect("Authorization +a/theirs")
	m.set(fixture.Policy("a/mine", "app=app0", "4"))
	attach(claimant).expect("Authorization +a/mine", claimant.first(cache.Authorization))
}
