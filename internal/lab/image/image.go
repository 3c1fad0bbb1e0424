// Package image makes container images from files, with no base image and no
// daemon. The same files always give the same bytes. No shipped program links it.
package image

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/ambit-mesh/ambit/internal/release"
)

// New returns a Linux image of one layer. files maps each path in it to a file of this machine.
func New(arch string, config v1.Config, files map[string]string) (v1.Image, error) {
	var compressed bytes.Buffer
	zipper, _ := gzip.NewWriterLevel(&compressed, gzip.BestSpeed) // the level is valid
	if err := errors.Join(writeTar(zipper, files), zipper.Close()); err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(compressed.Bytes())), nil },
		tarball.WithMediaType(types.OCILayer))
	if err != nil {
		return nil, err
	}
	created := v1.Time{Time: release.Epoch}
	base, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON),
		&v1.ConfigFile{OS: "linux", Architecture: arch, Created: created, Config: config, RootFS: v1.RootFS{Type: "layers"}})
	if err != nil {
		return nil, err
	}
	return mutate.Append(base, mutate.Addendum{Layer: layer, History: v1.History{Created: created}})
}

// writeTar keeps of each file only its content, and whether it is a program.
func writeTar(w io.Writer, files map[string]string) error {
	entries := maps.Clone(files) // a folder has no source
	for name := range files {
		for dir := path.Dir(name); dir != "/" && dir != "."; dir = path.Dir(dir) {
			entries[dir] = ""
		}
	}
	archive := tar.NewWriter(w)
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		header := tar.Header{Typeflag: tar.TypeDir, Name: strings.TrimPrefix(name, "/"), Mode: 0o755, ModTime: release.Epoch}
		var content []byte
		if source := entries[name]; source != "" {
			info, err := os.Stat(source)
			if err != nil {
				return err
			}
			if content, err = os.ReadFile(source); err != nil {
				return err
			}
			header.Typeflag, header.Size = tar.TypeReg, int64(len(content))
			if info.Mode()&0o100 == 0 {
				header.Mode = 0o644
			}
		}
		if err := archive.WriteHeader(&header); err != nil {
			return err
		}
		if _, err := archive.Write(content); err != nil {
			return err
		}
	}
	return archive.Close()
}

var libraryPath = regexp.MustCompile(`(/\S+) \(0x`)

// FromPrograms is New for programs that run on this machine. It adds the shared libraries that they need.
func FromPrograms(config v1.Config, programs map[string]string) (v1.Image, error) {
	files := maps.Clone(programs)
	for _, source := range programs {
		out, err := exec.Command("ldd", source).Output()
		if err != nil && !errors.As(err, new(*exec.ExitError)) { // ldd fails on a static program
			return nil, err
		}
		for _, match := range libraryPath.FindAllStringSubmatch(string(out), -1) {
			files[match[1]] = match[1]
		}
	}
	return New(runtime.GOARCH, config, files)
}

// Save writes an archive that `ctr images import` and `docker load` read.
func Save(path string, img v1.Image, tags ...string) error {
	tagged := map[name.Reference]v1.Image{}
	for _, text := range tags {
		tag, err := name.NewTag(text)
		if err != nil {
			return fmt.Errorf("the image's name %q: %w", text, err)
		}
		tagged[tag] = img
	}
	return tarball.MultiRefWriteToFile(path, tagged)
}
