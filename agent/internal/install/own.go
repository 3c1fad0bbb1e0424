package install

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// ownFile is a copy of the primary CNI's configuration with our entry added. The
// primary never writes it, so the plugin stays in the chain with no agent running.
const ownFile = "00-ambit.conflist"

// copyable reports whether a copy would be loaded, and would work. Multus
// delegates to the first file that is not its own, so it would call itself.
func (c *config) copyable() bool {
	return ownFile < filepath.Base(c.path) &&
		!slices.ContainsFunc(c.plugins, func(p plugin) bool { return strings.HasPrefix(p.kind, "multus") })
}

func (c *config) ownPath() string { return filepath.Join(filepath.Dir(c.path), ownFile) }

func (c *config) saveOwn(list []byte) error {
	dir := filepath.Dir(c.path)
	temp, err := c.writeLike(dir, list)
	if err != nil {
		return err
	}
	defer os.Remove(temp)
	if err := os.Rename(temp, c.ownPath()); err != nil {
		return err
	}
	return syncDir(dir)
}

func removeOwn(dir string) error {
	path := filepath.Join(dir, ownFile)
	// Looking first spares a read-only folder an error.
	if _, err := os.Lstat(path); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return os.Remove(path)
}
