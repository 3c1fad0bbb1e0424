package observability_test

import (
	"encoding/json"
	"fmt"
	"image"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/ambit-mesh/ambit/internal/testkit/proctest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

// ofRemotes begins the metrics that the demo lacks, since it is one cluster. test/multicluster
// holds them to the reference and the alerts.
const ofRemotes = "ambit_remote_cluster_"

func TestMetricsOfTheDemo(t *testing.T) {
	addr := startDemo(t)
	var scrape string
	xdstest.Eventually(t, func() (err error) {
		scrape, err = fetch("http://" + addr + "/metrics")
		for _, series := range []string{"ambit_findings{", "ambit_proxies{"} { // absent until there is one
			if err == nil && !strings.Contains(scrape, series) {
				return fmt.Errorf("no %s in:\n%s", series, scrape)
			}
		}
		return err
	})
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(scrape))
	check(t, err)

	t.Run("the reference lists them", func(t *testing.T) {
		served, listed := map[string]string{}, map[string]string{}
		for name, family := range families {
			if strings.HasPrefix(name, "ambit_") {
				served[name] = strings.ToLower(family.GetType().String())
				for _, label := range family.GetMetric()[0].GetLabel() {
					served[name] += " `" + label.GetName() + "`"
				}
			}
		}
		for _, row := range regexp.MustCompile("(?m)^\\| `(ambit_\\w+)` \\| (\\w+) \\|([^|]*)\\|").FindAllStringSubmatch(read(t, "docs/metrics.md"), -1) {
			if !strings.HasPrefix(row[1], ofRemotes) {
				listed[row[1]] = strings.TrimSpace(row[2] + row[3])
			}
		}
		if diff := cmp.Diff(served, listed); diff != "" {
			t.Errorf("docs/metrics.md (-served +listed):\n%s", diff)
		}
	})
	t.Run("none names a node or a pod", func(t *testing.T) {
		if found := regexp.MustCompile(`(?m)^ambit_.*(node-\d|frontend).*`).FindString(scrape); found != "" {
			t.Error(found)
		}
	})
	t.Run("the alerts use only them", func(t *testing.T) {
		for _, series := range regexp.MustCompile(`ambit_\w+(\{[^}]*)?`).FindAllString(read(t, "deploy/chart/files/alerts.yaml"), -1) {
			// The agent's page has a row with the name, and then any label and its value.
			name, ofAgent := strings.CutPrefix(series, "ambit_agent_")
			row := "`" + strings.Join(regexp.MustCompile(`\w+`).FindAllString(name, -1), "`.*`") + "`"
			if ofAgent && regexp.MustCompile(row).MatchString(read(t, "docs/agent.md")) {
				continue
			}
			if !strings.Contains(scrape, "\n"+series) && !strings.HasPrefix(series, ofRemotes) {
				t.Errorf("nothing serves %s; there are %v", series, slices.Sorted(maps.Keys(families)))
			}
		}
	})
	t.Run("every Grafana query has data", func(t *testing.T) { testGrafana(t, addr) })
}

func testGrafana(t *testing.T, target string) {
	binary, dir, addr := program(t, "prometheus"), t.TempDir(), proctest.FreeAddr(t)
	config := fmt.Sprintf("scrape_configs: [{job_name: ambit, scrape_interval: 1s, static_configs: [{targets: [%q]}]}]", target)
	check(t, os.WriteFile(filepath.Join(dir, "config.yaml"), []byte(config), 0o600))
	proctest.Start(t, exec.Command(binary, "--web.listen-address="+addr,
		"--config.file="+filepath.Join(dir, "config.yaml"), "--storage.tsdb.path="+filepath.Join(dir, "data")))

	var dashboard struct {
		Panels []struct {
			Title, Type string
			GridPos     struct{ X, Y, W, H int }
			Targets     []struct {
				Expr    string
				Instant bool
			}
		}
		Templating struct{ List []struct{ Query string } }
	}
	check(t, json.Unmarshal([]byte(read(t, "deploy/chart/files/grafana-dashboard.json")), &dashboard))
	if len(dashboard.Panels) == 0 {
		t.Fatal("the dashboard has no panels")
	}
	variable := regexp.MustCompile(`^label_values\((\w+), job\)$`).ReplaceAllString(dashboard.Templating.List[1].Query, `$1{job="ambit"}`)
	queries := []string{variable}
	var places []image.Rectangle
	for _, panel := range dashboard.Panels {
		at := panel.GridPos
		place := image.Rect(at.X, at.Y, at.X+at.W, at.Y+at.H)
		if place.Empty() || place.Max.X > 24 || slices.ContainsFunc(places, place.Overlaps) {
			t.Errorf("the panel %q has no place of its own at %v", panel.Title, place)
		}
		places = append(places, place)
		if panel.Type != "row" && len(panel.Targets) == 0 {
			t.Errorf("the panel %q has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			if panel.Type == "stat" && !target.Instant {
				t.Errorf("the panel %q would go on showing its last value once the replicas are gone", panel.Title)
			}
			queries = append(queries, strings.NewReplacer("$job", "ambit", "$__rate_interval", "1m").Replace(target.Expr))
		}
	}
	for _, metric := range regexp.MustCompile(`ambit_\w+`).FindAllString(read(t, "deploy/chart/files/alerts.yaml"), -1) {
		if !strings.HasPrefix(metric, "ambit_agent_") && !strings.Contains(strings.Join(queries, " "), metric) {
			t.Errorf("an alert uses %s, and no panel shows it", metric)
		}
	}
	for _, query := range queries {
		xdstest.Eventually(t, func() error {
			var answer struct{ Data struct{ Result model.Vector } }
			body, err := fetch("http://" + addr + "/api/v1/query?query=" + url.QueryEscape(query))
			if err != nil || json.Unmarshal([]byte(body), &answer) != nil || len(answer.Data.Result) == 0 || strings.Contains(body, `"NaN"`) {
				time.Sleep(200 * time.Millisecond)
				return fmt.Errorf("%s has no data: %v", query, fmt.Sprint(body, err))
			}
			return nil
		})
	}
}

func TestAlerts(t *testing.T) {
	alerts := regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(read(t, "deploy/chart/files/alerts.yaml"), -1)
	tests, manual := read(t, "deploy/alerts_test.yaml"), read(t, "docs/alerts.md")
	if sections := strings.Count(manual, "\n## Ambit"); len(alerts) == 0 || sections != len(alerts) {
		t.Errorf("there are %d alerts, and docs/alerts.md has %d", len(alerts), sections)
	}
	for _, alert := range alerts {
		if !strings.Contains(tests, `{alertname="`+alert[1]+`"}`) {
			t.Errorf("no test fires %s", alert[1])
		}
		if !strings.Contains(manual, "\n## "+alert[1]+"\n") {
			t.Errorf("docs/alerts.md has nothing on %s", alert[1])
		}
	}
	if out, err := exec.Command(program(t, "promtool"), "test", "rules", "../../deploy/alerts_test.yaml").CombinedOutput(); err != nil {
		t.Errorf("promtool: %v\n%s", err, out)
	}
}
