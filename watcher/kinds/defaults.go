package kinds

import (
	"cmp"
	"slices"
	"strings"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

func defaultNamespace(ns *corev1.Namespace) {
	metav1.SetMetaDataLabel(&ns.ObjectMeta, corev1.LabelMetadataName, ns.Name)
}

func defaultEndpointSlice(s *discoveryv1.EndpointSlice) {
	for i := range s.Ports {
		p := &s.Ports[i]
		p.Name = new(ptr.Deref(p.Name, ""))
		p.Protocol = new(ptr.Deref(p.Protocol, corev1.ProtocolTCP))
	}
}

func defaultGateway(g *gatewayv1.Gateway) {
	for i := range g.Status.Addresses {
		a := &g.Status.Addresses[i]
		a.Type = new(ptr.Deref(a.Type, gatewayv1.IPAddressType))
	}
}

func defaultPod(p *corev1.Pod) {
	if p.UID == "" {
		p.UID = types.UID(uuid.NewSHA1(uuid.NameSpaceURL, []byte("ambit:pod/"+p.Namespace+"/"+p.Name)).String())
	}
	p.Spec.ServiceAccountName = cmp.Or(p.Spec.ServiceAccountName, p.Spec.DeprecatedServiceAccount)
	for _, containers := range [][]corev1.Container{p.Spec.Containers, p.Spec.InitContainers} {
		for i := range containers {
			for j := range containers[i].Ports {
				port := &containers[i].Ports[j]
				port.Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP)
			}
		}
	}
	// Where the two disagree, the API server takes the older field.
	if s := &p.Status; s.PodIP != "" && (len(s.PodIPs) == 0 || s.PodIPs[0].IP != s.PodIP) {
		s.PodIPs = []corev1.PodIP{{IP: s.PodIP}}
	}
}

func defaultService(service *corev1.Service) {
	s := &service.Spec
	for i := range s.Ports {
		p := &s.Ports[i]
		p.Protocol = cmp.Or(p.Protocol, corev1.ProtocolTCP)
		if p.TargetPort.IntVal == 0 && p.TargetPort.StrVal == "" {
			p.TargetPort = intstr.FromInt32(p.Port)
		}
	}
	if len(s.ClusterIPs) == 0 && s.ClusterIP != "" {
		s.ClusterIPs = []string{s.ClusterIP}
	}
	headless := slices.Contains(s.ClusterIPs, corev1.ClusterIPNone)
	for i, ip := range s.ClusterIPs {
		if family := corev1.IPv4Protocol; !headless && i == len(s.IPFamilies) {
			if strings.Contains(ip, ":") {
				family = corev1.IPv6Protocol
			}
			s.IPFamilies = append(s.IPFamilies, family)
		}
	}
	if len(s.IPFamilies) == 0 {
		s.IPFamilies = []corev1.IPFamily{corev1.IPv4Protocol}
	}
	policy := corev1.IPFamilyPolicySingleStack
	if headless && len(s.Selector) == 0 {
		policy = corev1.IPFamilyPolicyRequireDualStack
	}
	// A service with one stated address stays single-stack: nothing here can allocate a second.
	if ptr.Deref(s.IPFamilyPolicy, policy) != corev1.IPFamilyPolicySingleStack && len(s.IPFamilies) == 1 &&
		(headless || len(s.ClusterIPs) == 0) {
		other := corev1.IPv6Protocol
		if s.IPFamilies[0] == other {
			other = corev1.IPv4Protocol
		}
		s.IPFamilies = append(s.IPFamilies, other)
	}
}
