package cluster

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/ambit-mesh/ambit/internal/lab/netns"
)

// stageVariable tells a run of the program which of the three in the package's comment it is.
const stageVariable = "AMBIT_CLUSTER_STAGE"

// controlPlane is the cgroup, beside the nodes', of the program and its other children.
const controlPlane = "control-plane"

// inside is what the supervisor has prepared. Enter sets it.
var inside struct {
	cgroups cgroups
	// hostAddr leads from the machine's loopback to the API server.
	hostAddr string
}

// Enter runs the program again, with the same arguments, in namespaces that have no way out,
// and exits with its status. In that run it returns nil, and Start may be called. So call it
// first in main or TestMain. There, os.TempDir is removed at the end, and Go can download no module.
func Enter() error {
	stages := map[string]func() (int, error){"": startSupervisor, "supervisor": supervise}
	stage := stages[os.Getenv(stageVariable)]
	if stage == nil {
		return setUpNamespaces()
	}
	// A child's parent, to the kernel, is the thread that forked. Keep it alive.
	runtime.LockOSThread()
	status, err := stage()
	if err != nil {
		return err
	}
	os.Exit(status)
	return nil
}

// rerun runs the program as a stage, and passes signals on. It kills that run if stop is closed.
func rerun(stage string, attr *syscall.SysProcAttr, file *os.File, stop <-chan struct{}) (status int, err error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles, cmd.SysProcAttr = os.Stdout, os.Stderr, []*os.File{file}, attr
	cmd.Env = append(os.Environ(), stageVariable+"="+stage)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGHUP)
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	go func() {
		for {
			select {
			case s := <-signals:
				_ = cmd.Process.Signal(s) // it may have exited
			case <-stop:
				_ = cmd.Process.Kill() // likewise
				return
			}
		}
	}()
	if err := cmd.Wait(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		return 0, err
	}
	if wait := cmd.ProcessState.Sys().(syscall.WaitStatus); wait.Signaled() {
		return 128 + int(wait.Signal()), nil
	}
	return cmd.ProcessState.ExitCode(), nil
}

// startSupervisor gives the supervisor a pipe, which closes when this process or its parent ends.
func startSupervisor() (int, error) {
	if err := checkMachine(); err != nil {
		return 0, fmt.Errorf("this machine cannot run a cluster:\n%w", err)
	}
	r, w, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	go func(parent int) {
		for os.Getppid() == parent {
			time.Sleep(200 * time.Millisecond)
		}
		w.Close()
	}(os.Getppid())
	// In a session of its own, it survives a kill of this process group, and cleans up.
	return rerun("supervisor", &syscall.SysProcAttr{Setsid: true}, r, nil)
}

func supervise() (status int, err error) {
	syscall.CloseOnExec(3)
	orphaned := make(chan struct{})
	go func() {
		defer close(orphaned)
		_, _ = io.Copy(io.Discard, os.NewFile(3, "parent")) // it only ever closes
	}()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // the reader of its output may go first

	before := HostSettings()
	parents, err := parentCgroups()
	if err != nil {
		return 0, fmt.Errorf("this machine cannot run a cluster: %w", err)
	}
	dir, err := os.MkdirTemp("", "ambit-cluster-")
	if err != nil {
		return 0, err
	}
	own := parents.below(filepath.Base(dir))
	// The mounts in dir were made in namespaces that have ended by then.
	defer func() { err = errors.Join(err, own.remove(), os.RemoveAll(dir), checkUnchanged(before)) }()
	if err := errors.Join(own.create(), own.limit(), own.below(controlPlane).create(), os.Setenv("TMPDIR", dir)); err != nil {
		return 0, fmt.Errorf("this machine does not allow new cgroups, which a cluster needs: %w", err)
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return 0, err
	}
	socket, err := listener.File()
	if err != nil {
		return 0, err
	}
	status, err = rerun("inside", &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		// Go makes every mount of this namespace private.
		Unshareflags: syscall.CLONE_NEWNS,
		Pdeathsig:    syscall.SIGKILL,
	}, socket, orphaned)
	if err != nil {
		return 0, fmt.Errorf("this machine does not allow new namespaces, which a cluster needs: %w", err)
	}
	return status, nil
}

func setUpNamespaces() error {
	if os.Getpid() != 1 {
		return fmt.Errorf("%s is set outside a cluster's namespaces", stageVariable)
	}
	if err := netns.Isolated(); err != nil {
		return err
	}
	if err := syscall.Mount("proc", "/proc", "proc", 0, ""); err != nil {
		return fmt.Errorf("this machine does not allow a new /proc, which a cluster needs: %w", err)
	}
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"} {
		os.Unsetenv(name)
	}
	err := errors.Join(os.Setenv("GOPROXY", "off"), os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0),
		ip("link set lo up", "link add lan type bridge", "address add "+GatewayIP+"/24 dev lan", "link set lan address 02:00:00:00:00:01 up"))
	if err != nil {
		return fmt.Errorf("this machine does not allow the cluster's network: %w", err)
	}
	parents, err := parentCgroups()
	if err != nil {
		return err
	}
	own := parents.below(filepath.Base(os.TempDir()))
	if err := own.below(controlPlane).join(); err != nil {
		return fmt.Errorf("this machine does not let a process change its cgroups, which a cluster needs: %w", err)
	}
	socket := os.NewFile(3, "listener")
	defer socket.Close()
	listener, err := net.FileListener(socket)
	if err != nil {
		return err
	}
	inside.cgroups, inside.hostAddr = own, listener.Addr().String()
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go relayToAPIServer(conn)
		}
	}()
	return nil
}

func relayToAPIServer(near net.Conn) {
	defer near.Close()
	far, err := net.Dial("tcp", apiAddr.String())
	if err != nil {
		return
	}
	go func() {
		defer far.Close()
		_, _ = io.Copy(far, near) // either end may close
	}()
	_, _ = io.Copy(near, far)
}

// ip runs commands of ip(8).
func ip(commands ...string) error {
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n"))
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("ip %q: %w: %s", commands, err, out)
	}
	return nil
}
