package dashboard

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/replica/telemetry"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/server"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	maxRejections = 20
	maxFindings   = 50
	// smoothing is how many samples make one point of a chart, and summary how many make the headline figures.
	smoothing = 5
	summary   = 60
)

// millis is a duration in milliseconds, to the microsecond.
type millis float64

func millisOf(d time.Duration) millis { return millis(d.Microseconds()) / 1000 }

// state is all that the page shows, apart from details. static/types.js describes it to the page.
type state struct {
	Version   string `json:"version"`
	Revision  uint64 `json:"revision"`
	Unready   string `json:"unready"`
	Degraded  string `json:"degraded"`
	Staleness millis `json:"staleness"`
	Addresses int    `json:"addresses"`
	Policies  int    `json:"policies"`
	Proxies   int    `json:"proxies"`
	Agents    int    `json:"agents"`

	Minute  point    `json:"minute"`
	Series  []point  `json:"series"`
	Nodes   []node   `json:"nodes"`
	Changes []change `json:"changes"`

	Rejections     []rejection    `json:"rejections"`
	RejectionCount int            `json:"rejectionCount"`
	Findings       []fact.Finding `json:"findings"`
	FindingCount   int            `json:"findingCount"`
}

// A point sums up some samples. Its counts are per second.
type point struct {
	Age        millis  `json:"age"`
	Changes    float32 `json:"changes"`
	Irrelevant float32 `json:"irrelevant"`
	Pushes     float32 `json:"pushes"`
	Bytes      float32 `json:"bytes"`
	// Latency has p50, p90 and p99 for each stage that saw anything.
	Latency map[string][3]millis `json:"latency"`
}

// A node stands for its proxies and agents. The one with no name has all other streams.
type node struct {
	Name      string `json:"name"`
	Lag       millis `json:"lag"`
	Latency   millis `json:"latency"`
	Syncing   bool   `json:"syncing,omitempty"`
	Rejecting bool   `json:"rejecting,omitempty"`
	NoProxy   bool   `json:"noProxy,omitempty"`
}

type rejection struct {
	Node   string `json:"node"`
	Type   string `json:"type"`
	Reason string `json:"reason"`
	Age    millis `json:"age"`
}

type change struct {
	Revision     uint64  `json:"revision"`
	Age          millis  `json:"age"`
	Causes       []cause `json:"causes"`
	Objects      int     `json:"objects"`
	Resources    int     `json:"resources"`
	Acknowledged int32   `json:"acknowledged"`
	Rejected     int32   `json:"rejected"`
	Behind       int     `json:"behind"`
	// Took runs to the latest answer so far.
	Took millis `json:"took"`
}

type cause struct {
	Kind      fact.Kind `json:"kind"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	Cluster   string    `json:"cluster,omitempty"`
}

func stateOf(r *telemetry.Recorder, fleet *ambitv1.StatusResponse) state {
	source, replica := r.Source, fleet.GetReplicas()[0]
	recent, history := r.Recent(), r.History()
	streams, stored, findings := source.Streams(), source.Cache(), source.Findings()
	closed := slices.DeleteFunc(slices.Clone(findings), func(f fact.Finding) bool { return !f.Closed })
	findings = append(closed, slices.DeleteFunc(findings, func(f fact.Finding) bool { return f.Closed })...)
	now := time.Now()
	s := state{
		Version: replica.GetVersion(), Revision: replica.GetRevision(),
		Unready: replica.GetUnready(), Degraded: replica.GetDegraded(), Staleness: millisOf(replica.GetStaleness().AsDuration()),
		Addresses: stored.Resources[cache.Address], Policies: stored.Resources[cache.Authorization],
		Minute: pointOf(last(history, summary), now), Series: []point{}, Changes: []change{}, Rejections: []rejection{},
		Nodes:    nodesOf(fleet),
		Findings: append([]fact.Finding{}, findings[:min(len(findings), maxFindings)]...), FindingCount: len(findings),
	}
	for i := range history {
		s.Series = append(s.Series, pointOf(last(history[:i+1], smoothing), now))
	}
	for _, c := range slices.Backward(recent) {
		s.Changes = append(s.Changes, changeOf(c, streams, now))
	}
	for _, n := range fleet.GetNodes() {
		s.Proxies, s.Agents = s.Proxies+int(n.GetProxies()), s.Agents+int(n.GetAgents())
	}
	for _, c := range fleet.GetClients() {
		if c.GetLastNack() != nil {
			s.Rejections = append(s.Rejections, rejectionOf(c, now))
		}
	}
	slices.SortFunc(s.Rejections, func(a, b rejection) int { return cmp.Or(cmp.Compare(a.Age, b.Age), cmp.Compare(a.Node, b.Node)) })
	s.RejectionCount, s.Rejections = len(s.Rejections), s.Rejections[:min(len(s.Rejections), maxRejections)]
	return s
}

func last(samples []telemetry.Sample, n int) []telemetry.Sample {
	return samples[max(0, len(samples)-n):]
}

func pointOf(samples []telemetry.Sample, now time.Time) point {
	p := point{Latency: map[string][3]millis{}}
	if len(samples) == 0 {
		return p
	}
	var span time.Duration
	for i := range samples {
		span += samples[i].Span
	}
	seconds := float32(span.Seconds())
	var latency [telemetry.NumStages]telemetry.Distribution
	for i := range samples {
		s := &samples[i]
		p.Changes += float32(s.Events-s.Irrelevant) / seconds
		p.Irrelevant += float32(s.Irrelevant) / seconds
		p.Pushes += float32(s.Responses) / seconds
		p.Bytes += float32(s.Bytes) / seconds
		for stage := range latency {
			latency[stage].Add(&s.Latency[stage])
		}
	}
	p.Age = millisOf(now.Sub(samples[len(samples)-1].End))
	for stage := range telemetry.NumStages {
		if d := &latency[stage]; d.Count() > 0 {
			p.Latency[stage.String()] = [3]millis{millisOf(d.Quantile(.5)), millisOf(d.Quantile(.9)), millisOf(d.Quantile(.99))}
		}
	}
	return p
}

// nodesOf orders by length and then by name, so that node-9 comes before node-10.
func nodesOf(fleet *ambitv1.StatusResponse) []node {
	sorted := []node{}
	for _, h := range status.Nodes(fleet) {
		sorted = append(sorted, node{
			Name: h.GetName(), Lag: millisOf(h.Lag), Latency: millisOf(h.Latency), Syncing: h.Syncing, Rejecting: h.Rejecting(), NoProxy: h.GetProxies() == 0,
		})
	}
	slices.SortFunc(sorted, func(a, b node) int {
		return cmp.Or(cmp.Compare(len(a.Name), len(b.Name)), cmp.Compare(a.Name, b.Name))
	})
	return sorted
}

func rejectionOf(c *ambitv1.Client, now time.Time) rejection {
	nack := c.GetLastNack()
	name := fmt.Sprintf("%.200s", nack.GetTypeUrl()) // it is the client's own text
	if t, known := cache.TypeOf(name); known {
		name = t.String()
	}
	return rejection{status.ServedNode(c), name, nack.GetReason(), millisOf(now.Sub(nack.GetTime().AsTime()))}
}

func changeOf(c telemetry.Change, streams []server.Stream, now time.Time) change {
	view := change{
		Revision: c.Revision, Age: millisOf(now.Sub(c.Observed)), Objects: c.Objects, Resources: c.Changed,
		Acknowledged: c.Acknowledged.Load(), Rejected: c.Rejected.Load(), Behind: telemetry.Behind(c, streams),
		Took: millisOf(c.Committed.Sub(c.Observed) + time.Duration(c.LastAnswered.Load())),
	}
	for _, key := range c.Causes {
		view.Causes = append(view.Causes, cause(key))
	}
	return view
}
