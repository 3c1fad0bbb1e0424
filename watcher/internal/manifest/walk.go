package manifest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxEntries bounds the files and folders of a tree.
const maxEntries = 100_000

// A version identifies the content of a file without reading it.
type version struct {
	// target is the absolute path with no symbolic links.
	target string
	info   fs.FileInfo
}

// same holds for a file that was only moved.
func (v version) same(o version) bool {
	return v.sameFile(o) && v.info.Size() == o.info.Size() && v.info.ModTime().Equal(o.info.ModTime())
}

func (v version) sameFile(o version) bool { return os.SameFile(v.info, o.info) }

// A listing is one scan of a tree, by the paths that lead there from its root.
type listing struct {
	files map[string]version
	// faults has the files and folders that could not be listed.
	faults map[string]error
	// folders has those in which a change may matter.
	folders map[string]bool

	root    string
	visited map[string]bool
	skip    func(path string) bool
}

func list(root string) *listing { return listWithout(root, func(string) bool { return false }) }

// listWithout leaves out the files and folders below root for which skip is true.
func listWithout(root string, skip func(path string) bool) *listing {
	l := &listing{
		skip:  skip,
		files: map[string]version{}, faults: map[string]error{},
		folders: map[string]bool{}, visited: map[string]bool{},
	}
	if parent, err := resolve(filepath.Dir(root)); err == nil {
		l.folders[parent.target] = true
	}
	v, err := resolve(root)
	if info, gone := os.Stat(root); err != nil && gone == nil && info.Mode()&fs.ModeNamedPipe != 0 {
		v.info, err = info, nil // the link to a shell's pipe names no path
	}
	switch l.root = v.target; {
	case err != nil:
		l.fail(root, err)
	case !v.info.IsDir() && !v.info.Mode().IsRegular():
		l.fail(root, errors.New("not a regular file or a folder"))
	default:
		l.visit(root, v)
	}
	if len(l.visited) > maxEntries {
		clear(l.files)
		l.fail(root, fmt.Errorf("more than the limit of %d manifests and folders", maxEntries))
	}
	return l
}

func resolve(path string) (v version, err error) {
	if v.target, err = filepath.Abs(path); err != nil {
		return v, err
	}
	if v.target, err = filepath.EvalSymlinks(v.target); err != nil {
		return v, err
	}
	v.info, err = os.Stat(v.target)
	return v, err
}

func (l *listing) fail(path string, err error) { l.faults[path] = fileError(path, err) }

// hides reports whether a path lies below a folder that could not be listed.
func (l *listing) hides(path string) bool {
	for folder := filepath.Dir(path); folder != path; path, folder = folder, filepath.Dir(folder) {
		if l.faults[folder] != nil {
			return true
		}
	}
	return false
}

// visit takes in a file or a folder once, however many links lead to it.
func (l *listing) visit(path string, v version) {
	if l.visited[v.target] || len(l.visited) > maxEntries {
		return
	}
	l.visited[v.target] = true
	if !v.info.IsDir() {
		l.folders[filepath.Dir(v.target)] = true
		l.files[path] = v
		return
	}
	l.folders[v.target] = true
	entries, err := os.ReadDir(v.target)
	if err != nil {
		l.fail(path, err)
		return
	}
	for _, e := range entries {
		// Hidden names include a mounted ConfigMap's ..data, which its visible links lead into.
		name, isLink := e.Name(), e.Type()&fs.ModeSymlink != 0
		if strings.HasPrefix(name, ".") || name == "lost+found" || !isLink && !e.IsDir() && !isManifest(name) || l.skip(filepath.Join(path, name)) {
			continue
		}
		child := version{target: filepath.Join(v.target, name)}
		if isLink {
			child, err = resolve(child.target)
		} else {
			child.info, err = e.Info()
		}
		switch {
		case err != nil:
			if e.IsDir() || isManifest(name) {
				l.fail(filepath.Join(path, name), err)
			}
		case child.info.IsDir() && !within(l.root, child.target), child.info.Mode().IsRegular() && isManifest(name):
			l.visit(filepath.Join(path, name), child)
		}
	}
}

func isManifest(name string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

// within reports whether path is folder or lies below it.
func within(path, folder string) bool {
	rel, err := filepath.Rel(folder, path)
	return err == nil && filepath.IsLocal(rel)
}
