package report

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/ambit-mesh/ambit/internal/base/sanitize"
)

// A table is text for a person. Its first row is its head.
type table struct {
	Title string
	Rows  [][]string
}

const missing = "-"

// number keeps three digits, or all before the point.
func number(v float64) string {
	if v >= 100 || v == math.Trunc(v) {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'f', min(3, 2-int(math.Floor(math.Log10(v)))), 64)
}

func (l *Latency) cell() string {
	if l == nil {
		return missing
	}
	return number(l.P50) + " / " + number(l.P99) + " / " + number(l.Max)
}

func (s *Spread) cell() string {
	if s == nil {
		return ""
	}
	return " (" + number(s.Low) + "-" + number(s.High) + ")"
}

func (r *Report) tables() (tables []table) {
	for i, s := range r.Servers {
		if len(s.Phases) == 0 {
			continue
		}
		if len(r.Runs) > 0 {
			medians, lowest, highest := s.Phases, r.fold(i, slices.Min).Phases, r.fold(i, slices.Max).Phases
			s.Phases = nil
			for j := range medians {
				lowest[j].Name, highest[j].Name = "  lowest", "  highest"
				s.Phases = append(s.Phases, medians[j], lowest[j], highest[j])
			}
		}
		tables = append(tables, s.table(r.Workload.Agents > 0))
	}
	if len(r.Comparison) > 0 {
		tables = append(tables, r.comparisonTable())
	}
	return tables
}

func (s *Server) table(agents bool) table {
	t := table{s.Name, [][]string{{
		"PHASE", "TIME s", "LATENCY ms", "HOME ms", "AGENTS ms", "CPU s", "RSS MiB", "PEAK MiB", "SENT MiB", "PUSHES", "RETRIES", "LATE ms", "FLEET CPU s",
	}}}
	for _, p := range s.Phases {
		late := missing
		if p.Lateness != nil {
			late = number(p.Lateness.P99)
		}
		cell := func(name string) string {
			m, _ := findMetric(name)
			if value, ok := m.get(&p); ok {
				return number(value)
			}
			return missing
		}
		t.Rows = append(t.Rows, []string{
			p.Name, number(p.Seconds), p.Latency.cell(), p.Home.cell(), p.Agents.cell(), cell("cpu"), cell("resident"), cell("peak"),
			number(float64(p.Bytes) / mib), number(float64(p.Pushes)), number(float64(p.Retries)), late, number(p.FleetCPUSeconds),
		})
	}
	if column := slices.Index(t.Rows[0], "AGENTS ms"); !agents {
		for i, row := range t.Rows {
			t.Rows[i] = slices.Delete(row, column, column+1)
		}
	}
	return t
}

func (r *Report) comparisonTable() table {
	ratios := slices.ContainsFunc(r.Comparison, func(row Row) bool { return row.Ratio != nil })
	head := []string{"FIGURE"}
	for _, s := range r.Servers {
		head = append(head, s.Name)
	}
	if ratios {
		if head = append(head, "RATIO"); r.Workload.Reference {
			head = append(head, "TARGET", "HOLDS")
		}
	}
	t := table{"Side by side", [][]string{head}}
	for _, row := range r.Comparison {
		cells := []string{row.Figure}
		for _, s := range r.Servers {
			if spread, ok := row.Spreads[s.Name]; ok {
				cells = append(cells, number(row.Values[s.Name])+spread.cell())
			} else if value, ok := row.Values[s.Name]; ok {
				cells = append(cells, number(value))
			} else {
				cells = append(cells, missing)
			}
		}
		ratio, target, holds := missing, missing, missing
		if row.Ratio != nil {
			ratio = number(*row.Ratio) + "x" + row.RatioSpread.cell()
		}
		if row.Target > 0 {
			target = fmt.Sprintf("%gx", row.Target)
		}
		if row.Holds != nil {
			holds = map[bool]string{true: "yes", false: "NO"}[*row.Holds]
		}
		t.Rows = append(t.Rows, append(cells, ratio, target, holds)[:len(head)])
	}
	return t
}

// String describes the workload in one line.
func (w Workload) String() string {
	text := fmt.Sprintf("%s: %d pods on %d nodes, %d proxies", w.Name, w.Pods, w.Nodes, w.Proxies)
	if w.OnDemand > 0 {
		text += fmt.Sprintf(", %d on-demand proxies", w.OnDemand)
	}
	if w.Agents > 0 {
		text += fmt.Sprintf(", %d agents", w.Agents)
	}
	if w.SlowShare > 0 {
		text += fmt.Sprintf(", %s%% of them slow", number(100*w.SlowShare))
	}
	if w.Remotes > 0 {
		text += fmt.Sprintf(", and %d remote clusters of that size %s", w.Remotes, map[bool]string{true: "on the same network", false: "on networks of their own"}[w.OneNetwork])
	}
	if w.TLS {
		text += ", over TLS"
	}
	if w.APIServer {
		text += ", with a real API server"
	}
	return text
}

func (r *Report) headline() string {
	text := r.Workload.String()
	if len(r.Runs) > 0 {
		text += fmt.Sprintf("; medians of %d runs, with the lowest and highest", len(r.Runs))
	}
	return text
}

const legend = "Latencies are p50 / p99 / maximum. LATE is the p99 of the generator's lateness."

// remarks are what a reader must know to trust the figures.
func (r *Report) remarks() []string {
	lines := slices.Clone(r.Notes)
	for _, s := range r.Servers {
		var crowded []string
		for _, p := range s.Phases {
			where := s.Name + ", " + p.Name + ": "
			if slices.Contains(p.Bottlenecks, Generator) && p.Lateness != nil {
				lines = append(lines, where+"the generator was a bottleneck. Events were up to "+number(p.Lateness.Max)+" ms late, which latency includes.")
			}
			if slices.Contains(p.Bottlenecks, Fleet) {
				lines = append(lines, where+"the fleet was a bottleneck. The cores were busy, and it took more CPU than the server.")
			}
			if slices.Contains(p.Bottlenecks, Machine) {
				crowded = append(crowded, p.Name)
			}
			if rate, ok := issueRate.get(&p); ok {
				lines = append(lines, where+fmt.Sprintf("%d were issued, %s per CPU second. Latency is that of pushes while more were asked for.", p.Certificates, number(rate)))
			}
			if p.PerRemoteMiB > 0 {
				lines = append(lines, where+"each remote has added "+number(p.PerRemoteMiB)+" MiB of resident memory.")
			}
			if p.RetryCause != "" {
				lines = append(lines, where+fmt.Sprintf("%d calls were refused or ended, one with: %s", p.Retries, p.RetryCause))
			}
			if p.Transient > 0 {
				lines = append(lines, where+fmt.Sprintf("%d resources came in a passing state that the script's order does not give, as when kinds overtake each other.", p.Transient))
			}
		}
		if len(crowded) > 0 {
			lines = append(lines, s.Name+": the machine was a bottleneck in "+strings.Join(crowded, ", ")+". Other processes took over a quarter of the cores.")
		}
	}
	return lines
}

// WriteTable writes the report for a terminal.
func (r *Report) WriteTable(w io.Writer) error {
	return writeTables(w, r.headline(), r.tables(), legend, r.remarks())
}

func writeTables(w io.Writer, headline string, tables []table, legend string, notes []string) error {
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(out, sanitize.Printable(headline))
	for _, t := range tables {
		fmt.Fprintf(out, "\n%s\n", sanitize.Printable(t.Title))
		for _, row := range t.Rows {
			for i := range row {
				row[i] = sanitize.Printable(row[i])
			}
			fmt.Fprintln(out, strings.Join(row, "\t"))
		}
	}
	fmt.Fprintf(out, "\n%s\n", legend)
	for _, line := range notes {
		fmt.Fprintln(out, "Note:", sanitize.Printable(line))
	}
	return out.Flush()
}
