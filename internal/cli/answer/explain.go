package answer

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	"github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/cli/ask"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// NewExplainCommand returns "ambit explain".
func NewExplainCommand() *cobra.Command {
	var q ask.Querier
	cmd := &cobra.Command{
		Use:   "explain KIND NAMESPACE/NAME",
		Short: "Say what the mesh makes of a pod, a workload, a Service, an IP, a namespace or a policy",
		Long: `For a pod, say why it is or is not in the mesh, whether its traffic is captured as
intended, which services, waypoints and policies it has and why, which selectors
nearly match it, and whether its node holds the latest config.

KIND can also be deployment and its like, service, serviceentry, gateway,
serviceaccount, namespace, authorizationpolicy or peerauthentication. An IP or a
hostname needs no kind. For a policy it says whom that covers, and who enforces it.`,
		Example: `  ambit explain pod shop/cart-5d8f7-x2x9k
  ambit explain deployment shop/cart
  ambit explain service shop/cart
  ambit explain authorizationpolicy shop/default-deny
  ambit explain namespace shop
  ambit explain 10.244.1.6`,
		Args: cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			kind, _, _ := strings.Cut(args[0], "/")
			if key, _ := kinds.ParseKey(kind, "a/b"); key.Kind == fact.KindPod {
				key, err := q.FindObject(cmd, args)
				if err != nil {
					return err
				}
				x, err := explainPod(cmd, &q, key.Namespace, key.Name)
				if err != nil {
					return err
				}
				return q.Print(cmd, x, func(p *cmdutil.Page) { printPod(p, x) })
			}
			subject, err := subjectOf(args, q.Namespace)
			if err != nil {
				return err
			}
			x, err := ask.Any(cmd, &q, ambitv1.AdminServiceClient.Explain, &ambitv1.ExplainRequest{Subject: subject, Namespace: q.DefaultNamespace()})
			if err != nil {
				return err
			}
			if e := x.GetPod().GetEnrollment(); e != nil { // one replica does not know all that there is to say
				q.Unreachable = nil
				if x.Pod, err = explainPod(cmd, &q, e.GetNamespace(), e.GetName()); err != nil {
					return err
				}
			}
			x.Unreachable = q.Unreachable
			return q.Print(cmd, x, func(p *cmdutil.Page) { printExplanation(p, x) })
		},
	}
	cmd.ValidArgsFunction = q.CompleteObjects(fact.KindPod, fact.KindService, fact.KindServiceEntry, fact.KindWorkloadEntry, fact.KindGateway,
		fact.KindNamespace, fact.KindAuthorizationPolicy, fact.KindPeerAuthentication)
	q.AddFlags(cmd)
	q.AddOutput(cmd)
	q.AddAgents(cmd)
	q.AddTimeout(cmd, ask.StepTimeout)
	q.AddNamespace(cmd, "the object's `NAMESPACE`, if it is given only by name")
	return cmd
}

// subjectOf joins the arguments as a server takes them.
func subjectOf(args []string, namespace string) (string, error) {
	if len(args) == 2 && strings.EqualFold(args[0], "ip") {
		args = args[1:]
	}
	subject := strings.ToValidUTF8(strings.Join(args, "/"), "?")
	switch parts := strings.Split(subject, "/"); {
	case len(args) == 2 && !reach.Explains(args[0]):
		return "", cmdutil.Usagef("the kind %.64q cannot be explained: give pod, deployment, service, serviceentry, gateway, namespace, authorizationpolicy or peerauthentication", args[0])
	case len(parts) == 1 && reach.Explains(subject) && !strings.Contains(subject, "."):
		return "", cmdutil.Usagef("give a kind and NAMESPACE/NAME")
	case len(parts) == 3 && namespace != "" && parts[1] != namespace:
		return "", cmdutil.Usagef("--namespace %q disagrees with %q", namespace, parts[1]+"/"+parts[2])
	}
	return subject, nil
}

// explainPod puts together what the replicas and the agent of its node say.
func explainPod(cmd *cobra.Command, q *ask.Querier, namespace, name string) (*ambitv1.ExplainPodResponse, error) {
	answers, err := ask.All(cmd, q, ambitv1.AdminServiceClient.ExplainPod, &ambitv1.ExplainPodRequest{Namespace: namespace, Name: name})
	if err != nil {
		return nil, err
	}
	x := status.MergeExplanations(answers)
	if node := x.GetEnrollment().GetNode(); node != "" {
		for _, observed := range q.Observe(cmd.Context(), q.Agents(cmd.Context(), node)) {
			status.MergeObserved(x, observed)
		}
	}
	x.Unreachable = q.Unreachable
	return x, nil
}

// section adds a table, whose first row has its headings.
func section(p *cmdutil.Page, heading string, rows [][]string) {
	if p.Gap(); len(rows) == 1 {
		p.Line("%s: none", heading)
		return
	}
	p.Line("%s:", heading)
	p.Table("  ", rows)
}

// optional is section for a table that is left out if it is empty, and whose last column is too.
func optional(p *cmdutil.Page, heading string, rows [][]string) {
	last, blank := len(rows[0])-1, true
	for _, row := range rows[1:] {
		blank = blank && row[last] == ""
	}
	for i := 0; blank && i < len(rows); i++ {
		rows[i] = rows[i][:last]
	}
	if len(rows) > 1 {
		section(p, heading, rows)
	}
}

func printPolicies(p *cmdutil.Page, heading, note string, policies []*ambitv1.ExplainedPolicy) {
	rows := [][]string{{"POLICY", "EFFECT", note}}
	for _, policy := range policies {
		rows = append(rows, []string{policy.GetObject(), policy.GetEffect(), policy.GetNote()})
	}
	optional(p, heading, rows)
}

func printExplanation(p *cmdutil.Page, resp *ambitv1.ExplainResponse) {
	x := resp.GetExplanation()
	p.Line("%s %s.", x.GetObject(), x.GetSummary())
	var rows [][]string
	for _, d := range x.GetDetails() {
		rows = append(rows, []string{d.GetName() + ":", d.GetValue()})
	}
	if resp.GetWaypoint() != nil {
		rows = append(rows, []string{"Waypoint:", waypointChoice(resp.GetWaypoint())})
	}
	if len(rows) > 0 {
		p.Gap()
		p.Table("", rows)
	}

	heading, note, policyNote := "Workloads", "NOTE", "ENFORCED BY"
	switch kind, _, _ := strings.Cut(x.GetObject(), " "); {
	case resp.GetWaypoint() != nil, len(resp.GetClusters()) > 0:
		heading, note = "Endpoints", "PORTS"
	case kind == string(fact.KindAuthorizationPolicy), kind == string(fact.KindPeerAuthentication):
		note = "ENFORCED BY"
	case kind == string(fact.KindNamespace):
		policyNote = "SCOPE"
	}
	rows = [][]string{{"WORKLOAD", "READY", "PROXY", "IDENTITY", note}}
	for _, w := range x.GetWorkloads() {
		rows = append(rows, []string{w.GetName(), fmt.Sprintf("%d/%d", w.GetReady(), w.GetPods()), w.GetProxy(), w.GetIdentity(), w.GetNote()})
	}
	optional(p, heading, rows)
	rows = [][]string{{"SERVICE", "HOSTNAME", "PORTS", "WAYPOINT", note}}
	for _, s := range x.GetServices() {
		ports := ask.Join(s.GetPorts(), func(port uint32) string { return fmt.Sprint(port) })
		rows = append(rows, []string{s.GetObject(), s.GetHostname(), ports, s.GetWaypoint(), s.GetNote()})
	}
	optional(p, "Services", rows)
	rows = [][]string{{"CLUSTER", "NETWORK", "ENDPOINTS", "UNREADY", "GATEWAY", "NOTE"}}
	for _, c := range resp.GetClusters() {
		note := strings.Trim(c.GetMissing()+"; "+c.GetNote(), "; ")
		rows = append(rows, []string{c.GetCluster(), c.GetNetwork(), fmt.Sprint(c.GetEndpoints()), fmt.Sprint(c.GetUnready()), c.GetGateway(), note})
	}
	optional(p, "Clusters", rows)
	printPolicies(p, "Policies", policyNote, x.GetPolicies())
	if x.GetOmitted() > 0 {
		p.Gap()
		p.Line("%s left out.", ask.Counted(x.GetOmitted(), "more row"))
	}
	ask.PrintFindings(p, "Findings:", resp.GetFindings())
	if resp.GetPod() != nil {
		p.Gap()
		printPod(p, resp.GetPod())
	}
}
