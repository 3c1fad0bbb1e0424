package security_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"
	"k8s.io/client-go/util/keyutil"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/server"
	"github.com/ambit-mesh/ambit/watcher"
)

// expiring returns a token with another expiry, signed by the test's own API
// server's key. That server issues none that lasts less than ten minutes.
func (w world) expiring(token string, at time.Time) string {
	b64, parts := base64.RawURLEncoding, strings.Split(token, ".")
	var claims map[string]json.RawMessage
	w.check(json.Unmarshal(must(b64.DecodeString(parts[1])), &claims))
	claims["exp"] = must(json.Marshal(at.Unix()))
	text := parts[0] + "." + b64.EncodeToString(must(json.Marshal(claims)))
	key := must(keyutil.PrivateKeyFromFile(filepath.Join(filepath.Dir(w.Kubeconfig()), "signer.key")))
	sum := sha256.Sum256([]byte(text))
	r, s, err := ecdsa.Sign(rand.Reader, key.(*ecdsa.PrivateKey), sum[:])
	w.check(err)
	return text + "." + b64.EncodeToString(append(r.FillBytes(make([]byte, 32)), s.FillBytes(make([]byte, 32))...))
}

func whoGetsIn(w world) {
	r := w.start(w.withFiles())
	pod := w.addPod(system, "ztunnel-2", "ztunnel", "node-2")
	otherCluster := r.config(w.ztunnel, "node-1")
	otherCluster.ClusterID = "elsewhere"
	forged := w.ztunnel[:strings.LastIndex(w.ztunnel, ".")] + w.agent[strings.LastIndex(w.agent, "."):]

	for name, c := range map[string]struct {
		config client.Config
		code   codes.Code
		words  string
	}{
		"no token":                {r.config("", "node-1"), codes.Unauthenticated, "authorization header"},
		"not a token":             {r.config("hello", "node-1"), codes.Unauthenticated, "not a service-account token"},
		"a wrong signature":       {r.config(forged, "node-1"), codes.Unauthenticated, "does not accept"},
		"expired":                 {r.config(w.expiring(w.ztunnel, time.Now().Add(-time.Second)), "node-1"), codes.Unauthenticated, "expired"},
		"not yet expired":         {r.config(w.expiring(w.ztunnel, time.Now().Add(time.Hour)), "node-1"), codes.OK, ""},
		"a wrong audience":        {r.config(w.podToken(pod, "other"), "node-2"), codes.Unauthenticated, "audience"},
		"a wrong account":         {r.config(w.accountToken("shop", "ztunnel"), "node-1"), codes.PermissionDenied, "shop/ztunnel is not among"},
		"a token of no pod":       {r.config(w.accountToken(system, "ztunnel"), "node-1"), codes.PermissionDenied, "no pod"},
		"an unscheduled pod":      {r.config(w.podToken(w.addPod(system, "nowhere", "ztunnel", ""), "istio-ca"), ""), codes.PermissionDenied, "not run on a node"},
		"another cluster":         {otherCluster, codes.Unauthenticated, "clusterid"},
		"a false node":            {r.config(w.ztunnel, "node-2"), codes.PermissionDenied, "NODE_NAME"},
		"no node":                 {r.config(w.ztunnel, ""), codes.PermissionDenied, "NODE_NAME"},
		"every node":              {r.config(w.ztunnel, "*"), codes.PermissionDenied, "NODE_NAME"},
		"an agent's false node":   {r.config(w.agent, "*", client.Enrollment), codes.PermissionDenied, "NODE_NAME"},
		"an agent's addresses":    {r.config(w.agent, "node-1", client.Address), codes.PermissionDenied, "may not read"},
		"an agent's policies":     {r.config(w.agent, "node-1", client.Authorization), codes.PermissionDenied, "may not read"},
		"a proxy's enrollments":   {r.config(w.ztunnel, "node-1", client.Address, client.Enrollment), codes.PermissionDenied, "may not read"},
		"a reader's node of whim": {r.config(w.reader, "*", client.Enrollment), codes.OK, ""},
	} {
		_, err := r.fetch(c.config)
		w.expect(name, err, c.code, c.words)
	}

	if got, want := must(r.fetch(r.config(w.ztunnel, "node-1"))), []string{"Kubernetes//Pod/shop/web", "shop/web"}; !slices.Equal(got, want) {
		w.t.Errorf("ztunnel is given %q, want %q", got, want)
	}
	if got, want := must(r.fetch(r.config(w.reader, "", client.Authorization))), []string{"shop/db", "shop/web"}; !slices.Equal(got, want) {
		w.t.Errorf("a reader is given %q, want %q", got, want)
	}
	if got := must(r.fetch(r.config(w.agent, "node-1", client.Enrollment))); len(got) != 3 {
		w.t.Errorf("the agent is given %q, want the three pods of its node", got)
	}

	ask := func(id string, claims map[string]any) (*xdstest.Response, error) {
		claims["NODE_NAME"] = "node-1"
		stream := must(discoveryv3.NewAggregatedDiscoveryServiceClient(w.dial(r.TLSAddr(), r.roots)).DeltaAggregatedResources(w.as(w.ztunnel)))
		_ = stream.Send(&xdstest.Request{ // Recv says why a send failed
			Node: &corev3.Node{Id: id, Metadata: must(structpb.NewStruct(claims))}, TypeUrl: string(client.Authorization),
			ResourceNamesSubscribe: []string{"*", "shop/db"},
		})
		return stream.Recv()
	}
	response, err := ask("ztunnel~127.0.0.1~z.istio-system~istio-system.svc.cluster.local", map[string]any{"NAMESPACE": system})
	if got := xdstest.Names(response); err != nil || !slices.Equal(got, []string{"shop/web"}) {
		w.t.Errorf("asking for another node's policy by name gives %q, %v", got, err)
	}
	_, err = ask("z", map[string]any{"NAMESPACE": "shop"})
	w.expect("a false namespace", err, codes.PermissionDenied, "namespace")
	_, err = ask("ztunnel~127.0.0.1~z.shop~shop.svc.cluster.local", map[string]any{})
	w.expect("a false namespace in the id", err, codes.PermissionDenied, "namespace")
	_, err = ask("z", map[string]any{"SERVICE_ACCOUNT": "web"})
	w.expect("a false account", err, codes.PermissionDenied, "service account")

	// A pod of the same name on another node is not the token's.
	config := r.config(w.podToken(pod, "istio-ca"), "node-2")
	must(r.fetch(config))
	w.remove(system, "pods/ztunnel-2")
	w.addPod(system, "ztunnel-2", "ztunnel", "node-3")
	w.await("a deleted pod's token is refused", func() bool {
		_, err := r.fetch(config)
		return status.Code(err) == codes.Unauthenticated
	})
}

// whoami is a service that is registered later.
type whoami struct {
	grpc_testing.UnimplementedTestServiceServer
}

func (whoami) UnaryCall(ctx context.Context, _ *grpc_testing.SimpleRequest) (*grpc_testing.SimpleResponse, error) {
	return &grpc_testing.SimpleResponse{Username: server.CallerOf(ctx).Account()}, nil
}

func servicesAndHTTP(w world) {
	source, config, _ := w.prepare(w.withFiles())
	r := must(replica.Listen(source, config))
	r.Server.Register(&grpc_testing.TestService_ServiceDesc, whoami{}, server.Reader)
	done := make(chan error)
	go func() { done <- r.Run(w.t.Context()) }()
	w.t.Cleanup(func() { w.check(<-done) })
	xdstest.Eventually(w.t, r.Server.Ready)

	conn := w.dial(r.TLSAddr(), config.TLS.CertFile)
	_, err := grpc_health_v1.NewHealthClient(conn).Check(w.as(""), &grpc_health_v1.HealthCheckRequest{})
	w.expect("health", err, codes.OK, "")
	// The first call admits the connection, and the others still need their own token.
	for _, c := range []struct {
		name, token       string
		admin, reflection codes.Code
		http              int
	}{
		{"a reader", w.reader, codes.OK, codes.OK, http.StatusOK},
		{"ztunnel", w.ztunnel, codes.PermissionDenied, codes.OK, http.StatusForbidden},
		{"nobody", "", codes.Unauthenticated, codes.Unauthenticated, http.StatusUnauthorized},
	} {
		answer, err := grpc_testing.NewTestServiceClient(conn).UnaryCall(w.as(c.token), &grpc_testing.SimpleRequest{})
		if w.expect(c.name, err, c.admin, ""); err == nil && answer.GetUsername() != "ops/viewer" {
			w.t.Errorf("the service sees the caller %q", answer.GetUsername())
		}
		stream := must(grpc_reflection_v1.NewServerReflectionClient(conn).ServerReflectionInfo(w.as(c.token)))
		_ = stream.Send(&grpc_reflection_v1.ServerReflectionRequest{MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{}})
		_, err = stream.Recv()
		w.expect(c.name+" reflecting", err, c.reflection, "")

		req := httptest.NewRequest(http.MethodGet, "/", nil)
		req.Header.Set("Authorization", "Bearer "+c.token)
		if code, err := r.AuthenticateReader(req); code != c.http || (err == nil) != (code == http.StatusOK) {
			w.t.Errorf("%s over HTTP: got %d, %v, want %d", c.name, code, err, c.http)
		}
	}
}

// watchBehind gives a replica a source that never delivers a pod.
func watchBehind(w world) {
	_, config, log := w.prepare(w.withFiles())
	source := must(watcher.NewManifests(w.t.TempDir(), watcher.Options{Log: config.Log}))
	r := member{servetest.Start(w.t, source, config), w, log, config.TLS.CertFile}
	_, err := r.fetch(r.config(w.ztunnel, "node-1"))
	w.expect("its own node", err, codes.OK, "")
	_, err = r.fetch(r.config(w.ztunnel, "node-2"))
	w.expect("another node", err, codes.PermissionDenied, "NODE_NAME")

	brief := r.config(w.podToken(w.addPod(system, "brief", "ztunnel", "node-2"), "istio-ca"), "node-2")
	must(r.fetch(brief))
	w.remove(system, "pods/brief")
	w.await("a deleted pod's token is refused", func() bool {
		_, err := r.fetch(brief)
		return status.Code(err) == codes.Unauthenticated
	})
}

func apiServerOutage(w world) {
	r := w.start(w.withFiles())
	must(r.fetch(r.config(w.ztunnel, "node-1")))
	w.Stop()
	_, err := r.fetch(r.config(w.ztunnel, "node-1"))
	w.expect("a verified token", err, codes.OK, "")
	stream := must(discoveryv3.NewAggregatedDiscoveryServiceClient(w.dial(r.TLSAddr(), r.roots)).DeltaAggregatedResources(w.as(w.agent)))
	_, err = stream.Recv()
	w.expect("a new token", err, codes.Unavailable, "cannot be checked")
}
