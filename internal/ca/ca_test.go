package ca

import (
	"crypto/x509"
	"testing"
	"time"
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
		name, held          string
		ours                bool
		roots, former, want string // want is empty for an error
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
		got, err := mergeRoots(encode(of(c.held)...), c.ours, of(c.roots), of(c.former))
		if got != encode(of(c.want)...) || (err != nil) != (c.want == "") {
			t.Errorf("%s: the bundle is not %q (error: %v)", c.name, c.want, err)
		}
	}
}
