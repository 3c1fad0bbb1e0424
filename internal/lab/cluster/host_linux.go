package cluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/ambit-mesh/ambit/internal/lab/apiserver"
)

// kubeletSysctls are those that kubelet sets and that no namespace covers, with the
// values that it wants. A node sees a file with that value in place of each.
var kubeletSysctls = map[string]string{
	"vm/overcommit_memory":      "1",
	"vm/panic_on_oom":           "0",
	"kernel/panic":              "10",
	"kernel/panic_on_oops":      "1",
	"kernel/keys/root_maxkeys":  "1000000",
	"kernel/keys/root_maxbytes": "25000000",
}

// HostSettings returns, by path, the kernel's settings that a node's programs would change
// if they could. Call it outside the cluster.
func HostSettings() map[string]string {
	paths := []string{"/proc/sys/kernel/hostname", "/proc/sys/net/ipv4/ip_forward", "/proc/sys/net/ipv4/conf/all/route_localnet",
		"/proc/sys/net/netfilter/nf_conntrack_max", "/sys/module/nf_conntrack/parameters/hashsize"}
	for name := range kubeletSysctls {
		paths = append(paths, "/proc/sys/"+name)
	}
	settings := map[string]string{}
	for _, path := range paths {
		if value, err := os.ReadFile(path); err == nil { // conntrack may be a module that is not loaded yet
			settings[path] = strings.TrimSpace(string(value))
		}
	}
	return settings
}

func checkUnchanged(before map[string]string) (err error) {
	after := HostSettings()
	for path, value := range before {
		if after[path] != value {
			err = errors.Join(err, fmt.Errorf("this machine's %s was %s, and is %s", path, value, after[path]))
		}
	}
	return err
}

// nodePrograms are copied to each node. It finds the others in the machine's /usr.
var nodePrograms = []string{"kubelet", "kube-proxy", "containerd", "containerd-shim-runc-v2", "ctr", "runc"}

// checkMachine returns every reason why this machine cannot run a cluster that is known beforehand.
func checkMachine() error {
	var errs []error
	if os.Geteuid() != 0 {
		errs = append(errs, errors.New("it needs root, to make namespaces, mounts and cgroups"))
	}
	for _, name := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy", "coredns"} {
		if _, err := apiserver.Find(name); err != nil {
			errs = append(errs, fmt.Errorf("%s is missing: `make cluster-tools` fetches it", name))
		}
	}
	for _, p := range [][2]string{{"containerd", "containerd"}, {"runc", "runc"}, {"iptables", "iptables"}, {"ip", "iproute2"}, {"nsenter", "util-linux"}, {"setpriv", "util-linux"}} {
		if _, err := exec.LookPath(p[0]); err != nil {
			errs = append(errs, fmt.Errorf("%s is missing: Debian has it in the package %s", p[0], p[1]))
		}
	}
	_, err := cniPlugins()
	return errors.Join(append(errs, err)...)
}

// cniPlugins returns the folder of the reference CNI plugins.
func cniPlugins() (string, error) {
	for _, dir := range []string{"/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"} {
		if _, err := os.Stat(filepath.Join(dir, "ptp")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("the CNI plugins are missing: Debian has them in the package containernetworking-plugins")
}
