package ca

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"testing"
	"time"
)

func newCSR() string {
	der := must(x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))))
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}))
}

// BenchmarkIssue leaves out gRPC and authentication. istiod's roots are RSA, and ambit's ECDSA.
func BenchmarkIssue(b *testing.B) {
	for name, data := range map[string]map[string][]byte{
		"ECDSA root": must(newRoot()),
		"RSA root":   must(rootOf(must(rsa.GenerateKey(rand.Reader, 2048)))),
	} {
		b.Run(name, func(b *testing.B) {
			s, csr, id := must(parseSigner(data, true)), newCSR(), spiffe("cluster.local", "shop", "cart")
			b.ReportAllocs()
			for b.Loop() {
				must(s.issue(csr, id, time.Hour))
			}
		})
	}
}
