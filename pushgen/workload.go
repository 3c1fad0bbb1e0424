package pushgen

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A draft is a workload being built, with what the cache must know of it.
type draft struct {
	*workload.Workload
	traits cache.Traits
	// keptBy are its services that keep unhealthy members, and withheld those that
	// older proxies are not given.
	keptBy, withheld []string
}

func alias(network string, ip netip.Addr) string { return network + "/" + ip.String() }

func (g *Generator) buildWorkloads(r *run) {
	var drafts []*draft
	switch f := r.inMesh().(type) {
	case *fact.Pod:
		drafts = g.podWorkloads(r, f)
	case *fact.EndpointSlice:
		drafts = g.sliceWorkloads(r, f)
	case *fact.WorkloadEntry:
		drafts = []*draft{g.entryWorkload(r, f)}
	case *fact.ServiceEntry:
		drafts = g.inlineWorkloads(r, f)
	case *fact.Gateway:
		checkGateway(r, f)
	}
	if r.key.Kind == fact.KindWorkloadEntry {
		g.noteIgnored(r.key, ignoredInWorkloadEntry(r))
	}
	names := make([]string, len(drafts))
	for i, d := range drafts {
		names[i] = d.Uid
		g.emitWorkload(r, d)
	}
	if !slices.Equal(names, r.workloads) {
		for _, name := range r.workloads {
			g.emit(cache.Change{Type: cache.Address, Name: name})
		}
	}
	r.workloads = names
}

// newDraft starts a workload of an object. path follows the cluster ID in its UID.
func (g *Generator) newDraft(o *object, path string) *draft {
	d := &draft{Workload: &workload.Workload{
		Uid:       g.opts.ClusterID + path,
		Name:      o.key.Name,
		Namespace: o.ns.name,
		ClusterId: g.opts.ClusterID,
		Network:   g.network,
	}}
	if g.mesh.TrustDomain != "cluster.local" {
		d.TrustDomain = g.mesh.TrustDomain
	}
	return d
}

// setIPs must be called after Network and NetworkMode are set. A host-network workload shares
// its node's IPs, so they do not become its aliases.
func (d *draft) setIPs(ips ...netip.Addr) {
	for _, ip := range ips {
		d.Addresses = append(d.Addresses, ip.AsSlice())
		if d.NetworkMode != workload.NetworkMode_HOST_NETWORK {
			d.traits.Aliases = append(d.traits.Aliases, alias(d.Network, ip))
		}
	}
}

func (d *draft) setLocality(l fact.Locality) {
	if l != (fact.Locality{}) {
		d.Locality = &workload.Locality{Region: l.Region, Zone: l.Zone, Subzone: l.Subzone}
	}
}

// describe sets what follows from a workload's name, labels and redirection annotation.
func (d *draft) describe(name string, labels fact.Labels, redirection string) {
	d.WorkloadType, d.WorkloadName = workload.WorkloadType_POD, name
	d.CanonicalName = firstSet(labels, name, "service.istio.io/canonical-name", "app.kubernetes.io/name", "app")
	d.CanonicalRevision = firstSet(labels, "latest", "service.istio.io/canonical-revision", "app.kubernetes.io/version", "version")
	for tunnel := range strings.SplitSeq(labels.Get(fact.LabelTunnel), ",") {
		d.NativeTunnel = d.NativeTunnel || tunnel == "http"
	}
	if d.NativeTunnel || redirection == "enabled" {
		d.TunnelProtocol = workload.TunnelProtocol_HBONE
	}
}

func firstSet(labels fact.Labels, fallback string, keys ...string) string {
	for _, key := range keys {
		if value, ok := labels.Lookup(key); ok {
			return value
		}
	}
	return fallback
}

// join makes the workload a member of a service.
func (d *draft) join(s *service, ports *workload.PortList) {
	if d.Services == nil {
		d.Services = map[string]*workload.PortList{}
	}
	d.Services[s.name] = ports
	d.traits.Services = append(d.traits.Services, s.name)
	if s.offer.keepsUnhealthy() {
		d.keptBy = append(d.keptBy, s.name)
	}
	if s.traits.Uses == cache.Ranges {
		d.withheld = append(d.withheld, s.name)
	}
}

func (g *Generator) emitWorkload(r *run, d *draft) {
	address := &workload.Address{Type: &workload.Address_Workload{Workload: d.Workload}}
	var content cache.Content
	var ok bool
	if content.Body, ok = r.marshal(address); !ok {
		return
	}
	traits := d.traits
	traits.IsWorkload, traits.Node, traits.Scope = true, d.Node, d.Namespace
	traits.Policies, traits.Waypoints = d.AuthorizationPolicies, appendWaypointKey(nil, d.Waypoint)
	if len(traits.Policies) > 0 {
		d.AuthorizationPolicies = nil
		content.ReducedBody, _ = r.marshal(address)
	}
	// ztunnel discards an unhealthy endpoint on arrival unless the service keeps
	// those, so the workload must arrive again when a service starts to.
	if d.Status == workload.WorkloadStatus_UNHEALTHY {
		slices.Sort(d.keptBy)
		content.Salt = strings.Join(d.keptBy, " ")
	}
	// It also forgets the endpoints of a service that is taken from it.
	slices.Sort(d.withheld)
	for _, name := range d.withheld {
		content.Salt += "," + name
	}
	g.emit(cache.Encode(cache.Address, d.Uid, content, traits))
	g.built.Workloads++
}
