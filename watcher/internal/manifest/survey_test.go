package manifest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

func deployment(name, labels string) string {
	return fmt.Sprintf("---\napiVersion: apps/v1\nkind: Deployment\nmetadata: {name: %s}\nspec:\n  template:\n    metadata:\n      labels: {%s}\n    spec: {containers: [{name: app}]}\n", name, labels)
}

// summary has a line for each document, finding and unread file.
func summary(s *Survey) (lines []string) {
	for _, d := range s.Documents {
		line := d.Key.String() + " " + filepath.ToSlash(d.Place())
		if d.Workload != nil {
			line += fmt.Sprint(" ", d.Workload.Template.Labels)
		}
		if d.Patched {
			line += " patched"
		}
		lines = append(lines, line)
	}
	for _, r := range s.Reports {
		for _, f := range r.Fact.(*fact.Report).Findings {
			lines = append(lines, fmt.Sprint(f.Code, " ", f.Object, " closed=", f.Closed))
		}
	}
	for _, u := range s.Unread {
		lines = append(lines, fmt.Sprint("unread ", filepath.ToSlash(u.Place()), " template=", u.Template, " minor=", u.Minor))
	}
	return lines
}

func TestSurvey(t *testing.T) {
	const p, allow = "AuthorizationPolicy default/p ", policyHead + "spec: {}\n"
	type files = map[string]string
	for name, c := range map[string]struct {
		files          files
		paths, exclude string
		want           []string
	}{
		"several paths, and one twice": {
			files{"a.yaml": policy, "d/b.txt": deployment("web", "a: b"), "-": core("Service", "s", "")}, "a.yaml . d/b.txt - -", "",
			[]string{p + "a.yaml:1", "Service default/s <stdin>:2", "Deployment default/web d/b.txt:2 map[a:b]"},
		},
		"an empty file beside a good one": {
			files{"a.yaml": policy, "b.yaml": "# nothing\n---\n", "-": ""}, "a.yaml b.yaml - gone", "",
			[]string{p + "a.yaml:1", "unread b.yaml template=false minor=false", "unread <stdin> template=false minor=false", "unread gone template=false minor=false"},
		},
		"named inputs with no object, beside a good one": {
			files{"a.yaml": policy, "b.yaml": "Error: no kustomization found", "c.yaml": "{kind: List, items: [{a: b}]}", "-": "{apiVersion: v1, kind: List, items: []}"},
			"a.yaml b.yaml c.yaml -", "",
			[]string{p + "a.yaml:1", "unread b.yaml template=false minor=false", "unread c.yaml template=false minor=false", "unread <stdin> template=false minor=false"},
		},
		"one that is named after its folder": {
			files{"a.yaml": policy, "b.yaml": "a: b", "c.yaml": "a: b"}, ". b.yaml", "", []string{p + "a.yaml:1", "unread b.yaml template=false minor=false"},
		},
		"a named object of another kind": {files{"a.yaml": policy, "b.yaml": "{apiVersion: skaffold/v3, kind: Config}"}, "a.yaml b.yaml", "", []string{p + "a.yaml:1"}},
		"an empty tree":                  {files{"a.yaml": "{apiVersion: v1, kind: List, items: []}"}, ".", "", nil},
		"no object at all":               {files{"Chart.yaml": "name: a", "values.yaml": ""}, ".", "", []string{"unread manifests template=false minor=false"}},
		"other tools": {
			files{
				"a.yaml": policy, "skaffold.yaml": "{apiVersion: skaffold/v3, kind: Config}", "kubeconfig.yaml": "{apiVersion: v1, kind: Config}",
				"tsconfig.json": "// c\n{\"a\": 1,}", "mkdocs.yml": "a: !!python/name:b\n- c", "words.json": `"text"`,
			}, ".", "", []string{p + "a.yaml:1"},
		},
		"templates": {
			files{
				"a.yaml": policy, "c/Chart.yaml": "name: c", "c/templates/a.yaml": "{{ if .a }}\nkind: Service", "c/templates/b.yaml": "{{ if .a }}\n" + policy,
				"d.yaml": deployment("'${NAME}'", ""), "e.yaml": policy + "  rules: [{from: [{source: {namespaces: [$TEAM]}}]}]",
			}, ".", "",
			[]string{
				p + "a.yaml:1", "unread c/templates/a.yaml template=true minor=true", "unread c/templates/b.yaml template=true minor=false",
				"unread d.yaml:4 template=true minor=true", "unread e.yaml:7 template=true minor=false",
			},
		},
		"a broken object costs only itself": {
			files{"a.yaml": deployment("web", "v: 1") + "---\n" + policy}, ".", "", []string{p + "a.yaml:11", "unread a.yaml:8 template=false minor=false"},
		},
		"and so does an item of a List": {
			files{"a.yaml": "kind: List\nitems:\n" + item(policyHead+"spec: 1") + item(policy)}, ".", "", []string{p + "a.yaml:8", "unread a.yaml:7 template=false minor=false"},
		},
		"a patch of a policy": {
			files{"kustomization.yaml": "resources: [a.yaml]\npatches: [{path: b.yaml}]", "a.yaml": policy, "b.yaml": allow}, ".", "",
			[]string{p + "a.yaml:1 patched", "unread kustomization.yaml template=true minor=true"},
		},
		"excludes": {
			files{"a.yaml": policy, "x/test/a.yaml": "kind: [", "x/y/z/ci/a.yaml": "kind: [", "x/b.tmpl.yaml": "kind: [", "latest/a.yaml": core("Node", "a", "")},
			".", "test x/**/ci *.tmpl.yaml", []string{p + "a.yaml:1", "Node a latest/a.yaml:2"},
		},
		"two policies of one name": {
			files{"a/p.yaml": policy, "b/p.yaml": allow}, ".", "", []string{p + "b/p.yaml:1", "duplicate-object " + p + "closed=true"},
		},
		"a copy in another folder": {
			files{"a/p.yaml": policy, "b/p.yaml": policy}, ".", "", []string{p + "b/p.yaml:1", "alternative-object " + p + "closed=false"},
		},
		"Services in two folders": {
			files{
				"a/s.yaml": core("Service", "s", "") + core("Service", "t", ""),
				"b/s.yaml": core("Service", "s", "spec: {selector: {a: b}}") + core("Service", "t, labels: {istio.io/use-waypoint: w}", ""),
			}, ".", "",
			[]string{"Service default/s b/s.yaml:2", "Service default/t b/s.yaml:7", "alternative-object Service default/s closed=false", "duplicate-object Service default/t closed=false"},
		},
		"one name under two prefixes": {
			files{
				"kustomization.yaml": "resources: [a, b]\nnamePrefix: x-", "a/kustomization.yaml": "resources: [p.yaml]\nnamePrefix: a-", "a/p.yaml": policy,
				"b/kustomization.yaml": "resources: [p.yaml]\nnameSuffix: -b", "b/p.yaml": allow,
			}, ".", "", []string{"AuthorizationPolicy default/x-a-p a/p.yaml:1 patched", "AuthorizationPolicy default/x-p-b b/p.yaml:1 patched"},
		},
		"overlays that are not applied together": {
			files{"a/p.yaml": policy, "b/p.yaml": allow, "a/kustomization.yaml": "resources: [p.yaml]", "b/kustomization.yaml": "resources: [p.yaml]"},
			".", "", []string{p + "b/p.yaml:1", "alternative-object " + p + "closed=false"},
		},
		"a base under two overlays": {
			files{
				"base/kustomization.yaml": "resources: [web.yaml]\ncommonLabels: {team: a}", "base/web.yaml": deployment("web", "app: web"),
				"dev/kustomization.yaml": "resources: [../base]\nnamespace: dev\npatches: [{path: p.yaml}]", "dev/p.yaml": deployment("web", "v: b"),
				"prod/kustomization.yaml": "resources: [../base]\nnamespace: prod\npatchesStrategicMerge: [p.yaml]",
				"prod/p.yaml":             "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 3}}",
				"stray.yaml":              core("Service", "s", "$patch: delete"),
			}, ".", "",
			[]string{"Deployment dev/web base/web.yaml:2 map[app:web team:a] patched", "Deployment prod/web base/web.yaml:2 map[app:web team:a]"},
		},
		"an overlay without its base": {
			files{"dev/kustomization.yaml": "resources: [../base, p.yaml]", "dev/p.yaml": policy}, "dev", "",
			[]string{p + "dev/p.yaml:1", "unread dev/kustomization.yaml template=true minor=false"},
		},
		"empty lists": {
			files{"a.yaml": policy + "  rules: [{from: [], when: []}, {to: [{operation: {ports: ['1'], notPorts: []}}]}]"}, ".", "",
			[]string{p + "a.yaml:1", "empty-list " + p + "closed=false"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			for name, text := range c.files {
				if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
					t.Fatal(err)
				} else if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			s := NewSurvey(List(strings.Fields(c.paths), strings.Fields(c.exclude), strings.NewReader(c.files["-"])), fact.Reader{}, "")
			if diff := cmp.Diff(c.want, summary(s)); diff != "" {
				t.Errorf("(-want +got):\n%s\n%+v", diff, s.Unread)
			}
		})
	}
}

// Whatever breaks a file for a server must not pass a survey.
func TestASurveyMissesNoFault(t *testing.T) {
	for text := range faults() {
		files := List([]string{"-"}, nil, strings.NewReader(text))
		s := NewSurvey(files, fact.Reader{}, "")
		if s.Err() == nil && !strings.Contains(strings.Join(summary(s), "\n"), "closed=true") {
			t.Errorf("%.200q gives only %q", text, summary(s))
		}
	}
}

func TestLineOf(t *testing.T) {
	text := policy + "  rules:\n  - from:\n    - source:\n        namespaces:\n        - a\n  - from:\n    - source:\n        namespaces:\n        - b\n        - a\n"
	d := NewSurvey([]File{{Name: "f", Text: []byte(text)}}, fact.Reader{}, "shop").Documents[0]
	if d.Key.Namespace != "shop" || d.Placed {
		t.Errorf("got %v, placed %v; want it in shop by default", d.Key, d.Placed)
	}
	for at, want := range map[[2]string]int{{"", ""}: 1, {"spec.rules[1]", ""}: 12, {"spec.rules[1]", "a"}: 16, {"spec.selector", ""}: 5, {"spec.rules[0]", "b"}: 8} {
		if got := d.LineOf(at[0], at[1]); got != want {
			t.Errorf("%q: got line %d, want %d", at, got, want)
		}
	}
}
