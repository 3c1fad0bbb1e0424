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
)

// A Pod is the record of a pod that has a sandbox. It may be out of date, so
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

// Recorded returns the UIDs of the pods that have a record, readable or not.
func (s Store) Recorded() (uids []string, err error) {
	entries, err := os.ReadDir(s.podsDir())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".json"+unfinished) {
			_ = remove(filepath.Join(s.podsDir(), entry.Name())) // it is never read
		} else if name, ok := strings.CutSuffix(entry.Name(), ".json"); ok {
			if uid, err := url.PathUnescape(name); err == nil {
				uids = append(uids, uid)
			}
		}
	}
	return uids, err
}

// Pod returns a pod's record, or nil if it has none. A file that a crash of the
// node has left empty is none.
func (s Store) Pod(uid string) (*Pod, error) {
	if info, err := os.Stat(s.podPath(uid)); errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode().IsRegular() && info.Size() == 0 {
		return nil, nil
	}
	var p Pod
	if err := read(s.podPath(uid), &p); err != nil {
		return nil, err
	}
	return &p, nil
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
	if err := lock(dir); err != nil {
		dir.Close()
		return nil, &fs.PathError{Op: "lock", Path: s.Dir, Err: err}
	}
	return dir, nil
}
