// Package istiod runs an upstream pilot-discovery on loopback, to compare ambit with.
package istiod

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/ambit-mesh/ambit/internal/lab/child"
	"github.com/ambit-mesh/ambit/internal/lab/netns"
)

// Env is the environment variable that names the pilot-discovery binary.
const Env = "ISTIOD"

// ambient turns ambient mode on, and the controllers that ambit lacks off.
var ambient = []string{
	"PILOT_ENABLE_AMBIENT=true",
	"POD_NAMESPACE=istio-system",
	"REVISION=default",
	"VALIDATION_WEBHOOK_CONFIG_NAME=",
	"INJECTION_WEBHOOK_CONFIG_NAME=",
	"INJECT_ENABLED=false",
	"ENABLE_LEADER_ELECTION=false",
	"AMBIENT_ENABLE_STATUS=false",
	"PILOT_ENABLE_GATEWAY_API_STATUS=false",
	"PILOT_ENABLE_GATEWAY_API_DEPLOYMENT_CONTROLLER=false",
	"PILOT_ENABLE_GATEWAY_API_GATEWAYCLASS_CONTROLLER=false",
}

// A Process is a running istiod.
type Process struct {
	*child.Process
	dir               string
	xdsAddr, httpAddr string
	tlsAddr           string
}

// Host is a name in istiod's serving certificate.
const Host = "istiod.istio-system.svc"

// Options are what may differ from istiod's defaults.
type Options struct {
	// TLS opens the port for callers with a token. It serves xDS, and certificates
	// under the root in the Secret istio-ca-secret, which istiod makes if there is
	// none. The account istio-system/ztunnel may ask for those of its node's pods.
	TLS bool
	// Env has further "KEY=value" pairs, and Args further flags.
	Env, Args []string
}

// Start launches istiod and returns at once; see AwaitReady. The cluster must
// have the namespace istio-system, and the caller must have entered a namespace
// with netns.Enter. env has further "KEY=value" pairs: nothing is inherited.
func Start(kubeconfig string, env ...string) (*Process, error) {
	return Options{Env: env}.Start(kubeconfig)
}

// Start is the function Start with these options.
func (o Options) Start(kubeconfig string) (*Process, error) {
	bin, err := exec.LookPath(os.Getenv(Env))
	if err != nil {
		return nil, fmt.Errorf("%s must name a pilot-discovery binary by its absolute path: %w", Env, err)
	}
	if err := netns.Isolated(); err != nil {
		return nil, fmt.Errorf("istiod is only run in isolation: %w", err)
	}
	if kubeconfig, err = filepath.Abs(kubeconfig); err != nil {
		return nil, err
	}
	addrs, err := child.FreeAddrs(4)
	if err != nil {
		return nil, err
	}
	p := &Process{xdsAddr: addrs[0], httpAddr: addrs[1]}
	env := slices.Clone(ambient)
	if o.TLS {
		p.tlsAddr, env = addrs[3], append(env, "CA_TRUSTED_NODE_ACCOUNTS=istio-system/ztunnel")
	}
	if p.dir, err = os.MkdirTemp("", "ambit-istiod-"); err != nil {
		return nil, err
	}
	cmd := exec.Command(bin, "discovery", "--kubeconfig", kubeconfig,
		"--grpcAddr", p.xdsAddr, "--httpAddr", p.httpAddr, "--monitoringAddr", addrs[2],
		"--secureGRPCAddr", p.tlsAddr, "--httpsAddr", "", "--ctrlz_port", "0", "--log_output_level", "default:warn")
	cmd.Args = append(cmd.Args, o.Args...)
	cmd.Dir, cmd.Env = p.dir, slices.Concat(env, []string{"HOME=" + p.dir}, o.Env)
	if p.Process, err = child.Start(cmd, filepath.Join(p.dir, "istiod.log")); err != nil {
		return nil, errors.Join(err, os.RemoveAll(p.dir))
	}
	return p, nil
}

// AwaitReady waits until istiod has read the cluster.
func (p *Process) AwaitReady(ctx context.Context) error {
	return p.AwaitURL(ctx, "http://"+p.httpAddr+"/ready")
}

// XDSAddr returns the address of plaintext xDS.
func (p *Process) XDSAddr() string { return p.xdsAddr }

// HTTPAddr returns the address of the plain HTTP port, which has /validate.
func (p *Process) HTTPAddr() string { return p.httpAddr }

// TLSAddr returns the address of the TLS port, or "" if that is off.
func (p *Process) TLSAddr() string { return p.tlsAddr }

// Stop kills istiod, waits for it and removes its files. It may be called again.
func (p *Process) Stop() {
	p.Process.Stop()
	_ = os.RemoveAll(p.dir) // it is a temporary folder
}
