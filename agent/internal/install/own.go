package install

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// The agent's own file is a copy of the primary CNI's configuration with our entry
// added, under a name that the runtime loads first. The primary never writes it, so
// the plugin stays in the chain with no agent running.
const (
	ownFile = "00-ambit.conflist"
	// earlyOwnFile is the name beside a primary whose file sorts before ownFile.
	earlyOwnFile = "+ambit.conflist"

	// maxRemovals is how often another program may take the copy away before it is given up.
	maxRemovals = 3
)

var ownFiles = []string{earlyOwnFile, ownFile}

func (c *config) ownPath() string {
	if filepath.Base(c.path) < ownFile {
		return filepath.Join(filepath.Dir(c.path), earlyOwnFile)
	}
	return filepath.Join(filepath.Dir(c.path), ownFile)
}

// whyNoCopy returns "" if a copy of conf would be loaded, and would work.
func (in *Installer) whyNoCopy(conf *config) string {
	switch {
	case !in.opts.OwnFile:
		return "--cni-own-file is off"
	case conf.path < conf.ownPath():
		return "no copy would sort before it"
	// Multus delegates to the first file that is not its own, so it would call itself. It
	// installs its program before it chooses that file.
	case slices.ContainsFunc(conf.plugins, func(p plugin) bool { return isMultus(p.kind) }), hasMultus(in.opts.BinDir):
		return "Multus is installed, and would delegate to a copy"
	// When it is uninstalled it takes its entry out of one file only, and deletes its program.
	case hasKind(conf.plugins, istioType):
		return "istio-cni is in that file, and would leave its entry behind in one of the two"
	case in.removals >= maxRemovals:
		return "another program keeps removing the copy (Cilium: set cni.exclusive=false)"
	}
	return ""
}

func isMultus(program string) bool { return strings.HasPrefix(program, "multus") }

func hasMultus(binDir string) bool {
	programs, _ := os.ReadDir(binDir) // copyBinary reports a bad folder
	return slices.ContainsFunc(programs, func(e os.DirEntry) bool { return isMultus(e.Name()) })
}

func hasKind(plugins []plugin, kind string) bool {
	return slices.ContainsFunc(plugins, func(p plugin) bool { return p.kind == kind })
}

// appended returns the entries that other installers, such as istio-cni's, have added
// to the copy because it sorts first, unless the primary's chain has one of the same type.
func (c *config) appended() (found []plugin, err error) {
	for _, name := range ownFiles {
		file, err := read(filepath.Join(filepath.Dir(c.path), name))
		if errors.Is(err, os.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("read the CNI configuration: %w", err)
		}
		own, err := parse(file)
		if err != nil {
			continue // it is written again
		}
		if ours := slices.IndexFunc(own.plugins, func(p plugin) bool { return p.kind == pluginType }); ours >= 0 {
			for _, p := range own.plugins[ours:] {
				if p.kind != pluginType && !hasKind(c.plugins, p.kind) && !hasKind(found, p.kind) {
					found = append(found, p)
				}
			}
		}
	}
	return found, nil
}

// joinCopy makes the agent's own file hold this chain.
func (in *Installer) joinCopy(conf *config, chain []plugin) error {
	list, err := conf.encode(chain)
	if err != nil {
		return err
	}
	path := conf.ownPath()
	// Another installer lays the file out in its own way.
	if now, err := read(path); err != nil || !sameJSON(now.data, list) {
		if !bytes.Equal(conf.data, in.copied) {
			in.recentWrites = 0 // a change of the primary CNI's is no reason to back off
		}
		if err := in.write(path, func() error { return conf.saveOwn(list) }); err != nil {
			return err
		}
	}
	in.copyPath, in.copied = path, conf.data
	return removeOwn(in.opts.ConfDir, filepath.Base(path))
}

func (c *config) saveOwn(list []byte) error {
	temp, err := c.writeLike(filepath.Dir(c.path), list)
	if err != nil {
		return err
	}
	return moveInto(temp, c.ownPath())
}

// noteRemoval counts the loss of a copy that the last sync left in place.
func (in *Installer) noteRemoval() {
	if _, err := os.Lstat(in.copyPath); in.copyPath != "" && errors.Is(err, os.ErrNotExist) {
		in.copyPath = ""
		in.removals++
	}
}

// removeOwn removes the agent's files but the one named, and what Cilium has renamed
// them to, since its clean-up would bring those back.
func removeOwn(dir, keep string) (err error) {
	for _, own := range ownFiles {
		for _, name := range []string{own, own + ".cilium_bak"} {
			path := filepath.Join(dir, name)
			// Looking first spares a read-only folder an error.
			if _, absent := os.Lstat(path); name != keep && !errors.Is(absent, os.ErrNotExist) {
				err = errors.Join(err, os.Remove(path))
			}
		}
	}
	return err
}
