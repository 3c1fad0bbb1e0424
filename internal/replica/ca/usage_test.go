package ca

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/keyutil"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
)

// chainSecret returns the data of cacerts for the chain root, middle, own, with one of them edited.
func chainSecret(edited string, edit func(*x509.Certificate)) map[string][]byte {
	var chain []*x509.Certificate
	var parentKey *ecdsa.PrivateKey
	for _, name := range []string{"root", "middle", "own"} {
		key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
		c := &x509.Certificate{
			Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().AddDate(1, 0, 0),
			IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		}
		if name == edited {
			edit(c)
		}
		parent := c
		if name == "root" {
			parentKey = key
		} else {
			parent = chain[0]
		}
		c = must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, c, parent, key.Public(), parentKey))))
		chain, parentKey = append([]*x509.Certificate{c}, chain...), key
	}
	return map[string][]byte{
		keyCert: []byte(encode(chain[0])), keyKey: must(keyutil.MarshalPrivateKeyToPEM(parentKey)),
		keyChain: []byte(encode(chain...)), keyRoots: []byte(encode(chain[2])),
	}
}

type fixedMesh struct {
	Mesh
	domain string
}

func (m fixedMesh) TrustDomain() string { return m.domain }

// pluggedIn returns an authority whose cacerts holds whatever data does, and its log.
func pluggedIn(t *testing.T, data *atomic.Value) (*Authority, *bytes.Buffer) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		_ = json.NewEncoder(w).Encode(corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: path.Base(req.URL.Path)}, Data: data.Load().(map[string][]byte)})
	}))
	t.Cleanup(api.Close)
	var log bytes.Buffer
	return New(must(kubeapi.New(&rest.Config{Host: api.URL})), Options{
		Namespace: "mesh", Hosts: []string{"ambit.mesh.svc", "192.0.2.1"}, Mesh: fixedMesh{domain: "corp.example"},
		Log: slog.New(slog.NewTextHandler(&log, nil)),
	}), &log
}

func usages(list ...x509.ExtKeyUsage) func(*x509.Certificate) {
	return func(c *x509.Certificate) { c.ExtKeyUsage = list }
}

func TestAChainThatCannotServeTheMeshIsRefused(t *testing.T) {
	const server, client = x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth
	type cert = x509.Certificate
	_, documentation, _ := net.ParseCIDR("192.0.2.0/24")
	for name, c := range map[string]struct {
		edited string
		edit   func(*cert)
		want   string // in the error; empty if the chain is good
	}{
		"both usages":              {"own", usages(client, server, x509.ExtKeyUsageCodeSigning), ""},
		"servers only":             {"own", usages(server), `"CN=own" lacks the extended key usage clientAuth`},
		"clients only, higher up":  {"middle", usages(client), `"CN=middle" lacks the extended key usage serverAuth`},
		"a root for servers":       {"root", usages(server), `"CN=root" lacks the extended key usage clientAuth`},
		"any usage":                {"own", usages(x509.ExtKeyUsageAny), "serverAuth and clientAuth"},
		"no signing":               {"own", func(c *cert) { c.KeyUsage = x509.KeyUsageCRLSign }, "keyCertSign"},
		"no signing, higher up":    {"middle", func(c *cert) { c.KeyUsage = x509.KeyUsageCRLSign }, `"CN=middle" lacks the key usage keyCertSign`},
		"the last CA of its path":  {"own", func(c *cert) { c.MaxPathLenZero = true }, ""},
		"a path just long enough":  {"root", func(c *cert) { c.MaxPathLen = 2 }, ""},
		"a path one too short":     {"root", func(c *cert) { c.MaxPathLen = 1 }, "path length"},
		"no CA below the middle":   {"middle", func(c *cert) { c.MaxPathLenZero = true }, "path length"},
		"our trust domain":         {"middle", func(c *cert) { c.PermittedURIDomains = []string{"corp.example"} }, ""},
		"another trust domain":     {"middle", func(c *cert) { c.PermittedURIDomains = []string{"cluster.local"} }, "trust domain corp.example"},
		"an excluded trust domain": {"root", func(c *cert) { c.ExcludedURIDomains = []string{"corp.example"} }, "trust domain corp.example"},
		"our hosts":                {"own", func(c *cert) { c.PermittedDNSDomains = []string{"svc"} }, ""},
		"other hosts":              {"own", func(c *cert) { c.PermittedDNSDomains = []string{"corp.example"} }, "ambit.mesh.svc"},
		"an excluded address":      {"middle", func(c *cert) { c.ExcludedIPRanges = []*net.IPNet{documentation} }, "192.0.2.1"},
	} {
		t.Run(name, func(t *testing.T) {
			var data atomic.Value
			secret := chainSecret(c.edited, c.edit)
			data.Store(secret)
			a, _ := pluggedIn(t, &data)
			if c.want == "" {
				if err := errors.Join(a.load(t.Context()), a.Ready()); err != nil {
					t.Fatal(err)
				}
				return
			}
			wantRefusal := func(when string, err error) {
				t.Helper()
				if _, fatal := errors.AsType[permanentError](err); !fatal || !strings.Contains(err.Error(), "mesh/cacerts") || !strings.Contains(err.Error(), c.want) {
					t.Fatalf("%s: got %v, want an error with the Secret's name and %q", when, err, c.want)
				}
			}
			wantRefusal("at the start", a.load(t.Context()))
			data.Store(chainSecret("", nil))
			if err := a.load(t.Context()); err != nil {
				t.Fatal(err)
			}
			good := a.signer.Load()
			data.Store(secret)
			if wantRefusal("on a rotation", a.load(t.Context())); a.signer.Load() != good {
				t.Error("the last good signer was replaced")
			}
		})
	}
}

func TestAConstrainedChainWaitsForTheTrustDomain(t *testing.T) {
	var data atomic.Value
	data.Store(chainSecret("own", func(c *x509.Certificate) { c.PermittedURIDomains = []string{"corp.example"} }))
	a, _ := pluggedIn(t, &data)
	known := a.opts.Mesh
	a.opts.Mesh = fixedMesh{}
	if err := a.load(t.Context()); !errors.Is(err, errNoTrustDomain) || a.Ready() == nil {
		t.Fatalf("with no trust domain: got %v, and Ready() = %v", err, a.Ready())
	}
	a.opts.Mesh = known
	if err := errors.Join(a.load(t.Context()), a.Ready()); err != nil {
		t.Error(err)
	}
}

func TestMatchingIstiodSignsWithSuchAChainAndLogsIt(t *testing.T) {
	var data atomic.Value
	data.Store(chainSecret("own", usages(x509.ExtKeyUsageServerAuth)))
	a, log := pluggedIn(t, &data)
	a.opts.MatchIstiod = true
	if err := errors.Join(a.load(t.Context()), a.Ready()); err != nil || !strings.Contains(log.String(), "clientAuth") {
		t.Errorf("got %v and the log %q", err, log)
	}
}

func TestAnIgnoredRevocationListIsReportedOnce(t *testing.T) {
	var data atomic.Value
	a, log := pluggedIn(t, &data)
	for i, want := range []int{0, 1, 1} {
		secret := chainSecret("", nil)
		secret[keyCRL] = bytes.Repeat([]byte("list"), i)
		data.Store(secret)
		if err := a.load(t.Context()); err != nil || strings.Count(log.String(), "ca-crl.pem in the Secret mesh/cacerts") != want {
			t.Fatalf("load %d: got %v and the log %q, want %d reports", i, err, log, want)
		}
	}
}

func TestServingFilesNeedServerAuth(t *testing.T) {
	secret, dir := chainSecret("middle", usages(x509.ExtKeyUsageClientAuth)), t.TempDir()
	if err := errors.Join(os.WriteFile(dir+"/tls.crt", secret[keyChain], 0o600), os.WriteFile(dir+"/tls.key", secret[keyKey], 0o600)); err != nil {
		t.Fatal(err)
	}
	if _, err := OpenFiles(dir+"/tls.crt", dir+"/tls.key", nil); err == nil || !strings.Contains(err.Error(), "serverAuth") {
		t.Errorf("got %v, want an error about serverAuth", err)
	}
}
