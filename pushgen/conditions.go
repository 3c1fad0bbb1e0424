package pushgen

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/pushgen/internal/policy"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// The types of istiod's status conditions.
const (
	ZtunnelAccepted   = "ZtunnelAccepted"
	WaypointAccepted  = "WaypointAccepted"
	WaypointBound     = "istio.io/WaypointBound"
	WaypointMissing   = "istio.io/WaypointMissing"
	VisibilityApplied = "istio.io/VisibilityApplied"
)

// maxQuoted bounds the findings or targets in a condition's message.
const maxQuoted = 4

// Discovers reports whether the mesh's discoverySelectors select a namespace that exists or has objects.
func (g *Generator) Discovers(namespace string) bool {
	ns := g.namespaces[namespace]
	return ns != nil && ns.discovered
}

// Conditions returns the status conditions of an object, with istiod's types and reasons. It
// reports false for one that is not this mesh's to judge. They change only with the objects in
// Result.Rebuilt, a policy's targets, and the mesh's config.
func (g *Generator) Conditions(key fact.Key) (list []fact.StatusCondition, ours bool) {
	o := g.lookup(key)
	if !g.Discovers(key.Namespace) {
		return nil, false
	} else if o == nil {
		return nil, key.Kind == fact.KindService // one of type ExternalName has no fact
	}
	switch f := o.fact.(type) {
	case *fact.AuthorizationPolicy:
		if len(f.Targets) > 0 {
			return []fact.StatusCondition{g.waypointAccepted(f)}, true
		}
		return []fact.StatusCondition{g.ztunnelAccepted(o, f)}, true
	case *fact.Service:
		b, _ := g.serviceBinding(o)
		return g.waypointBound(job{o, services}, b), true
	case *fact.ServiceEntry:
		return g.entryConditions(o, f), true
	case *fact.WorkloadEntry:
		if b := g.bindWorkload(runOf(o), &workload.Workload{}, f.Spec.Labels); !b.inherited || b.reason != reasonTraffic {
			list = g.waypointBound(job{o, workloads}, b)
		}
	}
	return list, true
}

// rebuilt returns the objects of this batch that can have conditions, or bear on those of a policy.
func (g *Generator) rebuilt() (keys []fact.Key) {
	for _, objects := range g.dirty {
		for _, o := range objects {
			if o.key.Cluster == "" && (slices.Contains(fact.StatusKinds, o.key.Kind) || o.key.Kind == fact.KindGateway) {
				keys = append(keys, o.key)
			}
		}
	}
	return keys
}

func condition(typ string, holds bool, reason, message string) fact.StatusCondition {
	status := metav1.ConditionFalse
	if holds {
		status = metav1.ConditionTrue
	}
	return fact.StatusCondition{Type: typ, Status: status, Reason: reason, Message: message}
}

// quote joins the first few texts.
func quote(texts []string) string {
	if more := len(texts) - maxQuoted; more > 0 {
		texts = append(texts[:maxQuoted:maxQuoted], fmt.Sprintf("%d more are left out.", more))
	}
	return strings.Join(texts, " ")
}

func quoteFindings(findings []fact.Finding) string {
	var texts []string
	for _, f := range findings {
		texts = append(texts, f.Effect+" "+f.Fix)
	}
	return quote(texts)
}

func (g *Generator) ztunnelAccepted(o *object, p *fact.AuthorizationPolicy) fact.StatusCondition {
	findings := slices.Concat(g.findings.by[subject{o.key, costs}], g.findings.by[subject{o.key, policies}])
	taken := !o.refused && policy.Decides(p) && p.Action != fact.Custom
	reason := "Accepted"
	if !taken || slices.ContainsFunc(findings, func(f fact.Finding) bool { return f.Code == policy.CodeUnsupported || f.Code == policy.CodeNoEffect }) {
		reason = "UnsupportedValue"
	}
	return condition(ZtunnelAccepted, taken, reason, cmp.Or(quoteFindings(findings), "ztunnel enforces it."))
}

func (g *Generator) waypointAccepted(p *fact.AuthorizationPolicy) fact.StatusCondition {
	var reason string
	var faults []string
	for _, target := range p.Targets {
		if own, why := g.whyUnbound(target); why != "" {
			reason, faults = own, append(faults, fmt.Sprintf("Its target %.64s %.253q %s.", target.Kind, target.Name, why))
		}
	}
	switch {
	case len(faults) == 0:
		return condition(WaypointAccepted, true, "Accepted", "Each of its targets is a waypoint or has one.")
	case len(faults) < len(p.Targets):
		return condition(WaypointAccepted, true, "PartiallyInvalid", quote(faults))
	case len(faults) > 1:
		reason = "Invalid"
	}
	return condition(WaypointAccepted, false, reason, quote(faults))
}

// whyUnbound says why no waypoint enforces a policy for a target, if none does.
func (g *Generator) whyUnbound(target fact.Key) (reason, why string) {
	const notFound = "TargetNotFound"
	switch target.Kind {
	case fact.KindGatewayClass:
		switch class := g.classes[target.Name]; {
		case target.Namespace != g.mesh.RootNamespace:
			return "Invalid", "can be named only in the root namespace"
		case class == nil:
			return notFound, "does not exist"
		case !class.ForWaypoints:
			return "Invalid", "is not a class of waypoints"
		}
	case fact.KindGateway:
		if g.waypoint(ref{target.Namespace, target.Name}) == nil {
			return notFound, "does not exist or has no address in its status"
		}
	case fact.KindService, fact.KindServiceEntry:
		switch b, exists := g.serviceBinding(g.lookup(target)); {
		case !exists:
			return notFound, "does not exist"
		case b.waypoint == nil:
			return "AncestorNotBound", "has no waypoint that takes its traffic"
		}
	default:
		return "Invalid", "is of a kind that no waypoint serves"
	}
	return "", ""
}

// serviceBinding takes a Service or a ServiceEntry, and reports false for nil.
func (g *Generator) serviceBinding(o *object) (binding, bool) {
	if o == nil {
		return binding{}, false
	} else if e := as[fact.ServiceEntry](o.fact); e != nil {
		return g.bindPrimary(runOf(o), e.Meta, o.ns.entryVisibility == fact.VisibilityNamespace), true
	}
	return g.bindPrimary(runOf(o), as[fact.Service](o.fact).Meta, false), true
}

func (g *Generator) waypointBound(j job, b binding) []fact.StatusCondition {
	if b.none != "" {
		return nil
	}
	found := quoteFindings(slices.DeleteFunc(slices.Clone(g.findings.by[subject{j.key, j.aspect}]), func(f fact.Finding) bool {
		return !strings.HasPrefix(f.Code, "waypoint-") && f.Code != "canary-ignored"
	}))
	// istiod takes a Gateway whose only address is neither an IP nor a hostname for bound.
	if b.why != "" && (b.waypoint == nil || !g.opts.MatchIstiod) {
		return []fact.StatusCondition{condition(WaypointBound, false, b.reason, cmp.Or(found, fmt.Sprintf("Its waypoint %s %s.", b.name, b.why)))}
	}
	return []fact.StatusCondition{condition(WaypointBound, true, "WaypointAccepted", strings.TrimSpace(fmt.Sprintf("Its waypoint is %s. %s", b.name, found)))}
}

func (g *Generator) entryConditions(o *object, e *fact.ServiceEntry) []fact.StatusCondition {
	if g.offers[o] == nil {
		return nil
	}
	b, _ := g.serviceBinding(o)
	list := g.waypointBound(job{o, services}, b)
	switch {
	case b.waypoint != nil:
	case e.RacesConnections:
		list = append(list, condition(WaypointMissing, true, "NoWaypointForRacingConnectStrategy", "Only a waypoint follows its connect strategy, and it has none."))
	case slices.ContainsFunc(e.Hosts, func(host string) bool { return strings.HasPrefix(host, "*") }):
		list = append(list, condition(WaypointMissing, true, "NoWaypointForWildcardService", "Only a waypoint can route to a wildcard host, and it has none."))
	}
	switch {
	case !g.mesh.SetsVisibility:
	case o.ns.entryVisibility == fact.VisibilityNamespace:
		list = append(list, condition(VisibilityApplied, true, "Namespace", "Only its own namespace may use it."))
	default:
		list = append(list, condition(VisibilityApplied, true, "Public", "The whole mesh may use it."))
	}
	return list
}
