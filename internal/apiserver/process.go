package apiserver

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"
)

// ErrNotInstalled says that a program could not be found.
var ErrNotInstalled = errors.New("not installed")

// Find returns the path of a program such as etcd or kubectl. It looks in
// $KUBEBUILDER_ASSETS, on PATH, and in .tools/bin of the module that holds the
// working directory.
func Find(name string) (string, error) {
	var candidates []string
	if dir := os.Getenv("KUBEBUILDER_ASSETS"); dir != "" {
		candidates = append(candidates, filepath.Join(dir, name))
	}
	candidates = append(candidates, name)
	for dir, _ := os.Getwd(); dir != filepath.Dir(dir) && dir != ""; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			candidates = append(candidates, filepath.Join(dir, ".tools", "bin", name))
			break
		}
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is %w: it is not in $KUBEBUILDER_ASSETS, on PATH or in .tools/bin; `make tools` fetches it", name, ErrNotInstalled)
}

// freeAddrs picks loopback ports below the ephemeral range, so that no outgoing
// connection takes one while the API server is stopped.
func freeAddrs(n int) ([]string, error) {
	var addrs []string
	for range 1000 {
		l, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", 20000+rand.IntN(12000)))
		if err != nil {
			continue
		}
		defer l.Close()
		if addrs = append(addrs, l.Addr().String()); len(addrs) == n {
			return addrs, nil
		}
	}
	return nil, errors.New("found no free port on 127.0.0.1")
}

type process struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

func launch(bin, log string, args ...string) (*process, error) {
	out, err := os.Create(log)
	if err != nil {
		return nil, err
	}
	defer out.Close()
	p := &process{exec.Command(bin, args...), log, make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = out, out
	// The environment is our own: etcd would read ETCD_* as flags. Collecting
	// garbage less often saves much of the start's CPU time.
	p.cmd.Env = []string{"GOGC=200", "ETCD_UNSUPPORTED_ARCH=" + runtime.GOARCH}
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
			_ = p.cmd.Wait() // await reports an early exit
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// await polls until ready succeeds, the process exits or ctx ends.
func (p *process) await(ctx context.Context, ready func(context.Context) error) error {
	for {
		attempt, cancel := context.WithTimeout(ctx, 10*time.Second)
		err := ready(attempt)
		cancel()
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
		log, _ := os.ReadFile(p.log)
		return fmt.Errorf("%s did not become ready: %w; its log ends:\n%s", p.cmd.Path, err, log[max(0, len(log)-4096):])
	}
}

func (p *process) kill() {
	if p != nil {
		_ = p.cmd.Process.Kill() // it may have exited
		<-p.exited
	}
}
