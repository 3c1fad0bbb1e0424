package sim

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
)

const (
	maxEndpoints = 100
	// sliceLag is how far the EndpointSlice controller is behind the pods.
	sliceLag = 20 * time.Millisecond
)

type slice struct {
	*discoveryv1.EndpointSlice
	pods []*pod
	// stale says that a write is due.
	stale bool
}

var slicePorts = []discoveryv1.EndpointPort{{Name: new("http"), Protocol: new(corev1.ProtocolTCP), Port: new(int32(appPort))}}

// trackEndpoint brings a pod's slice up to date, a moment later.
func (c *Cluster) trackEndpoint(p *pod) {
	s := c.setEndpoint(p)
	if s == nil || s.stale {
		return
	}
	s.stale = true
	c.after(sliceLag, func() {
		s.stale = false
		if len(s.pods) > 0 || len(p.app.slices) == 1 { // a Service keeps one slice, even if it is empty
			c.writeSlice(s)
			return
		}
		p.app.slices = slices.DeleteFunc(p.app.slices, func(o *slice) bool { return o == s })
		c.remove(s.EndpointSlice)
	})
}

// setEndpoint returns the slice that a pod's new state changes, if any.
func (c *Cluster) setEndpoint(p *pod) *slice {
	s := p.slice
	switch was := p.endpoint.Conditions; {
	case p.app.Controller == Job, s == nil && !p.running():
		return nil
	case !p.running():
		s.pods, p.slice = slices.DeleteFunc(s.pods, func(o *pod) bool { return o == p }), nil
		return s
	case s == nil:
		s = c.sliceWithRoom(p.app)
		s.pods, p.slice = append(s.pods, p), s
	case *was.Ready == p.ready && *was.Terminating == p.terminating():
		return nil
	}
	p.endpoint = discoveryv1.Endpoint{
		Addresses: []string{p.Status.PodIP},
		Conditions: discoveryv1.EndpointConditions{
			Ready: new(p.ready), Serving: new(p.Status.ContainerStatuses[0].Ready), Terminating: new(p.terminating()),
		},
		NodeName:  new(p.node.Name),
		Zone:      new(p.node.Labels[corev1.LabelTopologyZone]),
		TargetRef: &corev1.ObjectReference{Kind: "Pod", Namespace: p.Namespace, Name: p.Name, UID: p.UID},
	}
	return s
}

func (c *Cluster) sliceWithRoom(a *App) *slice {
	if i := slices.IndexFunc(a.slices, func(s *slice) bool { return len(s.pods) < maxEndpoints }); i >= 0 {
		return a.slices[i]
	}
	s := &slice{EndpointSlice: &discoveryv1.EndpointSlice{
		ObjectMeta: c.Meta(a.Namespace, a.Name+"-"+c.suffix(), map[string]string{
			discoveryv1.LabelServiceName: a.Name, discoveryv1.LabelManagedBy: "endpointslice-controller.k8s.io",
		}),
		AddressType: discoveryv1.AddressTypeIPv4,
		Ports:       slicePorts,
	}}
	a.slices = append(a.slices, s)
	return s
}

func (c *Cluster) writeSlice(s *slice) {
	next := *s.EndpointSlice
	next.Endpoints = make([]discoveryv1.Endpoint, len(s.pods))
	for i, p := range s.pods {
		next.Endpoints[i] = p.endpoint
	}
	s.EndpointSlice = &next
	c.Put(&next)
}
