package cache_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
)

func unknownNames(from, n, size int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprintf("%s%0*d", fixture.UID("gone/"), size, from+i))
	}
	return names
}

func holding(req cache.Request, names []string) cache.Request {
	req.Versions = func(yield func(name, version []byte) bool) {
		for _, name := range names {
			if !yield([]byte(name), []byte("0123456789abcdef")) {
				return
			}
		}
	}
	return req
}

// unknownRequests are the ways in which a client can name what does not exist.
var unknownRequests = map[string]func(names []string) cache.Request{
	"subscribed":                   func(names []string) cache.Request { return subscribe(names...) },
	"subscribed beside a wildcard": func(names []string) cache.Request { return subscribe(append(names, "*")...) },
	"held on demand":               func(names []string) cache.Request { return holding(onDemand, names) },
	"held under a wildcard":        func(names []string) cache.Request { return holding(cache.Request{Type: cache.Address}, names) },
	"held policies":                func(names []string) cache.Request { return holding(cache.Request{Type: cache.Authorization}, names) },
}

func TestUnknownNamesAreAllRemovedAndFewAreKept(t *testing.T) {
	for name, request := range unknownRequests {
		for _, c := range []struct{ n, size int }{{100_000, 10}, {5000, 2000}} {
			m := newMesh(t, cache.Options{}, spread(1, 1)...)
			p, before, items := m.proxy("empty"), liveHeap(), 0
			for _, r := range p.step(request(unknownNames(0, c.n, c.size))) {
				items += r.Items
			}
			if kept := liveHeap() - before; items < c.n || items > c.n+1 || kept > 4<<20 {
				t.Errorf("%d names of %d bytes, %s: %d were answered, and %d bytes kept", c.n, c.size, name, items, kept)
			}
			runtime.KeepAlive(p)
		}
	}
}

func TestLongKeysThatComeSlowlyAreForgottenToo(t *testing.T) {
	p := newMesh(t, cache.Options{}, spread(1, 1)...).proxy("")
	p.step(onDemand)
	before := liveHeap()
	for i := range 80 {
		p.step(subscribe(unknownNames(100*i, 100, 2000)...))
	}
	if kept := liveHeap() - before; kept > 3<<20 {
		t.Errorf("%d bytes are kept", kept)
	}
	runtime.KeepAlive(p)
}

func TestWhatExistsIsStillFollowedAfterManyUnknownNames(t *testing.T) {
	m := newMesh(t, cache.Options{}, spread(2, 1)...)
	p := m.proxy("")
	names := append(unknownNames(0, 20_000, 10), fixture.UID("a/p0"))
	resume := holding(onDemand, names)
	resume.Subscribe = append(unknownNames(20_000, 20_000, 10), "*", "/"+fixture.IP(1))
	if got := p.next(resume); !strings.HasPrefix(got, "Address +p0 +p1 -") {
		t.Errorf("got %.100q", got)
	}
	m.apply(fixture.Delete(spread(2, 1)...))
	p.expect("Address -p0 -p1")
}

func BenchmarkUnknownNames(b *testing.B) {
	for name, request := range unknownRequests {
		for _, n := range []int{50_000, 500_000} {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				m, req := newMesh(b, cache.Options{}, spread(1, 1)...), request(unknownNames(0, n, 10))
				b.ReportAllocs()
				for b.Loop() {
					sub := m.Subscribe(cache.View{Node: "empty"})
					if _, err := sub.Next(req); err != nil {
						b.Fatal(err)
					}
					sub.Close()
				}
			})
		}
	}
}
