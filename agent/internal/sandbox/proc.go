package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// podCgroup matches a pod's cgroup and the container's beneath it. The greedy
// start picks the innermost pod, for a node that itself runs in one.
var podCgroup = regexp.MustCompile(
	`^.*[[:punct:]]pod([[:xdigit:]]{8}(?:[-_][[:xdigit:]]{4}){3}[-_][[:xdigit:]]{12}|[[:xdigit:]]{32})(?:\.slice)?[/:]([^/]+)`)

// podOf returns the UID of the pod that the process in dir belongs to, or "".
func podOf(dir string) string {
	text, err := os.ReadFile(filepath.Join(dir, "cgroup"))
	if err != nil {
		return ""
	}
	return parseCgroup(string(text))
}

func parseCgroup(text string) string {
	var uid, container string
	for line := range strings.Lines(text) {
		m := podCgroup.FindStringSubmatch(strings.TrimSpace(line))
		if m == nil {
			continue
		}
		u := strings.ReplaceAll(m[1], "_", "-")
		c := strings.TrimSuffix(m[2], ".scope")
		c = c[strings.LastIndexAny(c, "-:")+1:]
		if uid != "" && (u != uid || c != container) {
			return ""
		}
		uid, container = u, c
	}
	return uid
}

// startTime returns when the process began, in ticks since boot.
func startTime(dir string) (uint64, error) {
	text, err := os.ReadFile(filepath.Join(dir, "stat"))
	if err != nil {
		return 0, err
	}
	// The second field is the name, which may hold spaces and brackets.
	const startField = 22 - 3
	fields := strings.Fields(string(text[strings.LastIndexByte(string(text), ')')+1:]))
	if len(fields) <= startField {
		return 0, fmt.Errorf("%s/stat has no start time", dir)
	}
	return strconv.ParseUint(fields[startField], 10, 64)
}

var (
	kubeletNames = []string{"kubelet", "kubelite", "k3s", "k3s-server", "k3s-agent"}
	// The fourth number is the file system UID, which is what owns a socket.
	socketOwner = regexp.MustCompile(`(?m)^Uid:\s+\d+\s+\d+\s+\d+\s+(\d+)`)
)

// KubeletUID returns the user whose sockets carry health probes, from proc, a
// mount of the host's /proc. A process in a pod cannot pass for kubelet.
func KubeletUID(proc string) (uint32, error) {
	host, err := os.Stat(filepath.Join(proc, "1/ns/net"))
	if err != nil {
		return 0, fmt.Errorf("identify the host's network namespace: %w", err)
	}
	entries, err := os.ReadDir(proc)
	if err != nil {
		return 0, fmt.Errorf("list processes: %w", err)
	}
	for _, entry := range entries {
		dir := filepath.Join(proc, entry.Name())
		name, _ := os.ReadFile(filepath.Join(dir, "comm"))
		if !slices.Contains(kubeletNames, strings.TrimSpace(string(name))) {
			continue
		}
		info, err := os.Stat(filepath.Join(dir, "ns/net"))
		if err != nil || idOf(info) != idOf(host) || podOf(dir) != podOf(filepath.Join(proc, "1")) {
			continue
		}
		status, _ := os.ReadFile(filepath.Join(dir, "status"))
		if m := socketOwner.FindSubmatch(status); m != nil {
			uid, err := strconv.ParseUint(string(m[1]), 10, 32)
			return uint32(uid), err
		}
	}
	return 0, fmt.Errorf("no process in %s is named any of %v", proc, kubeletNames)
}
