package dashboard

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ambit-mesh/ambit/internal/analysis/status"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// The state lists maxRejections rejections, and maxNamed names of a problem.
const maxRejections, maxNamed = 20, 3

// millis is a duration in milliseconds, to the microsecond.
type millis float64

func millisOf(d time.Duration) millis { return millis(d.Microseconds()) / 1000 }

// state is all that the page shows, apart from changes and details. Its times are in Unix
// milliseconds. static/types.js describes it to the page.
type state struct {
	Source  string  `json:"source"`
	Verdict verdict `json:"verdict"`
	// Notices say what the page cannot see.
	Notices []string `json:"notices"`
	// Answering counts the replicas that answer.
	Answering int `json:"answering"`
	// Partial says that this is the page of one replica among several.
	Partial  bool     `json:"partial"`
	Replicas []member `json:"replicas"`
	Clusters []member `json:"clusters"`

	Addresses uint32 `json:"addresses"`
	Policies  uint32 `json:"policies"`
	Proxies   uint32 `json:"proxies"`
	Agents    uint32 `json:"agents"`
	Readers   int    `json:"readers"`

	Minute point   `json:"minute"`
	Series []point `json:"series"`
	Nodes  []node  `json:"nodes"`

	Rejections     []rejection `json:"rejections"`
	RejectionCount int         `json:"rejectionCount"`
	Findings       []finding   `json:"findings"`
	FindingCount   int         `json:"findingCount"`
}

type verdict struct {
	Tone     tone      `json:"tone"`
	Summary  string    `json:"summary"`
	Problems []problem `json:"problems"`
}

type problem struct {
	Code    string  `json:"code"`
	Summary string  `json:"summary"`
	Names   []label `json:"names"`
	Total   uint32  `json:"total"`
	Nodes   bool    `json:"nodes"`
}

// A member is a replica or a remote cluster.
type member struct {
	Name  string `json:"name"`
	State string `json:"state"`
	Tone  tone   `json:"tone"`
	Note  string `json:"note"`
}

// A node stands for its proxies and agents.
type node struct {
	Name    string `json:"name"`
	Replica string `json:"replica,omitempty"`
	Lag     millis `json:"lag"`
	Latency millis `json:"latency"`
	Syncing bool   `json:"syncing,omitempty"`
	// Stale says that its replica is not ready, or may be out of date.
	Stale bool `json:"stale,omitempty"`
	// Absent says that it has no proxy, whether or not that is a problem.
	Absent   bool     `json:"absent,omitempty"`
	Problems []string `json:"problems,omitempty"`
}

// A rejection stands for all that are of the same resources. Its reason and time are the latest one's.
type rejection struct {
	Nodes     []label `json:"nodes"`
	NodeCount int     `json:"nodeCount"`
	Type      string  `json:"type"`
	Resources []label `json:"resources"`
	Total     uint32  `json:"total"`
	Reason    string  `json:"reason"`
	Time      int64   `json:"time"`
}

type finding struct {
	Object label  `json:"object"`
	Code   string `json:"code"`
	Effect string `json:"effect"`
	Fix    string `json:"fix"`
	Closed bool   `json:"closed"`
}

var tones = map[ambitv1.Health_State]tone{
	ambitv1.Health_STATE_OK: good, ambitv1.Health_STATE_IDLE: quiet, ambitv1.Health_STATE_WARNING: warn, ambitv1.Health_STATE_CRITICAL: bad,
}

func stateOf(snap *snapshot, pushes []status.Answer[*ambitv1.PushesResponse], opts Options) state {
	fleet := snap.status
	s := state{
		Source: opts.Source, Verdict: verdictOf(fleet.GetHealth()), Replicas: replicasOf(fleet, snap.excused), Clusters: clustersOf(fleet),
		Partial: snap.partial(opts), Answering: len(fleet.GetReplicas()), Notices: noticesOf(snap, opts), Nodes: []node{},
	}
	s.Series, s.Minute = seriesOf(pushes)
	s.Findings, s.FindingCount = findingsOf(fleet.GetReplicas())
	for _, r := range fleet.GetReplicas() {
		s.Addresses, s.Policies = max(s.Addresses, r.GetAddresses()), max(s.Policies, r.GetPolicies())
	}
	for _, c := range fleet.GetClients() {
		if status.ServedNode(c) == "" {
			s.Readers++
		}
	}
	nodes, agents := status.Nodes(fleet), status.UsesAgents(fleet)
	for _, h := range nodes {
		s.Proxies, s.Agents = s.Proxies+h.GetProxies(), s.Agents+h.GetAgents()
		s.Nodes = append(s.Nodes, node{
			Name: h.GetName(), Replica: h.Replica, Lag: millisOf(h.Lag), Latency: millisOf(h.Latency), Syncing: h.Syncing,
			Stale: staleness(fleet, h.Replica) != "" && snap.excused[h.Replica] == "", Absent: h.GetProxies() == 0, Problems: h.Codes(agents),
		})
	}
	// By length first, so that node-9 comes before node-10.
	slices.SortFunc(s.Nodes, func(a, b node) int { return cmp.Or(cmp.Compare(len(a.Name), len(b.Name)), cmp.Compare(a.Name, b.Name)) })
	s.Rejections = rejectionsOf(nodes)
	s.RejectionCount, s.Rejections = len(s.Rejections), s.Rejections[:min(len(s.Rejections), maxRejections)]

	// What the page cannot see may be wrong, so it is not green.
	switch {
	case len(s.Verdict.Problems) > 0 || s.Answering == 0:
	case s.Partial:
		s.Verdict.Tone, s.Verdict.Summary = quiet, "Nothing is wrong on this replica, which cannot speak for the others"
	case snap.survey.Unlisted != nil:
		s.Verdict.Tone, s.Verdict.Summary = quiet, "Nothing is wrong on the replicas that were last found"
	case snap.survey.Pending:
		s.Verdict.Tone, s.Verdict.Summary = quiet, "Nothing is wrong on the replicas. The agents are being asked"
	}
	return s
}

func noticesOf(snap *snapshot, opts Options) []string {
	notices, replicas := []string{}, len(snap.status.GetReplicas())
	add := func(format string, args ...any) { notices = append(notices, fmt.Sprintf(format, args...)) }
	noProxy := slices.ContainsFunc(snap.status.GetHealth().GetProblems(), func(p *ambitv1.Health_Problem) bool { return p.GetCode() == status.CodeNoProxy })
	switch {
	case snap.partial(opts):
		add(`This is one of %d replicas, and it shows only the nodes that it serves. Run "ambit dashboard" for the whole fleet.`, snap.unseen+replicas)
	case snap.unseen > 0:
		add("The replicas know of %d more, which this page does not ask. Their nodes show as having no proxy.", snap.unseen)
	case opts.Own && noProxy && replicas == 1:
		add(`This page shows one replica. If there are others, run "ambit dashboard" for the whole fleet.`)
	}
	if err := snap.survey.Unlisted; err != nil {
		cause, _, _ := strings.Cut(err.Error(), "\n") // the rest is advice for a command that is starting
		add("These are the replicas that were last found. The latest search %s", cause)
	}
	if silent := snap.survey.Silent; len(silent) > 0 {
		add("Broken capture would not show where an agent could not be asked: %s %s (%s)%s.", silent[0].GetKind(), silent[0].GetName(), silent[0].GetError(), andMore(len(silent)-1))
	}
	if n := snap.survey.Unasked; n > 0 {
		add(`Broken capture would not show for %s more than the page asks. "ambit status NODE" asks a node's own.`, counted(n, "agent"))
	}
	return notices
}

func andMore(n int) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprintf(", and %d more", n)
}

// staleness says why a replica may be out of date, if it may.
func staleness(fleet *ambitv1.StatusResponse, replica string) string {
	for _, r := range fleet.GetReplicas() {
		if r.GetName() == replica {
			return cmp.Or(r.GetUnready(), r.GetDegraded())
		}
	}
	return ""
}

// rejectionsOf lists the latest first. One policy that a thousand nodes reject must not hide another.
func rejectionsOf(nodes []status.NodeHealth) []rejection {
	latest, by := map[string]*ambitv1.Nack{}, map[string][]string{}
	for _, h := range nodes {
		for _, nack := range h.Rejections {
			what := status.Rejected(nack)
			if by[what] = append(by[what], h.GetName()); latest[what] == nil || nack.GetTime().AsTime().After(latest[what].GetTime().AsTime()) {
				latest[what] = nack
			}
		}
	}
	list := []rejection{}
	for _, what := range slices.Sorted(maps.Keys(latest)) {
		nack, names := latest[what], slices.Compact(by[what])
		list = append(list, rejection{
			fewLabels(names, 40, nodeRef), len(names), status.TypeName(nack), resourcesOf(nack, maxNamed), nack.GetResources().GetTotal(), status.Reason(nack), nack.GetTime().AsTime().UnixMilli(),
		})
	}
	slices.SortStableFunc(list, func(a, b rejection) int { return cmp.Compare(b.Time, a.Time) })
	return list
}

func verdictOf(h *ambitv1.Health) verdict {
	v := verdict{Tone: tones[h.GetState()], Summary: h.GetSummary(), Problems: []problem{}}
	for _, p := range h.GetProblems() {
		link := titleRef
		if p.GetNodes() {
			link = nodeRef
		}
		v.Problems = append(v.Problems, problem{p.GetCode(), p.GetSummary(), fewLabels(p.GetNames().GetNames(), 100, link), p.GetNames().GetTotal(), p.GetNodes()})
	}
	return v
}

func replicasOf(fleet *ambitv1.StatusResponse, excused status.Transitions) []member {
	members := []member{}
	for _, r := range fleet.GetReplicas() {
		m := member{r.GetName(), "ready", good, fmt.Sprintf("%s, %s", counted(int(r.GetStreams()), "stream"), r.GetVersion())}
		if r.GetUnready() != "" {
			m.State, m.Tone, m.Note = "not ready", bad, r.GetUnready()
		} else if r.GetDegraded() != "" {
			m.State, m.Tone, m.Note = "stale by "+r.GetStaleness().AsDuration().Round(time.Second).String(), bad, r.GetDegraded()
		} else if alarms := status.OwnAlarms(r); len(alarms) > 0 {
			m.State, m.Tone = strings.Join(alarms, ", "), warn
		}
		members = append(members, m)
	}
	for _, u := range fleet.GetUnreachable() {
		if u.GetKind() == "replica" {
			members = append(members, member{u.GetName(), "not answering", bad, u.GetError()})
		}
	}
	for i, m := range members {
		if is := excused[m.Name]; is != "" {
			members[i].State, members[i].Tone = string(is), quiet
		}
	}
	slices.SortFunc(members, func(a, b member) int { return cmp.Compare(a.Name, b.Name) })
	return members
}

// findingsOf lists once what several replicas find, those that are closed first.
func findingsOf(replicas []*ambitv1.Replica) (list []finding, total int) {
	list = []finding{}
	seen := map[[3]string]bool{}
	for _, r := range replicas {
		total = max(total, len(r.GetFindings())+int(r.GetMoreFindings()))
		for _, f := range r.GetFindings() {
			if key := [3]string{f.GetObject(), f.GetCode(), f.GetEffect()}; !seen[key] {
				seen[key], list = true, append(list, finding{label{f.GetObject(), titleRef(f.GetObject())}, f.GetCode(), f.GetEffect(), f.GetFix(), f.GetClosed()})
			}
		}
	}
	open := slices.DeleteFunc(slices.Clone(list), func(f finding) bool { return f.Closed })
	list = append(slices.DeleteFunc(list, func(f finding) bool { return !f.Closed }), open...)
	return list, max(total, len(list))
}

// resourcesOf returns the first few that a standing rejection is about.
func resourcesOf(nack *ambitv1.Nack, most int) []label {
	labels, names := []label{}, nack.GetResources().GetNames()
	for _, name := range names[:min(len(names), most)] {
		labels = append(labels, label{name, resourceRef(nack.GetTypeUrl(), name)})
	}
	return labels
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
