package query

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// NewExplainCommand returns "ambit explain".
func NewExplainCommand() *cobra.Command {
	var q querier
	var namespace string
	cmd := &cobra.Command{
		Use:   "explain pod NAMESPACE/NAME",
		Short: "Say why a pod is or is not in the mesh, and what applies to it",
		Long: `Say why a pod is or is not in the mesh, whether its traffic is captured as
intended, which services, waypoints and policies it has and why, and whether its
node holds the latest config.`,
		Example: "  ambit explain pod shop/cart-5d8f7-x2x9k",
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			key, err := parseObject(args, namespace)
			if err != nil {
				return err
			} else if key.Kind != fact.KindPod {
				return cmdutil.Usagef("only a pod can be explained, not the kind %s", key.Kind)
			}
			answers, err := askAll(cmd, &q, ambitv1.AdminServiceClient.ExplainPod, &ambitv1.ExplainPodRequest{Namespace: key.Namespace, Name: key.Name})
			if err != nil {
				return err
			}
			x := status.MergeExplanations(answers)
			if node := x.GetEnrollment().GetNode(); node != "" {
				for _, observed := range q.observe(cmd.Context(), q.agents(cmd.Context(), node)) {
					status.MergeObserved(x, observed)
				}
			}
			x.Unreachable = q.unreachable
			return q.print(cmd, x, func(p *cmdutil.Page) { printExplanation(p, x) })
		},
	}
	q.add(cmd)
	q.addAgents(cmd)
	q.addTimeout(cmd, stepTimeout)
	addNamespaceFlag(cmd, &namespace)
	return cmd
}

func addNamespaceFlag(cmd *cobra.Command, namespace *string) {
	cmd.Flags().StringVarP(namespace, "namespace", "n", "", "the object's `NAMESPACE`, if it is given only by name")
}

// parseObject reads "KIND PATH" or, as kubectl prints it, "KIND/NAME".
func parseObject(args []string, namespace string) (fact.Key, error) {
	kind, path, _ := strings.Cut(args[0], "/")
	if len(args) == 2 {
		kind, path = args[0], args[1]
	} else if path == "" {
		return fact.Key{}, cmdutil.Usagef("give a kind and NAMESPACE/NAME")
	}
	key, err := kinds.ParseKey(kind, path)
	if err != nil && namespace != "" && !strings.Contains(path, "/") {
		key, err = kinds.ParseKey(kind, namespace+"/"+path)
	}
	if err != nil {
		return key, cmdutil.Usagef("%w", err)
	} else if namespace != "" && key.Namespace != "" && key.Namespace != namespace {
		return key, cmdutil.Usagef("--namespace %q disagrees with %q", namespace, path)
	}
	return key, nil
}

var deliveryText = map[ambitv1.Delivery]string{
	ambitv1.Delivery_DELIVERY_ACKNOWLEDGED: "holds the latest config",
	ambitv1.Delivery_DELIVERY_SYNCING:      "has yet to acknowledge its first config",
	ambitv1.Delivery_DELIVERY_BEHIND:       "is behind",
	ambitv1.Delivery_DELIVERY_REJECTED:     "rejected a push that brought this pod or one of its policies",
	ambitv1.Delivery_DELIVERY_DISCONNECTED: "has no proxy connected",
}

func printExplanation(p *cmdutil.Page, x *ambitv1.ExplainPodResponse) {
	e, capture, verdict := x.GetEnrollment(), x.GetCapture(), status.CaptureOf(x)
	p.Line("Pod %s/%s %s.", e.GetNamespace(), e.GetName(), verdict.Summary)
	p.Gap()
	observed := inWords(capture.GetState(), "") + ", says the " + inWords(capture.GetSource(), "SOURCE_")
	if verdict.Unknown != "" {
		observed = "unknown: " + verdict.Unknown
	} else if capture.GetDetail() != "" {
		observed += ": " + capture.GetDetail()
	}
	node := "not scheduled"
	if e.GetNode() != "" {
		node = e.GetNode() + " " + deliveryText[x.GetDelivery()]
	}
	addresses := strings.Join(e.GetIps(), ", ")
	if !x.GetReady() && addresses != "" {
		addresses += " (not ready)"
	}
	p.Table("", [][]string{
		{"Intended:", inWords(e.GetMode(), "") + ": " + e.GetReason()},
		{"Observed:", observed},
		{"Identity:", x.GetIdentity()},
		{"Addresses:", cmp.Or(x.GetWithheld(), addresses)},
		{"Waypoint:", waypointChoice(x.GetWaypoint())},
		{"Node:", node},
	})

	section := func(heading string, rows [][]string) {
		if p.Gap(); len(rows) == 1 {
			p.Line("%s: none", heading)
			return
		}
		p.Line("%s:", heading)
		p.Table("  ", rows)
	}
	rows := [][]string{{"HOSTNAME", "PORTS", "WAYPOINT"}}
	for _, s := range x.GetServices() {
		rows = append(rows, []string{s.GetHostname(), strings.Join(s.GetPorts(), ","), waypointChoice(s.GetWaypoint())})
	}
	section("Services", rows)
	rows = [][]string{{"POLICY", "EFFECT", "APPLIES", "WHY"}}
	for _, policy := range x.GetPolicies() {
		applies := "no"
		if policy.GetApplies() {
			applies = "yes"
		}
		rows = append(rows, []string{policy.GetObject(), policy.GetEffect(), applies, policy.GetReason()})
	}
	section("Policies", rows)
	switch {
	case len(rows) == 1:
	case e.GetMode() == ambitv1.Enrollment_SIDECAR || access.CapturesItself(e):
		p.Line("  Its sidecar is given policies by istiod; these are what a ztunnel would enforce.")
	case capture.GetState() == ambitv1.ObservedPod_NOT_CAPTURED:
		p.Line("  None is enforced while the pod is not captured.")
	case e.GetAmbient().GetBypassInboundCapture():
		p.Line("  None is enforced on plaintext callers, because of its annotation %s.", fact.AnnotationBypassInbound)
	}
	if len(x.GetClients()) > 0 {
		section("Clients", clientRows(x.GetClients(), true))
	}
	printFindings(p, "Findings:", x.GetFindings())
}

func waypointChoice(w *ambitv1.Waypoint) string {
	switch {
	case w == nil:
		return ""
	case w.GetUsed():
		return w.GetGateway() + ", " + w.GetReason()
	case w.GetClosed():
		return w.GetGateway() + " is unavailable: " + w.GetReason()
	case w.GetGateway() != "":
		return w.GetGateway() + " is skipped: " + w.GetReason()
	default:
		return "none: " + w.GetReason()
	}
}
