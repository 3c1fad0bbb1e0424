package cache_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
)

func TestAnEditHasOnlyItsNamesakesReviewed(t *testing.T) {
	m := newMesh(t, cache.Options{})
	p := m.proxy("node-1")
	service := fixture.ServiceKey("a/web")
	horizon := "there/SplitHorizonWorkload/istio-system/edge/198.51.100.1/" + service
	held := []string{service, horizon, fixture.ServiceKey("a/other")}
	for i := range 100 {
		held = append(held, fmt.Sprint("east//Pod/a/db-", i))
	}
	var asked []string
	spares := true
	p.sub.SetSpare(func(name string, _ bool, _ cache.Current) bool {
		asked = append(asked, name)
		return spares
	})
	p.expect("Address", cache.Request{Type: cache.Address, Versions: func(yield func(name, version []byte) bool) {
		for _, name := range held {
			if !yield([]byte(name), nil) {
				return
			}
		}
	}})
	expect := func(sent string, want ...string) {
		t.Helper()
		asked = nil
		if got := p.next(); got != sent {
			t.Errorf("got %q, want %q", got, sent)
		}
		if slices.Sort(asked); !slices.Equal(asked, slices.Sorted(slices.Values(want))) {
			t.Errorf("it asks about %v, want %v", asked, want)
		}
	}
	m.set(fixture.Service("a/web", "10.96.0.1", "app=web"))
	expect("", service, horizon)
	m.set(fixture.Pod("a/db-1", "node-2", "10.0.0.1", "app=db"))
	expect("Address +db-1")
	spares = false
	m.set(fixture.Pod("a/db-2", "node-1", "10.0.0.2", "app=db"))
	expect("Address +db-2; Address -east//Pod/a/db-2", "east//Pod/a/db-2")
	spares = true
	m.ReviewSpared(t.Context())
	expect("", slices.DeleteFunc(held, func(name string) bool { return name == "east//Pod/a/db-2" })...)
}

func TestClientsShareWhatTheyWereSpared(t *testing.T) {
	m, spares := newMesh(t, cache.Options{}, spread(100, 4)...), true
	holder := m.connect("x")
	holder.Release = 30
	proxies := []*proxy{m.proxy("x"), m.proxy("y")}
	for _, p := range proxies {
		p.sub.SetSpare(func(string, bool, cache.Current) bool { return spares })
		p.step(holder.first(cache.Address))
	}
	spares = false
	m.ReviewSpared(t.Context())
	parts := map[*byte]int{}
	for _, p := range proxies {
		for _, response := range p.step() {
			for _, part := range response.Parts {
				parts[&part[0]]++
			}
		}
	}
	if counts := slices.Collect(maps.Values(parts)); !slices.Equal(counts, []int{2, 2, 2, 2}) {
		t.Errorf("the parts are each sent %v times, want one for each node that both share", counts)
	}
}
