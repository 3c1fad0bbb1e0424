package state

import (
	"errors"
	"io/fs"
	"path/filepath"
)

// A Mesh is the last readable text of the mesh ConfigMap.
type Mesh struct {
	Version   int    `json:"version"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Text      string `json:"mesh"`
}

func (s Store) meshPath() string { return filepath.Join(s.Dir, "mesh.json") }

// Mesh returns the zero value if none was saved.
func (s Store) Mesh() (m Mesh, err error) {
	if err = read(s.meshPath(), &m); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return m, err
}

// SaveMesh waits for the disk.
func (s Store) SaveMesh(m Mesh) error {
	m.Version = version
	return write(s.meshPath(), m, true)
}
