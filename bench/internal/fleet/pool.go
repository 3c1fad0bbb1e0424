package fleet

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/structpb"
	securityapi "istio.io/api/security/v1alpha1"
	"k8s.io/client-go/util/cert"

	"github.com/ambit-mesh/ambit/bench/internal/plan"
	"github.com/ambit-mesh/ambit/internal/base/pause"
)

// How ztunnel asks for certificates.
const (
	fetchesAtOnce   = 8
	firstRetry      = 500 * time.Millisecond
	certificateLife = 24 * time.Hour
)

// A Pool is the ztunnels of some nodes as they ask for their pods' certificates.
// Each has a connection for that, and a token that the server has not seen.
type Pool struct {
	nodes []*poolNode
	host  string
	// served is the chain that the server presented.
	served atomic.Pointer[[]*x509.Certificate]

	mu       sync.Mutex
	refusals Traffic
}

type poolNode struct {
	name    string
	conn    *grpc.ClientConn
	headers metadata.MD
	fetches []*fetch
}

// A fetch is the request for one identity, and its latest answer.
type fetch struct {
	identity string
	key      *ecdsa.PublicKey
	request  *securityapi.IstioCertificateRequest
	chain    []string
}

// NewPool makes the keys and requests for the pods that the first nodes have after
// an event. It needs TLS, and does not connect yet. The caller must call Close.
func (f *Fleet) NewPool(nodes int, e plan.Event) (_ *Pool, err error) {
	p, config := &Pool{host: f.config.TLS.ServerName}, f.config.TLS.Clone()
	defer func() {
		if err != nil {
			p.Close()
		}
	}()
	config.VerifyConnection = func(state tls.ConnectionState) error {
		p.served.Store(&state.PeerCertificates)
		return nil
	}
	for i, name := range f.catalog.plan.Nodes[:min(nodes, len(f.catalog.plan.Nodes))] {
		n := &poolNode{name: name, headers: metadata.Pairs("authorization", "Bearer "+f.config.Token(ProxyAccount, name, 1), "clusterid", clusterID)}
		n.conn, err = grpc.NewClient("passthrough:///"+f.config.Addr, grpc.WithTransportCredentials(credentials.NewTLS(config)),
			grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) { return dial(ctx, addr, i) }),
			grpc.WithStaticStreamWindowSize(ownStreamWindow), grpc.WithStaticConnWindowSize(ownConnWindow))
		if err != nil {
			return nil, err
		}
		p.nodes = append(p.nodes, n)
		for _, identity := range f.catalog.plan.Identities(i, e) {
			next, err := newFetch(identity)
			if err != nil {
				return nil, err
			}
			n.fetches = append(n.fetches, next)
		}
	}
	return p, nil
}

func newFetch(identity *url.URL) (*fetch, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	csr, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{URIs: []*url.URL{identity}}, key)
	if err != nil {
		return nil, fmt.Errorf("cannot ask for %s: %w", identity, err)
	}
	return &fetch{identity: identity.String(), key: &key.PublicKey, request: &securityapi.IstioCertificateRequest{
		Csr:              string(pem.EncodeToMemory(&pem.Block{Type: cert.CertificateRequestBlockType, Bytes: csr})),
		ValidityDuration: int64(certificateLife.Seconds()),
		Metadata:         &structpb.Struct{Fields: map[string]*structpb.Value{"ImpersonatedIdentity": structpb.NewStringValue(identity.String())}},
	}}, nil
}

// Ask returns once every node has had an answer for each identity. It retries
// refusals, and so fails only if ctx ends.
func (p *Pool) Ask(ctx context.Context) error {
	var nodes errgroup.Group
	for _, n := range p.nodes {
		nodes.Go(func() error {
			var fetches errgroup.Group
			fetches.SetLimit(fetchesAtOnce)
			for _, f := range n.fetches {
				fetches.Go(func() error { return p.fetch(metadata.NewOutgoingContext(ctx, n.headers), n, f) })
			}
			return fetches.Wait()
		})
	}
	return nodes.Wait()
}

func (p *Pool) fetch(ctx context.Context, n *poolNode, f *fetch) error {
	for delay := firstRetry; ; delay = min(2*delay, maxDelay) {
		response, err := securityapi.NewIstioCertificateServiceClient(n.conn).CreateCertificate(ctx, f.request)
		if err == nil {
			f.chain = response.GetCertChain()
			return nil
		}
		if ctx.Err() == nil {
			p.mu.Lock()
			p.refusals.Retries, p.refusals.Cause = p.refusals.Retries+1, err.Error()
			p.mu.Unlock()
		}
		if !pause.For(ctx, delay) {
			return fmt.Errorf("node %q has no certificate for %s: %w", n.name, f.identity, err)
		}
	}
}

// Refusals counts the requests that failed, as retries.
func (p *Pool) Refusals() Traffic {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.refusals
}

// Verify checks what Ask was given, and returns the number of certificates.
func (p *Pool) Verify() (count int, err error) {
	var roots *x509.CertPool
	for _, n := range p.nodes {
		for _, f := range n.fetches {
			if roots, err = f.verify(); err != nil {
				return 0, fmt.Errorf("node %q was given a wrong certificate for %s: %w", n.name, f.identity, err)
			}
			count++
		}
	}
	if count > 0 {
		if err := verifyChain(*p.served.Load(), roots, p.host); err != nil {
			return 0, fmt.Errorf("the server's own certificate is not from its CA: %w", err)
		}
	}
	return count, nil
}

// verify returns the roots, which are the last item of the answer.
func (f *fetch) verify() (*x509.CertPool, error) {
	if len(f.chain) < 2 {
		return nil, errors.New("the answer lacks the certificate or the roots")
	}
	last := len(f.chain) - 1
	chain, err := cert.ParseCertsPEM([]byte(strings.Join(f.chain[:last], "\n")))
	if err != nil {
		return nil, err
	}
	roots, err := cert.NewPoolFromBytes([]byte(f.chain[last]))
	switch leaf := chain[0]; {
	case err != nil:
		return nil, err
	case !f.key.Equal(leaf.PublicKey):
		return nil, errors.New("it is for another key")
	case len(leaf.URIs) != 1 || leaf.URIs[0].String() != f.identity:
		return nil, fmt.Errorf("it is for %v", leaf.URIs)
	}
	return roots, verifyChain(chain, roots, "")
}

func verifyChain(chain []*x509.Certificate, roots *x509.CertPool, host string) error {
	intermediates := x509.NewCertPool()
	for _, c := range chain[1:] {
		intermediates.AddCert(c)
	}
	_, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: intermediates, DNSName: host})
	return err
}

// Close drops the connections.
func (p *Pool) Close() {
	for _, n := range p.nodes {
		n.conn.Close()
	}
}
