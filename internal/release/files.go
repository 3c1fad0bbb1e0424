package release

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing/fstest"
)

// Platforms are those for which the command line is released.
var Platforms = []Platform{{"linux", "amd64"}, {"linux", "arm64"}, {"darwin", "amd64"}, {"darwin", "arm64"}, {"windows", "amd64"}}

// Write puts the files of a release into dir: an archive of the command line for each
// platform, the chart, a bill of materials, the notices and their checksums. repository
// is the image that the chart names by default, or "" for the one in its values.
func (r *Release) Write(ctx context.Context, dir, repository string, platforms []Platform) (err error) {
	name, files, linked := "ambit-"+r.Version, map[string][]byte{}, dependencies{}
	if files[name+".tgz"], err = r.packChart(repository); err != nil {
		return err
	}
	for _, p := range platforms {
		suffix, archive, err := r.commandLine(ctx, p)
		if err != nil {
			return err
		}
		files[name+"-"+p.OS+"-"+p.Arch+suffix] = archive
		programs := []string{"ambit"}
		if p.OS == "linux" { // the bill and the notices cover the image too
			programs = []string{"..."}
		}
		if err := r.addDependencies(ctx, linked, p, programs); err != nil {
			return err
		}
	}
	files[NoticesFile] = linked.notices()
	if files[name+".cdx.json"], err = linked.bom(r.Version); err != nil {
		return err
	}
	var sums []byte
	for _, name := range slices.Sorted(maps.Keys(files)) {
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(files[name]), name)
	}
	files["SHA256SUMS"] = sums
	err = os.MkdirAll(dir, 0o755)
	for name, content := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), content, 0o644))
	}
	return err
}

// A tree is the content of an archive, with no time, owner or mode of this machine's.
type tree fstest.MapFS

func (t tree) add(name string, content []byte, mode fs.FileMode) {
	t[name] = &fstest.MapFile{Data: content, Mode: mode, ModTime: Epoch}
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		t[dir] = &fstest.MapFile{Mode: fs.ModeDir | 0o755, ModTime: Epoch}
	}
}

// commandLine returns an archive of the program ambit with its notices.
func (r *Release) commandLine(ctx context.Context, p Platform) (suffix string, archive []byte, err error) {
	dir, err := os.MkdirTemp("", "ambit-release-")
	if err != nil {
		return "", nil, err
	}
	defer os.RemoveAll(dir)
	if err := r.Build(ctx, p, dir, "ambit"); err != nil {
		return "", nil, err
	}
	return packProgram(p, dir)
}

// packProgram packs what Build wrote, in the format that the platform opens without other tools.
func packProgram(p Platform, dir string) (suffix string, archive []byte, err error) {
	program, pack, suffix, t := "ambit", tarGz, ".tar.gz", tree{}
	if p.OS == "windows" {
		program, pack, suffix = "ambit.exe", zipped, ".zip"
	}
	for name, mode := range map[string]fs.FileMode{program: 0o755, NoticesFile: 0o644} {
		content, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			return "", nil, err
		}
		t.add(name, content, mode)
	}
	archive, err = pack(t)
	return suffix, archive, err
}

// packChart does what "helm package" does, which cannot change a value and records each file's time.
func (r *Release) packChart(repository string) ([]byte, error) {
	source, t := os.DirFS(filepath.Join(r.root, chart)), tree{}
	err := fs.WalkDir(source, ".", func(name string, e fs.DirEntry, err error) error {
		if err != nil || e.IsDir() || strings.HasPrefix(e.Name(), ".") {
			return err
		}
		content, err := fs.ReadFile(source, name)
		t.add("ambit/"+name, content, 0o644)
		return err
	})
	if err != nil {
		return nil, err
	}
	// The line is replaced in the text, so that the comments stay.
	set := func(file, key, value string) error {
		line, f := regexp.MustCompile(`(?m)^`+key+`: .*$`), t["ambit/"+file]
		if f == nil || len(line.FindAll(f.Data, -1)) != 1 {
			return fmt.Errorf("%s/%s does not have one line that starts with %q", chart, file, key)
		}
		f.Data = line.ReplaceAllLiteral(f.Data, fmt.Appendf(nil, "%s: %q", key, value))
		return nil
	}
	err = errors.Join(set("Chart.yaml", "version", r.Version), set("Chart.yaml", "appVersion", r.Version))
	if repository != "" {
		err = errors.Join(err, set("values.yaml", "  repository", repository))
	}
	if err != nil {
		return nil, err
	}
	return tarGz(t)
}

func tarGz(t tree) ([]byte, error) {
	var b bytes.Buffer
	compressed := gzip.NewWriter(&b)
	w := tar.NewWriter(compressed)
	err := errors.Join(w.AddFS(fstest.MapFS(t)), w.Close(), compressed.Close())
	return b.Bytes(), err
}

func zipped(t tree) ([]byte, error) {
	var b bytes.Buffer
	w := zip.NewWriter(&b)
	err := errors.Join(w.AddFS(fstest.MapFS(t)), w.Close())
	return b.Bytes(), err
}
