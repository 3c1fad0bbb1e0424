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

// A stamp tells the versions of a file apart without reading it.
type stamp struct {
	// target is the absolute path with no symbolic links.
	target string
	info   fs.FileInfo
}

func (s stamp) same(o stamp) bool {
	return s.info != nil && o.info != nil && s.target == o.target && sameVersion(s.info, o.info)
}

func sameVersion(a, b fs.FileInfo) bool {
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

// A listing is one look at a tree, by the paths that lead there from its root.
type listing struct {
	files map[string]stamp
	// faults has the files and folders that could not be looked at.
	faults map[string]error
	// folders has those in which a change may matter.
	folders map[string]bool

	root    string
	visited map[string]bool
	watch   func(folder string)
}

// list walks a tree. It calls watch for each folder before it looks inside.
func list(root string, watch func(folder string)) *listing {
	l := &listing{
		files: map[string]stamp{}, faults: map[string]error{},
		folders: map[string]bool{}, visited: map[string]bool{}, watch: watch,
	}
	if parent, err := resolve(filepath.Dir(root)); err == nil {
		l.addFolder(parent.target)
	}
	s, err := resolve(root)
	if info, gone := os.Stat(root); err != nil && gone == nil && info.Mode()&fs.ModeNamedPipe != 0 {
		s.info, err = info, nil // the link to a shell's pipe names no path
	}
	switch l.root = s.target; {
	case err != nil:
		l.fail(root, err)
	case !s.info.IsDir() && !s.info.Mode().IsRegular():
		l.fail(root, errors.New("not a regular file or a folder"))
	default:
		l.visit(root, s)
	}
	if len(l.visited) > maxEntries {
		clear(l.files)
		l.fail(root, fmt.Errorf("more than the limit of %d manifests and folders", maxEntries))
	}
	return l
}

func resolve(path string) (s stamp, err error) {
	if s.target, err = filepath.Abs(path); err != nil {
		return s, err
	}
	if s.target, err = filepath.EvalSymlinks(s.target); err != nil {
		return s, err
	}
	s.info, err = os.Stat(s.target)
	return s, err
}

func (l *listing) fail(path string, err error) { l.faults[path] = fileError(path, err) }

func fileError(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("%s: %w", path, err)
}

func (l *listing) addFolder(folder string) {
	if !l.folders[folder] {
		l.folders[folder] = true
		l.watch(folder)
	}
}

// visit takes in a file or a folder once, however many links lead to it.
func (l *listing) visit(path string, s stamp) {
	if l.visited[s.target] || len(l.visited) > maxEntries {
		return
	}
	l.visited[s.target] = true
	if !s.info.IsDir() {
		l.addFolder(filepath.Dir(s.target))
		l.files[path] = s
		return
	}
	l.addFolder(s.target)
	entries, err := os.ReadDir(s.target)
	if err != nil {
		l.fail(path, err)
		return
	}
	for _, e := range entries {
		// Hidden names include a mounted ConfigMap's ..data, which its visible links lead into.
		name, isLink := e.Name(), e.Type()&fs.ModeSymlink != 0
		if strings.HasPrefix(name, ".") || name == "lost+found" || !isLink && !e.IsDir() && !isManifest(name) {
			continue
		}
		child := stamp{target: filepath.Join(s.target, name)}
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
