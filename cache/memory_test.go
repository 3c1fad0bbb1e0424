package cache_test

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
)

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // which empties pools
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// apps returns ambient pods in apps of ten, each with a Service and every second with a policy.
func apps(pods int) []metav1.Object {
	objects := []metav1.Object{fixture.Namespace("a", "istio.io/dataplane-mode=ambient")}
	for i := range pods {
		app, selector := fmt.Sprint("a/app", i/10), fmt.Sprint("app=app", i/10)
		objects = append(objects, fixture.Pod(fmt.Sprintf("%s-7d4b9c6f5d-%05d", app, i), fmt.Sprint("node-", i%100), fixture.IP(i), selector))
		if i%10 == 0 {
			objects = append(objects, fixture.Service(app, fixture.IP(1<<20+i), selector))
		}
		if i%20 == 0 {
			objects = append(objects, fixture.Policy(app, selector, "80"))
		}
	}
	return objects
}

func TestBytesForEachPod(t *testing.T) {
	const pods, limit = 5000, 1900
	before := liveHeap()
	m := newMesh(t, cache.Options{}, apps(pods)...)
	each := (liveHeap() - before) / pods
	if each > limit {
		t.Errorf("a pod's fact and resources hold %d bytes, want at most %d", each, limit)
	}
	runtime.KeepAlive(m)
}

func TestTheSharedFirstStateIsDroppedOnceNobodyAsksForIt(t *testing.T) {
	m := newMesh(t, cache.Options{}, spread(10, 1)...)
	first := func() []cache.Response { return m.proxy("").step(cache.Request{Type: cache.Address}) }
	all := first()
	for range 3 {
		m.Trim()
		all = append(all, first()...)
	}
	if n := buffers(all); n != 1 {
		t.Errorf("clients that keep coming were sent %d buffers, want 1", n)
	}
	m.Trim()
	m.Trim()
	if n := buffers(append(all, first()...)); n != 2 {
		t.Errorf("%d buffers, want a second after a pause", n)
	}
}

func TestResumesWithoutVersionsShareWhatTheyAreSent(t *testing.T) {
	m := newMesh(t, cache.Options{}, apps(20)...)
	var all [][]cache.Response
	for range 2 {
		p := m.release(30, "elsewhere")
		p.attach(m, "elsewhere")
		all = append(all, p.step(p.first(cache.Address)))
	}
	if one, both := buffers(all[0]), buffers(slices.Concat(all...)); one == 0 || both != one {
		t.Errorf("one client was sent %d buffers, and two %d", one, both)
	}
}
