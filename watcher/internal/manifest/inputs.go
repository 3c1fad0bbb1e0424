package manifest

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// StandardInput is the name of the File that the path "-" gives.
const StandardInput = "<stdin>"

// maxTotalSize bounds the text of all the files of one List.
const maxTotalSize = 2 << 30

// A File is the text of one manifest.
type File struct {
	Name string
	Text []byte
	// Named says that it was asked for by name, and not found in a folder.
	Named bool
	// Excluded says that it, or the folder of this name, was left out on request.
	Excluded bool
	// Err says why there is no text.
	Err error
}

// List reads files, pipes, folder trees and, for "-", stdin. Each file comes once: in the
// order of the paths, and then by name. exclude has globs, in which ** may cross folders.
func List(paths, exclude []string, stdin io.Reader) []File {
	c := collector{exclude: globs(exclude), seen: map[string]int{}}
	for _, path := range paths {
		info, err := os.Stat(path)
		switch name := filepath.Clean(path); {
		case path == "-":
			c.add(File{Name: StandardInput, Named: true}, path, func() ([]byte, error) { return readText(stdin, 0) })
		case err != nil:
			c.files = append(c.files, File{Name: path, Named: true, Err: err})
		case info.IsDir():
			c.addFolder(name)
		case c.excludes(name, name):
			c.files = append(c.files, File{Name: name, Excluded: true})
		default:
			v, _ := resolve(name) // the link to a shell's pipe names no path
			if v.target == "" {
				v.target = name
			}
			c.add(File{Name: name, Named: true}, v.target, func() ([]byte, error) { return readStream(name, info.Size()) })
		}
	}
	return c.files
}

type collector struct {
	files   []File
	exclude []*regexp.Regexp
	seen    map[string]int // the index in files, by target
	size    int64
}

func (c *collector) add(f File, target string, read func() ([]byte, error)) {
	if i, ok := c.seen[target]; ok {
		c.files[i].Named = c.files[i].Named || f.Named
		return
	}
	if c.seen[target] = len(c.files); c.size > maxTotalSize {
		f.Err = fmt.Errorf("the manifests are larger than the limit of %d GiB in all", maxTotalSize>>30)
	} else if f.Text, f.Err = read(); f.Err != nil {
		f.Text = nil
	}
	c.files, c.size = append(c.files, f), c.size+int64(len(f.Text))
}

func (c *collector) addFolder(root string) {
	before := len(c.files)
	l := listWithout(root, func(path string) bool {
		below, _ := filepath.Rel(root, path)
		excluded := c.excludes(path, below)
		if excluded {
			c.files = append(c.files, File{Name: path, Excluded: true})
		}
		return excluded
	})
	for _, name := range slices.Sorted(maps.Keys(l.faults)) {
		c.files = append(c.files, File{Name: name, Named: name == root, Err: errors.Unwrap(l.faults[name])})
	}
	for _, name := range slices.Sorted(maps.Keys(l.files)) {
		c.add(File{Name: name}, l.files[name].target, func() ([]byte, error) { return readFile(l.files[name]) })
	}
	if len(l.files) == 0 && len(c.files) == before {
		c.files = append(c.files, File{Name: root, Named: true, Err: errors.New("the folder has no .yaml, .yml or .json file")})
	}
}

// excludes matches a glob with the start of a path, or with any part of it that is below the folder that was named.
func (c *collector) excludes(path, below string) bool {
	path, below = filepath.ToSlash(path), filepath.ToSlash(below)
	return slices.ContainsFunc(c.exclude, func(glob *regexp.Regexp) bool {
		for rest, more := below, true; more; _, rest, more = strings.Cut(rest, "/") {
			if glob.MatchString(rest) {
				return true
			}
		}
		return glob.MatchString(path)
	})
}

var globSyntax = strings.NewReplacer(`\*\*/`, `(.*/)?`, `\*\*`, `.*`, `\*`, `[^/]*`, `\?`, `[^/]`)

func globs(patterns []string) (all []*regexp.Regexp) {
	for _, p := range patterns {
		p = strings.ToValidUTF8(filepath.ToSlash(filepath.Clean(p)), "?")
		all = append(all, regexp.MustCompile("^"+globSyntax.Replace(regexp.QuoteMeta(p))+"(/|$)"))
	}
	return all
}

func readStream(name string, size int64) ([]byte, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return readText(f, size)
}
