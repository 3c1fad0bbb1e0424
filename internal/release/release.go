// Package release builds what is published: the programs, their archives, the chart,
// the bill of materials and the notices of the dependencies.
//
// Its output depends only on the source, the version and the Go toolchain. No shipped
// program links it.
package release

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"sigs.k8s.io/yaml"
)

const (
	module = "github.com/ambit-mesh/ambit"
	chart  = "deploy/chart"
	// buildTags leave out grpc-go's debug pages. Their templates call methods by name, so the
	// linker would keep every exported method, and each node would hold them in memory.
	buildTags = "grpcnotrace"
)

// Epoch is the time of every file. It is the earliest that a zip file can hold.
var Epoch = time.Date(1980, time.January, 1, 0, 0, 0, 0, time.UTC)

// versionPattern is semantic versioning, which Helm needs, less the "+" that no image tag may have.
var versionPattern = regexp.MustCompile(`^(0|[1-9]\d*)\.(0|[1-9]\d*)\.(0|[1-9]\d*)(-[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?$`)

// A Release is a source tree under one version.
type Release struct {
	root string
	// Version is that of the programs and the chart, and the tag of the image, such as "1.2.3".
	Version string
}

// A Platform has Go's names for an operating system and a processor.
type Platform struct{ OS, Arch string }

// Open returns the release of the repository at root. The version may be a tag, such as
// v1.2.3. An empty one is the chart's.
func Open(root, version string) (*Release, error) {
	text, err := os.ReadFile(filepath.Join(root, chart, "Chart.yaml"))
	if err != nil {
		return nil, err
	}
	var meta struct{ AppVersion string }
	if err := yaml.Unmarshal(text, &meta); err != nil {
		return nil, fmt.Errorf("%s/Chart.yaml: %w", chart, err)
	}
	if version = strings.TrimPrefix(cmp.Or(version, meta.AppVersion), "v"); !versionPattern.MatchString(version) {
		return nil, fmt.Errorf("the version %q is not of the form 1.2.3 or 1.2.3-rc.1", version)
	}
	return &Release{root, version}, nil
}

// Build writes programs, by their names under cmd/, and their NoticesFile into dir.
func (r *Release) Build(ctx context.Context, p Platform, dir string, programs ...string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	link := "-ldflags=-s -w -buildid= -X " + module + "/internal/base/version.release=v" + r.Version
	if _, err := r.runGo(ctx, p, programs, "build", "-trimpath", link, "-o", dir+string(filepath.Separator)); err != nil {
		return err
	}
	linked := dependencies{}
	if err := r.addDependencies(ctx, linked, p, programs); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, NoticesFile), linked.notices(), 0o644)
}

// runGo runs a go command on programs, with none of the user's settings that would change them.
func (r *Release) runGo(ctx context.Context, p Platform, programs []string, args ...string) ([]byte, error) {
	for _, name := range programs {
		args = append(args, "./cmd/"+name)
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir, cmd.Stderr = r.root, &stderr
	cmd.Env = append(os.Environ(), "GOOS="+p.OS, "GOARCH="+p.Arch, "CGO_ENABLED=0", "GOFLAGS=-buildvcs=false -tags="+buildTags,
		"GOAMD64=v1", "GOARM64=v8.0", "GOEXPERIMENT=", "GOFIPS140=off", "GOWORK=off")
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go %s for %s/%s: %w\n%s", args[0], p.OS, p.Arch, err, &stderr)
	}
	return out, nil
}
