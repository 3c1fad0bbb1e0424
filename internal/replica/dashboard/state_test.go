package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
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

var served = &ambitv1.StatusResponse{Replicas: []*ambitv1.Replica{{}}, Nodes: []*ambitv1.Node{{Name: "a", AmbientPods: 1, Proxies: 1}}}

func TestAPageIsNotGreenBeforeItKnows(t *testing.T) {
	for want, survey := range map[string]Survey{
		`"tone":"good"`: {},
		`"tone":"quiet","summary":"Nothing is wrong on the replicas. The agents`: {Pending: true},
		`"tone":"quiet","summary":"Nothing is wrong on the replicas that were`:   {Unlisted: errors.New("Unauthorized")},
		"for 3 agents more than the page asks":                                   {Unasked: 3},
	} {
		opts := Options{Replicas: func() []Replica { return []Replica{Local("r", fixedStatus{status: served})} }, Survey: func() Survey { return survey }}
		if state, err := (&dashboard{opts: opts, fleet: fleet{replicas: opts.Replicas}}).snapshot(t.Context()).state(); !strings.Contains(string(state), want) {
			t.Errorf("want %s in %s (%v)", want, state, err)
		}
	}
}

func TestAPageStaysGreenThroughARollout(t *testing.T) {
	old := &ambitv1.StatusResponse{Replicas: []*ambitv1.Replica{{Unready: "shutting down"}}}
	opts := Options{
		Replicas: func() []Replica {
			return []Replica{Local("new", fixedStatus{status: served}), Local("old", fixedStatus{status: old})}
		},
		Survey: func() Survey { return Survey{Transitions: status.Transitions{"old": status.Stopping}} },
	}
	state, err := (&dashboard{opts: opts, fleet: fleet{replicas: opts.Replicas}}).snapshot(t.Context()).state()
	for _, want := range []string{`"verdict":{"tone":"good"`, `{"name":"old","state":"stopping","tone":"quiet"`} {
		if !strings.Contains(string(state), want) {
			t.Errorf("want %s in %s (%v)", want, state, err)
		}
	}
}

func TestAReplicaThatHangsHoldsUpOneRefresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var recovered atomic.Bool
		well := Local("well", fixedStatus{status: served})
		f := fleet{replicas: func() []Replica {
			return []Replica{well, {"hung", func(ctx context.Context, ask func(context.Context, ambitv1.AdminServiceClient) error) error {
				if recovered.Load() {
					return well.Ask(ctx, ask)
				}
				<-ctx.Done()
				return ctx.Err()
			}}}
		}}
		for i, want := range []string{"1 down after 5s", "1 down after 0s", "1 down after 0s", "0 down after 0s"} {
			recovered.Store(i >= 2)
			start := time.Now()
			if got := fmt.Sprint(len(f.status(t.Context()).GetUnreachable()), " down after ", time.Since(start)); got != want {
				t.Errorf("refresh %d: got %s, want %s", i, got, want)
			}
			time.Sleep(2 * quickTimeout)
		}
	})
}

func TestARejectionByManyNodesHidesNoOther(t *testing.T) {
	var nodes []status.NodeHealth
	for i := range 3 * maxRejections {
		nack := &ambitv1.Nack{Resources: &ambitv1.Names{Names: []string{fmt.Sprint("shop/p", min(i, 1))}, Total: 1}}
		nodes = append(nodes, status.NodeHealth{Node: &ambitv1.Node{Name: fmt.Sprint(i)}, Rejections: []*ambitv1.Nack{nack}})
	}
	if got := rejectionsOf(nodes); len(got) != 2 || got[0].NodeCount != 1 || got[1].NodeCount != len(nodes)-1 {
		t.Errorf("got %+v", got)
	}
}

func TestTheVerdictOfAPage(t *testing.T) {
	stale := []*ambitv1.RemoteCluster{{Id: "east", State: ambitv1.RemoteCluster_STATE_STALE, Age: durationpb.New(time.Minute), Error: "timeout"}}
	for name, c := range map[string]struct {
		replica *ambitv1.Replica
		want    []string
	}{
		"alone":          {&ambitv1.Replica{}, []string{`"tone":"bad"`, "no-proxy", "If there are others"}},
		"one of several": {&ambitv1.Replica{Peers: 2}, []string{`"tone":"quiet","summary":"Nothing is wrong on this replica`, "one of 3 replicas"}},
		"a slow node": {
			&ambitv1.Replica{Peers: 1, Alarms: []string{status.CodeSlowAnswers}}, []string{`"tone":"warn","summary":"Some nodes have been slow`, `"state":"ready"`},
		},
		"a slow replica": {&ambitv1.Replica{Peers: 1, Alarms: []string{status.CodeSlow}}, []string{"1 of 1 replica needs attention", `"state":"slow-pushes"`}},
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
