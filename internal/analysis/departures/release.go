package departures

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	networkingapi "istio.io/api/networking/v1alpha3"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A release is a minor version of istiod, as 28 for 1.28. What it lacks is removed
// from the facts where it can be, and otherwise from the resources.
type release uint32

// newestRelease is the first that translates as ambit does.
const newestRelease = 31

// facts returns the changes that leave the facts as the release understands them.
func (r release) facts(all []fact.Change) (changes []fact.Change) {
	for _, c := range all {
		if older := r.fact(c.Fact); !fact.Equal(older, c.Fact) {
			changes = append(changes, fact.Change{Key: c.Key, Fact: older})
		}
	}
	return changes
}

func (r release) fact(f fact.Fact) fact.Fact {
	switch f := f.(type) {
	case *fact.Mesh:
		mesh := *f
		mesh.VisibilityRules, mesh.DefaultVisibility = nil, fact.VisibilityPublic
		return &mesh
	case *fact.Namespace:
		if r < 30 { // a namespace has no traffic distribution
			return &fact.Namespace{Labels: f.Labels}
		}
	case *fact.Service:
		if r < 27 { // the only distribution is PreferClose, and the field hides the annotation
			s := *f
			if s.Distribution != "" || !strings.EqualFold(s.Meta.Annotations.Get(fact.AnnotationTrafficDistribution), "PreferClose") {
				s.Meta.Annotations = fact.Labels{}
			}
			if s.Distribution != "PreferClose" {
				s.Distribution = ""
			}
			return &s
		}
	case *fact.ServiceEntry:
		return r.entry(*f)
	}
	return f
}

func (r release) entry(e fact.ServiceEntry) fact.Fact {
	if r < 30 && slices.ContainsFunc(e.Addresses, func(p netip.Prefix) bool { return !p.IsSingleIP() }) {
		return nil
	}
	if r < 28 && e.Resolution == fact.ResolutionNone { // it is not passed through
		e.Resolution, e.Allocated = fact.ResolutionStatic, nil
	}
	if r < 28 && e.Resolution == fact.ResolutionDynamicDNS { // a wildcard gets no address
		e.Resolution = networkingapi.ServiceEntry_DNS
	}
	if r < 27 {
		e.Meta.Annotations = fact.Labels{}
	}
	return &e
}

// rewrite changes a resource of a view, which may be nil, into what the release serves.
func (r release) rewrite(m proto.Message, ports *targetPorts) {
	switch m := m.(type) {
	case *workload.Service:
		if r < 31 {
			m.WeightedWaypoints = nil
		}
		if r < 30 {
			m.IngressUseWaypoint = false
		}
		if r < 29 {
			m.Canonical = false
			for _, p := range m.GetPorts() {
				p.AppProtocol = workload.AppProtocol_UNKNOWN
			}
		}
	case *workload.Workload:
		if r < 28 {
			ports.dropNames(m)
		}
	}
}

// targetPorts looks up the target ports of a view's services, and decodes each service once.
type targetPorts struct {
	view      view
	gen       *pushgen.Generator
	byService map[string]map[uint32]uint32
}

// of returns a service's numbered target ports, by service port.
func (t *targetPorts) of(service string) map[uint32]uint32 {
	if t.byService[service] == nil {
		t.byService[service] = map[uint32]uint32{}
		s, _ := t.view.message(key{cache.Address, service}).(*workload.Service)
		for _, p := range s.GetPorts() {
			if p.GetTargetPort() != 0 {
				t.byService[service][p.GetServicePort()] = p.GetTargetPort()
			}
		}
	}
	return t.byService[service]
}

// dropNames undoes the match of a service port's own name: a ServiceEntry's
// with a pod's ports, and a Service's with a WorkloadEntry's.
func (t *targetPorts) dropNames(w *workload.Workload) {
	isPod, isEntry := strings.Contains(w.GetUid(), "//Pod/"), strings.Contains(w.GetUid(), "/networking.istio.io/WorkloadEntry/")
	for name, targets := range w.GetServices() {
		if kind := t.gen.ServiceKind(name); (!isPod || kind != fact.KindServiceEntry) && (!isEntry || kind != fact.KindService) {
			continue
		}
		numbered := t.of(name)
		for _, target := range targets.GetPorts() {
			target.TargetPort = cmp.Or(numbered[target.GetServicePort()], target.GetTargetPort())
		}
	}
}
