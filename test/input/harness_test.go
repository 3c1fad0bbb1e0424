// Package input checks that bad or missing input lets nobody in, from a cluster and from manifests.
package input

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	denyGuest  = `action: DENY, rules: [{from: [{source: {namespaces: [guest]}}]}]`
	allowGuest = `rules: [{from: [{source: {namespaces: [guest]}}]}]`
	allowShop  = `rules: [{from: [{source: {namespaces: [shop]}}]}]`
	onDB       = `selector: {matchLabels: {app: db}}, `
	onWeb      = `selector: {matchLabels: {app: web}}, `
)

func object(apiVersion, kind, meta, rest string) string {
	return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {%s}, %s}\n", apiVersion, kind, meta, rest)
}

func authorization(meta, spec string) string {
	return object("security.istio.io/v1", "AuthorizationPolicy", meta, "spec: {"+spec+"}")
}

func peer(meta, spec string) string {
	return object("security.istio.io/v1", "PeerAuthentication", meta, "spec: {"+spec+"}")
}

func configMap(name, data string) string {
	return object("v1", "ConfigMap", "namespace: istio-system, name: "+name, "data: {"+data+"}")
}

// base has the pods shop/db, shop/web and bank/vault.
var base = func() (text string) {
	for _, name := range []string{"istio-system", "policies", "shop", "bank"} {
		text += object("v1", "Namespace", "name: "+name+", labels: {istio.io/dataplane-mode: ambient}", "")
	}
	for i, pod := range [][2]string{{"shop", "db"}, {"shop", "web"}, {"bank", "vault"}} {
		text += object("v1", "Pod", fmt.Sprintf("namespace: %s, name: %s, labels: {app: %[2]s}, annotations: {ambient.istio.io/redirection: enabled}", pod[0], pod[1]),
			fmt.Sprintf(`spec: {nodeName: n1, containers: [{name: c, image: i}]}, status: {phase: Running, podIP: 10.244.0.%d}`, i+1))
	}
	return text
}()

// A source is a cluster, or else a path of manifests.
type source struct {
	cluster *kubetest.Cluster
	config  *rest.Config
	path    string
}

func eachSource(t *testing.T, test func(*testing.T, source)) {
	t.Run("manifests", func(t *testing.T) { test(t, files(t)) })
	t.Run("cluster", func(t *testing.T) {
		c := kubetest.Start(t)
		c.InstallCRDs()
		test(t, source{cluster: c, config: c.Config()})
	})
}

func files(t *testing.T) source { return source{path: filepath.Join(t.TempDir(), "all.yaml")} }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// set makes base and more the whole state.
func (s source) set(t *testing.T, more string) {
	t.Helper()
	if s.cluster != nil {
		s.cluster.For(t).SyncYAML(base + more)
		return
	}
	must(t, cmp.Or(os.WriteFile(s.path+".new", []byte(base+more), 0o600), os.Rename(s.path+".new", s.path)))
}

func (s source) open(reader fact.Reader) (*watcher.Watcher, error) {
	opts := watcher.Options{Reader: reader, Log: slog.New(slog.DiscardHandler)}
	if s.cluster != nil {
		return watcher.NewKubernetes(s.config, opts)
	}
	return watcher.NewManifests(s.path, opts)
}

type testReplica struct {
	servetest.Replica
	t *testing.T
}

func (s source) launch(t *testing.T, reader fact.Reader) testReplica {
	t.Helper()
	w, err := s.open(reader)
	must(t, err)
	return testReplica{servetest.Launch(t, w, replica.Config{Pushgen: pushgen.Options{MatchIstiod: reader.MatchIstiod}}), t}
}

// admitted names the callers that reach a pod, which may end in ":81" for a port other than 80.
func (r testReplica) admitted(state xdstest.State, target string) string {
	pod, port := strings.TrimSuffix(target, ":81"), uint32(80)
	if pod != target {
		port = 81
	}
	w := state.Workloads["Kubernetes//Pod/"+pod]
	if w == nil {
		return "no workload"
	}
	var names []string
	for _, name := range []string{"shop", "guest", "plaintext"} {
		c := access.Connection{Port: port}
		if name != "plaintext" {
			c.From = access.Identity{TrustDomain: r.TrustDomain(), Namespace: name, ServiceAccount: "x"}
		}
		if access.Decide(access.Applying(maps.Values(state.Policies), w), c).Allowed {
			names = append(names, name)
		}
	}
	return cmp.Or(strings.Join(names, " "), "nobody")
}

var inputCodes = []string{
	fact.CodeInvalidObject, fact.CodeUnreadableFile, fact.CodeUnknownField,
	fact.CodeMissingMeshConfig, fact.CodeRevisionTag, fact.CodeUnknownRevision,
}

const everyone = "shop guest plaintext"

// A want has the callers that reach each pod, and under "domain" the trust domain.
// Under "findings" are the codes about input, with "!" after those that are closed.
type want map[string]string

// expect waits until a new proxy is served what is wanted.
func (r testReplica) expect(w want) {
	r.t.Helper()
	xdstest.Eventually(r.t, r.Server.Ready)
	xdstest.Eventually(r.t, func() error {
		var codes []string
		for _, f := range r.Findings() {
			if slices.Contains(inputCodes, f.Code) {
				codes = append(codes, f.Code+map[bool]string{true: "!"}[f.Closed])
			}
		}
		slices.Sort(codes)
		p := xdstest.Connect(r.t, r.XDSAddr(), "")
		defer p.Close()
		got := want{}
		for key := range w {
			got[key] = r.admitted(p.State, key)
		}
		if w["domain"] != "" {
			got["domain"] = r.TrustDomain()
		}
		if delete(got, "findings"); len(codes) > 0 {
			got["findings"] = strings.Join(codes, " ")
		}
		if !maps.Equal(got, w) {
			return fmt.Errorf("got %q, want %q", got, w)
		}
		return nil
	})
}

// expectUnready waits for a reason, and checks that nothing has been computed.
func (r testReplica) expectUnready(reason string) {
	r.t.Helper()
	xdstest.Eventually(r.t, func() error {
		if err := r.Server.Ready(); err == nil || !strings.Contains(err.Error(), reason) {
			return fmt.Errorf("the replica's readiness is %v, want %q", err, reason) //nolint:errorlint // it may be nil
		}
		return nil
	})
	if domain := r.TrustDomain(); domain != "" {
		r.t.Fatalf("an unready replica has a state, in the trust domain %s", domain)
	}
}
