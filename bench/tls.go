package bench

import (
	"crypto/tls"
	"errors"
	"net"
	"os"
	"path/filepath"

	"k8s.io/client-go/util/cert"
)

// secure makes a serving certificate in dir. It returns the arguments with which
// ambit serves it, and the configuration with which clients trust it.
func secure(dir string) (args []string, client *tls.Config, err error) {
	crt, key, err := cert.GenerateSelfSignedCertKey("localhost", []net.IP{net.IPv4(127, 0, 0, 1)}, nil)
	if err != nil {
		return nil, nil, err
	}
	roots, err := cert.NewPoolFromBytes(crt)
	crtFile, keyFile := filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")
	return []string{"--tls-cert-file", crtFile, "--tls-key-file", keyFile},
		// ztunnel offers only TLS 1.3, and by default no post-quantum key exchange.
		&tls.Config{RootCAs: roots, ServerName: "localhost", NextProtos: []string{"h2"}, MinVersion: tls.VersionTLS13, CurvePreferences: []tls.CurveID{tls.X25519}},
		errors.Join(err, os.WriteFile(crtFile, crt, 0o600), os.WriteFile(keyFile, key, 0o600))
}
