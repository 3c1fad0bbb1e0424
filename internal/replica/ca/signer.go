package ca

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/util/keyutil"
)

// The keys of a Secret, in Istio's layout.
const (
	keyCert      = "ca-cert.pem"
	keyKey       = "ca-key.pem"
	keyChain     = "cert-chain.pem"
	keyRoots     = "root-cert.pem"
	keyCRL       = "ca-crl.pem"
	keyGenerated = "istio-generated"
)

// backdate allows for clocks that differ.
const backdate = 2 * time.Minute

// A signer is a CA certificate with its key. It never changes.
type signer struct {
	key crypto.Signer
	// path runs from the signing certificate to its root, which may be the same one.
	path  []*x509.Certificate
	roots []*x509.Certificate
	// chain is what follows the leaf in an answer: each intermediate, and then all roots.
	chain        []string
	leafTemplate func() (*leafTemplate, error)
}

// parseSigner reads the data of a Secret. In one that istiod generated, the
// signing certificate is the only root.
func parseSigner(data map[string][]byte, generated bool) (*signer, error) {
	cert, key, chain, roots := keyCert, keyKey, keyChain, keyRoots
	if _, ok := data["tls.crt"]; ok {
		cert, key, chain, roots = "tls.crt", "tls.key", "tls.crt", "ca.crt"
	} else if generated {
		chain, roots = keyCert, keyCert
	}
	var missing []string
	for _, name := range []string{cert, key, chain, roots} {
		// A root has no chain, so that key may be empty.
		if value, ok := data[name]; (!ok || len(value) == 0 && name != keyChain) && !slices.Contains(missing, name) {
			missing = append(missing, name)
		}
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("it lacks %s", strings.Join(missing, ", "))
	}
	certs := map[string][]*x509.Certificate{}
	for _, name := range []string{cert, chain, roots} {
		var err error
		if certs[name], err = parseCerts(data[name]); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	if bytes.Contains(data[key], []byte("ENCRYPTED PRIVATE KEY-")) || bytes.Contains(data[key], []byte("Proc-Type: 4,ENCRYPTED")) {
		return nil, fmt.Errorf("%s is encrypted; store it with no passphrase", key)
	}
	pair, err := tls.X509KeyPair(data[cert], data[key])
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", cert, key, err)
	}
	own := certs[cert][0]
	if !own.IsCA {
		return nil, fmt.Errorf("%s may not sign certificates: its basic constraints lack CA:TRUE", cert)
	} else if err := checkCertSign(own); err != nil {
		return nil, fmt.Errorf("%s may not sign certificates: %w", cert, err)
	}
	path, err := pathOf(own, slices.Concat(certs[cert], certs[chain]), certs[roots])
	if err != nil {
		return nil, fmt.Errorf("%s does not chain to %s: %w", cert, roots, cmp.Or(checkCertSign(slices.Concat(certs[chain], certs[roots])...), err))
	}
	s := &signer{key: pair.PrivateKey.(crypto.Signer), path: path, roots: certs[roots]}
	for _, cert := range s.intermediates() {
		s.chain = append(s.chain, encode(cert))
	}
	s.chain = append(s.chain, encode(s.roots...))
	s.leafTemplate = sync.OnceValues(s.newLeafTemplate)
	return s, nil
}

// pathOf returns the chain to a root that expires last. A bundle of roots may hold
// intermediates too, and the path goes on past those where it can, since a peer
// may trust only the real root.
func pathOf(own *x509.Certificate, chain, roots []*x509.Certificate) ([]*x509.Certificate, error) {
	selfIssued := slices.DeleteFunc(slices.Clone(roots), func(c *x509.Certificate) bool { return !bytes.Equal(c.RawIssuer, c.RawSubject) })
	opts := x509.VerifyOptions{Roots: poolOf(selfIssued), Intermediates: poolOf(slices.Concat(chain, roots)), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
	paths, err := own.Verify(opts)
	if err != nil {
		opts.Roots = poolOf(roots)
		if paths, err = own.Verify(opts); err != nil {
			return nil, err
		}
	}
	return slices.MaxFunc(paths, func(a, b []*x509.Certificate) int {
		return cmp.Or(expiryOf(a).Compare(expiryOf(b)), cmp.Compare(len(b), len(a)))
	}), nil
}

// parseCerts reads PEM certificates, and fails if any is cut short.
func parseCerts(text []byte) (certs []*x509.Certificate, err error) {
	blocks := 0
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if blocks++; block.Type == "CERTIFICATE" {
			cert, err := x509.ParseCertificate(block.Bytes)
			if err != nil {
				return nil, err
			}
			certs = append(certs, cert)
		}
	}
	if blocks != bytes.Count(text, []byte("-----BEGIN")) {
		return nil, errors.New("it has an incomplete PEM block")
	}
	if len(certs) == 0 && len(bytes.TrimSpace(text)) > 0 {
		return nil, errors.New("it has no PEM certificate")
	}
	return certs, nil
}

func poolOf(certs []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}

func encode(certs ...*x509.Certificate) string {
	var text strings.Builder
	for _, cert := range certs {
		text.WriteString(encodeDER(cert.Raw))
	}
	return text.String()
}

func encodeDER(der []byte) string {
	var text strings.Builder
	text.Grow(len(der)*3/2 + 64)
	_ = pem.Encode(&text, &pem.Block{Type: "CERTIFICATE", Bytes: der}) // into memory
	return text.String()
}

// newRoot returns the data of a Secret with a new root. istiod would make an RSA key,
// whose signatures cost some thirty times as much, and signs with either.
func newRoot() (map[string][]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	return rootOf(key)
}

// rootOf returns the data of a Secret with a root for a key, in istiod's layout.
func rootOf(key crypto.Signer) (map[string][]byte, error) {
	keyText, err := keyutil.MarshalPrivateKeyToPEM(key)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"cluster.local"}},
		NotBefore: now.Add(-backdate), NotAfter: now.Add(rootLife),
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign, IsCA: true, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	cert := []byte(encodeDER(der))
	return map[string][]byte{keyCert: cert, keyKey: keyText, keyRoots: cert, keyChain: {}, "key.pem": {}}, nil
}

func (s *signer) equal(other *signer) bool {
	return other != nil && slices.EqualFunc(s.path, other.path, (*x509.Certificate).Equal) &&
		slices.EqualFunc(s.roots, other.roots, (*x509.Certificate).Equal)
}

func (s *signer) intermediates() []*x509.Certificate { return s.path[:len(s.path)-1] }

// expiry is when the first certificate on the way to the root expires.
func (s *signer) expiry() time.Time { return expiryOf(s.path) }

func expiryOf(path []*x509.Certificate) time.Time {
	return slices.MinFunc(path, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter
}

func (s *signer) expired(now time.Time) error {
	if now.Before(s.expiry()) {
		return nil
	}
	return fmt.Errorf("the CA's certificate expired at %s", s.expiry().Format(time.RFC3339))
}

// validity returns the span of a certificate that is made now.
func (s *signer) validity(now time.Time, life time.Duration) (notBefore, notAfter time.Time) {
	return now.Add(-backdate), now.Add(min(life, s.expiry().Sub(now)))
}

// sign completes a leaf that has only its names, and signs it.
func (s *signer) sign(leaf *x509.Certificate, key crypto.PublicKey, now time.Time, life time.Duration) (*x509.Certificate, error) {
	if err := s.expired(now); err != nil {
		return nil, err
	}
	leaf.NotBefore, leaf.NotAfter = s.validity(now, life)
	leaf.KeyUsage = x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment
	leaf.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	leaf.BasicConstraintsValid = true
	der, err := x509.CreateCertificate(rand.Reader, leaf, s.path[0], key, s.key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// signWorkload returns, in DER, what sign would for a leaf with one identity.
func (s *signer) signWorkload(id *url.URL, key crypto.PublicKey, now time.Time, life time.Duration) ([]byte, error) {
	template, err := s.leafTemplate()
	if err = cmp.Or(s.expired(now), err); err != nil {
		return nil, err
	}
	notBefore, notAfter := s.validity(now, life)
	return template.sign(id, key, notBefore, notAfter)
}
