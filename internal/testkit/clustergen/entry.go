package clustergen

import (
	"fmt"

	networkingapi "istio.io/api/networking/v1alpha3"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

func (c *Cluster) createServiceEntry() {
	e := &networkingv1.ServiceEntry{ObjectMeta: c.meta(fact.KindServiceEntry, "entry-1", "entry-2", "entry-3", "entry-4")}
	c.varyServiceEntry(e)
	c.create(e, networkingv1.SchemeGroupVersion)
}

func (c *Cluster) editServiceEntry(e *networkingv1.ServiceEntry) {
	c.varyServiceEntry(e)
	c.put(e)
}

func (c *Cluster) varyServiceEntry(e *networkingv1.ServiceEntry) {
	spec := &e.Spec
	c.vary(e,
		func() {
			spec.Hosts = some(c, 1, 2, "a.example.com", "b.example.com", "c.example.com", "*.example.com",
				"web.ns-a.svc.cluster.local", "api.ns-b.svc.cluster.local")
			e.Status.Addresses = nil
			for _, host := range spec.GetHosts() {
				if n := 1 + c.rand.IntN(9); c.chance(70) {
					e.Status.Addresses = append(e.Status.Addresses,
						&networkingapi.ServiceEntryAddress{Host: host, Value: fmt.Sprintf("240.240.0.%d", n)},
						&networkingapi.ServiceEntryAddress{Host: host, Value: fmt.Sprintf("2001:2::%d", n)})
				}
			}
		},
		func() { c.entryBackends(spec) },
		func() {
			spec.Ports, spec.SubjectAltNames = nil, c.values(20, "spiffe://cluster.local/ns/ns-a/sa/web", "a.example.com")
			numbers := some[uint32](c, 3, 3, 80, 443, 3306, 8080)
			for i, name := range some(c, 0, 3, portNames...) {
				spec.Ports = append(spec.Ports, &networkingapi.ServicePort{
					Name: name, Number: numbers[i], TargetPort: maybe[uint32](c, 40, 8080, 8443),
					Protocol: pick(c, "HTTP", "http2", "GRPC", "TLS", "HTTPS", "TCP", "MONGO", "http-web", ""),
				})
			}
		},
		func() {
			e.Labels = nil
			if c.chance(80) {
				c.workloadLabels(&e.Labels)
				c.waypointLabels(&e.Labels, 45)
				c.serviceMeta(&e.ObjectMeta)
				c.set(&e.Labels, "networking.istio.io/enable-autoallocate-ip", 15, "false", "False", "true")
			}
			c.set(&e.Annotations, fact.AnnotationRedirection, 15, "enabled")
		},
	)
}

// entryBackends draws the fields that the API checks against the resolution.
func (c *Cluster) entryBackends(spec *networkingapi.ServiceEntry) {
	spec.Resolution = pick(c, fact.ResolutionNone, fact.ResolutionStatic, fact.ResolutionStatic, fact.ResolutionStatic,
		networkingapi.ServiceEntry_DNS, networkingapi.ServiceEntry_DNS, networkingapi.ServiceEntry_DNS_ROUND_ROBIN, fact.ResolutionDynamicDNS)
	addresses := []string{"192.0.2.1", "192.0.2.2", "2001:db8::1", "10.96.0.10"}
	if spec.GetResolution() == fact.ResolutionNone || spec.GetResolution() == fact.ResolutionStatic {
		addresses = append(addresses, "192.0.2.9/24", "192.0.2.1/32", "2001:db8::/64")
	}
	spec.Addresses = c.values(60, addresses...)
	spec.WorkloadSelector, spec.Endpoints = nil, nil
	if c.chance(35) {
		spec.WorkloadSelector = &networkingapi.WorkloadSelector{Labels: maybe(c, 90, c.selector())}
		return
	}
	// Never beside a selector: istiod crashes on that if no other address parses.
	if c.chance(5) {
		spec.Addresses = append(spec.Addresses, "not-an-address")
	}
	most := 3
	switch spec.GetResolution() {
	case fact.ResolutionNone:
		most = 0
	case networkingapi.ServiceEntry_DNS_ROUND_ROBIN:
		most = 1
	default:
	}
	for _, address := range some(c, 0, most, "10.0.0.1", "10.0.0.2", "10.0.1.1", "fd00:10::1", "vm.example.com") {
		endpoint := &networkingapi.WorkloadEntry{Address: address}
		c.workloadSpec(endpoint)
		spec.Endpoints = append(spec.Endpoints, endpoint)
	}
}

func (c *Cluster) workloadSpec(w *networkingapi.WorkloadEntry) {
	w.ServiceAccount, w.Network = pick(c, accounts...), maybe(c, 25, networks...)
	w.Weight = maybe[uint32](c, 30, 1, 5)
	w.Locality = maybe(c, 40, "east", "east/zone-1", "west/zone-2/rack-1", "/zone-1", "a/b/c/d", "/")
	w.Labels, w.Ports = nil, nil
	if c.chance(85) {
		c.workloadLabels(&w.Labels)
		c.waypointLabels(&w.Labels, 25)
	}
	for _, name := range some(c, 0, 3, portNames...) {
		if w.Ports == nil {
			w.Ports = map[string]uint32{}
		}
		w.Ports[name] = pick[uint32](c, 6060, 6061)
	}
}

func (c *Cluster) createWorkloadEntry() {
	e := &networkingv1.WorkloadEntry{ObjectMeta: c.meta(fact.KindWorkloadEntry, "vm-1", "vm-2", "pod-1")}
	c.varyWorkloadEntry(e)
	c.create(e, networkingv1.SchemeGroupVersion)
}

func (c *Cluster) editWorkloadEntry(e *networkingv1.WorkloadEntry) {
	c.varyWorkloadEntry(e)
	c.put(e)
}

func (c *Cluster) varyWorkloadEntry(e *networkingv1.WorkloadEntry) {
	c.vary(e,
		func() {
			v4, v6 := c.workloadIPs()
			e.Spec.Address = pick(c, v4, v4, v4, v6, "vm.example.com")
		},
		func() { c.workloadSpec(&e.Spec) },
		func() {
			c.set(&e.Labels, "app", 30, apps...)
			c.set(&e.Labels, fact.LabelWorkloadName, 10, "vms")
			c.set(&e.Annotations, "istio.io/autoRegistrationGroup", 15, "group", "")
			c.set(&e.Annotations, fact.AnnotationRedirection, 40, "enabled")
		},
	)
}
