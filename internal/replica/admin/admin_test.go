package admin_test

import (
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/internal/analysis/preview"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher"
)

func connect(t *testing.T, authority string) (*grpc.ClientConn, servetest.Replica, *watcher.Memory) {
	w, memory := watcher.NewMemory(watcher.Options{})
	memory.Apply(fixture.Pod("shop/b", "worker", fixture.IP(1), ""), fixture.Pod("shop/a", "worker", fixture.IP(2), ""))
	r := servetest.Start(t, w, replica.Config{})
	conn, err := grpc.NewClient("passthrough:///"+r.XDSAddr(), grpc.WithNoProxy(), grpc.WithAuthority(authority), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn, r, memory
}

func TestEveryMethodRefusesAForeignAuthority(t *testing.T) {
	conn, _, _ := connect(t, "ambit.example")
	service := ambitv1.File_ambit_v1_admin_proto.Services().Get(0)
	for i := range service.Methods().Len() {
		method := "/" + string(service.FullName()) + "/" + string(service.Methods().Get(i).Name())
		if err := conn.Invoke(t.Context(), method, &ambitv1.StatusRequest{}, &ambitv1.StatusResponse{}); status.Code(err) != codes.PermissionDenied {
			t.Errorf("%s: got %v, want a refusal", method, err)
		}
	}
}

func TestRequestsAreBounded(t *testing.T) {
	conn, _, _ := connect(t, "localhost")
	c := ambitv1.NewAdminServiceClient(conn)
	if _, err := c.Preview(t.Context(), &ambitv1.PreviewRequest{Manifests: make([]byte, preview.MaxBytes+1)}); status.Code(err) != codes.InvalidArgument {
		t.Errorf("a large preview: got %v", err)
	}
	for i := range 65 {
		stream, err := c.Wait(t.Context(), &ambitv1.WaitRequest{Kind: "Pod", Namespace: "shop", Name: "a"})
		if err == nil {
			_, err = stream.Recv()
		}
		if (status.Code(err) == codes.ResourceExhausted) != (i == 64) {
			t.Fatalf("wait %d: got %v", i, err)
		}
	}
}

func TestNodePodsAndRevisionsOfAMemory(t *testing.T) {
	_, r, memory := connect(t, "localhost")
	if pods, err := r.Admin.NodePods(t.Context(), &ambitv1.NodePodsRequest{Node: "worker"}); err != nil || len(pods.GetPods()) != 2 || pods.GetPods()[0].GetName() != "a" {
		t.Errorf("got %v, want a and b", pods)
	}
	istiod := fixture.Service("istio-system/istiod-canary", "10.96.0.1", "")
	istiod.Labels = map[string]string{"istio.io/rev": "canary"}
	expect := func(want int) {
		t.Helper()
		if got, err := r.Admin.Revisions(t.Context(), nil); err != nil || len(got.GetRevisions()) != want {
			t.Errorf("got %v and %v, want %d revisions", got, err, want)
		}
	}
	memory.Apply(istiod)
	expect(1)
	memory.Delete(istiod)
	expect(0)
}
