package pushgen

import (
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen/enroll"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A PodVerdict says what would become of a pod once it is scheduled.
type PodVerdict struct {
	Enrollment *ambitv1.Enrollment
	Findings   []fact.Finding
	// Guard says that it is to have the init container fact.GuardContainer.
	Guard bool
}

// TryPod judges a pod that does not exist yet. facts are all that this depends on: the mesh
// configuration, the pod's Namespace and its RuntimeClass, each if there is one.
func TryPod(opts Options, facts []fact.Change, pod fact.Pod) (v PodVerdict) {
	g, key := New(opts), fact.Key{Kind: fact.KindPod, Namespace: pod.Namespace, Name: pod.Name}
	pod.PodTemplate = new(*pod.PodTemplate) // other pods share the original
	pod.Node, pod.Guarded = "any", true
	for _, f := range g.Apply(append(facts, fact.Change{Key: key, Fact: &pod})).Findings {
		if f.Object == g.lookup(key).title() {
			v.Findings = append(v.Findings, f)
		}
	}
	o := g.lookup(key)
	v.Enrollment = g.enrollmentOf(o)
	v.Guard = needsGuard(o, v.Enrollment)
	// A stored pod raises no finding for this: an ambient namespace may well have host-network pods.
	if v.Enrollment.GetMode() == ambitv1.Enrollment_NONE && enroll.AsksForAmbient(&pod, o.ns.labels) {
		r := runOf(o)
		r.reportRefused(v.Enrollment)
		v.Findings = append(v.Findings, r.findings...)
	}
	return v
}

func (r *run) reportRefused(e *ambitv1.Enrollment) {
	r.report("capture-refused", r.title(), "It asks for capture and cannot have it: "+e.GetReason(),
		"Correct the pod, or take it out of the mesh.")
}

// needsGuard is false for a static pod, which runs as kubelet has it whatever the API server stores.
func needsGuard(o *object, e *ambitv1.Enrollment) bool {
	return e.GetMode() == ambitv1.Enrollment_AMBIENT && o.ns.labels.Get(fact.LabelGuard) == "true" && as[fact.Pod](o.fact).StaticUID == ""
}

func (r *run) checkGuard(pod *fact.Pod, e *ambitv1.Enrollment) {
	if !pod.Guarded && needsGuard(r.object, e) {
		r.report("guard-missing", r.title(),
			"Its namespace has the label "+fact.LabelGuard+"=true, but it has no init container "+fact.GuardContainer+", so its containers can start before it is captured.",
			"Create the pod again while ambit's webhook is up.")
	}
}
