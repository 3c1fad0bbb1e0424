package pushgen

import (
	"fmt"
	"strings"

	"github.com/ambit-mesh/ambit/pushgen/internal/policy"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// The cost of an object is the bytes that it adds to a proxy's first state, counted from
// the facts before anything is built. Each part is rounded up, and a part that is small on
// the wire and large in memory counts for more. No cost depends on what is refused.
const (
	// resourceCost is a resource's type URL, version and framing.
	resourceCost = 88
	// listedResourceCost is for a host or an endpoint, of which one object can list thousands.
	listedResourceCost = 512
	// workloadCost is the tags and the numbers of a workload, and the fixed parts of the two names that
	// it may list at no policy's expense: those of the policy behind STRICT and of a stand-in.
	workloadCost = 40 + 56
	// serviceCost is the same for a service.
	serviceCost    = 40
	membershipCost = 16
	portCost       = 10 // in a workload; a service's own have a protocol too
	ipCost         = 18
	// vipCost is for an address of a ServiceEntry under one host. Several indexes hold each.
	vipCost = 128
	// A ServiceEntry's labels are not sent, but are read again for each of its workloads. Each
	// byte of them past freeLabels counts for labelsWeight there.
	freeLabels, labelsWeight = 1 << 10, 16
	// textCost is the tag and the length of a string.
	textCost = 4
)

func texts(all ...string) (cost int) {
	for _, text := range all {
		cost += len(text) + textCost
	}
	return cost
}

// listingCost is for the name of a policy in one workload.
func listingCost(key fact.Key) int { return texts(key.Namespace, key.Name) }

// costOf returns what an object would add if it were served.
func (g *Generator) costOf(o *object) int {
	if o.key.Cluster != "" {
		if cost, decided := g.remoteCost(o); decided {
			return cost
		}
	}
	switch f := o.inMesh().(type) {
	case *fact.Pod:
		return g.podCost(o, f)
	case *fact.Service:
		return g.serviceCost(o, f) + (portCost+2)*len(f.Ports) + g.selected(o)*g.memberCost(o, len(f.Ports))
	case *fact.EndpointSlice:
		return g.sliceCost(o, f)
	case *fact.ServiceEntry:
		return g.entryCost(o, f)
	case *fact.WorkloadEntry:
		return listedResourceCost + g.workloadCost(o, f.WorkloadName, f.Spec.Labels) + specCost(&f.Spec) +
			waypointCost(f.Spec.Labels, o.ns) + g.listCost(o.ns, f.Spec.Labels, false)
	}
	switch f := o.policy().(type) {
	case *fact.AuthorizationPolicy:
		if g.converter().Enforced(f) {
			return resourceCost + 2*listingCost(o.key) + g.policySize(o, f) + g.selected(o)*listingCost(o.key)
		}
	case *fact.PeerAuthentication:
		if len(f.Ports) > 0 && f.Selector.Present && o.ns.name != g.mesh.RootNamespace {
			return resourceCost + listingCost(o.key) + policy.ListedSize(o.key) + policy.PeerSize(f)
		}
	}
	return 0
}

// selected returns roughly how many workloads list an object at its expense. See listCost.
func (g *Generator) selected(o *object) int {
	s, isPolicy := g.selectionOf(o), o.key.Kind == fact.KindAuthorizationPolicy
	switch {
	case s == nil, isPolicy && o.ns.name == g.mesh.RootNamespace:
		return 0
	case isPolicy && g.opts.MatchIstiod:
		return roughly(s.matches) + roughly(o.ns.labelled.groups.Len(fact.Labels{}))
	default:
		return roughly(s.matches)
	}
}

// policySize converts a policy only if it is to be built, and not when what it selects changes.
func (g *Generator) policySize(o *object, p *fact.AuthorizationPolicy) int {
	if o.isMarked(policies) {
		g.ledger.policySizes[o] = g.converter().Size(o.key, p, g.opts.Budgets.Object)
	}
	return g.ledger.policySizes[o]
}

// workloadCost is what any workload of an object has. Its UID is in it, and is its name too.
func (g *Generator) workloadCost(o *object, workloadName string, labels fact.Labels) int {
	name, revision := canonical(workloadName, labels)
	c := o.ns.cluster
	uid := len(c.id) + len(o.key.Kind) + len(o.key.Namespace) + len(o.key.Name) + 2*textCost
	return workloadCost + 2*uid + 2*len(g.mesh.RootNamespace) + len(o.key.Name) + len(o.key.Namespace) + len(workloadName) +
		len(name) + len(revision) + len(c.id) + len(c.key) + len(c.network) + len(g.mesh.TrustDomain) + g.gatewayCost(o)
}

func localityCost(l fact.Locality) int { return len(l.Region) + len(l.Zone) + len(l.Subzone) }

// waypointCost is for the address of the waypoint that an object asks for, if any.
func waypointCost(labels fact.Labels, ns *namespace) int {
	const fixed = 64
	if !labels.Has(fact.LabelUseWaypoint) && !ns.labels.Has(fact.LabelUseWaypoint) {
		return 0
	}
	b := askedWaypoint(labels, ns)
	if b.none != "" {
		return 0
	}
	return fixed + len(b.name.name) + 2*len(b.name.namespace)
}

func (g *Generator) podCost(o *object, pod *fact.Pod) int {
	if pod.Node == "" && len(pod.IPs) == 0 {
		return 0
	}
	return resourceCost + g.workloadCost(o, pod.WorkloadName, pod.Labels) + len(pod.Node) + len(pod.ServiceAccount) + ipCost*len(pod.IPs) +
		localityCost(o.ns.cluster.localities[pod.Node]) + waypointCost(pod.Labels, o.ns) + g.listCost(o.ns, pod.Labels, false)
}

// specCost counts the address three times, since an endpoint's UID has it.
func specCost(spec *fact.WorkloadSpec) int {
	return 3*len(spec.Address) + len(spec.Network) + len(spec.ServiceAccount) + localityCost(spec.Locality)
}

// hostLength returns that of a Service's hostname.
func (g *Generator) hostLength(o *object) int {
	return len(o.key.Name) + len(o.key.Namespace) + len("..svc.") + len(g.opts.ClusterDomain)
}

// hostCost is what the service of an object has under any hostname, besides addresses and ports.
func (g *Generator) hostCost(o *object, meta fact.ServiceMeta) int {
	cost := serviceCost + len(o.key.Name) + 2*len(o.key.Namespace)
	if waypoint := waypointCost(meta.Labels, o.ns); meta.Labels.Has(fact.LabelCanary) || o.ns.labels.Has(fact.LabelCanary) {
		cost += 3*waypoint + 3*len(chosen(having(fact.LabelCanary, meta.Labels, o.ns.labels), fact.LabelCanary, fact.LabelCanaryNamespace, "").String())
	} else if cost += waypoint; meta.MisspeltWaypoint != "" || o.ns.misspeltWaypoint != "" {
		cost += serviceCost + texts(o.ns.name, o.ns.name)
	}
	return cost
}

// serviceCost is for a Service with neither ports nor members.
func (g *Generator) serviceCost(o *object, s *fact.Service) int {
	return resourceCost + g.hostCost(o, s.Meta) + 2*g.hostLength(o) + len(s.IPs)*(ipCost+len(o.ns.cluster.network))
}

// memberCost is for one workload's membership of a Service.
func (g *Generator) memberCost(service *object, ports int) int {
	return membershipCost + len(service.key.Namespace) + g.hostLength(service) + portCost*ports
}

// addsMember reports whether a slice of a Service makes a member of a pod that the Service does not select.
func addsMember(service *object, ns *namespace, pod *fact.Pod) bool {
	selector := as[fact.Service](service.fact).Selector
	return pod != nil && (ns != service.ns || selector.Empty() || !pod.Labels.Contains(selector))
}

func namedService(slice *object) *object {
	return slice.ns.objects[fact.KindService][as[fact.EndpointSlice](slice.fact).Service]
}

func (g *Generator) sliceCost(o *object, slice *fact.EndpointSlice) (cost int) {
	service := namedService(o)
	if service == nil {
		return 0
	}
	for _, ref := range slice.Pods {
		if pod := o.ns.cluster.pod(ref); pod != nil && addsMember(service, pod.ns, as[fact.Pod](pod.fact)) {
			cost += g.memberCost(service, len(as[fact.Service](service.fact).Ports))
		}
	}
	if len(slice.Endpoints) == 0 {
		return cost
	}
	each := listedResourceCost + g.workloadCost(o, "", fact.Labels{}) + g.memberCost(service, len(slice.Ports))
	for _, e := range slice.Endpoints {
		cost += each + 2*len(e.ID) + vipCost*max(len(e.IPs)-1, 0)
	}
	return cost
}

// hostsCost is for the services of a ServiceEntry, each with so many bytes besides its name and addresses.
func (g *Generator) hostsCost(o *object, e *fact.ServiceEntry, extra int) (cost int) {
	each := listedResourceCost + g.hostCost(o, e.Meta) + extra
	for _, host := range e.Hosts {
		cost += each + 2*len(host) + (vipCost+len(g.network))*max(len(e.Addresses), len(e.Allocated[host]))
	}
	return cost
}

func (g *Generator) entryCost(o *object, e *fact.ServiceEntry) int {
	if o.ns.entryVisibility == fact.VisibilityNone {
		return 0
	}
	cost := g.hostsCost(o, e, (portCost+2)*len(e.Ports)+texts(e.SubjectAltNames...))
	memberships := len(e.Hosts)*(membershipCost+len(o.key.Namespace)+portCost*len(e.Ports)) + texts(e.Hosts...)
	selected := g.selected(o)
	cost += selected * memberships

	each, listed := listedResourceCost+g.workloadCost(o, o.key.Name, e.Labels), g.listCost(o.ns, e.Labels, true)
	each += labelsWeight * max(e.Labels.Size()-freeLabels, 0)
	if hostsAreWorkloads(e) {
		return cost + len(e.Hosts)*(each+listed) + memberships + 3*texts(e.Hosts...)
	}
	network := ""
	for i := range e.Endpoints {
		spec := &e.Endpoints[i]
		cost += each + listed + memberships + specCost(spec) + len(network) + waypointCost(spec.Labels, o.ns)
		if spec.Network != "" {
			network = spec.Network // the next endpoint may inherit it
		}
	}
	if root := g.root(); len(o.ns.selections.bySelector) == 0 && (root == nil || len(root.selections.bySelector) == 0) {
		return cost
	}
	for i := 0; i < len(e.Endpoints) && cost-freePerWorkload*selected <= g.opts.Budgets.Object; i++ {
		if labels := e.Endpoints[i].Labels; !labels.Empty() {
			cost += max(g.listCost(o.ns, labels.With(e.Labels), true)-listed, 0)
		}
	}
	return cost
}

// factors names the lists that make up an object's cost, as in " (2 hosts, 1 port)".
func (g *Generator) factors(o *object) string {
	var parts []string
	add := func(n int, what string) {
		if n == 1 {
			parts = append(parts, "1 "+what)
		} else if n > 1 {
			parts = append(parts, fmt.Sprintf("%d %ss", n, what))
		}
	}
	switch f := o.fact.(type) {
	case *fact.Service:
		add(len(f.Ports), "port")
	case *fact.EndpointSlice:
		add(len(f.Endpoints)+len(f.Pods), "endpoint")
		add(len(f.Ports), "port")
	case *fact.ServiceEntry:
		add(len(f.Hosts), "host")
		add(len(f.Endpoints), "endpoint")
		add(len(f.Ports), "port")
		add(len(f.Addresses), "VIP")
		add(len(f.SubjectAltNames), "subjectAltName")
		if f.Labels.Size() > freeLabels {
			parts = append(parts, sizeText(f.Labels.Size())+" of labels")
		}
	case *fact.AuthorizationPolicy:
		add(len(f.Rules), "rule")
	case *fact.PeerAuthentication:
		add(len(f.Ports), "port")
	}
	if n := g.selected(o); n > 0 && o.key.Kind != fact.KindPeerAuthentication {
		add(n, "selected workload")
		parts[len(parts)-1] = "up to " + parts[len(parts)-1]
	}
	if len(parts) == 0 {
		return ""
	}
	return " (" + strings.Join(parts, ", ") + ")"
}
