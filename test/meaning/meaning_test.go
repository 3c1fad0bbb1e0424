package meaning

import (
	"encoding/json"
	"flag"
	"maps"
	"net/netip"
	"slices"
	"testing"

	securityv1 "istio.io/client-go/pkg/apis/security/v1"

	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

var meshes = flag.Uint64("meshes", 500, "how many random meshes to judge")

// A server is what ambit makes of a world.
type server struct {
	xdstest.State
	findings []fact.Finding
	touched  map[fact.Finding]pushgen.Touched
}

func serve(t *testing.T, w *world, opts pushgen.Options) server {
	gen := pushgen.New(opts)
	result := gen.Apply(fixture.Set(t, w.objects...))
	s := server{xdstest.NewState(), result.Findings, gen.Touched(len(w.targets))}
	for _, c := range result.Changes {
		if c.Resource == nil {
			continue
		}
		if err := s.Set(c.Type, c.Name, c.Resource.Body()); err != nil {
			t.Fatal(err)
		}
	}
	return s
}

func (s server) policiesOf(uid string) []*security.Authorization {
	return access.Applying(maps.Values(s.Policies), s.Workloads[uid])
}

// names reports whether some finding of a sort touches a workload.
func (s server) names(title string, sort func(fact.Finding) bool) bool {
	return slices.ContainsFunc(s.findings, func(f fact.Finding) bool { return sort(f) && slices.Contains(s.touched[f].Workloads, title) })
}

// calls come from the mesh's trust domains, from another, and in plaintext.
func calls(w *world) (all []call) {
	callers := []call{{}}
	for _, domain := range append([]string{"other.org"}, w.domains...) {
		for _, namespace := range []string{"shop", "guest"} {
			callers = append(callers, call{domain: domain, namespace: namespace, account: "web"}, call{domain: domain, namespace: namespace, account: "x"})
		}
	}
	for _, c := range callers {
		for _, from := range []string{"10.0.0.1", "10.0.0.20", "fd00::1"} {
			for _, port := range []uint32{80, 81, 8080} {
				c.from, c.port = netip.MustParseAddr(from), port
				all = append(all, c)
			}
		}
	}
	return all
}

func TestZtunnelDecidesWhatPoliciesSay(t *testing.T) {
	var count struct{ calls, admitted, exact, closed, leaks int }
	for seed := range *meshes {
		w := newWorld(seed)
		ambit, istiod := serve(t, w, pushgen.Options{}), serve(t, w, pushgen.Options{MatchIstiod: true})
		for uid, served := range ambit.Workloads {
			target, title := w.targets[uid], w.titles[uid]
			ours, theirs := ambit.policiesOf(uid), istiod.policiesOf(uid)
			exact := !slices.ContainsFunc(w.applying(target), func(p *securityv1.AuthorizationPolicy) bool { return w.inexact[p] })
			for _, c := range calls(w) {
				c.to, _ = netip.AddrFromSlice(served.GetAddresses()[0])
				connection := access.Connection{
					From: access.Identity{TrustDomain: c.domain, Namespace: c.namespace, ServiceAccount: c.account}, SourceIP: c.from, IP: c.to, Port: c.port,
				}
				meant, got, byIstiod := w.admits(target, c), access.Decide(ours, connection).Allowed, access.Decide(theirs, connection).Allowed
				var fault string
				switch {
				case got && !meant:
					fault = "gets in, though the policies refuse it"
				case got != meant && exact:
					fault = "is refused, though the policies admit it and ztunnel can express them"
				case got != meant && !ambit.names(title, func(f fact.Finding) bool { return f.Closed }):
					fault = "is refused, though the policies admit it, and no closed finding names the workload"
				case got != byIstiod && !ambit.names(title, func(f fact.Finding) bool { return f.Departs }):
					fault = "is decided otherwise than by istiod, and no departure names the workload"
				case byIstiod && !meant && len(istiod.findings) == 0:
					fault = "gets in as with istiod, and there is no finding"
				}
				if fault != "" {
					objects, _ := json.Marshal(w.objects[4:])
					t.Fatalf("seed %d: %+v to %s %s\nmesh: %s %v\nobjects: %s\nserved: %v\nfindings: %+v",
						seed, connection, title, fault, w.root, w.domains, objects, ours, ambit.findings)
				}
				for counter, happened := range map[*int]bool{
					&count.calls: true, &count.admitted: got, &count.exact: exact, &count.closed: got != meant, &count.leaks: byIstiod && !meant,
				} {
					if happened {
						*counter++
					}
				}
			}
		}
	}
	t.Logf("%d meshes: %+v", *meshes, count)
	if least := count.calls / 200; count.closed < least || count.leaks < least || count.admitted < count.calls/4 || count.exact < count.calls/4 {
		t.Errorf("the meshes are too tame to test anything: %+v", count)
	}
}
