package install

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Platforms has the folders of CNI configuration that the chart's platforms use, and their folders of programs.
var Platforms = map[string][]string{
	"/etc/cni/net.d":                              {"/opt/cni/bin", "/home/kubernetes/bin"},
	"/etc/cni/multus/net.d":                       {"/var/lib/cni/bin"},
	"/var/lib/rancher/k3s/agent/etc/cni/net.d":    {"/var/lib/rancher/k3s/data/cni", "/bin"},
	"/var/snap/microk8s/current/args/cni-network": {"/var/snap/microk8s/current/opt/cni/bin"},
}

// Inspect reports whether dir holds any network configuration, and whether some of it names the plugin.
func Inspect(dir string) (configured, joined bool) {
	paths, _ := configFiles(dir) // Leave reports a bad folder
	configured = len(paths) > 0
	for _, own := range ownFiles {
		paths = append(paths, filepath.Join(dir, own))
	}
	return configured, slices.ContainsFunc(paths, func(path string) bool {
		file, _ := read(path)
		return namesPlugin.Match(file.data)
	})
}

// Leave removes the plugin from every configuration in dir. No installer may be running.
func Leave(dir string) error {
	// Another writer may be in the middle of a file; it gets a second to finish.
	err := leaveChains(dir)
	for tries := 0; err != nil && tries < 10; tries++ {
		time.Sleep(100 * time.Millisecond)
		err = leaveChains(dir)
	}
	return err
}

// RemovePlugin deletes the plugin's program, which no configuration may name, unless it
// could still be called. CRI-O and Multus tear a pod down with the configuration that it
// started with, and fail for a program that is missing. Only containerd is known not to.
// proc is a mount of the host's /proc.
func RemovePlugin(binDir, proc string) (kept bool, err error) {
	program := filepath.Join(binDir, pluginType)
	if _, err := os.Lstat(program); errors.Is(err, os.ErrNotExist) {
		return false, nil
	}
	running := map[string]bool{}
	processes, _ := os.ReadDir(proc) // with none, the program is kept
	for _, process := range processes {
		name, _ := os.ReadFile(filepath.Join(proc, process.Name(), "comm"))
		running[strings.TrimSpace(string(name))] = true
	}
	if !running["containerd"] || running["crio"] || hasMultus(binDir) {
		return true, nil
	}
	return false, os.Remove(program)
}
