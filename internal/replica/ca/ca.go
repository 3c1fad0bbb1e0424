// Package ca is a certificate authority that can stand in for istiod's. It also
// provides ambit's serving certificate, from that authority or from files.
//
// Its key is in the Secrets that istiod uses, so either can take over from the
// other. It changes a Secret only to renew a generated root, and keeps its last
// good key whatever happens to them.
package ca

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/base/pause"
)

const (
	pluggedSecret   = "cacerts"
	generatedSecret = "istio-ca-secret"
	// warnBefore is how long before the signer's expiry the log says so.
	warnBefore = 30 * 24 * time.Hour
)

// Options configure an Authority.
type Options struct {
	// Namespace holds the Secrets.
	Namespace string
	// Publish has the namespaces that are given the roots, besides Namespace.
	Publish []string
	// RootsConfigMap is where they are given them. The default is DefaultRootsConfigMap.
	RootsConfigMap string
	// Maintain renews a generated root, and publishes the revocation list of a plugged-in CA.
	Maintain bool
	// TrustBundle publishes the roots in a ClusterTrustBundle too.
	TrustBundle bool
	// Hosts are the DNS names and IP addresses of the serving certificate.
	Hosts     []string
	ClusterID string
	Mesh      Mesh
	// MatchIstiod signs, as istiod does, with a chain that cannot serve the mesh.
	MatchIstiod bool
	// Interval is the time between two readings of the Secrets. The default is 10 s.
	Interval time.Duration
	Log      *slog.Logger
}

// A Mesh is what the authority must know of the cluster.
type Mesh interface {
	// TrustDomain returns "" until the cluster has been read.
	TrustDomain() string
	// NodeRuns takes the ID of a remote cluster, or "".
	NodeRuns(ctx context.Context, cluster, node, namespace, account string) bool
}

// An Authority signs certificates. Its methods are safe for concurrent use.
type Authority struct {
	api  *kubeapi.Client
	opts Options

	signer          atomic.Pointer[signer]
	failure         atomic.Pointer[error] // why there is no signer yet
	serving         serving
	issued, refused atomic.Uint64

	// These belong to Run.
	source        string              // the Secret that the signer is from
	previousRoots []*x509.Certificate // the roots before the latest rotation
	amended       map[string]bool     // the objects whose bundle has had the current roots added
	lastError     map[string]string   // the latest that was logged, by subject
	crl           *string             // the last good one, if it is to be published
	lockRecord    string              // what istiod's lock has said since lockSeen
	lockSeen      time.Time
}

// New returns an Authority that signs nothing until Run has found its key.
func New(api *kubeapi.Client, opts Options) *Authority {
	opts.Interval = cmp.Or(opts.Interval, 10*time.Second)
	opts.RootsConfigMap = cmp.Or(opts.RootsConfigMap, DefaultRootsConfigMap)
	return &Authority{api: api, opts: opts, amended: map[string]bool{}, lastError: map[string]string{}}
}

// A permanentError is one that a retry will not fix.
type permanentError struct{ error }

// Run loads the key, follows its Secret and publishes the roots until ctx ends.
// It retries errors of the API server, and fails only if the key material
// that it finds at the start cannot be used.
func (a *Authority) Run(ctx context.Context) error {
	for {
		err := a.load(ctx)
		s, wait := a.signer.Load(), a.opts.Interval
		if _, fatal := errors.AsType[permanentError](err); fatal && s == nil {
			return err
		}
		if s == nil {
			a.failure.Store(&err)
			wait = min(wait, time.Second)
		} else if err == nil { // roots that may be out of date are not published
			a.publishAll(ctx, s)
		}
		if !errors.Is(err, errNoTrustDomain) {
			a.logOnce(ctx, "cannot load the CA's key; the last good one, if any, stays in use", err)
		}
		if s != nil && time.Until(s.expiry()) < warnBefore {
			a.logOnce(ctx, "the CA's certificate needs renewing", fmt.Errorf("it expires at %s", s.expiry().Format(time.RFC3339)))
		}
		if !pause.For(ctx, wait) {
			return nil
		}
	}
}

// logOnce logs an error unless it is the same as the last on this subject.
func (a *Authority) logOnce(ctx context.Context, subject string, err error) {
	if err == nil {
		delete(a.lastError, subject)
	} else if ctx.Err() == nil && a.lastError[subject] != err.Error() {
		a.lastError[subject] = err.Error()
		a.opts.Log.Error(subject, "error", err)
	}
}

func (a *Authority) load(ctx context.Context) error {
	old := a.signer.Load()
	secret, err := a.find(ctx)
	if err == nil && secret == nil && old == nil {
		secret, err = a.create(ctx)
	} else if err == nil && secret != nil && a.opts.Maintain && isGenerated(secret) {
		secret, err = a.renewIfDue(ctx, secret)
	}
	if err != nil {
		return err
	}
	// A Secret that is being replaced is absent for a moment, which is no reason to change roots.
	if secret == nil || a.source == pluggedSecret && isGenerated(secret) && secret.Name != a.source {
		return fmt.Errorf("the Secret %s/%s is gone", a.opts.Namespace, a.source)
	}
	s, err := parseSigner(secret.Data, isGenerated(secret))
	if err == nil {
		domain := a.opts.Mesh.TrustDomain()
		if domain == "" && s.constrainsIdentities() {
			return errNoTrustDomain
		}
		if err = s.check(domain, a.opts.Hosts); a.opts.MatchIstiod && err != nil {
			a.logOnce(ctx, "the CA's certificates will be refused", fmt.Errorf("the Secret %s/%s: %w", a.opts.Namespace, secret.Name, err))
			err = nil
		}
	}
	if err != nil {
		return permanentError{fmt.Errorf("the Secret %s/%s cannot serve as a CA: %w", a.opts.Namespace, secret.Name, err)}
	}
	a.loadCRL(ctx, secret, s)
	if a.source = secret.Name; !s.equal(old) {
		if old != nil {
			a.previousRoots = old.roots
		}
		clear(a.amended)
		a.signer.Store(s)
		a.opts.Log.Info("loaded the CA", "secret", secret.Name, "subject", s.path[0].Subject.String(), "roots", len(s.roots), "expires", s.expiry())
	}
	return nil
}

func isGenerated(secret *corev1.Secret) bool {
	_, marked := secret.Data[keyGenerated]
	return marked || secret.Name == generatedSecret
}

// find returns the Secret that istiod would use, or nil if there is none.
func (a *Authority) find(ctx context.Context) (*corev1.Secret, error) {
	plugged, err := kubeapi.GetIfAny[corev1.Secret](ctx, a.api, kubeapi.Core(a.opts.Namespace, "secrets/"+pluggedSecret))
	if err != nil || plugged != nil && !isGenerated(plugged) {
		return plugged, err
	}
	generated, err := kubeapi.GetIfAny[corev1.Secret](ctx, a.api, kubeapi.Core(a.opts.Namespace, "secrets/"+generatedSecret))
	return cmp.Or(generated, plugged), err
}

// create makes the mesh's first root. Of replicas that race, the API server lets one win.
func (a *Authority) create(ctx context.Context) (*corev1.Secret, error) {
	published, err := kubeapi.GetIfAny[corev1.ConfigMap](ctx, a.api, kubeapi.Core(a.opts.Namespace, "configmaps/"+a.opts.RootsConfigMap))
	if err != nil {
		return nil, err
	}
	if published != nil && published.Data[keyRoots] != "" {
		if secret, err := a.find(ctx); secret != nil || err != nil { // another replica has just done both
			return secret, err
		}
		return nil, permanentError{fmt.Errorf("the ConfigMap %s/%s holds a root, but neither the Secret %s nor %s has its key; "+
			"restore the Secret, or delete the ConfigMap to start a mesh with a new root", a.opts.Namespace, a.opts.RootsConfigMap, pluggedSecret, generatedSecret)}
	}
	data, err := newRoot()
	if err != nil {
		return nil, err
	}
	secret, err := kubeapi.Create(ctx, a.api, kubeapi.Core(a.opts.Namespace, "secrets"),
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: generatedSecret}, Type: "istio.io/ca-root", Data: data})
	if apierrors.IsAlreadyExists(err) {
		return a.find(ctx)
	} else if err == nil {
		a.opts.Log.Info("created a new root", "secret", a.opts.Namespace+"/"+generatedSecret)
	}
	return secret, err
}

var (
	errNoKey         = errors.New("the CA's key has not been loaded yet")
	errNoTrustDomain = errors.New("its chain has name constraints, and the trust domain is not known yet")
)

// Ready returns nil while the authority can sign, and otherwise says why not.
func (a *Authority) Ready() error {
	if s := a.signer.Load(); s != nil {
		return s.expired(time.Now())
	}
	if why := a.failure.Load(); why != nil {
		return fmt.Errorf("%w: %w", errNoKey, *why)
	}
	return errNoKey
}

// Stats count the requests that reached the authority. The expiries are zero until
// it has a key, and the chain's takes the intermediates into account.
type Stats struct {
	Issued, Refused         uint64
	ChainExpiry, RootExpiry time.Time
}

// Stats returns zeros for a nil Authority.
func (a *Authority) Stats() (stats Stats) {
	if a == nil {
		return stats
	}
	if s := a.signer.Load(); s != nil {
		stats.ChainExpiry, stats.RootExpiry = s.expiry(), s.path[len(s.path)-1].NotAfter
	}
	stats.Issued, stats.Refused = a.issued.Load(), a.refused.Load()
	return stats
}
