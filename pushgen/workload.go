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
	was := r.workloads
	r.workloads = nil
	switch f := r.inMesh().(type) {
	case *fact.Gateway:
		checkGateway(r, f)
	case *fact.EndpointSlice:
		g.sliceWorkloads(r, f)
	case nil:
	default:
		g.selectableWorkloads(r)
	}
	if r.place(); r.key.Kind == fact.KindWorkloadEntry {
		g.noteIgnored(r.key, ignoredInWorkloadEntry(r))
	}
	if !slices.Equal(was, r.workloads) {
		for _, name := range was {
			g.emit(cache.Change{Type: cache.Address, Name: name})
		}
	}
}

func (g *Generator) selectableWorkloads(r *run) {
	if r.refused {
		g.standInWorkloads(r)
		return
	}
	switch f := r.fact.(type) {
	case *fact.Pod:
		g.podWorkload(r, f)
	case *fact.WorkloadEntry:
		g.entryWorkload(r, f)
	case *fact.ServiceEntry:
		g.inlineWorkloads(r, f)
	}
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
	d.CanonicalName, d.CanonicalRevision = canonical(name, labels)
	for tunnel := range strings.SplitSeq(labels.Get(fact.LabelTunnel), ",") {
		d.NativeTunnel = d.NativeTunnel || tunnel == "http"
	}
	if d.NativeTunnel || redirection == "enabled" {
		d.TunnelProtocol = workload.TunnelProtocol_HBONE
	}
}

// canonical returns a workload's canonical name and revision. Istio's label for each
// wins over Kubernetes', and that over the plain one.
func canonical(workloadName string, labels fact.Labels) (name, revision string) {
	name, revision = workloadName, "latest"
	hasRevision := false
	for key, value := range labels.All() { // in key order
		switch key {
		case "app", "app.kubernetes.io/name", "service.istio.io/canonical-name":
			name = value
		case "app.kubernetes.io/version", "service.istio.io/canonical-revision":
			revision, hasRevision = value, true
		case "version":
			if !hasRevision {
				revision = value
			}
		}
	}
	return name, revision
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
	r.workloads = append(r.workloads, d.Uid)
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
	if len(d.withheld) > 0 {
		content.Salt += "," + strings.Join(d.withheld, ",")
	}
	g.emit(cache.Encode(cache.Address, d.Uid, content, traits))
	g.built.Workloads++
}
