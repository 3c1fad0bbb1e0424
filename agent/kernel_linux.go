package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/ambit-mesh/ambit/agent/internal/capture"
	"github.com/ambit-mesh/ambit/agent/internal/reconcile"
	"github.com/ambit-mesh/ambit/agent/internal/sandbox"
)

// scansPerPeriod bounds the routine scans of /proc, however many pods are looked for.
const scansPerPeriod = 5

// kernel implements [reconcile.Kernel].
type kernel struct {
	bootID, hostRoot string
	host             capture.Netns
	finder           sandbox.Finder
}

func openKernel(c Config) (reconcile.Kernel, reconcile.Probes, error) {
	host, err := sandbox.Open("/proc/self/ns/net")
	if err != nil {
		return nil, nil, err
	}
	kubelet, err := sandbox.KubeletUID(c.Proc)
	if err != nil {
		c.Log.Warn("assuming that kubelet runs as root", "reason", err)
	}
	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without it, a record's other fields are still checked
	return &kernel{
		bootID: strings.TrimSpace(string(bootID)), hostRoot: c.HostRoot, host: capture.Netns{Netns: host},
		finder: sandbox.Finder{Proc: c.Proc, MaxAge: c.Resync / scansPerPeriod},
	}, capture.NewProbes(host, kubelet), nil
}

func (k *kernel) BootID() string        { return k.bootID }
func (k *kernel) Host() reconcile.Netns { return k.host }

func (k *kernel) Open(path string) (reconcile.Netns, error) {
	if !filepath.IsAbs(path) {
		return nil, fmt.Errorf("the network namespace %q is not an absolute path", path)
	}
	path = filepath.Clean(path)
	ns, err := sandbox.Open(filepath.Join(k.hostRoot, path))
	if rest, ok := strings.CutPrefix(path, "/proc/"); ok && errors.Is(err, fs.ErrNotExist) {
		ns, err = sandbox.Open(filepath.Join(k.finder.Proc, rest))
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, sandbox.ErrNotNetns) {
		// The host's first process sees the folders that the agent does not mount.
		if found, hostErr := sandbox.Open(filepath.Join(k.finder.Proc, "1/root", path)); hostErr == nil {
			return capture.Watch(found), nil
		}
		err = fmt.Errorf("%w; the agent needs the node's folder %s mounted beneath --host-root, which is the chart's value agent.cniNetnsDir",
			err, filepath.Dir(path))
	}
	return capture.Watch(ns), err
}

func (k *kernel) Find(uid string, ips []netip.Addr, since time.Time) (reconcile.Netns, error) {
	ns, err := k.finder.Find(uid, ips, since)
	return capture.Watch(ns), err
}
