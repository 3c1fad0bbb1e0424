package answer

import (
	"cmp"
	"strings"

	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/cli/ask"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

var deliveryText = map[ambitv1.Delivery]string{
	ambitv1.Delivery_DELIVERY_ACKNOWLEDGED: "holds the latest config",
	ambitv1.Delivery_DELIVERY_SYNCING:      "has yet to acknowledge its first config",
	ambitv1.Delivery_DELIVERY_BEHIND:       "is behind",
	ambitv1.Delivery_DELIVERY_REJECTED:     "rejected a push that brought this pod or one of its policies",
	ambitv1.Delivery_DELIVERY_DISCONNECTED: "has no proxy connected",
}

func printPod(p *cmdutil.Page, x *ambitv1.ExplainPodResponse) {
	e, capture, verdict := x.GetEnrollment(), x.GetCapture(), status.CaptureOf(x)
	p.Line("Pod %s/%s %s.", e.GetNamespace(), e.GetName(), verdict.Summary)
	p.Gap()
	observed := ask.InWords(capture.GetState(), "") + ", says the " + ask.InWords(capture.GetSource(), "SOURCE_")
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
	rows := [][]string{{"Intended:", ask.InWords(e.GetMode(), "") + ": " + e.GetReason()}, {"Observed:", observed}}
	isEnvoy := x.GetEnvoy() != "" && e.GetMode() == ambitv1.Enrollment_NONE && capture.GetState() == ambitv1.ObservedPod_NOT_CAPTURED
	if isEnvoy {
		rows = [][]string{{"Proxy:", "its own Envoy, which takes its connections and calls with its own identity; no ztunnel is needed"}}
		node = cmp.Or(e.GetNode(), node)
	}
	p.Table("", append(rows, [][]string{
		{"Identity:", x.GetIdentity()},
		{"Addresses:", cmp.Or(x.GetWithheld(), addresses)},
		{"Waypoint:", waypointChoice(x.GetWaypoint())},
		{"Node:", node},
	}...))

	rows = [][]string{{"HOSTNAME", "PORTS", "WAYPOINT"}}
	for _, s := range x.GetServices() {
		rows = append(rows, []string{s.GetHostname(), strings.Join(s.GetPorts(), ","), waypointChoice(s.GetWaypoint())})
	}
	section(p, "Services", rows)
	rows = [][]string{{"POLICY", "EFFECT", "APPLIES", "WHY"}}
	for _, policy := range x.GetPolicies() {
		applies := "no"
		if policy.GetApplies() {
			applies = "yes"
		}
		effect := policy.GetEffect()
		if policy.GetAllowsNothing() {
			effect = pushgen.AllowsNothing
		}
		if isEnvoy && x.GetEnvoy() == "waypoint" {
			applies = "no"
		}
		rows = append(rows, []string{policy.GetObject(), effect, applies, policy.GetReason()})
	}
	section(p, "Policies", rows)
	switch {
	case len(rows) == 1:
	case isEnvoy && x.GetEnvoy() == "waypoint":
		p.Line("  A waypoint enforces only policies that name it, its class or its services in targetRefs.")
	case isEnvoy:
		p.Line("  Its Envoy is given policies by istiod; these are what a ztunnel would enforce.")
	case e.GetMode() == ambitv1.Enrollment_SIDECAR || access.CapturesItself(e):
		p.Line("  Its sidecar is given policies by istiod; these are what a ztunnel would enforce.")
	case capture.GetState() == ambitv1.ObservedPod_NOT_CAPTURED:
		p.Line("  None is enforced while the pod is not captured.")
	case e.GetAmbient().GetBypassInboundCapture():
		p.Line("  None is enforced on plaintext callers, because of its annotation %s.", fact.AnnotationBypassInbound)
	}
	printPolicies(p, "Policies with targetRefs", "ENFORCED BY", x.GetEnvoyPolicies())
	printPolicies(p, "Policies that nearly select it", "BUT", x.GetNearPolicies())
	if len(x.GetClients()) > 0 && !isEnvoy {
		section(p, "Clients", ask.ClientRows(x.GetClients(), true))
	}
	ask.PrintFindings(p, "Findings:", x.GetFindings())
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
