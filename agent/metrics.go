package agent

import (
	"strings"
	"sync/atomic"

	"github.com/ambit-mesh/ambit/agent/internal/sandbox"
	"github.com/ambit-mesh/ambit/internal/base/metrics"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

func (a *agent) registerMetrics(set *metrics.Set) error {
	const prefix = "ambit.agent."
	var (
		ready     = set.Gauge(prefix+"ready", "", "1 if the agent is ready.")
		connected = set.Gauge(prefix+"server_connected", "", "1 if the agent follows the server.")
		ztunnels  = set.Gauge(prefix+"ztunnels", "", "Connected ztunnels.")
		pods      = set.Gauge(prefix+"pods", "", "Pods of the node, by intended mode and observed state.")
		noMesh    = set.Gauge(prefix+"mesh_config_unusable", "", "1 if the mesh ConfigMap was missing or unreadable when it was last needed.")
		ownFile   = set.Gauge(prefix+"cni_own_file", "", "1 if the plugin is in a file of the agent's own, which the primary CNI does not rewrite.")
		repairs   = set.Counter(prefix+"repairs", "", "Faults that were found and acted on.")
		failures  = set.Counter(prefix+"reconcile_failures", "", "Reconciliations of a pod that ended in an error.")
		adds      = set.Counter(prefix+"cni_adds", "", "Sandboxes that the plugin asked about.")
		decisions = set.Counter(prefix+"api_decisions", "", "Decisions sought from the API server, to verify an Enrollment or in its absence.")
		stale     = set.Counter(prefix+"stale_enrollments", "", "Mesh pods that the server said were outside the mesh.")
		takeovers = set.Counter(prefix+"takeovers", "", "Pods taken over from istio-cni.")
		dropped   = set.Counter(prefix+"dropped_events", "", "Events that could not be recorded.")
		visits    = set.Counter(prefix+"namespace_visits", "", "Times that the agent entered a network namespace, to read or write it.")
		installs  = set.Counter(prefix+"installer_actions", "", "What the installer did to keep the plugin in the chain.")
	)
	return set.OnCollect(func(observe metrics.Observe) {
		oneIf := map[bool]float64{true: 1}
		load := func(counter *atomic.Int64) float64 { return float64(counter.Load()) }
		observed, c := a.pods.Observed(), &a.pods.Counters
		observe(ready, oneIf[a.ready() == nil])
		observe(connected, oneIf[observed.GetServerConnected()])
		observe(ztunnels, float64(observed.GetZtunnels()))
		observe(noMesh, oneIf[a.kube.Mesh.Unusable()])
		counts := map[[2]int32]float64{}
		for _, p := range observed.GetPods() {
			counts[[2]int32{int32(p.GetIntended()), int32(p.GetState())}]++
		}
		for mode, modeName := range ambitv1.Enrollment_Mode_name {
			for state, stateName := range ambitv1.ObservedPod_State_name {
				observe(pods, counts[[2]int32{mode, state}], "mode", strings.ToLower(modeName), "state", strings.ToLower(stateName))
			}
		}
		observe(repairs, load(&c.RepairedUncaptured), "fault", "slipped_through")
		observe(repairs, load(&c.RepairedRules), "fault", "rules")
		observe(repairs, load(&c.RepairedProxy), "fault", "proxy")
		observe(repairs, load(&c.RepairedHost), "fault", "host_rules")
		observe(failures, load(&c.Failures))
		observe(adds, load(&c.Started), "result", "started")
		observe(adds, load(&c.Delayed), "result", "delayed")
		observe(adds, load(&c.Refused), "result", "refused")
		observe(decisions, load(&c.APIDecisions))
		observe(stale, load(&c.StaleEnrollments))
		observe(takeovers, load(&c.Takeovers))
		observe(dropped, load(&c.DroppedEvents))
		observe(visits, load(&sandbox.Visits))
		if a.installer != nil {
			n := &a.installer.Counters
			observe(ownFile, oneIf[a.installer.InOwnFile()])
			observe(installs, load(&n.BinaryCopies), "action", "binary_copy")
			observe(installs, load(&n.ConfigWrites), "action", "config_write")
			observe(installs, load(&n.Fights), "action", "fight")
			observe(installs, load(&n.Errors), "action", "error")
		}
	})
}
