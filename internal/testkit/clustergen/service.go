package clustergen

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

func (c *Cluster) createService() {
	s := &corev1.Service{ObjectMeta: c.meta(fact.KindService, c.serviceNames...)}
	s.Spec.Type = corev1.ServiceTypeClusterIP
	c.varyService(s)
	v4, v6, free := c.freeVIPs()
	switch n := c.rand.IntN(100); {
	case n < 5:
		s.Spec = corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "a.example.com", Selector: s.Spec.Selector}
	case n < 18 || !free:
		setVIPs(s, []string{corev1.ClusterIPNone}, corev1.IPv4Protocol)
	case n < 26:
		setVIPs(s, []string{v4, v6}, corev1.IPv4Protocol, corev1.IPv6Protocol)
	case n < 30:
		setVIPs(s, []string{v6, v4}, corev1.IPv6Protocol, corev1.IPv4Protocol)
	case n < 35:
		setVIPs(s, []string{v6}, corev1.IPv6Protocol)
	default:
		setVIPs(s, []string{v4}, corev1.IPv4Protocol)
	}
	c.create(s, corev1.SchemeGroupVersion)
}

func setVIPs(s *corev1.Service, ips []string, families ...corev1.IPFamily) {
	policy := corev1.IPFamilyPolicySingleStack
	if len(families) == 2 {
		policy = corev1.IPFamilyPolicyRequireDualStack
	}
	s.Spec.ClusterIP, s.Spec.ClusterIPs, s.Spec.IPFamilies, s.Spec.IPFamilyPolicy = ips[0], ips, families, &policy
}

// freeVIPs returns a pair of addresses that no Service holds.
func (c *Cluster) freeVIPs() (v4, v6 string, ok bool) {
	var taken []string
	for _, s := range c.list(fact.KindService, "") {
		taken = append(taken, s.(*corev1.Service).Spec.ClusterIPs...)
	}
	for _, n := range c.rand.Perm(16) {
		v4, v6 = fmt.Sprintf("10.96.0.%d", 10+n), fmt.Sprintf("fd00:10:96::%d", 10+n)
		if !slices.Contains(taken, v4) && !slices.Contains(taken, v6) {
			return v4, v6, true
		}
	}
	return "", "", false
}

func (c *Cluster) editService(s *corev1.Service) {
	other := pick(c, c.list(fact.KindService, s.Namespace)...).DeepCopyObject().(*corev1.Service)
	switch {
	case s.Spec.Type == corev1.ServiceTypeExternalName:
		c.remove(s)
	case other.Name != s.Name && other.Spec.Type == s.Spec.Type && c.chance(20):
		// A cluster IP is immutable, so it changes hands by deletion and creation.
		c.remove(s)
		c.remove(other)
		ips, families := s.Spec.ClusterIPs, s.Spec.IPFamilies
		setVIPs(s, other.Spec.ClusterIPs, other.Spec.IPFamilies...)
		c.create(s, corev1.SchemeGroupVersion)
		if c.chance(60) {
			setVIPs(other, ips, families...)
			c.create(other, corev1.SchemeGroupVersion)
		}
	case c.chance(20):
		s.Spec.PublishNotReadyAddresses = !s.Spec.PublishNotReadyAddresses
		c.put(s)
	default:
		c.varyService(s)
		c.put(s)
	}
}

func (c *Cluster) varyService(s *corev1.Service) {
	c.vary(s,
		func() { s.Spec.Selector = maybe(c, 82, c.selector()) },
		func() { s.Spec.Ports = c.servicePorts() },
		func() { c.waypointLabels(&s.Labels, 45) },
		func() {
			if c.serviceMeta(&s.ObjectMeta); c.inMesh {
				c.set(&s.Labels, labelGlobal, 85, "true", "true", "true", "true", "false")
			}
		},
		func() {
			s.Spec.PublishNotReadyAddresses = c.chance(25)
			s.Spec.TrafficDistribution = maybe(c, 20, new("PreferClose"), new("PreferSameZone"), new("PreferSameNode"))
			s.Spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyCluster)
			if c.chance(12) {
				s.Spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyLocal)
			}
		},
	)
}

func (c *Cluster) servicePorts() []corev1.ServicePort {
	type socket struct {
		port     int32
		protocol corev1.Protocol
	}
	sockets := some(c, 1, 3, socket{80, "TCP"}, socket{80, "UDP"}, socket{53, "TCP"}, socket{53, "UDP"},
		socket{443, "TCP"}, socket{3306, "TCP"}, socket{8080, "TCP"}, socket{9000, "SCTP"})
	names := some(c, 3, 3, slices.Concat(portNames, []string{"grpc-web-ui", "https", "http2-api", "mongo"})...)
	if len(sockets) == 1 && c.chance(25) {
		names[0] = ""
	}
	ports := make([]corev1.ServicePort, len(sockets))
	for i, s := range sockets {
		ports[i] = corev1.ServicePort{
			Name: names[i], Port: s.port, Protocol: s.protocol,
			TargetPort: pick(c, intstr.FromInt32(s.port), intstr.FromInt32(8080), intstr.FromString(pick(c, portNames...))),
			AppProtocol: maybe(c, 20, new("kubernetes.io/h2c"), new("kubernetes.io/ws"), new("kubernetes.io/wss"),
				new("HTTP"), new("tls"), new("GRPC-Web"), new("example.org/custom")),
		}
	}
	return ports
}

func (c *Cluster) createSlice() {
	s := &discoveryv1.EndpointSlice{ObjectMeta: c.meta(fact.KindEndpointSlice, "slice-1", "slice-2", "slice-3")}
	s.AddressType = discoveryv1.AddressTypeIPv4
	if c.chance(20) {
		s.AddressType = pick(c, discoveryv1.AddressTypeIPv6, discoveryv1.AddressTypeIPv6, discoveryv1.AddressTypeFQDN)
	}
	c.varySlice(s)
	c.create(s, discoveryv1.SchemeGroupVersion)
}

func (c *Cluster) editSlice(s *discoveryv1.EndpointSlice) {
	c.varySlice(s)
	c.put(s)
}

func (c *Cluster) varySlice(s *discoveryv1.EndpointSlice) {
	endpoints := func() {
		s.Endpoints = nil
		for range c.rand.IntN(5) {
			s.Endpoints = append(s.Endpoints, c.endpoint(s))
		}
	}
	c.vary(s, endpoints, endpoints,
		func() {
			names := []string{pick(c, serviceNames...)}
			for _, service := range c.list(fact.KindService, s.Namespace) {
				names = append(names, service.GetName(), service.GetName())
			}
			c.set(&s.Labels, discoveryv1.LabelServiceName, 95, names...)
		},
		func() {
			s.Ports = nil
			for _, name := range some(c, 0, 5, slices.Concat(portNames, []string{""})...) {
				s.Ports = append(s.Ports, discoveryv1.EndpointPort{
					Name: &name, Port: maybe(c, 90, new(int32(7070)), new(int32(7071))),
					Protocol: new(pick(c, corev1.ProtocolTCP, corev1.ProtocolTCP, corev1.ProtocolTCP, corev1.ProtocolUDP)),
				})
			}
		},
	)
}

func (c *Cluster) endpoint(s *discoveryv1.EndpointSlice) discoveryv1.Endpoint {
	e := discoveryv1.Endpoint{Conditions: discoveryv1.EndpointConditions{Ready: pick(c, nil, new(true), new(false))}}
	for range pick(c, 1, 1, 1, 2) {
		v4, v6 := c.workloadIPs()
		e.Addresses = append(e.Addresses, map[discoveryv1.AddressType]string{
			discoveryv1.AddressTypeIPv4: pick(c, v4, "10.0.0.1"), discoveryv1.AddressTypeIPv6: v6, discoveryv1.AddressTypeFQDN: "a.example.com",
		}[s.AddressType])
	}
	if pods := c.list(fact.KindPod, maybe(c, 90, s.Namespace)); len(pods) > 0 && c.chance(60) {
		pod := pick(c, pods...)
		e.TargetRef = &corev1.ObjectReference{Kind: "Pod", Namespace: pod.GetNamespace(), Name: pod.GetName(), UID: pod.GetUID()}
		if c.chance(15) {
			e.TargetRef.UID = maybe(c, 50, e.TargetRef.UID+"-stale")
		}
	} else if c.chance(15) {
		e.TargetRef = &corev1.ObjectReference{Kind: "Node", Name: "node-1"}
	}
	return e
}
