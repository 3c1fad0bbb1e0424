package status

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// The manual's table of problems is what ties the verdict to the alerts.
func TestEachProblemAndEachAlertIsInTheManual(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile("../../../" + path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	_, section, _ := strings.Cut(read("docs/operating.md"), "| Problem | Means | Alert |")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, kind := range problemKinds {
		if !strings.Contains(section, "`"+kind.code+"`") {
			t.Errorf("docs/operating.md lacks the problem %s", kind.code)
		}
	}
	for _, alert := range regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(read("deploy/chart/files/alerts.yaml"), -1) {
		if !strings.Contains(section, "["+alert[1]+"]") {
			t.Errorf("docs/operating.md gives %s no problem, and no reason to have none", alert[1])
		}
	}
}

func TestJudge(t *testing.T) {
	type fleet = ambitv1.StatusResponse
	late, old := durationpb.New(time.Minute), &ambitv1.Nack{Time: timestamppb.New(time.Now().Add(-24 * time.Hour))}
	for name, c := range map[string]struct {
		change func(*fleet)
		want   string
	}{
		"well":                 {func(*fleet) {}, "STATE_OK"},
		"a NACK made good":     {func(s *fleet) { s.Clients[0].LastNack = old }, "STATE_OK"},
		"an old NACK stands":   {func(s *fleet) { s.Clients[0].Rejections = []*ambitv1.Nack{old} }, "STATE_WARNING rejected[a]"},
		"behind":               {func(s *fleet) { s.Clients[0].Lag = late }, "STATE_WARNING behind[a]"},
		"a meshed node alone":  {func(s *fleet) { s.Nodes[1].AmbientPods = 1 }, "STATE_CRITICAL no-proxy[b]"},
		"no proxy at all":      {func(s *fleet) { s.Clients, s.Nodes[0].Proxies = nil, 0 }, "STATE_CRITICAL no-proxy[a]"},
		"nothing to serve":     {func(s *fleet) { s.Clients, s.Nodes = nil, s.Nodes[1:] }, "STATE_IDLE"},
		"an agent is missing":  {func(s *fleet) { s.Nodes[1].Agents = 1 }, "STATE_WARNING no-agent[a]"},
		"every agent is down":  {func(s *fleet) { s.Unreachable = []*ambitv1.Unreachable{{Kind: "agent"}} }, "STATE_WARNING no-agent[a]"},
		"a stale replica":      {func(s *fleet) { s.Replicas[0].Degraded = "x" }, "STATE_CRITICAL replica-stale[r]"},
		"no replica":           {func(s *fleet) { s.Replicas = nil }, "STATE_CRITICAL"},
		"a replica is missing": {func(s *fleet) { s.Unreachable = []*ambitv1.Unreachable{{Kind: "replica", Name: "q"}} }, "STATE_WARNING replica-unreachable[q]"},
		"a rollout": {func(s *fleet) {
			syncing := []*ambitv1.RemoteCluster{{Id: "east", State: ambitv1.RemoteCluster_STATE_SYNCING}}
			s.Replicas = append(s.Replicas, &ambitv1.Replica{Name: "new", Unready: "x", Remotes: syncing}, &ambitv1.Replica{Name: "old", Unready: "x", Streams: 1})
		}, "STATE_OK"},
		"a rollout with no program running": {func(s *fleet) {
			s.Unreachable = []*ambitv1.Unreachable{{Kind: "replica", Name: "new"}, {Kind: "replica", Name: "old"}}
		}, "STATE_OK"},
		"a rollout that leaves none ready": {func(s *fleet) {
			s.Replicas, s.Unreachable = []*ambitv1.Replica{{Name: "old", Unready: "x"}}, []*ambitv1.Unreachable{{Kind: "replica", Name: "new"}}
		}, "STATE_CRITICAL replica-unready[old] replica-unreachable[new]"},
		"a new replica that has served and failed": {func(s *fleet) {
			s.Replicas = append(s.Replicas, &ambitv1.Replica{Name: "new", Unready: "x", Streams: 1})
		}, "STATE_CRITICAL replica-unready[new]"},
		"failing closed": {func(s *fleet) {
			s.Replicas[0].Findings = []*ambitv1.Finding{{Object: "o", Closed: true}, {Object: "p"}}
		}, "STATE_WARNING failing-closed[o]"},
		"an alarm": {func(s *fleet) { s.Replicas[0].Alarms = []string{CodeServingExpiring} }, "STATE_CRITICAL serving-certificate-expiring[r]"},
		"a cluster that is never listed": {func(s *fleet) {
			s.Replicas[0].Remotes = []*ambitv1.RemoteCluster{{Id: "east", State: ambitv1.RemoteCluster_STATE_SYNCING, Age: late}}
		}, "STATE_WARNING remote-cluster[east]"},
		"a remote Secret that is not meant for it": {func(s *fleet) {
			s.Replicas[0].Findings = []*ambitv1.Finding{{Code: CodeCluster, Object: "Secret istio-system/east"}}
		}, "STATE_OK"},
		"a new kubeconfig is being tried": {func(s *fleet) {
			s.Replicas[0].Remotes = []*ambitv1.RemoteCluster{{Id: "east", State: ambitv1.RemoteCluster_STATE_SYNCED, Error: "not yet"}}
		}, "STATE_OK"},
		"a new kubeconfig has failed": {func(s *fleet) {
			s.Replicas[0].Remotes = []*ambitv1.RemoteCluster{{Id: "east", State: ambitv1.RemoteCluster_STATE_SYNCED, Error: "refused"}}
			s.Replicas[0].Findings = []*ambitv1.Finding{{Code: CodeCluster, Object: "Cluster east", Closed: true}}
		}, "STATE_WARNING remote-cluster[east]"},
		"a proxy that has not found its agent": {func(s *fleet) {
			s.Nodes[0].Agents, s.Nodes[0].Observed = 1, &ambitv1.ObservedPods{Pods: []*ambitv1.ObservedPod{{State: ambitv1.ObservedPod_PENDING}}}
		}, "STATE_CRITICAL pending-capture[a]"},
		"a pod that is starting": {func(s *fleet) {
			s.Nodes[0].Agents, s.Nodes[0].Observed = 1, &ambitv1.ObservedPods{Ztunnels: 1, Pods: []*ambitv1.ObservedPod{{State: ambitv1.ObservedPod_PENDING}}}
		}, "STATE_OK"},
		"a slow reader": {func(s *fleet) {
			s.Clients = append(s.Clients, &ambitv1.Client{Node: "a", Kind: ambitv1.Client_KIND_OTHER, Lag: late, Rejections: []*ambitv1.Nack{old}})
		}, "STATE_OK"},
		"a dead stream left behind": {func(s *fleet) {
			s.Clients[0].Lag, s.Clients = late, append(s.Clients, &ambitv1.Client{Node: "a", Kind: ambitv1.Client_KIND_PROXY})
		}, "STATE_OK"},
	} {
		s := &fleet{
			Replicas: []*ambitv1.Replica{{Name: "r"}},
			Nodes:    []*ambitv1.Node{{Name: "a", AmbientPods: 1, Proxies: 1}, {Name: "b", Pods: 1}},
			Clients:  []*ambitv1.Client{{Node: "a", Kind: ambitv1.Client_KIND_PROXY}},
		}
		c.change(s)
		health := Judge(s, Transitions{"new": Starting, "old": Stopping}.Excused(s))
		got := health.GetState().String()
		for _, p := range health.GetProblems() {
			got += fmt.Sprint(" ", p.GetCode(), p.GetNames().GetNames())
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
