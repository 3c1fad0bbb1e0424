// Package state keeps what the agent knows in files on the node. Each file is
// JSON with a version, and is replaced atomically.
package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	version = 1
	// unfinished ends the name of a file that is being written.
	unfinished = ".new"
	// DefaultDir outlives a reboot.
	DefaultDir = "/var/lib/ambit"
)

// A Name identifies a pod as the container runtime does.
type Name struct {
	UID       string `json:"uid"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

type outside struct {
	Version int    `json:"version"`
	Pods    []Name `json:"pods"`
}

// A Store is the agent's folder, and the place beside its CNI socket. The pods
// outside the mesh are listed in both, so that a plugin which is told only the
// socket finds them until the node reboots.
type Store struct{ Dir, Socket string }

func (s Store) outsidePaths() []string {
	return []string{s.Socket + ".outside.json", filepath.Join(s.Dir, "outside.json")}
}

// Outside returns the pods that were last known to be outside the mesh.
func (s Store) Outside() ([]Name, error) {
	for _, path := range s.outsidePaths() {
		var record outside
		if err := read(path, &record); !errors.Is(err, fs.ErrNotExist) {
			return record.Pods, err
		}
	}
	return nil, nil
}

// SaveOutside replaces that list. A copy that cannot be written is removed,
// because an old list could let a mesh pod start uncaptured.
func (s Store) SaveOutside(pods []Name) error {
	var errs []error
	for i, path := range s.outsidePaths() {
		if err := write(path, outside{version, pods}, i > 0); err != nil {
			errs = append(errs, err, remove(path))
		}
	}
	return errors.Join(errs...)
}

// RemoveShared deletes the files that are not one pod's: that list, and the mesh configuration.
func (s Store) RemoveShared() error {
	paths := s.outsidePaths()
	return errors.Join(remove(paths[0]), remove(paths[1]), remove(s.meshPath()))
}

func read[T any](path string, into *T) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var head struct{ Version int }
	if err = json.Unmarshal(text, &head); err == nil && head.Version != version {
		err = fmt.Errorf("its version is %d, and this program reads version %d", head.Version, version)
	}
	var value T
	if err == nil {
		err = json.Unmarshal(text, &value)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	*into = value
	return nil
}

// write must not run twice at once for one path.
func write[T any](path string, value T, durable bool) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path+unfinished, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err = file.Write(text); err == nil && durable {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, remove(file.Name()))
	}
	if err := os.Rename(file.Name(), path); err != nil || !durable {
		return err
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
