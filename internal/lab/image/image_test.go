package image

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sample returns an image of new files, written at a time and under a umask.
func sample(t *testing.T, arch string, written time.Time, umask os.FileMode) v1.Image {
	t.Helper()
	files := map[string]string{}
	for path, mode := range map[string]os.FileMode{"/usr/bin/program": 0o777, "/etc/text": 0o666} {
		files[path] = filepath.Join(t.TempDir(), "file")
		check(t, os.WriteFile(files[path], []byte(path), mode&^umask))
		check(t, os.Chtimes(files[path], written, written))
	}
	img, err := New(arch, AmbitConfig(), files)
	check(t, err)
	return img
}

func TestAnArchiveDependsOnlyOnContent(t *testing.T) {
	first, second := filepath.Join(t.TempDir(), "a.tar"), filepath.Join(t.TempDir(), "b.tar")
	check(t, Save(first, sample(t, "amd64", time.Unix(1e9, 0), 0o022), "ambit:1"))
	check(t, Save(second, sample(t, "amd64", time.Unix(2e9, 0), 0o077), "ambit:1"))
	a, err := os.ReadFile(first)
	check(t, err)
	b, err := os.ReadFile(second)
	check(t, err)
	if !bytes.Equal(a, b) {
		t.Error("the archives differ")
	}

	img, err := tarball.ImageFromPath(second, nil)
	check(t, err)
	content := mutate.Extract(img)
	defer content.Close()
	var got []string
	for archive := tar.NewReader(content); ; {
		header, err := archive.Next()
		if err != nil {
			break
		}
		got = append(got, fmt.Sprintf("%s %o", header.Name, header.Mode))
	}
	if diff := cmp.Diff([]string{"etc 755", "etc/text 644", "usr 755", "usr/bin 755", "usr/bin/program 755"}, got); diff != "" {
		t.Errorf("the files (-want +got):\n%s", diff)
	}
}

func TestEachArchitecturePullsItsOwnImage(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	t.Setenv("HOME", t.TempDir())
	tag, err := name.NewTag(server.Listener.Addr().String() + "/ambit:1")
	check(t, err)
	_, err = Push(t.Context(), tag, sample(t, "amd64", time.Now(), 0), sample(t, "arm64", time.Now(), 0))
	check(t, err)
	for _, arch := range []string{"amd64", "arm64"} {
		img, err := remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))
		check(t, err)
		config, err := img.ConfigFile()
		check(t, err)
		if config.Architecture != arch {
			t.Errorf("%s pulled the image for %s", arch, config.Architecture)
		}
	}
}
