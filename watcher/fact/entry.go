package fact

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	networkingapi "istio.io/api/networking/v1alpha3"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
)

// annotationHealthChecks marks a WorkloadEntry whose status has its health.
const annotationHealthChecks = "proxy.istio.io/health-checks-enabled"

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
	Revision Revision
	Age      Age
	Meta     ServiceMeta
	// Labels and Redirection stand for those of its inline endpoints.
	Labels      Labels
	Redirection string
	// Hosts has no duplicates.
	Hosts []string
	// Addresses are spec.addresses, masked. BadAddress is one that is not valid as written.
	Addresses  []netip.Prefix
	BadAddress string
	// Allocated are the addresses in its status, by host, unless it opts out of them.
	Allocated       map[string][]netip.Addr
	Ports           []ServicePort
	Resolution      Resolution
	SubjectAltNames []string
	Selector        Selector
	Endpoints       []WorkloadSpec
	// ExportTo limits which sidecars may use it. ztunnel has no such limit.
	ExportTo []string
	// RacesConnections says that it asks a waypoint to connect to all of a host's addresses at once.
	RacesConnections bool
}

// WantsAddress reports whether one of its hosts is to be allocated addresses.
func (e *ServiceEntry) WantsAddress(host string) bool {
	return e.Allocated != nil && len(e.Addresses) == 0 && e.BadAddress == "" &&
		(e.Resolution == ResolutionDynamicDNS || e.Resolution != ResolutionNone && !strings.HasPrefix(host, "*"))
}

// A WorkloadEntry is a workload outside Kubernetes.
type WorkloadEntry struct {
	Revision Revision
	Age      Age
	// Spec.Labels is overlaid with the labels of the object.
	Spec WorkloadSpec
	// HasLabels is true when spec.labels is given, "labels: {}" included.
	HasLabels    bool
	WorkloadName string
	Redirection  string
	// HealthChecked says that sidecars avoid it while its status says that it is unhealthy.
	HealthChecked bool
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

// ReadServiceEntry returns a *ServiceEntry.
func (Reader) ReadServiceEntry(e *networkingv1.ServiceEntry) (Fact, error) {
	spec := &e.Spec
	f := &ServiceEntry{
		Revision:        revisionOf(e.Labels),
		ExportTo:        spec.GetExportTo(),
		Age:             ageOf(e.CreationTimestamp.Time),
		Meta:            newServiceMeta(&e.ObjectMeta),
		Labels:          NewLabels(e.Labels),
		Redirection:     e.Annotations[AnnotationRedirection],
		Hosts:           slices.Compact(slices.Sorted(slices.Values(spec.GetHosts()))),
		Resolution:      spec.GetResolution(),
		SubjectAltNames: spec.GetSubjectAltNames(),
		Selector:        Selector{Present: spec.GetWorkloadSelector() != nil, Labels: NewLabels(spec.GetWorkloadSelector().GetLabels())},
	}
	f.RacesConnections = strings.EqualFold(e.Annotations[AnnotationConnectStrategy], "RACE_FIRST_TCP_CONNECT")
	for _, text := range spec.GetAddresses() {
		trimmed := strings.TrimSpace(text)
		prefix, err := ParsePrefix(trimmed)
		if err != nil || trimmed != text {
			f.BadAddress = `"` + text + `"`
		}
		if err == nil {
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
	return f, nil
}

// ReadWorkloadEntry returns a *WorkloadEntry.
func (Reader) ReadWorkloadEntry(e *networkingv1.WorkloadEntry) (Fact, error) {
	f := &WorkloadEntry{
		Revision:     revisionOf(e.Labels),
		Age:          ageOf(e.CreationTimestamp.Time),
		Spec:         newWorkloadSpec(&e.Spec, e.Labels),
		HasLabels:    e.Spec.GetLabels() != nil,
		WorkloadName: e.Name,
		Redirection:  e.Annotations[AnnotationRedirection],
	}
	f.HealthChecked, _ = strconv.ParseBool(e.Annotations[annotationHealthChecks])
	if name, ok := e.Annotations["istio.io/autoRegistrationGroup"]; ok {
		f.WorkloadName = name
	} else if name, ok := f.Spec.Labels.Lookup(LabelWorkloadName); ok {
		f.WorkloadName = name
	}
	return f, nil
}

func newWorkloadSpec(w *networkingapi.WorkloadEntry, overlay map[string]string) WorkloadSpec {
	place := append(strings.SplitN(w.GetLocality(), "/", 4), "", "")
	spec := WorkloadSpec{
		Address:        w.GetAddress(),
		Labels:         NewLabels(w.GetLabels()).With(NewLabels(overlay)),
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
