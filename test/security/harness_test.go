// Package security_test runs replicas with TLS, a CA and balancing on a real API
// server, as users who have only the permissions that the docs list.
package security_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/server"
	"github.com/ambit-mesh/ambit/watcher"
)

const system = "istio-system"

func rule(verbs, group, resources string, names ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: strings.Fields(verbs), APIGroups: []string{group}, Resources: strings.Fields(resources), ResourceNames: names}
}

var (
	watchRules = kubetest.ReadRules("")
	tlsRules   = []rbacv1.PolicyRule{rule("create", "authentication.k8s.io", "tokenreviews"), rule("get", "", "pods")}
	caRules    = []rbacv1.PolicyRule{
		rule("get", "", "secrets", "cacerts", "istio-ca-secret"),
		rule("get update", "", "configmaps", "istio-ca-root-cert"),
		rule("create", "", "secrets configmaps"),
	}
	// rootRules are what --controllers adds to a CA.
	rootRules = []rbacv1.PolicyRule{
		rule("update", "", "secrets", "istio-ca-secret"),
		rule("get update", "", "configmaps", "istio-ca-crl"),
		rule("get", "", "configmaps", "istio-namespace-controller-election"),
		rule("get create update", "certificates.k8s.io", "clustertrustbundles"),
		rule("attest", "certificates.k8s.io", "signers", "istio.io/istiod-ca"),
	}
	balanceRules = []rbacv1.PolicyRule{rule("list create update delete", "coordination.k8s.io", "leases")}

	accounts = map[string]server.Role{system + "/ztunnel": server.Proxy, system + "/ambit-agent": server.Agent, "ops/viewer": server.Reader}
)

// The system namespace is outside the discovery selectors.
const mesh = `
{apiVersion: v1, kind: ConfigMap, metadata: {name: istio, namespace: istio-system},
 data: {mesh: "{trustDomain: corp.test, discoverySelectors: [{matchLabels: {mesh: member}}]}"}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {mesh: member}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: ops}}
---
{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {name: web, namespace: shop}, spec: {selector: {matchLabels: {app: web}}}}
---
{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {name: db, namespace: shop}, spec: {selector: {matchLabels: {app: db}}}}
`

// A world is the shared cluster, as one test sees it.
type world struct {
	*kubetest.Cluster
	t     *testing.T
	admin *kubeapi.Client
	// These are the tokens of ztunnel and the agent on node-1, and of a reader.
	ztunnel, agent, reader string
}

func TestOnARealCluster(t *testing.T) {
	shared := world{Cluster: kubetest.Start(t), t: t}
	shared.InstallCRDs()
	shared.SyncYAML(mesh)
	shared.admin = must(kubeapi.New(shared.Config()))
	shared.addPod("shop", "web", "web", "node-1") // pending, with no IP
	shared.addPod("shop", "db", "db", "node-2")
	shared.ztunnel = shared.podToken(shared.addPod(system, "ztunnel-1", "ztunnel", "node-1"), "istio-ca")
	shared.agent = shared.podToken(shared.addPod(system, "agent-1", "ambit-agent", "node-1"), "istio-ca")
	shared.reader = shared.accountToken("ops", "viewer")

	for _, test := range []struct {
		name string
		run  func(world)
	}{
		{"who gets in", whoGetsIn},
		{"services and HTTP", servicesAndHTTP},
		{"a watch that is behind", watchBehind},
		{"streams end with their right to read", streamsEnd},
		{"certificate files", certificateFiles},
		{"unauthenticated connections", unauthenticatedConnections},
		{"issuing", issuing},
		{"the command line", commandLine},
		{"racing replicas", racingReplicas},
		{"an operator's CA", operatorsCA},
		{"another root", anotherRoot},
		{"renewal", renewal},
		{"renewal after expiry", renewalAfterExpiry},
		{"revocation lists", revocationLists},
		{"balancing", balancing},
		{"an API server outage", apiServerOutage}, // last, since it stops the API server
	} {
		t.Run(test.name, func(t *testing.T) {
			w := shared
			w.t, w.Cluster = t, shared.For(t)
			test.run(w)
		})
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (w world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w world) addPod(namespace, name, account, node string) *corev1.Pod {
	return must(kubeapi.Create(w.t.Context(), w.admin, kubeapi.Core(namespace, "pods"), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name, "istio.io/dataplane-mode": "ambient"}},
		Spec:       corev1.PodSpec{NodeName: node, ServiceAccountName: account, Containers: []corev1.Container{{Name: "main", Image: "none"}}},
	}))
}

func (w world) remove(namespace, path string) {
	w.check(kubeapi.Delete(context.Background(), w.admin, kubeapi.Core(namespace, path)+"?gracePeriodSeconds=0"))
}

func (w world) podToken(pod *corev1.Pod, audience string) string {
	return w.Token(pod.Namespace, pod.Spec.ServiceAccountName, authenticationv1.TokenRequestSpec{
		Audiences:      []string{audience},
		BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
	})
}

func (w world) accountToken(namespace, name string) string {
	return w.Token(namespace, name, authenticationv1.TokenRequestSpec{Audiences: []string{"istio-ca"}})
}

func (w world) file(content string) string {
	path := filepath.Join(w.t.TempDir(), "file")
	w.check(os.WriteFile(path, []byte(content), 0o600))
	return path
}

// A logBuffer is a log that can be searched.
type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (j *logBuffer) Write(p []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(p)
}

func (j *logBuffer) has(words string) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !strings.Contains(j.text.String(), words) {
		return fmt.Errorf("the log lacks %q:\n%s", words, &j.text)
	}
	return nil
}

// A member is a running server, with the file of the roots that its clients trust.
type member struct {
	servetest.Replica
	w     world
	log   *logBuffer
	roots string
}

// prepare completes a configuration, with a user who may do only what it needs.
func (w world) prepare(config replica.Config) (*watcher.Watcher, replica.Config, *logBuffer) {
	name, rules := "ambit", watchRules
	if config.TLS.CA || config.TLS.CertFile != "" {
		name, rules = name+"-tls", slices.Concat(rules, tlsRules)
		config.TLS.Addr, config.TLS.Accounts, config.TLS.Audiences = "127.0.0.1:0", accounts, []string{"istio-ca"}
	}
	if config.TLS.CA {
		name, rules = name+"-ca", slices.Concat(rules, caRules)
		config.TLS.Hosts, config.TLS.CAInterval = []string{"ambit.test", "127.0.0.1"}, 100*time.Millisecond
	}
	if config.Controllers {
		name, rules = name+"-controllers", slices.Concat(rules, rootRules)
	}
	if config.Balance.Group != "" {
		name, rules = name+"-balance", slices.Concat(rules, balanceRules)
	}
	log := &logBuffer{}
	w.t.Cleanup(func() {
		// Every token begins with the first, and every key with the second.
		for _, secret := range []string{"eyJ", "PRIVATE KEY-"} {
			if log.has(secret) == nil {
				w.t.Errorf("the log has a token or a key (%q)", secret)
			}
		}
	})
	config.Cluster, config.Log = w.User(name, rules...), slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	return w.watch(config.Cluster), config, log
}

func (w world) watch(user *rest.Config) *watcher.Watcher {
	return must(watcher.NewKubernetes(user, watcher.Options{Log: slog.New(slog.DiscardHandler)}))
}

func (w world) start(config replica.Config) member {
	source, config, log := w.prepare(config)
	return member{servetest.Start(w.t, source, config), w, log, config.TLS.CertFile}
}

// withFiles returns a configuration with a new certificate in files.
func (w world) withFiles() replica.Config {
	chain, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	w.check(err)
	return replica.Config{TLS: replica.TLSConfig{CertFile: w.file(string(chain)), KeyFile: w.file(string(key))}}
}

func (r member) config(token, node string, types ...client.Type) client.Config {
	config := client.Config{Server: r.TLSAddr(), CAFile: r.roots, Node: node, Types: types}
	if token != "" {
		config.TokenFile = r.w.file(token)
	}
	return config
}

// fetch returns the names of what a client is given.
func (r member) fetch(config client.Config) (names []string, err error) {
	ctx, cancel := context.WithTimeout(r.w.t.Context(), xdstest.Timeout)
	defer cancel()
	resources, err := client.Fetch(ctx, config)
	for _, resource := range resources {
		names = append(names, resource.Name)
	}
	return names, err
}

// follow keeps a client running, and counts its disconnections.
func (w world) follow(config client.Config) (*client.Client, *atomic.Int32) {
	c, drops := must(client.New(config)), &atomic.Int32{}
	var running sync.WaitGroup
	running.Go(func() { _ = c.Run(w.t.Context(), client.Handler{OnDisconnect: func(error) { drops.Add(1) }}) })
	w.t.Cleanup(running.Wait)
	w.await("the client has synced", c.Synced)
	return c, drops
}

func (w world) await(what string, done func() bool) {
	w.t.Helper()
	xdstest.Eventually(w.t, func() error {
		if !done() {
			return fmt.Errorf("still waiting until %s", what)
		}
		return nil
	})
}

func (w world) dial(addr, roots string) *grpc.ClientConn {
	creds := credentials.NewTLS(&tls.Config{RootCAs: must(cert.NewPool(roots)), MinVersion: tls.VersionTLS13})
	conn := must(grpc.NewClient("passthrough:///"+addr, grpc.WithNoProxy(), grpc.WithTransportCredentials(creds)))
	w.t.Cleanup(func() { conn.Close() })
	return conn
}

// as returns the context of a call with a token, or with none.
func (w world) as(token string) context.Context {
	ctx, cancel := context.WithTimeout(w.t.Context(), xdstest.Timeout)
	w.t.Cleanup(cancel)
	if token == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token, "clusterid", "Kubernetes")
}

func (w world) expect(what string, err error, code codes.Code, words string) {
	w.t.Helper()
	if status.Code(err) != code || err != nil && !strings.Contains(err.Error(), words) {
		w.t.Errorf("%s: got %v, want %v and %q", what, err, code, words)
	}
}
