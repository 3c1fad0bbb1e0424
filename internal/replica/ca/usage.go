package ca

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"
)

// checkUsages reports a certificate that lists extended key usages, and not these.
// Go takes anyExtendedKeyUsage for all of them, but OpenSSL does not.
func checkUsages(chain []*x509.Certificate, usages ...x509.ExtKeyUsage) error {
	for _, cert := range chain {
		var missing []string
		for _, usage := range usages {
			if len(cert.ExtKeyUsage)+len(cert.UnknownExtKeyUsage) > 0 && !slices.Contains(cert.ExtKeyUsage, usage) {
				missing = append(missing, usage.String())
			}
		}
		if len(missing) > 0 {
			return fmt.Errorf("the certificate %q lacks the extended key usage %s", cert.Subject, strings.Join(missing, " and "))
		}
	}
	return nil
}

// checkCertSign reports a certificate that may not sign others.
func checkCertSign(chain ...*x509.Certificate) error {
	for _, cert := range chain {
		if cert.KeyUsage != 0 && cert.KeyUsage&x509.KeyUsageCertSign == 0 {
			return fmt.Errorf("the certificate %q lacks the key usage keyCertSign", cert.Subject)
		}
	}
	return nil
}

// constrainsIdentities reports whether check needs the trust domain.
func (s *signer) constrainsIdentities() bool {
	return slices.ContainsFunc(s.path, func(c *x509.Certificate) bool { return len(c.PermittedURIDomains)+len(c.ExcludedURIDomains) > 0 })
}

// check reports why peers would refuse what s signs: a workload's certificate, which
// serves as both client and server, or ambit's own for these hosts.
func (s *signer) check(trustDomain string, hosts []string) error {
	if err := checkUsages(s.path, x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth); err != nil {
		return fmt.Errorf("%w, which every workload's certificate needs", err)
	}
	for below, cert := range s.path {
		if (cert.MaxPathLen > 0 || cert.MaxPathLenZero) && below > cert.MaxPathLen {
			return fmt.Errorf("the certificate %q limits the path length to %d, and the chain needs %d", cert.Subject, cert.MaxPathLen, below)
		}
	}
	if err := s.verify(servingTemplate(hosts)); err != nil {
		return fmt.Errorf("a certificate for the hosts %v would be refused: %w", hosts, err)
	}
	if !s.constrainsIdentities() {
		return nil
	}
	if err := s.verify(&x509.Certificate{URIs: []*url.URL{spiffe(trustDomain, "default", "default")}}); err != nil {
		return fmt.Errorf("a certificate in the trust domain %s would be refused: %w", trustDomain, err)
	}
	return nil
}

// verify signs a certificate that is never given out, and judges it as a peer would.
func (s *signer) verify(template *x509.Certificate) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	leaf, err := s.sign(template, key.Public(), time.Now(), time.Minute)
	if err != nil {
		return err
	}
	_, err = leaf.Verify(x509.VerifyOptions{Roots: poolOf(s.path[len(s.path)-1:]), Intermediates: poolOf(s.intermediates())})
	return err
}
