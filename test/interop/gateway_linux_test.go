package interop

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"
)

const hbonePort = 15008

// A gateway stands in for an east-west gateway, which is an Envoy. It ends the outer HBONE
// tunnel, and passes the inner one, which it cannot read, to one pod whatever was asked for.
type gateway struct {
	*pod
	backend atomic.Pointer[pod]
	// last says who opened the latest outer tunnel, and to what.
	last atomic.Pointer[string]
}

// startGateway listens in a pod, with an identity of istio-system that the CA in a folder signs.
func startGateway(t *testing.T, in *pod, ca, account string, backend *pod) *gateway {
	signer, err := tls.LoadX509KeyPair(ca+"/ca-cert.pem", ca+"/ca-key.pem")
	must(t, err)
	roots, err := cert.NewPool(ca + "/root-cert.pem")
	must(t, err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	leaf, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		URIs:      []*url.URL{{Scheme: "spiffe", Host: "cluster.local", Path: "/ns/istio-system/sa/" + account}},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: signer.Leaf.NotAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, signer.Leaf, key.Public(), signer.PrivateKey)
	must(t, err)

	g := &gateway{pod: in}
	g.backend.Store(backend)
	server := &http.Server{Handler: g, ErrorLog: slog.NewLogLogger(slog.DiscardHandler, 0), TLSConfig: &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{leaf, signer.Certificate[0]}, PrivateKey: key}},
		ClientAuth:   tls.RequireAndVerifyClientCert, ClientCAs: roots,
	}}
	var listener net.Listener
	must(t, in.Do(func() (err error) {
		listener, err = net.Listen("tcp", netip.AddrPortFrom(in.IPs[0], hbonePort).String())
		return err
	}))
	go func() { _ = server.ServeTLS(listener, "", "") }() // until Close
	t.Cleanup(func() { server.Close() })
	return g
}

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	g.last.Store(new(r.TLS.PeerCertificates[0].URIs[0].String() + " to " + r.Host))
	var inner net.Conn
	err := g.Do(func() (err error) {
		inner, err = net.DialTimeout("tcp", netip.AddrPortFrom(g.backend.Load().IPs[0], hbonePort).String(), 5*time.Second)
		return err
	})
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	defer inner.Close()
	go func() {
		_, _ = io.Copy(inner, r.Body) // either end may close
		inner.Close()
	}()
	control := http.NewResponseController(w)
	for buffer := make([]byte, 16<<10); err == nil && control.Flush() == nil; {
		var n int
		n, err = inner.Read(buffer)
		_, _ = w.Write(buffer[:n]) // Flush reports a failure
	}
}
