package cluster

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/ambit-mesh/ambit/internal/lab/image"
)

// releaseCommit and releaseVersion name the last release.
const releaseCommit, releaseVersion = "b211694", "0.1.0"

func hasRelease() bool { return exec.Command("git", "cat-file", "-e", releaseCommit).Run() == nil }

// downloadRelease fetches the release's modules, which cannot be done inside the cluster's network.
func downloadRelease() error {
	if !hasRelease() {
		return nil
	}
	out, err := exec.Command("bash", "-euo", "pipefail", "-c", `cd "$(mktemp -d)"; trap 'rm -r "$PWD"' EXIT
git -C "$0" archive "$1" go.mod go.sum | tar -x; go mod download`, root, releaseCommit).CombinedOutput()
	if err != nil {
		return fmt.Errorf("download the release's modules: %w: %s", err, out)
	}
	return nil
}

// startRelease is startMesh with the release's programs and chart. No image of it is published, so they
// come from the repository's history, and the test skips in a shallow clone, even with CI=true.
func startRelease(t *testing.T) *lab {
	t.Helper()
	if !hasRelease() {
		t.Skip("it builds the release from the repository's history, which this clone lacks: run `git fetch --unshallow`")
	}
	l := start(t)
	l.sh("mkdir release; cd release; git -C " + root + " archive " + releaseCommit + " | tar -x\n" + buildStatic + "-o bin/ ./cmd/...")
	l.push(registry+"/ambit:"+releaseVersion, image.AmbitConfig(),
		map[string]string{"/usr/local/bin/ambit": l.dir + "/release/bin/ambit", "/usr/local/bin/ambit-cni": l.dir + "/release/bin/ambit-cni"})
	l.startTraffic()
	l.sh(strings.ReplaceAll(l.commands(newCluster, 2), "deploy/chart", "release/deploy/chart"))
	l.sh("kubectl label namespace " + meshed + " istio.io/dataplane-mode=ambient")
	l.settle(expect(proxied))
	return l
}

func TestAnUpgradeFromTheReleaseAndARollback(t *testing.T) {
	l := startRelease(t)
	l.upgradeAndRollBack(releaseVersion, expect(proxied), l.replacePods)
}

func (l *lab) chartVersion() string {
	l.t.Helper()
	return l.sh("helm show chart deploy/chart | sed -n 's/^appVersion: //p'")
}

// raiseVersion gives the chart and the image another version, and nothing else that is new. It returns the old one.
func (l *lab) raiseVersion() string {
	l.t.Helper()
	old := l.chartVersion()
	pushed, err := remote.Get(must(name.NewTag(registry + "/ambit:" + old)))
	l.check(err)
	l.check(remote.Tag(must(name.NewTag(registry+"/ambit:99.0.0")), pushed))
	l.sh("sed -i 's/^appVersion: .*/appVersion: 99.0.0/' deploy/chart/Chart.yaml")
	return old
}

// upgradeAndRollBack goes from the installed version to the chart's and back, and runs more steps after each.
func (l *lab) upgradeAndRollBack(installed string, want expectation, more func()) {
	l.t.Helper()
	const images = `kubectl -n istio-system get pods -l app.kubernetes.io/name=ambit -o jsonpath='{range .items[*].spec.containers[*]}{.image}{"\n"}{end}' | sort -u`
	for block, version := range []string{l.chartVersion(), installed} {
		l.during("going to "+version, want, func() {
			l.follow(upgrading, block)
			l.await(images, registry+"/ambit:"+version)
			more()
		})
	}
}
