package nodetest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	types100 "github.com/containernetworking/cni/pkg/types/100"
)

// A Runtime plays the container runtime of a Node, with libcni and the reference
// plugins ptp and host-local. Everything is in a temporary folder.
type Runtime struct {
	*Node
	// Dir is short enough to hold Unix sockets.
	Dir string
	// ConfDir and BinDir are the CNI's folders. At first they have only PrimaryConfig and its programs.
	ConfDir, BinDir string
	// Proc stands in for the host's /proc. Each running sandbox has a process there.
	Proc string
	// CNI runs plugins where it is called, so call it within Do.
	CNI *libcni.CNIConfig

	pids atomic.Int32
}

// NewRuntime finds the reference plugins in $CNI_PATH, or where Debian puts them.
func NewRuntime(t testing.TB, node *Node) *Runtime {
	t.Helper()
	plugins := append(filepath.SplitList(os.Getenv("CNI_PATH")), "/usr/lib/cni")
	dir, err := os.MkdirTemp("", "node") //nolint:usetesting // A test's own folder has too long a name for a socket.
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	r := &Runtime{Node: node, Dir: dir, ConfDir: dir + "/net.d", BinDir: dir + "/bin", Proc: dir + "/proc"}
	must(t, errors.Join(os.Mkdir(r.ConfDir, 0o755), os.Mkdir(r.BinDir, 0o755), os.Mkdir(r.Proc, 0o755)))
	for _, name := range []string{"ptp", "host-local"} {
		program, err := invoke.FindInPath(name, plugins)
		if err != nil {
			Lacks(t, "the CNI plugin "+name+" (containernetworking-plugins)")
		}
		must(t, os.Symlink(program, filepath.Join(r.BinDir, name)))
	}
	r.CNI = libcni.NewCNIConfigWithCacheDir(append([]string{r.BinDir}, plugins...), dir+"/cache", nil)
	r.addProcess(t, "init", "/init.scope", node.Netns)
	r.addProcess(t, "kubelet", "/system.slice/kubelet.service", node.Netns)
	r.WriteConfig(t, r.PrimaryConfig())
	return r
}

// AgentFlags points every path of "ambit agent" into the runtime's folder, and turns the installer on.
func (r *Runtime) AgentFlags(plugin string) []string {
	return []string{
		"--socket", r.Socket(), "--zds-socket", r.ZDSSocket(), "--state-dir", r.StateDir(), "--proc", r.Proc,
		"--cni-conf-dir", r.ConfDir, "--cni-bin-dir", r.BinDir, "--cni-binary", plugin,
	}
}

// Socket is where the agent listens for the plugin.
func (r *Runtime) Socket() string { return r.Dir + "/run/cni.sock" }

// ZDSSocket is where the agent listens for ztunnel.
func (r *Runtime) ZDSSocket() string { return r.Dir + "/run/ztunnel.sock" }

// StateDir is the agent's.
func (r *Runtime) StateDir() string { return r.Dir + "/state" }

// PrimaryConfig is a chain that gives a pod addresses in 10.245.0.0/16 and
// fd00:245::/64, followed by these plugin entries.
func (r *Runtime) PrimaryConfig(entries ...string) string {
	primary := fmt.Sprintf(`{"type": "ptp", "ipam": {"type": "host-local", "dataDir": %q,
	"ranges": [[{"subnet": "10.245.0.0/16"}], [{"subnet": "fd00:245::/64"}]],
	"routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}]}}`, r.Dir+"/ipam")
	return `{"cniVersion": "1.0.0", "name": "pods", "plugins": [` + strings.Join(append([]string{primary}, entries...), ", ") + `]}`
}

// WriteConfig replaces the primary CNI's file.
func (r *Runtime) WriteConfig(t testing.TB, text string) {
	t.Helper()
	must(t, os.WriteFile(r.Dir+"/next", []byte(text), 0o644))
	must(t, os.Rename(r.Dir+"/next", r.ConfDir+"/10-pods.conflist"))
}

// Chain reads the configuration that a new sandbox would get.
func (r *Runtime) Chain(t testing.TB) *libcni.NetworkConfigList {
	t.Helper()
	chain, err := libcni.LoadNetworkConf(r.ConfDir, "pods")
	must(t, err)
	return chain
}

func (r *Runtime) addProcess(t testing.TB, name, cgroup string, ns *Netns) string {
	pid := r.pids.Add(1)
	dir := fmt.Sprintf("%s/new-%d", r.Proc, pid)
	must(t, errors.Join(os.MkdirAll(dir+"/ns", 0o700), os.Symlink(ns.Path, dir+"/ns/net")))
	for file, text := range map[string]string{
		"cgroup": "0::" + cgroup + "\n", "comm": name + "\n", "status": "Uid:\t0\t0\t0\t0\n",
		"stat": fmt.Sprintf("%d (%s) S%s %d 0 0\n", pid, name, strings.Repeat(" 0", 18), pid),
	} {
		must(t, os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600))
	}
	final := fmt.Sprintf("%s/%d", r.Proc, pid)
	must(t, os.Rename(dir, final))
	return final
}

// A PodID is what kubelet tells the runtime of a pod. The zero value is a container that is no pod.
type PodID struct{ Namespace, Name, UID string }

// A Sandbox is one network namespace of a pod.
type Sandbox struct {
	Pod
	// Conf is what plugins are told, and Chain those that it goes through.
	Conf  *libcni.RuntimeConf
	Chain *libcni.NetworkConfigList

	runtime *Runtime
	uid     string
	process string
}

// NewSandbox makes the namespace, and calls no plugin yet.
func (r *Runtime) NewSandbox(t testing.TB, id PodID) *Sandbox {
	t.Helper()
	ns := NewNetns(t)
	// A link gives the namespace a path that is never reused, as a runtime's is.
	container := strings.ToLower(rand.Text())
	link := r.Dir + "/netns-" + container
	must(t, os.Symlink(ns.Path, link))
	conf := &libcni.RuntimeConf{ContainerID: container, NetNS: link, IfName: "eth0", Args: [][2]string{{"IgnoreUnknown", "1"}}}
	if id != (PodID{}) {
		conf.Args = append(conf.Args, [][2]string{
			{"K8S_POD_NAMESPACE", id.Namespace}, {"K8S_POD_NAME", id.Name}, {"K8S_POD_UID", id.UID}, {"K8S_POD_INFRA_CONTAINER_ID", container},
		}...)
	}
	s := &Sandbox{Pod: Pod{Netns: ns}, Conf: conf, Chain: r.Chain(t), runtime: r, uid: id.UID}
	t.Cleanup(func() { s.unlink() })
	return s
}

// Start makes a sandbox and runs ADD. If that fails it runs DEL, as a runtime does.
func (r *Runtime) Start(t testing.TB, id PodID) (*Sandbox, error) {
	t.Helper()
	s := r.NewSandbox(t, id)
	if err := s.Add(t); err != nil {
		s.Stop(t)
		return nil, err
	}
	return s, nil
}

// Add runs ADD and, if it succeeds, fills in IPs and starts the pod's process.
func (s *Sandbox) Add(t testing.TB) error {
	t.Helper()
	err := s.runtime.Do(func() error {
		answer, err := s.runtime.CNI.AddNetworkList(context.Background(), s.Chain, s.Conf)
		if err != nil {
			return err
		}
		result, err := types100.GetResult(answer)
		if err != nil {
			return err
		}
		for i, ip := range result.IPs {
			addr, _ := netip.AddrFromSlice(ip.Address.IP)
			s.IPs[i] = addr.Unmap()
		}
		// Reading a link makes the kernel notice its carrier now, not in a second.
		// A result older than 0.3.0 does not name the node's.
		if len(result.Interfaces) > 0 {
			err = configure(result.Interfaces[0].Name)
		}
		return errors.Join(err, s.Do(func() error { return configure("eth0") }))
	})
	if err == nil && s.uid != "" {
		s.process = s.runtime.addProcess(t, "pause", "/kubepods/pod"+s.uid+"/"+s.Conf.ContainerID, s.Netns)
	}
	return err
}

// Check runs CHECK.
func (s *Sandbox) Check() error {
	return s.runtime.Do(func() error { return s.runtime.CNI.CheckNetworkList(context.Background(), s.Chain, s.Conf) })
}

// EndProcess leaves the sandbox with no process that leads to it.
func (s *Sandbox) EndProcess(t testing.TB) {
	t.Helper()
	must(t, os.RemoveAll(s.process))
}

// Stop ends the pod's process, runs DEL and removes the namespace's path. It can be repeated.
func (s *Sandbox) Stop(t testing.TB) {
	t.Helper()
	s.EndProcess(t)
	must(t, s.runtime.Do(func() error { return s.runtime.CNI.DelNetworkList(context.Background(), s.Chain, s.Conf) }))
	s.unlink()
}

func (s *Sandbox) unlink() {
	_, _ = os.RemoveAll(s.process), os.Remove(s.Conf.NetNS) // they may be gone already
}

// Inode identifies the namespace, as in /proc's "net:[inode]".
func (n *Netns) Inode(t testing.TB) uint64 {
	t.Helper()
	info, err := n.file.Stat()
	must(t, err)
	return info.Sys().(*syscall.Stat_t).Ino
}

// Command is exec.Command for a program that is to run in the namespace. It needs nsenter.
func (n *Netns) Command(t testing.TB, program string, args ...string) *exec.Cmd {
	t.Helper()
	if _, err := exec.LookPath("nsenter"); err != nil {
		Lacks(t, "nsenter")
	}
	return exec.Command("nsenter", append([]string{"--net=" + n.Path, "--", program}, args...)...)
}
