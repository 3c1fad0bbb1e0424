package replica

import (
	"cmp"
	"crypto/tls"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/replica/auth"
	"github.com/ambit-mesh/ambit/internal/replica/ca"
	"github.com/ambit-mesh/ambit/internal/replica/controllers"
	"github.com/ambit-mesh/ambit/server"
)

// TLSConfig describes the port for callers that authenticate.
type TLSConfig struct {
	// Addr turns the port on.
	Addr string
	// CertFile and KeyFile hold the serving certificate, unless CA is set.
	CertFile, KeyFile string
	// CA makes the replica a certificate authority, which issues its own
	// certificate for Hosts and reads its Secret every CAInterval, if that is set.
	CA         bool
	Hosts      []string
	CAInterval time.Duration
	// RootsConfigMap is where the CA publishes its roots, if not in the usual place.
	RootsConfigMap string
	// TrustBundle has it publish them in a ClusterTrustBundle too.
	TrustBundle bool
	// Accounts gives the role of each "namespace/name" that gets in.
	Accounts  map[string]server.Role
	Audiences []string
}

// connect sets up the parts that talk to the API server, other than the watcher.
func (r *Replica) connect(config Config) (err error) {
	if config.TLS.Addr == "" && config.Balance.Group == "" && !config.Controllers {
		return nil
	}
	if r.api, err = kubeapi.New(config.Cluster); err != nil {
		return err
	}
	namespace, cluster := cmp.Or(config.Pushgen.SystemNamespace, "istio-system"), cmp.Or(config.Pushgen.ClusterID, "Kubernetes")
	r.balance = config.Balance
	r.balance.Owner, config.ControllerOptions.Owner = config.Owner, config.Owner
	r.balance.Namespace, r.balance.Unconfirmed, r.balance.Log = namespace, r.Watcher.Unconfirmed, r.log
	if config.Controllers {
		r.Controllers = controllers.New(r.api, controllersView{r}, namespace, config.ControllerOptions, r.log)
		if err := r.Watcher.WatchStatuses(r.Controllers); err != nil {
			return err
		}
	}

	t := config.TLS
	if t.Addr == "" {
		return nil
	}
	callers := auth.Options{Accounts: t.Accounts, Audiences: t.Audiences, ClusterID: cluster, Pod: r.Pod, Log: r.log}
	if r.auth = auth.New(r.api, callers); r.remotes != nil {
		r.remotes.authOptions = callers
	}
	if !t.CA {
		files, err := ca.OpenFiles(t.CertFile, t.KeyFile, r.log)
		if err != nil {
			return err
		}
		r.certificate = files.Certificate
		return nil
	}
	opts := ca.Options{Namespace: namespace, Hosts: t.Hosts, ClusterID: cluster, Mesh: r, Interval: t.CAInterval, RootsConfigMap: t.RootsConfigMap, Log: r.log}
	opts.MatchIstiod, opts.Maintain, opts.TrustBundle = config.Pushgen.MatchIstiod, config.Controllers, t.TrustBundle
	for account := range t.Accounts {
		namespace, _, _ := strings.Cut(account, "/")
		opts.Publish = append(opts.Publish, namespace)
	}
	r.CA = ca.New(r.api, opts)
	r.CA.Register(r.Server)
	r.certificate = r.CA.Certificate
	return nil
}

func (r *Replica) tlsListener() server.Listener {
	l := server.Listener{Listener: r.tls, Authenticate: r.auth.Call, TLS: r.tlsConfig()}
	if r.remotes != nil {
		l.Authenticate = r.remotes.authenticate
	}
	return l
}

func (r *Replica) tlsConfig() *tls.Config {
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return r.certificate() },
		// A resumed session would skip a certificate that has been replaced.
		SessionTicketsDisabled: true,
	}
}

// TLSAddr returns the address of the TLS port, or "" if that is off.
func (r *Replica) TLSAddr() string { return addrOf(r.tls) }

// ServingExpiry returns when the serving certificate expires, or zero if there is none.
func (r *Replica) ServingExpiry() time.Time {
	if r.certificate != nil {
		if cert, err := r.certificate(); err == nil {
			return cert.Leaf.NotAfter
		}
	}
	return time.Time{}
}

// AuthenticateReader checks that a request has the bearer token of a reader. With
// an error, whose text the client may be shown, it returns the HTTP status for it.
func (r *Replica) AuthenticateReader(req *http.Request) (int, error) {
	if r.auth == nil {
		return http.StatusForbidden, errors.New("this server has no readers: it needs --tls-addr and --reader-accounts")
	}
	return r.auth.Reader(req)
}
