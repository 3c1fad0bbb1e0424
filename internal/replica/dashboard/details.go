package dashboard

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/internal/analysis/changes"
	"github.com/ambit-mesh/ambit/internal/analysis/status"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// maxRows bounds the clients and the pods that are listed for a node.
const maxRows = 500

// A section is one part of the details of a node, an object or a change.
type section struct {
	Title string `json:"title"`
	Rows  []row  `json:"rows,omitempty"`
	// Lines follow the rows, in a fixed-width font.
	Lines []line `json:"lines,omitempty"`
	// Empty is shown if there are neither.
	Empty string `json:"empty,omitempty"`
}

// A row has a text, which may be a link, or the first of some names. Its Time, in Unix
// milliseconds, follows the text, or stands for the label if there is none.
type row struct {
	Label string  `json:"label"`
	Text  string  `json:"text"`
	Link  *ref    `json:"link,omitempty"`
	Names []label `json:"names,omitempty"`
	Total uint32  `json:"total,omitempty"`
	Time  int64   `json:"time,omitempty"`
	Note  string  `json:"note,omitempty"`
	Tone  tone    `json:"tone,omitempty"`
}

type line struct {
	Text string `json:"text"`
	Tone tone   `json:"tone,omitempty"`
}

// A tone is a class of the style sheet.
type tone string

const (
	good     tone = "good"
	quiet    tone = "quiet"
	warn     tone = "warn"
	bad      tone = "bad"
	rejected tone = "reject"
)

// details describes what a link names. An object that is gone still has its history.
func (d *dashboard) details(ctx context.Context, query url.Values) (sections []section, err error) {
	about := ref{fact.Kind(query.Get("kind")), query.Get("name"), query.Get("at")}
	if _, name := about.path(); kinds.Named(about.Kind) == nil && about.Kind != kindWorkload || name == "" {
		return nil, grpcstatus.Errorf(codes.InvalidArgument, "%.320q is not a kind and namespace/name", about.title())
	}
	switch {
	case about.At != "":
		return d.change(ctx, about)
	case about.Kind == kindWorkload:
		return d.workload(ctx, about)
	case about.Kind == fact.KindNode:
		sections, err = d.node(ctx, about.Name)
	case about.Kind == fact.KindPod:
		sections, err = d.pod(ctx, about)
	default:
		sections, err = d.object(ctx, about)
	}
	if err != nil && grpcstatus.Code(err) != codes.NotFound {
		return nil, err
	}
	history, latest := d.history(ctx, about, about.Kind == fact.KindNode && err == nil)
	findings := findingsAbout(d.snapshot(ctx).status, about)
	switch {
	case err == nil:
	case latest.GetType() == ambitv1.Change_TYPE_DELETED && *objectRef(latest.GetObject()) == about:
		gone := section{Title: "It is gone", Rows: []row{{Label: "Deleted", Time: latest.GetTime().AsTime().UnixMilli(), Tone: warn}}}
		if about.Kind == fact.KindPod {
			gone.Rows[0].Label = "Deleted or finished"
		}
		for _, f := range latest.GetFields() {
			if f.GetPath() == "nodeName" && len(f.GetRemoved()) > 0 {
				gone.Rows = append(gone.Rows, row{Label: "Its node", Text: f.GetRemoved()[0], Link: nodeRef(f.GetRemoved()[0])})
			}
		}
		sections = []section{gone, differenceOf("As it last was", latest)}
	case len(findings) > 0:
		sections = []section{{Title: "Not in force", Empty: "ambit holds no version of it that it can use."}}
	default:
		sections = []section{d.notFound(ctx, about)}
	}
	// An object that cannot be read has no explanation to give them.
	if found := findingsSection(findings); len(findings) > 0 && !slices.ContainsFunc(sections, func(s section) bool { return s.Title == found.Title }) {
		sections = append(sections, found)
	}
	return append(sections, history), nil
}

// findingsAbout returns those of the first replica that has any about an object.
func findingsAbout(fleet *ambitv1.StatusResponse, about ref) (findings []*ambitv1.Finding) {
	for _, r := range fleet.GetReplicas() {
		if findings = slices.DeleteFunc(slices.Clone(r.GetFindings()), func(f *ambitv1.Finding) bool { return f.GetObject() != about.title() }); len(findings) > 0 {
			break
		}
	}
	return findings
}

// notFound offers the objects with names like one that nothing has.
func (d *dashboard) notFound(ctx context.Context, about ref) section {
	s := section{Title: "Not found", Rows: []row{{Label: string(about.Kind), Text: "There is none named " + about.Name + "."}}}
	near, _ := d.search(ctx, url.Values{"text": {about.Name}, "kind": {string(about.Kind)}}) // it can do without
	for _, r := range near.Found {
		s.Rows = append(s.Rows, row{Label: "Did you mean", Text: r.Name, Link: r})
	}
	return s
}

func (d *dashboard) pod(ctx context.Context, about ref) ([]section, error) {
	namespace, name := about.path()
	answers, err := askAll(ctx, &d.fleet, "", quickTimeout, ambitv1.AdminServiceClient.ExplainPod, &ambitv1.ExplainPodRequest{Namespace: namespace, Name: name})
	if err != nil {
		return nil, err
	}
	p := status.MergeExplanations(answers)
	e := p.GetEnrollment()
	snap := d.snapshot(ctx)
	for _, observed := range snap.survey.Agents {
		// The agent's word may be older than the pod.
		if slices.ContainsFunc(observed.GetPods(), func(o *ambitv1.ObservedPod) bool { return o.GetUid() == e.GetUid() }) {
			status.MergeObserved(p, observed)
		}
	}
	node := section{Title: "Its node", Empty: "It has not been scheduled."}
	if e.GetNode() != "" {
		node.Rows = []row{{Label: "Node", Text: e.GetNode(), Link: nodeRef(e.GetNode())}}
		if p.GetDelivery() == ambitv1.Delivery_DELIVERY_DISCONNECTED && e.GetMode() == ambitv1.Enrollment_AMBIENT {
			node.Rows = append(node.Rows, d.noProxy(snap))
		}
	}
	for _, c := range p.GetClients() {
		node.Rows = append(node.Rows, deliveryRow(kindOf(c), c, snap))
	}
	services := section{Title: "Services", Empty: "It is a member of none."}
	for _, s := range p.GetServices() {
		kind, _, _ := strings.Cut(s.GetObject(), " ")
		services.Rows = append(services.Rows, row{Label: kind, Text: s.GetHostname(), Link: titleRef(s.GetObject()), Note: strings.Join(s.GetPorts(), ", ")})
		services.Rows = append(services.Rows, waypointRows(s.GetWaypoint())...)
	}
	policies := section{Title: "Policies", Empty: "None covers it."}
	for _, policy := range p.GetPolicies() {
		r := row{Label: policy.GetEffect(), Text: policy.GetObject(), Link: titleRef(policy.GetObject()), Note: policy.GetReason()}
		if !policy.GetApplies() {
			r.Note = "It does not apply: " + r.Note
		} else if policy.GetAllowsNothing() {
			r.Label = "Allows nothing"
		}
		policies.Rows = append(policies.Rows, r)
	}
	policies.Rows = append(policies.Rows, policyRows(p.GetEnvoyPolicies())...)
	return []section{{Title: "In the mesh", Rows: meshRows(p)}, node, services, policies, findingsSection(p.GetFindings())}, nil
}

func policyRows(policies []*ambitv1.ExplainedPolicy) (rows []row) {
	for _, p := range policies {
		rows = append(rows, row{Label: p.GetEffect(), Text: p.GetObject(), Link: titleRef(p.GetObject()), Note: p.GetNote()})
	}
	return rows
}

func findingsSection(findings []*ambitv1.Finding) section {
	s := section{Title: "Findings", Empty: "None."}
	for _, f := range findings {
		s.Rows = append(s.Rows, row{Label: f.GetCode(), Text: f.GetObject(), Link: titleRef(f.GetObject()), Note: f.GetEffect() + " " + f.GetFix()})
	}
	return s
}

// object gives what "ambit explain" does, and the nodes that reject the object.
func (d *dashboard) object(ctx context.Context, about ref) (sections []section, err error) {
	namespace, name := about.path()
	held, err := askAny(ctx, d, ambitv1.AdminServiceClient.Objects, &ambitv1.ObjectsRequest{Kinds: []string{string(about.Kind)}, Namespace: namespace, Prefix: name, Limit: 1})
	if err != nil {
		return nil, err
	} else if len(held.GetObjects()) == 0 || held.GetObjects()[0].GetName() != name {
		return nil, grpcstatus.Error(codes.NotFound, "no such object")
	}
	rejecting := row{Label: "Nodes"}
	for _, h := range status.Nodes(d.snapshot(ctx).status) {
		if slices.ContainsFunc(h.Rejections, func(nack *ambitv1.Nack) bool {
			return slices.ContainsFunc(resourcesOf(nack, maxRows), func(l label) bool { return l.Link != nil && *l.Link == about })
		}) {
			if rejecting.Total++; len(rejecting.Names) < changes.MaxNames {
				rejecting.Names = append(rejecting.Names, label{h.GetName(), nodeRef(h.GetName())})
			}
		}
	}
	if rejecting.Tone = rejected; rejecting.Total > 0 {
		sections = append(sections, section{Title: "Rejected, and not in force there", Rows: []row{rejecting}})
	}

	answer, err := askAny(ctx, d, ambitv1.AdminServiceClient.Explain, &ambitv1.ExplainRequest{Subject: strings.ToLower(string(about.Kind)) + "/" + about.Name})
	if isFinal(err) { // not every kind has an explanation
		return sections, nil
	} else if err != nil {
		return nil, err
	}
	x := answer.GetExplanation()
	what := section{Title: "What it is", Rows: []row{{Label: "Summary", Text: "It " + x.GetSummary() + "."}}}
	for _, detail := range x.GetDetails() {
		what.Rows = append(what.Rows, row{Label: detail.GetName(), Text: detail.GetValue()})
	}
	what.Rows = append(what.Rows, waypointRows(answer.GetWaypoint())...)
	workloads, services := section{Title: "Workloads"}, section{Title: "Services"}
	for _, w := range x.GetWorkloads() {
		note := strings.TrimSuffix("Proxy: "+w.GetProxy()+". "+w.GetNote(), " ")
		if about.Kind == fact.KindAuthorizationPolicy || about.Kind == fact.KindPeerAuthentication {
			note = "Enforced by " + w.GetNote() + "."
		}
		workloads.Rows = append(workloads.Rows, row{
			Label: fmt.Sprintf("%d of %d ready", w.GetReady(), w.GetPods()), Text: w.GetName(), Link: &ref{Kind: kindWorkload, Name: w.GetName()},
			Note: note,
		})
	}
	for _, s := range x.GetServices() {
		services.Rows = append(services.Rows, row{Label: "Service", Text: s.GetHostname(), Link: titleRef(s.GetObject()), Note: s.GetNote()})
	}
	clusters := section{Title: "Clusters"}
	for _, c := range answer.GetClusters() {
		r := row{Label: c.GetCluster(), Text: cmp.Or(c.GetMissing(), counted(int(c.GetEndpoints()), "endpoint")), Note: c.GetNote()}
		if c.GetGateway() != "" {
			r.Text += ", through " + c.GetGateway()
		}
		clusters.Rows = append(clusters.Rows, r)
	}
	if x.GetOmitted() > 0 {
		what.Rows = append(what.Rows, row{Label: "More", Text: counted(int(x.GetOmitted()), "row") + " below did not fit."})
	}
	for _, s := range []section{what, clusters, workloads, services, {Title: "Policies", Rows: policyRows(x.GetPolicies())}, findingsSection(answer.GetFindings())} {
		if len(s.Rows) > 0 {
			sections = append(sections, s)
		}
	}
	return sections, nil
}

// workload lists what is named after one, as its pods are.
func (d *dashboard) workload(ctx context.Context, about ref) ([]section, error) {
	namespace, name := about.path()
	found, err := askAny(ctx, d, ambitv1.AdminServiceClient.Objects, &ambitv1.ObjectsRequest{
		Kinds: []string{string(fact.KindPod), string(fact.KindWorkloadEntry), string(fact.KindServiceEntry)}, Namespace: namespace, Prefix: name, Limit: maxRows,
	})
	list := section{Title: fmt.Sprintf("Named after it (%d)", found.GetTotal()), Empty: "This cluster has no such pod or entry."}
	for _, o := range found.GetObjects() {
		list.Rows = append(list.Rows, row{Label: o.GetKind(), Text: objectRef(o).Name, Link: objectRef(o)})
	}
	if rest := int(found.GetTotal()) - len(list.Rows); rest > 0 {
		list.Rows = append(list.Rows, row{Label: "More", Text: fmt.Sprintf("%d are not listed.", rest)})
	}
	return []section{list}, err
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
		return []row{{Label: "Waypoint", Text: w.GetGateway(), Link: &ref{Kind: fact.KindGateway, Name: w.GetGateway()}, Note: w.GetReason()}}
	default:
		return []row{{Label: "Waypoint", Text: w.GetGateway() + " (not used)", Note: w.GetReason(), Tone: warn}}
	}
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
