package ca

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/keyutil"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

func newSigner(t *testing.T) *signer {
	t.Helper()
	data, err := newRoot()
	if err != nil {
		t.Fatal(err)
	}
	s, err := parseSigner(data, true)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestTheServingCertificateIsRenewedAtHalfLife(t *testing.T) {
	a, s, start := New(nil, Options{Hosts: []string{"ambit.test"}}), newSigner(t), time.Now()
	a.signer.Store(s)
	at := func(after time.Duration) *x509.Certificate {
		cert, err := a.certificateAt(start.Add(after))
		if err == nil {
			_, err = cert.Leaf.Verify(x509.VerifyOptions{Roots: poolOf(s.roots), DNSName: "ambit.test", CurrentTime: start.Add(after)})
		}
		if err != nil {
			t.Fatal(err)
		}
		return cert.Leaf
	}
	if first := at(0); !first.Equal(at(11*time.Hour)) || first.Equal(at(13*time.Hour)) {
		t.Error("it must be kept for 12 hours, and no longer")
	}
	if _, err := a.certificateAt(s.expiry().Add(time.Second)); err == nil {
		t.Error("an expired CA signed")
	}
}

func TestMergeRoots(t *testing.T) {
	certs := map[rune]*x509.Certificate{'a': newSigner(t).roots[0], 'b': newSigner(t).roots[0], 'c': newSigner(t).roots[0]}
	of := func(letters string) (list []*x509.Certificate) {
		for _, letter := range letters {
			list = append(list, certs[letter])
		}
		return list
	}
	for _, c := range []struct {
		name, held                 string
		ours                       bool
		roots, previousRoots, want string // want is empty for an error
	}{
		{"empty", "", false, "a", "", "a"},
		{"istiod's, with our root", "ba", false, "a", "", "ba"},
		{"istiod's, lacking a new root", "ca", false, "ab", "", "cab"},
		{"another CA's", "b", false, "a", "", ""},
		{"another CA's, after a rotation", "b", false, "a", "c", ""},
		{"istiod's, with the root before a rotation", "b", false, "a", "b", "ba"},
		{"ours, dropping a retired root", "ab", true, "b", "", "b"},
		{"ours, with no root in common", "a", true, "b", "", "ab"},
	} {
		got, err := mergeRoots(encode(of(c.held)...), c.ours, of(c.roots), of(c.previousRoots))
		if got != encode(of(c.want)...) || (err != nil) != (c.want == "") {
			t.Errorf("%s: the bundle is not %q (error: %v)", c.name, c.want, err)
		}
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestSecretsAsPeopleHaveThem(t *testing.T) {
	keys := map[string]*ecdsa.PrivateKey{}
	issue := func(name string, parent *x509.Certificate, life time.Duration) *x509.Certificate {
		if keys[name] == nil {
			keys[name] = must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
		}
		c := &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(life), IsCA: true, BasicConstraintsValid: true}
		if parent == nil {
			parent = c
		}
		return must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, c, parent, keys[name].Public(), keys[parent.Subject.CommonName]))))
	}
	root, renewed := issue("root", nil, time.Hour), issue("root", nil, 99*time.Hour)
	middle := issue("middle", root, 9*time.Hour)
	own := issue("own", middle, 9*time.Hour)
	key := must(keyutil.MarshalPrivateKeyToPEM(keys["own"]))
	type certs = []*x509.Certificate
	for name, c := range map[string]struct{ chain, roots, want certs }{
		"the whole chain as the roots": {certs{own}, certs{own, middle, root}, certs{own, middle, root}},
		"an intermediate among them":   {certs{own, middle}, certs{middle, root}, certs{own, middle, root}},
		"only an intermediate":         {certs{own}, certs{middle}, certs{own, middle}},
		"a root and its renewal":       {certs{own, middle, root}, certs{root, renewed}, certs{own, middle, renewed}},
		"the renewal first":            {certs{own, middle}, certs{renewed, root}, certs{own, middle, renewed}},
	} {
		crlf := strings.ReplaceAll("subject=own\n"+encode(c.chain...), "\n", "\r\n")
		s, err := parseSigner(map[string][]byte{"tls.crt": []byte(crlf), "tls.key": key, "ca.crt": []byte(encode(c.roots...))}, false)
		if err != nil || !slices.EqualFunc(s.path, c.want, (*x509.Certificate).Equal) {
			t.Errorf("%s: the path is wrong (error: %v)", name, err)
		}
	}
	locked := pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: []byte{1}})
	if _, err := parseSigner(map[string][]byte{keyCert: []byte(encode(root)), keyKey: locked}, true); err == nil || !strings.Contains(err.Error(), "passphrase") {
		t.Errorf("an encrypted key: got %v", err)
	}
}

func TestReadySaysWhyItCannotSign(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, `{"kind": "Status", "status": "Failure", "code": 403, "message": "secrets is forbidden"}`, http.StatusForbidden)
	}))
	defer api.Close()
	a := New(must(kubeapi.New(&rest.Config{Host: api.URL})), Options{Namespace: "istio-system", Log: slog.New(slog.DiscardHandler)})
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- a.Run(ctx) }()
	xdstest.Eventually(t, func() error {
		if err := a.Ready(); !strings.Contains(err.Error(), "secrets is forbidden") {
			return err
		}
		return nil
	})
	cancel()
	if err := <-done; err != nil {
		t.Error(err)
	}

	a.signer.Store(&signer{path: []*x509.Certificate{{NotAfter: time.Now()}}})
	if err := a.Ready(); err == nil || !strings.Contains(err.Error(), "expired") {
		t.Errorf("with an expired chain: got %v", err)
	}
}
