package fact

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/ambit-mesh/ambit/internal/base/spell"
)

// ServiceMeta has the labels and annotations by which a Service or a
// ServiceEntry chooses its waypoint and its load balancing.
type ServiceMeta struct {
	Labels      Labels
	Annotations Labels
	// MisspeltWaypoint describes what was probably meant as the label istio.io/use-waypoint.
	MisspeltWaypoint string
	Applied          Applied
}

func misspeltWaypoint(m *metav1.ObjectMeta) (found string) {
	if _, ok := m.Annotations[LabelUseWaypoint]; ok {
		return "the annotation " + LabelUseWaypoint
	}
	for key := range m.Labels {
		if key != LabelUseWaypoint && len(key) >= len(LabelUseWaypoint)-2 && len(key) <= len(LabelUseWaypoint)+2 && spell.Distance(key, LabelUseWaypoint) <= 2 {
			found = max(found, "the label "+key)
		}
	}
	return found
}

func newServiceMeta(m *metav1.ObjectMeta) ServiceMeta {
	meta := ServiceMeta{
		Labels: pick(m.Labels, LabelUseWaypoint, LabelWaypointNamespace, LabelCanary, LabelCanaryNamespace,
			LabelIngressUseWaypoint, LabelGatewayManaged),
		Annotations:      pick(m.Annotations, AnnotationTrafficDistribution, AnnotationCanaryWeight),
		MisspeltWaypoint: misspeltWaypoint(m),
	}
	meta.Applied = appliedKeys(m.Annotations, m.ManagedFields, meta.Labels, meta.Annotations)
	return meta
}

// A Service is a Kubernetes Service of any type but ExternalName.
type Service struct {
	Age      Age
	Meta     ServiceMeta
	Selector Labels
	// Labels are all of its own, for a Reader of several clusters, and otherwise none.
	Labels Labels
	// IPs is empty for a headless service, and in a manifest that leaves them to the cluster.
	IPs      []netip.Addr
	Headless bool
	Families []corev1.IPFamily
	Ports    []ServicePort
	// Distribution is spec.trafficDistribution.
	Distribution string
	// NodeLocal says that internalTrafficPolicy is Local.
	NodeLocal       bool
	PublishNotReady bool

	// The rest are honoured by kube-proxy or by sidecars, and not by ztunnel.
	ExportTo        []string
	SessionAffinity bool
	TopologyAware   bool
}

// AnnotationExportTo limits which sidecars may use a Service.
const AnnotationExportTo = "networking.istio.io/exportTo"

// A ServicePort is a port of a Service or a ServiceEntry.
type ServicePort struct {
	Name   string
	Number uint32
	// Target is 0 when TargetName is set.
	Target     uint32
	TargetName string
	// Transport is TCP, UDP or SCTP, and empty for a ServiceEntry.
	Transport corev1.Protocol
	// AppProtocol is nil when a Service leaves it to the port's name.
	AppProtocol *string
}

// ReadService returns a *Service, or nil for the type ExternalName.
func (r Reader) ReadService(s *corev1.Service) (Fact, error) {
	if s.Spec.Type == corev1.ServiceTypeExternalName {
		return nil, nil
	}
	f := &Service{
		Age:             ageOf(s.CreationTimestamp.Time),
		Meta:            newServiceMeta(&s.ObjectMeta),
		Selector:        NewLabels(s.Spec.Selector),
		Families:        s.Spec.IPFamilies,
		Distribution:    ptr.Deref(s.Spec.TrafficDistribution, ""),
		NodeLocal:       ptr.Deref(s.Spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal,
		PublishNotReady: s.Spec.PublishNotReadyAddresses,
		SessionAffinity: s.Spec.SessionAffinity == corev1.ServiceAffinityClientIP,
		TopologyAware:   strings.EqualFold(cmp.Or(s.Annotations[corev1.DeprecatedAnnotationTopologyAwareHints], s.Annotations[corev1.AnnotationTopologyMode]), "auto"),
	}
	if r.Multicluster {
		f.Labels = NewLabels(s.Labels)
	}
	if text := s.Annotations[AnnotationExportTo]; text != "" {
		f.ExportTo = strings.Split(strings.ReplaceAll(text, " ", ""), ",")
	}
	listed := s.Spec.ClusterIPs
	if len(listed) == 0 {
		listed = []string{s.Spec.ClusterIP}
	}
	for _, text := range listed {
		if f.Headless = text == corev1.ClusterIPNone; f.Headless || text == "" {
			continue
		}
		ip, err := netip.ParseAddr(text)
		if err != nil {
			return nil, fmt.Errorf("cluster IP %q is not an IP address", text)
		}
		f.IPs = append(f.IPs, ip)
	}
	for _, p := range s.Spec.Ports {
		if p.Port < 1 || p.Port > 65535 || p.TargetPort.IntVal < 0 || p.TargetPort.IntVal > 65535 {
			return nil, fmt.Errorf("port %d with target %s is outside 1 to 65535", p.Port, p.TargetPort.String())
		}
		f.Ports = append(f.Ports, ServicePort{
			Name:        p.Name,
			Number:      uint32(p.Port),
			Target:      uint32(p.TargetPort.IntVal),
			TargetName:  p.TargetPort.StrVal,
			Transport:   p.Protocol,
			AppProtocol: p.AppProtocol,
		})
	}
	return f, nil
}

// The controllers of Kubernetes that write EndpointSlices: from a selector, and from Endpoints.
const (
	SliceController = "endpointslice-controller.k8s.io"
	SliceMirror     = "endpointslicemirroring-controller.k8s.io"
)

// An EndpointSlice is a slice of IP endpoints that names its Service.
type EndpointSlice struct {
	Age     Age
	Service string
	// Pods are the endpoints that refer to a pod, sorted. Nothing else about them is served.
	Pods []PodRef
	// Written are the same endpoints in full, unless Kubernetes derives the slice from a selector.
	Written []PodEndpoint
	// Mirrored says that Kubernetes copies the slice from an Endpoints object.
	Mirrored bool
	// Endpoints are all the others.
	Endpoints []Endpoint
	// Ports are the TCP ports of Written and Endpoints.
	Ports []NamedPort
}

// A PodEndpoint is an endpoint of a slice that refers to a pod.
type PodEndpoint struct {
	Pod PodRef
	// IP is the first address, which is the one that kube-proxy uses.
	IP    netip.Addr
	Ready bool
}

// A PodRef refers to one incarnation of a pod.
type PodRef struct {
	Namespace, Name, UID string
}

// Compare orders references by name, then namespace and UID.
func (r PodRef) Compare(o PodRef) int {
	if c := strings.Compare(r.Name, o.Name); c != 0 {
		return c
	}
	if c := strings.Compare(r.Namespace, o.Namespace); c != 0 {
		return c
	}
	return strings.Compare(r.UID, o.UID)
}

// An Endpoint is an endpoint of a slice that has no pod behind it.
type Endpoint struct {
	// ID is the first address as it was written.
	ID string
	// IPs is empty if one of the addresses does not parse.
	IPs   []netip.Addr
	Ready bool
}

// ReadEndpointSlice returns an *EndpointSlice, or nil for a slice of no Service or of FQDNs.
func (Reader) ReadEndpointSlice(s *discoveryv1.EndpointSlice) (Fact, error) {
	if s.Labels[discoveryv1.LabelServiceName] == "" || s.AddressType == discoveryv1.AddressTypeFQDN {
		return nil, nil
	}
	manager := s.Labels[discoveryv1.LabelManagedBy]
	f := &EndpointSlice{Age: ageOf(s.CreationTimestamp.Time), Service: s.Labels[discoveryv1.LabelServiceName], Mirrored: manager == SliceMirror}
	seen := map[string]bool{}
	for _, e := range s.Endpoints {
		if ref := e.TargetRef; ref != nil && ref.Kind == string(KindPod) {
			if f.Pods == nil {
				f.Pods = make([]PodRef, 0, len(s.Endpoints))
			}
			pod := PodRef{Shared(ref.Namespace), ref.Name, string(ref.UID)}
			f.Pods = append(f.Pods, pod)
			if manager != SliceController && len(e.Addresses) > 0 {
				ip, _ := netip.ParseAddr(e.Addresses[0]) // one that does not parse is no pod's
				f.Written = append(f.Written, PodEndpoint{pod, ip, ptr.Deref(e.Conditions.Ready, true)})
			}
		} else if len(e.Addresses) > 0 && !seen[e.Addresses[0]] {
			seen[e.Addresses[0]] = true
			f.Endpoints = append(f.Endpoints, Endpoint{e.Addresses[0], parseIPs(e.Addresses), ptr.Deref(e.Conditions.Ready, true)})
		}
	}
	slices.SortFunc(f.Pods, PodRef.Compare)
	f.Pods = slices.Compact(f.Pods)
	for _, p := range s.Ports {
		if len(f.Endpoints)+len(f.Written) > 0 && p.Name != nil && p.Port != nil && ptr.Deref(p.Protocol, "") == corev1.ProtocolTCP {
			f.Ports = append(f.Ports, NamedPort{*p.Name, uint32(*p.Port)})
		}
	}
	return f, nil
}

// parseIPs returns nil unless every address parses.
func parseIPs(texts []string) []netip.Addr {
	ips := make([]netip.Addr, len(texts))
	for i, text := range texts {
		var err error
		if ips[i], err = netip.ParseAddr(text); err != nil {
			return nil
		}
	}
	return ips
}
