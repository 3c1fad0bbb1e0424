package ca

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"
)

// serving is the certificate that an authority has issued to itself.
type serving struct {
	mu      sync.Mutex
	cert    *tls.Certificate
	by      *signer
	renewAt time.Time
}

// Certificate returns a serving certificate with at least half of its life left.
func (a *Authority) Certificate() (*tls.Certificate, error) { return a.certificateAt(time.Now()) }

func (a *Authority) certificateAt(now time.Time) (*tls.Certificate, error) {
	c := &a.serving
	c.mu.Lock()
	defer c.mu.Unlock()
	s := a.signer.Load()
	if s == nil {
		return nil, errNoKey
	}
	if c.by == s && now.Before(c.renewAt) {
		return c.cert, nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	leaf, err := s.sign(servingTemplate(a.opts.Hosts), key.Public(), now, defaultLife)
	if err != nil {
		return nil, err
	}
	c.cert = &tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: key, Leaf: leaf}
	for _, cert := range s.intermediates() {
		c.cert.Certificate = append(c.cert.Certificate, cert.Raw)
	}
	c.by, c.renewAt = s, now.Add(leaf.NotAfter.Sub(now)/2)
	return c.cert, nil
}

func servingTemplate(hosts []string) *x509.Certificate {
	leaf := &x509.Certificate{}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			leaf.IPAddresses = append(leaf.IPAddresses, ip)
		} else {
			leaf.DNSNames = append(leaf.DNSNames, host)
		}
	}
	return leaf
}

// rereadAfter is how long what was read from files is used.
const rereadAfter = time.Second

// Files are a serving certificate and its key, which may be replaced at any time.
type Files struct {
	certFile, keyFile string
	log               *slog.Logger

	mu        sync.Mutex
	cert      *tls.Certificate
	readAt    time.Time
	lastError string
}

// OpenFiles reads a PEM certificate chain and its key.
func OpenFiles(certFile, keyFile string, log *slog.Logger) (f *Files, err error) {
	f = &Files{certFile: certFile, keyFile: keyFile, log: log, readAt: time.Now()}
	if f.cert, err = f.read(); err != nil {
		return nil, err
	}
	return f, nil
}

// Certificate returns the last good pair that the files held. It never fails.
func (f *Files) Certificate() (*tls.Certificate, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.readAt) < rereadAfter {
		return f.cert, nil
	}
	cert, err := f.read()
	if f.readAt = time.Now(); err == nil {
		if !cert.Leaf.Equal(f.cert.Leaf) {
			f.log.Info("loaded a new serving certificate", "expires", cert.Leaf.NotAfter)
		}
		f.cert, f.lastError = cert, ""
	} else if err.Error() != f.lastError {
		f.lastError = err.Error()
		f.log.Warn("keeping the old serving certificate", "error", err)
	}
	return f.cert, nil
}

func (f *Files) read() (*tls.Certificate, error) {
	chain, err := os.ReadFile(f.certFile)
	if err != nil {
		return nil, fmt.Errorf("cannot read the serving certificate: %w", err)
	}
	key, err := os.ReadFile(f.keyFile)
	if err != nil {
		return nil, fmt.Errorf("cannot read the serving key: %w", err)
	}
	// X509KeyPair would skip an intermediate that is half written.
	certs, err := parseCerts(chain)
	if err == nil {
		err = checkUsages(certs, x509.ExtKeyUsageServerAuth)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.certFile, err)
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", f.certFile, f.keyFile, err)
	}
	if time.Now().After(pair.Leaf.NotAfter) {
		return nil, fmt.Errorf("%s expired at %s", f.certFile, pair.Leaf.NotAfter.Format(time.RFC3339))
	}
	return &pair, nil
}
