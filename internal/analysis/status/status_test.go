package status

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

func TestHealthIsTheWorstOfANodesProxiesAndAgents(t *testing.T) {
	nack := func(second int64) *ambitv1.Nack { return &ambitv1.Nack{Time: timestamppb.New(time.Unix(second, 0))} }
	got := Health([]*ambitv1.Client{
		{Node: "b", Kind: ambitv1.Client_KIND_PROXY},
		{Node: "a", Kind: ambitv1.Client_KIND_PROXY, Lag: durationpb.New(3), Latency: durationpb.New(1), LastNack: nack(9), Delivery: ambitv1.Delivery_DELIVERY_SYNCING},
		{Node: "a", Kind: ambitv1.Client_KIND_AGENT, Lag: durationpb.New(1), Latency: durationpb.New(2), LastNack: nack(5)},
		{Node: "b", Kind: ambitv1.Client_KIND_OTHER, Lag: durationpb.New(7)},
	})
	want := []NodeHealth{{Lag: 7}, {Name: "a", Lag: 3, Latency: 2, Syncing: true, LastNack: time.Unix(9, 0)}, {Name: "b"}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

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
