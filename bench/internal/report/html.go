package report

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"strings"
)

//go:embed page.html
var pageText string

// The plot area of a chart, in the units of page.html's viewBox.
const plotLeft, plotRight, plotTop, plotBottom = 52.0, 500.0, 12.0, 212.0

type chart struct {
	Title, XLabel  string
	XTicks, YTicks []tick
	Lines          []line
}

type tick struct {
	At    float64
	Label string
}

type line struct {
	Name   string
	Color  int
	Dashed bool
	xs, ys []float64
	Points string
}

// WriteHTML writes a page that needs nothing else.
func (r *Report) WriteHTML(w io.Writer) error {
	page, err := template.New("").Parse(pageText)
	if err != nil {
		return err
	}
	return page.Execute(w, struct {
		*Report
		Headline, CommandLine, Legend string
		Remarks                       []string
		Tables                        []table
		Charts                        []chart
	}{r, r.headline(), strings.Join(r.Command, " "), legend, r.remarks(), r.tables(), append(r.latencyCharts(), r.usageCharts()...)})
}

// latencyCharts has one chart for each phase that delivered something.
func (r *Report) latencyCharts() (charts []chart) {
	// The axis gives the tail more room than the body.
	position := func(p float64) float64 { return -math.Log10(1-min(p, 99.97)/100) / -math.Log10(1-0.9997) }
	var xs []float64
	for _, p := range percentiles {
		xs = append(xs, position(p))
	}
	for color, s := range r.Servers {
		for _, p := range s.Phases {
			for _, curve := range []struct {
				suffix string
				*Latency
			}{{"", p.Latency}, {", home", p.Home}} {
				if curve.Latency == nil || len(curve.Curve) != len(xs) {
					continue
				}
				title := p.Name + ": latency, ms"
				i := slices.IndexFunc(charts, func(c chart) bool { return c.Title == title })
				if i < 0 {
					i, charts = len(charts), append(charts, chart{Title: title, XLabel: "percentile", XTicks: []tick{
						{0, "0"}, {position(50), "50"}, {position(90), "90"}, {position(99), "99"}, {position(99.9), "99.9"}, {1, "max"},
					}})
				}
				charts[i].Lines = append(charts[i].Lines, line{Name: s.Name + curve.suffix, Color: color, Dashed: curve.suffix != "", xs: xs, ys: curve.Curve})
			}
		}
	}
	for i := range charts {
		charts[i].layOut(charts[i].logScale())
	}
	return charts
}

// usageCharts has each server's CPU and memory over time, with its phases marked.
func (r *Report) usageCharts() (charts []chart) {
	for color, s := range r.Servers {
		if len(s.Samples) < 2 {
			continue
		}
		end := s.Samples[len(s.Samples)-1].Seconds
		var ticks []tick
		for _, p := range s.Phases {
			if at := p.BeganSeconds / end; len(ticks) == 0 || at-ticks[len(ticks)-1].At > 0.1 {
				ticks = append(ticks, tick{at, p.Name})
			}
		}
		cpu, memory := line{Name: s.Name, Color: color}, line{Name: s.Name, Color: color}
		for i, sample := range s.Samples[1:] {
			before := s.Samples[i]
			cpu.xs, cpu.ys = append(cpu.xs, sample.Seconds/end), append(cpu.ys, (sample.CPUSeconds-before.CPUSeconds)/max(sample.Seconds-before.Seconds, 0.001))
			memory.xs, memory.ys = cpu.xs, append(memory.ys, sample.ResidentMiB)
		}
		label := "where phases begin, over " + number(end) + " s"
		for _, c := range []chart{
			{Title: s.Name + ": CPU, cores", XLabel: label, XTicks: slices.Clone(ticks), Lines: []line{cpu}},
			{Title: s.Name + ": resident memory, MiB", XLabel: label, XTicks: slices.Clone(ticks), Lines: []line{memory}},
		} {
			c.layOut(c.linearScale())
			charts = append(charts, c)
		}
	}
	return charts
}

// A scale maps a value to its share of the axis.
type scale func(float64) float64

func (c *chart) bounds() (low, high float64) {
	low = math.Inf(1)
	for _, l := range c.Lines {
		low, high = min(low, slices.Min(l.ys)), max(high, slices.Max(l.ys))
	}
	return low, high
}

func (c *chart) logScale() scale {
	const floor = 0.1
	low, high := c.bounds()
	first := math.Floor(math.Log10(max(low, floor)))
	last := max(first+1, math.Ceil(math.Log10(max(high, floor))))
	for power := first; power <= last; power++ {
		c.YTicks = append(c.YTicks, tick{(power - first) / (last - first), fmt.Sprint(math.Pow10(int(power)))})
	}
	return func(v float64) float64 { return (math.Log10(max(v, floor)) - first) / (last - first) }
}

func (c *chart) linearScale() scale {
	_, high := c.bounds()
	high = max(high, 0.1)
	step := math.Pow10(int(math.Floor(math.Log10(high))))
	if high/step < 3 {
		step /= 2
	}
	steps := math.Ceil(high / step)
	for i := 0.0; i <= steps; i++ {
		c.YTicks = append(c.YTicks, tick{i / steps, fmt.Sprintf("%.6g", i*step)})
	}
	return func(v float64) float64 { return v / (steps * step) }
}

// layOut turns shares of the axes into coordinates.
func (c *chart) layOut(y scale) {
	across := func(share float64) float64 { return math.Round(10*(plotLeft+share*(plotRight-plotLeft))) / 10 }
	up := func(share float64) float64 { return math.Round(10*(plotBottom-share*(plotBottom-plotTop))) / 10 }
	for i := range c.XTicks {
		c.XTicks[i].At = across(c.XTicks[i].At)
	}
	for i := range c.YTicks {
		c.YTicks[i].At = up(c.YTicks[i].At)
	}
	for i, l := range c.Lines {
		var points strings.Builder
		for j := range l.xs {
			fmt.Fprintf(&points, "%g,%g ", across(l.xs[j]), up(y(l.ys[j])))
		}
		c.Lines[i].Points = points.String()
	}
}
