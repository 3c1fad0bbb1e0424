// Package istiod runs an upstream pilot-discovery on loopback, to compare ambit with.
package istiod

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/ambit-mesh/ambit/internal/netns"
)

// Env is the environment variable that names the pilot-discovery binary.
const Env = "ISTIOD"

// ambient turns ambient mode on, and the controllers that ambit lacks off.
var ambient = []string{
	"PILOT_ENABLE_AMBIENT=true",
	"POD_NAMESPACE=istio-system",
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
	cmd               *exec.Cmd
	dir               string
	xdsAddr, httpAddr string
	exited            chan struct{}
}

// Start launches istiod and returns at once; see AwaitReady. The cluster must
// have the namespace istio-system, and the caller must have entered a namespace
// with netns.Enter. env has further "KEY=value" pairs: nothing is inherited.
func Start(kubeconfig string, env ...string) (*Process, error) {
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
	addrs, err := freeAddrs(3)
	if err != nil {
		return nil, err
	}
	p := &Process{xdsAddr: addrs[0], httpAddr: addrs[1], exited: make(chan struct{})}
	if p.dir, err = os.MkdirTemp("", "ambit-istiod-"); err != nil {
		return nil, err
	}
	p.cmd = exec.Command(bin, "discovery", "--kubeconfig", kubeconfig,
		"--grpcAddr", p.xdsAddr, "--httpAddr", p.httpAddr, "--monitoringAddr", addrs[2],
		"--secureGRPCAddr", "", "--httpsAddr", "", "--ctrlz_port", "0", "--log_output_level", "default:warn")
	p.cmd.Dir, p.cmd.Env = p.dir, slices.Concat(ambient, []string{"HOME=" + p.dir}, env)
	if err := p.launch(); err != nil {
		return nil, errors.Join(err, os.RemoveAll(p.dir))
	}
	return p, nil
}

func (p *Process) launch() error {
	log, err := os.Create(p.logPath())
	if err != nil {
		return err
	}
	defer log.Close()
	p.cmd.Stdout, p.cmd.Stderr = log, log
	dieWithParent(p.cmd)
	started := make(chan error)
	go func() {
		// The parent, to the kernel, is the thread that forked. Keep it alive.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.exited)
		err := p.cmd.Start()
		started <- err
		if err == nil {
			_ = p.cmd.Wait() // AwaitReady reports an early exit
		}
	}()
	return <-started
}

func freeAddrs(n int) (addrs []string, err error) {
	for range n {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer l.Close()
		addrs = append(addrs, l.Addr().String())
	}
	return addrs, nil
}

// AwaitReady waits until istiod has read the cluster. If it exits or ctx ends
// first, the error has the end of its log.
func (p *Process) AwaitReady(ctx context.Context) error {
	for {
		err := p.ready(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-p.exited:
			err = errors.New(p.cmd.ProcessState.String())
		case <-ctx.Done():
		}
		log := p.Log()
		return fmt.Errorf("istiod did not become ready: %w; its log ends:\n%s", err, log[max(0, len(log)-4096):])
	}
}

func (p *Process) ready(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+p.httpAddr+"/ready", nil)
	if err != nil {
		return err
	}
	request.Close = true
	response, err := (&http.Client{Timeout: 10 * time.Second}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return nil
}

// Running is false once istiod has exited or crashed.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// PID returns the process ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// XDSAddr returns the address of plaintext xDS.
func (p *Process) XDSAddr() string { return p.xdsAddr }

// Log returns what istiod has written so far, and nothing after Stop.
func (p *Process) Log() string {
	text, _ := os.ReadFile(p.logPath()) // it is gone after Stop
	return string(text)
}

func (p *Process) logPath() string { return filepath.Join(p.dir, "istiod.log") }

// Stop kills istiod, waits for it and removes its files. It may be called again.
func (p *Process) Stop() {
	_ = p.cmd.Process.Kill() // it may have exited
	<-p.exited
	_ = os.RemoveAll(p.dir) // it is a temporary folder
}
