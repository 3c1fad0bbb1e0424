package pushgen

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// An offer is what a Service or a ServiceEntry would have served under each
// hostname that it wins.
type offer struct {
	owner *object
	// One of these two is set.
	service *fact.Service
	entry   *fact.ServiceEntry

	hosts     []string
	selector  fact.Labels
	ports     []fact.ServicePort
	waypoints serviceWaypoints
	balancing *workload.LoadBalancing
	// confined says that only its own namespace may use it.
	confined bool
	// global says that it is one cluster's copy of a Service that clusters share.
	global bool
	// standIn says that its owner is refused, so that it has only addresses and a waypoint.
	standIn bool
	// withdrawn is set when its owner changes, until resolveHosts drops it.
	withdrawn bool
	// lost has the winners of the hosts that it does not win.
	lost map[string]*object

	// The rest follow from ports. See namesOf, targets and sliceTargets.
	named          []fact.ServicePort
	hasTargetNames bool
	sharedTargets  *workload.PortList
	numbers        map[string]uint32
}

func (g *Generator) appendHostname(b []byte, namespace, service string) []byte {
	for _, part := range [...]string{service, ".", namespace, ".svc.", g.opts.ClusterDomain} {
		b = append(b, part...)
	}
	return b
}

// serviceNamed returns the service under the hostname of a Service, or nil.
func (g *Generator) serviceNamed(ns *namespace, name string) *service {
	var buf [160]byte
	return ns.services[string(g.appendHostname(buf[:0], ns.name, name))]
}

func (g *Generator) fileService(o *object, old *fact.Service) {
	g.markObject(o)
	if s := as[fact.Service](o.fact); s == nil || old == nil || s.Selector != old.Selector || s.Labels != old.Labels || len(s.Ports) != len(old.Ports) {
		g.markEach(o.ns.slices.All(o.key.Name), costs)
		for _, c := range g.remotes { // see remoteCost
			if other := c.lookup(o.key); other != nil {
				g.mark(other, costs)
			}
		}
	}
}

// makeOffer replaces an object's claims to hostnames.
func (g *Generator) makeOffer(r *run) {
	var next *offer
	switch f := r.inMesh().(type) {
	case *fact.Service:
		next = g.serviceOffer(r, f)
	case *fact.ServiceEntry:
		next = g.entryOffer(r, f)
	}
	if r.refused {
		next = next.standingIn(g.standsIn(r.object))
	}
	if next != nil {
		probe := g.serviceMessage(next, "")
		probe.Hostname = strings.Join(next.hosts, " ")
		if _, ok := r.marshal(probe); !ok {
			return
		}
		for _, host := range next.hosts {
			g.claims.Add(host, next)
			include(&g.dirtyHosts, host)
		}
	}
	if prev := g.offers[r.object]; prev != nil {
		prev.withdrawn = true
		g.findings.set(subject{r.key, conflicts}, nil)
		for _, host := range prev.hosts {
			include(&g.dirtyHosts, host)
		}
	}
	update(g.offers, r.object, next)
	if delete(g.needNewerProxy, r.object); next != nil && r.key.Cluster == "" && len(next.findingsFor(0)) > 0 {
		include(&g.needNewerProxy, r.object)
	}
}

func (g *Generator) serviceOffer(r *run, s *fact.Service) *offer {
	global := g.isGlobal(r.ns, s)
	if !global && r.ns.cluster.remote() {
		return nil
	}
	o := &offer{
		owner:     r.object,
		service:   s,
		global:    global,
		hosts:     []string{string(g.appendHostname(nil, r.key.Namespace, r.key.Name))},
		selector:  s.Selector,
		waypoints: g.bindService(r, s.Meta, false),
	}
	if s.NodeLocal {
		o.balancing = &workload.LoadBalancing{
			Mode:              workload.LoadBalancing_STRICT,
			RoutingPreference: []workload.LoadBalancing_Scope{workload.LoadBalancing_NODE},
		}
	} else {
		o.balancing = distribution(s.Distribution, s.Meta, r.ns)
	}
	if s.PublishNotReady {
		o.balancing = cmp.Or(o.balancing, &workload.LoadBalancing{})
		o.balancing.HealthPolicy = workload.LoadBalancing_ALLOW_ALL
	}
	o.setPorts(r, s.Ports)
	return o
}

func (g *Generator) entryOffer(r *run, e *fact.ServiceEntry) *offer {
	if r.ns.entryVisibility == fact.VisibilityNone {
		return nil
	}
	if e.BadAddress != "" && !g.keepsForWaypoint(r, e) {
		r.reportInvalid("Its address " + e.BadAddress + " is neither an IP nor a CIDR, so none of its hosts is served.")
		return nil
	}
	o := &offer{
		owner:    r.object,
		entry:    e,
		hosts:    e.Hosts,
		selector: e.Selector.Labels,
		confined: r.ns.entryVisibility == fact.VisibilityNamespace,
	}
	o.waypoints = g.bindService(r, e.Meta, o.confined)
	if e.Resolution == fact.ResolutionNone {
		o.balancing = &workload.LoadBalancing{Mode: workload.LoadBalancing_PASSTHROUGH, HealthPolicy: workload.LoadBalancing_ALLOW_ALL}
	} else {
		o.balancing = distribution("", e.Meta, r.ns)
	}
	o.setPorts(r, e.Ports)
	return o
}

// distribution returns the load balancing for a traffic distribution, or nil for none.
func distribution(spec string, meta fact.ServiceMeta, ns *namespace) *workload.LoadBalancing {
	if spec != "PreferClose" && spec != "PreferSameZone" && spec != "PreferSameNode" {
		spec = cmp.Or(meta.Annotations.Get(fact.AnnotationTrafficDistribution), ns.annotations.Get(fact.AnnotationTrafficDistribution))
	}
	scopes := []workload.LoadBalancing_Scope{workload.LoadBalancing_NETWORK, workload.LoadBalancing_REGION, workload.LoadBalancing_ZONE}
	switch strings.ToLower(spec) {
	case "preferclose", "prefersamezone":
	case "prefersamenode":
		scopes = append(scopes, workload.LoadBalancing_SUBZONE, workload.LoadBalancing_NODE)
	default:
		return nil
	}
	return &workload.LoadBalancing{Mode: workload.LoadBalancing_FAILOVER, RoutingPreference: scopes}
}

func (o *offer) keepsUnhealthy() bool {
	return o.balancing.GetHealthPolicy() == workload.LoadBalancing_ALLOW_ALL
}

// sameMembership reports whether workloads come out the same under either offer.
func (o *offer) sameMembership(p *offer) bool {
	return o.owner == p.owner && o.standIn == p.standIn && o.global == p.global && o.selector == p.selector && o.keepsUnhealthy() == p.keepsUnhealthy() && o.uses() == p.uses() &&
		slices.EqualFunc(o.ports, p.ports, func(a, b fact.ServicePort) bool {
			a.AppProtocol, b.AppProtocol = nil, nil
			return a == b
		})
}

func (o *offer) addresses(host string) []netip.Prefix {
	var ips []netip.Addr
	switch e := o.entry; {
	case e == nil:
		ips = o.service.IPs
	case len(e.Addresses) > 0:
		return e.Addresses
	case e.WantsAddress(host):
		ips = e.Allocated[host]
	}
	prefixes := make([]netip.Prefix, len(ips))
	for i, ip := range ips {
		prefixes[i] = netip.PrefixFrom(ip, ip.BitLen())
	}
	return prefixes
}

func (g *Generator) serviceMessage(o *offer, host string) *workload.Service {
	s := &workload.Service{
		Name:               o.owner.key.Name,
		Namespace:          o.owner.key.Namespace,
		Hostname:           host,
		Ports:              o.portMessages(),
		LoadBalancing:      o.balancing,
		Waypoint:           o.waypoints.primary,
		WeightedWaypoints:  o.waypoints.weighted,
		IngressUseWaypoint: o.waypoints.ingress,
	}
	for _, prefix := range o.addresses(host) {
		address := &workload.NetworkAddress{Network: o.owner.ns.cluster.network, Address: prefix.Addr().AsSlice()}
		if !prefix.IsSingleIP() {
			address.Length = new(uint32(prefix.Bits()))
		}
		s.Addresses = append(s.Addresses, address)
	}
	if o.confined {
		s.Visibility = workload.Service_NAMESPACE
	}
	switch {
	case o.standIn:
	case o.entry != nil:
		s.SubjectAltNames = o.entry.SubjectAltNames
	case len(o.service.Families) == 2:
		s.IpFamilies = workload.IPFamilies_DUAL
	case slices.Equal(o.service.Families, []corev1.IPFamily{corev1.IPv4Protocol}):
		s.IpFamilies = workload.IPFamilies_IPV4_ONLY
	case len(o.service.Families) == 1:
		s.IpFamilies = workload.IPFamilies_IPV6_ONLY
	}
	return s
}

func (o *offer) portMessages() (ports []*workload.Port) {
	for _, p := range o.ports {
		ports = append(ports, &workload.Port{ServicePort: p.Number, TargetPort: p.Target, AppProtocol: o.appProtocol(p)})
	}
	return ports
}

// checkSharedPorts reports ports that are given another's names to real effect.
// A TCP and a UDP port with the same number and target, as DNS has, are fine.
func (o *offer) checkSharedPorts(r *run) {
	for i, p := range o.ports {
		named := o.named[i]
		byName := o.entry != nil || o.selector.Empty() && p.Transport == corev1.ProtocolTCP
		if p.TargetName != named.TargetName || p.Name != named.Name && (byName || p.Target != named.Target) {
			r.report("shared-port-number", r.title(),
				fmt.Sprintf("Its ports %.64q and %.64q are both number %d. ztunnel keeps one target for a number, and both are resolved "+
					"by the names of the last, so a target port can be wrong, missing or 0.", p.Name, named.Name, p.Number),
				"Give them the same targetPort and list the TCP port last, or move one to a Service of its own.")
		}
	}
}
