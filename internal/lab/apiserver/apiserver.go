// Package apiserver runs a real etcd and kube-apiserver on loopback, for tests
// and benchmarks.
//
// There is no controller manager, scheduler or kubelet, so objects stay as they
// are written. Nothing is flushed to disk, and nothing outlives Close.
package apiserver

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/ambit-mesh/ambit/internal/lab/child"
)

// A Server is an etcd and a kube-apiserver, with RBAC on. The methods that stop or
// start a program must not run at the same time as one another; the others may.
type Server struct {
	cluster           *ClusterOptions
	dir               string
	etcdBin, apiBin   string
	etcdAddr, apiAddr string
	peerAddr          string
	etcd, api         *child.Process

	config  *rest.Config
	rest    *rest.RESTClient
	dynamic *dynamic.DynamicClient

	resources sync.Map // schema.GroupVersionKind to Resource
	versions  sync.Map // Name to the resource version last written
}

// Start returns a Server that is ready. The error wraps ErrNotInstalled if a
// program is missing. ctx bounds only the start.
func Start(ctx context.Context) (*Server, error) { return StartForCluster(ctx, nil) }

// ClusterOptions make a Server the API server of a cluster with real nodes.
type ClusterOptions struct {
	// Addr is where nodes and pods reach it, in place of loopback.
	Addr netip.AddrPort
	// Flags are added to kube-apiserver's.
	Flags []string
}

// ServiceIP is the address of the Service default/kubernetes.
const ServiceIP = "10.96.0.1"

// StartForCluster is Start with options, which may be nil.
func StartForCluster(ctx context.Context, cluster *ClusterOptions) (*Server, error) {
	etcd, err := Find("etcd")
	if err != nil {
		return nil, err
	}
	api, err := Find("kube-apiserver")
	if err != nil {
		return nil, err
	}
	for attempt := 1; ; attempt++ {
		s := &Server{cluster: cluster, etcdBin: etcd, apiBin: api}
		err := s.start(ctx)
		if err == nil {
			return s, nil
		}
		s.Close()
		// Another process can take a port between our choosing and our binding it.
		if attempt == 3 || !strings.Contains(err.Error(), "address already in use") {
			return nil, err
		}
	}
}

func (s *Server) start(ctx context.Context) (err error) {
	if s.dir, err = os.MkdirTemp("", "ambit-apiserver-"); err != nil {
		return err
	}
	addrs, err := child.FreeAddrs(3)
	if err != nil {
		return err
	}
	s.etcdAddr, s.apiAddr, s.peerAddr = addrs[0], addrs[1], addrs[2]
	if s.cluster != nil {
		s.apiAddr = s.cluster.Addr.String()
	}
	if err := s.makeCredentials(); err != nil {
		return err
	}
	if err := s.startEtcd(ctx); err != nil {
		return err
	}
	return s.Resume(ctx)
}

func launch(bin, log string, args ...string) (*child.Process, error) {
	cmd := exec.Command(bin, args...)
	// The environment is our own: etcd would read ETCD_* as flags. Collecting
	// garbage less often saves much of the start's CPU time.
	cmd.Env = []string{"GOGC=200", "ETCD_UNSUPPORTED_ARCH=" + runtime.GOARCH}
	return child.Start(cmd, log)
}

func (s *Server) path(name string) string { return filepath.Join(s.dir, name) }

func (s *Server) makeCredentials() error {
	ips := []net.IP{net.IPv4(127, 0, 0, 1), net.ParseIP(ServiceIP)}
	if s.cluster != nil {
		ips = append(ips, s.cluster.Addr.Addr().AsSlice())
	}
	crt, key, err := cert.GenerateSelfSignedCertKey("localhost", ips, []string{"kubernetes.default.svc"})
	if err != nil {
		return err
	}
	signer, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	token := rand.Text()
	for name, content := range map[string][]byte{
		"tls.crt": crt, "tls.key": key, "signer.key": signer,
		"tokens.csv": []byte(token + ",admin,admin,system:masters\n"),
	} {
		if err := os.WriteFile(s.path(name), content, 0o600); err != nil {
			return err
		}
	}
	s.config = &rest.Config{
		Host:            "https://" + s.apiAddr,
		BearerToken:     token,
		TLSClientConfig: rest.TLSClientConfig{CAData: crt},
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
	}
	config := dynamic.ConfigFor(s.config)
	config.GroupVersion = &schema.GroupVersion{}
	if s.rest, err = rest.RESTClientFor(config); err != nil {
		return err
	}
	s.dynamic = dynamic.New(s.rest)
	return WriteKubeconfig(s.Kubeconfig(), s.config)
}

// Config returns a new copy of an administrator's configuration, without a rate limit.
func (s *Server) Config() *rest.Config { return rest.CopyConfig(s.config) }

// Kubeconfig returns the path of an administrator's kubeconfig file.
func (s *Server) Kubeconfig() string { return s.path("kubeconfig") }

// Dynamic returns an administrator's client.
func (s *Server) Dynamic() dynamic.Interface { return s.dynamic }

// Stop kills the API server, as a crash would. etcd keeps running.
func (s *Server) Stop() {
	s.api.Stop()
	s.api = nil
}

// Resume starts a stopped API server on its old address, and waits until it is ready.
func (s *Server) Resume(ctx context.Context) (err error) {
	if s.api != nil {
		return errors.New("the API server is already running")
	}
	host, port, _ := strings.Cut(s.apiAddr, ":")
	flags := []string{"--disable-admission-plugins=ServiceAccount", "--allow-privileged", "--endpoint-reconciler-type=none",
		"--enable-aggregator-routing", // a webhook's Service has no endpoints here, and its cluster IP would lead off the machine
		"--feature-gates=ClusterTrustBundle=true", "--runtime-config=certificates.k8s.io/v1beta1=true"}
	if s.cluster != nil {
		flags = s.cluster.Flags
	}
	s.api, err = launch(s.apiBin, s.path("kube-apiserver.log"), append([]string{
		"--etcd-servers=http://" + s.etcdAddr,
		"--bind-address=" + host, "--advertise-address=" + host, "--secure-port=" + port,
		"--tls-cert-file=" + s.path("tls.crt"), "--tls-private-key-file=" + s.path("tls.key"),
		"--token-auth-file=" + s.path("tokens.csv"), "--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc.cluster.local",
		"--service-account-key-file=" + s.path("signer.key"), "--service-account-signing-key-file=" + s.path("signer.key"),
		"--service-cluster-ip-range=10.96.0.0/16,fd00:10:96::/112",
		"--enable-priority-and-fairness=false", "--profiling=false",
	}, flags...)...)
	if err != nil {
		return err
	}
	return s.api.Await(ctx, func(ctx context.Context) error {
		return s.rest.Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	})
}

// Close kills both programs and removes their files.
func (s *Server) Close() {
	s.Stop()
	s.etcd.Stop()
	if s.rest != nil {
		utilnet.CloseIdleConnectionsFor(s.rest.Client.Transport)
	}
	_ = os.RemoveAll(s.dir) // it is a temporary folder
}

// WriteKubeconfig saves a configuration's host, CA and token.
func WriteKubeconfig(path string, config *rest.Config) error {
	return clientcmd.WriteToFile(KubeconfigOf(config), path)
}

// KubeconfigOf has a configuration's host, CA and token.
func KubeconfigOf(config *rest.Config) clientcmdapi.Config {
	const name = "local"
	return clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}
}
