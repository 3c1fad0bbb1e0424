package reach

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/pushgen/enroll"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A Capture says which pods count as captured by ztunnel.
type Capture uint8

const (
	// Intended takes those that are to be captured, as they are once the nodes have done as told.
	Intended Capture = iota
	// Observed takes those that are annotated as captured, as their peers do.
	Observed
)

// Kinds are those whose facts a Mesh reads.
var Kinds = []fact.Kind{
	fact.KindMesh, fact.KindNamespace, fact.KindNode, fact.KindPod, fact.KindService, fact.KindServiceEntry, fact.KindWorkloadEntry,
	fact.KindGateway, fact.KindAuthorizationPolicy, fact.KindPeerAuthentication,
}

// An assembly is the work on one Mesh.
type assembly struct {
	*Builder
	m       *Mesh
	capture Capture
	// objects has the Services, ServiceEntries and WorkloadEntries.
	objects map[fact.Key]fact.Fact
	// bounds are the addresses at which some range of a policy or a service begins or ends, sorted.
	bounds []netip.Addr
	groups map[groupKey]*Group
}

type groupKey struct {
	kind                     fact.Kind
	namespace, name, account string
	labels                   fact.Labels
	served                   *workload.Workload
	enrollment               *ambitv1.Enrollment
	envoy                    enroll.Envoy
	hostNetwork              bool
	// spans has, for each address, its family and its place among the bounds.
	spans [2]int
}

// Mesh returns the mesh of the current resources, and of the facts that they were built from.
func (b *Builder) Mesh(facts []fact.Change, capture Capture) *Mesh {
	m := &Mesh{
		Config: fact.DefaultMesh(), opts: b.opts, namespaces: map[string]*fact.Namespace{}, localities: map[string]fact.Locality{},
		byName: map[string]*Service{}, byVIP: map[netip.Addr][]*Service{}, waypoints: map[waypointKey]*Via{},
		policies: newPolicyIndex(b.policies, b.lists),
	}
	a := assembly{Builder: b, m: m, capture: capture, objects: map[fact.Key]fact.Fact{}, groups: map[groupKey]*Group{}}
	for _, c := range facts {
		if c.Key.Cluster == "" { // the resources have all that counts of another cluster
			a.note(c)
		}
	}
	m.written.sort()
	slices.SortFunc(m.gateways, func(a, b gateway) int { return a.key.Compare(b.key) })
	a.addServices()
	for _, p := range b.policies {
		a.bounds = append(a.bounds, p.bounds...)
	}
	slices.SortFunc(a.bounds, netip.Addr.Compare)
	a.bounds = slices.Compact(a.bounds)

	for _, c := range facts {
		if pod, ok := c.Fact.(*fact.Pod); ok && c.Key.Cluster == "" {
			a.addPod(pod)
		}
	}
	for name, w := range b.others {
		if !strings.HasPrefix(name, pushgen.GatewayPrefix) { // calls name the workloads behind it
			a.addOther(w)
		}
	}
	for _, g := range m.Groups {
		slices.SortFunc(g.Pods, func(a, b Member) int { return cmp.Or(strings.Compare(a.Name, b.Name), strings.Compare(a.UID, b.UID)) })
	}
	slices.SortFunc(m.Groups, compareGroups)
	for _, g := range m.Groups {
		for name, ports := range g.served.GetServices() {
			if s := m.byName[name]; s != nil {
				s.Endpoints = append(s.Endpoints, Endpoint{g, ports})
			}
		}
	}
	return m
}

func (a *assembly) note(c fact.Change) {
	switch f := c.Fact.(type) {
	case *fact.Mesh:
		a.m.Config = f
	case *fact.Namespace:
		if a.m.namespaces[c.Key.Name] = f; c.Key.Name == a.opts.SystemNamespace {
			a.m.network = f.Labels.Get(fact.LabelNetwork)
		}
	case *fact.Node:
		a.m.localities[c.Key.Name] = f.Locality
	case *fact.Gateway:
		a.m.gateways = append(a.m.gateways, gateway{c.Key, f})
	case *fact.AuthorizationPolicy, *fact.PeerAuthentication:
		a.m.written.add(c)
	case *fact.Service, *fact.ServiceEntry, *fact.WorkloadEntry:
		a.objects[c.Key] = f
	}
}

func (a *assembly) addServices() {
	for name, served := range a.services {
		s := &Service{
			Key:      fact.Key{Kind: fact.KindService, Namespace: served.GetNamespace(), Name: served.GetName()},
			Hostname: served.GetHostname(), Version: served.version, served: served.Service,
		}
		var written []fact.ServicePort
		if s.Hostname != s.Key.Name+"."+s.Key.Namespace+".svc."+a.opts.ClusterDomain {
			s.Key.Kind = fact.KindServiceEntry
		}
		switch f := a.objects[s.Key].(type) {
		case *fact.Service:
			written, s.headless = f.Ports, f.Headless
		case *fact.ServiceEntry:
			written, s.addressless = f.Ports, len(served.GetAddresses()) == 0 && (a.capture == Observed || !f.WantsAddress(s.Hostname))
		}
		for i, p := range served.GetPorts() {
			port := Port{Number: p.GetServicePort(), Target: p.GetTargetPort()}
			if i < len(written) && written[i].Number == port.Number {
				if port.Name = written[i].Name; cmp.Or(written[i].Transport, corev1.ProtocolTCP) != corev1.ProtocolTCP {
					continue
				}
			}
			s.Ports = append(s.Ports, port)
		}
		a.m.byName[name], a.m.Services = s, append(a.m.Services, s)
	}
	slices.SortFunc(a.m.Services, func(a, b *Service) int {
		return cmp.Or(strings.Compare(a.Key.Namespace, b.Key.Namespace), strings.Compare(a.Key.Name, b.Key.Name), strings.Compare(a.Hostname, b.Hostname))
	})
	for _, s := range a.m.Services {
		for _, address := range s.served.GetAddresses() {
			r := prefixOf(address)
			switch {
			case address.GetNetwork() != a.m.network:
				continue
			case r.IsSingleIP():
				a.m.byVIP[r.Addr()] = append(a.m.byVIP[r.Addr()], s)
			case len(a.m.ranged) == 0 || a.m.ranged[len(a.m.ranged)-1] != s:
				a.m.ranged = append(a.m.ranged, s)
			}
			if s.Key.Kind == fact.KindServiceEntry { // its addresses may be those of pods
				a.bounds = appendBounds(a.bounds, r)
			}
		}
	}
}

// appendBounds appends the first address of a range, and the first beyond it.
func appendBounds(bounds []netip.Addr, r netip.Prefix) []netip.Addr {
	if !r.IsValid() {
		return bounds
	}
	end := r.Addr().AsSlice()
	for bit := r.Bits(); bit < 8*len(end); bit++ {
		end[bit/8] |= 0x80 >> (bit % 8)
	}
	if beyond := addrOf(end).Next(); beyond.IsValid() {
		bounds = append(bounds, beyond)
	}
	return append(bounds, r.Masked().Addr())
}

// join adds a member to its group, and returns the group if it is new.
func (a *assembly) join(key groupKey, member Member) *Group {
	for i, ip := range member.IPs[:min(len(member.IPs), len(key.spans))] {
		span, isBound := slices.BinarySearchFunc(a.bounds, ip, netip.Addr.Compare)
		if isBound {
			span++
		}
		if key.spans[i] = span + 1; ip.Is6() {
			key.spans[i] *= -1
		}
	}
	if g := a.groups[key]; g != nil {
		g.Pods = append(g.Pods, member)
		return nil
	}
	g := &Group{
		Kind: key.kind, Namespace: key.namespace, Name: key.name, Labels: key.labels, Pods: []Member{member}, Enrollment: key.enrollment, served: key.served,
		Identity: access.Identity{TrustDomain: a.m.Config.TrustDomain, Namespace: key.namespace, ServiceAccount: cmp.Or(key.account, "default")},
		tunnel:   key.served.GetTunnelProtocol() == workload.TunnelProtocol_HBONE,
	}
	a.groups[key], a.m.Groups = g, append(a.m.Groups, g)
	return g
}

func (a *assembly) addPod(pod *fact.Pod) {
	a.scratch = append(append(append(append(a.scratch[:0], a.podPrefix...), pod.Namespace...), '/'), pod.Name...)
	w, e := a.pods[string(a.scratch)], a.enrollments[pod.UID]
	if w.common == nil && e == nil {
		return // it is not scheduled
	}
	key := groupKey{
		kind: fact.KindPod, namespace: pod.Namespace, name: pod.WorkloadName, account: pod.ServiceAccount, labels: pod.Labels,
		served: w.common, enrollment: e, envoy: enroll.EnvoyOf(pod), hostNetwork: pod.HostNetwork,
	}
	g := a.join(key, Member{pod, w.version})
	if g == nil {
		return
	}
	captured := pod.Annotations.Get(fact.AnnotationRedirection) == "enabled"
	if a.capture == Intended && e != nil {
		captured = e.GetMode() == ambitv1.Enrollment_AMBIENT
		g.tunnel = captured || g.served.GetNativeTunnel()
	}
	switch {
	case a.capture == Observed && e.GetRedirection() == "pending":
		g.Proxy, g.stuck = Ztunnel, "its traffic is redirected, but no ztunnel has accepted it"
	case captured && g.served == nil:
		g.Proxy, g.stuck = Ztunnel, "its ztunnel is not told of it"
	case captured:
		g.Proxy = Ztunnel
	case key.envoy == enroll.Waypoint:
		g.Proxy = Waypoint
	case key.envoy == enroll.Gateway:
		g.Proxy = Gateway
	case e.GetMode() == ambitv1.Enrollment_SIDECAR, access.CapturesItself(e), g.served.GetNativeTunnel():
		g.Proxy = Sidecar
	}
	if declared.Idle(pod) {
		g.stuck = "it has 0 replicas"
	}
}

// addOther takes a workload that is named "cluster/group/Kind/namespace/name...".
func (a *assembly) addOther(w otherWorkload) {
	key := groupKey{kind: fact.KindPod, namespace: w.common.GetNamespace(), name: w.pod.Name, account: w.common.GetServiceAccount(), served: w.common}
	if parts := strings.SplitN(w.pod.UID, "/", 4); len(parts) == 4 && parts[1] != "" {
		key.kind = fact.Kind(parts[2])
	}
	cluster := w.common.GetClusterId()
	if strings.Contains(w.pod.UID, pushgen.SplitHorizonInfix) {
		_, host, _ := strings.Cut(pushgen.ServiceOfHorizon(w.pod.UID), "/")
		key.name, _, _ = strings.Cut(host, ".")
		key.kind, cluster = fact.KindService, cmp.Or(cluster, a.opts.ClusterID)
	} else if cluster == a.opts.ClusterID {
		cluster = ""
	}
	switch f := a.objects[fact.Key{Cluster: cluster, Kind: key.kind, Namespace: key.namespace, Name: key.name}].(type) {
	case *fact.WorkloadEntry:
		key.labels = f.Spec.Labels
	case *fact.ServiceEntry:
		key.labels = f.Labels
	default:
		key.name = cmp.Or(w.common.GetWorkloadName(), key.name)
	}
	g := a.join(key, Member{w.pod, w.version})
	if g == nil {
		return
	}
	g.Cluster, g.Identity.TrustDomain = cluster, cmp.Or(w.common.GetTrustDomain(), "cluster.local")
	if g.served.GetNativeTunnel() || g.Labels.Get("security.istio.io/tlsMode") == "istio" {
		g.Proxy = Sidecar
	} else if g.tunnel {
		g.Proxy = Ztunnel
	}
}
