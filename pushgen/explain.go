package pushgen

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
	"github.com/ambit-mesh/ambit/pushgen/enroll"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// NodePods returns the Enrollments of a node's pods, in no order.
func (g *Generator) NodePods(node string) (pods []*ambitv1.Enrollment) {
	for o := range g.podsOnNode.All(node) {
		pods = append(pods, g.enrollmentOf(o))
	}
	return pods
}

// ExplainPod says what is built from a pod and why, or returns nil if there is no
// such pod. It leaves out what only a server knows: the clients and the delivery.
func (g *Generator) ExplainPod(namespace, name string) *ambitv1.ExplainPodResponse {
	o := g.lookup(fact.Key{Kind: fact.KindPod, Namespace: namespace, Name: name})
	if o == nil {
		return nil
	}
	pod := as[fact.Pod](o.fact)
	x := explanation{Generator: g, object: o, pod: pod, subjects: []fact.Key{o.key}}
	x.out = &ambitv1.ExplainPodResponse{
		Enrollment: g.enrollmentOf(o),
		Capture:    annotatedCapture(pod),
		Identity:   g.mesh.TrustDomain + "/ns/" + namespace + "/sa/" + cmp.Or(pod.ServiceAccount, "default"),
		Ready:      pod.Ready,
		Withheld:   withheld(o, pod),
		Envoy:      string(enroll.EnvoyOf(pod)),
	}
	if o.ns.discovered {
		x.services()
		x.authorizations()
		x.peerAuthentications()
		own := g.bindWorkload(runOf(o), &workload.Workload{}, pod.Labels)
		x.out.Waypoint = own.explain()
		x.waypointPolicies(own, fact.Key{}, "calls to the pod's own address")
		x.gatewayPolicies()
		x.nearSelectors()
	}
	x.collectFindings()
	return x.out
}

// An explanation is the work on one pod.
type explanation struct {
	*Generator
	object *object
	pod    *fact.Pod
	out    *ambitv1.ExplainPodResponse
	// subjects are the objects whose findings bear on the pod.
	subjects []fact.Key
}

func annotatedCapture(pod *fact.Pod) *ambitv1.Capture {
	c := &ambitv1.Capture{Source: ambitv1.Capture_SOURCE_ANNOTATION, Detail: fact.AnnotationRedirection + " is not set"}
	value, set := pod.Annotations.Lookup(fact.AnnotationRedirection)
	if set {
		c.Detail = fmt.Sprintf("%s is %.64q", fact.AnnotationRedirection, value)
	}
	switch value {
	case "enabled":
		c.State = ambitv1.ObservedPod_CAPTURED
	case "pending":
		c.State = ambitv1.ObservedPod_PENDING
		c.Detail += ": traffic is redirected, but no ztunnel has accepted the pod"
	}
	return c
}

func withheld(o *object, pod *fact.Pod) string {
	switch {
	case !o.ns.discovered:
		return "its namespace is outside the mesh's discoverySelectors, so no proxy is told of it"
	case o.refused:
		return "it is over a budget, so no proxy is told of it and its connections fail"
	case pod.BadIP != "":
		return "its IP does not parse, so no proxy is told of it"
	case len(pod.IPs) > 0:
		return ""
	case o.capture == ambient:
		return "it has no IP yet, so only the proxy of its own node is told of it"
	default:
		return "it has no IP yet, so no proxy is told of it"
	}
}

func (x *explanation) services() {
	if len(x.pod.IPs) == 0 || x.object.refused {
		return // it joins them when it has an address
	}
	own := newPortFinder(x.pod.Ports)
	for _, s := range x.servicesOf(x.object, x.pod) {
		owner := s.offer.owner
		out := &ambitv1.PodService{Object: owner.key.String(), Hostname: s.host}
		for _, p := range s.offer.targets(own, false).GetPorts() {
			out.Ports = append(out.Ports, fmt.Sprintf("%d:%d", p.GetServicePort(), p.GetTargetPort()))
		}
		bound := x.bindPrimary(runOf(owner), s.offer.meta(), s.offer.confined)
		out.Waypoint = bound.explain()
		x.waypointPolicies(bound, owner.key, "calls to "+owner.key.String())
		x.out.Services, x.subjects = append(x.out.Services, out), append(x.subjects, owner.key)
	}
}

// runOf returns a run whose findings and dependencies go nowhere.
func runOf(o *object) *run { return &run{job: job{object: o}} }

func (b binding) explain() *ambitv1.Waypoint {
	if b.none != "" {
		return &ambitv1.Waypoint{Reason: b.none, Closed: b.closed}
	}
	out := &ambitv1.Waypoint{Gateway: b.name.String(), Reason: "named by " + ownLabel, Used: b.why == "", Closed: b.closed}
	if b.inherited {
		out.Reason = "named by " + namespaceLabel
	}
	if b.why != "" {
		out.Reason += ", but it " + b.why
	}
	if b.closed {
		out.Reason += ", so calls fail rather than skip its policies"
	}
	return out
}

// candidates returns the policies of a kind that could cover the pod, in key order.
func (x *explanation) candidates(kind fact.Kind) (found []*object) {
	for _, ns := range slices.Compact([]*namespace{x.object.ns, x.root()}) {
		if ns != nil {
			for _, o := range ns.objects[kind] {
				found = append(found, o)
			}
		}
	}
	slices.SortFunc(found, func(a, b *object) int { return a.key.Compare(b.key) })
	return found
}

func (x *explanation) addPolicy(o *object, effect string, applies bool, reason string) {
	x.out.Policies = append(x.out.Policies, &ambitv1.PodPolicy{
		Object: o.key.String(), Effect: effect, Applies: applies, Reason: reason,
		AllowsNothing: x.allowsNothing(o),
	})
	x.subjects = append(x.subjects, o.key)
}

func (x *explanation) whyCovered(o *object, selector fact.Labels) string {
	var pairs []string
	for key, value := range selector.All() {
		pairs = append(pairs, key+"="+value)
	}
	switch {
	case x.selectorRefused(o):
		return "its selector is refused"
	case len(pairs) > 0:
		return "its selector " + strings.Join(pairs, ",") + " matches"
	case o.ns == x.root():
		return "it is in the root namespace and selects no labels, so it covers the mesh"
	default:
		return "it selects no labels, so it covers the namespace"
	}
}

func (x *explanation) authorizations() {
	listed := x.attachedPolicies(runOf(x.object), x.pod.Labels, x.pod.Labels.Empty())
	slices.Sort(listed)
	for _, o := range x.candidates(fact.KindAuthorizationPolicy) {
		f := as[fact.AuthorizationPolicy](o.fact)
		selects := x.pod.Labels.Contains(f.Selector.Labels) || x.selectorRefused(o)
		_, isListed := slices.BinarySearch(listed, o.served)
		if !selects && !isListed || len(f.Targets) > 0 {
			continue
		}
		action, reason := f.Action.String(), x.whyCovered(o, f.Selector.Labels)
		switch why := x.converter().WhyNotEnforced(f); {
		case !selects:
			x.addPolicy(o, action, true, "the pod has no labels, so every selector policy in reach applies")
		case why != "":
			x.addPolicy(o, action, false, why)
		case o.refused:
			x.addPolicy(o, action, true, reason+"; it is over a budget, so "+x.refusedEffect(o))
		case f.Action == fact.Custom:
			x.addPolicy(o, action, true, reason+"; ztunnel can ask no provider, so it refuses what the rules match")
		default:
			x.addPolicy(o, action, true, reason)
		}
	}
}

// peerAuthentications goes from the workload's level to the mesh's. At each the
// oldest counts, and the first to set a mode decides.
func (x *explanation) peerAuthentications() {
	ns := x.object.ns
	levels := [][]*object{nil, ns.defaults.all, x.meshDefaults(ns).all}
	for _, o := range x.candidates(fact.KindPeerAuthentication) {
		switch f := as[fact.PeerAuthentication](o.fact); {
		case x.selectorRefused(o):
			levels[0] = append(levels[0], o)
		case !x.pod.Labels.Contains(f.Selector.Labels):
		case f.Selector.Labels.Empty() && (o.ns == ns || !x.opts.MatchIstiod || !f.Selector.Present): // one of the defaults
		case f.Selector.Labels.Empty():
			x.addPolicy(o, f.Mode.String(), false, "its empty selector confines it to the root namespace")
		case o.ns.name == x.mesh.RootNamespace:
			x.addPolicy(o, f.Mode.String(), false, "a selector has no effect in the root namespace")
		default:
			levels[0] = append(levels[0], o)
		}
	}
	slices.SortFunc(levels[0], comparePeerAuths)
	if i := slices.IndexFunc(levels[0], x.selectorRefused); i >= 0 {
		o := levels[0][i]
		x.addPolicy(o, fact.Strict.String(), true, "its selector is refused, so "+x.refusedEffect(o))
		return
	}
	var decider *object
	for _, level := range levels {
		for i, o := range level {
			f := as[fact.PeerAuthentication](o.fact)
			if o.refused {
				f = &fact.PeerAuthentication{Selector: f.Selector, Mode: fact.Strict}
			}
			modes := []string{f.Mode.String()}
			for _, p := range f.Ports {
				modes = append(modes, fmt.Sprintf("port %d %s", p.Port, p.Mode))
			}
			effect := strings.Join(modes, ", ")
			switch {
			case i > 0:
				x.addPolicy(o, effect, false, level[0].key.String()+" is older")
			case decider != nil:
				x.addPolicy(o, effect, false, decider.key.String()+" is narrower")
			default:
				if x.addPolicy(o, effect, true, x.whyCovered(o, f.Selector.Labels)); f.Mode != fact.Unset {
					decider = o
				}
			}
		}
	}
}

func (x *explanation) collectFindings() {
	var found []fact.Finding
	for _, key := range x.subjects {
		for a := range numAspects {
			found = append(found, x.findings.by[subject{key, a}]...)
		}
		found = append(found, x.findings.by[subject{key: fact.Key{Kind: fact.KindReport, Name: key.String()}}]...)
	}
	slices.SortFunc(found, compareFindings)
	for _, f := range slices.Compact(found) {
		x.out.Findings = append(x.out.Findings, FindingMessage(f))
	}
}
