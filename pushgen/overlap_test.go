package pushgen_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

func TestOverlappingAddressesDoNotDependOnHistory(t *testing.T) {
	for seed := range uint64(60) {
		r, m, all := rand.New(rand.NewPCG(seed, 0)), newFederation(t, pushgen.Options{}), map[fact.Key]fact.Change{}
		apply := func(changes []fact.Change) {
			for _, c := range changes {
				if all[c.Key] = c; c.Fact == nil {
					delete(all, c.Key)
				}
			}
			m.apply(changes)
		}
		ids := []string{"", "east", "west"}
		apply(manifestOf(t, "", scoped))
		for _, id := range ids {
			apply(objectsOf(t, id, fixture.Namespace("istio-system", fact.LabelNetwork+"=here"), fixture.Namespace("shop", "")))
		}
		for step := range 40 {
			id, ip := ids[r.IntN(3)], fixture.IP(r.IntN(3))
			var o metav1.Object
			switch r.IntN(8) {
			case 0:
				o = fixture.Namespace("istio-system", fact.LabelNetwork+"="+[]string{"here", "here", "there"}[r.IntN(3)])
			case 1:
				o = fixture.Service(fmt.Sprint("shop/s", r.IntN(2)), ip, "app=web")
			case 2, 3:
				o = globalService(fmt.Sprint("shop/s", r.IntN(2)), ip, "app=web")
			default:
				o = fixture.Pod(fmt.Sprint("shop/p", r.IntN(2)), id+"node", ip, "app=web")
			}
			if o.GetNamespace() != "" && r.IntN(3) == 0 {
				apply(from(id, fixture.Delete(o)))
			} else {
				apply(objectsOf(t, id, o))
			}
			var changes []fact.Change
			for _, c := range all {
				changes = append(changes, c)
			}
			fresh := newFederation(t, pushgen.Options{})
			fresh.apply(changes)
			if err := m.Differences(fresh.State); err != nil {
				t.Fatalf("seed %d, step %d (%T %s in %q): %v", seed, step, o, o.GetName(), id, err)
			}
		}
	}
}
