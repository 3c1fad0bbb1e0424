package security_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/structpb"
	securityapi "istio.io/api/security/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

const (
	rootsPath = "configmaps/istio-ca-root-cert"
	webID     = "spiffe://corp.test/ns/shop/sa/web"
)

var withCA = replica.Config{TLS: replica.TLSConfig{CA: true}}

func (w world) forgetCA() {
	for _, path := range []string{"secrets/cacerts", "secrets/istio-ca-secret", rootsPath} {
		w.remove(system, path)
	}
	w.remove("ops", rootsPath)
}

func (w world) published(namespace string) string {
	if cm, err := kubeapi.Get[corev1.ConfigMap](w.t.Context(), w.admin, kubeapi.Core(namespace, rootsPath)); err == nil {
		return cm.Data["root-cert.pem"]
	}
	return ""
}

func (w world) awaitPublished(want string) {
	w.t.Helper()
	w.await("the roots are published", func() bool { return w.published(system) == want && w.published("ops") == want })
}

// startCA returns a replica whose clients trust what is published.
func (w world) startCA() member {
	r := w.start(withCA)
	w.await("a root is published", func() bool { return w.published(system) != "" })
	r.roots = w.file(w.published(system))
	return r
}

func newKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func pemOf(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func request(identity string) *securityapi.IstioCertificateRequest {
	csr := must(x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{DNSNames: []string{"ignored.test"}}, newKey()))
	req := &securityapi.IstioCertificateRequest{Csr: pemOf("CERTIFICATE REQUEST", csr)}
	if identity != "" {
		req.Metadata = must(structpb.NewStruct(map[string]any{"ImpersonatedIdentity": identity}))
	}
	return req
}

func (r member) ask(ctx context.Context, req *securityapi.IstioCertificateRequest) ([]string, error) {
	answer, err := securityapi.NewIstioCertificateServiceClient(r.w.dial(r.TLSAddr(), r.roots)).CreateCertificate(ctx, req)
	return answer.GetCertChain(), err
}

// leafOf checks a chain as a peer would, and returns its leaf.
func (w world) leafOf(chain []string, identity string) *x509.Certificate {
	w.t.Helper()
	leaf, last := must(cert.ParseCertsPEM([]byte(chain[0])))[0], len(chain)-1
	opts := x509.VerifyOptions{Roots: must(cert.NewPoolFromBytes([]byte(chain[last]))), Intermediates: x509.NewCertPool()}
	for _, text := range chain[1:last] {
		opts.Intermediates.AddCert(must(cert.ParseCertsPEM([]byte(text)))[0])
	}
	for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		opts.KeyUsages = []x509.ExtKeyUsage{usage}
		_, err := leaf.Verify(opts)
		w.check(err)
	}
	critical := slices.ContainsFunc(leaf.Extensions, func(e pkix.Extension) bool { return e.Id.String() == "2.5.29.17" && e.Critical })
	if len(leaf.URIs) != 1 || leaf.URIs[0].String() != identity || len(leaf.DNSNames) > 0 || !critical || leaf.IsCA || leaf.Subject.String() != "" {
		w.t.Errorf("the leaf for %s has the names %v %v (critical: %v) and the subject %q", identity, leaf.URIs, leaf.DNSNames, critical, leaf.Subject)
	}
	return leaf
}

func issuing(w world) {
	w.forgetCA()
	r := w.startCA()
	must(r.fetch(r.config(w.ztunnel, "node-1")))

	leaf := w.leafOf(must(r.ask(w.as(w.ztunnel), request(webID))), webID)
	if life := leaf.NotAfter.Sub(leaf.NotBefore); life != 24*time.Hour+2*time.Minute {
		w.t.Errorf("the leaf lasts %v", life)
	}
	w.leafOf(must(r.ask(w.as(w.ztunnel), request(""))), "spiffe://corp.test/ns/istio-system/sa/ztunnel")
	w.leafOf(must(r.ask(w.as(w.reader), request(""))), "spiffe://corp.test/ns/ops/sa/viewer")

	forever, forged := request(webID), request(webID)
	forever.ValidityDuration = math.MaxInt64
	block, _ := pem.Decode([]byte(forged.GetCsr()))
	block.Bytes[len(block.Bytes)-1]++
	forged.Csr = pemOf(block.Type, block.Bytes)
	noCluster := metadata.AppendToOutgoingContext(w.as(""), "authorization", "Bearer "+w.ztunnel)
	refusals := map[string]struct {
		ctx  context.Context
		req  *securityapi.IstioCertificateRequest
		code codes.Code
	}{
		"another node's identity": {w.as(w.ztunnel), request("spiffe://corp.test/ns/shop/sa/db"), codes.Unauthenticated},
		"another namespace's":     {w.as(w.ztunnel), request("spiffe://corp.test/ns/ops/sa/web"), codes.Unauthenticated},
		"another trust domain":    {w.as(w.ztunnel), request("spiffe://cluster.local/ns/shop/sa/web"), codes.Unauthenticated},
		"two identities":          {w.as(w.ztunnel), request(webID + ",spiffe://corp.test/ns/shop/sa/db"), codes.Unauthenticated},
		"an agent":                {w.as(w.agent), request(webID), codes.Unauthenticated},
		"a reader":                {w.as(w.reader), request(webID), codes.Unauthenticated},
		"no cluster id":           {noCluster, request(webID), codes.Unauthenticated},
		"too long a life":         {w.as(w.ztunnel), forever, codes.InvalidArgument},
		"a wrong signature":       {w.as(w.ztunnel), forged, codes.InvalidArgument},
		"too large":               {w.as(w.ztunnel), request(webID + strings.Repeat("x", 16<<10)), codes.InvalidArgument},
		"no CSR":                  {w.as(w.ztunnel), &securityapi.IstioCertificateRequest{}, codes.InvalidArgument},
	}
	for name, c := range refusals {
		_, err := r.ask(c.ctx, c.req)
		w.expect(name, err, c.code, "")
	}
	if r.CA.Stats().Issued != 3 || r.CA.Stats().Refused != uint64(len(refusals)) {
		w.t.Errorf("counted %d issued and %d refused", r.CA.Stats().Issued, r.CA.Stats().Refused)
	}
	if root, serving := time.Until(r.CA.Stats().RootExpiry), time.Until(r.ServingExpiry()); root < 9*365*24*time.Hour || serving < 12*time.Hour {
		w.t.Errorf("the root lasts %v and the serving certificate %v", root, serving)
	}

	_, err := r.ask(w.as(""), request(""))
	w.expect("no token", err, codes.Unauthenticated, "")
	plain := must(grpc.NewClient("passthrough:///"+r.XDSAddr(), grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer plain.Close()
	_, err = securityapi.NewIstioCertificateServiceClient(plain).CreateCertificate(w.as(w.ztunnel), request(""))
	w.expect("plaintext", err, codes.Unauthenticated, "TLS port")
}

func racingReplicas(w world) {
	w.forgetCA()
	_, config, log := w.prepare(withCA)
	var replicas []member
	for range 4 {
		replicas = append(replicas, member{servetest.Launch(w.t, w.watch(config.Cluster), config), w, log, ""})
	}
	for _, r := range replicas {
		xdstest.Eventually(w.t, r.Server.Ready)
	}
	secret := must(kubeapi.Get[corev1.Secret](w.t.Context(), w.admin, kubeapi.Core(system, "secrets/istio-ca-secret")))
	root := string(secret.Data["ca-cert.pem"])
	keys := strings.Join(slices.Sorted(maps.Keys(secret.Data)), " ")
	if secret.Type != "istio.io/ca-root" || keys != "ca-cert.pem ca-key.pem cert-chain.pem key.pem root-cert.pem" || string(secret.Data["root-cert.pem"]) != root {
		w.t.Errorf("the Secret has the type %q and the keys %q", secret.Type, keys)
	}
	w.awaitPublished(root)

	// Losing the Secret makes no new root, in a running replica or a new one.
	w.remove(system, "secrets/istio-ca-secret")
	xdstest.Eventually(w.t, func() error { return log.has("is gone") })
	w.failsToStart("restore the Secret")
	for _, r := range replicas {
		r.roots = w.file(root)
		if chain := must(r.ask(w.as(w.ztunnel), request(webID))); len(chain) != 2 || chain[1] != root {
			w.t.Errorf("a replica has another root: %q", chain[1:])
		}
	}
}

func (w world) failsToStart(words string) {
	w.t.Helper()
	source, config, _ := w.prepare(withCA)
	if err := must(replica.Listen(source, config)).Run(w.as("")); err == nil || !strings.Contains(err.Error(), words) {
		w.t.Errorf("the replica ended with %v, want %q", err, words)
	}
}

// An issuer is a CA certificate of the test's own.
type issuer struct {
	cert      *x509.Certificate
	key       *ecdsa.PrivateKey
	pem, pkcs string
}

func newIssuer(name string, parent *issuer, life time.Duration) *issuer {
	i := &issuer{key: newKey(), cert: &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(life),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}}
	if parent == nil {
		parent = i
	}
	i.cert = must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, i.cert, parent.cert, i.key.Public(), parent.key))))
	i.pem, i.pkcs = pemOf("CERTIFICATE", i.cert.Raw), string(must(keyutil.MarshalPrivateKeyToPEM(i.key)))
	return i
}

func (w world) plugIn(data map[string]string) {
	w.remove(system, "secrets/cacerts")
	must(kubeapi.Create(w.t.Context(), w.admin, kubeapi.Core(system, "secrets"),
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "cacerts"}, StringData: data}))
}

func operatorsCA(w world) {
	w.forgetCA()
	root, nextRoot := newIssuer("root", nil, 99*time.Hour), newIssuer("next root", nil, 99*time.Hour)
	middle := newIssuer("middle", root, 5*time.Hour)
	signer, next := newIssuer("signer", middle, 9*time.Hour), newIssuer("next", nextRoot, 9*time.Hour)

	w.plugIn(map[string]string{"ca-cert.pem": signer.pem, "ca-key.pem": signer.pkcs})
	w.failsToStart("lacks cert-chain.pem, root-cert.pem")
	w.plugIn(map[string]string{"tls.crt": next.pem, "tls.key": next.pkcs, "ca.crt": root.pem})
	w.failsToStart("does not chain")

	w.plugIn(map[string]string{"ca-cert.pem": signer.pem, "ca-key.pem": signer.pkcs, "cert-chain.pem": signer.pem + middle.pem + root.pem, "root-cert.pem": root.pem})
	r := w.startCA()
	_, drops := w.follow(r.config(w.ztunnel, "node-1"))
	chain := must(r.ask(w.as(w.ztunnel), request(webID)))
	if !slices.Equal(chain[1:], []string{signer.pem, middle.pem, root.pem}) || w.leafOf(chain, webID).NotAfter.After(middle.cert.NotAfter) {
		w.t.Errorf("the chain is wrong, or outlasts an intermediate: %q", chain)
	}

	w.plugIn(map[string]string{"tls.crt": next.pem, "tls.key": signer.pkcs, "ca.crt": nextRoot.pem})
	xdstest.Eventually(w.t, func() error { return r.log.has("does not match") })
	must(r.ask(w.as(w.ztunnel), request(webID)))

	for _, roots := range []string{root.pem + nextRoot.pem, nextRoot.pem} {
		w.plugIn(map[string]string{"tls.crt": next.pem, "tls.key": next.pkcs, "ca.crt": roots})
		w.awaitPublished(roots)
		r.roots = w.file(nextRoot.pem)
		if chain := must(r.ask(w.as(w.ztunnel), request(webID))); !slices.Equal(chain[1:], []string{next.pem, roots}) {
			w.t.Errorf("after a rotation the chain is %q", chain[1:])
		}
	}
	if drops.Load() > 0 {
		w.t.Error("the rotation dropped a stream")
	}
}

func anotherRoot(w world) {
	w.forgetCA()
	ours, theirs := newIssuer("ours", nil, time.Hour), newIssuer("theirs", nil, time.Hour)
	w.plugIn(map[string]string{"tls.crt": ours.pem, "tls.key": ours.pkcs, "ca.crt": ours.pem})
	bundles := map[string]string{system: theirs.pem + ours.pem, "ops": theirs.pem}
	for namespace, bundle := range bundles {
		must(kubeapi.Create(w.t.Context(), w.admin, kubeapi.Core(namespace, "configmaps"),
			&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "istio-ca-root-cert"}, Data: map[string]string{"root-cert.pem": bundle}}))
	}
	r := w.start(withCA)
	xdstest.Eventually(w.t, func() error { return r.log.has("root of another CA") }) // ops comes last
	for namespace, bundle := range bundles {
		if w.published(namespace) != bundle {
			w.t.Errorf("the bundle in %s was changed", namespace)
		}
	}
}
