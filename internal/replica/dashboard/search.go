package dashboard

import (
	"context"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const maxMatches = 12

// matches are what a search finds.
type matches struct {
	Found []*ref `json:"found"`
	Total int    `json:"total"`
	// Near says that nothing matched, and these are spelt nearly alike.
	Near bool `json:"near"`
}

var searched = []string{
	string(fact.KindPod), string(fact.KindNode), string(fact.KindNamespace), string(fact.KindService), string(fact.KindServiceEntry),
	string(fact.KindWorkloadEntry), string(fact.KindAuthorizationPolicy), string(fact.KindPeerAuthentication), string(fact.KindGateway),
}

// search finds the objects whose names have a text, of all kinds or of one.
func (d *dashboard) search(ctx context.Context, query url.Values) (matches, error) {
	text := strings.TrimSpace(query.Get("text"))
	req := &ambitv1.ObjectsRequest{Kinds: searched, Text: text, Limit: maxMatches}
	if query.Has("kind") {
		req.Kinds = query["kind"]
	}
	found, err := askAny(ctx, d, ambitv1.AdminServiceClient.Objects, req)
	out := matches{Found: []*ref{}, Total: int(found.GetTotal()), Near: found.GetNear()}
	for _, o := range found.GetObjects() {
		out.Found = append(out.Found, objectRef(o))
	}
	if err != nil || query.Has("kind") || !out.Near && out.Total > len(out.Found) {
		return out, err
	}
	// A node that is known only by its proxy is no object.
	for _, n := range d.snapshot(ctx).status.GetNodes() {
		if !strings.Contains(strings.ToLower(n.GetName()), strings.ToLower(text)) {
			continue
		} else if out.Near {
			out = matches{}
		}
		if r := nodeRef(n.GetName()); !slices.ContainsFunc(out.Found, func(other *ref) bool { return *other == *r }) {
			if out.Total++; r.Name == text {
				out.Found = slices.Insert(out.Found, 0, r)
			} else if len(out.Found) < maxMatches {
				out.Found = append(out.Found, r)
			}
		}
	}
	return out, nil
}

// policyTitle finds the policies that only a reason names, such as the ALLOWs of which no rule matches.
var policyTitle = regexp.MustCompile(`(AuthorizationPolicy|PeerAuthentication) [a-z0-9-]+/[a-z0-9.-]*[a-z0-9]`)

// can asks whether a caller reaches an object.
func (d *dashboard) can(ctx context.Context, query url.Values) ([]section, error) {
	to := ref{Kind: fact.Kind(query.Get("kind")), Name: query.Get("name")}
	namespace, _ := to.path()
	answer, err := askAny(ctx, d, ambitv1.AdminServiceClient.Can, &ambitv1.CanRequest{Namespace: namespace, Questions: []*ambitv1.CanQuestion{{
		From: strings.TrimSpace(query.Get("from")), To: strings.ToLower(string(to.Kind)) + "/" + to.Name, Port: strings.TrimSpace(query.Get("port")),
	}}})
	var sections []section
	for _, a := range answer.GetAnswers() {
		if a.GetError() != "" {
			return []section{{Title: "Answer", Empty: a.GetError()}}, nil
		}
		s := section{Title: "Answer", Rows: []row{{Label: words(strings.ToUpper(reach.Word(a.GetVerdict()))), Text: a.GetSummary(), Tone: verdictTone(a.GetVerdict())}}}
		var deciding []label
		for _, path := range a.GetPaths() {
			for i, text := range reach.Lines(path) {
				if s.Lines = append(s.Lines, line{Text: text}); i == 0 {
					s.Lines[len(s.Lines)-1].Tone = verdictTone(path.GetVerdict())
				}
			}
			for _, hop := range path.GetHops() {
				for _, policy := range slices.Concat([]string{hop.GetPolicy(), hop.GetNearestMiss().GetPolicy()}, hop.GetEnvoyPolicies(), policyTitle.FindAllString(hop.GetReason(), -1)) {
					if policy != "" && !slices.ContainsFunc(deciding, func(l label) bool { return l.Text == policy }) {
						deciding = append(deciding, label{policy, titleRef(policy)})
					}
				}
			}
		}
		if len(deciding) > 0 {
			s.Rows = append(s.Rows, row{Label: "Policies", Names: deciding, Total: uint32(len(deciding))})
		}
		for _, note := range a.GetNotes() {
			s.Lines = append(s.Lines, line{note, quiet})
		}
		if a.GetTruncated() {
			s.Lines = append(s.Lines, line{"There are more paths than one answer can hold.", quiet})
		}
		sections = append(sections, s)
	}
	return sections, err
}

func verdictTone(v ambitv1.Verdict) tone {
	switch v {
	case ambitv1.Verdict_VERDICT_ALLOWED:
		return good
	case ambitv1.Verdict_VERDICT_DENIED, ambitv1.Verdict_VERDICT_UNREACHABLE:
		return bad
	default:
		return warn
	}
}
