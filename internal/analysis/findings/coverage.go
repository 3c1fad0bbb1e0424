package findings

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

func (j *judge) checkPolicy(p *policy) {
	if j.checkNamespace(p) {
		return
	}
	if p.hasTargets() {
		j.checkTargets(p)
	} else {
		j.checkEnforced(p)
	}
	if j.checkPorts(p); p.access != nil {
		j.checkCallers(p)
		j.checkDeniesTCP(p)
	}
}

// checkNamespace reports a policy whose namespace is likely another, mistyped.
func (j *judge) checkNamespace(p *policy) (reported bool) {
	name := p.key.Namespace
	near := j.namespaceMeant(name)
	if near != "" {
		j.report(p.subject, report{
			code: codeUnknownNamespace, severity: Error, field: "metadata.namespace",
			effect: fmt.Sprintf("Its namespace %q is not defined and has no workload, so it applies to nothing.", name),
			fix:    fmt.Sprintf("Did you mean %q?", near),
		})
		p.unenforced = true
	}
	return near != ""
}

// namespaceMeant returns the namespace that one which is not known is likely a slip for, or "".
func (j *judge) namespaceMeant(name string) string {
	usual := []string{j.Config.RootNamespace, j.systemNamespace(), "default", "kube-system"}
	if j.isInhabited(name) || len(j.in(name).names) > 0 || slices.Contains(usual, name) {
		return ""
	}
	return cmp.Or(meant(name, j.inhabited), meant(name, usual))
}

func (j *judge) systemNamespace() string {
	return cmp.Or(j.opts.Pushgen.SystemNamespace, "istio-system")
}

// addUnmatched grades the translation's finding by how much of the mesh is known.
func (j *judge) addUnmatched(ctx context.Context, gen *pushgen.Generator) {
	for _, raw := range gen.UnmatchedSelectors() {
		if ctx.Err() != nil {
			return
		}
		s := j.subjectNamed(raw.Object)
		selector, field := fact.Labels{}, "spec.selector"
		if p := j.policy[s.key]; p != nil && p.unenforced {
			continue
		} else if p != nil {
			selector = p.selector
		} else if e, ok := j.Fact(s.key).(*fact.ServiceEntry); ok {
			selector, field = e.Selector.Labels, "spec.workloadSelector"
		}
		f, doubt := Finding{Finding: raw, Severity: Error}, ""
		own, elsewhere := j.in(s.key.Namespace), j.selected(j.Config.RootNamespace, selector)
		switch near, labels := j.nearlySelected(s.key.Namespace, selector); {
		case near != nil:
			f.Fix = fmt.Sprintf("Did you mean %s, as %s has?", labels, j.nameOf([]*reach.Group{near}))
		case len(elsewhere) > 0 && j.mayBeMisplaced(s):
			f.Fix = fmt.Sprintf("It would match %s. Put it in that namespace, or correct the labels.", j.nameOf(elsewhere[:1]))
			doubt = j.mayLack(s, s.key.Namespace, workloadKinds...)
		case j.Live:
		case own.workloads == 0 && !j.isRoot(s.key.Namespace):
			continue
		case j.isRoot(s.key.Namespace):
			doubt = "the manifests may hold only a part of the mesh"
		case selectsGateway(selector) && !slices.ContainsFunc(own.groups, func(g *reach.Group) bool { return g.Proxy == reach.Gateway }):
			doubt = "a gateway is often installed apart"
		default:
			doubt = j.mayLack(s, s.key.Namespace, workloadKinds...)
		}
		j.add(s, f, field, "", doubt)
	}
}

// mayBeMisplaced is false for a policy that may well be for a namespace of another repository, with workloads like these.
func (j *judge) mayBeMisplaced(s subject) bool {
	name := s.key.Namespace
	return j.Live || j.isShown(name) || j.isRoot(name) || s.document != nil && !s.document.Placed
}

// nearlySelected returns a group that a selector misses by one slip, and the label that it has.
func (j *judge) nearlySelected(namespace string, selector fact.Labels) (*reach.Group, string) {
	groups := j.selected(namespace, fact.Labels{})
	for _, g := range groups[:min(len(groups), maxCandidates)] {
		var misses int
		var label string
		for key, value := range selector.All() {
			if has, set := g.Labels.Lookup(key); set && has == value {
				continue
			}
			if misses++; misses > 1 {
				break
			}
			for k, v := range g.Labels.All() {
				if k == key && isSlip(value, v) || v == value && !g.Labels.Has(key) && (isSlip(key, k) || isNameLabel(key) && isNameLabel(k) && !j.isRoot(namespace)) {
					label = k + "=" + v
				}
			}
		}
		// A Gateway's pods have its labels, which are often like those of the workloads that it serves.
		borrowed := g.Labels.Has(fact.LabelGatewayName) && j.workloadsAreElsewhere(g.Namespace) && !gatewayLabel.MatchString(label)
		if misses == 1 && label != "" && !borrowed {
			return g, label
		}
	}
	return nil, ""
}

func isNameLabel(key string) bool {
	return key == "app" || key == "app.kubernetes.io/name" || key == "name" || key == "k8s-app"
}

// isOutside reports whether a group is of pods that no proxy stands before.
func isOutside(g *reach.Group) bool {
	return g.Proxy == reach.NoProxy && isPods(g) && !isAnnotated(g) && !showsEnvoy(g)
}

// isPlainAddress reports whether a group only stands for some endpoints of a service, such as outside hosts.
func isPlainAddress(g *reach.Group) bool {
	return g.Proxy == reach.NoProxy && (g.Kind == fact.KindServiceEntry || g.Kind == fact.KindEndpointSlice)
}

// showsEnvoy reports whether a group's pods have a sign of an Envoy, though ambit captures nothing for it.
func showsEnvoy(g *reach.Group) bool { return g.Pods[0].Injected || g.Pods[0].Proxy != nil }

// isAnnotated reports whether a group's pods are captured now, whatever is intended.
func isAnnotated(g *reach.Group) bool {
	return g.Pods[0].Annotations.Get(fact.AnnotationRedirection) == "enabled"
}

// whyOutside explains isOutside.
func (j *judge) whyOutside(g *reach.Group) string {
	switch pod := g.Pods[0]; {
	case pod.HostNetwork:
		return "it uses hostNetwork"
	case pod.Labels.Get(fact.LabelDataplaneMode) == "none":
		return "it has the label " + fact.LabelDataplaneMode + "=none"
	case slices.Contains(j.opts.Pushgen.Enrollment.ExcludeNamespaces, g.Namespace):
		return "its namespace is excluded from capture"
	case !j.Config.Discovers(j.NamespaceLabels(g.Namespace)):
		return "its namespace is outside the mesh's discoverySelectors"
	case declared.Injects(j.NamespaceLabels(g.Namespace)):
		return "it has no sidecar"
	case isAmbient(j.NamespaceLabels(g.Namespace)):
		return "it cannot be captured"
	default:
		return "its namespace lacks the label " + fact.LabelDataplaneMode + "=ambient"
	}
}

// doubtAboutOutside says why a group that is outside the mesh may not be.
func (j *judge) doubtAboutOutside(g *reach.Group) string {
	if pod := g.Pods[0]; pod.HostNetwork {
		return ""
	} else if !j.Live && !j.Defines(g.Namespace) && pod.Labels.Get(fact.LabelDataplaneMode) != "none" {
		return "the manifests do not define the namespace " + g.Namespace
	}
	return j.doubtAbout(j.subjectOf(g).key)
}

// checkEnforced reports a policy whose pods have no proxy that would enforce it.
func (j *judge) checkEnforced(p *policy) {
	wide := p.selector.Empty()
	if p.access != nil && !p.decides() || p.mtls != nil && !requiresMTLS(p.mtls) || j.isRoot(p.key.Namespace) && (wide || p.mtls != nil) {
		return
	}
	var outside, waypoints []*reach.Group
	enforced := 0
	for _, g := range p.covered {
		switch {
		case isOutside(g):
			outside = append(outside, g)
		case g.Proxy == reach.Waypoint:
			waypoints = append(waypoints, g)
		case !isPlainAddress(g):
			enforced++
		}
	}
	r := report{code: codeOutside, severity: Error, field: "spec.selector", fix: "Enroll the pods, or keep callers out with a NetworkPolicy."}
	switch labels := j.NamespaceLabels(p.key.Namespace); {
	case enforced == 0 && !j.isRoot(p.key.Namespace) && slices.Contains(j.opts.Pushgen.Enrollment.ExcludeNamespaces, p.key.Namespace):
		r.effect, p.unenforced = "Nothing enforces it, because its namespace is excluded from capture.", true
	case len(outside) > 0 && enforced == 0:
		r.effect = fmt.Sprintf("Nothing enforces it, because what it covers is outside the mesh: %s. For the first, %s.", j.nameOf(outside), j.whyOutside(outside[0]))
		if r.doubt = j.doubtAboutOutside(outside[0]); wide && (isAmbient(labels) || declared.Injects(labels)) {
			r.severity = Info // it is for the pods to come
		}
		p.unenforced = r.doubt == "" && r.severity == Error
	case len(outside) > 0 && !wide:
		r.severity, r.doubt = Warning, j.doubtAboutOutside(outside[0])
		r.effect = fmt.Sprintf("It is not enforced for some of what it selects, which is outside the mesh: %s. For the first, %s.", j.nameOf(outside), j.whyOutside(outside[0]))
		if j.isRoot(p.key.Namespace) {
			r.severity = Info
		}
	case len(waypoints) > 0 && enforced == 0 && !wide && p.access != nil:
		r.code, r.effect = codeSelectsWaypoint, fmt.Sprintf("It selects only the pods of a waypoint, which ignores a policy with a selector: %s.", j.nameOf(waypoints))
		r.fix, p.unenforced = "Name the Gateway, or the Service, in targetRefs instead.", true
		if j.workloadsAreElsewhere(waypoints[0].Namespace) && !selectsGateway(p.selector) {
			r.doubt, p.unenforced = noWorkloads, false
		}
	case wide && len(p.covered) == 0 && j.Defines(p.key.Namespace):
		r.code, r.severity, r.effect, r.fix = codeUnmatched, Info, "Its namespace has no workload.", "Delete it, unless the pods are yet to come."
	default:
		return
	}
	r.doubt = cmp.Or(r.doubt, j.uncertain[p.key])
	j.report(p.subject, r)
}

func requiresMTLS(p *fact.PeerAuthentication) bool {
	return p.Mode == fact.Strict || slices.ContainsFunc(p.Ports, func(p fact.PortMode) bool { return p.Mode == fact.Strict })
}
