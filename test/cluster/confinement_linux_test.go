package cluster

import (
	"os"
	"regexp"
	"strconv"

	"golang.org/x/sys/unix"
)

// checkConfinement stops a test, before it starts a pod, unless the cluster is kept from the machine. It only reads.
func (l *lab) checkConfinement() {
	l.t.Helper()
	if routes := l.sh("ip route show default; ip -6 route show default"); routes != "" {
		l.t.Fatalf("the cluster has a way out: %s", routes)
	}
	// This program is the parent of the control plane.
	own := string(must(os.ReadFile("/proc/self/cgroup")))
	for _, controller := range []string{"memory", "pids"} {
		if !regexp.MustCompile(`(?m)^(\d+:` + controller + `|0:):.*/ambit-cluster-\d+/control-plane$`).MatchString(own) {
			l.t.Fatalf("the control plane is outside the cluster's %s cgroup:\n%s", controller, own)
		}
	}
	for _, node := range l.Nodes {
		// The first process has what every program of the node inherits.
		bounding := must(strconv.ParseUint(l.on(node, `sed -n 's/^CapBnd:\s*//p' /proc/1/status`), 16, 64))
		for name, bit := range map[string]int{"SYS_MODULE": unix.CAP_SYS_MODULE, "SYS_BOOT": unix.CAP_SYS_BOOT,
			"SYS_TIME": unix.CAP_SYS_TIME, "SYS_RAWIO": unix.CAP_SYS_RAWIO} {
			if bounding&(1<<bit) != 0 {
				l.t.Fatalf("%s has the capability %s", node.Name, name)
			}
		}
		// A node's own are its network's settings, its cgroups, and the files in tmpfs that cover a sysctl.
		writable := l.on(node, `find /proc/{sys,irq,bus,fs,sysrq-trigger} /sys \( -path /proc/sys/net -o -path /sys/fs/cgroup \) -prune \
  -o -type f -writable -print 2>/dev/null | xargs -r stat -f -c '%T %n' | grep -v ^tmpfs | head; true`)
		if writable != "" {
			l.t.Fatalf("%s can write the machine's settings:\n%s", node.Name, writable)
		}
	}
}
