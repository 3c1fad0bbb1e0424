// Package promises_test holds what the manual shows to what the release's showed.
// Other tests hold the manual to the programs.
//
// testdata describes the release. At a new one, run from the repository's root:
//
//	go test ./test/promises -update
//	cp deploy/chart/values.yaml test/promises/testdata/
//	go tool -modfile=tools/go.mod buf build --exclude-source-info -o test/promises/testdata/protos.binpb
//	GOFLAGS=-trimpath go tool -modfile=tools/go.mod apidiff -w test/promises/testdata/client.api ./client
package promises_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
)

const root, released = "../../", "testdata/names.txt"

var update = flag.Bool("update", false, "write "+released)

// changed are the defaults that have been changed on purpose since the release: the end
// of each one's line in testdata, and words from its upgrade step in the changelog.
var changed = map[string]string{
	"ambit get --server = 127.0.0.1:15010":          "--server 127.0.0.1:15010",
	"ambit diff --server = 127.0.0.1:15010":         "--server 127.0.0.1:15010",
	"agent.cniConfDir = /etc/cni/net.d":             "agent.cniConfDir",
	"agent.cniBinDir = /opt/cni/bin":                "agent.cniBinDir",
	"agent.resources.requests.cpu = 100m":           "agent.resources.requests",
	"agent.resources.requests.memory = 64Mi":        "agent.resources.requests",
	"--strict-policy =":                             "--strict-policy=false",
	"server.strictPolicy = false":                   "server.strictPolicy",
	"--cni-own-file =":                              "--cni-own-file",
	"--sandboxed-handlers = kata*,runsc,gvisor":     "--sandboxed-handlers",
	"mesh.sandboxedHandlers = [kata* runsc gvisor]": "--sandboxed-handlers",
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func matches(pattern, text string) [][]string {
	return regexp.MustCompile("(?m)"+pattern).FindAllStringSubmatch(text, -1)
}

// names lists the commands, flags, metrics, alerts and chart values, with their defaults.
func names(t *testing.T) (all []string) {
	add := func(format string, args ...string) {
		all = append(all, strings.TrimSpace(os.Expand(format, func(i string) string { return args[i[0]-'0'] })))
	}
	for _, section := range strings.Split(read(t, root+"docs/commands.md"), "\n## ")[1:] {
		command, _, _ := strings.Cut(section, "\n")
		add("command $0", command)
		for _, m := range matches("^\\| `(?:(-\\w), )?(--[\\w-]+)[^`]*` \\| `?([^`|]*)`? \\|", section) {
			add("flag $0 $1 $2", command, m[2], m[1])
			add("default $0 $1 = $2", command, m[2], m[3])
		}
	}
	for _, m := range matches("^\\| `(ambit_\\w+)` \\| (\\w+) \\|([^|]*)\\|", read(t, root+"docs/metrics.md")) {
		add("metric $1 $2$3", m...)
	}
	_, agent, _ := strings.Cut(read(t, root+"docs/agent.md"), "All names begin with `ambit_agent_`")
	agent, _, _ = strings.Cut(agent, "\n## ")
	for _, row := range matches("^\\| (`[^|]+)", agent) {
		for _, m := range matches(`\w+`, row[1]) {
			add("metric ambit_agent_$0", m...)
		}
	}
	for _, m := range matches(`- alert: (\w+)`, read(t, root+"deploy/chart/files/alerts.yaml")) {
		add("alert $1", m...)
	}

	var values map[string]any
	if err := yaml.Unmarshal([]byte(read(t, root+"deploy/chart/values.yaml")), &values); err != nil {
		t.Fatal(err)
	}
	var walk func(string, map[string]any)
	walk = func(prefix string, values map[string]any) {
		for key, value := range values {
			add("value $0", prefix+key)
			if nested, ok := value.(map[string]any); ok {
				walk(prefix+key+".", nested)
			} else {
				add("default $0 = $1", prefix+key, fmt.Sprint(value))
			}
		}
	}
	walk("", values)
	slices.Sort(all)
	return all
}

func TestWhatTheReleaseShowedIsStillThere(t *testing.T) {
	current := names(t)
	if *update {
		if err := os.WriteFile(released, []byte(strings.Join(current, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	promised, changelog := strings.Split(strings.TrimSpace(read(t, released)), "\n"), read(t, root+"CHANGELOG.md")
	gone := slices.DeleteFunc(promised, func(name string) bool { return slices.Contains(current, name) })
	for ending, step := range changed {
		before := len(gone)
		if gone = slices.DeleteFunc(gone, func(name string) bool { return strings.HasSuffix(name, ending) }); len(gone) == before {
			t.Errorf("%q is listed as changed, and is not", ending)
		} else if !strings.Contains(changelog, step) {
			t.Errorf("%q has changed, and the changelog says nothing of %s", ending, step)
		}
	}
	for _, name := range gone {
		t.Errorf("the release has %q", name)
	}
}

// helm upgrade --reuse-values gives the chart the release's values in place of its own.
func TestTheChartTakesTheReleasesValues(t *testing.T) {
	chart := t.TempDir()
	if err := os.CopyFS(chart, os.DirFS(root+"deploy/chart")); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(chart+"/values.yaml", []byte(read(t, "testdata/values.yaml")), 0o600); err != nil {
		t.Fatal(err)
	}
	helm := exec.Command(kubetest.Binary(t, "helm"), "template", chart, "--set", "agent.enabled=true")
	helm.Env = append(os.Environ(), "KUBECONFIG="+os.DevNull)
	if out, err := helm.CombinedOutput(); err != nil || !strings.Contains(string(out), "kind: DaemonSet") {
		t.Errorf("%v\n%s", err, out)
	}
}
