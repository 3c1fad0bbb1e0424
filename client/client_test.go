package client_test

import (
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/ambit-mesh/ambit/client"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
)

var addresses = []client.Type{client.Address}

func equal[T any](t *testing.T, what string, got T, want string) {
	t.Helper()
	if text := fmt.Sprint(got); text != want {
		t.Errorf("%s: got %s, want %s", what, text, want)
	}
}

func TestFollowsAndResumes(t *testing.T) {
	s := serve(t)
	c := run(t, client.Config{Server: s.addr, Node: "n1", Types: []client.Type{client.Enrollment, client.Authorization, client.Address}})
	p, first := s.accept(3)
	for i, want := range []client.Type{client.Address, client.Authorization, client.Enrollment} {
		equal(t, "type", first[i].GetTypeUrl(), string(want))
		equal(t, "names", first[i].GetResourceNamesSubscribe(), "[]")
		equal(t, "node", first[i].GetNode().GetMetadata().AsMap()["NODE_NAME"], "n1")
	}
	policy := wrap("ns/p", "", &security.Authorization{Name: "p"})
	p.push(client.Authorization, nil, policy)
	p.push(client.Address, nil, pod("a", "1", "x"), pod("b", "1", "x"))
	c.expect("+ns/p", "+a +b")
	equal(t, "synced with a type missing", c.Synced(), "false")
	p.push(client.Enrollment, nil, wrap("u", "1", &ambitv1.Enrollment{Mode: ambitv1.Enrollment_AMBIENT}))
	c.expect("+u", "sync")
	equal(t, "synced", c.Synced(), "true")
	equal(t, "mode", c.Resources(client.Enrollment)[0].Enrollment.GetMode(), "AMBIENT")

	equal(t, "answer to a foreign type", p.push("other", nil, pod("z", "1", "")), "")
	p.push(client.Address, []string{"b", "d"}, pod("a", "2", "y"), pod("c", "1", "x"), pod("d", "1", "x"))
	c.expect("+c ~a -b ?d")

	p.end <- status.Error(codes.Unavailable, "draining")
	c.expect("disconnect")
	if err := next(t, c.errs); errors.Is(err, client.ErrNotReady) || !strings.Contains(err.Error(), "draining") {
		t.Errorf("got %v", err)
	}
	equal(t, "synced while away", c.Synced(), "false")
	p, first = s.accept(3)
	equal(t, "addresses held", first[0].GetInitialResourceVersions(), "map[a:2 c:1]")
	equal(t, "policies held", first[1].GetInitialResourceVersions(), "map[ns/p:]")
	p.push(client.Authorization, nil, policy)
	p.push(client.Address, []string{"c"})
	p.push(client.Enrollment, nil)
	c.expect("", "-c", "", "sync")
}

func TestRejectsWhatDoesNotDecode(t *testing.T) {
	s := serve(t)
	c := run(t, client.Config{Server: s.addr, Types: addresses})
	p, _ := s.accept(1)
	nack := p.push(client.Address, nil, pod("a", "1", "x"), &discovery.Resource{Name: "bodiless"}, wrap("hollow", "1", &workload.Address{}))
	if !strings.Contains(nack, "bodiless") || !strings.Contains(nack, "hollow") {
		t.Errorf("NACK says %q", nack)
	}
	if p.push(client.Address, nil, &discovery.Resource{Name: "a", Version: "2", Resource: &anypb.Any{Value: []byte{0xff}}}) == "" {
		t.Error("garbage was ACKed")
	}
	p.push(client.Address, nil)
	c.expect("+a rejected", "rejected", "", "sync")
	kept, _ := c.Get(client.Address, "a")
	equal(t, "last good content", kept.Version+kept.Workload.GetNode(), "1x")
}

func TestOnDemand(t *testing.T) {
	s := serve(t)
	c := run(t, client.Config{Server: s.addr, Types: addresses, OnDemand: true})
	p, first := s.accept(1)
	equal(t, "no wildcard", append(first[0].GetResourceNamesSubscribe(), first[0].GetResourceNamesUnsubscribe()...), "[* *]")
	c.Subscribe("/10.0.0.1", "missing")
	equal(t, "lookup", next(t, p.requests).GetResourceNamesSubscribe(), "[/10.0.0.1 missing]")
	p.push(client.Address, []string{"missing"}, pod("a", "1", "x"))
	c.expect("+a ?missing", "sync")
	p.end <- nil
	_, first = s.accept(1)
	equal(t, "names on resume", first[0].GetResourceNamesSubscribe(), "[/10.0.0.1 missing]")
	equal(t, "versions on resume", first[0].GetInitialResourceVersions(), "map[a:1]")

	run(t, client.Config{Server: s.addr, Types: addresses, OnDemand: true}, "early")
	_, first = s.accept(1)
	equal(t, "names given before Run", first[0].GetResourceNamesSubscribe(), "[early]")
}

func TestNodeID(t *testing.T) {
	for _, tc := range []struct {
		config client.Config
		kind   string
	}{
		{client.Config{}, "ztunnel"},
		{client.Config{Types: addresses}, "sidecar"},
		{client.Config{Types: addresses, Ztunnel: true}, "ztunnel"},
	} {
		s := serve(t)
		tc.config.Server = s.addr
		run(t, tc.config)
		_, first := s.accept(1)
		node := first[0].GetNode()
		if parts := strings.Split(node.GetId(), "~"); len(parts) != 4 || parts[0] != tc.kind || net.ParseIP(parts[1]) == nil {
			t.Errorf("%+v: id is %q", tc.config, node.GetId())
		}
		equal(t, "node name", node.GetMetadata().AsMap()["NODE_NAME"], "<nil>")
	}
}

func TestFetchTakesALargeState(t *testing.T) {
	s := serve(t)
	fetched := make(chan []client.Resource, 1)
	go func() {
		resources, err := client.Fetch(t.Context(), client.Config{Server: s.addr, Types: addresses})
		if err != nil {
			t.Error(err)
		}
		fetched <- resources
	}()
	p, _ := s.accept(1)
	large := []*discovery.Resource{pod("b", "1", strings.Repeat("x", 8<<20)), pod("a", "1", "")}
	if err := p.ads.Send(&discovery.DeltaDiscoveryResponse{TypeUrl: string(client.Address), Nonce: "1", Resources: large}); err != nil {
		t.Fatal(err)
	}
	if got := next(t, fetched); len(got) != 2 || got[0].Name != "a" || len(got[1].Workload.GetNode()) != 8<<20 {
		t.Errorf("got %d resources, want a and then b, whole", len(got))
	}
}

func TestSaysWhyItCannotStart(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	listener.Close()
	if _, err := client.Fetch(t.Context(), client.Config{Server: listener.Addr().String()}); !errors.Is(err, client.ErrUnreachable) {
		t.Errorf("closed port: got %v", err)
	}

	s := serve(t)
	c := run(t, client.Config{Server: s.addr})
	p, _ := s.accept(0)
	p.end <- status.Error(codes.Unavailable, "waiting for Pods")
	if err := next(t, c.errs); !errors.Is(err, client.ErrNotReady) || !strings.Contains(err.Error(), "waiting for Pods") {
		t.Errorf("unready server: got %v", err)
	}
	p, _ = s.accept(0)
	p.end <- status.Error(codes.Unauthenticated, "no token")
	equal(t, "code", status.Code(next(t, c.errs)), "Unauthenticated")
}

func TestTLSAndToken(t *testing.T) {
	// httptest has a self-signed certificate for example.com and 127.0.0.1.
	source := httptest.NewTLSServer(nil)
	source.Close()
	s := serve(t, grpc.Creds(credentials.NewServerTLSFromCert(&source.TLS.Certificates[0])))
	dir := t.TempDir()
	write := func(name, content string) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	ca := write("ca", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: source.Certificate().Raw})))
	for want, config := range map[string]client.Config{
		"a TLS port needs a CA file": {},
		"certificate is valid for":   {CAFile: ca, ServerName: "other.test"},
		"holds no PEM certificate":   {CAFile: write("junk", "junk")},
		"reading the token file":     {CAFile: ca, TokenFile: filepath.Join(dir, "absent")},
		"does not hold one token":    {CAFile: ca, TokenFile: write("empty", "\n")},
	} {
		config.Server = s.addr
		if _, err := client.Fetch(t.Context(), config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}

	run(t, client.Config{Server: s.addr, CAFile: ca, ServerName: "example.com", TokenFile: write("token", "one\n")})
	for _, token := range []string{"one", "two"} {
		p, _ := s.accept(0)
		headers, _ := metadata.FromIncomingContext(p.ads.Context())
		equal(t, "headers", append(headers["authorization"], headers["clusterid"]...), "[Bearer "+token+" Kubernetes]")
		if token == "one" {
			write("token", "two")
			p.end <- nil
		}
	}
}

func TestBadConfig(t *testing.T) {
	for _, config := range []client.Config{
		{Server: "localhost"},
		{Server: "http://localhost:15010"},
		{Server: "localhost:70000"},
		{TokenFile: "token"},
		{ServerName: "name"},
		{Types: []client.Type{"other"}},
		{Types: []client.Type{client.Enrollment}, OnDemand: true},
		{Name: "a~b"},
	} {
		if _, err := client.New(config); err == nil {
			t.Errorf("%+v: no error", config)
		}
	}
}
