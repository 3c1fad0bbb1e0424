package cli_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	rpcstatus "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/server"
	"github.com/ambit-mesh/ambit/watcher"
)

// manifest writes one object. meta and rest are the insides of YAML flow mappings.
func manifest(kind, path, meta, rest string) string {
	apiVersion := map[string]string{
		"AuthorizationPolicy": "security.istio.io/", "PeerAuthentication": "security.istio.io/",
		"Gateway": "gateway.networking.k8s.io/", "MutatingWebhookConfiguration": "admissionregistration.k8s.io/",
	}[kind] + "v1"
	name := "name: " + strings.Replace(path, "/", ", name: ", 1)
	if strings.Contains(path, "/") {
		name = "namespace" + strings.TrimPrefix(name, "name")
	}
	return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {%s, %s}, %s}\n", apiVersion, kind, name, meta, rest)
}

// podManifest writes a ready pod with the uid and service account of its own name.
func podManifest(path, node string, n int, meta string) string {
	_, name, _ := strings.Cut(path, "/")
	return manifest("Pod", path, "uid: "+name+", "+meta, fmt.Sprintf(`spec: {nodeName: %s, serviceAccountName: %s, containers: [{name: c, image: i}]},
  status: {phase: Running, podIP: 10.128.0.%d, conditions: [{type: Ready, status: "True"}]}`, node, name, n))
}

func denyManifest(path, app string, port int) string {
	return manifest("AuthorizationPolicy", path, "", fmt.Sprintf(`spec: {selector: {matchLabels: {app: %s}}, action: DENY, rules: [{to: [{operation: {ports: ["%d"]}}]}]}`, app, port))
}

var ambientShop = manifest("Namespace", "shop", "labels: {istio.io/dataplane-mode: ambient}", "")

// A fleet is some replicas that read one file.
type fleet struct {
	t        *testing.T
	file     string
	replicas []servetest.Replica
	// flag names them all.
	flag string
}

func startFleet(t *testing.T, replicas int, state string) *fleet {
	t.Helper()
	f := &fleet{t: t, file: saved(t, state)}
	for range replicas {
		f.grow()
	}
	return f
}

func (f *fleet) grow() {
	f.t.Helper()
	w, err := watcher.NewManifests(f.file, watcher.Options{Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		f.t.Fatal(err)
	}
	r := servetest.Start(f.t, w, replica.Config{Server: server.Options{StallTimeout: time.Hour}})
	f.replicas, f.flag = append(f.replicas, r), f.flag+" --server "+r.XDSAddr()
}

func saved(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "objects.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// write changes the file in place, which a replica reads once it has stopped changing.
func (f *fleet) write(state string) {
	f.t.Helper()
	if err := os.WriteFile(f.file, []byte(state), 0o600); err != nil {
		f.t.Fatal(err)
	}
}

// stuckProxy acknowledges its first state and nothing more.
func stuckProxy(t *testing.T, r servetest.Replica, node string) *xdstest.Proxy {
	t.Helper()
	p := xdstest.Connect(t, r.XDSAddr(), node)
	awaitSynced(t, r, node, cache.Address)
	return p
}

func awaitSynced(t *testing.T, r servetest.Replica, node string, first cache.Type) {
	t.Helper()
	xdstest.Eventually(t, func() error {
		for _, s := range r.Server.Streams() {
			if s.Node == node && s.Synced && s.Types[0] == first {
				return nil
			}
		}
		return fmt.Errorf("%s has not synced", node)
	})
}

// liveProxy answers every later response, with a NACK if it is given a reason.
func liveProxy(t *testing.T, r servetest.Replica, node, reason string) {
	t.Helper()
	p := stuckProxy(t, r, node)
	go func() {
		for resp, err := p.Recv(); err == nil; resp, err = p.Recv() {
			answer := &xdstest.Request{TypeUrl: resp.GetTypeUrl(), ResponseNonce: resp.GetNonce()}
			if reason != "" {
				answer.ErrorDetail = &rpcstatus.Status{Message: reason}
			}
			p.Send(answer)
		}
	}()
}

// fakeAgent returns the address at which it serves observed.
func fakeAgent(t *testing.T, observed *ambitv1.ObservedPods) string {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /pods", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, strings.Replace(protojson.Format(observed), "{", `{"fromANewerAgent": 1,`, 1))
	})
	s := httptest.NewServer(mux)
	t.Cleanup(s.Close)
	return s.Listener.Addr().String()
}

// hangsUp returns the address of a listener that closes each connection.
func hangsUp(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			conn.Close()
		}
	}()
	return l.Addr().String()
}

// says runs a command, and checks its status and that its output or errors have
// each text, whatever the spacing. A text that starts with ! must be absent.
func says(t *testing.T, line string, code int, texts ...string) *invocation {
	t.Helper()
	in := invoke(t, line)
	if err := in.said(code, texts...); err != nil {
		t.Errorf("ambit %s: %v", line, err)
	}
	t.Logf("$ ambit %s\n%s%s", line, &in.stdout, &in.stderr)
	return in
}

func (in *invocation) said(code int, texts ...string) error {
	if got := in.wait(); got != code {
		return fmt.Errorf("got status %d, want %d:\n%s%s", got, code, &in.stdout, &in.stderr)
	}
	all := strings.Join(strings.Fields(in.stdout.String()+in.stderr.String()), " ")
	for _, text := range texts {
		if absent, negated := strings.CutPrefix(text, "!"); strings.Contains(all, absent) == negated {
			return fmt.Errorf("want %q in:\n%s%s", text, &in.stdout, &in.stderr)
		}
	}
	return nil
}

func decoded[M proto.Message](t *testing.T, in *invocation, m M) M {
	t.Helper()
	if err := protojson.Unmarshal([]byte(in.stdout.String()), m); err != nil || !json.Valid([]byte(in.stdout.String())) {
		t.Fatalf("%v in:\n%s", err, &in.stdout)
	}
	return m
}

func TestQueriesThatAreWrongCalls(t *testing.T) {
	server := " --server " + hangsUp(t)
	for line, want := range map[string]string{
		"status a b" + server:                           "at most 1",
		"status --server nonsense":                      "HOST:PORT",
		"status --server=":                              "--server is empty",
		"status --agent nonsense" + server:              "--agent",
		"status --token-file f" + server:                "needs a CA file",
		"status --kubeconfig k" + server:                "kubeconfig",
		"status -o xml" + server:                        "must be one of",
		"explain pod" + server:                          "NAMESPACE/NAME",
		"explain secret shop/cart" + server:             "cannot be explained",
		"explain pod shop/cart -n other" + server:       "disagrees",
		"wait deployment shop/cart" + server:            "does not read the kind",
		"wait gateway.networking.istio.io a/b" + server: "does not read the kind",
		"wait ns shop/cart" + server:                    "has no namespace",
		"wait pod shop/a/b" + server:                    "not a valid name",
		"wait pod" + server:                             "NAMESPACE/NAME",
		"wait pod shop/a --timeout -1s" + server:        "not negative",
		"preview" + server:                              "-f FILE",
		"revisions now" + server:                        "unexpected argument",
	} {
		says(t, line, 2, want)
	}
}

func TestQueriesSayWhenNoServerAnswers(t *testing.T) {
	address := hangsUp(t)
	for _, line := range []string{"status", "explain pod a/b", "wait pod a/b", "preview -f " + saved(t, ambientShop), "revisions"} {
		says(t, line+" --server "+address, 1, "no ambit server answered", address)
	}
}
