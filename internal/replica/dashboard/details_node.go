package dashboard

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/internal/analysis/changes"
	"github.com/ambit-mesh/ambit/internal/analysis/status"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

func (d *dashboard) noProxy(snap *snapshot) row {
	if snap.partial(d.opts) {
		return row{Label: "Proxy", Text: "None is connected to this replica. Another may have it.", Tone: quiet}
	}
	return row{Label: "Proxy", Text: "None is connected to a replica that answers.", Tone: bad}
}

func (d *dashboard) node(ctx context.Context, name string) ([]section, error) {
	snap := d.snapshot(ctx)
	nodes := status.Nodes(snap.status)
	i := slices.IndexFunc(nodes, func(h status.NodeHealth) bool { return h.GetName() == name })
	if len(snap.status.GetReplicas()) == 0 {
		return nil, errNoAnswer
	} else if i < 0 {
		return nil, grpcstatus.Error(codes.NotFound, "no such node")
	}
	sections := []section{{Title: "State", Rows: d.nodeRows(snap, nodes[i])}}
	for _, nack := range nodes[i].Rejections {
		what := row{Label: status.TypeName(nack), Names: resourcesOf(nack, maxRows), Total: nack.GetResources().GetTotal()}
		if what.Total == 0 {
			what.Text = "It did not name the resources, so this stands until it reconnects."
		}
		sections = append(sections, section{
			Title: "Rejected, and not in force there", Rows: []row{what, {Label: "When", Time: nack.GetTime().AsTime().UnixMilli()}}, Lines: []line{{status.Reason(nack), rejected}},
		})
	}
	for _, c := range snap.status.GetClients() {
		if status.ServedNode(c) == name && len(sections) < maxRows {
			sections = append(sections, section{Title: kindOf(c), Rows: clientRows(c, snap)})
		}
	}

	found, err := askAny(ctx, d, ambitv1.AdminServiceClient.NodePods, &ambitv1.NodePodsRequest{Node: name})
	pods := found.GetPods()
	list := section{Title: fmt.Sprintf("Pods (%d)", len(pods)), Empty: "It has no unfinished pod."}
	for _, pod := range pods[:min(len(pods), maxRows)] {
		path := pod.GetNamespace() + "/" + pod.GetName()
		r := row{Label: modeOf(pod), Text: path, Link: &ref{Kind: fact.KindPod, Name: path}}
		if pod.GetMode() == ambitv1.Enrollment_REFUSED {
			r.Note = pod.GetReason()
		}
		list.Rows = append(list.Rows, r)
	}
	if len(pods) > maxRows {
		list.Rows = append(list.Rows, row{Label: "More", Text: fmt.Sprintf("%d are not listed.", len(pods)-maxRows)})
	}
	return append(sections, list), err
}

func (d *dashboard) nodeRows(snap *snapshot, h status.NodeHealth) (rows []row) {
	for _, code := range h.Codes(status.UsesAgents(snap.status)) {
		switch code {
		case status.CodeNoProxy:
			rows = append(rows, d.noProxy(snap))
			rows[len(rows)-1].Note = "It has " + counted(int(h.GetAmbientPods()), "meshed pod") + "."
		case status.CodeRejected:
			rows = append(rows, row{Label: "Config", Text: "Rejects " + status.Rejected(h.Rejections[len(h.Rejections)-1]), Tone: rejected})
		case status.CodeBehind:
			rows = append(rows, row{Label: "Lag", Text: changes.Brief(h.Lag), Tone: warn})
		case status.CodeBrokenCapture:
			rows = append(rows, row{Label: "Capture", Text: "Its agent says that some is broken.", Tone: bad})
		case status.CodePendingCapture:
			rows = append(rows, row{Label: "Capture", Text: "Pods are waiting, and no ztunnel is connected to its agent.", Tone: bad})
		case status.CodeNoAgent:
			rows = append(rows, row{Label: "Agent", Text: "None is connected, so new meshed pods may be waiting.", Tone: warn})
		}
	}
	if why := staleness(snap.status, h.Replica); why != "" {
		rows = append(rows, row{Label: "Replica", Text: h.Replica + " may be out of date.", Note: why, Tone: warn})
	}
	for _, pod := range h.GetObserved().GetPods() {
		path := pod.GetNamespace() + "/" + pod.GetName()
		rows = append(rows, row{Label: words(pod.GetState().String()), Text: path, Link: &ref{Kind: fact.KindPod, Name: path}, Note: pod.GetDetail()})
	}
	switch {
	case len(rows) > 0:
		return rows
	case h.Syncing:
		return []row{{Label: "Config", Text: "It has yet to answer its first state.", Tone: warn}}
	case h.GetProxies() > 0:
		return []row{{Label: "Config", Text: "It is keeping up, and rejects nothing.", Tone: good}}
	case snap.partial(d.opts):
		return []row{d.noProxy(snap)}
	default:
		return []row{{Label: "Proxy", Text: "It has none, and no meshed pod that needs one."}}
	}
}

func clientRows(c *ambitv1.Client, snap *snapshot) []row {
	rows := []row{deliveryRow("State", c, snap), {Label: "Replica", Text: c.GetReplica()}}
	if took := c.GetLatency().AsDuration(); took > 0 {
		rows = append(rows, row{Label: "Latest push", Text: changes.Brief(took) + " from event to answer"})
	}
	if nack := c.GetLastNack(); nack != nil && len(c.GetRejections()) == 0 {
		rows = append(rows, row{Label: "Last NACK", Text: "Since made good. It came at", Time: nack.GetTime().AsTime().UnixMilli(), Note: status.Reason(nack)})
	}
	if c.GetVersion() != "" {
		rows = append(rows, row{Label: "Version", Text: c.GetVersion()})
	}
	return append(rows,
		row{Label: "Connected", Text: "From " + c.GetPeer() + ", at", Time: c.GetConnected().AsTime().UnixMilli()},
		row{Label: "ID", Text: c.GetId()})
}

func deliveryRow(label string, c *ambitv1.Client, snap *snapshot) row {
	switch lag, standing := changes.Brief(c.GetLag().AsDuration()), c.GetRejections(); {
	case len(standing) > 0:
		return row{Label: label, Text: "Rejects " + status.Rejected(standing[len(standing)-1]), Tone: rejected}
	case c.GetDelivery() == ambitv1.Delivery_DELIVERY_SYNCING:
		return row{Label: label, Text: "Has not answered its first state, after " + lag, Tone: warn}
	case c.GetLag().AsDuration() > status.LaggingAfter:
		return row{Label: label, Text: "Behind by " + lag, Tone: warn}
	case staleness(snap.status, c.GetReplica()) != "":
		return row{Label: label, Text: "Has all that " + c.GetReplica() + " has, which may be out of date", Tone: warn}
	case c.GetDelivery() == ambitv1.Delivery_DELIVERY_BEHIND:
		return row{Label: label, Text: "Is keeping up, with a push under way for " + lag}
	default:
		return row{Label: label, Text: "Has answered every change", Tone: good}
	}
}

func kindOf(c *ambitv1.Client) string {
	return words(strings.TrimPrefix(c.GetKind().String(), "KIND_"))
}
