package dashboard

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

func TestASidecarIsNotShownAsUncaptured(t *testing.T) {
	for _, e := range []*ambitv1.Enrollment{{Mode: ambitv1.Enrollment_SIDECAR}, {IstioInit: true}} {
		if rows := meshRows(&ambitv1.ExplainPodResponse{Enrollment: e}); rows[0].Text != "Sidecar" || rows[1].Text != "Unknown" {
			t.Errorf("%v: got %v", e, rows[:2])
		}
	}
}

func TestAPushUnderWayIsNoWarning(t *testing.T) {
	for lag, want := range map[time.Duration]tone{time.Millisecond: "", 2 * time.Second: warn} {
		c := &ambitv1.Client{Delivery: ambitv1.Delivery_DELIVERY_BEHIND, Lag: durationpb.New(lag)}
		if got := deliveryRow("Proxy", c, &snapshot{}); got.Tone != want {
			t.Errorf("after %v: got %+v, want the tone %q", lag, got, want)
		}
	}
}
