// Package guard is the init container that holds a pod's containers back until its traffic is captured.
//
// It only reads files: the pod's metadata, which kubelet keeps in a volume, and the sockets of the
// pod's network namespace. So it needs no privilege, no token and no network.
package guard

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"time"

	"github.com/ambit-mesh/ambit/internal/base/pause"
)

// Where the webhook has kubelet put the pod's metadata.
const (
	Dir = "/etc/ambit-guard"
	// RedirectionFile has the annotation ambient.istio.io/redirection.
	RedirectionFile = "redirection"
	// ModeFile has the label istio.io/dataplane-mode.
	ModeFile = "dataplane-mode"
)

// ztunnel listens on these in each pod that it serves, for calls out and for calls in.
var ports = []int{15001, 15006, 15008}

// Wait returns nil once the pod is captured or has opted out, and ctx's error if that ends first.
// root is the container's file system. Each new reason to wait goes to log.
func Wait(ctx context.Context, root fs.FS, log io.Writer) error {
	read := func(path string) string {
		data, _ := fs.ReadFile(root, strings.TrimPrefix(path, "/")) // what cannot be read is waited for
		return strings.TrimSpace(string(data))
	}
	for said, wait := "", 20*time.Millisecond; ; wait = min(wait+wait/4, time.Second) {
		var why string
		switch {
		case read(Dir+"/"+ModeFile) == "none":
			fmt.Fprintln(log, "the pod has the label istio.io/dataplane-mode=none, so it starts outside the mesh")
			return nil
		case !listening(read("/proc/net/tcp") + "\n" + read("/proc/net/tcp6")):
			why = "ztunnel does not listen in the pod; check ambit's agent, or istio-cni, and ztunnel on this node"
		case read(Dir+"/"+RedirectionFile) != "enabled":
			why = "the pod's annotation ambient.istio.io/redirection is not enabled yet"
		default:
			fmt.Fprintln(log, "the pod is captured")
			return nil
		}
		if why != said {
			said = why
			fmt.Fprintln(log, "waiting: "+why)
		}
		if !pause.For(ctx, wait) {
			return ctx.Err()
		}
	}
}

// listening reports whether a table in the format of /proc/net/tcp has a listener on each of ports.
func listening(table string) bool {
	const localColumn, stateColumn, listen = 1, 3, "0A"
	found := map[string]bool{}
	for line := range strings.Lines(table) {
		if columns := strings.Fields(line); len(columns) > stateColumn && columns[stateColumn] == listen {
			_, port, _ := strings.Cut(columns[localColumn], ":")
			found[port] = true
		}
	}
	for _, port := range ports {
		if !found[fmt.Sprintf("%04X", port)] {
			return false
		}
	}
	return true
}
