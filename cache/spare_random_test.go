package cache_test

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/cache/ztunnel"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
)

var spareSeeds = flag.Uint64("spare-seeds", 100, "random histories of a spared client to play")

// A history draws changes to a few objects. No two Services have one VIP at a time.
type history struct {
	*rand.Rand
	reusesVIPs, flipsHealth bool
	vips                    [4]int // by Service; 0 while there is none
	log                     []string
}

func (h *history) change(meshes ...*mesh) {
	var o metav1.Object
	i, gone := h.IntN(4), h.IntN(4) == 0
	var what string
	switch h.IntN(5) {
	case 0:
		what = fmt.Sprint("app=s", h.IntN(4))
		o = fixture.Policy(fmt.Sprint("a/policy", i), what, "80")
	case 1, 2:
		vip := 1 + h.IntN(5)
		for h.reusesVIPs && vip != h.vips[i] && (vip == h.vips[0] || vip == h.vips[1] || vip == h.vips[2] || vip == h.vips[3]) {
			vip = 1 + h.IntN(5)
		}
		if h.vips[i] = vip; gone {
			h.vips[i] = 0
		}
		if !h.reusesVIPs {
			vip += 10 * i
		}
		s := fixture.Service(fmt.Sprint("a/s", i), fmt.Sprint("10.96.0.", vip), fmt.Sprint("app=s", i))
		s.Spec.PublishNotReadyAddresses = h.flipsHealth && h.IntN(2) == 0
		o, what = s, fmt.Sprint(s.Spec.ClusterIP, " publishes unready: ", s.Spec.PublishNotReadyAddresses)
	default:
		p := fixture.Pod(fmt.Sprint("a/p", i), fmt.Sprint("node-", h.IntN(2)), fixture.IP(10*i+h.IntN(2)), fmt.Sprint("app=s", h.IntN(4)))
		if h.IntN(3) == 0 {
			p = fixture.Unready(p)
		}
		o, what = p, fmt.Sprint(p.Spec.NodeName, p.Labels, " ready: ", len(p.Status.Conditions) > 0)
	}
	h.log = append(h.log, fmt.Sprintf("%s gone: %t, %s (to %d)", o.GetName(), gone, what, len(meshes)))
	for _, m := range meshes {
		if gone {
			m.apply(fixture.Delete(o))
		} else {
			m.set(o)
		}
	}
}

// play has a client resume under a Spare that ends bit by bit, and compares it with a new one.
func (h *history) play(t *testing.T, typ cache.Type, release ztunnel.Release, asks bool) error {
	a, b := newMesh(t, cache.Options{}), newMesh(t, cache.Options{})
	open := func(p *proxy, m *mesh, spare cache.Spare) {
		p.Release = release
		p.attach(m, "node-0")
		p.sub.SetSpare(spare)
		first := p.first(typ)
		for i := 0; asks && i < 4; i++ {
			first.Subscribe = append(first.Subscribe, fixture.ServiceKey(fmt.Sprint("a/s", i)), fixture.UID(fmt.Sprint("a/p", i)))
		}
		h.log = append(h.log, "opens: "+p.next(first, p.first(cache.Authorization)))
	}
	for range 12 {
		h.change(a, b)
	}
	p := a.proxy("")
	open(p, a, nil)
	for range h.IntN(6) {
		h.change(b)
	}
	spared := map[string]bool{}
	for i := range 4 {
		spared[fixture.ServiceKey(fmt.Sprint("a/s", i))], spared[fixture.UID(fmt.Sprint("a/p", i))] = h.IntN(2) == 0, h.IntN(2) == 0
	}
	spare := func(name string, _ bool, current cache.Current) bool { return spared[name] && !current.OnNode(name) }
	open(p, b, spare)
	for range h.IntN(10) {
		switch h.IntN(8) {
		case 0:
			open(p, b, spare)
		case 1:
			delete(spared, fixture.ServiceKey(fmt.Sprint("a/s", h.IntN(4))))
			b.ReviewSpared(t.Context())
		case 2, 3:
			b.sweep()
			h.log = append(h.log, "gets: "+p.next())
		default:
			h.change(b)
		}
	}
	clear(spared)
	b.ReviewSpared(t.Context())
	h.log = append(h.log, "at the end gets: "+p.next())
	fresh := b.proxy("")
	open(fresh, b, nil)
	p.Policies = fresh.Policies // a node retains those that it has had
	return cmp.Or(p.Differences(fresh.State), p.CheckIndexes())
}

func TestASparedClientEndsUpAsANewOne(t *testing.T) {
	for _, kind := range []string{"plain", "VIPs are reused", "unready endpoints are published"} {
		for _, mode := range []string{"wildcard", "on demand", "workloads"} {
			for _, release := range []ztunnel.Release{ztunnel.Newest, 30} {
				t.Run(fmt.Sprint(kind, ",", mode, ",", release), func(t *testing.T) {
					typ, failures, shortest := cache.Address, 0, ""
					if mode == "workloads" {
						typ = cache.Workload
					}
					for seed := range *spareSeeds {
						h := history{Rand: rand.New(rand.NewPCG(seed, 0)), reusesVIPs: kind[0] == 'V', flipsHealth: kind[0] == 'u'}
						if err := h.play(t, typ, release, mode == "on demand"); err != nil {
							if text := fmt.Sprintf("seed %d: %v\n%s", seed, err, strings.Join(h.log, "\n")); shortest == "" || len(text) < len(shortest) {
								shortest = text
							}
							failures++
						}
					}
					if failures > 0 {
						t.Errorf("%d histories fail; %s", failures, shortest)
					}
				})
			}
		}
	}
}
