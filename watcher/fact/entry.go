package fact

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	networkingapi "istio.io/api/networking/v1alpha3"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
)

// A Resolution is how a ServiceEntry finds its endpoints.
type Resolution = networkingapi.ServiceEntry_Resolution

// The resolutions of a ServiceEntry.
const (
	ResolutionNone       = networkingapi.ServiceEntry_NONE
	ResolutionStatic     = networkingapi.ServiceEntry_STATIC
	ResolutionDynamicDNS = networkingapi.ServiceEntry_DYNAMIC_DNS
)

// A ServiceEntry proposes a service for each of its hosts.
type ServiceEntry struct {
	Age  Age
	Meta ServiceMeta
	// Labels and Redirection stand for those of its inline endpoints.
	Labels      Labels
	Redirection string
	// Hosts has no duplicates.
	Hosts []string
	// Addresses are spec.addresses, masked. BadAddress is one that does not parse.
	Addresses  []netip.Prefix
	BadAddress string
	// Allocated are the addresses in its status, by host, unless it opts out of them.
	Allocated       map[string][]netip.Addr
	Ports           []ServicePort
	Resolution      Resolution
	SubjectAltNames []string
	Selector        Selector
	Endpoints       []WorkloadSpec
}

// A WorkloadEntry is a workload outside Kubernetes.
type WorkloadEntry struct {
	// Spec.Labels is overlaid with the labels of the object.
	Spec WorkloadSpec
	// HasLabels is true when spec.labels is given, "labels: {}" included.
	HasLabels    bool
	WorkloadName string
	Redirection  string
}

// A WorkloadSpec describes a WorkloadEntry or an inline endpoint of a ServiceEntry.
type WorkloadSpec struct {
	// Address is an IP or a hostname.
	Address        string
	Labels         Labels
	Ports          []NamedPort
	Network        string
	Locality       Locality
	ServiceAccount string
	Weight         uint32
}

func newServiceEntry(e *networkingv1.ServiceEntry) *ServiceEntry {
	spec := &e.Spec
	f := &ServiceEntry{
		Age:             ageOf(e.CreationTimestamp.Time),
		Meta:            newServiceMeta(&e.ObjectMeta),
		Labels:          NewLabels(e.Labels),
		Redirection:     e.Annotations[AnnotationRedirection],
		Hosts:           slices.Compact(slices.Sorted(slices.Values(spec.GetHosts()))),
		Resolution:      spec.GetResolution(),
		SubjectAltNames: spec.GetSubjectAltNames(),
		Selector:        Selector{Present: spec.GetWorkloadSelector() != nil, Labels: NewLabels(spec.GetWorkloadSelector().GetLabels())},
	}
	for _, text := range spec.GetAddresses() {
		if prefix, err := ParsePrefix(text); err != nil {
			f.BadAddress = `"` + text + `"`
		} else {
			f.Addresses = append(f.Addresses, prefix.Masked())
		}
	}
	if !strings.EqualFold(e.Labels["networking.istio.io/enable-autoallocate-ip"], "false") {
		f.Allocated = map[string][]netip.Addr{}
		for _, a := range e.Status.GetAddresses() {
			if ip, err := netip.ParseAddr(a.GetValue()); err == nil {
				f.Allocated[a.GetHost()] = append(f.Allocated[a.GetHost()], ip)
			}
		}
	}
	for _, p := range spec.GetPorts() {
		f.Ports = append(f.Ports, ServicePort{
			Name:        p.GetName(),
			Number:      p.GetNumber(),
			Target:      cmp.Or(p.GetTargetPort(), p.GetNumber()),
			AppProtocol: new(p.GetProtocol()),
		})
	}
	for _, endpoint := range spec.GetEndpoints() {
		f.Endpoints = append(f.Endpoints, newWorkloadSpec(endpoint, nil))
	}
	return f
}

func newWorkloadEntry(e *networkingv1.WorkloadEntry) *WorkloadEntry {
	f := &WorkloadEntry{
		Spec:         newWorkloadSpec(&e.Spec, e.Labels),
		HasLabels:    e.Spec.GetLabels() != nil,
		WorkloadName: e.Name,
		Redirection:  e.Annotations[AnnotationRedirection],
	}
	if name, ok := e.Annotations["istio.io/autoRegistrationGroup"]; ok {
		f.WorkloadName = name
	} else if name, ok := f.Spec.Labels.Lookup(LabelWorkloadName); ok {
		f.WorkloadName = name
	}
	return f
}

func newWorkloadSpec(w *networkingapi.WorkloadEntry, overlay map[string]string) WorkloadSpec {
	labels := map[string]string{}
	maps.Copy(labels, w.GetLabels())
	maps.Copy(labels, overlay)
	place := append(strings.Split(w.GetLocality(), "/"), "", "")
	spec := WorkloadSpec{
		Address:        w.GetAddress(),
		Labels:         NewLabels(labels),
		Network:        w.GetNetwork(),
		Locality:       Locality{place[0], place[1], place[2]},
		ServiceAccount: w.GetServiceAccount(),
		Weight:         w.GetWeight(),
	}
	for _, name := range slices.Sorted(maps.Keys(w.GetPorts())) {
		spec.Ports = append(spec.Ports, NamedPort{name, w.GetPorts()[name]})
	}
	return spec
}

// ParsePrefix reads a CIDR, keeping its host bits, or a single IP.
func ParsePrefix(text string) (netip.Prefix, error) {
	if strings.Contains(text, "/") {
		return netip.ParsePrefix(text)
	}
	ip, err := netip.ParseAddr(text)
	return netip.PrefixFrom(ip, ip.BitLen()), err
}
