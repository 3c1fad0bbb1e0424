package cluster

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	// maxMemory and maxThreads bound a whole cluster, with the program that runs it.
	maxMemory, maxThreads = "6G", "8192"
)

// limits has the files to write for each controller of cgroup v1, and under "." for v2.
var limits = map[string]map[string]string{
	"memory": {"memory.limit_in_bytes": maxMemory},
	"pids":   {"pids.max": maxThreads},
	// By default the whole cluster would weigh as much as one busy thread beside it.
	"cpu": {"cpu.shares": "8192"},
	".":   {"memory.max": maxMemory, "pids.max": maxThreads, "cgroup.subtree_control": "+cpu +cpuset +memory +pids"},
}

// cgroups is one cgroup in each of the machine's hierarchies. The key is where the
// hierarchy is mounted, below cgroupRoot: "memory" with cgroup v1, or "." with v2 alone.
type cgroups map[string]string

// parentCgroups returns the cgroups in which a cluster's belong. With v1 those are this
// process's own, so that its limits hold. With v2, a cgroup that has processes cannot
// hand controllers to children, so it is the one above.
func parentCgroups() (cgroups, error) {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	_, err = os.Stat(cgroupRoot + "/cgroup.controllers")
	v2 := err == nil
	parents, offered := cgroups{}, []string(nil)
	for line := range strings.Lines(string(own)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		name, path := strings.TrimPrefix(fields[1], "name="), fields[2]
		switch {
		case v2 && name == "":
			parents["."] = filepath.Join(cgroupRoot, filepath.Dir(path))
			controllers, err := os.ReadFile(filepath.Join(parents["."], "cgroup.subtree_control"))
			if err != nil {
				return nil, err
			}
			offered = strings.Fields(string(controllers))
		// With v1, a frozen process cannot be killed, and would outlive the cluster. runc can do without.
		case !v2 && name != "freezer":
			if name == "" {
				name = "unified"
			}
			dir := filepath.Join(cgroupRoot, name, path)
			if _, err := os.Stat(dir); err == nil {
				parents[name], offered = dir, append(offered, strings.Split(name, ",")...)
			}
		}
	}
	for _, controller := range []string{"cpu", "cpuset", "memory", "pids"} {
		if !slices.Contains(offered, controller) {
			return nil, fmt.Errorf("kubelet needs the cgroup controller %s, which this process lacks; "+
				"with systemd, run it under `systemd-run --scope -p Delegate=yes`", controller)
		}
	}
	return parents, nil
}

// below names the children with a name.
func (c cgroups) below(name string) cgroups {
	children := cgroups{}
	for hierarchy, dir := range c {
		children[hierarchy] = filepath.Join(dir, name)
	}
	return children
}

func (c cgroups) create() error {
	for hierarchy, dir := range c {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		if hierarchy != "cpuset" {
			continue
		}
		// With v1, no process may join until these are set.
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			value, err := os.ReadFile(filepath.Join(filepath.Dir(dir), file))
			if err = errors.Join(err, os.WriteFile(filepath.Join(dir, file), value, 0)); err != nil {
				return err
			}
		}
	}
	return nil
}

// limit bounds all that will run below new cgroups.
func (c cgroups) limit() error {
	for hierarchy, dir := range c {
		for controller := range strings.SplitSeq(hierarchy, ",") {
			for file, value := range limits[controller] {
				if err := os.WriteFile(filepath.Join(dir, file), []byte(value), 0); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// join moves this process into the cgroups.
func (c cgroups) join() error {
	for _, dir := range c {
		if err := os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte("0"), 0); err != nil {
			return err
		}
	}
	return nil
}

// remove deletes the cgroups and all below them. Their processes must have been killed.
func (c cgroups) remove() (err error) {
	for _, dir := range c {
		err = errors.Join(err, removeCgroup(dir))
	}
	return err
}

func removeCgroup(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, removeCgroup(filepath.Join(dir, entry.Name())))
		}
	}
	if err != nil {
		return err
	}
	// A cgroup is busy until the kernel has finished with its dead processes.
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		if err := os.Remove(dir); !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return err
		}
	}
}
