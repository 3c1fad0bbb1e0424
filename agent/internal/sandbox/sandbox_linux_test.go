package sandbox_test

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ambit-mesh/ambit/agent/internal/sandbox"
	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string) *sandbox.Netns {
	t.Helper()
	ns, err := sandbox.Open(path)
	must(t, err)
	t.Cleanup(func() { ns.Close() })
	return ns
}

func TestHandle(t *testing.T) {
	node := nodetest.NewNode(t)
	pod := node.NewPod(t)
	ns := open(t, pod.Path)
	dup, err := ns.Dup()
	must(t, err)
	defer dup.Close()
	if ns.ID() != open(t, pod.Path).ID() || ns.ID() != dup.ID() || ns.ID() == open(t, node.Path).ID() {
		t.Error("IDs do not follow namespaces")
	}
	must(t, ns.Close())
	if ns.Do(func() error { return nil }) == nil {
		t.Error("a closed handle was entered")
	}
	pod.Run(t, "ip", "addr", "add", "::6/128", "dev", "lo")
	if got, err := dup.Addrs(); err != nil || !slices.Equal(got, pod.IPs[:]) {
		t.Errorf("Addrs = %v, %v; want %v", got, err, pod.IPs)
	}
	for range 50 {
		must(t, dup.Do(func() error {
			thread, _ := os.Readlink("/proc/thread-self/ns/net")
			process, _ := os.Readlink("/proc/self/ns/net")
			if thread != dup.ID().String() || process == thread {
				return fmt.Errorf("the thread is in %s and the process in %s; want only the thread in %v", thread, process, dup.ID())
			}
			return nil
		}))
	}
}

func TestOpenRefusesOtherFiles(t *testing.T) {
	dir := t.TempDir()
	must(t, unix.Mkfifo(dir+"/fifo", 0o600))
	must(t, os.WriteFile(dir+"/unmounted", nil, 0o600))
	for _, path := range []string{dir, dir + "/fifo", dir + "/unmounted", dir + "/absent", "/proc/self/ns/uts"} {
		if _, err := sandbox.Open(path); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("Open(%s) = %v, want an error that names it", path, err)
		}
	}
}

// addProcess writes a process into a proc folder, with a real namespace.
func addProcess(t *testing.T, proc string, pid, start int, name, pod string, ns *nodetest.Netns) {
	dir := filepath.Join(proc, fmt.Sprint(pid))
	must(t, os.MkdirAll(dir+"/ns", 0o700))
	must(t, os.Symlink(ns.Path, dir+"/ns/net"))
	cgroup := "0::/system.slice\n"
	if pod != "" {
		cgroup = "0::/kubepods/pod" + pod + "/abc\n"
	}
	for file, text := range map[string]string{
		"cgroup": cgroup, "comm": name + "\n", "status": fmt.Sprintf("Name:\tx\nUid:\t0\t0\t0\t%d\n", pid),
		"stat": fmt.Sprintf("%d (a) b) S%s %d 0 0\n", pid, strings.Repeat(" 0", 18), start),
	} {
		must(t, os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600))
	}
}

func TestScan(t *testing.T) {
	uid := func(n int) string { return fmt.Sprintf("%08d-0000-4000-8000-000000000000", n) }
	static := strings.Repeat("5a", 16)
	node, proc := nodetest.NewNode(t), t.TempDir()
	a, b, c, nested := node.NewPod(t), node.NewPod(t), node.NewPod(t), node.NewPod(t)
	if _, err := sandbox.Scan(proc); err == nil {
		t.Error("scanned without knowing the host's namespace")
	}
	addProcess(t, proc, 1, 0, "init", "", node.Netns)
	addProcess(t, proc, 90, 10, "pause", uid(1), a.Netns)
	addProcess(t, proc, 11, 20, "nested", uid(1), nested.Netns)
	addProcess(t, proc, 12, 30, "visitor", uid(2), a.Netns)
	addProcess(t, proc, 13, 40, "pause", uid(2), b.Netns)
	addProcess(t, proc, 14, 5, "kubelet", uid(3), node.Netns)
	addProcess(t, proc, 15, 50, "visitor", uid(3), b.Netns)
	addProcess(t, proc, 16, 60, "pause", static, c.Netns)
	addProcess(t, proc, 17, 1, "ended", uid(2), &nodetest.Netns{Path: proc + "/gone"})
	addProcess(t, proc, 18, 70, "kubelet", "", node.Netns)
	if got, err := sandbox.KubeletUID(proc); got != 18 || err != nil {
		t.Errorf("KubeletUID = %d, %v; want 18", got, err)
	}
	index, err := sandbox.Scan(proc)
	must(t, err)
	check := func(name, uid string, ips []netip.Addr, want *nodetest.Pod) {
		t.Helper()
		got, err := index.Open(uid, ips)
		if err == nil {
			defer got.Close()
		}
		if want == nil && !errors.Is(err, sandbox.ErrNotFound) || want != nil && (err != nil || got.ID() != open(t, want.Path).ID()) {
			t.Errorf("%s: got %v, %v; want %v", name, got, err, want)
		}
	}
	check("by IP", uid(2), b.IPs[1:], b)
	check("the oldest, with no IP", uid(1), nil, a)
	check("a younger one that has the IP", uid(1), nested.IPs[:], nested)
	check("not one that it visits", uid(2), nil, b)
	check("a wrong IP", uid(1), b.IPs[:], nil)
	check("a host-network pod", uid(3), nil, nil)
	check("a host-network pod by IP", uid(3), []netip.Addr{netip.MustParseAddr("192.0.2.1")}, nil)
	check("a static pod", static, nil, c)
	check("a dead pod whose IP a static pod has", uid(4), c.IPs[:], nil)
	check("a dead pod whose IP was reused", uid(4), a.IPs[:], nil)
	must(t, os.RemoveAll(proc+"/13"))
	addProcess(t, proc, 13, 80, "successor", uid(5), nested.Netns)
	check("a process number that was reused", uid(2), nil, nil)
}
