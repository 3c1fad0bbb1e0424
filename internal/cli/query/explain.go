package query

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/replica/admin"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// NewExplainCommand returns "ambit explain".
func NewExplainCommand() *cobra.Command {
	var a asker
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
			answers, err := askAll(cmd, &a, ambitv1.AdminServiceClient.ExplainPod, &ambitv1.ExplainPodRequest{Namespace: key.Namespace, Name: key.Name})
			if err != nil {
				return err
			}
			x := status.MergeExplanations(answers)
			if node := x.GetEnrollment().GetNode(); node != "" {
				for _, observed := range a.observe(cmd.Context(), a.agents(cmd.Context(), node)) {
					takeAgentsWord(x, observed)
				}
			}
			x.Unreachable = a.unreachable
			return a.print(cmd, x, func(p *page) { printExplanation(p, x) })
		},
	}
	a.add(cmd)
	a.addAgents(cmd)
	a.addTimeout(cmd, eachTimeout)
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
	key, err := admin.ParseKey(kind, path)
	if err != nil && namespace != "" && !strings.Contains(path, "/") {
		key, err = admin.ParseKey(kind, namespace+"/"+path)
	}
	if err != nil {
		return key, cmdutil.Usagef("%w", err)
	} else if namespace != "" && key.Namespace != "" && key.Namespace != namespace {
		return key, cmdutil.Usagef("--namespace %q disagrees with %q", namespace, path)
	}
	return key, nil
}

func takeAgentsWord(x *ambitv1.ExplainPodResponse, observed *ambitv1.ObservedPods) {
	if observed.GetNode() != x.GetEnrollment().GetNode() {
		return
	}
	i := slices.IndexFunc(observed.GetPods(), func(p *ambitv1.ObservedPod) bool { return p.GetUid() == x.GetEnrollment().GetUid() })
	capture, notes := &ambitv1.Capture{Source: ambitv1.Capture_SOURCE_AGENT}, []string{"it does not list the pod"}
	if i >= 0 {
		pod := observed.GetPods()[i]
		capture.State, notes = pod.GetState(), []string{pod.GetDetail()}
		if pod.GetIntended() != x.GetEnrollment().GetMode() {
			notes = append(notes, "it still takes the intended mode to be "+inWords(pod.GetIntended(), ""))
		}
	}
	if observed.GetZtunnels() == 0 && x.GetEnrollment().GetMode() == ambitv1.Enrollment_AMBIENT {
		notes = append(notes, "no ztunnel is connected to it")
	}
	if !observed.GetServerConnected() {
		notes = append(notes, "it has lost the server")
	}
	capture.Detail = strings.Join(slices.DeleteFunc(notes, func(note string) bool { return note == "" }), "; ")
	x.Capture = capture
}

// summary sets the intended mode against the observed state.
func summary(x *ambitv1.ExplainPodResponse) string {
	mode, state := x.GetEnrollment().GetMode(), x.GetCapture().GetState()
	wanted := mode == ambitv1.Enrollment_AMBIENT || mode == ambitv1.Enrollment_SIDECAR
	switch {
	case state == ambitv1.ObservedPod_BROKEN:
		return "has broken capture"
	case !wanted && state != ambitv1.ObservedPod_NOT_CAPTURED:
		return "should not be in the mesh, but is still captured"
	case mode == ambitv1.Enrollment_REFUSED:
		return "asks to be in the mesh, and is refused"
	case access.CapturesItself(x.GetEnrollment()):
		return "is in the mesh, through a sidecar that sets up its own capture"
	case !wanted:
		return "is not in the mesh"
	case mode == ambitv1.Enrollment_SIDECAR && (state == ambitv1.ObservedPod_CAPTURED || x.GetCapture().GetSource() != ambitv1.Capture_SOURCE_AGENT):
		return "is in the mesh, through a sidecar"
	case state == ambitv1.ObservedPod_CAPTURED:
		return "is in the mesh"
	case state == ambitv1.ObservedPod_PENDING:
		return "should be in the mesh, but is waiting for a ztunnel"
	default:
		return "should be in the mesh, but is not captured"
	}
}

var holdsLatest = map[ambitv1.Delivery]string{
	ambitv1.Delivery_DELIVERY_ACKNOWLEDGED: "holds the latest config",
	ambitv1.Delivery_DELIVERY_SYNCING:      "has yet to acknowledge its first config",
	ambitv1.Delivery_DELIVERY_BEHIND:       "is behind",
	ambitv1.Delivery_DELIVERY_REJECTED:     "rejected a push that brought this pod or one of its policies",
	ambitv1.Delivery_DELIVERY_DISCONNECTED: "has no proxy connected",
}

func printExplanation(p *page, x *ambitv1.ExplainPodResponse) {
	e, capture := x.GetEnrollment(), x.GetCapture()
	p.line("Pod %s/%s %s.", e.GetNamespace(), e.GetName(), summary(x))
	p.gap()
	observed := inWords(capture.GetState(), "")
	uncaptured := capture.GetState() == ambitv1.ObservedPod_NOT_CAPTURED
	if uncaptured && access.CapturesItself(e) {
		observed = "unknown: ambit does not check the rules of istio-init"
	} else if uncaptured && capture.GetSource() != ambitv1.Capture_SOURCE_AGENT && e.GetMode() == ambitv1.Enrollment_SIDECAR {
		observed = "unknown: no agent answered, and no annotation records a sidecar's capture"
	} else if observed += ", says the " + inWords(capture.GetSource(), "SOURCE_"); capture.GetDetail() != "" {
		observed += ": " + capture.GetDetail()
	}
	node := "not scheduled"
	if e.GetNode() != "" {
		node = e.GetNode() + " " + holdsLatest[x.GetDelivery()]
	}
	addresses := strings.Join(e.GetIps(), ", ")
	if !x.GetReady() && addresses != "" {
		addresses += " (not ready)"
	}
	p.table("", [][]string{
		{"Intended:", inWords(e.GetMode(), "") + ": " + e.GetReason()},
		{"Observed:", observed},
		{"Identity:", x.GetIdentity()},
		{"Addresses:", cmp.Or(x.GetWithheld(), addresses)},
		{"Waypoint:", waypointChoice(x.GetWaypoint())},
		{"Node:", node},
	})

	section := func(heading string, rows [][]string) {
		if p.gap(); len(rows) == 1 {
			p.line("%s: none", heading)
			return
		}
		p.line("%s:", heading)
		p.table("  ", rows)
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
		p.line("  Its sidecar is given policies by istiod; these are what a ztunnel would enforce.")
	case uncaptured:
		p.line("  None is enforced while the pod is not captured.")
	case e.GetAmbient().GetBypassInboundCapture():
		p.line("  None is enforced on plaintext callers, because of its annotation %s.", fact.AnnotationBypassInbound)
	}
	if len(x.GetClients()) > 0 {
		section("Clients", clientRows(x.GetClients(), true))
	}
	p.findings("Findings:", x.GetFindings())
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
