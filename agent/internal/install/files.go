package install

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	// tempPrefix starts our temporary files, whose names end in digits and so
	// are never loaded by a runtime.
	tempPrefix = ".ambit-tmp-"

	maxConfigSize = 1 << 20
)

var errChanged = errors.New("the file changed while it was being updated")

// A snapshot is a file as it was read.
type snapshot struct {
	path string
	data []byte
	info os.FileInfo
}

func read(path string) (snapshot, error) {
	s := snapshot{path: path}
	var err error
	if s.info, err = os.Stat(path); err != nil {
		return s, err
	}
	if !s.info.Mode().IsRegular() {
		return s, fmt.Errorf("%s is not a regular file", path)
	}
	f, err := os.Open(path)
	if err != nil {
		return s, err
	}
	defer f.Close()
	if s.data, err = io.ReadAll(io.LimitReader(f, maxConfigSize+1)); err == nil && len(s.data) > maxConfigSize {
		err = fmt.Errorf("%s is larger than %d bytes", path, maxConfigSize)
	}
	return s, err
}

func hasContent(path string, data []byte) bool {
	now, err := read(path)
	return err == nil && bytes.Equal(now.data, data)
}

// replace atomically puts data in the file's place, or fails with errChanged
// if the file is no longer as it was read. A symbolic link stays one.
func (s snapshot) replace(data []byte) error {
	path, err := filepath.EvalSymlinks(s.path)
	if err != nil {
		return errors.Join(errChanged, err)
	}
	temp, err := s.writeLike(filepath.Dir(path), data)
	if err != nil {
		return err
	}
	defer os.Remove(temp)
	if !hasContent(path, s.data) {
		return errChanged
	}
	if err := swapIn(temp, path, s.data, data); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

// swapIn moves temp, which holds ours, to path, which should hold old. Other
// writers take no lock, so it exchanges the files and then looks at what came
// out: a write made since the last read is put back.
func swapIn(temp, path string, old, ours []byte) error {
	switch err := exchange(temp, path); {
	case errors.Is(err, errors.ErrUnsupported):
		return os.Rename(temp, path)
	case errors.Is(err, os.ErrNotExist):
		return errChanged
	case err != nil:
		return err
	}
	if hasContent(temp, old) {
		return nil
	}
	if hasContent(path, ours) { // otherwise a still newer write has landed
		return errors.Join(errChanged, os.Rename(temp, path))
	}
	return errChanged
}

// create atomically makes a new file with the mode and owner of this one.
func (s snapshot) create(path string, data []byte) error {
	temp, err := s.writeLike(filepath.Dir(path), data)
	if err != nil {
		return err
	}
	defer os.Remove(temp)
	if err := os.Link(temp, path); errors.Is(err, os.ErrExist) {
		return errChanged
	} else if err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

// remove deletes the file, or fails with errChanged if it is no longer as it was read.
func (s snapshot) remove() error {
	if !hasContent(s.path, s.data) {
		return errChanged
	}
	dir := filepath.Dir(s.path)
	aside := filepath.Join(dir, fmt.Sprint(tempPrefix, time.Now().UnixNano()))
	if err := os.Rename(s.path, aside); err != nil {
		return err
	}
	defer os.Remove(aside)
	if !hasContent(aside, s.data) {
		if err := os.Link(aside, s.path); err != nil && !errors.Is(err, os.ErrExist) {
			return err
		}
		return errChanged
	}
	return syncDir(dir)
}

func (s snapshot) writeLike(dir string, data []byte) (string, error) {
	temp, err := writeTemp(dir, bytes.NewReader(data), s.info.Mode().Perm())
	if err == nil {
		copyOwner(s.info, temp)
	}
	return temp, err
}

// writeTemp returns the path of a new file in dir whose content is on the disk.
func writeTemp(dir string, content io.Reader, mode os.FileMode) (string, error) {
	f, err := os.CreateTemp(dir, tempPrefix)
	if err != nil {
		return "", withoutPath(err)
	}
	_, err = io.Copy(f, content)
	if err = errors.Join(withoutPath(err), f.Chmod(mode), f.Sync(), f.Close()); err != nil {
		return "", errors.Join(err, os.Remove(f.Name()))
	}
	return f.Name(), nil
}

// withoutPath drops a random file name, so that a lasting fault reads the same
// on each sync and is logged once.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// moveInto renames a temporary file to path, in the same folder, or else removes it.
func moveInto(temp, path string) error {
	defer os.Remove(temp)
	if err := os.Rename(temp, path); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

func syncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// removeLeftovers deletes the temporary files of an agent that was killed.
// Recent ones may belong to an agent that is still shutting down.
func removeLeftovers(dir string) {
	entries, _ := os.ReadDir(dir) // the caller's own work reports a bad folder
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), tempPrefix) {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > time.Minute {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}
