package bench

import (
	"cmp"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/ambit-mesh/ambit/bench/internal/plan"
	"github.com/ambit-mesh/ambit/internal/lab/child"
	"github.com/ambit-mesh/ambit/internal/lab/istiod"
)

// A process is a running server.
type process interface {
	PID() int
	Log() string
	Stop()
}

// launch starts a server on a cluster, and returns its xDS address at once.
func (b *Bench) launch(name, kubeconfig, dir string) (process, string, error) {
	if name == Istiod || name == IstiodTuned {
		options := istiod.Options{TLS: b.config.TLS}
		if name == IstiodTuned {
			options.Env = []string{"PILOT_DEBOUNCE_AFTER=1ms", "PILOT_DEBOUNCE_MAX=20ms", "PILOT_MAX_REQUESTS_PER_SECOND=100000"}
			// It has a token reviewed for every call, and by default makes 80 requests a second.
			options.Args = []string{"--kubernetesApiQPS=100000", "--kubernetesApiBurst=100000"}
		}
		if b.workload.Remotes > 0 {
			options.Env = append(options.Env, "AMBIENT_ENABLE_MULTI_NETWORK=true")
		}
		p, err := options.Start(kubeconfig)
		if err != nil {
			return nil, "", err
		}
		return p, cmp.Or(p.TLSAddr(), p.XDSAddr()), nil
	}
	addrs, err := child.FreeAddrs(1)
	if err != nil {
		return nil, "", err
	}
	addr := addrs[0]
	args := []string{"--kubeconfig", kubeconfig, "--xds-addr", addr}
	if b.config.TLS {
		args = []string{"--kubeconfig", kubeconfig, "--xds-addr", "", "--tls-addr", addr, "--ca", "--tls-hosts", istiod.Host}
	}
	if b.workload.Remotes > 0 {
		args = append(args, "--multicluster")
	}
	command := slices.Concat([]string{"bench", "baseline"}, args)
	if name == Ambit {
		command = slices.Concat([]string{"serve", "--http-addr", "127.0.0.1:0"}, args, b.config.ServeArgs)
	}
	p, err := child.Start(exec.Command(b.config.Executable, command...), filepath.Join(dir, "server.log"))
	return p, addr, err
}

func (b *Bench) styleOf(name string) plan.Style {
	if name != Ambit {
		return plan.Uniform
	}
	args := b.config.ServeArgs
	if i := slices.Index(args, "mesh"); i > 0 && args[i-1] == "--policy-scope" || slices.Contains(args, "--policy-scope=mesh") {
		return plan.MeshScope
	}
	return plan.NodeScope
}
