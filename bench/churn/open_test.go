package churn

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

const (
	fixture = "testdata/version-1.jsonl.gz"

	headerLine = `{"format":"ambit-recording","version":1}` + "\n"
	startLine  = `{"op":"start"}` + "\n"
	podLine    = `{"op":"put","at":1000000000,"kind":"Pod","object":{"metadata":{"name":"a"}}}` + "\n"
)

func zip(text string) []byte {
	var b bytes.Buffer
	w, _ := gzip.NewWriterLevel(&b, gzip.BestSpeed)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return b.Bytes()
}

func readFixture(t testing.TB) []byte {
	data, err := os.ReadFile(fixture)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestVersion1StillPlays(t *testing.T) {
	script, err := Open(fixture, 1)
	if err != nil {
		t.Fatal(err)
	}
	seen := map[fact.Kind]bool{}
	facts := firstFacts(t, played(script))
	for key := range facts {
		seen[key.Kind] = true
	}
	sender, _ := facts[fact.Key{Kind: fact.KindPod, Namespace: "acme-shop", Name: "acme-sender"}].(*fact.Pod)
	gone := facts[fact.Key{Kind: fact.KindPod, Namespace: "acme-shop", Name: "acme-mailer"}] == nil
	if len(seen) != 13 || seen[fact.KindReport] || !gone || sender == nil || sender.Proxy.Role != "sidecar" || len(script.Notes) > 0 {
		t.Errorf("got the kinds %v, the pod %+v and the notes %q", seen, sender, script.Notes)
	}
}

func TestAnEditedRecordingPlaysWhole(t *testing.T) {
	const end = `{"op":"end","at":2000000000}`
	for name, text := range map[string]string{
		"no last line break": headerLine + startLine + podLine + end,
		"blank lines":        headerLine + "\n" + startLine + " \r\n" + podLine + end + "\n\n ",
	} {
		if script, err := read(bytes.NewReader(zip(text)), 1, maxWeight); err != nil || len(script.Phases[0].Events) != 1 || len(script.Notes) > 0 {
			t.Errorf("%s: got %+v, %v; want one event and no note", name, script, err)
		}
	}
	if _, err := read(bytes.NewReader(zip(headerLine+strings.Repeat("\n", 2000))), 1, 1000); err == nil || !strings.Contains(err.Error(), "limit") {
		t.Errorf("blank lines past the limit give %v", err)
	}
}

func TestSpeed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "r")
	if err := os.WriteFile(path, zip(headerLine+startLine+podLine), 0o600); err != nil {
		t.Fatal(err)
	}
	if script, err := Open(path, 4); err != nil || script.Phases[0].Events[0].At != time.Second/4 {
		t.Errorf("got %+v, %v; want an event after 250 ms", script, err)
	}
	for _, speed := range []float64{0, -1, math.NaN(), math.Inf(1), 1e-300} {
		if _, err := Open(path, speed); err == nil || !strings.Contains(err.Error(), "speed ") {
			t.Errorf("speed %g: got %v", speed, err)
		}
	}
}

// small returns a recording of two objects and four changes, flushed along the way.
func small(t *testing.T) []byte {
	var file bytes.Buffer
	w := newWriter(&file, false, maxWeight)
	for i, op := range []op{opPut, opPut, opStart, opPut, opPut, opDelete, opPut, opEnd} {
		e := entry{Op: op}
		if op == opPut || op == opDelete {
			e.Kind, e.Object = fact.KindNode, []byte(`{"metadata":{"name":"`+appName(i)+`"}}`)
		}
		err := w.write(e)
		if err == nil && i%3 == 1 {
			_, err = w.flush()
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return file.Bytes()
}

func names(s *Script) (list string) {
	for _, obj := range s.Initial {
		list += obj.GetName() + " "
	}
	for _, e := range s.Phases[0].Events {
		list += e.Object.GetName() + " "
	}
	return list
}

func TestEveryCutPlaysUpToIt(t *testing.T) {
	data := small(t)
	whole, before := names(mustRead(t, data)), ""
	for n := 1; n < len(data); n++ {
		script, err := read(bytes.NewReader(data[:n]), 1, maxWeight)
		if errors.Is(err, errCutEarly) && before == "" {
			continue
		} else if err != nil {
			t.Fatalf("cut at %d: %v", n, err)
		}
		got := names(script)
		if len(script.Notes) != 1 || !strings.Contains(script.Notes[0], "cut off") || !strings.HasPrefix(whole, got) || len(got) < len(before) {
			t.Fatalf("cut at %d: got %q and the notes %q", n, got, script.Notes)
		}
		before = got
	}
	if before != whole {
		t.Errorf("without its last byte it plays %q, want %q", before, whole)
	}
}

func TestNoDamageGoesUnmentioned(t *testing.T) {
	data := small(t)
	whole := names(mustRead(t, data))
	for i := range data {
		data[i] ^= 0x10
		if script, err := read(bytes.NewReader(data), 1, maxWeight); err == nil && len(script.Notes) == 0 && names(script) != whole {
			t.Errorf("with byte %d damaged it plays %q", i, names(script))
		}
		data[i] ^= 0x10
	}
}

func TestBadRecordings(t *testing.T) {
	started := headerLine + startLine
	swollen := `{"op":"put","kind":"Pod","object":{"metadata":{"name":"a"},"spec":{"containers":[` + strings.Repeat("{},", 5000) + "{}]}}}\n"
	for _, c := range []struct {
		want string
		file []byte
	}{
		{"it is empty", nil},
		{"not a recording", []byte("kind: Pod\n")},
		{"not a recording", zip("kind: Pod\n")},
		{"not a recording", zip("")},
		{"not a recording", zip(strings.Repeat("x", maxLine+1))},
		{"format version 2", zip(strings.Replace(started, "1", "2", 1))},
		{"corrupt at line 3", zip(started + "{\n")},
		{"unknown kind", zip(started + strings.Replace(podLine, "Pod", "Secret", 1))},
		{"has no name", zip(started + strings.Replace(podLine, "name", "x", 1))},
		{"time runs backwards", zip(started + podLine + `{"op":"end"}` + "\n")},
		{"after the end mark", zip(started + `{"op":"end"}` + "\n" + podLine)},
		{"unexpected op", zip(started + startLine)},
		{"longer than the limit", zip(started + strings.Repeat(" ", maxLine+1))},
		{"more than the limit", zip(started + strings.Repeat(podLine, 2000))},
		{"more than the limit", zip(started + swollen)},
	} {
		if _, err := read(bytes.NewReader(c.file), 1, 1<<20); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want an error with %q", err, c.want)
		}
	}
}

func TestAFullRecordingCanBeRead(t *testing.T) {
	const limit = 1 << 16
	var file bytes.Buffer
	w := newWriter(&file, false, limit)
	err := w.write(entry{Op: opStart})
	for err == nil {
		err = w.write(entry{Op: opPut, Kind: fact.KindPod, Object: []byte(`{"metadata":{"name":"a"}}`)})
	}
	if !errors.Is(err, errFull) || w.write(entry{Op: opEnd}) != nil {
		t.Fatalf("got %v, want it full with room for the end mark", err)
	}
	stats, _ := w.flush()
	if script, err := read(&file, 1, limit); err != nil || len(script.Phases[0].Events) != stats.Changes || len(script.Notes) > 0 {
		t.Errorf("got %+v, %v; want all %d changes", script, err, stats.Changes)
	}
}

func FuzzRead(f *testing.F) {
	f.Add([]byte(unzip(f, readFixture(f))), true)
	f.Add([]byte(headerLine+startLine+podLine), true)
	f.Add(readFixture(f), false)
	f.Fuzz(func(t *testing.T, data []byte, compress bool) {
		if compress {
			data = zip(string(data))
		}
		script, err := read(bytes.NewReader(data), 1, 16<<20)
		if err != nil {
			return
		}
		var last time.Duration
		for _, obj := range script.Initial {
			_, _ = kinds.Read(fact.Reader{}, obj) // it may refuse, but not panic
		}
		for _, e := range script.Phases[0].Events {
			_, _ = kinds.Read(fact.Reader{}, e.Object)
			if e.At < last || kinds.KeyOf(e.Object).Kind == "" {
				t.Fatalf("bad event %+v after %v", e, last)
			}
			last = e.At
		}
	})
}

// BenchmarkRead reads recordings at one and ten times their size.
func BenchmarkRead(b *testing.B) {
	const object = `{"op":"put","kind":"Pod","object":{"metadata":{"name":"p%d"}}}` + "\n"
	for name, shape := range map[string]struct{ before, each, after string }{
		"objects": {"", object, startLine},
		"changes": {startLine, object, ""},
		"labels":  {`{"op":"put","kind":"Pod","object":{"metadata":{"name":"a","labels":{`, `"k%d":"",`, `"k":""}}}}` + "\n"},
	} {
		for _, n := range []int{10_000, 100_000} {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				text := []byte(headerLine + shape.before)
				for i := range n {
					text = fmt.Appendf(text, shape.each, i)
				}
				file := zip(string(text) + shape.after)
				b.ReportAllocs()
				for b.Loop() {
					if _, err := read(bytes.NewReader(file), 1, maxWeight); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
