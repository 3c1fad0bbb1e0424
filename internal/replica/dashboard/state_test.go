package dashboard

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ambit-mesh/ambit/internal/analysis/status"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

func TestPercentilesAreOfAllReplicasTogether(t *testing.T) {
	replica := func(bound time.Duration, answers uint32) status.Answer[*ambitv1.PushesResponse] {
		return status.Answer[*ambitv1.PushesResponse]{Value: &ambitv1.PushesResponse{Bounds: []int64{int64(bound)}, Samples: []*ambitv1.PushesResponse_Sample{{
			Span: durationpb.New(time.Second), Events: 10, Responses: uint64(answers), Latency: []*ambitv1.PushesResponse_Histogram{4: {Counts: []uint32{answers}}},
		}}}}
	}
	_, minute := seriesOf([]status.Answer[*ambitv1.PushesResponse]{replica(time.Millisecond, 950), replica(time.Second, 50)})
	if p := minute.Latency["total"]; p[0] > 1 || p[1] > 1 || p[2] < 750 || minute.Changes != 10 || minute.Pushes != 1000 {
		t.Errorf("got %+v, want the fast replica's p50 and p90, the slow one's p99, each change once and all pushes", minute)
	}
}

type fixedStatus struct {
	ambitv1.UnimplementedAdminServiceServer
	status *ambitv1.StatusResponse
}

func (f fixedStatus) Status(context.Context, *ambitv1.StatusRequest) (*ambitv1.StatusResponse, error) {
	return proto.CloneOf(f.status), nil
}

func TestTheVerdictOfAPage(t *testing.T) {
	stale := []*ambitv1.RemoteCluster{{Id: "east", State: ambitv1.RemoteCluster_STATE_STALE, Age: durationpb.New(time.Minute), Error: "timeout"}}
	for name, c := range map[string]struct {
		replica *ambitv1.Replica
		want    []string
	}{
		"alone":          {&ambitv1.Replica{}, []string{`"tone":"bad"`, "no-proxy", "If there are others"}},
		"one of several": {&ambitv1.Replica{Peers: 2}, []string{`"tone":"quiet","summary":"Nothing is wrong on this replica`, "one of 3 replicas"}},
		"a stale cluster": {
			&ambitv1.Replica{Peers: 1, Remotes: stale, Findings: []*ambitv1.Finding{{Code: status.CodeCluster, Object: "Cluster east", Closed: true}}},
			[]string{`"tone":"warn","summary":"1 of 1 remote cluster needs attention"`, `{"name":"east","state":"stale by 1m0s","tone":"warn","note":"timeout"}`},
		},
	} {
		server := fixedStatus{status: &ambitv1.StatusResponse{Replicas: []*ambitv1.Replica{c.replica}, Nodes: []*ambitv1.Node{{Name: "elsewhere", AmbientPods: 1}}}}
		opts := Options{Own: true, Replicas: func() []Replica { return []Replica{Local("r", server)} }}
		state, err := (&dashboard{opts: opts, fleet: fleet{replicas: opts.Replicas}}).snapshot(t.Context()).state()
		for _, want := range c.want {
			if err != nil || !json.Valid(state) || !strings.Contains(string(state), want) {
				t.Errorf("%s: want %s in %s (%v)", name, want, state, err)
			}
		}
	}
}
