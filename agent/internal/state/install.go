package state

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// An Install says what agents have put on the node, so that a cleanup needs no flags.
// Its paths are the host's.
type Install struct {
	Version int    `json:"version"`
	Node    string `json:"node"`
	Socket  string `json:"socket"`
	// ConfDirs are the folders whose configuration has had the plugin, and BinDirs those that it was copied to.
	ConfDirs []string `json:"confDirs,omitempty"`
	BinDirs  []string `json:"binDirs,omitempty"`
	// Agents are the copies of ambit-agent, with the newest last.
	Agents []string `json:"agents,omitempty"`
	// Removed says that the node has been cleaned up, so the plugin holds no pod back.
	Removed bool `json:"removed,omitempty"`
}

func (s Store) installPath() string { return filepath.Join(s.Dir, "install.json") }

// Install returns the zero value if none was saved.
func (s Store) Install() (in Install, err error) {
	if err = read(s.installPath(), &in); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return in, err
}

// SaveInstall waits for the disk. A record that cannot be written is removed,
// because an old one could say Removed.
func (s Store) SaveInstall(in Install) error {
	in.Version = version
	if err := write(s.installPath(), in, true); err != nil {
		return errors.Join(err, s.RemoveInstall())
	}
	return nil
}

// RemoveInstall succeeds if there is no record.
func (s Store) RemoveInstall() error { return remove(s.installPath()) }

// AgentLink is where people and "ambit uninstall" find the node's copy of ambit-agent.
func (s Store) AgentLink() string { return filepath.Join(s.Dir, "ambit-agent") }

// An Access lets the node ask the API server about a new pod while no agent runs.
type Access struct {
	Version    int       `json:"version"`
	Server     string    `json:"server"`
	ServerName string    `json:"serverName,omitempty"`
	Roots      string    `json:"roots"`
	Token      string    `json:"token"`
	Expires    time.Time `json:"expires"`

	Node               string `json:"node"`
	DaemonSetNamespace string `json:"daemonSetNamespace"`
	DaemonSetName      string `json:"daemonSetName"`
	// Rules are the agent's settings for enrollment.
	Rules json.RawMessage `json:"rules"`
}

func (s Store) accessPath() string  { return filepath.Join(s.Dir, "access.json") }
func (s Store) refusalPath() string { return s.Socket + ".refused" }

// Access fails with [fs.ErrNotExist] if none was saved.
func (s Store) Access() (a Access, err error) {
	err = read(s.accessPath(), &a)
	return a, err
}

// SaveAccess waits for the disk.
func (s Store) SaveAccess(a Access) error {
	a.Version = version
	return errors.Join(write(s.accessPath(), a, true), s.ForgetRefusal())
}

// RemoveAccess succeeds if there is none.
func (s Store) RemoveAccess() error { return errors.Join(remove(s.accessPath()), s.ForgetRefusal()) }

// NoteRefusal returns since when, in this boot, the Access's token has been refused.
// Several processes may call it at once.
func (s Store) NoteRefusal() (time.Time, error) {
	if err := os.MkdirAll(filepath.Dir(s.Socket), 0o755); err != nil {
		return time.Time{}, err
	}
	file, err := os.OpenFile(s.refusalPath(), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return time.Time{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return time.Time{}, err
	}
	return info.ModTime(), nil
}

// ForgetRefusal says that the token has been accepted.
func (s Store) ForgetRefusal() error { return remove(s.refusalPath()) }
