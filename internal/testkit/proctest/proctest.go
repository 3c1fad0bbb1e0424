// Package proctest builds ambit's commands and runs programs for tests.
package proctest

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/internal/lab/child"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

// Build compiles cmd/<name> into a folder that lasts as long as the test.
func Build(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if out, err := exec.Command("go", "build", "-o", path, "github.com/ambit-mesh/ambit/cmd/"+name).CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", name, err, out)
	}
	return path
}

// FreeAddr returns a loopback address that was free a moment ago.
func FreeAddr(t testing.TB) string {
	t.Helper()
	addrs, err := child.FreeAddrs(1)
	if err != nil {
		t.Fatal(err)
	}
	return addrs[0]
}

// An Output collects what a process writes. It may be read meanwhile.
type Output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// Await waits until the output contains some text.
func (o *Output) Await(t testing.TB, text string) {
	t.Helper()
	xdstest.Eventually(t, func() error {
		if got := o.String(); !strings.Contains(got, text) {
			return fmt.Errorf("never saw %q in:\n%s", text, got)
		}
		return nil
	})
}

// A Process is a running program.
type Process struct {
	Stdout, Stderr Output

	t      testing.TB
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start runs a command, in an empty folder unless it names one, and kills it
// when the test ends. If the test has failed, its standard error is logged.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &p.Stdout, &p.Stderr, time.Second
	if cmd.Dir == "" {
		cmd.Dir = t.TempDir()
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // Wait reports the status
	}()
	t.Cleanup(func() {
		if p.Signal(os.Kill); t.Failed() {
			text := p.Stderr.String()
			t.Logf("%s wrote:\n%s", cmd, text[max(0, len(text)-8000):])
		}
	})
	return p
}

// Pid returns the process's id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Signal sends a signal and returns the exit status, which is -1 after a kill.
func (p *Process) Signal(s os.Signal) int {
	p.t.Helper()
	_ = p.cmd.Process.Signal(s) // it may have exited already
	return p.Wait()
}

// Wait returns the exit status.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(xdstest.Timeout):
		p.t.Fatalf("%s has not exited", p.cmd)
	}
	return p.cmd.ProcessState.ExitCode()
}
