package state

import (
	"encoding/json"
	"errors"
	"io/fs"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// A Pod is the record of a pod that has a sandbox. It is a lead, never proof:
// the agent checks it against the kernel.
type Pod struct {
	Version int `json:"version"`
	// UID is kubelet's.
	UID string `json:"uid"`
	// Enrollment is in protobuf JSON.
	Enrollment json.RawMessage `json:"enrollment"`
	// Sidecar has the options with which the sandbox was captured for a sidecar, likewise.
	Sidecar json.RawMessage `json:"sidecar,omitempty"`
	Sandbox Sandbox         `json:"sandbox"`
}

// A Sandbox is a pod's network namespace, and what has been done to it.
type Sandbox struct {
	// These four come from the runtime, and are empty if the plugin was not called.
	Network     string `json:"network,omitempty"`
	ContainerID string `json:"containerID,omitempty"`
	Interface   string `json:"ifname,omitempty"`
	Path        string `json:"path,omitempty"`

	Boot  string `json:"boot"`
	Inode uint64 `json:"inode"`
	// Cookie tells the namespace from a later one with the same inode.
	Cookie uint64 `json:"cookie,omitempty"`
	// IPs has at most one address of each family.
	IPs [2]netip.Addr `json:"ips"`
	// Captured says that the rules were written.
	Captured bool `json:"captured,omitempty"`
	// Served says that a ztunnel accepted the pod.
	Served bool `json:"served,omitempty"`
	// Listened says that its proxy's listeners were seen.
	Listened bool `json:"listened,omitempty"`
}

func (s Store) podsDir() string { return filepath.Join(s.Dir, "pods") }

func (s Store) podPath(uid string) string {
	return filepath.Join(s.podsDir(), url.PathEscape(uid)+".json")
}

// SavePod does not wait for the disk, because no sandbox outlives a crash of the node.
func (s Store) SavePod(p Pod) error {
	p.Version = version
	return write(s.podPath(p.UID), p, false)
}

// RemovePod succeeds if there is no record.
func (s Store) RemovePod(uid string) error { return remove(s.podPath(uid)) }

// Pods returns the records that can be read. It deletes the others, and the error names them.
func (s Store) Pods() ([]Pod, error) {
	entries, err := os.ReadDir(s.podsDir())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var pods []Pod
	errs := []error{err}
	for _, entry := range entries {
		path := filepath.Join(s.podsDir(), entry.Name())
		var p Pod
		if !strings.HasSuffix(path, ".json") {
			errs = append(errs, remove(path))
		} else if err := read(path, &p); err != nil {
			errs = append(errs, err, remove(path))
		} else {
			pods = append(pods, p)
		}
	}
	return pods, errors.Join(errs...)
}

// ErrLocked means that another process holds the store.
var ErrLocked = errors.New("an agent is running with this state folder")

// Lock makes this process the only writer, until it closes the file or ends.
func (s Store) Lock() (*os.File, error) {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(s.Dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		dir.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			err = ErrLocked
		}
		return nil, &fs.PathError{Op: "lock", Path: s.Dir, Err: err}
	}
	return dir, nil
}
