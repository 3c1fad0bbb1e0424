package report

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// A Diff is two results side by side. docs/bench.md describes its JSON.
type Diff struct {
	Version    int      `json:"version"`
	Changes    []Change `json:"changes"`
	Thresholds []Check  `json:"thresholds,omitempty"`
	Notes      []string `json:"notes,omitempty"`
	// Failures says why the new results do not pass.
	Failures []string `json:"failures,omitempty"`

	headline string
}

// A Change is one figure of one server in both results.
type Change struct {
	Server string  `json:"server"`
	Phase  string  `json:"phase"`
	Metric string  `json:"metric"`
	Unit   string  `json:"unit"`
	Old    Summary `json:"old"`
	New    Summary `json:"new"`
	// Ratio is the new median over the old, and nil if that is zero.
	Ratio *float64 `json:"ratio,omitempty"`
	// P is the chance of so clear a difference between runs of one and the same program.
	P       *float64 `json:"p,omitempty"`
	Verdict Verdict  `json:"verdict"`
}

// A Summary is one figure over the runs that measured it.
type Summary struct {
	Runs   int     `json:"runs"`
	Median float64 `json:"median"`
	Spread
}

func summarize(values []float64) Summary {
	return Summary{len(values), median(values), spreadOf(values)}
}

func (s Summary) cell() string {
	if s.Runs == 1 {
		return number(s.Median)
	}
	return number(s.Median) + s.Spread.cell()
}

// Compare sets results beside earlier ones, and judges them by checks.
func Compare(old, now *Report, checks []Check) (*Diff, error) {
	if err := old.CanJudge(now.Workload, now.judged().Name, checks); err != nil {
		return nil, err
	}
	d := &Diff{Version: Version, headline: now.Workload.String(), Notes: old.caveats(now)}
	for _, s := range now.Servers {
		for _, p := range s.Phases {
			for _, m := range metrics {
				before, after := old.values(s.Name, p.Name, m.name), now.values(s.Name, p.Name, m.name)
				if len(before) == 0 || len(after) == 0 || slices.Max(before) == 0 && slices.Max(after) == 0 {
					continue
				}
				c := Change{Server: s.Name, Phase: p.Name, Metric: m.name, Unit: m.unit, Old: summarize(before), New: summarize(after)}
				if c.Verdict, c.P = judgeNoise(before, after); c.Old.Median > 0 {
					c.Ratio = new(c.New.Median / c.Old.Median)
				}
				d.Changes = append(d.Changes, c)
			}
		}
	}
	if len(d.Changes) == 0 {
		return nil, errors.New("the results have no server and phase in common")
	}
	if slices.ContainsFunc(d.Changes, func(c Change) bool { return c.Verdict == Unknown }) {
		d.Notes = append(d.Notes, fmt.Sprintf("There are too few runs to tell a change from noise. Measure both with --runs %d or more.", enoughRuns))
	}
	judged := *now
	judged.Thresholds = nil
	judged.Judge(checks, old)
	d.Thresholds, d.Failures = judged.Thresholds, judged.Failures()
	return d, nil
}

// CanJudge says why r, which may be nil, cannot be the baseline of the checks that have a ratio.
func (r *Report) CanJudge(w Workload, server string, checks []Check) error {
	for _, c := range checks {
		switch {
		case c.Ratio == 0:
		case r == nil:
			return fmt.Errorf("the threshold on %s.%s is a ratio, which needs --baseline FILE", c.Phase, c.Metric)
		case !r.Workload.sameAs(w):
			return fmt.Errorf("a ratio needs a baseline of the same workload, but that is %q, and this is %q", r.Workload, w)
		case len(r.values(server, c.Phase, c.Metric)) == 0:
			return fmt.Errorf("the baseline has no %s.%s of %s", c.Phase, c.Metric, server)
		}
	}
	return nil
}

// sameAs leaves out what a server's flags decide, since those are worth comparing, and the
// size of a live cluster, which drifts.
func (w Workload) sameAs(other Workload) bool {
	if w.Reference = other.Reference; w.Name == Deployed {
		w.Pods, w.Nodes = other.Pods, other.Nodes
	}
	return w == other
}

// otherEvents names a phase, of those that a check covers, that played another number of events in the baseline.
func otherEvents(old, now *Server, phase string) string {
	for _, p := range now.Phases {
		for _, was := range old.Phases {
			if was.Name == p.Name && (phase == anyPhase || phase == p.Name) && was.Events != p.Events {
				return fmt.Sprintf("%s played %d events, and %d in the baseline", p.Name, p.Events, was.Events)
			}
		}
	}
	return ""
}

// caveats are the differences between two results that are not the server's.
func (r *Report) caveats(now *Report) (lines []string) {
	if !r.Workload.sameAs(now.Workload) {
		lines = append(lines, fmt.Sprintf("The workloads differ. The old one is %s.", r.Workload))
	} else if old := findServer(r.Servers, now.judged().Name); old != nil {
		if text := otherEvents(old, now.judged(), anyPhase); text != "" {
			lines = append(lines, "The workloads differ: "+text+".")
		}
	}
	if a, b := r.Hardware, now.Hardware; a.CPU != b.CPU || a.Cores != b.Cores || a.Platform != b.Platform {
		lines = append(lines, fmt.Sprintf("The machines differ: %d cores of %s (%s), and then %d of %s (%s).", a.Cores, a.CPU, a.Platform, b.Cores, b.CPU, b.Platform))
	}
	for i, result := range []*Report{r, now} {
		for _, s := range result.Servers {
			which := [...]string{"old", "new"}[i]
			if s.Failure != "" && i == 0 {
				lines = append(lines, fmt.Sprintf("In the old results, %s failed: %s", s.Name, s.Failure))
			}
			var held []string
			for _, p := range s.Phases {
				if len(p.Bottlenecks) > 0 {
					held = append(held, p.Name+" ("+strings.Join(p.Bottlenecks, ", ")+")")
				}
			}
			if len(held) > 0 {
				lines = append(lines, fmt.Sprintf("In the %s results, %s was not the only bottleneck in %s.", which, s.Name, strings.Join(held, ", ")))
			}
		}
	}
	return lines
}

// WriteJSON writes the comparison as one JSON object.
func (d *Diff) WriteJSON(w io.Writer) error { return writeJSON(w, d) }

// WriteTable writes the comparison for a terminal.
func (d *Diff) WriteTable(w io.Writer) error {
	var tables []table
	for _, c := range d.Changes {
		if len(tables) == 0 || tables[len(tables)-1].Title != c.Server {
			tables = append(tables, table{c.Server, [][]string{{"FIGURE", "OLD", "NEW", "RATIO", "P", "VERDICT"}}})
		}
		t, ratio, p := &tables[len(tables)-1], missing, missing
		if c.Ratio != nil {
			ratio = fmt.Sprintf("%.2fx", *c.Ratio)
		}
		if c.P != nil {
			p = fmt.Sprintf("%.3f", *c.P)
		}
		t.Rows = append(t.Rows, []string{strings.TrimSuffix(c.Phase+"."+c.Metric+", "+c.Unit, ", "), c.Old.cell(), c.New.cell(), ratio, p, string(c.Verdict)})
	}
	return writeTables(w, d.headline, tables, "Figures are medians, with the lowest and highest run. By chance, up to one in twenty is called better or worse.", d.Notes)
}
