package chart_test

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func offlineHelm(t *testing.T, args ...string) (string, error) {
	return output(tool(t, os.DevNull, "helm", args...))
}

func TestLint(t *testing.T) {
	for _, values := range []string{chart + "/values.yaml", "testdata/everything.yaml"} {
		if _, err := offlineHelm(t, "lint", "--strict", chart, "-f", values); err != nil {
			t.Errorf("%s: %v", values, err)
		}
	}
}

func TestBadValuesAreNamed(t *testing.T) {
	for set, want := range map[string]string{
		"server.replica=3":                          "replica",
		"server.replicas=9":                         "maxReplicas",
		"server.balance=false":                      "needs server.balance",
		"server.resources.limits.memory=1GB":        "1GB",
		"platform=gek":                              "platform",
		"agent.repair=always":                       "repair",
		"accounts.ztunnel={ztunnel}":                "ztunnel",
		"agent.enabled=true,accounts.audiences={x}": "istio-ca",
	} {
		if _, err := offlineHelm(t, "template", chart, "--set", set); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("--set %s: got %v, want an error about %s", set, err, want)
		}
	}
}

func TestGoMemoryLimit(t *testing.T) {
	const limit = "server.resources.limits.memory="
	for set, want := range map[string]string{
		limit + "1000Mi":     "943718400",
		limit + "2.5Gi":      "2415919104",
		limit + "2G":         "1800000000",
		limit + "1000000000": "900000000",
		limit + "null":       "",
		"server.env[0].name=GOMEMLIMIT,server.env[0].value=1GiB": "1GiB",
	} {
		out, err := offlineHelm(t, "template", chart, "--set", set)
		var got string
		for _, match := range regexp.MustCompile(`GOMEMLIMIT\s+value: "?(\w+)`).FindAllStringSubmatch(out, -1) {
			got += match[1]
		}
		if err != nil || got != want {
			t.Errorf("--set %s: got %q, %v; want %q", set, got, err, want)
		}
	}
}
