package release

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
)

var host = Platform{runtime.GOOS, runtime.GOARCH}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// smallRepository has ambit's own chart and version package, and programs that compile quickly.
func smallRepository(t *testing.T) string {
	root := t.TempDir()
	for _, dir := range []string{chart, "internal/base/version"} {
		if err := os.CopyFS(filepath.Join(root, dir), os.DirFS("../../"+dir)); err != nil {
			t.Fatal(err)
		}
	}
	for name, text := range map[string]string{
		"go.mod": "module " + module + "\ngo 1.26\nrequire (\nexample.com/lib v1.0.0\nexample.com/node v2.0.0+incompatible\n)\n" +
			"replace example.com/lib => ./lib\nreplace example.com/node => ./node\n",
		"cmd/ambit/main.go":       `package main; import (_ "example.com/lib/copied"; "` + module + `/internal/base/version"); func main() { println(version.String()) }`,
		"cmd/ambit-agent/main.go": `package main; import _ "example.com/node"; func main() {}`,
		"lib/go.mod":              "module example.com/lib",
		"lib/LICENSE":             "the library's licence",
		"lib/NOTICE.txt":          "the library's notice",
		"lib/copied/COPYING":      "the copied code's licence",
		"lib/copied/license.go":   "package copied // source code",
		"lib/unused/LICENSE":      "the unused code's licence",
		"node/go.mod":             "module example.com/node",
		"node/node.go":            "package node",
		"node/LICENSE.md":         "the agent's library's licence",
	} {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func run(t *testing.T, dir string, command ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", command, err, out)
	}
	return string(out)
}

func TestARelease(t *testing.T) {
	if host.OS != "linux" {
		t.Skip("it runs the program for Linux")
	}
	write := func() string {
		out := filepath.Join(t.TempDir(), "new")
		err := must(Open(smallRepository(t), "1.2.3-rc.1")).Write(t.Context(), out, "registry.example/ambit", []Platform{host})
		if err != nil {
			t.Fatal(err)
		}
		return out
	}
	out := write()
	read := func(name string) string { return string(must(os.ReadFile(filepath.Join(out, name)))) }
	const name = "ambit-1.2.3-rc.1"
	archive := name + "-linux-" + host.Arch + ".tar.gz"

	t.Run("every file has its checksum", func(t *testing.T) {
		var want string
		for _, file := range []string{NoticesFile, archive, name + ".cdx.json", name + ".tgz"} {
			want += fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(read(file))), file)
		}
		if diff := cmp.Diff(want, read("SHA256SUMS")); diff != "" {
			t.Error(diff)
		}
	})
	t.Run("another folder, time and environment give the same bytes", func(t *testing.T) {
		t.Setenv("GOAMD64", "v3")
		t.Setenv("GOFLAGS", "-tags=other")
		if diff := cmp.Diff(read("SHA256SUMS"), string(must(os.ReadFile(filepath.Join(write(), "SHA256SUMS"))))); diff != "" {
			t.Error(diff)
		}
	})
	t.Run("the program has the version, and its own notices", func(t *testing.T) {
		dir := t.TempDir()
		run(t, dir, "tar", "-xzf", filepath.Join(out, archive))
		if got := run(t, dir, "./ambit"); got != "v1.2.3-rc.1\n" {
			t.Errorf("its version is %q", got)
		}
		notices := string(must(os.ReadFile(filepath.Join(dir, NoticesFile))))
		for text, want := range map[string]bool{
			"example.com/lib@v1.0.0: LICENSE": true, "the library's licence": true, "the library's notice": true, "the copied code's licence": true,
			"The Go Authors": true, "the unused code's": false, "// source code": false, "the agent's library's": false,
		} {
			if strings.Contains(notices, text) != want {
				t.Errorf("the notices have %q: %v, want %v", text, !want, want)
			}
		}
	})
	t.Run("the bill and the notices cover the image too", func(t *testing.T) {
		var bom struct{ Components []struct{ PURL string } }
		if err := json.Unmarshal([]byte(read(name+".cdx.json")), &bom); err != nil {
			t.Fatal(err)
		}
		goVersion := strings.TrimPrefix(strings.TrimSpace(run(t, "", "go", "env", "GOVERSION")), "go")
		want := "[{pkg:golang/example.com/lib@v1.0.0} {pkg:golang/example.com/node@v2.0.0%2Bincompatible} {pkg:golang/stdlib@v" + goVersion + "}]"
		if got := fmt.Sprint(bom.Components); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		if !strings.Contains(read(NoticesFile), "the agent's library's licence") {
			t.Error("the notices lack what only the agent links")
		}
	})
	t.Run("the chart has the version, and names the image", func(t *testing.T) {
		helm := kubetest.Binary(t, "helm")
		if got := run(t, out, helm, "show", "chart", name+".tgz"); !strings.Contains(got, "\nversion: 1.2.3-rc.1\n") {
			t.Errorf("the chart is:\n%s", got)
		}
		want := run(t, "../..", helm, "template", chart, "--set", "image.repository=registry.example/ambit")
		want = strings.ReplaceAll(want, must(Open("../..", "")).Version, "1.2.3-rc.1")
		if diff := cmp.Diff(want, run(t, out, helm, "template", name+".tgz")); diff != "" || !strings.Contains(want, `"registry.example/ambit:1.2.3-rc.1"`) {
			t.Errorf("the package does not render as the folder does, with the new image:\n%s", diff)
		}
	})
}

// It packs files that stand for a build, since no test compiles for another platform.
func TestWindowsGetsAZipFile(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"ambit.exe", NoticesFile} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("the text of "+name), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	suffix, archive, err := packProgram(Platform{"windows", "amd64"}, dir)
	if err != nil || suffix != ".zip" {
		t.Fatalf("got the suffix %q and %v", suffix, err)
	}
	files := must(zip.NewReader(bytes.NewReader(archive), int64(len(archive))))
	for _, name := range []string{"ambit.exe", NoticesFile} {
		if got, err := fs.ReadFile(files, name); string(got) != "the text of "+name {
			t.Errorf("%s has %q: %v", name, got, err)
		}
	}
}

func TestADependencyWithoutALicenceStopsTheBuild(t *testing.T) {
	root := smallRepository(t)
	if err := os.Rename(filepath.Join(root, "node/LICENSE.md"), filepath.Join(root, "node/NOTICE")); err != nil {
		t.Fatal(err)
	}
	err := must(Open(root, "")).Build(t.Context(), host, t.TempDir(), "ambit-agent")
	if err == nil || !strings.Contains(err.Error(), "the package example.com/node: no licence") {
		t.Errorf("got %v", err)
	}
}

func TestEveryDependencyOfAmbitHasALicence(t *testing.T) {
	r, all := must(Open("../..", "")), dependencies{}
	for _, p := range Platforms {
		if err := r.addDependencies(t.Context(), all, p, []string{"..."}); err != nil {
			t.Fatal(err)
		}
	}
	if all["google.golang.org/grpc"] == nil || all["github.com/google/nftables"] == nil || all["pgregory.net/rapid"] != nil {
		t.Errorf("the programs link %v", slices.Sorted(maps.Keys(all)))
	}
}

func TestVersions(t *testing.T) {
	var meta struct{ Version string }
	if err := yaml.Unmarshal(must(os.ReadFile("../../"+chart+"/Chart.yaml")), &meta); err != nil {
		t.Fatal(err)
	}
	if got := must(Open("../..", "")).Version; got != meta.Version {
		t.Errorf("the chart's appVersion is %s and its version %s", got, meta.Version)
	}
	if got := must(Open("../..", "v1.2.3")).Version; got != "1.2.3" {
		t.Errorf("a tag gives the version %s", got)
	}
	for _, version := range []string{"1.2", "1.02.3", "1.2.3+build", "1.2.3 -X a=b", "../1.2.3", "latest"} {
		if _, err := Open("../..", version); err == nil || !strings.Contains(err.Error(), "is not of the form 1.2.3") {
			t.Errorf("%s: got %v", version, err)
		}
	}
}
