package status

import (
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/internal/analysis/access"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// MergeObserved replaces the capture that a pod's annotation claims with what its agent observes.
func MergeObserved(x *ambitv1.ExplainPodResponse, observed *ambitv1.ObservedPods) {
	if observed.GetNode() != x.GetEnrollment().GetNode() {
		return
	}
	i := slices.IndexFunc(observed.GetPods(), func(p *ambitv1.ObservedPod) bool { return p.GetUid() == x.GetEnrollment().GetUid() })
	capture, notes := &ambitv1.Capture{Source: ambitv1.Capture_SOURCE_AGENT}, []string{"it does not list the pod"}
	if i >= 0 {
		pod := observed.GetPods()[i]
		capture.State, notes = pod.GetState(), []string{pod.GetDetail()}
		if pod.GetIntended() != x.GetEnrollment().GetMode() {
			notes = append(notes, "it still takes the intended mode to be "+strings.ToLower(pod.GetIntended().String()))
		}
	}
	if observed.GetZtunnels() == 0 && x.GetEnrollment().GetMode() == ambitv1.Enrollment_AMBIENT {
		notes = append(notes, "no ztunnel is connected to it")
	}
	if !observed.GetServerConnected() {
		notes = append(notes, "it has lost the server")
	}
	capture.Detail = strings.Join(slices.DeleteFunc(notes, func(note string) bool { return note == "" }), "; ")
	x.Capture = capture
}

// A Capture is the verdict on a pod's intended mode against its observed state.
type Capture struct {
	// Summary completes a sentence that starts with the pod's name.
	Summary string
	// Mismatch means that the observed state is not the intended one.
	Mismatch bool
	// Unknown says why the observed state means nothing, if it does.
	Unknown string
}

// CaptureOf judges a pod's capture.
func CaptureOf(x *ambitv1.ExplainPodResponse) Capture {
	const throughSidecar = "is in the mesh, through a sidecar"
	mode, state := x.GetEnrollment().GetMode(), x.GetCapture().GetState()
	wanted := mode == ambitv1.Enrollment_AMBIENT || mode == ambitv1.Enrollment_SIDECAR
	switch {
	case state == ambitv1.ObservedPod_BROKEN:
		return Capture{Summary: "has broken capture", Mismatch: true}
	case !wanted && state != ambitv1.ObservedPod_NOT_CAPTURED:
		return Capture{Summary: "should not be in the mesh, but is still captured", Mismatch: true}
	case mode == ambitv1.Enrollment_REFUSED:
		return Capture{Summary: "asks to be in the mesh, and is refused"}
	case access.CapturesItself(x.GetEnrollment()):
		return Capture{Summary: "is in the mesh, through a sidecar that sets up its own capture", Unknown: "ambit does not check the rules of istio-init"}
	case !wanted && x.GetEnvoy() != "":
		return Capture{Summary: "is in the mesh, as a " + x.GetEnvoy() + ": an Envoy that istiod serves", Unknown: "its own Envoy takes its traffic"}
	case !wanted:
		return Capture{Summary: "is not in the mesh"}
	case mode == ambitv1.Enrollment_SIDECAR && x.GetCapture().GetSource() != ambitv1.Capture_SOURCE_AGENT:
		if state != ambitv1.ObservedPod_NOT_CAPTURED { // the annotation is of ambient capture
			return Capture{Summary: throughSidecar, Mismatch: true}
		}
		return Capture{Summary: throughSidecar, Unknown: "no agent answered, and no annotation records a sidecar's capture"}
	case mode == ambitv1.Enrollment_SIDECAR && state == ambitv1.ObservedPod_CAPTURED:
		return Capture{Summary: throughSidecar}
	case state == ambitv1.ObservedPod_CAPTURED:
		return Capture{Summary: "is in the mesh"}
	case state == ambitv1.ObservedPod_PENDING:
		return Capture{Summary: "should be in the mesh, but is waiting for a ztunnel", Mismatch: true}
	default:
		return Capture{Summary: "should be in the mesh, but is not captured", Mismatch: true}
	}
}
