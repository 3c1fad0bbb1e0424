package check

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/internal/analysis/findings"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
)

var update = flag.Bool("update", false, "write the output in docs/gate.md")

const example = "../../../examples/gate/shop"

func run(t *testing.T, stdin, line string) (status int, stdout, stderr string) {
	root := &cobra.Command{Use: "ambit"}
	root.AddCommand(NewCommand())
	root.SetIn(strings.NewReader(stdin))
	var out, errs strings.Builder
	status = cmdutil.Run(t.Context(), root, strings.Fields("check "+strings.ReplaceAll(line, "'", "")), &out, &errs)
	return status, out.String(), errs.String()
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestTheManualShowsRealOutput(t *testing.T) {
	t.Chdir("../../..")
	sessions, manual := regexp.MustCompile("(?s)```console\n\\$ ambit check ([^\n]*)\n.*?```"), read(t, "docs/gate.md")
	current := sessions.ReplaceAllStringFunc(manual, func(block string) string {
		line := sessions.FindStringSubmatch(block)[1]
		status, stdout, stderr := run(t, "", line)
		if status != 1 {
			t.Errorf("%s: got status %d", line, status)
		}
		return "```console\n$ ambit check " + line + "\n" + stdout + stderr + "```"
	})
	if *update {
		if err := os.WriteFile("docs/gate.md", []byte(current), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(manual, current); diff != "" || !sessions.MatchString(manual) {
		t.Errorf("docs/gate.md is out of date; run this test with -update:\n%s", diff)
	}
}

const (
	policyHead = "---\napiVersion: security.istio.io/v1\nkind: AuthorizationPolicy\n"
	// These have one finding each: an error, a warning, and an info.
	anError  = policyHead + "metadata: {name: p}\nspec: {rules: [{from: []}]}\n"
	aWarning = policyHead + "metadata: {name: p}\nspec: {selector: {}}\n"
	anInfo   = policyHead + "metadata: {name: p}\nspec: {targetRefs: [{kind: Service, name: s}]}\n"
)

func TestStatuses(t *testing.T) {
	accepted := filepath.Join(t.TempDir(), "accepted")
	if err := os.WriteFile(accepted, []byte("\ufeff# Known.\r\nempty-list = AuthorizationPolicy default/p # until May\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		stdin, line string
		status      int
		says        string
	}{
		{anError, "- -n shop", 1, "<stdin>:5: error: AuthorizationPolicy shop/p (empty-list)"},
		{anError, "- --fail-on never", 0, "(empty-list)"},
		{anError, "- --accept-file " + accepted, 0, "Findings: 0. Objects read: 1. Accepted: 1."},
		{anError, "- --accept empty-list --min-severity info", 0, "accepted: AuthorizationPolicy"},
		{anError, "- --accept empty-list=other/*", 1, "there is no such finding"},
		{aWarning, "-", 1, "warning: "},
		{aWarning, "- --fail-on error", 0, "warning: "},
		{anInfo, "-", 0, "Below warning: 1"},
		{anInfo, "- --fail-on info", 1, "info: "},
		{"", "- --fail-on never --accept unreadable-file", 1, "could not read <stdin>: it is empty"},
		{"Error: accumulating resources", example + "/workloads.yaml -", 1, "could not read <stdin>: this is not a Kubernetes object"},
		{`{"apiVersion": "v1", "kind": "List", "items": []}`, "-", 1, "could not read <stdin>: it is a List with no items"},
		{anInfo, "- gone.yaml", 1, "could not read gone.yaml"},
		{"", "--manifests " + example + "/policies.yaml -f " + example + "/workloads.yaml", 1, "Findings: 3. Objects read: 9."},
		{"", example + " --exclude policies.yaml", 0, "Findings: 0. Objects read: 7."},
		{"", example + " --exclude *.yaml", 1, "no file that was read has a Kubernetes object"},
		{"", "- --accept Empty", 2, "CODE=OBJECT"},
		{"", "- -n Shop", 2, "--namespace"},
		{"", "--live", 2, "PATH"},
		{"", "--manifests=", 2, "empty"},
		{"", "--install " + example, 2, "--install"},
	} {
		if status, stdout, stderr := run(t, c.stdin, c.line); status != c.status || !strings.Contains(stdout+stderr, c.says) {
			t.Errorf("%s: got %d and\n%s%s\nwant %d and %q", c.line, status, stdout, stderr, c.status, c.says)
		}
	}
}

func TestReportsForForges(t *testing.T) {
	folder := t.TempDir()
	t.Chdir(folder)
	if err := os.WriteFile("a, b.yaml", []byte(anError+"---\nkind: ["), 0o600); err != nil {
		t.Fatal(err)
	}
	for format, patterns := range map[string][]string{
		"github": {`^::errorfile=a%2Cb.yaml,line=5,title=empty-list::`, `::errorfile=a%2Cb.yaml,line=7,title=unreadable-file::`},
		"gitlab": {`"check_name":"empty-list","fingerprint":"\w{32}","severity":"major","location":\{"path":"a,b.yaml","lines":\{"begin":5\}`},
		"sarif": {
			`"version":"2.1.0"`, `"rules":\[\{"id":"empty-list"\},\{"id":"unreadable-file"\}\]`, `"executionSuccessful":false`,
			`"ruleId":"empty-list","level":"error"`, `"uri":"a,%20b.yaml"\},"region":\{"startLine":5\}`,
		},
	} {
		_, stdout, _ := run(t, "", folder+" -o "+format)
		for _, pattern := range patterns {
			if !regexp.MustCompile(pattern).MatchString(strings.Join(strings.Fields(stdout), "")) {
				t.Errorf("%s lacks %s:\n%s", format, pattern, stdout)
			}
		}
	}
}

func TestFilesOverACluster(t *testing.T) {
	cluster := kubetest.Start(t)
	cluster.InstallCRDs()
	// The cluster has Deployments and no pods, and nothing deploys its waypoint.
	cluster.SyncYAML(strings.Replace(read(t, example+"/workloads.yaml"), "istio.io/use-waypoint: waypoint", "", 1) +
		policyHead + "metadata: {name: old, namespace: shop}\nspec: {rules: [{from: []}]}\n" +
		policyHead + "metadata: {name: known, namespace: shop, annotations: {ambit-mesh.io/accept: unmatched-selector}}\nspec: {selector: {matchLabels: {app: gone}}}\n" +
		policyHead + "metadata: {name: web, namespace: shop}\nspec: {selector: {matchLabels: {app: web}}}\n")
	const relabelled = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {template: {metadata: {labels: {app: front}}, spec: {containers: []}}}}"
	for _, c := range []struct{ stdin, line, want string }{
		{"", "", "empty-list AuthorizationPolicy shop/old ;"},
		{"", "-n default", ""},
		{policyHead + "metadata: {name: p}\nspec: {rules: [{from: [{source: {serviceAccounts: [cart]}}]}]}", "--live -n shop -", ""},
		{policyHead + "metadata: {name: p}\nspec: {rules: [{from: [{source: {namespaces: [billing]}}]}]}", "--live -n shop -", "unknown-caller AuthorizationPolicy shop/p <stdin>;"},
		{relabelled, "--live -n shop -", "unmatched-selector AuthorizationPolicy shop/web ;"},
	} {
		_, stdout, stderr := run(t, c.stdin, c.line+" -o json --kubeconfig "+cluster.Kubeconfig())
		var found []findings.Finding
		var got string
		err := json.Unmarshal([]byte(stdout), &found)
		for _, f := range found {
			got += f.Code + " " + f.Object + " " + f.File + ";"
		}
		if err != nil || got != c.want {
			t.Errorf("%s with %q: got %s%s\nwant %q", c.line, c.stdin, stdout, stderr, c.want)
		}
	}
}
