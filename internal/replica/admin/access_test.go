package admin_test

import (
	"fmt"
	"math"
	"runtime/debug"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	securityapi "istio.io/api/security/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const defaultDeny = "{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {namespace: ns0, name: default-deny}}"

func TestAPreviewThatWouldPassTheMemoryLimitIsRefused(t *testing.T) {
	conn, _, _ := connect(t, "localhost")
	c, req := ambitv1.NewAdminServiceClient(conn), &ambitv1.PreviewRequest{Manifests: []byte(defaultDeny)}
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(1 << 20))
	if _, err := c.Preview(t.Context(), req); status.Code(err) != codes.ResourceExhausted || !strings.Contains(err.Error(), "of the 1 MiB that GOMEMLIMIT") {
		t.Errorf("got %v, want a refusal", err)
	}
	debug.SetMemoryLimit(math.MaxInt64)
	if _, err := c.Preview(t.Context(), req); err != nil {
		t.Error(err)
	}
}

func TestQuestionsAreBounded(t *testing.T) {
	conn, _, _ := connect(t, "localhost")
	for _, n := range []int{0, reach.MaxQuestions + 1} {
		req := &ambitv1.CanRequest{}
		for range n {
			req.Questions = append(req.Questions, &ambitv1.CanQuestion{})
		}
		if _, err := ambitv1.NewAdminServiceClient(conn).Can(t.Context(), req); status.Code(err) != codes.InvalidArgument {
			t.Errorf("%d questions: got %v", n, err)
		}
	}
}

// largeReplica serves so many pods in apps of ten, twenty apps to a namespace. Each app has a Service,
// and a policy that lets in the first app of its own namespace and of the first.
func largeReplica(b *testing.B, pods int) ambitv1.AdminServiceClient {
	w, memory := watcher.NewMemory(watcher.Options{})
	for app := range pods / 10 {
		ns, name := fmt.Sprint("ns", app/20), fmt.Sprint("a", app%20)
		policy := fixture.Policy(ns+"/"+name, "app="+name, "8080")
		policy.Spec.Action = securityapi.AuthorizationPolicy_ALLOW
		policy.Spec.Rules[0].From = []*securityapi.Rule_From{{Source: &securityapi.Source{Principals: []string{"cluster.local/ns/" + ns + "/sa/a0", "cluster.local/ns/ns0/sa/a0"}}}}
		memory.Apply(fixture.Namespace(ns, "istio.io/dataplane-mode=ambient"), policy, fixture.Service(ns+"/"+name, fmt.Sprintf("10.96.%d.%d", app>>8, app&255), "app="+name))
		for i := 10 * app; i < 10*app+10; i++ {
			pod := fixture.Pod(fmt.Sprintf("%s/%s-%d", ns, name, i), fmt.Sprint("node", i%500), fixture.IP(i), "app="+name)
			pod.Spec.ServiceAccountName, pod.Annotations = name, map[string]string{fact.AnnotationRedirection: "enabled"}
			pod.GenerateName, pod.OwnerReferences = name, []metav1.OwnerReference{{Kind: "ReplicaSet", Name: name, Controller: new(true)}}
			memory.Apply(pod)
		}
	}
	r := servetest.Launch(b, w, replica.Config{})
	<-r.Synced()
	conn, err := grpc.NewClient(r.XDSAddr(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { conn.Close() })
	return ambitv1.NewAdminServiceClient(conn)
}

// BenchmarkQueries times whole calls over gRPC. Nothing is kept from one to the next. Past a few
// seconds of work the replica rests between calls, so give -benchtime 5x to time a lone one.
func BenchmarkQueries(b *testing.B) {
	const table = ambitv1.CanQuestion_FORM_TABLE
	for _, pods := range []int{20_000, 150_000} {
		b.Run(fmt.Sprint(pods), func(b *testing.B) {
			c := largeReplica(b, pods)
			for _, query := range []struct {
				name  string
				q     *ambitv1.CanQuestion
				paths int
			}{
				{"pair", &ambitv1.CanQuestion{From: "ns7/a0", To: "ns7/a3", Port: "80"}, 1},
				{"to", &ambitv1.CanQuestion{To: "ns7/a3", Form: table}, 2},
				{"from", &ambitv1.CanQuestion{From: "ns7/a0", Form: table}, 40},
				{"plaintext", &ambitv1.CanQuestion{From: reach.Plaintext, Form: table}, 0},
			} {
				b.Run(query.name, func(b *testing.B) {
					b.ReportAllocs()
					for b.Loop() {
						out, err := c.Can(b.Context(), &ambitv1.CanRequest{Questions: []*ambitv1.CanQuestion{query.q}})
						if err != nil || out.GetAnswers()[0].GetVerdict() == 0 || len(out.GetAnswers()[0].GetPaths()) != query.paths {
							b.Fatal(out, err)
						}
					}
				})
			}
			b.Run("preview", func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					out, err := c.Preview(b.Context(), &ambitv1.PreviewRequest{Manifests: []byte(defaultDeny)})
					if err != nil || out.GetTruncated() || out.GetWorkloads().GetTotal() != 200 {
						b.Fatal(out, err)
					}
				}
			})
		})
	}
}
