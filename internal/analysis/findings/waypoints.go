package findings

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"

	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// maxCallers bounds the callers that are tried against the policies of one workload.
const maxCallers = 64

// sidePort knows the names of the ports that are called at the pod's address, and so with no waypoint.
var sidePort = regexp.MustCompile(`(?i)metric|prom|monitor|health|status|admin|debug|pprof|stats`)

// A hop is the way from a waypoint to the pods behind it.
type hop struct {
	// front is the service or the workload that has the waypoint.
	front fact.Key
	via   *reach.Via
	to    *reach.Group
	// ports are those of the pod. The value says that it is a side port.
	ports map[uint32]bool
	// anyPort says that the pod's ports are not known, so that one stands for all.
	anyPort bool
}

func (j *judge) checkService(s *reach.Service) {
	j.checkProtocols(s)
	if service, ok := j.Fact(s.Key).(*fact.Service); ok && service.Headless {
		return // calls go to the pods' own addresses
	}
	via := j.paths.WaypointOf(s)
	for i := 0; via != nil && i < len(s.Endpoints); i++ {
		h := hop{front: s.Key, via: via, to: s.Endpoints[i].Group, ports: map[uint32]bool{}}
		for port, target := range s.Targets(s.Endpoints[i]) {
			if target != 0 {
				side, seen := h.ports[target]
				h.ports[target] = sidePort.MatchString(port.Name) && (side || !seen)
			}
		}
		j.checkHop(h)
	}
}

// checkOwnWaypoint is for calls to a workload's own address.
func (j *judge) checkOwnWaypoint(g *reach.Group) {
	via := j.paths.WaypointOfGroup(g)
	if via == nil {
		return
	}
	h := hop{front: j.subjectOf(g).key, via: via, to: g, ports: map[uint32]bool{}}
	if j.portsOf(g, h.ports); len(h.ports) == 0 {
		h.ports[80], h.anyPort = false, true
	}
	for port := range h.ports {
		h.ports[port] = false
	}
	j.checkHop(h)
}

// checkHop judges the pods' own policies, which see the waypoint in place of each caller.
func (j *judge) checkHop(h hop) {
	if h.to.Proxy != reach.Ztunnel || h.to.Cluster != "" || len(h.via.Groups) == 0 {
		return
	}
	applying, waypoint := j.paths.Policies(h.to), h.via.Groups[0]
	own, callers, byAddress := j.callersIn(applying)
	if len(own) == 0 || byAddress && declared.MadeUp(addressOf(waypoint)) {
		return
	}
	decide := func(id access.Identity, port uint32) access.Verdict {
		return access.Decide(applying, access.Connection{From: id, SourceIP: addressOf(waypoint), IP: addressOf(h.to), Port: port})
	}
	guards := slices.Concat(j.targeting[h.front], j.targeting[h.via.Gateway],
		j.targeting[fact.Key{Kind: fact.KindGatewayClass, Namespace: j.Config.RootNamespace, Name: declared.WaypointClass}])
	ports, doubt := slices.Sorted(maps.Keys(h.ports)), cmp.Or(j.doubtAbout(h.front, h.via.Gateway, j.subjectOf(h.to).key),
		j.in(h.to.Namespace).altered[fact.KindAuthorizationPolicy], j.lacking[fact.KindAuthorizationPolicy])
	mayAdmit := func(port uint32) bool {
		admits := func(id access.Identity) bool { return decide(id, port).Allowed }
		return admits(waypoint.Identity) || !j.Configured && j.admitsUnderAnotherDomain(waypoint.Identity, callers, admits)
	}
	admitsSome := slices.ContainsFunc(h.portsInUse(own), mayAdmit)
	opening := slices.IndexFunc(own, func(p *policy) bool { return p.decides() && admitsAnyone(p) })
	// To admit only the waypoint is the usual way to keep callers from going round it.
	namesOthers := slices.ContainsFunc(callers[:len(callers)-1], func(id access.Identity) bool { return id != waypoint.Identity })
	for _, port := range ports {
		verdict := decide(waypoint.Identity, port)
		// A caller who is treated otherwise shows what was meant.
		i := slices.IndexFunc(callers, func(id access.Identity) bool { return decide(id, port).Allowed != verdict.Allowed })
		switch {
		case h.ports[port], !verdict.Allowed && mayAdmit(port):
		case !verdict.Allowed && (i >= 0 || !admitsSome && (opening >= 0 || verdict.Policy == nil)):
			r := report{
				code: codeWaypointRefused, severity: Error, field: "spec.rules", doubt: doubt,
				effect: fmt.Sprintf("Calls to %s go through the waypoint %s/%s, and arrive with its identity. %s refuses that on port %d, so they all fail.",
					h.front, h.via.Gateway.Namespace, h.via.Gateway.Name, j.nameOf([]*reach.Group{h.to}), port),
				fix: fmt.Sprintf("Let in the principal %s, and judge callers in a policy with targetRefs.", waypoint.Identity.Principal()),
			}
			culprit := j.culprit(verdict.Policy, own)
			switch {
			case verdict.Policy != nil:
			case i >= 0:
				culprit = j.culprit(decide(callers[i], port).Policy, own)
			case opening >= 0:
				culprit, r.fix = own[opening].subject, fmt.Sprintf("Let in the principal %s on port %d.", waypoint.Identity.Principal(), port)
			case !slices.ContainsFunc(guards, admitsAnyone):
				r.severity = Info // a default deny, and nothing says that anyone should get in
			}
			j.report(culprit, r)
			return
		case verdict.Allowed && i >= 0 && len(guards) == 0 && namesOthers:
			refusal, anyone := decide(callers[i], port).Policy, decide(callers[len(callers)-1], port)
			r := report{
				code: codeWaypointHides, severity: Error, field: "spec.rules", doubt: doubt, fix: "Judge callers in a policy with targetRefs too.",
				effect: fmt.Sprintf("It keeps callers out of %s, but those who call %s arrive as the waypoint %s/%s, which is let in and has no policy of its own.",
					j.nameOf([]*reach.Group{h.to}), h.front, h.via.Gateway.Namespace, h.via.Gateway.Name),
			}
			if refusal == nil || anyone.Policy == refusal {
				r.severity = Info // no DENY singles the caller out
			}
			j.report(j.culprit(cmp.Or(refusal, verdict.Policy), own), r)
			return
		}
	}
}

// portsInUse returns the ports that the waypoint would call. Where they are not known, it may be any that a policy names.
func (h hop) portsInUse(own []*policy) (ports []uint32) {
	for port, side := range h.ports {
		if !side {
			ports = append(ports, port)
		}
	}
	for i := 0; h.anyPort && i < len(own); i++ {
		ports = slices.AppendSeq(ports, maps.Keys(portsNamed(own[i])))
	}
	return ports
}

// stranger is a namespace and an account that no policy can name.
const stranger = "?"

func addressOf(g *reach.Group) netip.Addr {
	if len(g.Pods[0].IPs) == 0 {
		return netip.Addr{}
	}
	return g.Pods[0].IPs[0]
}

func admitsAnyone(p *policy) bool { return p.access.Action == fact.Allow && len(p.access.Rules) > 0 }

func keyOf(p *security.Authorization) fact.Key {
	return fact.Key{Kind: fact.KindAuthorizationPolicy, Namespace: p.GetNamespace(), Name: p.GetName()}
}

// culprit returns the policy behind a resource, which may be nil, or else the first ALLOW of own.
func (j *judge) culprit(resource *security.Authorization, own []*policy) subject {
	if p := j.policy[keyOf(resource)]; p != nil {
		return p.subject
	}
	return own[max(0, slices.IndexFunc(own, func(p *policy) bool { return p.access.Action == fact.Allow }))].subject
}

// callersIn returns the policies behind some resources, an identity for each caller that
// they name and last for a stranger, and whether they match callers by address.
func (j *judge) callersIn(applying []*security.Authorization) (own []*policy, callers []access.Identity, byAddress bool) {
	for _, resource := range applying {
		p := j.policy[keyOf(resource)]
		if p == nil {
			continue
		}
		own = append(own, p)
		for _, rule := range p.access.Rules {
			byAddress = byAddress || len(declared.Conditions(rule, fact.SourceIP, fact.DestinationIP)) > 0
			for _, c := range declared.Conditions(rule, identityAttributes...) {
				for _, value := range slices.Concat(c.Values, c.NotValues) {
					if a, ok := exampleOf(c.Attribute, value, p.key.Namespace); ok && len(callers) < maxCallers {
						callers = append(callers, access.Identity{TrustDomain: cmp.Or(a.TrustDomain, j.Config.TrustDomain), Namespace: a.Namespace, ServiceAccount: cmp.Or(a.Name, stranger)})
					}
				}
			}
		}
	}
	return own, append(callers, access.Identity{TrustDomain: j.Config.TrustDomain, Namespace: stranger, ServiceAccount: stranger}), byAddress
}

// admitsUnderAnotherDomain tries an identity under each trust domain that may be the mesh's.
func (j *judge) admitsUnderAnotherDomain(id access.Identity, callers []access.Identity, admits func(access.Identity) bool) bool {
	return slices.ContainsFunc(callers, func(c access.Identity) bool {
		id.TrustDomain = c.TrustDomain
		return admits(id)
	})
}

// checkWaypoint reports a Gateway that is meant as a waypoint, and cannot work as one.
func (j *judge) checkWaypoint(key fact.Key, g *fact.Gateway) {
	r := report{code: codeInvalidWaypoint, severity: Error, field: "spec.gatewayClassName", fix: "Give it the gatewayClassName " + declared.WaypointClass + "."}
	isHBONE := func(l fact.Listener) bool { return l.Protocol == "HBONE" && l.Port == 15008 }
	switch {
	case !j.IsWaypoint(g) && isSlip(g.Class, declared.WaypointClass):
		r.effect = fmt.Sprintf("There is no GatewayClass %.253q, so nothing deploys it.", g.Class)
	case g.Class == "istio" && j.waypointsUsed[key]:
		r.effect = "It is used as a waypoint, but its class makes it an ingress gateway, which does not forward such calls."
	case g.Class == declared.WaypointClass && !slices.ContainsFunc(g.Listeners, isHBONE):
		r.severity, r.field = Warning, "spec.listeners"
		r.effect, r.fix = "It has no listener for HBONE on port 15008, which is the only one that istiod accepts on a waypoint.", "Give it that one."
	default:
		return
	}
	j.report(j.subject(key), r)
}
