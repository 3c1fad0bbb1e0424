package pushgen

import (
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// reportNotEnrolled reports a pod that a CNI agent has captured and that ambit's would
// release, as one that istio-cni chose by its own enablement selectors. A pod or a
// namespace that opts out is leaving on purpose, and an unknown namespace may have the label.
func (r *run) reportNotEnrolled(pod *fact.Pod, e *ambitv1.Enrollment) {
	if e.GetMode() != ambitv1.Enrollment_NONE || e.GetRedirection() != "enabled" || pod.HostNetwork || pod.Injected ||
		!r.ns.exists || !r.ns.discovered ||
		pod.Labels.Get(fact.LabelDataplaneMode) == "none" || r.ns.labels.Get(fact.LabelDataplaneMode) == "none" {
		return
	}
	r.report("captured-not-enrolled", r.title(),
		"It is annotated as captured, but ambit does not enroll it, so ambit's node agent takes it out of the mesh and no policy applies to it.",
		"Unless it is meant to leave: "+e.GetReason()+". istio-cni's ambient.enablementSelectors have no effect in ambit.")
}
