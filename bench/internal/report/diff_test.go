package report

import (
	"bytes"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// results has a run for each figure of storm.cpu.
func results(cpu ...float64) *Report {
	var runs [][]Server
	for _, v := range cpu {
		runs = append(runs, []Server{{Name: "ambit", Phases: []Phase{{Name: "storm", Events: 10, CPUSeconds: v}}}})
	}
	r := &Report{Version: Version, Workload: Workload{Name: "reference", Pods: 40}}
	r.Summarize(runs)
	return r
}

func TestVerdicts(t *testing.T) {
	for _, c := range []struct {
		before, after []float64
		want          Verdict
	}{
		{[]float64{1}, []float64{100}, Unknown},
		{[]float64{1, 2, 3}, []float64{7, 8, 9}, Unknown},
		{[]float64{1, 2, 3, 4}, []float64{5, 6, 7, 8}, Worse},
		{[]float64{5, 6, 7, 8}, []float64{1, 2, 3, 4}, Better},
		{[]float64{1, 2, 3, 5.5}, []float64{5, 6, 7, 8}, Noise},
		{[]float64{1, 2, 3, 4, 6.5}, []float64{5, 6, 7, 8, 9}, Worse},
		{[]float64{1, 2, 3, 4, 7.5}, []float64{5, 6, 7, 8, 9}, Noise},
		{[]float64{3, 3, 3, 3}, []float64{3, 3, 3, 3}, Noise},
		{[]float64{3, 3, 3, 3}, []float64{4, 4, 4, 4}, Worse},
	} {
		if got, p := judgeNoise(c.before, c.after); got != c.want || (p == nil) != (got == Unknown) || p != nil && math.IsNaN(*p) {
			t.Errorf("from %v to %v is %s, want %s", c.before, c.after, got, c.want)
		}
	}
}

func TestNoiseIsSeldomCalledAChange(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, runs := range []int{enoughRuns, 5, 10, 100} {
		draw := func() (values []float64) {
			for range runs {
				values = append(values, random.ExpFloat64())
			}
			return values
		}
		wrong := 0
		for range 1000 {
			if verdict, _ := judgeNoise(draw(), draw()); verdict != Noise {
				wrong++
			}
		}
		if wrong < 10 || wrong > 65 {
			t.Errorf("with %d runs, %d of 1000 equal pairs differ, want up to about 50", runs, wrong)
		}
	}
}

func TestARatioToABaseline(t *testing.T) {
	old := results(9, 10, 10, 30)
	smaller, shorter, failed := results(1), results(1), results(1)
	smaller.Workload.Pods, shorter.Servers[0].Phases[0].Events, failed.Servers[0].Failure = 20, 5, "it exited"
	for _, c := range []struct {
		now             *Report
		threshold, want string
	}{
		{results(12), "storm.cpu=1.2x", ""},
		{results(11, 12, 90), "any.cpu=1.2x", ""},
		{results(12.1), "storm.cpu=1.2x", "1.2 times the baseline's 10s; there are too few runs"},
		{results(13, 13, 14, 15), "storm.cpu=1.2x", "vary too much"},
		{results(6), "storm.cpu=0.5x", "above its threshold"},
		{results(6), "storm.cpu=5s", "above its threshold"},
		{results(1), "storm.p99=2x", "the baseline has no storm.p99"},
		{smaller, "storm.cpu=2x", "the same workload"},
		{shorter, "storm.cpu=2x", "played 5 events, and 10 in the baseline"},
		{failed, "storm.cpu=2x", "it exited"},
	} {
		check, err := ParseCheck(c.threshold, []string{"storm"})
		if err != nil {
			t.Fatal(err)
		}
		var got string
		if d, err := Compare(old, c.now, []Check{check}); err != nil {
			got = err.Error()
		} else {
			got = strings.Join(d.Failures, "\n")
		}
		if (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("%s gives %q, want %q", c.threshold, got, c.want)
		}
	}
}

func TestTheTableOfAComparison(t *testing.T) {
	now := results(5, 6, 8, 10)
	now.Workload.Pods, now.Hardware.Cores = 80, 4
	d, err := Compare(results(1, 2, 2, 4), now, nil)
	var table bytes.Buffer
	if err != nil || d.WriteTable(&table) != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"storm.cpu, s  2 (1-4)  7 (5-10)  3.50x  0.029  worse", "The workloads differ", "The machines differ"} {
		if !strings.Contains(table.String(), want) {
			t.Errorf("the table lacks %q:\n%s", want, &table)
		}
	}
}

func TestReadingResults(t *testing.T) {
	_, data := fixture(t)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(data)
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range [][]byte{data, wide, append([]byte("\ufeff"), data...)} {
		r, err := read(bytes.NewReader(text))
		if err != nil {
			t.Fatal(err)
		}
		if d, err := Compare(r, r, nil); err != nil || d.Changes[0].Old.Median != 15 || *d.Changes[0].Ratio != 1 {
			t.Errorf("version 1 beside itself is %+v, %v", d, err)
		}
	}
	for text, want := range map[string]string{
		"": "not the JSON", "{}": "not the JSON", "[1]": "not the JSON", "PHASE TIME": "not the JSON", string(data[:400]): "not the JSON",
		`{"version": 1}`: "not the JSON", `{"version": 2, "servers": 7}`: "use a newer ambit",
	} {
		if _, err := read(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30q gives %v, want %q", text, err, want)
		}
	}
}
