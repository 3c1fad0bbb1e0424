package ca

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"os"
	"os/exec"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/keyutil"

	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
)

// An old root of istiod's has a key identifier that Go would no longer derive.
func TestLeavesVerifyUnderARootAndItsRenewal(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	check(err)
	now := time.Now()
	template := &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"one", "two"}, CommonName: "root"}, SubjectKeyId: []byte("an identifier"),
		NotBefore: now.Add(-70 * time.Hour), NotAfter: now.Add(30 * time.Hour), KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(err)
	keyText, err := keyutil.MarshalPrivateKeyToPEM(key)
	check(err)
	root := []byte(encode(&x509.Certificate{Raw: der}))
	old := &corev1.Secret{Data: map[string][]byte{keyCert: root, keyRoots: root, keyKey: keyText}}
	for hours, want := range map[time.Duration]bool{9: false, 11: true, 1000: true} {
		if next, err := renewed(old, now.Add(hours*time.Hour)); err != nil || (next != nil) != want {
			t.Errorf("after %d hours it is renewed: %v (%v), want %v", hours, next != nil, err, want)
		}
	}

	template.NotAfter = now.Add(time.Hour)
	der, err = x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(err)
	old.Data[keyCert] = []byte(encode(&x509.Certificate{Raw: der}))
	next, err := renewed(old, now)
	check(err)
	if string(next.Data[keyRoots]) != string(next.Data[keyCert]) {
		t.Errorf("%s is not the new root alone", keyRoots)
	}
	dir := t.TempDir()
	for name, secret := range map[string]*corev1.Secret{"old": old, "new": next} {
		s, err := parseSigner(secret.Data, true)
		check(err)
		leaf, err := s.sign(servingTemplate([]string{"leaf.test"}), key.Public(), now, time.Minute)
		check(err)
		check(os.WriteFile(dir+"/"+name+"-root", secret.Data[keyCert], 0o600))
		check(os.WriteFile(dir+"/"+name+"-leaf", []byte(encode(leaf)), 0o600))
	}
	for _, root := range []string{"/old-root", "/new-root"} {
		if out, err := exec.Command(kubetest.Binary(t, "openssl"), "verify", "-CAfile", dir+root, dir+"/old-leaf", dir+"/new-leaf").CombinedOutput(); err != nil {
			t.Errorf("under %s: %s", root, out)
		}
	}
}
