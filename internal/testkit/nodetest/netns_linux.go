package nodetest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

// Lacks skips the test for want of something, or fails it if CI=true.
func Lacks(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("this machine lacks %s", what)
	}
	t.Skipf("this machine lacks %s", what)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A Netns is a network namespace that a test made.
type Netns struct {
	// Path opens the namespace, from this process or another of root's.
	Path string
	file *os.File
}

// NewNetns makes a namespace with only lo, which is up.
func NewNetns(t testing.TB) *Netns {
	t.Helper()
	n := &Netns{}
	err := onSpareThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		n.file, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
	if errors.Is(err, unix.EPERM) {
		Lacks(t, "root, to make network namespaces")
	}
	must(t, err)
	t.Cleanup(func() { n.file.Close() })
	n.Path = fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.file.Fd())
	// Addresses are usable at once, and the machine's settings are not inherited.
	for _, key := range []string{"ipv6/conf/default/accept_dad", "ipv6/conf/all/accept_dad", "ipv4/conf/default/rp_filter", "ipv4/conf/all/rp_filter"} {
		n.Sysctl(t, key, "0")
	}
	must(t, n.Do(func() error { return configure("lo") }))
	return n
}

// onSpareThread runs f on a thread that ends with it. That is never the main
// thread, whose namespace /proc shows as the whole process's.
func onSpareThread(f func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			defer runtime.UnlockOSThread()
			done <- onSpareThread(f)
			return
		}
		done <- f()
	}()
	return <-done
}

// Do runs f on a thread inside the namespace, which f may change at will. Sockets
// that it opens and programs that it starts are inside; goroutines are not. The
// thread ends with f, which triggers a program's Pdeathsig.
func (n *Netns) Do(f func() error) error {
	return onSpareThread(func() error {
		if err := unix.Setns(int(n.file.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return f()
	})
}

// Sysctl writes a file under the namespace's /proc/sys/net.
func (n *Netns) Sysctl(t testing.TB, key, value string) {
	t.Helper()
	must(t, n.Do(func() error { return os.WriteFile("/proc/sys/net/"+key, []byte(value), 0) }))
}

// Run runs a program in the namespace and returns its output.
func (n *Netns) Run(t testing.TB, program string, args ...string) string {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		Lacks(t, program)
	}
	var out []byte
	err := n.Do(func() (err error) {
		out, err = exec.Command(program, args...).CombinedOutput()
		return err
	})
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
	return string(out)
}
