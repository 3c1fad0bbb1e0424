package cache_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A mesh is a cache that pushgen fills.
type mesh struct {
	*cache.Cache
	t   testing.TB
	gen *pushgen.Generator
}

func newMesh(t testing.TB, opts cache.Options, objects ...metav1.Object) *mesh {
	m := &mesh{cache.New(opts), t, pushgen.New(pushgen.Options{})}
	m.set(objects...)
	return m
}

func (m *mesh) apply(changes ...[]fact.Change) cache.Commit {
	return m.Commit(m.gen.Apply(slices.Concat(changes...)).Changes)
}

func (m *mesh) set(objects ...metav1.Object) cache.Commit {
	return m.apply(fixture.Set(m.t, objects...))
}

func (m *mesh) sweep() int { return m.Sweep(time.Now()) }

// A proxy is a model of ztunnel on a subscription.
type proxy struct {
	*xdstest.Model
	t   testing.TB
	sub *cache.Subscription
	// wakes counts the wake-ups since woken was last called.
	wakes int
}

func (m *mesh) proxy(node string) *proxy {
	p := &proxy{Model: xdstest.NewModel(), t: m.t}
	p.attach(m, node)
	return p
}

func (p *proxy) attach(m *mesh, node string) {
	p.sub = m.Subscribe(cache.View{Node: node, Lacks: p.Release.Lacks(), Wake: func(time.Time) { p.wakes++ }})
	p.t.Cleanup(p.sub.Close)
}

// connect returns a proxy that holds the first state of both types.
func (m *mesh) connect(node string) *proxy {
	p := m.proxy(node)
	p.next(p.first(cache.Address), p.first(cache.Authorization))
	return p
}

// first returns a wildcard request with the versions held.
func (p *proxy) first(t cache.Type) cache.Request {
	return cache.Request{Type: t, Versions: func(yield func(name, version []byte) bool) {
		for name, version := range p.Listed(t) {
			if !yield([]byte(name), []byte(version)) {
				return
			}
		}
	}}
}

func (p *proxy) step(requests ...cache.Request) []cache.Response {
	p.t.Helper()
	step, err := p.sub.Next(requests...)
	if err != nil {
		p.t.Fatal(err)
	}
	return step.Responses
}

// apply takes in responses, and describes them as "Type +sent -removed; ...", with short names.
func (p *proxy) apply(responses ...cache.Response) string {
	p.t.Helper()
	var described []string
	for _, r := range responses {
		response := &xdstest.Response{}
		if err := proto.Unmarshal(bytes.Join(r.Parts, nil), response); err != nil {
			p.t.Fatal(err)
		}
		response.TypeUrl = r.Type.URL()
		if err := p.Apply(response); err != nil {
			p.t.Fatal(err)
		}
		var words []string
		for _, name := range xdstest.Names(response) {
			words = append(words, "+"+short(name))
		}
		for _, name := range response.GetRemovedResources() {
			words = append(words, "-"+short(name))
		}
		slices.Sort(words)
		described = append(described, strings.Join(append([]string{r.Type.String()}, words...), " "))
	}
	return strings.Join(described, "; ")
}

func short(name string) string {
	if service, _, ok := strings.Cut(name, ".a.svc."); ok {
		return "svc:" + strings.TrimPrefix(service, "a/")
	}
	return strings.TrimPrefix(name, fixture.UID("a/"))
}

func (p *proxy) next(requests ...cache.Request) string {
	p.t.Helper()
	return p.apply(p.step(requests...)...)
}

func (p *proxy) expect(want string, requests ...cache.Request) {
	p.t.Helper()
	if got := p.next(requests...); got != want {
		p.t.Errorf("got %q, want %q", got, want)
	}
	if err := p.CheckIndexes(); err != nil {
		p.t.Error(err)
	}
}

func (p *proxy) woken() bool {
	woken := p.wakes > 0
	p.wakes = 0
	return woken
}

// spread returns pods in namespace "a", dealt over the nodes node-0 and up.
func spread(pods, nodes int) (objects []metav1.Object) {
	for i := range pods {
		objects = append(objects, fixture.Pod(fmt.Sprint("a/p", i), fmt.Sprint("node-", i%nodes), fixture.IP(i), fmt.Sprint("app=app", i)))
	}
	return objects
}

func subscribe(keys ...string) cache.Request {
	return cache.Request{Type: cache.Address, Subscribe: keys}
}

func unsubscribe(keys ...string) cache.Request {
	return cache.Request{Type: cache.Address, Unsubscribe: keys}
}

var onDemand = cache.Request{Type: cache.Address, Subscribe: []string{"*"}, Unsubscribe: []string{"*"}}
