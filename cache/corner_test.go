package cache_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
)

func TestOneHugeRevisionPushesNobodyOffTheLog(t *testing.T) {
	m := newMesh(t, cache.Options{LogBytes: 4 << 10})
	p := m.connect("")
	m.set(fixture.Pod("b/before", "n", fixture.IP(1000), "app=web"))
	m.set(spread(100, 3)...)
	m.set(fixture.Pod("b/after", "n", fixture.IP(1001), "app=web"))
	if p.next(); len(p.Workloads) != 102 {
		t.Errorf("it holds %d workloads", len(p.Workloads))
	}
}

func TestAMissingNameStaysSubscribedBesideManyThatExist(t *testing.T) {
	const n = 1<<14 + 1
	c := cache.New(cache.Options{})
	set := func(name string) cache.Change {
		return cache.Encode(cache.Address, name, cache.Content{Body: []byte(name)}, cache.Traits{})
	}
	var changes []cache.Change
	keys := []string{"late"}
	for i := range n {
		changes, keys = append(changes, set(fmt.Sprint(i))), append(keys, fmt.Sprint(i))
	}
	c.Commit(changes)
	sub := c.Subscribe(cache.View{})
	defer sub.Close()
	if _, err := sub.Next(subscribe(keys...)); err != nil {
		t.Fatal(err)
	}
	c.Commit([]cache.Change{set("late")})
	if step, err := sub.Next(); len(step.Responses) != 1 {
		t.Errorf("when it appeared: %d responses, %v", len(step.Responses), err)
	}
}

func TestAKeyDroppedAsTheWildcardComesLeavesTheIndex(t *testing.T) {
	m := newMesh(t, cache.Options{})
	m.proxy("") // with no subscription at all, a commit would not look at the index
	sub := m.Subscribe(cache.View{Node: "n", AllPolicies: true})
	for _, req := range []cache.Request{
		{Type: cache.Authorization, Subscribe: []string{"a/p"}},
		{Type: cache.Authorization, Subscribe: []string{"*"}, Unsubscribe: []string{"a/p"}},
	} {
		if _, err := sub.Next(req); err != nil {
			t.Fatal(err)
		}
	}
	sub.Close()
	if woken := m.set(fixture.Policy("a/p", "", "80")).Woken; woken != 0 {
		t.Errorf("%d closed subscriptions were woken", woken)
	}
}

func TestWhatWasSentUnaskedCanBeUnsubscribed(t *testing.T) {
	m := newMesh(t, cache.Options{}, append(spread(1, 1), fixture.Service("a/web", "10.96.0.1", "app=app0"))...)
	p := m.proxy("")
	p.expect("Address +p0 +svc:web", subscribe(fixture.ServiceKey("a/web")))
	p.expect("", unsubscribe(fixture.ServiceKey("a/web"), fixture.UID("a/p0")))
	m.set(fixture.Pod("a/p0", "node-0", fixture.IP(7), "app=app0"))
	p.expect("")
}

func TestAMissingNameBesideTheWildcardDoesNotSplitTheFirstState(t *testing.T) {
	m := newMesh(t, cache.Options{}, append(spread(1, 1), fixture.Service("a/web", "10.96.0.1", "app=app0"))...)
	m.proxy("").expect("Address +p0 +svc:web -svc:none", subscribe("*", fixture.ServiceKey("a/none")))
}

func TestAClientOfPoliciesAloneIsAnsweredInOneResponse(t *testing.T) {
	m := newMesh(t, cache.Options{}, fixture.Policy("a/p", "", "80"))
	m.proxy("").expect("Authorization -a/none", cache.Request{Type: cache.Authorization, Subscribe: []string{"a/none"}})

	p := m.connect("")
	m.apply(fixture.Delete(fixture.Policy("a/p", "", "80")), fixture.Set(t, fixture.Policy("a/q", "", "80")))
	p.attach(m, "")
	p.expect("Authorization +a/q -a/p", p.first(cache.Authorization))
}

func TestClientsWithAnotherServersVersionsShareTheSnapshot(t *testing.T) {
	m := newMesh(t, cache.Options{}, spread(3, 1)...)
	resume := func() []byte {
		p := m.connect("")
		for name := range p.Versions[cache.Address] {
			p.Versions[cache.Address][name] = strings.Repeat("0", 16)
		}
		p.attach(m, "")
		responses := p.step(p.first(cache.Address))
		if got, want := p.apply(responses...), "Address +p0 +p1 +p2"; got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
		return responses[0].Parts[0]
	}
	if a, b := resume(), resume(); &a[0] != &b[0] {
		t.Error("each client was given a copy of its own")
	}
}
