package findings

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

var targetKinds = []fact.Kind{fact.KindService, fact.KindServiceEntry, fact.KindGateway}

// checkTargets reports each target for which no proxy would enforce a policy.
func (j *judge) checkTargets(p *policy) {
	for _, target := range p.access.Targets {
		var r report
		switch {
		case target.Kind == fact.KindGatewayClass:
			r = j.judgeClass(target)
		case !slices.Contains(targetKinds, target.Kind) || target.Name == "": // the spec is invalid
		case !j.in(target.Namespace).has(target.Kind, target.Name):
			r = j.judgeMissing(p, target)
		case target.Kind == fact.KindGateway:
			r = j.judgeGateway(p, target)
		default:
			r = j.judgeService(target)
		}
		if r.code != "" {
			r.field, r.value = "spec", target.Name
			j.report(p.subject, r)
		}
	}
}

func (j *judge) judgeClass(target fact.Key) report {
	r := report{code: codeMissingTarget, severity: Error}
	class, exists := j.Fact(fact.Key{Kind: fact.KindGatewayClass, Name: target.Name}).(*fact.GatewayClass)
	switch {
	case !j.isRoot(target.Namespace):
		r.effect = fmt.Sprintf("It targets the GatewayClass %.253q, which only a policy in the root namespace can, so nothing enforces it.", target.Name)
		r.fix = "Move it to " + j.Config.RootNamespace + ", or target a Gateway."
		if !j.Configured && !j.isShown(target.Namespace) {
			r.doubt = "there is no mesh ConfigMap to name the root namespace"
		}
	case exists && class.ForWaypoints, j.IsWaypoint(&fact.Gateway{Class: target.Name}):
		return report{}
	default:
		r.effect = fmt.Sprintf("Its target GatewayClass %.253q is not a class of waypoints, so nothing enforces it.", target.Name)
		r.fix = "Name " + declared.WaypointClass + ", or target a Gateway."
		if !exists && !j.Live && target.Name != "istio" && !isSlip(target.Name, declared.WaypointClass) {
			r.doubt = "the manifests do not define that class"
		}
	}
	return r
}

func (j *judge) judgeMissing(p *policy, target fact.Key) report {
	ns, written := j.in(target.Namespace), j.written(target.Namespace, target.Kind)
	apart := j.workloadsAreElsewhere(target.Namespace) && len(written) == 0
	r := report{
		code: codeMissingTarget, severity: Error, fix: "Correct the name, or create it.",
		effect: fmt.Sprintf("Its target %.400s does not exist, so nothing enforces the policy for it.", target),
	}
	if near := meant(target.Name, written); near != "" {
		r.fix = fmt.Sprintf("Did you mean %q?", near)
		return r
	}
	for _, kind := range targetKinds {
		if ns.has(kind, target.Name) && (kind == fact.KindGateway || j.Owner(fact.Key{Kind: kind, Namespace: target.Namespace, Name: target.Name}).Kind == kind) {
			r.fix, r.doubt = fmt.Sprintf("Did you mean the %s of that name?", kind), cmp.Or(ns.altered[target.Kind], j.lacking[target.Kind])
			if g, ok := j.Fact(fact.Key{Kind: kind, Namespace: target.Namespace, Name: target.Name}).(*fact.Gateway); ok && apart && !j.IsWaypoint(g) {
				r.doubt = noWorkloads // an ingress gateway is often named after its service
			}
			return r
		}
	}
	r.doubt = j.mayLack(p.subject, target.Namespace, target.Kind)
	known := j.inhabited[:min(len(j.inhabited), maxCandidates)]
	hasOne := func(name string) bool {
		return j.in(name).has(target.Kind, target.Name) && !j.isGenerated(fact.Key{Kind: target.Kind, Namespace: name, Name: target.Name})
	}
	switch i := slices.IndexFunc(known, hasOne); {
	case i >= 0 && j.mayBeMisplaced(p.subject):
		r.fix = fmt.Sprintf("The namespace %s has one. A target must be in the policy's own namespace.", known[i])
	case j.Live:
	case apart:
		r.doubt = noWorkloads
	case target.Kind == fact.KindGateway && !j.Defines(target.Namespace) && len(written) == 0:
		r.doubt = "a Gateway is often defined with its namespace"
	}
	return r
}

// judgeGateway reports a waypoint that no traffic goes to.
func (j *judge) judgeGateway(p *policy, target fact.Key) report {
	gateway, ok := j.Fact(target).(*fact.Gateway)
	if !ok || !j.IsWaypoint(gateway) || j.waypointsUsed[target] || j.isCanary(target.Name) {
		return report{}
	}
	r := report{
		code: codeNoWaypoint, severity: Error, doubt: j.mayLack(p.subject, target.Namespace, fact.KindService, fact.KindServiceEntry, fact.KindNamespace),
		effect: fmt.Sprintf("No service or pod uses its target, the waypoint %s/%s, so it judges no traffic.", target.Namespace, target.Name),
		fix:    fmt.Sprintf("Label a Service, or its namespace, %s=%s.", fact.LabelUseWaypoint, target.Name),
	}
	switch {
	case j.NamespaceLabels(target.Namespace).Get(fact.LabelUseWaypoint) == target.Name:
		r.severity = Info // it is for the services to come
	case j.Live:
	case !j.Defines(target.Namespace):
		r.doubt = "the manifests do not define its namespace, which may have the label"
	case j.in(target.Namespace).workloads == 0 || slices.ContainsFunc(gateway.Listeners, func(l fact.Listener) bool { return l.Namespaces != nil }):
		r.doubt = "what uses it may be in other manifests"
	}
	return r
}

// isCanary reports whether anything asks for a canary waypoint of this name.
func (j *judge) isCanary(name string) bool {
	return slices.ContainsFunc(j.paths.Services, func(s *reach.Service) bool {
		return j.metaOf(s.Key).Labels.Get(fact.LabelCanary) == name || j.NamespaceLabels(s.Key.Namespace).Get(fact.LabelCanary) == name
	})
}

func (j *judge) metaOf(key fact.Key) fact.ServiceMeta {
	switch f := j.Fact(key).(type) {
	case *fact.Service:
		return f.Meta
	case *fact.ServiceEntry:
		return f.Meta
	default:
		return fact.ServiceMeta{}
	}
}

// judgeService reports a service that has no waypoint. One whose waypoint is lost has a finding of its own.
func (j *judge) judgeService(target fact.Key) report {
	if slices.ContainsFunc(j.services[target], func(s *reach.Service) bool { return j.paths.WaypointOf(s) != nil }) {
		return report{}
	}
	meta := j.metaOf(target)
	asked, own := meta.Labels.Lookup(fact.LabelUseWaypoint)
	r := report{
		code: codeNoWaypoint, severity: Error, doubt: j.doubtAbout(target),
		effect: fmt.Sprintf("Its target %s uses no waypoint, so nothing enforces the policy for it.", target),
		fix:    fmt.Sprintf("Give it a waypoint with the label %s, or select the pods instead.", fact.LabelUseWaypoint),
	}
	switch {
	case meta.MisspeltWaypoint != "", own && asked != "none":
		return report{}
	case meta.Labels.Has(fact.LabelGatewayManaged):
		r.fix = "It is a Gateway's own Service: target the Gateway instead."
	case !own && !j.Live && !j.Defines(target.Namespace):
		r.doubt = "the manifests do not define its namespace, which may have the label"
	}
	return r
}
