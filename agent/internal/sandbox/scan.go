package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"
)

// ErrNotFound means that no running process leads to the pod's namespace.
var ErrNotFound = errors.New("no process of the pod has a network namespace that fits")

// A Finder finds pods' namespaces through their processes. It is safe for concurrent use.
type Finder struct {
	// Proc is a mount of the host's /proc, and MaxAge how long one scan of it is reused.
	Proc   string
	MaxAge time.Duration

	mu           sync.Mutex
	index        *Index
	began, ended time.Time
}

// Find is [Index.Open]. It scans again rather than fail on a scan that began before since.
func (f *Finder) Find(uid string, ips []netip.Addr, since time.Time) (*Netns, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.index != nil && time.Since(f.ended) <= f.MaxAge {
		if ns, err := f.index.Open(uid, ips); err == nil || !f.began.Before(since) {
			return ns, err
		}
	}
	f.began = time.Now()
	index, err := Scan(f.Proc)
	f.index, f.ended = index, time.Now()
	if err != nil {
		// Not wrapped, because a missing /proc does not mean a missing sandbox.
		return nil, errors.New("look for the pod's processes: " + err.Error())
	}
	return index.Open(uid, ips)
}

// An Index lists the pods' processes at the moment of a Scan. It holds nothing open.
type Index struct {
	// byPod has the processes of each pod UID, oldest first.
	byPod map[string][]process
	// owner is the pod of the oldest process in each namespace. Other pods'
	// processes may have entered it since.
	owner map[ID]string
}

type process struct {
	dir   string
	pod   string
	netns ID
	pid   int
	start uint64
}

// Scan reads proc, a mount of the host's /proc. It leaves out the namespace of
// process 1, so the host's own is never taken for a pod's.
func Scan(proc string) (*Index, error) {
	host, err := os.Stat(filepath.Join(proc, "1/ns/net"))
	if err != nil {
		return nil, fmt.Errorf("identify the host's network namespace: %w", err)
	}
	entries, err := os.ReadDir(proc)
	if err != nil {
		return nil, fmt.Errorf("list processes: %w", err)
	}
	var all []process
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// A process may end at any point, so one that cannot be read is passed over.
		p := process{dir: filepath.Join(proc, entry.Name()), pid: pid}
		info, err := os.Stat(filepath.Join(p.dir, "ns/net"))
		if err != nil || idOf(info) == idOf(host) {
			continue
		}
		p.netns = idOf(info)
		if p.pod = podOf(p.dir); p.pod == "" {
			continue
		}
		if p.start, err = startTime(p.dir); err == nil {
			all = append(all, p)
		}
	}
	slices.SortFunc(all, func(a, b process) int { return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.pid, b.pid)) })
	x := &Index{byPod: map[string][]process{}, owner: map[ID]string{}}
	for _, p := range all {
		x.byPod[p.pod] = append(x.byPod[p.pod], p)
		if x.owner[p.netns] == "" {
			x.owner[p.netns] = p.pod
		}
	}
	return x, nil
}

// Open opens the namespace of a pod, given the IPs in its status, or returns an
// error that wraps ErrNotFound.
//
// With IPs, the namespace must hold one of them. With none, it is the oldest that
// a process of this pod was the first to enter. A static pod is found by its own
// UID, not by its mirror pod's.
func (x *Index) Open(uid string, ips []netip.Addr) (*Netns, error) {
	var failure error
	tried := map[ID]bool{}
	for _, p := range x.byPod[uid] {
		foreign := x.owner[p.netns] != p.pod
		if tried[p.netns] || foreign && len(ips) == 0 {
			continue
		}
		n, err := p.open()
		if err != nil {
			if !errors.Is(err, os.ErrNotExist) {
				failure = err
			}
			continue
		}
		tried[p.netns] = true
		if len(ips) == 0 {
			return n, nil
		}
		held, err := n.Addrs()
		if slices.ContainsFunc(ips, func(ip netip.Addr) bool { return slices.Contains(held, ip.Unmap()) }) {
			return n, nil
		}
		failure = cmp.Or(err, failure)
		n.Close()
	}
	return nil, errors.Join(fmt.Errorf("pod %q with IPs %v: %w", uid, ips, ErrNotFound), failure)
}

// open fails if the process's number or namespace has changed hands since the scan.
func (p process) open() (*Netns, error) {
	n, err := Open(filepath.Join(p.dir, "ns/net"))
	if err != nil {
		return nil, err
	}
	if n.ID() != p.netns || podOf(p.dir) != p.pod {
		n.Close()
		return nil, os.ErrNotExist
	}
	return n, nil
}
