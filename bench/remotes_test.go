package bench_test

import (
	"slices"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/bench"
	"github.com/ambit-mesh/ambit/bench/churn"
	"github.com/ambit-mesh/ambit/bench/internal/report"
)

func TestEveryRemoteChangeReachesEveryProxy(t *testing.T) {
	for name, c := range map[string]struct {
		oneNetwork bool
		config     bench.Config
	}{
		"own networks":        {config: bench.Config{OnDemand: 2, Agents: 2}},
		"one network":         {true, bench.Config{OnDemand: 2, Agents: 2, TLS: true}},
		"joined at the start": {config: bench.Config{Phases: []string{"remote-quiet", "remote-storm"}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The storm is shorter than a round of the apps, so that no change is undone.
			script, err := churn.New("reference", churn.Size{Pods: 120, Nodes: 4, Duration: 100 * time.Millisecond, Remotes: 3, OneNetwork: c.oneNetwork})
			if err != nil {
				t.Fatal(err)
			}
			for i := range script.Phases {
				script.Phases[i].Settle = min(script.Phases[i].Settle, time.Millisecond)
			}
			r := run(t.Context(), t, script, c.config)
			s := r.Servers[0]
			if s.Failure != "" || r.Workload.Remotes != 3 || r.Workload.Nodes != 4 {
				t.Fatalf("got the failure %q and the workload %+v", s.Failure, r.Workload)
			}
			for _, name := range []string{churn.PhaseJoin, "remote-quiet", "remote-storm"} {
				i := slices.IndexFunc(s.Phases, func(p report.Phase) bool { return p.Name == name })
				if i < 0 && name == churn.PhaseJoin && c.config.Phases != nil {
					continue
				} else if p := s.Phases[i]; p.Events == 0 || p.Latency == nil || p.Latency.Count < int64(4*p.Events) {
					t.Errorf("%s = %+v, want each event at each of 4 proxies", name, p)
				} else if c.config.Phases != nil && p.PerRemoteMiB != 0 {
					t.Errorf("%s gives each remote's memory, though the server never ran without them", name)
				}
			}
		})
	}
}
