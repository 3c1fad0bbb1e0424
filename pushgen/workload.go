package pushgen

import (
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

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
	// globals are those that clusters share.
	globals []*service
}

// A scratch is the memory in which each workload is built.
type scratch struct {
	draft    draft
	workload workload.Workload
	services map[string]*workload.PortList
	// encoded is a Workload, and reduced its Address less the policies.
	encoded, reduced []byte
}

// fewServices is the size past which a map is slower to clear than to replace.
const fewServices = 8

func alias(network string, ip netip.Addr) string {
	var buf [64]byte
	return string(ip.AppendTo(append(append(buf[:0], network...), '/')))
}

func (g *Generator) buildWorkloads(r *run) {
	switch f := r.inMesh().(type) {
	case *fact.Gateway:
		g.checkGateway(r, f)
	case *fact.EndpointSlice:
		g.sliceWorkloads(r, f)
	case nil:
	default:
		g.selectableWorkloads(r)
	}
	if r.key.Kind == fact.KindWorkloadEntry {
		g.noteIgnored(r.key, ignoredInWorkloadEntry(r))
	}
	if g.setWorkloads(r.object, r.workloads); g.opts.Multicluster {
		g.setShares(r.object, r.shares)
	}
}

// setWorkloads records the names of an object's workloads, and removes those that it no longer has.
func (g *Generator) setWorkloads(o *object, names []string) {
	first, more := "", g.moreWorkloads[o]
	if len(names) > 0 {
		first, names = names[0], names[1:]
	}
	switch pod := as[fact.Pod](o.fact); {
	case o.workload == "" && first != "":
		o.ns.place(nil, pod)
	case o.workload != "" && first == "":
		o.ns.place(pod, nil)
	}
	if o.workload != "" && (o.workload != first || !slices.Equal(more, names)) {
		for _, name := range append(more, o.workload) {
			g.emit(cache.Change{Type: cache.Address, Name: name})
		}
	}
	if o.workload = first; len(names) > 0 {
		g.moreWorkloads[o] = slices.Clone(names)
	} else {
		delete(g.moreWorkloads, o)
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

// newDraft starts a workload of an object, in the memory of the last.
func (g *Generator) newDraft(o *object, uid string) *draft {
	d := &g.scratch.draft
	g.scratch.workload = workload.Workload{
		Uid:         uid,
		Name:        o.key.Name,
		Namespace:   o.ns.name,
		ClusterId:   o.ns.cluster.id,
		Network:     o.ns.cluster.network,
		TrustDomain: g.sentTrustDomain(),
	}
	if len(g.scratch.services) > fewServices || g.scratch.services == nil {
		g.scratch.services = map[string]*workload.PortList{}
	}
	clear(g.scratch.services)
	*d = draft{Workload: &g.scratch.workload}
	d.Services = g.scratch.services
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
	if d.NativeTunnel = hasNativeTunnel(labels); d.NativeTunnel || redirection == "enabled" {
		d.TunnelProtocol = workload.TunnelProtocol_HBONE
	}
}

func hasNativeTunnel(labels fact.Labels) bool {
	for tunnel := range strings.SplitSeq(labels.Get(fact.LabelTunnel), ",") {
		if tunnel == "http" {
			return true
		}
	}
	return false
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
	d.Services[s.name] = ports
	d.traits.Services = append(d.traits.Services, s.name)
	if s.offer.keepsUnhealthy() {
		d.keptBy = append(d.keptBy, s.name)
	}
	if s.offer.global {
		d.globals = append(d.globals, s)
	}
	if s.traits.Uses == cache.Ranges {
		d.withheld = append(d.withheld, s.name)
	}
}

// emitWorkload serves a workload of the run's object, or folds it if it is on another network.
func (g *Generator) emitWorkload(r *run, d *draft) {
	if g.opts.Multicluster && d.Network != g.network {
		g.fold(r, d)
		return
	}
	r.workloads = append(r.workloads, d.Uid)
	g.encodeWorkload(r, d)
}

func (g *Generator) encodeWorkload(r *run, d *draft) {
	encoded, ok := r.marshalAppend(g.scratch.encoded[:0], d.Workload)
	if !ok {
		return
	}
	g.scratch.encoded = encoded
	content := cache.Content{Body: appendAddress(nil, encoded, nil)}
	traits := d.traits
	traits.IsWorkload, traits.Node, traits.Scope = true, d.Node, d.Namespace
	traits.Policies, traits.Waypoints = d.AuthorizationPolicies, appendWaypointKey(traits.Waypoints, d.Waypoint)
	if len(traits.Policies) > 0 {
		head, tail := cutField(encoded, policiesField)
		g.scratch.reduced = appendAddress(g.scratch.reduced[:0], head, tail)
		content.ReducedBody = g.scratch.reduced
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
	g.emit(g.encoder.Encode(cache.Address, d.Uid, content, traits))
	g.built.Workloads++
}

// The numbers of Address.workload and Workload.authorization_policies.
const workloadField, policiesField protowire.Number = 1, 16

// appendAddress appends an Address that wraps an encoded Workload, which comes in two pieces.
func appendAddress(b, head, tail []byte) []byte {
	size := len(head) + len(tail)
	b = slices.Grow(b, protowire.SizeTag(workloadField)+protowire.SizeBytes(size))
	b = protowire.AppendVarint(protowire.AppendTag(b, workloadField, protowire.BytesType), uint64(size))
	return append(append(b, head...), tail...)
}

// cutField returns what comes before and after a field, in a message whose fields are in order.
func cutField(message []byte, field protowire.Number) (head, tail []byte) {
	for tail = message; len(tail) > 0; {
		number, _, size := protowire.ConsumeField(tail)
		if number > field {
			break
		}
		if tail = tail[size:]; number < field {
			head = message[:len(message)-len(tail)]
		}
	}
	return head, tail
}
