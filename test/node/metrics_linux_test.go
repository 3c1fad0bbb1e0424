package node

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
)

// testMetrics compares names, labels and, where docs/agent.md lists them, the labels' values.
func testMetrics(t *testing.T, n *node) {
	page, err := os.ReadFile("../../docs/agent.md")
	must(t, err)
	_, table, _ := strings.Cut(string(page), "\n## Metrics\n")
	table, _, _ = strings.Cut(table, "\n## ")
	quoted := regexp.MustCompile("`(\\w+)`")
	documented, hasValues := map[string]bool{}, map[string]bool{}
	for _, row := range regexp.MustCompile("(?m)^\\| (`[^|]+)\\|([^|]*)").FindAllStringSubmatch(table, -1) {
		labels, values, _ := strings.Cut(row[2], ":")
		for _, name := range quoted.FindAllStringSubmatch(row[1], -1) {
			documented[name[1]], hasValues[name[1]] = true, values != ""
			for _, label := range quoted.FindAllStringSubmatch(labels, -1) {
				documented[name[1]+" "+label[1]] = true
				for _, value := range quoted.FindAllStringSubmatch(values, -1) {
					documented[name[1]+" "+label[1]+"="+value[1]] = true
				}
			}
		}
	}

	n.up(nodetest.Script{})
	served, labelPair := map[string]bool{}, regexp.MustCompile(`(\w+)="([^"]*)"`)
	for _, series := range regexp.MustCompile(`(?m)^(\w+)(.*)`).FindAllStringSubmatch(n.get("/metrics"), -1) {
		if strings.HasPrefix(series[1], "go_") || strings.HasPrefix(series[1], "process_") {
			continue
		}
		name, ok := strings.CutPrefix(series[1], "ambit_agent_")
		if served[name] = true; !ok {
			t.Errorf("%s lacks the prefix", name)
		}
		for _, label := range labelPair.FindAllStringSubmatch(series[2], -1) {
			if served[name+" "+label[1]] = true; hasValues[name] {
				served[name+" "+label[1]+"="+label[2]] = true
			}
		}
	}
	if diff := cmp.Diff(slices.Sorted(maps.Keys(documented)), slices.Sorted(maps.Keys(served))); diff != "" || len(served) == 0 {
		t.Errorf("%d served (-documented +served):\n%s", len(served), diff)
	}
}
