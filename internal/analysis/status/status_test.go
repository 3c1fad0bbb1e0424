package status

import (
	"testing"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

func TestCaptureOf(t *testing.T) {
	const (
		none, ambient, sidecar = ambitv1.Enrollment_NONE, ambitv1.Enrollment_AMBIENT, ambitv1.Enrollment_SIDECAR
		absent, captured       = ambitv1.ObservedPod_NOT_CAPTURED, ambitv1.ObservedPod_CAPTURED
		annotation, agent      = ambitv1.Capture_SOURCE_ANNOTATION, ambitv1.Capture_SOURCE_AGENT
	)
	for _, c := range []struct {
		mode              ambitv1.Enrollment_Mode
		state             ambitv1.ObservedPod_State
		source            ambitv1.Capture_Source
		summary           string
		mismatch, unknown bool
	}{
		{none, absent, annotation, "is not in the mesh", false, false},
		{none, captured, annotation, "should not be in the mesh, but is still captured", true, false},
		{ambient, captured, annotation, "is in the mesh", false, false},
		{ambient, absent, annotation, "should be in the mesh, but is not captured", true, false},
		{ambient, ambitv1.ObservedPod_PENDING, agent, "should be in the mesh, but is waiting for a ztunnel", true, false},
		{ambient, ambitv1.ObservedPod_BROKEN, agent, "has broken capture", true, false},
		{sidecar, absent, annotation, "is in the mesh, through a sidecar", false, true},
		{sidecar, captured, annotation, "is in the mesh, through a sidecar", true, false},
		{sidecar, captured, agent, "is in the mesh, through a sidecar", false, false},
		{sidecar, absent, agent, "should be in the mesh, but is not captured", true, false},
	} {
		got := CaptureOf(&ambitv1.ExplainPodResponse{Enrollment: &ambitv1.Enrollment{Mode: c.mode}, Capture: &ambitv1.Capture{State: c.state, Source: c.source}})
		if got.Summary != c.summary || got.Mismatch != c.mismatch || (got.Unknown != "") != c.unknown {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}
