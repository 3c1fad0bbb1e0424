// Package xdstest has the test client: a model of what ztunnel makes of a
// stream of responses, and the naive expectations that it is held to.
package xdstest

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/cache/ztunnel"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
)

// A State is a set of resources, by name.
type State struct {
	Workloads   map[string]*workload.Workload
	Services    map[string]*workload.Service
	Policies    map[string]*security.Authorization
	Enrollments map[string]*ambitv1.Enrollment
}

// NewState returns an empty state.
func NewState() State {
	return State{map[string]*workload.Workload{}, map[string]*workload.Service{}, map[string]*security.Authorization{}, map[string]*ambitv1.Enrollment{}}
}

// Set decodes a resource into the state.
func (s State) Set(t cache.Type, name string, body []byte) (err error) {
	switch t {
	case cache.Authorization:
		s.Policies[name] = &security.Authorization{}
		return proto.Unmarshal(body, s.Policies[name])
	case cache.Enrollment:
		s.Enrollments[name] = &ambitv1.Enrollment{}
		return proto.Unmarshal(body, s.Enrollments[name])
	case cache.Workload:
		s.Workloads[name] = &workload.Workload{}
		return proto.Unmarshal(body, s.Workloads[name])
	default:
		var address workload.Address
		err = proto.Unmarshal(body, &address)
		if w := address.GetWorkload(); w != nil && w.GetUid() == name {
			s.Workloads[name] = w
		} else if svc := address.GetService(); svc.GetNamespace()+"/"+svc.GetHostname() == name {
			s.Services[name] = svc
		} else if err == nil {
			err = fmt.Errorf("the body of %s has another name: %v", name, &address)
		}
		return err
	}
}

// A Slot is an entry of ztunnel's VIP index. Before 1.30 it has no namespace.
type Slot struct{ Namespace, Address string }

func (m *Model) slots(s *workload.Service) (out []Slot) {
	namespace := s.GetNamespace()
	if m.Release < 30 {
		namespace = ""
	}
	for _, a := range s.GetAddresses() {
		if a.Length == nil {
			out = append(out, Slot{namespace, Key(a.GetNetwork(), a.GetAddress())})
		}
	}
	return out
}

// Key returns the key by which an IP is looked up.
func Key(network string, ip []byte) string {
	addr, _ := netip.AddrFromSlice(ip)
	return network + "/" + addr.String()
}

// A Model applies responses as ztunnel does, including the two indexes that
// depend on the order in which things arrive.
type Model struct {
	State
	// Release is the one to behave as. It must be set before the first response.
	Release  ztunnel.Release
	Versions map[cache.Type]map[string]string
	// VIPs has the name of the service in each slot.
	VIPs map[Slot]string
	// Endpoints has, for each service that is held, the workloads that it uses.
	Endpoints map[string]map[string]bool
	// parked has the endpoints of services that are not held, with their health.
	parked map[string]map[string]workload.WorkloadStatus
}

// NewModel returns the model of a client that holds nothing.
func NewModel() *Model {
	return &Model{
		State:     NewState(),
		Release:   ztunnel.Newest,
		Versions:  map[cache.Type]map[string]string{cache.Address: {}, cache.Authorization: {}, cache.Enrollment: {}, cache.Workload: {}},
		VIPs:      map[Slot]string{},
		Endpoints: map[string]map[string]bool{},
		parked:    map[string]map[string]workload.WorkloadStatus{},
	}
}

// Listed returns the names and versions of a type that the client gives on a reconnect.
func (m *Model) Listed(t cache.Type) map[string]string {
	listed := maps.Clone(m.Versions[t])
	if m.Release <= 30 {
		for name := range listed {
			listed[name] = ""
		}
	}
	return listed
}

// Apply takes in one response: resources in order, then removals. After 1.30,
// endpoints are indexed last. It fails for a response that breaks the protocol, or
// that the release rejects or misreads.
func (m *Model) Apply(r *discoveryv3.DeltaDiscoveryResponse) error {
	t, known := cache.TypeOf(r.GetTypeUrl())
	if !known {
		return nil
	}
	seen := map[string]bool{}
	for _, name := range append(Names(r), r.GetRemovedResources()...) {
		if seen[name] {
			return fmt.Errorf("%s is in one response twice", name)
		}
		seen[name] = true
	}

	isAddress := t == cache.Address || t == cache.Workload
	for _, res := range r.GetResources() {
		name := res.GetName()
		if res.GetVersion() == "" || res.GetResource().GetTypeUrl() != r.GetTypeUrl() {
			return fmt.Errorf("%s has version %q and type %q", name, res.GetVersion(), res.GetResource().GetTypeUrl())
		}
		if isAddress {
			m.unindex(name)
		}
		if err := m.Set(t, name, res.GetResource().GetValue()); err != nil {
			return err
		}
		m.Versions[t][name] = res.GetVersion()
		if s := m.Services[name]; isAddress && s != nil {
			if !proto.Equal(s, forRelease(s, m.Release)) {
				return fmt.Errorf("ztunnel %s cannot take %v", m.Release, s)
			}
			m.indexService(name)
		} else if isAddress && m.Release <= 30 {
			m.indexWorkload(m.Workloads[name])
		}
	}
	for _, name := range r.GetRemovedResources() {
		m.remove(t, name)
	}
	for _, res := range r.GetResources() {
		if w := m.Workloads[res.GetName()]; isAddress && w != nil && m.Release > 30 {
			m.indexWorkload(w)
		}
	}
	return nil
}

func (m *Model) remove(t cache.Type, name string) {
	delete(m.Versions[t], name)
	switch t {
	case cache.Authorization:
		delete(m.Policies, name)
	case cache.Enrollment:
		delete(m.Enrollments, name)
	default:
		m.unindex(name)
		delete(m.Workloads, name)
		delete(m.Services, name)
		delete(m.Endpoints, name)
	}
}

func (m *Model) unindex(name string) {
	for _, slot := range m.slots(m.Services[name]) {
		delete(m.VIPs, slot) // whoever holds it
	}
	for service := range m.Workloads[name].GetServices() {
		delete(m.Endpoints[service], name)
		delete(m.parked[service], name)
		m.endpointChanged(service)
	}
}

// endpointChanged has a service take its slots again, as the releases up to 1.30 do.
func (m *Model) endpointChanged(service string) {
	if m.Release <= 30 {
		m.fillSlots(service)
	}
}

func (m *Model) fillSlots(service string) {
	for _, slot := range m.slots(m.Services[service]) {
		m.VIPs[slot] = service
	}
}

func usable(s *workload.Service, status workload.WorkloadStatus) bool {
	return status == workload.WorkloadStatus_HEALTHY || s.GetLoadBalancing().GetHealthPolicy() == workload.LoadBalancing_ALLOW_ALL
}

func (m *Model) indexService(name string) {
	s := m.Services[name]
	m.fillSlots(name)
	endpoints := map[string]bool{}
	for uid := range m.Endpoints[name] {
		if usable(s, m.Workloads[uid].GetStatus()) {
			endpoints[uid] = true
		}
	}
	for uid, status := range m.parked[name] {
		if usable(s, status) {
			endpoints[uid] = true
		}
	}
	m.Endpoints[name] = endpoints
	delete(m.parked, name)
}

func (m *Model) indexWorkload(w *workload.Workload) {
	for name := range w.GetServices() {
		switch s := m.Services[name]; {
		case s == nil && m.parked[name] == nil:
			m.parked[name] = map[string]workload.WorkloadStatus{w.GetUid(): w.GetStatus()}
		case s == nil:
			m.parked[name][w.GetUid()] = w.GetStatus()
		case usable(s, w.GetStatus()):
			m.Endpoints[name][w.GetUid()] = true
			m.endpointChanged(name)
		}
	}
}

// CheckIndexes fails if the VIP and endpoint indexes are not what the resources
// that are held imply.
func (m *Model) CheckIndexes() error {
	for name, s := range m.Services {
		for _, slot := range m.slots(s) {
			if holder := m.VIPs[slot]; !slices.Contains(m.slots(m.Services[holder]), slot) {
				return fmt.Errorf("VIP %v of %s leads to %q", slot, name, holder)
			}
		}
		want := map[string]bool{}
		for uid, w := range m.Workloads {
			if _, member := w.GetServices()[name]; member && usable(s, w.GetStatus()) {
				want[uid] = true
			}
		}
		if !maps.Equal(want, m.Endpoints[name]) {
			return fmt.Errorf("%s has the endpoints %v, want %v", name, m.Endpoints[name], want)
		}
	}
	return nil
}

// Names returns the names of a response's resources, in order.
func Names(r *discoveryv3.DeltaDiscoveryResponse) (names []string) {
	for _, res := range r.GetResources() {
		names = append(names, res.GetName())
	}
	return names
}
