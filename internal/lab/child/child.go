// Package child runs the servers that tests and benchmarks start.
package child

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"time"
)

// A Process is a program that does not outlive this one.
type Process struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

// Start runs a command, with its output in a new file at log.
func Start(cmd *exec.Cmd, log string) (*Process, error) {
	out, err := os.Create(log)
	if err != nil {
		return nil, err
	}
	defer out.Close()
	cmd.Stdout, cmd.Stderr = out, out
	dieWithParent(cmd)
	p, started := &Process{cmd, log, make(chan struct{})}, make(chan error)
	go func() {
		// The parent, to the kernel, is the thread that forked. Keep it alive.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // Await and Running report an early exit
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// Await polls until ready succeeds. If the process exits or ctx ends first, the
// error has the end of its log.
func (p *Process) Await(ctx context.Context, ready func(context.Context) error) error {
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
		log := p.Log()
		return fmt.Errorf("%s did not become ready: %w; its log ends:\n%s", p.cmd.Path, err, log[max(0, len(log)-4096):])
	}
}

// AwaitURL is Await for a GET that is answered with 200.
func (p *Process) AwaitURL(ctx context.Context, url string) error {
	return p.Await(ctx, func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		request.Close = true
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return errors.New(response.Status)
		}
		return nil
	})
}

// Running is false once the process has exited.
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

// Log returns what the process has written so far.
func (p *Process) Log() string {
	text, _ := os.ReadFile(p.log) // its owner may have removed it
	return string(text)
}

// Stop kills the process, if p is not nil, and waits for it. It may be called again.
func (p *Process) Stop() {
	if p != nil {
		_ = p.cmd.Process.Kill() // it may have exited
		<-p.exited
	}
}

// FreeAddrs picks loopback ports below the ephemeral range, so that no outgoing
// connection takes one before its server has started, or while that is stopped.
func FreeAddrs(n int) ([]string, error) {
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
