package report

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func fixture(t *testing.T) (*Report, []byte) {
	t.Helper()
	data, err := os.ReadFile("testdata/v1.json")
	r := new(Report)
	if err := errors.Join(err, json.Unmarshal(data, r)); err != nil {
		t.Fatal(err)
	}
	return r, data
}

func TestVersion1KeepsItsFields(t *testing.T) {
	r, data := fixture(t)
	var out bytes.Buffer
	var got, want any
	if err := errors.Join(r.WriteJSON(&out), json.Unmarshal(out.Bytes(), &got), json.Unmarshal(data, &want)); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" || r.Version != Version {
		t.Errorf("version %d (-want +got):\n%s", Version, diff)
	}
}

func TestUsersTextStaysText(t *testing.T) {
	r, _ := fixture(t)
	const text = "\"><script>\x1b[2J"
	r.Workload.Name, r.Notes, r.Command, r.Servers[0].Phases[0].Name, r.Servers[1].Failure = text, []string{text}, []string{text}, text, text
	var page, table bytes.Buffer
	if err := errors.Join(r.WriteHTML(&page), r.WriteTable(&table)); err != nil {
		t.Fatal(err)
	}
	for _, unwanted := range []string{"<script", "src=", "href=", "url(", "NaN", "Inf"} {
		if strings.Contains(page.String(), unwanted) {
			t.Errorf("the page has %q", unwanted)
		}
	}
	if !strings.Contains(page.String(), "istiod failed: &#34;&gt;&lt;script&gt;") {
		t.Error("the page does not show the failure")
	}
	if strings.Contains(table.String(), "\x1b") || !strings.Contains(table.String(), "the generator was a bottleneck") {
		t.Errorf("the table is %q", &table)
	}
}

func TestPercentilesRoundUpByHalfAPercent(t *testing.T) {
	var h Histogram
	for i := range 1000 {
		h.Add(time.Duration(i+1) * time.Millisecond)
	}
	if l := h.Summary(); l.Count != 1000 || l.P50 < 500 || l.P50 > 502.6 || l.P99 < 990 || l.P99 > 995 || l.Max != 1000 {
		t.Errorf("got %+v", l)
	}
}

func TestCompareTakesTheBetterIstiod(t *testing.T) {
	server := func(name string, cpu, peak float64) Server {
		return Server{Name: name, Phases: []Phase{{Name: "noise", CPUSeconds: cpu, PeakMiB: 1}, {Name: "other", PeakMiB: peak}}}
	}
	r := Report{Workload: Workload{Reference: true}, Servers: []Server{
		server("ambit", 1, 100), server("baseline", 0.5, 50), server("istiod", 9, 1800), server("istiod-tuned", 4, 5000),
	}}
	r.Summarize([][]Server{r.Servers})
	if c := r.Comparison; len(c) != 2 || *c[0].Ratio != 4 || *c[0].Holds || *c[1].Ratio != 18 || !*c[1].Holds {
		t.Errorf("got %q, want noise to miss at 4x and the peak to hold at 18x", r.comparisonTable().Rows)
	}
	r.Comparison, r.Servers[3] = nil, Server{Name: "istiod-tuned", Failure: "it exited"}
	if r.Summarize([][]Server{r.Servers}); r.Comparison[0].Holds != nil {
		t.Error("a target is judged without the figure of one istiod")
	}
	if r.Summarize([][]Server{r.Servers[:3]}); r.Comparison[0].Holds != nil {
		t.Error("a target is judged in a run of only one istiod")
	}
}

func TestEveryTargetIsJudged(t *testing.T) {
	server := func(name string, v float64) Server {
		s, l := Server{Name: name}, &Latency{P50: v, P99: v}
		for phase := range strings.FieldsSeq("start connect quiet storm noise policy certificates reconnect resend") {
			s.Phases = append(s.Phases, Phase{
				Name: phase, Seconds: v, CPUSeconds: v, ResidentMiB: v, PeakMiB: v, Bytes: int64(v), Certificates: 1, Latency: l, Home: l,
			})
		}
		return s
	}
	for times, holds := range map[float64]bool{1: false, 512: true} {
		run := []Server{server("ambit", 1), server("istiod", times), server("istiod-tuned", 1024)}
		r := Report{Workload: Workload{Reference: true}}
		r.Summarize([][]Server{run, run, run})
		judged := slices.DeleteFunc(r.Comparison, func(row Row) bool { return row.Holds == nil || *row.Holds != holds })
		if len(judged) != 17+1 {
			t.Errorf("at a ratio of %g, %d targets have the verdict %t; want the 17 of xDS and that of certificates", times, len(judged), holds)
		}
	}
}

func TestRatiosAreTakenWithinEachRun(t *testing.T) {
	server := func(name string, cpu float64) Server {
		return Server{Name: name, Phases: []Phase{{Name: "certificates", Certificates: 1200, CPUSeconds: cpu, Latency: &Latency{P50: cpu, Curve: []float64{cpu}}}}}
	}
	run := func(ambit, istiod, tuned float64) []Server {
		return []Server{server("ambit", ambit), server("istiod", istiod), server("istiod-tuned", tuned)}
	}
	r := Report{Workload: Workload{Reference: true}}
	// The ratios are 4, 2 and 2.5, and that of the medians would be 2. The last run was interrupted.
	r.Summarize([][]Server{run(1, 4, 8), run(2, 6, 4), run(4, 10, 12), {server("ambit", 2), server("istiod", 100)}})
	i := slices.IndexFunc(r.Comparison, func(row Row) bool { return row.Figure == "certificates per CPU s" })
	if row := r.Comparison[i]; *row.Ratio != 2.5 || *row.RatioSpread != (Spread{2, 4}) || *row.Holds || row.Values["ambit"] != 600 || row.Spreads["ambit"] != (Spread{300, 1200}) {
		t.Errorf("got %q", r.comparisonTable().Rows)
	}
	if p := r.Servers[2].Phases[0]; p.CPUSeconds != 8 || p.Latency.P50 != 8 || p.Latency.Curve[0] != 8 || r.Runs[0].Servers[0].Phases[0].CPUSeconds != 1 {
		t.Errorf("the medians of istiod-tuned are %+v, want 8, and the runs as they were", p)
	}
	var page, table bytes.Buffer
	if err := errors.Join(r.WriteHTML(&page), r.WriteTable(&table)); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"2.50x (2-4)", "600 (300-1200)", "highest", "12 / 0 / 0", "medians of 4 runs"} {
		if !strings.Contains(page.String(), want) || !strings.Contains(table.String(), want) {
			t.Errorf("the page or the table lacks %q:\n%s", want, &table)
		}
	}

	failed := Report{}
	failed.Summarize([][]Server{{server("ambit", 1)}, {{Name: "ambit", Failure: "it exited"}}, {server("ambit", 1)}})
	if got := failed.Failures(); !slices.Equal(got, []string{"ambit failed: in run 2, it exited"}) {
		t.Errorf("the failures are %q", got)
	}
}

func TestThresholds(t *testing.T) {
	for text, want := range map[string]bool{
		"storm.p99=100ms": true, "storm.p99=99ms": false, "storm.cpu=4500ms": true, "storm.cpu=3s": false,
		"any.peak=0.2Gi": true, "any.peak=119MiB": false, "storm.sent=1023KiB": false, "storm.pushes=500": true, "noise.p99=1h": false,
	} {
		check, err := ParseCheck(text, []string{"storm", "noise"})
		if err != nil {
			t.Fatal(err)
		}
		r, _ := fixture(t)
		r.Servers = r.Servers[:1]
		if r.Judge([]Check{check}, nil); (len(r.Failures()) == 0) != want {
			t.Errorf("%s gives %q, want it to hold: %v", text, r.Failures(), want)
		}
	}
}

func TestBottlenecks(t *testing.T) {
	for _, c := range []struct {
		phase Phase
		want  []string
	}{
		{Phase{Seconds: 10, CPUSeconds: 15, FleetCPUSeconds: 4, Lateness: &Latency{P99: 20}, Latency: &Latency{P99: 900}}, nil},
		{Phase{Seconds: 10, CPUSeconds: 1, FleetCPUSeconds: 2, Lateness: &Latency{P99: 20}, Latency: &Latency{P99: 30}}, []string{Generator}},
		{Phase{Seconds: 10, CPUSeconds: 6, FleetCPUSeconds: 12}, []string{Fleet}},
		{Phase{Seconds: 10, CPUSeconds: 1, FleetCPUSeconds: 2, OtherCPUSeconds: 16}, []string{Machine}},
	} {
		if c.phase.FindBottlenecks(2); !slices.Equal(c.phase.Bottlenecks, c.want) {
			t.Errorf("%+v, want %q", c.phase, c.want)
		}
	}
}
