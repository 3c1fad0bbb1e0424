package dashboard

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/internal/analysis/status"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// maxRows bounds the clients and the pods that are listed for a node.
const maxRows = 500

// A section is one part of the details of a node or a pod.
type section struct {
	Title string `json:"title"`
	Rows  []row  `json:"rows,omitempty"`
	// Empty is shown if there are no rows.
	Empty string `json:"empty,omitempty"`
}

// A row's text links to Node or Pod, if one is set.
type row struct {
	Label string `json:"label"`
	Text  string `json:"text"`
	Note  string `json:"note,omitempty"`
	Tone  tone   `json:"tone,omitempty"`
	Node  string `json:"node,omitempty"`
	Pod   string `json:"pod,omitempty"`
}

// A tone is a class of the style sheet.
type tone string

const (
	good     tone = "good"
	warn     tone = "warn"
	bad      tone = "bad"
	rejected tone = "reject"
)

const noClient = "None is connected to this replica. If there are other replicas, ambit status asks them all."

// node describes a node, or for "" the clients that serve none.
func (d *dashboard) node(ctx context.Context, name string) ([]section, error) {
	answer, err := d.admin.Status(ctx, &ambitv1.StatusRequest{Node: name})
	if err != nil {
		return nil, err
	}
	clients := slices.DeleteFunc(answer.GetClients(), func(c *ambitv1.Client) bool { return status.ServedNode(c) != name })
	var sections []section
	for _, c := range clients[:min(len(clients), maxRows)] {
		sections = append(sections, section{Title: kindOf(c), Rows: clientRows(c)})
	}
	if len(clients) == 0 {
		sections = append(sections, section{Title: "Clients", Empty: noClient})
	}
	if name == "" {
		return sections, nil
	}
	found, err := d.admin.NodePods(ctx, &ambitv1.NodePodsRequest{Node: name})
	if err != nil {
		return nil, err
	}
	pods := found.GetPods()
	list := section{Title: fmt.Sprintf("Pods (%d)", len(pods)), Empty: "It has no unfinished pod."}
	for _, pod := range pods[:min(len(pods), maxRows)] {
		path := pod.GetNamespace() + "/" + pod.GetName()
		r := row{Label: modeOf(pod), Text: path, Pod: path}
		if pod.GetMode() == ambitv1.Enrollment_REFUSED {
			r.Note = pod.GetReason()
		}
		list.Rows = append(list.Rows, r)
	}
	if len(pods) > maxRows {
		list.Rows = append(list.Rows, row{Text: fmt.Sprintf("and %d more", len(pods)-maxRows)})
	}
	return append(sections, list), nil
}

func clientRows(c *ambitv1.Client) []row {
	rows := []row{deliveryRow("State", c)}
	if took := c.GetLatency().AsDuration(); took > 0 {
		rows = append(rows, row{Label: "Latest push", Text: brief(took) + " from event to answer"})
	}
	if nack := c.GetLastNack(); nack != nil {
		url := nack.GetTypeUrl()
		rows = append(rows, row{Label: "Last NACK", Text: cmp.Or(nack.GetReason(), "(no reason given)"), Tone: rejected,
			Note: fmt.Sprintf("%.200s, %s ago", url[strings.LastIndexByte(url, '.')+1:], since(nack.GetTime().AsTime()))})
	}
	if c.GetVersion() != "" {
		rows = append(rows, row{Label: "Version", Text: c.GetVersion()})
	}
	return append(rows,
		row{Label: "Connected", Text: since(c.GetConnected().AsTime()) + " ago, from " + c.GetPeer()},
		row{Label: "ID", Text: c.GetId()})
}

func deliveryRow(label string, c *ambitv1.Client) row {
	switch lag := brief(c.GetLag().AsDuration()); c.GetDelivery() {
	case ambitv1.Delivery_DELIVERY_SYNCING:
		return row{Label: label, Text: "Has not answered its first state, after " + lag, Tone: warn}
	case ambitv1.Delivery_DELIVERY_BEHIND:
		return row{Label: label, Text: "Behind by " + lag, Tone: warn}
	case ambitv1.Delivery_DELIVERY_REJECTED:
		return row{Label: label, Text: "Rejected a push", Note: c.GetLastNack().GetReason(), Tone: rejected}
	default:
		return row{Label: label, Text: "Has answered every change", Tone: good}
	}
}

func (d *dashboard) pod(ctx context.Context, path string) ([]section, error) {
	namespace, name, ok := strings.Cut(path, "/")
	if !ok {
		return nil, grpcstatus.Errorf(codes.InvalidArgument, "%.320q is not namespace/name", path)
	}
	p, err := d.admin.ExplainPod(ctx, &ambitv1.ExplainPodRequest{Namespace: namespace, Name: name})
	if err != nil {
		return nil, err
	}
	e := p.GetEnrollment()
	node := section{Title: "Its node", Empty: "It has not been scheduled."}
	if e.GetNode() != "" {
		node.Rows = []row{{Label: "Node", Text: e.GetNode(), Node: e.GetNode()}}
		if p.GetDelivery() == ambitv1.Delivery_DELIVERY_DISCONNECTED {
			node.Rows = append(node.Rows, row{Label: "Proxy", Text: noClient, Tone: warn})
		}
	}
	for _, c := range p.GetClients() {
		node.Rows = append(node.Rows, deliveryRow(kindOf(c), c))
	}
	services := section{Title: "Services", Empty: "It is a member of none."}
	for _, s := range p.GetServices() {
		kind, _, _ := strings.Cut(s.GetObject(), " ")
		services.Rows = append(services.Rows, row{Label: kind, Text: s.GetHostname(), Note: strings.Join(s.GetPorts(), ", ")})
		services.Rows = append(services.Rows, waypointRows(s.GetWaypoint())...)
	}
	policies := section{Title: "Policies", Empty: "None covers it."}
	for _, policy := range p.GetPolicies() {
		r := row{Label: policy.GetEffect(), Text: policy.GetObject(), Note: policy.GetReason()}
		if !policy.GetApplies() {
			r.Text, r.Tone = r.Text+" (does not apply)", warn
		}
		policies.Rows = append(policies.Rows, r)
	}
	findings := section{Title: "Findings", Empty: "None."}
	for _, f := range p.GetFindings() {
		findings.Rows = append(findings.Rows, row{Label: f.GetCode(), Text: f.GetObject() + ": " + f.GetEffect(), Note: f.GetFix()})
	}
	return []section{{Title: "In the mesh", Rows: meshRows(p)}, node, services, policies, findings}, nil
}

func meshRows(p *ambitv1.ExplainPodResponse) []row {
	e, capture := p.GetEnrollment(), p.GetCapture()
	tones := map[ambitv1.Enrollment_Mode]tone{ambitv1.Enrollment_AMBIENT: good, ambitv1.Enrollment_REFUSED: bad}
	observed := row{Label: "Observed", Text: words(capture.GetState().String()), Note: capture.GetDetail()}
	if verdict := status.CaptureOf(p); verdict.Mismatch {
		observed.Tone = warn
	} else if verdict.Unknown != "" {
		observed = row{Label: "Observed", Text: "Unknown", Note: "No annotation records a sidecar's capture."}
	}
	ready := "No"
	if p.GetReady() {
		ready = "Yes"
	}
	rows := []row{
		{Label: "Intended", Text: modeOf(e), Note: e.GetReason(), Tone: tones[e.GetMode()]},
		observed,
		{Label: "Identity", Text: p.GetIdentity()},
		{Label: "Addresses", Text: cmp.Or(strings.Join(e.GetIps(), ", "), "None yet")},
		{Label: "Ready", Text: ready},
	}
	if p.GetWithheld() != "" {
		rows = append(rows, row{Label: "Withheld", Text: p.GetWithheld(), Tone: warn})
	}
	return append(rows, waypointRows(p.GetWaypoint())...)
}

func waypointRows(w *ambitv1.Waypoint) []row {
	switch {
	case w.GetGateway() == "":
		return nil
	case w.GetUsed():
		return []row{{Label: "Waypoint", Text: w.GetGateway(), Note: w.GetReason()}}
	default:
		return []row{{Label: "Waypoint", Text: w.GetGateway() + " (not used)", Note: w.GetReason(), Tone: warn}}
	}
}

func kindOf(c *ambitv1.Client) string {
	if c.GetKind() == ambitv1.Client_KIND_OTHER {
		return "Client"
	}
	return words(strings.TrimPrefix(c.GetKind().String(), "KIND_"))
}

func modeOf(e *ambitv1.Enrollment) string {
	switch {
	case access.CapturesItself(e):
		return "Sidecar"
	case e.GetMode() == ambitv1.Enrollment_NONE:
		return "Not in the mesh"
	default:
		return words(e.GetMode().String())
	}
}

// words turns NOT_CAPTURED into "Not captured".
func words(name string) string {
	return name[:1] + strings.ToLower(strings.ReplaceAll(name[1:], "_", " "))
}

func brief(d time.Duration) string {
	switch {
	case d < time.Second:
		return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
	case d < time.Minute:
		return fmt.Sprintf("%.1f s", d.Seconds())
	default:
		return d.Round(time.Second).String()
	}
}

func since(t time.Time) string { return time.Since(t).Round(time.Second).String() }
