package cluster

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/internal/lab/cluster"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
)

// timeout bounds each command and each wait, on a machine that may be overloaded.
const timeout = 10 * time.Minute

var (
	enabled = os.Getenv("E2E") == "true"
	root    = must(filepath.Abs("../.."))
)

func TestMain(m *testing.M) {
	if enabled {
		if err := downloadRelease(); err != nil {
			log.Fatal(err)
		}
		if err := cluster.Enter(); err != nil {
			log.Fatal(err)
		}
	}
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A lab is a new cluster, and a user's terminal. Its methods fail the test on error.
type lab struct {
	*cluster.Cluster
	t *testing.T
	// dir is where commands run. It has the charts deploy/chart, istio/base and istio/ztunnel.
	dir   string
	env   []string
	began time.Time
}

// start returns an empty cluster that lasts until the test ends, and whose registry has the images.
// There is one cluster at a time, so no test is parallel.
func start(t *testing.T) *lab {
	t.Helper()
	if !enabled {
		t.Skip("`make e2e` runs it")
	}
	l := &lab{t: t, dir: t.TempDir(), began: time.Now()}
	l.env = append(os.Environ(), "HELM_CONFIG_HOME="+l.dir, "HELM_CACHE_HOME="+l.dir, "HELM_DATA_HOME="+l.dir, "KUBECACHEDIR="+l.dir,
		"PATH="+strings.Join([]string{programs(), filepath.Dir(kubetest.Binary(t, "helm")), filepath.Dir(kubetest.Binary(t, "kubectl")), os.Getenv("PATH")}, ":"))
	l.publish()
	ctx, cancel := context.WithTimeout(t.Context(), cluster.StartTimeout)
	defer cancel()
	var err error
	l.Cluster, err = cluster.Start(ctx)
	l.check(err)
	l.env = append(l.env, "KUBECONFIG="+l.Kubeconfig())
	t.Cleanup(func() {
		if t.Failed() {
			l.describe()
		}
		l.check(l.Close())
	})
	l.checkConfinement()
	l.trustRegistry()
	l.copyCharts()
	return l
}

func (l *lab) check(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

func (l *lab) logf(format string, args ...any) {
	l.t.Helper()
	l.t.Logf("%4.0fs %s", time.Since(l.began).Seconds(), fmt.Sprintf(format, args...))
}

func (l *lab) write(path, text string) {
	l.t.Helper()
	l.check(os.MkdirAll(filepath.Dir(path), 0o755))
	l.check(os.WriteFile(path, []byte(text), 0o644))
}

// try runs shell commands, with helm, kubectl and ambit on PATH, until one fails. It returns their
// standard output, and ends what they left in the background.
func (l *lab) try(script string) (string, error) {
	// Not the test's context, which has ended by the time that cleanups run.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(l.t.Context()), timeout)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, "bash", "-euo", "pipefail", "-c", "trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n"+script)
	cmd.Dir, cmd.Env, cmd.Stderr, cmd.WaitDelay = l.dir, l.env, &stderr, 5*time.Second
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", script, err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

// sh is try for commands that must succeed.
func (l *lab) sh(script string) string {
	l.t.Helper()
	l.logf("$ %s", strings.TrimSpace(script))
	out, err := l.try(script)
	l.check(err)
	return out
}

// on runs shell commands on a node, and returns what they printed.
func (l *lab) on(node *cluster.Node, script string) string {
	l.t.Helper()
	out, err := node.Command(l.t.Context(), "bash", "-c", script).CombinedOutput()
	if err != nil {
		l.t.Fatalf("on %s, %s: %v\n%s", node.Name, script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (l *lab) eventually(check func() error) {
	l.t.Helper()
	deadline := time.Now().Add(timeout)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			l.t.Fatal(err)
		}
		time.Sleep(500 * time.Millisecond)
	}
}

// await repeats commands until they succeed and print what is wanted.
func (l *lab) await(script, want string) {
	l.t.Helper()
	l.eventually(func() error {
		got, err := l.try(script)
		if err == nil && got != want {
			err = fmt.Errorf("%s printed %q, want %q", script, got, want)
		}
		return err
	})
}

// reboot cuts a node's power, and returns when kubelet is ready again.
func (l *lab) reboot(node *cluster.Node) {
	l.t.Helper()
	l.logf("rebooting %s", node.Name)
	l.check(node.PowerOff())
	ctx, cancel := context.WithTimeout(l.t.Context(), cluster.StartTimeout)
	defer cancel()
	l.check(node.Boot(ctx))
}

// forgetConnections empties the nodes' own conntrack tables, which fails the calls that are under way. A call that got no
// answer stays there for two minutes, and would send a later one from the same port to an address that its server no longer has.
func (l *lab) forgetConnections() {
	l.t.Helper()
	for _, node := range l.Nodes {
		l.on(node, "conntrack --flush")
	}
}

// describe logs what explains most failures.
func (l *lab) describe() {
	out, err := l.try(`set +e
kubectl get pods -A -o wide
kubectl get events -A --field-selector type=Warning --sort-by .lastTimestamp | tail -40
for pod in $(kubectl -n istio-system get pods -o name); do
  echo "== $pod"; kubectl -n istio-system logs --request-timeout=5s $pod | grep -v 'info.access' | tail -25
done; true`)
	l.t.Log(out, err)
}
