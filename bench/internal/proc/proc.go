// Package proc starts the servers under test, and reads what processes use.
package proc

import (
	"os"
	"os/exec"
	"runtime"
	"time"
)

// A Usage is what a process has used.
type Usage struct {
	CPU time.Duration
	// Resident and Peak are in bytes. Peak is zero where the system does not keep it.
	Resident, Peak int64
}

// A Child is a process that does not outlive this one.
type Child struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

// Start runs a command, with its output in a new file at log.
func Start(command []string, log string) (*Child, error) {
	out, err := os.Create(log)
	if err != nil {
		return nil, err
	}
	defer out.Close()
	c := &Child{exec.Command(command[0], command[1:]...), log, make(chan struct{})}
	c.cmd.Stdout, c.cmd.Stderr = out, out
	dieWithParent(c.cmd)
	started := make(chan error)
	go func() {
		// The parent, to the kernel, is the thread that forked. Keep it alive.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(c.exited)
		err := c.cmd.Start()
		started <- err
		if err == nil {
			_ = c.cmd.Wait() // Read fails from then on
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return c, nil
}

// PID returns the process ID.
func (c *Child) PID() int { return c.cmd.Process.Pid }

// Log returns what the process has written so far.
func (c *Child) Log() string {
	text, _ := os.ReadFile(c.log) // Start made it
	return string(text)
}

// Stop kills the process and waits for it.
func (c *Child) Stop() {
	_ = c.cmd.Process.Kill() // it may have exited
	<-c.exited
}
