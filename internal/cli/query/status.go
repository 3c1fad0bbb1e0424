package query

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/cli/ask"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/locate"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// maxAgentsAsked bounds the port-forwards of one status.
const maxAgentsAsked = 200

// NewStatusCommand returns "ambit status".
func NewStatusCommand() *cobra.Command {
	var q ask.Querier
	cmd := &cobra.Command{
		Use:   "status [NODE]",
		Short: "Show whether config is reaching the nodes",
		Long: `Show each replica's staleness and what it fails closed on, every proxy and agent with
its version, its replica, its lag and its last NACK, and the nodes that have none.

It ends with the verdict that the dashboard shows. The exit status is 1 if that names
a problem, such as a node that has meshed pods and no proxy.`,
		Example: `  ambit status
  ambit status worker-1 -o json`,
		Args: cobra.MaximumNArgs(1),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return q.CompleteNames(cmd, prefix, fact.KindNode)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			node := strings.Join(args, "")
			if len(args) > 0 && node == "" {
				return cmdutil.Usagef("NODE is empty")
			}
			replicas, err := q.Replicas(cmd)
			if err != nil {
				return err
			}
			answers, err := ask.Some(cmd, &q, replicas, ambitv1.AdminServiceClient.Status, &ambitv1.StatusRequest{Node: node})
			if err != nil {
				return err
			}
			s := status.MergeStatus(answers)
			addObservations(cmd, &q, s, node)
			s.Unreachable = q.Unreachable
			if n := status.Unasked(s, len(replicas)); n > 0 && !q.Finder.InCluster() {
				cmdutil.Warnf(cmd, "not asking %s of this install, whose nodes show as having no proxy; name each with --server, or use the kubeconfig", ask.Counted(n, "other replica"))
			}
			excused := locate.Transitions(replicas).Excused(s)
			for _, name := range slices.Sorted(maps.Keys(excused)) {
				cmdutil.Warnf(cmd, "replica %s is %s, so the verdict leaves it out", name, excused[name])
			}
			s.Health = status.Judge(s, excused)
			if err := q.Print(cmd, s, func(p *cmdutil.Page) { printStatus(p, s, node != "") }); err != nil || len(s.GetHealth().GetProblems()) == 0 {
				return err
			}
			return cmdutil.ErrReported
		},
	}
	q.AddFlags(cmd)
	q.AddOutput(cmd)
	q.AddAgents(cmd)
	q.AddTimeout(cmd, ask.StepTimeout)
	return cmd
}

// addObservations asks the agents directly.
func addObservations(cmd *cobra.Command, q *ask.Querier, s *ambitv1.StatusResponse, only string) {
	agents := q.Agents(cmd.Context(), only)
	if len(agents) > maxAgentsAsked {
		cmdutil.Warnf(cmd, "asking only %d of the %d agents directly; name a node to ask its own", maxAgentsAsked, len(agents))
		agents = agentsToAsk(agents, s.GetNodes())
	}
	status.MergeAgents(s, q.Observe(cmd.Context(), agents), only != "")
}

// agentsToAsk picks from too many, first those with no stream.
func agentsToAsk(agents []locate.Target, nodes []*ambitv1.Node) []locate.Target {
	streams := map[string]uint32{}
	for _, n := range nodes {
		streams[n.GetName()] = n.GetAgents()
	}
	slices.SortStableFunc(agents, func(x, y locate.Target) int { return cmp.Compare(streams[x.Node], streams[y.Node]) })
	return agents[:maxAgentsAsked]
}

func printStatus(p *cmdutil.Page, s *ambitv1.StatusResponse, inFull bool) {
	rows := [][]string{{"REPLICA", "VERSION", "STREAMS", "STALENESS", "STATE"}}
	for _, r := range s.GetReplicas() {
		state := "ready"
		if r.GetUnready() != "" {
			state = "not ready: " + r.GetUnready()
		} else if r.GetDegraded() != "" {
			state = "degraded: " + r.GetDegraded()
		}
		rows = append(rows, []string{r.GetName(), r.GetVersion(), strconv.Itoa(int(r.GetStreams())), ask.Roughly(r.GetStaleness().AsDuration()), state})
	}
	p.Table("", rows)
	printClusters(p, s)
	printReplicaFindings(p, s.GetReplicas())

	if p.Gap(); len(s.GetClients()) == 0 {
		p.Line("No client is connected.")
	} else {
		p.Table("", ask.ClientRows(s.GetClients(), inFull))
	}

	rows = [][]string{{"NODE", "AGENT'S ZTUNNELS", "AGENT'S SERVER", "PODS IN TROUBLE"}}
	for _, n := range s.GetNodes() {
		if o := n.GetObserved(); o != nil {
			link := "disconnected"
			if o.GetServerConnected() {
				link = "connected"
			}
			rows = append(rows, []string{n.GetName(), strconv.Itoa(int(o.GetZtunnels())), link, ask.Join(o.GetPods(), func(pod *ambitv1.ObservedPod) string {
				return fmt.Sprintf("%s/%s (%s)", pod.GetNamespace(), pod.GetName(), ask.InWords(pod.GetState(), ""))
			})})
		}
	}
	if len(rows) > 1 {
		p.Gap()
		p.Table("", rows)
	}
	printRejections(p, s, inFull)
	printHealth(p, s)
}

// printClusters gives each remote cluster in the worst state that a replica has it in.
func printClusters(p *cmdutil.Page, s *ambitv1.StatusResponse) {
	rows := [][]string{{"CLUSTER", "NETWORK", "STATE", "AGE", "REPLICAS", "ERROR"}}
	for _, c := range status.Clusters(s) {
		age, replicas := "-", "all"
		if c.GetState() != ambitv1.RemoteCluster_STATE_SYNCED {
			age = ask.Roughly(c.GetAge().AsDuration())
		}
		if len(c.Replicas) < len(s.GetReplicas()) {
			replicas = strings.Join(c.Replicas, ",")
		}
		rows = append(rows, []string{c.GetId(), c.GetNetwork(), ask.InWords(c.GetState(), "STATE_"), age, replicas, c.GetError()})
	}
	if len(rows) > 1 {
		p.Gap()
		p.Table("", rows)
	}
}

// printRejections lists those that still stand, with what they are about.
func printRejections(p *cmdutil.Page, s *ambitv1.StatusResponse, inFull bool) {
	rows := [][]string{{"NODE", "STILL REJECTS", "REASON"}}
	for _, n := range status.Nodes(s) {
		for _, nack := range n.Rejections {
			rows = append(rows, []string{n.GetName(), status.Rejected(nack), ask.ShortNackText(nack, inFull)})
		}
	}
	if len(rows) > 1 {
		p.Gap()
		p.Table("", rows)
	}
}

func printHealth(p *cmdutil.Page, s *ambitv1.StatusResponse) {
	const most = 50
	var idle []string
	for _, n := range s.GetNodes() {
		if n.GetProxies() == 0 && n.GetAmbientPods() == 0 {
			idle = append(idle, n.GetName())
		}
	}
	if p.Gap(); len(idle) > 0 {
		p.Line("Nodes with no proxy and no meshed pod: %s", ask.SomeOf(status.FirstNames(idle, most), most))
	}
	if !status.UsesAgents(s) && len(s.GetNodes()) > 0 {
		p.Line("No agent is connected.")
	}
	p.Line("%s.", s.GetHealth().GetSummary())
	for _, problem := range s.GetHealth().GetProblems() {
		p.Line("  %s: %s", problem.GetSummary(), ask.SomeOf(problem.GetNames(), most))
	}
}

// printReplicaFindings prints each once, with the replicas that have it unless all do.
func printReplicaFindings(p *cmdutil.Page, replicas []*ambitv1.Replica) {
	type finding struct{ heading, effect, fix string }
	var order []finding
	replicasWith, more := map[finding][]string{}, uint32(0)
	for _, r := range replicas {
		more = max(more, r.GetMoreFindings())
		for _, f := range r.GetFindings() {
			key := finding{fmt.Sprintf("%s (%s)", f.GetObject(), f.GetCode()), f.GetEffect(), f.GetFix()}
			if f.GetClosed() {
				key.heading = "Failing closed: " + key.heading
			}
			if replicasWith[key] == nil {
				order = append(order, key)
			}
			replicasWith[key] = append(replicasWith[key], r.GetName())
		}
	}
	for _, f := range order {
		if p.Gap(); len(replicasWith[f]) < len(replicas) {
			p.Line("%s, on %s", f.heading, strings.Join(replicasWith[f], ", "))
		} else {
			p.Line("%s", f.heading)
		}
		p.Line("  %s", f.effect)
		p.Line("  Fix: %s", f.fix)
	}
	if more > 0 {
		p.Gap()
		p.Line("There are %d more; ambit check lists them.", more)
	}
}
