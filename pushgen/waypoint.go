package pushgen

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const hbonePort = 15008

// The kinds of traffic that a waypoint can serve, as the label istio.io/waypoint-for spells them.
const (
	serviceTraffic  = "service"
	workloadTraffic = "workload"
	allTraffic      = "all"
)

// A waypoint is a Gateway, with the defaults of its class filled in.
type waypoint struct {
	ref
	*fact.Gateway
	network string // of its cluster
	traffic string
	// tunnel is how its own workloads are reached, or nil for the usual way.
	tunnel *workload.ApplicationTunnel
}

// waypoint returns nil unless the local Gateway is usable.
func (g *Generator) waypoint(name ref) *waypoint { return g.waypointIn(g.cluster, name) }

func (g *Generator) waypointIn(c *cluster, name ref) *waypoint {
	if w := g.declared(c, name); w != nil && w.Programmed {
		return w
	}
	return nil
}

// declared returns nil unless the Gateway exists in the mesh.
func (g *Generator) declared(c *cluster, name ref) *waypoint {
	o := c.gateways[name]
	if o == nil {
		return nil
	}
	gateway := as[fact.Gateway](o.inMesh())
	if gateway == nil {
		return nil
	}
	class := cmp.Or(g.classes[gateway.Class], &fact.GatewayClass{})
	return &waypoint{
		ref:     name,
		Gateway: gateway,
		network: c.network,
		traffic: *cmp.Or(gateway.Settings.TrafficType, class.TrafficType, new(serviceTraffic)),
		tunnel:  parseBinding(*cmp.Or(gateway.Settings.InboundBinding, class.InboundBinding, new(""))),
	}
}

// use is waypoint for a builder: the job is marked when that Gateway changes.
func (g *Generator) use(r *run, name ref) *waypoint {
	r.waypoints = append(r.waypoints, name)
	return g.waypointIn(r.ns.cluster, name)
}

func (g *Generator) setWaypointsUsed(j job, used []ref) {
	slices.SortFunc(used, func(a, b ref) int { return cmp.Or(cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.name, b.name)) })
	if used = slices.Compact(used); cap(used) > 2*len(used) {
		used = slices.Clone(used)
	}
	old := g.waypointsUsed[j]
	if slices.Equal(old, used) {
		return
	}
	for _, name := range old {
		if j.ns.waypointUsers.Remove(name, j); j.ns.waypointUsers.Len(name) == 0 {
			g.waypointUsers.Remove(name, j.ns)
		}
	}
	for _, name := range used {
		if j.ns.waypointUsers.Add(name, j); j.ns.waypointUsers.Len(name) == 1 {
			g.waypointUsers.Add(name, j.ns)
		}
	}
	if g.waypointsUsed[j] = used; len(used) == 0 {
		delete(g.waypointsUsed, j)
	}
}

// markUsers marks the jobs, of any cluster, that use a Gateway of this name.
func (g *Generator) markUsers(name ref) {
	if _, done := g.markedUsers[name]; done || g.waypointUsers.Len(name) == 0 {
		return
	}
	include(&g.markedUsers, name)
	for ns := range g.waypointUsers.All(name) {
		g.markUsersIn(ns, name)
	}
}

func (g *Generator) markUsersIn(ns *namespace, name ref) {
	for user := range ns.waypointUsers.All(name) {
		g.mark(user.object, user.aspect)
	}
}

// markReadmitted marks what in a namespace uses a waypoint that admits it with
// its old labels but not with its new ones, or the reverse.
func (g *Generator) markReadmitted(ns *namespace, old fact.Labels) {
	for name := range ns.waypointUsers.AllKeys() {
		if w := g.waypointIn(ns.cluster, name); w != nil && w.admits(ns.name, old) != w.admits(ns.name, ns.allLabels) {
			g.markUsersIn(ns, name)
		}
	}
}

// parseBinding reads "NONE" or "PROXY", with an optional "/port".
func parseBinding(text string) *workload.ApplicationTunnel {
	name, portText, _ := strings.Cut(text, "/")
	protocol, known := workload.ApplicationTunnel_Protocol_value[name]
	if !known || strings.Contains(portText, "/") {
		return nil
	}
	port, _ := strconv.ParseUint(portText, 10, 32) // what is not a number gives 0
	return &workload.ApplicationTunnel{Protocol: workload.ApplicationTunnel_Protocol(protocol), Port: uint32(port)}
}

func (w *waypoint) serves(traffic string) bool {
	return w.traffic == traffic || w.traffic == allTraffic
}

func isHBONE(l fact.Listener) bool { return l.Protocol == "HBONE" && l.Port == hbonePort }

func (w *waypoint) admits(namespace string, labels fact.Labels) bool {
	i := slices.IndexFunc(w.Listeners, func(l fact.Listener) bool {
		if port := w.tunnel.GetPort(); port != 0 {
			return l.Port == port
		}
		return w.tunnel.GetProtocol() == workload.ApplicationTunnel_PROXY && l.Protocol == "istio.io/PROXY"
	})
	if i < 0 {
		i = slices.IndexFunc(w.Listeners, isHBONE)
	}
	if i < 0 || w.Listeners[i].Namespaces == nil {
		return namespace == w.namespace
	}
	return w.Listeners[i].Namespaces.Matches(labels)
}

// An admission is a Gateway's answer to a namespace.
type admission struct {
	gateway   ref
	namespace *namespace
}

// admits is waypoint.admits. A selector can be long, so it is matched once in a batch.
func (g *Generator) admits(w *waypoint, ns *namespace) bool {
	if !slices.ContainsFunc(w.Listeners, func(l fact.Listener) bool { return l.Namespaces != nil && !l.Namespaces.Empty() }) {
		return w.admits(ns.name, ns.allLabels)
	}
	key := admission{w.ref, ns}
	if _, known := g.admissions[key]; !known {
		if g.admissions == nil {
			g.admissions = map[admission]bool{}
		}
		g.admissions[key] = w.admits(ns.name, ns.allLabels)
	}
	return g.admissions[key]
}

// address returns nil if w is nil, or has neither a hostname nor an IP.
func (g *Generator) address(w *waypoint) *workload.GatewayAddress {
	address := &workload.GatewayAddress{HboneMtlsPort: hbonePort}
	switch {
	case w != nil && w.Hostname != "":
		address.Destination = &workload.GatewayAddress_Hostname{Hostname: &workload.NamespacedHostname{Namespace: w.namespace, Hostname: w.Hostname}}
	case w != nil && w.IP.IsValid():
		address.Destination = &workload.GatewayAddress_Address{Address: &workload.NetworkAddress{Network: w.network, Address: w.IP.AsSlice()}}
	default:
		return nil
	}
	return address
}

// appendWaypointKey appends the key by which a client looks up a waypoint, if there is one.
func appendWaypointKey(links []string, address *workload.GatewayAddress) []string {
	if host := address.GetHostname(); host != nil {
		return append(links, host.GetNamespace()+"/"+host.GetHostname())
	}
	if ip, ok := netip.AddrFromSlice(address.GetAddress().GetAddress()); ok {
		return append(links, alias(address.GetAddress().GetNetwork(), ip))
	}
	return links
}

// chosen returns the Gateway that a pair of labels names.
func chosen(labels fact.Labels, nameKey, namespaceKey, namespace string) ref {
	if override, ok := labels.Lookup(namespaceKey); ok {
		namespace = override
	}
	return ref{namespace, labels.Get(nameKey)}
}

// The reasons of the condition WaypointBound, when it is false.
const (
	reasonNotReady = "WaypointIsNotReady"
	reasonDenied   = "AttachmentDenied"
	reasonTraffic  = "UnsupportedTrafficType"
	reasonConfined = "CrossNamespaceWaypointForbidden"
)

// whyUnusable says why a waypoint cannot take some traffic of a namespace, or is "" if it can.
func (g *Generator) whyUnusable(w *waypoint, ns *namespace, traffic string) (why, reason string) {
	switch {
	case w == nil:
		return "does not exist in the mesh or has no address in its status", reasonNotReady
	case !g.admits(w, ns):
		return "does not admit namespace " + ns.name, reasonDenied
	case !w.serves(traffic):
		return "does not serve " + traffic + " traffic", reasonTraffic
	default:
		return "", ""
	}
}

// A binding is the outcome of an object's choice of waypoint, with the reasons.
type binding struct {
	// none says why it asks for no waypoint.
	none string
	// name is that of the Gateway which it asks for, and inherited says that its namespace asks.
	name      ref
	inherited bool
	// waypoint is nil unless the Gateway takes the object's traffic.
	waypoint *waypoint
	// address is what proxies are given.
	address *workload.GatewayAddress
	// why says why traffic does not reach the Gateway, and closed that it is then refused.
	why, reason string
	closed      bool
}

const (
	ownLabel       = "its own label " + fact.LabelUseWaypoint
	namespaceLabel = "its namespace's label " + fact.LabelUseWaypoint
)

// askedWaypoint returns the waypoint that an object asks for. Its own label decides, or
// failing that its namespace's.
func askedWaypoint(own fact.Labels, ns *namespace) binding {
	labels, inherited := having(fact.LabelUseWaypoint, own, ns.labels), !own.Has(fact.LabelUseWaypoint)
	switch name, set := labels.Lookup(fact.LabelUseWaypoint); {
	case !set:
		return binding{none: "neither it nor its namespace has the label " + fact.LabelUseWaypoint}
	case name == "none" && inherited:
		return binding{none: namespaceLabel + " is none"}
	case name == "none":
		return binding{none: ownLabel + " is none"}
	}
	return binding{name: chosen(labels, fact.LabelUseWaypoint, fact.LabelWaypointNamespace, ns.name), inherited: inherited}
}

// bind finds the waypoint that an object with these labels uses, if any. confined
// keeps it to the waypoints of its own namespace.
func (g *Generator) bind(r *run, labels fact.Labels, traffic string, confined bool) binding {
	b := askedWaypoint(labels, r.ns)
	if b.none != "" {
		return b
	}
	w, namespaceAtFault := g.use(r, b.name), b.inherited
	switch b.why, b.reason = g.whyUnusable(w, r.ns, traffic); {
	case b.why == "" && confined && w.namespace != r.ns.name:
		b.why, namespaceAtFault = "is in another namespace, which the entry's visibility NAMESPACE forbids", false
		b.reason = reasonConfined
	case b.why == "":
		if b.waypoint, b.address = w, g.address(w); b.address != nil {
			return b
		}
		b.why, b.reason = "has neither a hostname nor an IP in its status", reasonNotReady
	}
	title := r.title()
	if namespaceAtFault {
		// It is usual for a namespace's waypoint to serve only one of the two kinds.
		if d := g.declared(r.ns.cluster, b.name); d != nil && !d.serves(traffic) && (d.serves(serviceTraffic) || d.serves(workloadTraffic)) {
			return b
		}
		title = fact.Key{Kind: fact.KindNamespace, Name: r.ns.name}.String()
	}

	// The pods of a waypoint that has no address yet are not behind it.
	partOf, set := labels.Lookup(fact.LabelGatewayName)
	return g.lose(r, b, traffic, title, fmt.Sprintf("Its waypoint %s %s", b.name, b.why), !set || b.name != ref{r.ns.name, partOf})
}

// lose reports a waypoint that traffic cannot reach. If mayClose is set and a policy
// should judge the traffic there, calls fail.
func (g *Generator) lose(r *run, b binding, traffic, title, cause string, mayClose bool) binding {
	f := fact.Finding{Object: title, Fix: "Correct the Gateway, or the label " + fact.LabelUseWaypoint + "."}
	var skipped *object
	if mayClose && !g.opts.MatchIstiod {
		skipped = g.skippedPolicy(r, b.name, traffic)
	}
	if skipped != nil {
		b.waypoint, b.address, b.closed = nil, unresolvable(b.name), true
		f.Code, f.Closed, f.Departs = "waypoint-unavailable", true, true
		f.Effect = fmt.Sprintf("%s. Calls fail, because they would skip %s. istiod lets them through.", cause, skipped.key)
	} else {
		f.Code = "waypoint-bypassed"
		f.Effect = cause + ", so traffic skips the waypoint and its policies."
	}
	r.findings = append(r.findings, f)
	return b
}

// bindWorkload sets a workload's waypoint or, if it is part of one, its tunnel.
func (g *Generator) bindWorkload(r *run, w *workload.Workload, labels fact.Labels) binding {
	if name := labels.Get(fact.LabelGatewayName); name != "" {
		if own := g.use(r, ref{r.ns.name, name}); own != nil {
			w.ApplicationTunnel = own.tunnel
			return binding{none: "the pod is itself part of the Gateway " + name}
		}
	}
	b := g.bind(r, labels, workloadTraffic, false)
	if w.Waypoint = b.address; b.waypoint != nil && !b.inherited && (w.NetworkMode == workload.NetworkMode_HOST_NETWORK || w.Hostname != "") {
		r.reportNoAddress("It has no IP of its own", b.name, "Put the waypoint on a service in front of it.")
	}
	return b
}

// serviceWaypoints are the waypoint fields of a service.
type serviceWaypoints struct {
	primary  *workload.GatewayAddress
	weighted []*workload.WeightedWaypoint
	ingress  bool
}

func (o *offer) meta() fact.ServiceMeta {
	if o.service != nil {
		return o.service.Meta
	}
	return o.entry.Meta
}

// bindPrimary is bind for a service. A waypoint's own never uses one.
func (g *Generator) bindPrimary(r *run, meta fact.ServiceMeta, confined bool) binding {
	if by := meta.Labels.Get(fact.LabelGatewayManaged); by == "istio.io-mesh-controller" || by == "istio.io-eastwest-controller" {
		return binding{none: "the service belongs to a Gateway"}
	}
	misspelt := cmp.Or(meta.MisspeltWaypoint, r.ns.misspeltWaypoint)
	if misspelt == "" || having(fact.LabelUseWaypoint, meta.Labels, r.ns.labels).Has(fact.LabelUseWaypoint) {
		return g.bind(r, meta.Labels, serviceTraffic, confined)
	}
	title, whose := r.title(), "it"
	if meta.MisspeltWaypoint == "" {
		title, whose = fact.Key{Kind: fact.KindNamespace, Name: r.ns.name}.String(), "its namespace"
	}
	has := fmt.Sprintf(" has %s, and not the label %s", misspelt, fact.LabelUseWaypoint)
	return g.lose(r, binding{none: whose + has, name: ref{r.ns.name, "unknown"}}, serviceTraffic, title, "It"+has, true)
}

func (g *Generator) bindService(r *run, meta fact.ServiceMeta, confined bool) serviceWaypoints {
	primary := g.bindPrimary(r, meta, confined)
	if primary.waypoint == nil {
		return serviceWaypoints{primary: primary.address}
	}
	ingress, _ := strconv.ParseBool(having(fact.LabelIngressUseWaypoint, meta.Labels, r.ns.labels).Get(fact.LabelIngressUseWaypoint))
	return serviceWaypoints{primary.address, g.split(r, meta, primary.waypoint), ingress}
}

// having returns own if it sets the key, and otherwise fallback.
func having(key string, own, fallback fact.Labels) fact.Labels {
	if own.Has(key) {
		return own
	}
	return fallback
}

// split returns the shares of a service's primary waypoint and its canary, if it has one.
func (g *Generator) split(r *run, meta fact.ServiceMeta, primary *waypoint) []*workload.WeightedWaypoint {
	labels, annotations := meta.Labels, meta.Annotations
	if !labels.Has(fact.LabelUseWaypoint) {
		labels = having(fact.LabelCanary, labels, r.ns.labels)
		annotations = having(fact.AnnotationCanaryWeight, annotations, r.ns.annotations)
	}
	name := chosen(labels, fact.LabelCanary, fact.LabelCanaryNamespace, r.ns.name)
	if name.name == "" || name.name == "none" {
		return nil
	}
	canary := g.use(r, name)
	why, _ := g.whyUnusable(canary, r.ns, serviceTraffic)
	weight := 0
	if text, set := annotations.Lookup(fact.AnnotationCanaryWeight); set {
		var err error
		if weight, err = strconv.Atoi(text); err != nil || weight < 0 || weight > 100 {
			why = fmt.Sprintf("has the weight %.64q, which is not a whole number from 0 to 100", text)
		}
	}
	if name == primary.ref {
		why = "is its primary waypoint too"
	}
	if why != "" {
		r.report("canary-ignored", r.title(), fmt.Sprintf("Its canary waypoint %s %s, so all traffic goes to the primary.", name, why),
			"Correct the Gateway, or the label "+fact.LabelCanary+" and its weight.")
		return nil
	}
	return []*workload.WeightedWaypoint{
		{Destination: g.address(primary), Weight: uint32(100 - weight)},
		{Destination: g.address(canary), Weight: uint32(weight)},
	}
}
