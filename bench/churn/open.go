package churn

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// Open reads a recording as a script with one phase, "replay", whose events come
// speed times as fast as they did. A recording that was cut off gives what came
// before the cut, and a note. One that takes more than 2 GiB is refused.
func Open(path string, speed float64) (*Script, error) {
	if !(speed > 0) || math.IsInf(speed, 0) {
		return nil, fmt.Errorf("speed must be a number above 0, not %g", speed)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot open the recording: %w", err)
	}
	defer file.Close()
	script, err := read(file, speed, maxWeight)
	if err != nil {
		return nil, fmt.Errorf("cannot replay %s: %w", path, err)
	}
	return script, nil
}

var (
	errNotRecording = errors.New("it is not a recording made by 'ambit bench record'")
	errCutEarly     = errors.New("it was cut off before its first object")
)

func read(file io.Reader, speed float64, limit int64) (*Script, error) {
	lines, err := readHeader(bufio.NewReader(file))
	if err != nil {
		return nil, err
	}
	r := replay{speed: speed, initial: map[fact.Key]metav1.Object{}}
	for n := 2; ; n++ {
		line, err := lines.ReadSlice('\n')
		switch {
		case err == nil, errors.Is(err, io.EOF) && json.Valid(line): // an editor may leave out the last line break
			err = r.add(line)
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return r.script(r.ended && len(bytes.TrimSpace(line)) == 0 && errors.Is(err, io.EOF))
		case errors.Is(err, bufio.ErrBufferFull):
			return nil, fmt.Errorf("line %d is longer than the limit of %d MiB", n, maxLine>>20)
		}
		if err != nil {
			return nil, fmt.Errorf("it is corrupt at line %d: %w", n, err)
		}
		if r.weight > limit {
			return nil, fmt.Errorf("by line %d it takes more than the limit of %d MiB; record for a shorter time", n, limit>>20)
		}
	}
}

// readHeader returns the lines that follow a header of a known version.
func readHeader(file *bufio.Reader) (*bufio.Reader, error) {
	const gzipMagic = "\x1f\x8b"
	switch magic, err := file.Peek(len(gzipMagic)); {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case len(magic) == 0:
		return nil, errors.New("it is empty")
	case string(magic) != gzipMagic[:len(magic)]:
		return nil, errNotRecording
	}
	var lines *bufio.Reader
	var line []byte
	text, err := gzip.NewReader(file)
	if err == nil {
		lines = bufio.NewReaderSize(text, maxLine)
		line, err = lines.ReadSlice('\n')
	}
	var h header
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return nil, errCutEarly
	case err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, bufio.ErrBufferFull):
		return nil, fmt.Errorf("it is corrupt at line 1: %w", err)
	case json.Unmarshal(line, &h) != nil || h.Format != formatName || h.Version < 1:
		return nil, errNotRecording
	case h.Version > formatVersion:
		return nil, fmt.Errorf("it has format version %d, and this ambit reads up to version %d; use a newer ambit", h.Version, formatVersion)
	}
	return lines, nil
}

// A replay is a script in the making.
type replay struct {
	speed          float64
	initial        map[fact.Key]metav1.Object
	events         []Event
	started, ended bool
	last           time.Duration // as recorded
	gaps           int
	weight         int64
}

func (r *replay) add(line []byte) error {
	if r.weight += int64(len(line)); len(bytes.TrimSpace(line)) == 0 {
		return nil
	}
	var e entry
	if err := json.Unmarshal(line, &e); err != nil {
		return err
	}
	switch {
	case r.ended:
		return errors.New("there is more after the end mark")
	case e.At < r.last:
		return errors.New("time runs backwards")
	}
	r.last = e.At
	switch {
	case e.Op == opPut, e.Op == opDelete:
		return r.addObject(e)
	case e.Op == opStart && !r.started:
		r.started = true
	case e.Op == opEnd && r.started:
		r.ended = true
	case e.Op == opGap:
		r.gaps++
	default:
		return fmt.Errorf("unexpected op %.64q", e.Op)
	}
	return nil
}

func (r *replay) addObject(e entry) error {
	obj, weight, err := e.decode()
	if err != nil {
		return err
	}
	r.weight += weight
	switch {
	case r.started:
		r.events = append(r.events, Event{At: time.Duration(float64(e.At) / r.speed), Object: obj, Deleted: e.Op == opDelete})
	case e.Op == opDelete:
		delete(r.initial, kinds.KeyOf(obj))
	default:
		r.initial[kinds.KeyOf(obj)] = obj
	}
	return nil
}

func (r *replay) script(whole bool) (*Script, error) {
	if !r.started && len(r.initial) == 0 {
		return nil, errCutEarly
	}
	if float64(r.last)/r.speed >= math.MaxInt64 {
		return nil, fmt.Errorf("at speed %g its %v would take centuries", r.speed, r.last)
	}
	s := &Script{Name: "replay", Phases: []Phase{{Name: "replay", Events: r.events}}}
	var reader fact.Reader
	if mesh := r.initial[reader.MeshKey()]; mesh != nil {
		if _, err := kinds.Read(reader, mesh); err != nil {
			delete(r.initial, reader.MeshKey())
			s.Notes = append(s.Notes, "No server would start on the recording's mesh configuration, so it plays with the defaults: "+err.Error())
		}
	}
	keys := slices.SortedFunc(maps.Keys(r.initial), fact.Key.Compare)
	for _, k := range kinds.All { // an API server accepts them in this order
		for _, key := range keys {
			if key.Kind == k.Name {
				s.Initial = append(s.Initial, r.initial[key])
			}
		}
	}
	if !r.started {
		s.Notes = append(s.Notes, fmt.Sprintf("The recording was cut off within its initial state, after %d objects, so it has no changes.", len(s.Initial)))
	} else if !whole {
		s.Notes = append(s.Notes, fmt.Sprintf("The recording was cut off after %v and %d changes, and plays up to the cut.", r.last.Round(time.Millisecond), len(r.events)))
	}
	if r.gaps > 0 {
		s.Notes = append(s.Notes, fmt.Sprintf("The recorder lost a watch %d times. What changed meanwhile is played in a burst.", r.gaps))
	}
	return s, nil
}
