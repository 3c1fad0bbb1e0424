package report

import (
	"cmp"
	"fmt"
	"slices"
)

// A Run is one of several rounds in which each server was measured once.
type Run struct {
	Servers    []Server `json:"servers"`
	Comparison []Row    `json:"comparison,omitempty"`
}

// A Spread is the lowest and the highest value of a figure among the runs.
type Spread struct {
	Low  float64 `json:"low"`
	High float64 `json:"high"`
}

func spreadOf(values []float64) Spread { return Spread{slices.Min(values), slices.Max(values)} }

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Summarize fills in the results from the servers of each run, of which the last may
// lack some. With several runs, each figure is the median of those that measured it.
// Ratios are taken within a run, since a machine's speed drifts.
func (r *Report) Summarize(runs [][]Server) {
	if r.Servers = runs[0]; len(runs) == 1 {
		if len(r.Servers) > 1 {
			r.Comparison = compare(r.Servers, r.Workload)
		}
		return
	}
	for _, servers := range runs {
		r.Runs = append(r.Runs, Run{servers, compare(servers, r.Workload)})
	}
	r.Servers = nil
	for i := range runs[0] {
		r.Servers = append(r.Servers, r.fold(i, median))
	}
	for _, t := range targets {
		var rows []Row
		for _, run := range r.Runs {
			if i := slices.IndexFunc(run.Comparison, func(row Row) bool { return row.Figure == t.figure }); i >= 0 {
				rows = append(rows, run.Comparison[i])
			}
		}
		if len(rows) > 0 {
			r.Comparison = append(r.Comparison, medianRow(rows))
		}
	}
}

func medianRow(rows []Row) Row {
	out := Row{Figure: rows[0].Figure, Values: map[string]float64{}, Spreads: map[string]Spread{}}
	values := map[string][]float64{}
	var ratios, partial []float64
	for _, row := range rows {
		for name, value := range row.Values {
			values[name] = append(values[name], value)
		}
		if out.Target = max(out.Target, row.Target); row.Ratio != nil && row.complete {
			ratios = append(ratios, *row.Ratio)
		} else if row.Ratio != nil {
			partial = append(partial, *row.Ratio)
		}
	}
	for name, all := range values {
		out.Values[name], out.Spreads[name] = median(all), spreadOf(all)
	}
	// A ratio that lacks one istiod may flatter ambit, so it counts only if there is no other.
	if len(ratios) == 0 {
		ratios = partial
	} else if out.Target > 0 {
		out.Holds = new(median(ratios) >= out.Target)
	}
	if len(ratios) > 0 {
		out.Ratio, out.RatioSpread = new(median(ratios)), new(spreadOf(ratios))
	}
	return out
}

// fold reduces each figure of the i-th server over the runs. The samples, and the times at
// which phases began, are those of the first run that came furthest.
func (r *Report) fold(i int, reduce func([]float64) float64) Server {
	out := Server{Name: r.Runs[0].Servers[i].Name, Phases: []Phase{}}
	var furthest []Phase
	byName := map[string][]*Phase{}
	for n, run := range r.Runs {
		if i >= len(run.Servers) {
			continue
		}
		s := &run.Servers[i]
		if s.Failure != "" && out.Failure == "" {
			out.Failure = fmt.Sprintf("in run %d, %s", n+1, s.Failure)
		}
		if len(s.Phases) > len(furthest) {
			furthest, out.Samples = s.Phases, s.Samples
		}
		for j := range s.Phases {
			byName[s.Phases[j].Name] = append(byName[s.Phases[j].Name], &s.Phases[j])
		}
	}
	for _, p := range furthest {
		out.Phases = append(out.Phases, foldPhase(p, byName[p.Name], reduce))
	}
	return out
}

func foldPhase(out Phase, phases []*Phase, reduce func([]float64) float64) Phase {
	for _, field := range []func(*Phase) *float64{
		func(p *Phase) *float64 { return &p.Seconds }, func(p *Phase) *float64 { return &p.CPUSeconds },
		func(p *Phase) *float64 { return &p.ResidentMiB }, func(p *Phase) *float64 { return &p.PeakMiB },
		func(p *Phase) *float64 { return &p.FleetCPUSeconds }, func(p *Phase) *float64 { return &p.OtherCPUSeconds },
		func(p *Phase) *float64 { return &p.PerRemoteMiB },
	} {
		foldField(&out, phases, field, reduce)
	}
	foldField(&out, phases, func(p *Phase) *int64 { return &p.Bytes }, reduce)
	foldField(&out, phases, func(p *Phase) *int64 { return &p.Pushes }, reduce)
	foldField(&out, phases, func(p *Phase) *int64 { return &p.Retries }, reduce)
	foldField(&out, phases, func(p *Phase) *int { return &p.Transient }, reduce)
	var all, home, agents, lateness []*Latency
	var bottlenecks []string
	var cause string
	for _, p := range phases {
		all, home, agents, lateness = append(all, p.Latency), append(home, p.Home), append(agents, p.Agents), append(lateness, p.Lateness)
		bottlenecks, cause = append(bottlenecks, p.Bottlenecks...), cmp.Or(cause, p.RetryCause)
	}
	out.Latency, out.Home, out.Agents, out.Lateness = foldLatency(all, reduce), foldLatency(home, reduce), foldLatency(agents, reduce), foldLatency(lateness, reduce)
	out.Bottlenecks = slices.Compact(slices.Sorted(slices.Values(bottlenecks)))
	if out.RetryCause = ""; out.Retries > 0 {
		out.RetryCause = cause
	}
	return out
}

func foldLatency(all []*Latency, reduce func([]float64) float64) *Latency {
	if all = slices.DeleteFunc(all, func(l *Latency) bool { return l == nil }); len(all) == 0 {
		return nil
	}
	out := &Latency{Curve: make([]float64, len(all[0].Curve))}
	foldField(out, all, func(l *Latency) *int64 { return &l.Count }, reduce)
	foldField(out, all, func(l *Latency) *float64 { return &l.P50 }, reduce)
	foldField(out, all, func(l *Latency) *float64 { return &l.P99 }, reduce)
	foldField(out, all, func(l *Latency) *float64 { return &l.Max }, reduce)
	for i := range out.Curve {
		foldField(out, all, func(l *Latency) *float64 { return &l.Curve[i] }, reduce)
	}
	return out
}

// foldField sets a field of out to what reduce makes of that field of all.
func foldField[T Phase | Latency, N int | int64 | float64](out *T, all []*T, field func(*T) *N, reduce func([]float64) float64) {
	values := make([]float64, len(all))
	for i, one := range all {
		values[i] = float64(*field(one))
	}
	*field(out) = N(reduce(values))
}
