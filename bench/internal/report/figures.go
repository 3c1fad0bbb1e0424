package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A metric is one figure of a phase. It is missing from a phase that delivered nothing to measure.
type metric struct {
	name, unit string
	get        func(*Phase) (float64, bool)
}

const mib = 1 << 20

var metrics = slices.Concat(
	[]metric{{"time", "s", func(p *Phase) (float64, bool) { return p.Seconds, true }}},
	latencyMetrics("", func(p *Phase) *Latency { return p.Latency }),
	latencyMetrics("home-", func(p *Phase) *Latency { return p.Home }),
	latencyMetrics("agent-", func(p *Phase) *Latency { return p.Agents }),
	[]metric{
		{"cpu", "s", func(p *Phase) (float64, bool) { return p.CPUSeconds, !p.Unmetered }},
		{"resident", "MiB", func(p *Phase) (float64, bool) { return p.ResidentMiB, !p.Unmetered }},
		{"peak", "MiB", func(p *Phase) (float64, bool) { return p.PeakMiB, p.PeakMiB > 0 }},
		{"per-remote", "MiB", func(p *Phase) (float64, bool) { return p.PerRemoteMiB, p.PerRemoteMiB > 0 }},
		{"sent", "MiB", func(p *Phase) (float64, bool) { return float64(p.Bytes) / mib, true }},
		{"pushes", "", func(p *Phase) (float64, bool) { return float64(p.Pushes), true }},
		{"retries", "", func(p *Phase) (float64, bool) { return float64(p.Retries), true }},
	})

func latencyMetrics(prefix string, of func(*Phase) *Latency) []metric {
	figure := func(name string, get func(*Latency) float64) metric {
		return metric{prefix + name, "ms", func(p *Phase) (float64, bool) {
			if l := of(p); l != nil {
				return get(l), true
			}
			return 0, false
		}}
	}
	return []metric{
		figure("p50", func(l *Latency) float64 { return l.P50 }),
		figure("p99", func(l *Latency) float64 { return l.P99 }),
		figure("max", func(l *Latency) float64 { return l.Max }),
	}
}

// issueRate is the one figure of which more is better, so no threshold applies to it.
var issueRate = metric{"issue-rate", "", func(p *Phase) (float64, bool) {
	return float64(p.Certificates) / p.CPUSeconds, p.Certificates > 0 && p.CPUSeconds > 0
}}

func findMetric(name string) (metric, bool) {
	i := slices.IndexFunc(metrics, func(m metric) bool { return m.name == name })
	if i < 0 {
		return metric{}, false
	}
	return metrics[i], true
}

// anyPhase stands for the phase in which a figure is highest.
const anyPhase = "any"

// figure returns nil for what was not measured.
func (s *Server) figure(phase, name string) (highest *float64) {
	m, ok := findMetric(name)
	if !ok {
		m = issueRate
	}
	for i := range s.Phases {
		if p := &s.Phases[i]; p.Name == phase || phase == anyPhase && s.Failure == "" {
			if value, ok := m.get(p); ok && (highest == nil || value > *highest) {
				highest = &value
			}
		}
	}
	return highest
}

// A Row is one figure of every server.
type Row struct {
	Figure string             `json:"figure"`
	Values map[string]float64 `json:"values"`
	// Ratio is how many times better ambit's value is than the better istiod's.
	Ratio  *float64 `json:"ratio,omitempty"`
	Target float64  `json:"target,omitempty"`
	Holds  *bool    `json:"holds,omitempty"`
	// The spreads are those of several runs, whose medians are above.
	Spreads     map[string]Spread `json:"spreads,omitempty"`
	RatioSpread *Spread           `json:"ratioSpread,omitempty"`
	// complete says that both istiods have the figure, which a verdict needs: each is the better on some rows.
	complete bool
}

// targets say how many times better than istiod ambit is to be, on the reference workload.
var targets = []struct {
	figure, phase, metric string
	times                 float64
}{
	{"start, s", "start", "time", 8},
	{"connect, s", "connect", "time", 9},
	{"connect, CPU s", "connect", "cpu", 20},
	{"quiet, p50 ms", "quiet", "p50", 2},
	{"quiet, home p50 ms", "quiet", "home-p50", 12},
	{"storm, p99 ms", "storm", "p99", 6},
	{"storm, home p99 ms", "storm", "home-p99", 50},
	{"storm, CPU s", "storm", "cpu", 3},
	{"noise, CPU s", "noise", "cpu", 9},
	{"policy, p50 ms", "policy", "home-p50", 25},
	{"policy, MiB sent", "policy", "sent", 300},
	{"reconnect, s", "reconnect", "time", 12},
	{"reconnect, CPU s", "reconnect", "cpu", 20},
	{"resend, s", "resend", "time", 10},
	{"resend, CPU s", "resend", "cpu", 14},
	{"resident after the storm, MiB", "storm", "resident", 15},
	{"peak resident, MiB", anyPhase, "peak", 18},
	{"certificates per CPU s", "certificates", issueRate.name, 3},
	{"certificates, push p50 ms", "certificates", "p50", 0},
	{"certificates, home p50 ms", "certificates", "home-p50", 0},
	{"a remote joins, p50 ms", "remote-join", "p50", 0},
	{"remote quiet, p50 ms", "remote-quiet", "p50", 0},
	{"remote storm, p99 ms", "remote-storm", "p99", 5},
	{"remote storm, CPU s", "remote-storm", "cpu", 0},
	{"each remote after joining, MiB", "remote-join", "per-remote", 0},
	{"each remote after its storm, MiB", "remote-storm", "per-remote", 10},
}

// compare puts the servers of one run side by side. Targets apply to the reference workload,
// and with remotes only those about remotes do.
func compare(servers []Server, w Workload) (rows []Row) {
	for _, t := range targets {
		row := Row{Figure: t.figure, Values: map[string]float64{}}
		var istiods []float64
		for i := range servers {
			s := &servers[i]
			if value := s.figure(t.phase, t.metric); value != nil {
				if row.Values[s.Name] = *value; strings.HasPrefix(s.Name, "istiod") {
					istiods = append(istiods, *value)
				}
			}
		}
		row.complete = len(istiods) == 2
		if ours := row.Values["ambit"]; ours > 0 && len(istiods) > 0 {
			if row.Ratio = new(slices.Min(istiods) / ours); t.metric == issueRate.name {
				row.Ratio = new(ours / slices.Max(istiods))
			}
			if w.Reference && t.times > 0 && (w.Remotes > 0) == strings.HasPrefix(t.phase, "remote-") {
				if row.Target = t.times; row.complete {
					row.Holds = new(*row.Ratio >= t.times)
				}
			}
		}
		if len(row.Values) > 0 {
			rows = append(rows, row)
		}
	}
	return rows
}

// A Check is an upper limit on one figure.
type Check struct {
	Phase  string  `json:"phase"`
	Metric string  `json:"metric"`
	Limit  float64 `json:"limit"`
	Unit   string  `json:"unit"`
	Server string  `json:"server"`
	// Ratio, if set, makes Limit that many times the figure of earlier results, which is Baseline.
	Ratio    float64  `json:"ratio,omitempty"`
	Baseline *float64 `json:"baseline,omitempty"`
	Verdict  Verdict  `json:"verdict,omitempty"`
	// Mismatch says why the baseline does not apply, and the check then fails.
	Mismatch string `json:"mismatch,omitempty"`
	// Value is nil if the figure was not measured, and the check then fails.
	Value *float64 `json:"value"`
	Holds bool     `json:"holds"`
}

// ParseCheck reads a threshold such as "storm.p99=200ms" or "storm.p99=1.2x", for a run with the given phases.
func ParseCheck(text string, phases []string) (Check, error) {
	name, limit, _ := strings.Cut(text, "=")
	dot := strings.LastIndexByte(name, '.')
	if dot < 0 || limit == "" {
		return Check{}, fmt.Errorf("threshold %q is not PHASE.FIGURE=LIMIT, such as storm.p99=200ms", text)
	}
	c := Check{Phase: name[:dot], Metric: name[dot+1:]}
	if c.Phase != anyPhase && !slices.Contains(phases, c.Phase) {
		return c, fmt.Errorf("threshold %q names no phase of this run: those are %s, or %s", text, strings.Join(phases, ", "), anyPhase)
	}
	m, ok := findMetric(c.Metric)
	if !ok {
		var names []string
		for _, m := range metrics {
			names = append(names, m.name)
		}
		return c, fmt.Errorf("threshold %q names no figure: those are %s", text, strings.Join(names, ", "))
	}
	c.Unit = m.unit
	if times, isRatio := strings.CutSuffix(limit, "x"); isRatio {
		c.Ratio, _ = strconv.ParseFloat(times, 64)
		ok = c.Ratio > 0 && c.Ratio <= 1e6
	} else {
		c.Limit, ok = parseLimit(limit, m.unit)
	}
	if !ok {
		example := map[string]string{"s": "1.5s", "ms": "200ms", "MiB": "300MiB", "": "1000"}[m.unit]
		return c, fmt.Errorf("threshold %q needs a limit such as %s, or a ratio such as 1.2x", text, example)
	}
	return c, nil
}

func parseLimit(text, unit string) (float64, bool) {
	switch unit {
	case "s":
		d, err := time.ParseDuration(text)
		return d.Seconds(), err == nil && d >= 0
	case "ms":
		d, err := time.ParseDuration(text)
		return float64(d) / float64(time.Millisecond), err == nil && d >= 0
	case "MiB":
		for suffix, scale := range map[string]float64{"Ki": 1.0 / 1024, "Mi": 1, "Gi": 1024} {
			if number, ok := strings.CutSuffix(strings.TrimSuffix(text, "B"), suffix); ok {
				n, err := strconv.ParseFloat(number, 64)
				return n * scale, err == nil && n >= 0 && n < 1e15
			}
		}
		return 0, false
	default:
		n, err := strconv.ParseUint(text, 10, 63)
		return float64(n), err == nil
	}
}

// judged returns the server that thresholds apply to: ambit or, in a run without it, the first.
func (r *Report) judged() *Server { return cmp.Or(findServer(r.Servers, "ambit"), &r.Servers[0]) }

// Judge applies thresholds. Those with a ratio need a baseline that CanJudge them.
func (r *Report) Judge(checks []Check, baseline *Report) {
	s := r.judged()
	for _, c := range checks {
		c.Server, c.Value = s.Name, s.figure(c.Phase, c.Metric)
		if c.Ratio > 0 && c.Value != nil {
			before, after := baseline.values(s.Name, c.Phase, c.Metric), r.values(s.Name, c.Phase, c.Metric)
			if c.Baseline = new(median(before)); len(after) > 0 {
				c.Value = new(median(after))
			}
			c.Limit = c.Ratio * *c.Baseline
			c.Verdict, _ = judgeNoise(before, after)
			if old := findServer(baseline.Servers, s.Name); old != nil {
				c.Mismatch = otherEvents(old, s, c.Phase)
			}
		}
		c.Holds = c.Value != nil && *c.Value <= c.Limit && c.Mismatch == ""
		r.Thresholds = append(r.Thresholds, c)
	}
}

// Failures says why the run did not pass.
func (r *Report) Failures() (lines []string) {
	for _, s := range r.Servers {
		if s.Failure != "" {
			lines = append(lines, s.Name+" failed: "+s.Failure)
		}
	}
	for _, c := range r.Thresholds {
		if name := c.Server + "'s " + c.Phase + "." + c.Metric; c.Value == nil {
			lines = append(lines, name+" was not measured, so its threshold does not hold")
		} else if c.Mismatch != "" {
			lines = append(lines, name+" cannot be held to its baseline: "+c.Mismatch)
		} else if !c.Holds && c.Baseline != nil {
			doubt := map[Verdict]string{Noise: "; the runs vary too much to rule out noise", Unknown: "; there are too few runs to rule out noise"}[c.Verdict]
			lines = append(lines, fmt.Sprintf("%s is %.6g%s, above its threshold of %g times the baseline's %.6g%s%s", name, *c.Value, c.Unit, c.Ratio, *c.Baseline, c.Unit, doubt))
		} else if !c.Holds {
			lines = append(lines, fmt.Sprintf("%s is %.6g%s, above its threshold of %.6g%s", name, *c.Value, c.Unit, c.Limit, c.Unit))
		}
	}
	return lines
}
