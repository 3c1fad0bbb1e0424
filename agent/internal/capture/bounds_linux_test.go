package capture_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ambit-mesh/ambit/agent/internal/capture"
	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

func numbered(format string, n int) (list []string) {
	for i := range n {
		list = append(list, fmt.Sprintf(format, i/256, i%256))
	}
	return list
}

// rerouted needs a rule for each pair of an interface and a range.
func rerouted(interfaces, ranges int) *ambitv1.Enrollment {
	return nodetest.Sidecar(func(o *ambitv1.SidecarRedirect) {
		o.RerouteVirtualInterfaces = numbered("v%d-%d", interfaces)
		o.IncludeAllOutboundIpRanges, o.IncludeOutboundIpRanges = false, numbered("10.%d.%d.0/24", ranges)
	})
}

func TestTooManyRulesAreRefusedBeforeTheyAreBuilt(t *testing.T) {
	ns := capture.Netns{Netns: open(t, nodetest.NewNetns(t))}
	must(t, ns.Apply(rerouted(97, 100)))
	for want, e := range map[string]*ambitv1.Enrollment{
		"at least 90605 rules": rerouted(300, 300),
		"at least 20000 rules": nodetest.Ambient(&ambitv1.AmbientRedirect{RerouteVirtualInterfaces: numbered("v%d-%d", 20_000)}),
	} {
		var err error
		// A background close may allocate too, but far less than a rule apiece.
		if allocs := testing.AllocsPerRun(1, func() { err = ns.Apply(e) }); allocs > 1000 {
			t.Errorf("refusing %s took %v allocations", want, allocs)
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Apply = %v, want an error with %q", err, want)
		}
	}
}

func TestAddrsGrowsWithTheInterfacesNotTheirSquare(t *testing.T) {
	allocs := func(links int) float64 {
		n := nodetest.NewNetns(t)
		n.Run(t, "sh", "-ec", fmt.Sprintf(`for i in $(seq %d); do
			echo "link add a$i type veth peer b$i"; echo "addr add 192.0.2.$i/32 dev a$i"; done | ip -batch -`, links))
		ns := open(t, n)
		return testing.AllocsPerRun(1, func() {
			if addrs, err := ns.Addrs(); len(addrs) != links || err != nil {
				t.Errorf("Addrs = %v, %v; want %d", addrs, err, links)
			}
		})
	}
	if few, many := allocs(10), allocs(100); many > 12*few {
		t.Errorf("10 pairs of interfaces take %v allocations, and 100 take %v", few, many)
	}
}

func BenchmarkRefuse(b *testing.B) {
	ns := capture.Netns{Netns: open(b, nodetest.NewNetns(b))}
	for _, n := range []int{1000, 10_000} {
		e := rerouted(n, n)
		b.Run(fmt.Sprint("lists=", n), func(b *testing.B) {
			for b.Loop() {
				if ns.Apply(e) == nil {
					b.Fatal("it was applied")
				}
			}
		})
	}
}
