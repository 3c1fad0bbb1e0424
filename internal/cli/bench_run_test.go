package cli

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"
)

// The tests of package bench run the command to its end.
func TestBenchRunRefusesBeforeItStarts(t *testing.T) {
	t.Setenv("ISTIOD", "")
	missing := filepath.Join(t.TempDir(), "missing", "file")
	for _, c := range []struct {
		args   []string
		status int
		want   string
	}{
		{[]string{"--max=storm.p98=1s"}, 2, "names no figure"},
		{[]string{"--max=strom.p99=1s"}, 2, "names no phase"},
		{[]string{"--max=storm.p99=1s", "--phases=quiet"}, 2, "names no phase"},
		{[]string{"--max=storm.p99=200"}, 2, "200ms"},
		{[]string{"--max=storm.peak=1s"}, 2, "300MiB"},
		{[]string{"--max=storm"}, 2, "PHASE.FIGURE=LIMIT"},
		{[]string{"--phases=calm"}, 2, "unknown phase"},
		{[]string{"--servers=envoy"}, 2, "unknown server"},
		{[]string{"--servers=ambit,ambit"}, 2, "twice"},
		{[]string{"--servers=baseline", "--agents=1"}, 2, "does not serve agents"},
		{[]string{"--proxies=0"}, 2, "from 1 to"},
		{[]string{"--agents=-1"}, 2, "from 1 to"},
		{[]string{"--slow=NaN"}, 2, "--slow"},
		{[]string{"--speed=2"}, 2, "needs --replay"},
		{[]string{"--replay", missing}, 1, "cannot open the recording"},
		{[]string{"--replay", missing, "--nodes=3"}, 2, "--nodes is for a scenario"},
		{[]string{"--replay", missing, "--scale=3"}, 2, "not both"},
		{[]string{"--remotes=65"}, 2, "from 0 to 64"},
		{[]string{"--remotes=2", "--scenario=drain"}, 2, "no remote clusters"},
		{[]string{"--remotes=2", "--servers=baseline"}, 2, "does not read remote"},
		{[]string{"--one-network"}, 2, "needs --remotes"},
		{[]string{"--scale=3"}, 2, "needs --replay"},
		{[]string{"--max=storm.p99=1.2x"}, 2, "needs --baseline"},
		{[]string{"--max=storm.p99=0x"}, 2, "1.2x"},
		{[]string{"--baseline", missing}, 1, "cannot open the results"},
		{[]string{"--servers=istiod"}, 1, "$ISTIOD"},
		{[]string{"--html", missing}, 1, "cannot write the report"},
	} {
		var stdout, stderr bytes.Buffer
		status := Run(t.Context(), append([]string{"bench", "run", "--pods=40"}, c.args...), &stdout, &stderr)
		if text := stderr.String(); status != c.status || !strings.Contains(text, c.want) || strings.Contains(text, "preparing") || stdout.Len() > 0 {
			t.Errorf("%q gives status %d and %q, want %d and %q", c.args, status, text, c.status, c.want)
		}
	}
}
