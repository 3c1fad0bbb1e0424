package dashboard

import (
	"testing"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

func TestASidecarIsNotShownAsUncaptured(t *testing.T) {
	for _, e := range []*ambitv1.Enrollment{{Mode: ambitv1.Enrollment_SIDECAR}, {IstioInit: true}} {
		if rows := meshRows(&ambitv1.ExplainPodResponse{Enrollment: e}); rows[0].Text != "Sidecar" || rows[1].Text != "Unknown" {
			t.Errorf("%v: got %v", e, rows[:2])
		}
	}
}
