package server_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	rpcstatus "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/server"
)

func TestAnEmptyMeshIsAnsweredPoliciesFirst(t *testing.T) {
	p := xdstest.Dial(t, start(t, server.Options{}).addr, "n")
	p.Subscribe(cache.Address, cache.Authorization)
	if first, second := p.Next().GetTypeUrl(), p.Next().GetTypeUrl(); first != cache.Authorization.URL() || second != cache.Address.URL() {
		t.Errorf("got %s, then %s", first, second)
	}
}

func TestAClientThatAsksForOneTypeIsAnswered(t *testing.T) {
	r := start(t, server.Options{}, append(pods(2, 1, 0), fixture.Policy("a/p", "", "80"), fixture.Policy("a/q", "", "80"))...)
	for _, typ := range []cache.Type{cache.Address, cache.Authorization, cache.Enrollment, cache.Workload} {
		p := xdstest.Dial(t, r.addr, "node-0")
		p.Subscribe(typ)
		if got := p.Next(); got.GetTypeUrl() != typ.URL() || len(got.GetResources()) != 2 {
			t.Errorf("%v: got %v", typ, got)
		}
	}
}

func TestPolicyScopeMeshGivesANodeTheFullView(t *testing.T) {
	r := start(t, server.Options{AllPolicies: true}, append(pods(2, 2, 0), fixture.Policy("a/p", "app=web", "80"), fixture.Policy("b/p", "", "80"))...)
	if err := r.connect("node-0").Differences(r.connect("").State); err != nil {
		t.Error(err)
	}
}

func TestAnyReplicaResumesByVersion(t *testing.T) {
	state := append(pods(5, 2, 0), fixture.Policy("a/p", "app=web", "80"), fixture.Service("a/web", "10.96.0.1", "app=web"))
	first, second := start(t, server.Options{}, state...), start(t, server.Options{}, pods(9, 3, 4)...)
	second.apply(fixture.Delete(pods(9, 1, 0)...))
	second.set(state...) // the same state, by another history

	p := first.connect("node-0")
	second.apply(fixture.Set(t, fixture.Unready(fixture.Pod("a/p1", "node-1", fixture.IP(1), "app=web"))), fixture.Delete(state[2]))
	p.Redial(second.addr)
	p.Subscribe(cache.Address, cache.Authorization)
	policies, addresses := p.Next(), p.Next()
	got := fmt.Sprint(xdstest.Names(policies), policies.GetRemovedResources(), xdstest.Names(addresses), addresses.GetRemovedResources())
	if want := fmt.Sprintf("[] [] [%s] [%s]", fixture.UID("a/p1"), fixture.UID("a/p2")); got != want {
		t.Errorf("got %s, want %s", got, want)
	}

	for _, versions := range p.Versions {
		for name := range versions {
			versions[name] = ""
		}
	}
	p.Redial(first.addr)
	p.Subscribe(cache.Address, cache.Authorization)
	want := first.connect("node-0").State
	p.Await(func() error { return errors.Join(p.Differences(want), p.CheckIndexes()) })
}

func TestALargeStateComesWholeAndResumes(t *testing.T) {
	const n = 16_000
	var objects []metav1.Object
	for i := range n {
		objects = append(objects, fixture.Pod(fmt.Sprintf("a/%0240d", i), fmt.Sprint("node-", i%100), fixture.IP(i), "app=web"))
	}
	r := start(t, server.Options{}, objects...)
	p := r.connect("node-0")
	if len(p.Workloads) != n {
		t.Fatalf("the first response has %d of %d workloads", len(p.Workloads), n)
	}
	if size := proto.Size(p.First(cache.Address)); size <= 4<<20 {
		t.Fatalf("a reconnect of %d bytes is within gRPC's default, and proves nothing", size)
	}
	p.Redial(r.addr)
	p.Subscribe(cache.Address, cache.Authorization)
	if got := p.Until(cache.Address); len(got.GetResources())+len(got.GetRemovedResources()) != 0 {
		t.Errorf("resuming sent %d resources", len(got.GetResources()))
	}
}

func TestASubscriptionCountsUnderAnyNonce(t *testing.T) {
	p := xdstest.Dial(t, start(t, server.Options{}, pods(3, 3, 0)...).addr, "node-0")
	first := p.First(cache.Address)
	first.ResourceNamesSubscribe, first.ResourceNamesUnsubscribe = []string{"*"}, []string{"*"}
	p.Send(first)
	p.Subscribe(cache.Authorization)
	if got := xdstest.Names(p.Until(cache.Address)); !slices.Equal(got, []string{fixture.UID("a/p0")}) {
		t.Errorf("on demand, it was first given %v", got)
	}
	key := "/" + fixture.IP(2)
	for _, nonce := range []string{"", "1.1", "nonsense"} {
		p.Send(&xdstest.Request{TypeUrl: cache.Address.URL(), ResourceNamesSubscribe: []string{key}, ResponseNonce: nonce})
		got := p.Next()
		if len(got.GetResources()) != 1 || !slices.Equal(got.GetResources()[0].GetAliases(), []string{key}) || !slices.Equal(got.GetRemovedResources(), []string{key}) {
			t.Errorf("nonce %q: got %v", nonce, got)
		}
	}
}

func TestARejectionIsVisibleAndNotSentAgain(t *testing.T) {
	r := start(t, server.Options{})
	p := r.connect("node-0")
	r.set(pods(1, 1, 0)...)
	rejected, err := p.Recv()
	if err != nil {
		t.Fatal(err)
	}
	reason := fixture.UID("a/p0") + ": unknown value"
	p.Send(&xdstest.Request{TypeUrl: rejected.GetTypeUrl(), ResponseNonce: rejected.GetNonce(), ErrorDetail: &rpcstatus.Status{Message: reason}})
	xdstest.Eventually(t, func() error {
		s := r.Streams()[0]
		if s.Node != "node-0" || s.Rejection == nil || s.Rejection.Reason != reason || r.Stats().Rejections != 1 {
			return fmt.Errorf("the stream shows as %+v", s)
		}
		return nil
	})
	if others := r.barrier(p); len(others) > 0 {
		t.Errorf("after the rejection it was sent %v", others)
	}
}

func TestAnUnknownTypeIsAnsweredOnceAndKeepsTheStream(t *testing.T) {
	r := start(t, server.Options{})
	p := r.connect("n")
	const url = "type.googleapis.com/envoy.config.cluster.v3.Cluster"
	p.Send(&xdstest.Request{TypeUrl: url})
	if got := p.Next(); got.GetTypeUrl() != url || len(got.GetResources()) > 0 {
		t.Errorf("got %v", got)
	}
	p.Send(&xdstest.Request{TypeUrl: url})
	r.barrier(p)
	r.barrier(p)
	if n := r.Stats().Responses; n > 5 {
		t.Errorf("%d responses, want the two first, one for the type and two barriers", n)
	}
}

func TestABadRequestIsRefusedWithItsCause(t *testing.T) {
	r := start(t, server.Options{})
	for cause, spoil := range map[string]func(*xdstest.Request){
		"must have a node": func(r *xdstest.Request) { r.Node = nil },
		"no type_url":      func(r *xdstest.Request) { r.TypeUrl = "" },
		"NODE_NAME":        func(r *xdstest.Request) { r.Node.Metadata.Fields["NODE_NAME"] = structpb.NewNumberValue(1) },
		"the limit is":     func(r *xdstest.Request) { r.ResourceNamesSubscribe = []string{strings.Repeat("x", 5000)} },
	} {
		p := xdstest.Dial(t, r.addr, "n")
		request := p.First(cache.Address)
		spoil(request)
		p.Send(request)
		expectEnd(t, p, codes.InvalidArgument, cause)
	}
}

func TestNothingIsServedWhileUnready(t *testing.T) {
	var stale atomic.Bool
	r := launch(t, cache.Options{}, server.Options{Ready: func() error {
		if stale.Load() {
			return errors.New("pods are stale")
		}
		return nil
	}})
	conn, err := grpc.NewClient(r.addr, grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	expectHealth := func(want grpc_health_v1.HealthCheckResponse_ServingStatus) {
		t.Helper()
		if got, err := grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{}); got.GetStatus() != want {
			t.Errorf("health is %v (%v), want %v", got, err, want)
		}
	}

	expectHealth(grpc_health_v1.HealthCheckResponse_NOT_SERVING)
	expectEnd(t, xdstest.Dial(t, r.addr, "n"), codes.Unavailable, "first state")
	r.set()
	expectHealth(grpc_health_v1.HealthCheckResponse_SERVING)
	established := r.connect("n")
	stale.Store(true)
	expectHealth(grpc_health_v1.HealthCheckResponse_NOT_SERVING)
	expectEnd(t, xdstest.Dial(t, r.addr, "n"), codes.Unavailable, "pods are stale")
	r.barrier(established)

	reflection, err := grpc_reflection_v1.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	_ = reflection.Send(&grpc_reflection_v1.ServerReflectionRequest{MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{}})
	if listed, err := reflection.Recv(); !strings.Contains(listed.String(), "AggregatedDiscoveryService") {
		t.Errorf("reflection lists %v (%v)", listed, err)
	}
}

func TestATerminatingPodIsUnhealthyAtOnceAndStaysUntilGone(t *testing.T) {
	pod := fixture.Pod("a/web", "home", fixture.IP(1<<20), "app=web")
	r := start(t, server.Options{}, pod, fixture.Service("a/web", "10.96.0.1", "app=web"))
	p := r.connect("far")
	pod.DeletionTimestamp = &metav1.Time{Time: time.Now()}
	for generation := range 20 {
		if r.set(pods(10, 5, generation)...); generation == 10 {
			r.set(pod)
		}
	}
	r.barrier(p)
	uid := fixture.UID("a/web")
	if w := p.Workloads[uid]; w.GetStatus().String() != "UNHEALTHY" || p.Endpoints[fixture.ServiceKey("a/web")][uid] {
		t.Errorf("the terminating pod is %v", w)
	}
	r.apply(fixture.Delete(pod))
	if got := r.barrier(p); !slices.Equal(got, []string{uid}) || p.Workloads[uid] != nil {
		t.Errorf("its deletion sent %v", got)
	}
}

func TestShutdownEndsStreamsAsZtunnelExpects(t *testing.T) {
	r := start(t, server.Options{})
	p := r.connect("n")
	r.stop()
	expectEnd(t, p, codes.Unavailable, "transport is closing")
}

func TestAStreamSaysWhichRevisionsItHasAnswered(t *testing.T) {
	var deliveries atomic.Int32
	r := start(t, server.Options{OnDelivery: func(d server.Delivery) { deliveries.Add(int32(len(d.Changes))) }}, pods(2, 2, 0)...)
	near, far := r.connect("node-0"), r.connect("node-1")
	expect := func(revision uint64, want string) {
		t.Helper()
		xdstest.Eventually(t, func() error {
			var got []string
			for _, s := range r.Streams() {
				got = append(got, fmt.Sprint(s.Node, " answered=", s.Answered(revision), " rejected=", s.Rejected(revision), " waiting=", !s.Waiting.IsZero()))
			}
			if slices.Sort(got); strings.Join(got, ", ") != want {
				return fmt.Errorf("revision %d: %v, want %s", revision, got, want)
			}
			return nil
		})
	}
	const done, due = " answered=true rejected=false waiting=false", " answered=false rejected=false waiting=true"
	expect(1, "node-0"+done+", node-1"+done)

	r.set(fixture.Pod("b/web", "node-0", fixture.IP(9), "app=web"))
	expect(2, "node-0"+due+", node-1"+due)
	near.Next()
	far.Next()
	r.set(fixture.Policy("b/p", "app=web", "80")) // two responses, and only for node-0
	near.Next()
	expect(3, "node-0"+due+", node-1"+done)
	second, err := near.Recv()
	if err != nil {
		t.Fatal(err)
	}
	near.Send(&xdstest.Request{TypeUrl: second.GetTypeUrl(), ResponseNonce: second.GetNonce(), ErrorDetail: &rpcstatus.Status{}})
	expect(3, "node-0 answered=true rejected=true waiting=false, node-1"+done)
	expect(2, "node-0"+done+", node-1"+done)
	if n := deliveries.Load(); n != 3 {
		t.Errorf("%d changes were delivered, want the pod twice and the policy once", n)
	}
}
