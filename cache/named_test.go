package cache_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

func removal(name string) *xdstest.Response {
	return &xdstest.Response{TypeUrl: cache.Address.URL(), RemovedResources: []string{name}}
}

func moved(i int) *corev1.Pod {
	return fixture.Pod(fmt.Sprint("a/p", i), "elsewhere", fixture.IP(100+i), "app=moved")
}

func TestNamesAndTheWildcardAreSeparateStates(t *testing.T) {
	p0, p1, p2 := fixture.UID("a/p0"), fixture.UID("a/p1"), fixture.UID("a/p2")
	m := newMesh(t, cache.Options{}, spread(3, 3)...)

	p := m.proxy("")
	p.expect("Address +p0", subscribe(p0))
	p.expect("Address +p0", subscribe(p0)) // answered though nothing changed
	p.expect("", unsubscribe(p0, "never-subscribed"))
	m.set(moved(0))
	p.expect("") // with no names left it is still no wildcard
	p.expect("Address +p0", subscribe(p0))
	p.expect("Address +p0 +p1 +p2", subscribe("*"))
	p.expect("", unsubscribe("*"))
	m.set(moved(1), fixture.Unready(moved(0)))
	p.expect("Address +p0")

	implicit := m.proxy("")
	implicit.expect("Address +p0 +p1 +p2", cache.Request{Type: cache.Address})
	implicit.expect("Address +p1 -nothing", subscribe(p1, "nothing"))
	m.set(moved(2))
	implicit.expect("Address +p2") // the wildcard has survived the names
	implicit.expect("Address +p1 -nothing", unsubscribe(p1, "nothing"))
	implicit.expect("Address +p2", subscribe(p2))
	implicit.expect("", unsubscribe("*"))
	m.set(fixture.Unready(moved(1)), fixture.Unready(moved(2)))
	implicit.expect("Address +p2")
}

const waypointed = `
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: way, namespace: a}
spec: {gatewayClassName: istio-waypoint, listeners: [{name: mesh, port: 15008, protocol: HBONE}]}
status: {addresses: [{type: IPAddress, value: 10.96.0.9}]}
`

func TestOnDemandBringsMembersAndWaypointsAndWakesOnlySubscribers(t *testing.T) {
	web := fixture.Service("a/web", "10.96.0.1", "app=web")
	web.Labels = map[string]string{"istio.io/use-waypoint": "way"}
	m := newMesh(t, cache.Options{}, web, fixture.Service("a/way", "10.96.0.9", "app=way"),
		fixture.Pod("a/own", "n", fixture.IP(1), "app=own"), fixture.Pod("a/web1", "far", fixture.IP(2), "app=web"),
		fixture.Pod("a/way1", "far", fixture.IP(3), "app=way"), fixture.Pod("a/lone", "far", fixture.IP(4), "app=lone"))
	m.apply(fixture.YAML(t, waypointed))

	p, idle := m.proxy("n"), m.proxy("empty")
	p.expect("Address +own", onDemand)
	idle.expect("Address", onDemand)
	p.expect("Address +svc:way +svc:web +way1 +web1 -/10.96.0.1", subscribe("/10.96.0.1"))
	p.expect("Address -/"+fixture.IP(7), subscribe("/"+fixture.IP(7)))
	p.expect("Address -/"+fixture.IP(7), subscribe("/"+fixture.IP(7))) // ztunnel asks again and waits

	m.set(fixture.Unready(fixture.Pod("a/lone", "far", fixture.IP(4), "app=lone")))
	if n := m.sweep(); n != 0 {
		t.Errorf("a pod that nobody holds woke %d", n)
	}
	m.set(fixture.Pod("a/web2", "far", fixture.IP(5), "app=web"), fixture.Pod("a/missed", "far", fixture.IP(7), "app=missed"))
	if n := m.sweep(); n != 1 || !p.woken() {
		t.Errorf("woke %d, want just the subscriber", n)
	}
	p.expect("Address +missed +web2")

	// On a resume what it holds is its subscription, and a lookup without a version is still open.
	p.Versions[cache.Address]["/"+fixture.IP(4)] = ""
	p.attach(m, "n")
	resume := onDemand
	resume.Versions = p.first(cache.Address).Versions
	p.expect("Address +lone -/"+fixture.IP(4), resume)
	m.apply(fixture.Delete(fixture.Pod("a/web1", "", "", "")))
	p.expect("Address -web1")
}

func TestKeysThatMatchNothingAreBounded(t *testing.T) {
	m := newMesh(t, cache.Options{}, spread(1, 1)...)
	p := m.proxy("")
	p.expect("Address +p0", subscribe(fixture.UID("a/p0")))
	var keys []string
	for i := range 20_000 {
		keys = append(keys, "/"+fixture.IP(1000+i))
	}
	if responses := p.step(subscribe(keys...)); responses[0].Items != len(keys) {
		t.Errorf("%d of %d misses were answered", responses[0].Items, len(keys))
	}
	m.set(fixture.Pod("a/forgotten", "n", fixture.IP(1000), "app=x"), moved(0))
	p.expect("Address +p0")
}

func TestTheWorkloadTypeHasTheSameNamesAndVersions(t *testing.T) {
	m := newMesh(t, cache.Options{}, append(spread(2, 2), fixture.Service("a/web", "10.96.0.1", "app=app0"))...)
	p, addresses := m.proxy(""), m.connect("")
	p.expect("Workload +p0 +p1", cache.Request{Type: cache.Workload})
	for name, version := range p.Versions[cache.Workload] {
		if addresses.Versions[cache.Address][name] != version {
			t.Errorf("%s has another version as an Address", name)
		}
	}
	m.apply(fixture.Delete(fixture.Service("a/web", "", "")))
	p.expect("Workload +p0")
}
