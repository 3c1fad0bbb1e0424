package ca

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"net/url"
	"strings"
	"testing"
	"time"
)

func TestALeafIsWhatTheLibraryWouldMake(t *testing.T) {
	keys := map[string]crypto.Signer{
		"RSA": must(rsa.GenerateKey(rand.Reader, 2048)), "Ed25519": ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)),
	}
	for _, curve := range []elliptic.Curve{elliptic.P256(), elliptic.P384(), elliptic.P521()} {
		keys[curve.Params().Name] = must(ecdsa.GenerateKey(curve, rand.Reader))
	}
	serials, now := map[string]bool{}, time.Now().In(time.FixedZone("east", 3600))
	for issuer, signingKey := range keys {
		template := &x509.Certificate{NotAfter: now.Add(time.Hour), KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true}
		template.Subject.CommonName = issuer
		s := must(parseSigner(map[string][]byte{
			keyCert: []byte(encodeDER(must(x509.CreateCertificate(rand.Reader, template, template, signingKey.Public(), signingKey)))),
			keyKey:  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(signingKey))}),
		}, true))
		for subject, key := range keys {
			// The longer life passes that of the root.
			for account, life := range map[string]time.Duration{"cart": time.Minute, strings.Repeat("é", 200): defaultLife} {
				id := spiffe("corp.test", "shop", account)
				got := must(x509.ParseCertificate(must(s.signWorkload(id, key.Public(), now, life))))
				want := must(s.sign(&x509.Certificate{SerialNumber: got.SerialNumber, URIs: []*url.URL{id}}, key.Public(), now, life))
				if err := got.CheckSignatureFrom(s.path[0]); err != nil || !bytes.Equal(got.RawTBSCertificate, want.RawTBSCertificate) {
					t.Errorf("%s signs for %s: %v\n got %x\nwant %x", issuer, subject, err, got.RawTBSCertificate, want.RawTBSCertificate)
				}
				if serial := got.SerialNumber; serials[serial.String()] || serial.BitLen() < 64 || serial.BitLen() > 159 {
					t.Errorf("the serial number %v is repeated or has a wrong size", serial)
				}
				serials[got.SerialNumber.String()] = true
			}
		}
		if _, err := s.signWorkload(spiffe("corp.test", "shop", "cart"), signingKey.Public(), now.Add(2*time.Hour), time.Hour); err == nil {
			t.Errorf("%s signs after it has expired", issuer)
		}
	}
}
