// Package e2e runs the ambit binary as its users do, on a real API server.
package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/proctest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

// A replica is a process of "ambit serve".
type replica struct {
	*proctest.Process
	binary, xds, http string
	flags             []string
}

func serve(t testing.TB, binary string, flags ...string) *replica {
	t.Helper()
	r := &replica{binary: binary, xds: proctest.FreeAddr(t), http: proctest.FreeAddr(t), flags: flags}
	r.start(t)
	return r
}

func (r *replica) start(t testing.TB) {
	t.Helper()
	r.Process = proctest.Start(t, exec.Command(r.binary, append([]string{"serve", "--xds-addr", r.xds, "--http-addr", r.http}, r.flags...)...))
	r.await(t, "/readyz", http.StatusOK, "ok")
}

// await waits for an HTTP endpoint to give a status and some text.
func (r *replica) await(t testing.TB, path string, status int, text string) {
	t.Helper()
	xdstest.Eventually(t, func() error {
		response, err := http.Get("http://" + r.http + path)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if body, _ := io.ReadAll(response.Body); response.StatusCode != status || !strings.Contains(string(body), text) {
			return fmt.Errorf("%s gives %d %q, want %d and %q", path, response.StatusCode, body, status, text)
		}
		return nil
	})
}

func TestOnACluster(t *testing.T) {
	binary, cluster := proctest.Build(t, "ambit"), kubetest.Start(t)
	t.Run("what kubectl writes shows in get --watch", func(t *testing.T) { testKubectl(t, binary, cluster.For(t)) })
	t.Run("faults", func(t *testing.T) { testFaults(t, binary, cluster.For(t)) })
}

func testKubectl(t *testing.T, binary string, cluster *kubetest.Cluster) {
	kubectl := func(input string, args ...string) {
		t.Helper()
		cmd := exec.Command(kubetest.Binary(t, "kubectl"), append([]string{"--kubeconfig", cluster.Kubeconfig(), "--cache-dir", t.TempDir()}, args...)...)
		cmd.Stdin = strings.NewReader(input)
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, out)
		}
	}
	server := serve(t, binary, "--kubeconfig", cluster.Kubeconfig())
	server.await(t, "/healthz", http.StatusOK, "ok")
	watch := func(kind string) *proctest.Process {
		return proctest.Start(t, exec.Command(binary, "get", kind, "--watch", "--server", server.xds))
	}
	workloads, policies := watch("workloads"), watch("policies")

	kubectl("", "run", "web", "--image", "web")
	kubectl("", "patch", "pod", "web", "--subresource", "status", "--type", "merge", "--patch", `{"status": {"podIP": "10.244.0.7"}}`)
	workloads.Stdout.Await(t, "10.244.0.7")

	cluster.InstallCRDs() // only now, with the server running
	kubectl("apiVersion: security.istio.io/v1\nkind: AuthorizationPolicy\nmetadata: {name: deny-nobody}\nspec: {selector: {matchLabels: {app: web}}, rules: [{to: [{operation: {methods: [GET]}}]}]}", "apply", "-f", "-")
	policies.Stdout.Await(t, "deny-nobody")
	server.Stderr.Await(t, `object="AuthorizationPolicy default/deny-nobody"`)
	kubectl("", "delete", "pod/web", "authorizationpolicy/deny-nobody")

	for _, p := range []*proctest.Process{server.Process, workloads, policies} {
		if status := p.Signal(syscall.SIGTERM); status != 0 {
			t.Errorf("SIGTERM gave status %d", status)
		}
	}
}

func TestAWrongCallOrBrokenInputSaysWhy(t *testing.T) {
	binary, broken := proctest.Build(t, "ambit"), filepath.Join(t.TempDir(), "broken.yaml")
	if err := os.WriteFile(broken, []byte("apiVersion: v1\nkind: Pod\nmetadata: {name: [}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, tc := range []struct {
		args   string
		status int
		says   string
	}{
		{"serve --manifests " + broken, 1, "broken.yaml:"},
		{"serve --manifests missing", 1, "missing"},
		{"serve --kubeconfig missing", 1, "missing"},
		{"serve", 1, "--manifests"},
		{"serve --manifests . --kubeconfig x", 2, "kubeconfig"},
		{"serve --manifests . --policy-scope cluster", 2, "node, mesh"},
		{"serve --manifests . --xds-addr 15010", 2, "HOST:PORT"},
		{"serve --manifests . --xds-addr 0.0.0.0:0", 2, "--allow-remote-plaintext"},
		{"serve --manifests . --cluster-domain a/b", 2, "--cluster-domain"},
		{"serve --manifests . --debounce-max 0", 2, "--debounce-max"},
	} {
		cmd := exec.Command(binary, strings.Fields(tc.args)...)
		cmd.Env = []string{"HOME=" + t.TempDir()}
		p := proctest.Start(t, cmd)
		if status := p.Wait(); status != tc.status || !strings.Contains(p.Stderr.String(), tc.says) || p.Stdout.String() != "" {
			t.Errorf("%s: status %d and %q, want %d and %q", tc.args, status, p.Stderr.String(), tc.status, tc.says)
		}
	}
}
