package churn

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"
)

// flushBytes bounds the text that waits for a flush.
const flushBytes = 1 << 20

var (
	errFull       = errors.New("the recording is as large as a replay can hold")
	errUnreadable = errors.New("a replay could not read it")
)

// A writer writes a recording, and never one that Open would refuse. It is safe
// for concurrent use.
type writer struct {
	mu      sync.Mutex
	out     io.Writer
	pending bytes.Buffer
	zip     *gzip.Writer
	err     error     // of the first write that failed
	room    int64     // the weight that may still be written
	start   time.Time // zero until the start mark
	stats   Recorded
}

func newWriter(out io.Writer, anonymized bool, limit int64) *writer {
	w := &writer{out: out, zip: gzip.NewWriter(nil), room: limit - 1024} // the rest is for the marks
	w.err = json.NewEncoder(&w.pending).Encode(header{formatName, formatVersion, anonymized})
	return w
}

// write sets an entry's time, and queues it.
func (w *writer) write(e entry) error {
	var weight int64
	if e.Object != nil {
		var err error
		if _, weight, err = e.decode(); err != nil {
			return fmt.Errorf("%w: %w", errUnreadable, err)
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.start.IsZero() {
		e.At = time.Since(w.start)
	}
	line, err := json.Marshal(e)
	if err != nil {
		return err
	}
	if len(line) >= maxLine {
		return fmt.Errorf("%w: it is larger than %d MiB", errUnreadable, maxLine>>20)
	}
	if e.Op != opStart && e.Op != opEnd {
		if w.room -= weight + int64(len(line)) + 1; w.room < 0 {
			return errFull
		}
	}
	w.pending.Write(append(line, '\n'))
	switch {
	case e.Op == opStart:
		w.start, w.stats.Started = time.Now(), true
	case e.Object != nil && w.stats.Started:
		w.stats.Changes++
	case e.Object != nil:
		w.stats.Objects++
	}
	if w.pending.Len() >= flushBytes {
		w.flushLocked()
	}
	return w.err
}

// flush writes what is queued as one gzip member.
func (w *writer) flush() (Recorded, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flushLocked()
	stats := w.stats
	if stats.Started {
		stats.Elapsed = time.Since(w.start)
	}
	return stats, w.err
}

func (w *writer) flushLocked() {
	defer w.pending.Reset()
	if w.err != nil || w.pending.Len() == 0 {
		return
	}
	var member bytes.Buffer
	w.zip.Reset(&member)
	_, _ = w.zip.Write(w.pending.Bytes()) // a buffer takes everything
	_ = w.zip.Close()
	n, err := member.WriteTo(w.out)
	w.stats.Bytes += n
	if err != nil {
		w.err = fmt.Errorf("cannot write the recording: %w", err)
	}
}
