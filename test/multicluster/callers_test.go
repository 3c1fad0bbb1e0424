package multicluster_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"
	securityapi "istio.io/api/security/v1alpha1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/util/cert"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/server"
)

func (w world) file(content string) string {
	path := filepath.Join(w.t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		w.t.Fatal(err)
	}
	return path
}

func (w world) podToken(cluster *kubetest.Cluster, name string) string {
	api := must(kubeapi.New(cluster.Config()))
	defer api.Close()
	p := must(kubeapi.Get[corev1.Pod](w.t.Context(), api, kubeapi.Core("istio-system", "pods/"+name)))
	return cluster.Token(p.Namespace, p.Spec.ServiceAccountName, authenticationv1.TokenRequestSpec{
		Audiences: []string{"istio-ca"}, BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: p.Name, UID: p.UID},
	})
}

// remoteCallers gives both clusters a node-1.
func remoteCallers(w world) {
	system := func(n int) string {
		return documents(pod("istio-system/ztunnel-1", "ztunnel", "node-1", fmt.Sprintf("10.%d.9.1", n)), pod("istio-system/agent-"+fmt.Sprint(n), "ambit-agent", "node-1", fmt.Sprintf("10.%d.9.2", n)))
	}
	eastOn := func(network string) string {
		return strings.Replace(system(1), "name: ztunnel-1", "name: ztunnel-2", 1) + "\n" +
			documents(onNetwork(network), pod("shop/db-1", "db", "node-1", "10.1.0.1"), pod("shop/cache-1", "cache", "node-2", "10.1.0.2"))
	}
	w.east.SyncYAML(eastOn("here"))
	base := localBase + "\n" + system(0) + w.secret("a", w.reader("reviewer",
		rbacv1.PolicyRule{Verbs: []string{"create"}, APIGroups: []string{authenticationv1.GroupName}, Resources: []string{"tokenreviews"}},
		rbacv1.PolicyRule{Verbs: []string{"get"}, APIGroups: []string{""}, Resources: []string{"pods"}}))
	w.local.SyncYAML(base)
	r := w.start(w.local.Config(), replica.Config{Cluster: w.local.Config(), TLS: replica.TLSConfig{
		Addr: "127.0.0.1:0", CA: true, Hosts: []string{"127.0.0.1"}, Audiences: []string{"istio-ca"},
		Accounts: map[string]server.Role{"istio-system/ztunnel": server.Proxy, "istio-system/ambit-agent": server.Agent, "istio-system/viewer": server.Reader},
	}})
	api := must(kubeapi.New(w.local.Config()))
	defer api.Close()
	var roots string
	xdstest.Eventually(w.t, func() error {
		published, err := kubeapi.Get[corev1.ConfigMap](w.t.Context(), api, kubeapi.Core("istio-system", "configmaps/istio-ca-root-cert"))
		if err == nil {
			roots = w.file(published.Data["root-cert.pem"])
		}
		return err
	})
	ours, theirs := w.podToken(w.local, "ztunnel-1"), w.podToken(w.east, "ztunnel-2")
	ourAgent, theirAgent := w.podToken(w.local, "agent-0"), w.podToken(w.east, "agent-1")

	config := func(token, cluster string, types ...client.Type) client.Config {
		return client.Config{Server: r.TLSAddr(), CAFile: roots, TokenFile: w.file(token), ClusterID: cluster, Node: "node-1", Types: types}
	}
	fetch := func(config client.Config) ([]client.Resource, error) {
		ctx, cancel := context.WithTimeout(w.t.Context(), xdstest.Timeout)
		defer cancel()
		return client.Fetch(ctx, config)
	}
	expect := func(what string, err error, code codes.Code) {
		w.t.Helper()
		if status.Code(err) != code {
			w.t.Errorf("%s: got %v, want %v", what, err, code)
		}
	}
	viewer := w.east.Token("istio-system", "viewer", authenticationv1.TokenRequestSpec{Audiences: []string{"istio-ca"}})
	for what, tc := range map[string]struct {
		token, cluster string
		code           codes.Code
	}{
		"east's proxy":                      {theirs, "east", codes.OK},
		"the local proxy":                   {ours, "Kubernetes", codes.OK},
		"east's proxy, as a local one":      {theirs, "Kubernetes", codes.Unauthenticated},
		"the local proxy, as east's":        {ours, "east", codes.Unauthenticated},
		"a proxy of a cluster that is none": {theirs, "west", codes.Unauthenticated},
		"a reader of east":                  {viewer, "east", codes.PermissionDenied},
	} {
		_, err := fetch(config(tc.token, tc.cluster))
		expect(what, err, tc.code)
	}
	for cluster, want := range map[string][]string{"east": {"agent-1", "db-1", "ztunnel-2"}, "Kubernetes": {"agent-0", "web-local", "ztunnel-1"}} {
		var got []string
		for _, e := range must(fetch(config(map[string]string{"east": theirAgent, "Kubernetes": ourAgent}[cluster], cluster, client.Enrollment))) {
			got = append(got, e.Enrollment.GetName())
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			w.t.Errorf("the agent of %s is given %v, want %v", cluster, got, want)
		}
	}

	conn := must(grpc.NewClient("passthrough:///"+r.TLSAddr(), grpc.WithNoProxy(),
		grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: must(cert.NewPool(roots)), MinVersion: tls.VersionTLS13}))))
	defer conn.Close()
	csr := must(x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))))
	ask := func(token, cluster, account string) error {
		ctx := metadata.AppendToOutgoingContext(w.t.Context(), "authorization", "Bearer "+token, "clusterid", cluster)
		_, err := securityapi.NewIstioCertificateServiceClient(conn).CreateCertificate(ctx, &securityapi.IstioCertificateRequest{
			Csr:      string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: csr})),
			Metadata: must(structpb.NewStruct(map[string]any{"ImpersonatedIdentity": "spiffe://cluster.local/ns/shop/sa/" + account})),
		})
		return err
	}
	certificates := func() {
		w.t.Helper()
		expect("east's proxy, for a pod of its node", ask(theirs, "east", "db"), codes.OK)
		expect("east's proxy, for one of another node", ask(theirs, "east", "cache"), codes.Unauthenticated)
		expect("east's proxy, for one of the local node-1", ask(theirs, "east", "web"), codes.Unauthenticated)
		expect("the local proxy, for one of east's node-1", ask(ours, "Kubernetes", "db"), codes.Unauthenticated)
	}
	certificates()

	// An agent that were told that its pods are gone would take them out of the mesh.
	agent, ended, lost := must(client.New(config(theirAgent, "east", client.Enrollment))), atomic.Pointer[error]{}, atomic.Bool{}
	ctx, stop := context.WithCancel(w.t.Context())
	done := make(chan struct{})
	defer func() { stop(); <-done }()
	go func() {
		defer close(done)
		_ = agent.Run(ctx, client.Handler{
			OnUpdate:     func(u client.Update) { lost.Store(lost.Load() || len(u.Removed) > 0) },
			OnDisconnect: func(err error) { ended.Store(&err) },
		})
	}()
	awaitAgent := func(connected bool) {
		w.t.Helper()
		xdstest.Eventually(w.t, func() error {
			if slices.ContainsFunc(r.Server.Streams(), func(s server.Stream) bool { return s.Node == "east/node-1" && s.Synced }) != connected || !connected && ended.Load() == nil {
				return fmt.Errorf("the streams are %v", r.Server.Streams())
			}
			return nil
		})
		if ended.Store(nil); lost.Load() || len(agent.Resources(client.Enrollment)) != 3 {
			w.t.Fatalf("the agent holds %v", agent.Resources(client.Enrollment))
		}
	}
	awaitAgent(true)
	w.east.SyncYAML(eastOn("there"))
	awaitAgent(false)
	_, err := fetch(config(theirs, "east"))
	expect("a proxy of another network", err, codes.FailedPrecondition)
	certificates()
	w.east.SyncYAML(eastOn("here"))
	awaitAgent(true)
	w.local.SyncYAML(localBase + "\n" + system(0))
	awaitAgent(false)
}
